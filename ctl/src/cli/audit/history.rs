//! The commands that store audits in the ledger, and read them back.

use harness_audit::api::ListAudits;
use harness_proto::Result;

use super::{Answer, flags, report};
use crate::cli::Context;
use crate::flags::Threshold;
use crate::ops::ago;
use crate::ops::audit::{self, Comparison, Side};

pub async fn record(flags: &flags::Record, cx: &Context) -> Result<Answer> {
    let fail_on = flags.alert_on_worst.and_then(Threshold::severity);
    let ((taken, key), outcome) = audit::record(cx, flags.folder.given(), flags.dry_run, fail_on).await?;
    Ok(Answer::of(outcome, report::record(&taken, key)))
}

pub async fn list(flags: &flags::List, cx: &Context) -> Result<Answer> {
    let since = flags.since.map(ago);
    let call = ListAudits { repo: flags.repo.clone(), node: flags.node.clone(), since, limit: flags.limit };
    let audits = cx.client.read(&call).await?;
    Answer::new(&audits, report::list(&audits))
}

pub async fn trend(flags: &flags::Trend, cx: &Context) -> Result<Answer> {
    let comparison = Comparison {
        dir: flags.folder.given(),
        baseline: Side { file: flags.baseline.clone(), key: flags.baseline_key.clone() },
        current: Side { file: flags.current.clone(), key: flags.current_key.clone() },
        alert_on_worsening: flags.alert_on_worsening,
        least_similarity: flags.alert_on_distance_below,
    };
    let (trend, outcome) = audit::trend(cx, comparison).await?;
    Ok(Answer::of(outcome, report::trend(&trend)))
}

pub async fn fleet(flags: &flags::Fleet, cx: &Context) -> Result<Answer> {
    let (fleet, outcome) = audit::fleet(cx, flags.repo.clone(), flags.alert_on_drift).await?;
    Ok(Answer::of(outcome, report::fleet(&fleet)))
}
