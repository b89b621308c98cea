//! Whether this clone could land work, tried before a night depends on it.

use harness_proto::api::ListQueue;
use harness_proto::board::landing::TroubleKind;
use harness_proto::{Code, Result};

use super::Finding;
use crate::ops::landing::pull_request;
use crate::ops::landing::target::{OUR_REFS, Push, Target};
use crate::ops::session::Session;

const CHECK: &str = "landing";

pub async fn examine(session: &Session) -> Option<Finding> {
    session.repo.as_ref()?.project.land.as_ref()?;
    Some(try_landing(session).await.unwrap_or_else(|error| Finding::of(CHECK, &error)))
}

async fn try_landing(session: &Session) -> Result<Finding> {
    let target = Target::open(session)?;
    let name = target.name();
    let tip = target.tip().await?;
    target.check_tip_is_set_up(&tip)?;
    target.repo.merge_histories(&tip.start, &tip.start).await?;
    if let Some(folder) = target.checked_out_in(target.branch()).await? {
        return Ok(Finding::failed(
            CHECK,
            format!("{name} is checked out in {folder}, so it can't be moved"),
            "Land on another branch, or set [land] remote.",
        ));
    }
    if let Some(remote) = target.remote() {
        // A dry run reaches no hook of the server's, so this one is real.
        let probe = format!("{OUR_REFS}probe/{}", uuid::Uuid::new_v4().simple());
        if let Push::Rejected(why) | Push::Failed(why) =
            target.push(&[], &[format!("{}:{probe}", tip.start)], None).await?
        {
            return Ok(Finding::failed(
                CHECK,
                format!("{remote} refused a push to {OUR_REFS}: {why}"),
                "Give this machine the right to push there.",
            ));
        }
        target.push(&[], &[format!(":{probe}")], None).await?;
        pull_request::last_merged(&target).await?;
        if pull_request::is_protected(&target).await == Some(true) {
            let fix = format!(
                "Unless this machine may push to it, set [land] branch = \"harness/landed\" and pull_request = \"{}\".",
                target.branch()
            );
            return Ok(Finding::warning(CHECK, format!("{name} is protected"), fix));
        }
    }
    let troubles = match session.client.read(&ListQueue { queue: target.queue.clone(), clone: target.clone }).await {
        // The node has a finding of its own.
        Err(error) if matches!(error.code, Code::NoDaemon | Code::NoQuorum) => Default::default(),
        queue => queue?.state.troubles,
    };
    Ok(match troubles.first_key_value() {
        Some((TroubleKind::RedBranch, red)) => {
            Finding::warning(CHECK, red.message.as_str().lines().next().unwrap_or_default(), red.hint.as_str())
        }
        Some((_, trouble)) => Finding::failed(CHECK, trouble.message.as_str(), trouble.hint.as_str()),
        None => Finding::ok(CHECK, format!("work can land on {name}")),
    })
}
