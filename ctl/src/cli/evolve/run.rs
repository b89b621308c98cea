//! Planning, running and showing a search.

use std::path::Path;

use harness_evolve::api::ListRuns;
use harness_evolve::{Disqualified, Store};
use harness_proto::{Error, Result};
use serde_json::json;

use super::flags::{Action, Evolve, Learn, Worker};
use super::{Commands, report};
use crate::cli::Context;
use crate::ops::evolve::promote;
use crate::ops::evolve::search::{self, Answer};
use crate::ops::evolve::worker::{self, Scored};
use crate::output;

const NO_IMPROVEMENT: u8 = 1;
const DISQUALIFIED: u8 = 99;

pub async fn execute(command: Commands, cx: &Context) -> Result<u8> {
    search::check_switched_on(cx).await?;
    let root = search::find_root(cx, command.search().repo.as_deref())?;
    let output = cx.output;
    let done = match &command {
        Commands::Evolve(Evolve { action: Some(action), confirm, search: shared, .. }) => match action {
            _ if *confirm => {
                Err(Error::invalid("--confirm is for a search, and not for this command", "Leave it out."))
            }
            Action::Init => output.show(&harness_evolve::init(&root)?, report::started),
            Action::Show { variant: None } => output
                .show(&Answer { success: true, data: Store::reading(&root).report()? }, |last| {
                    report::report(&last.data)
                }),
            Action::Show { variant: Some(id) } => output.show(&search::variant(&root, id)?, report::variant),
            Action::List { limit } => {
                output.show(&cx.client.read(&ListRuns { limit: Some(*limit) }).await?, report::runs)
            }
            Action::Apply { dry_run } => output.show(&promote::apply(cx, &root, *dry_run).await?, report::changed),
            Action::Rollback => output.show(&promote::roll_back(cx, &root).await?, report::changed),
            Action::Worker(_) if shared.sandboxing.are_given() => {
                Err(Error::invalid("flags before `worker` are a search's, and not the worker's", "Put them after it."))
            }
            Action::Worker(flags) => serve(cx, &root, flags).await,
        },
        Commands::Learn(Learn { render: true, ext, glob, .. }) => {
            let fills =
                [("ext", ext), ("glob", glob)].into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
            let policy = Store::reading(&root).policy(&fills.collect::<Vec<_>>())?;
            if !policy.promoted {
                output.warn("the last run showed no gain, so these are the unchanged files");
            }
            output.show(&policy, |policy| output::Report::verbatim(&policy.policy))
        }
        Commands::Evolve(Evolve { confirm: confirmed, .. }) | Commands::Learn(Learn { run: confirmed, .. }) => {
            return plan_or_run(&command, cx, &root, *confirmed).await;
        }
    };
    done.map(|()| 0)
}

async fn plan_or_run(command: &Commands, cx: &Context, root: &Path, confirmed: bool) -> Result<u8> {
    let output = cx.output;
    let request = command.request(cx, root)?;
    let findings = request.project.self_judging();
    if !findings.is_empty() {
        let all = [Disqualified { variant: None, findings }];
        let data = json!({"champion": null, "improved": false, "disqualified": all});
        return output.show(&Answer { success: false, data }, |_| report::disqualified(&all)).map(|()| DISQUALIFIED);
    }
    let plan = request.plan()?;
    if !confirmed {
        return output
            .show(&Answer { success: true, data: search::dry_run(&plan) }, |_| report::plan(&plan))
            .map(|()| 0);
    }
    let found = request.run(cx, root, &plan, command.search().start()).await?;
    let status = match (found.disqualified.is_empty(), found.improved) {
        (_, true) => 0,
        (false, _) => DISQUALIFIED,
        _ if command.search().alert_on_no_improvement => NO_IMPROVEMENT,
        _ => 0,
    };
    output.show(&Answer { success: status == 0, data: found }, |answer| report::report(&answer.data)).map(|()| status)
}

async fn serve(cx: &Context, root: &Path, Worker { sandboxing, ttl }: &Worker) -> Result<()> {
    crate::process::outlet::open().map_err(Error::internal)?;
    let show = |scored: &Scored| drop(cx.output.show(scored, report::scored));
    let slots = sandboxing.concurrency.into();
    worker::serve(cx, root, &sandboxing.setup(), sandboxing.kind()?, slots, *ttl, &show).await
}
