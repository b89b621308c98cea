//! The auditor's calls, under `/v1/audit/`. It keeps nothing but receipts.

mod queries;
mod schedule;

use std::sync::Arc;

use harness_audit::api::{RecordAudit, Recorded};
use harness_proto::Result;
use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::Receipt;

use crate::access::Policy;
use crate::api::receipts::{draft, issue};
use crate::api::{Context, Routes};
use crate::cluster::{Space, Spaces};
use crate::runtime::{Tasks, blocking};

pub fn start(
    routes: Routes,
    settings: &harness_config::audit::Audit,
    spaces: &Arc<Spaces>,
    policy: &Arc<Policy>,
    tasks: &Tasks,
) -> Routes {
    if !settings.repos.is_empty() {
        let state = (settings.clone(), spaces.clone(), policy.clone());
        tasks.supervise("scheduled audits", &state, |(settings, spaces, policy)| {
            schedule::run(settings, spaces, policy)
        });
    }
    routes
        .call(record)
        .call(|context, call| query(context, call, queries::show))
        .call(|context, call| query(context, call, queries::list))
        .call(|context, call| query(context, call, queries::trend))
        .call(|context, call| query(context, call, queries::history))
        .call(|context, call| query(context, call, queries::fleet))
}

/// Needs no quorum: the log is this node's own.
async fn record(context: Context, RecordAudit { audit }: RecordAudit) -> Result<Recorded> {
    let (report, space) = (Some(audit.report()?), context.space_or_first().await?);
    let receipt = Receipt { report, ..draft(&context, &space, ReceiptKind::Audit, audit.finished_at)? };
    Ok(Recorded { key: issue(&context, &space, receipt, None).await?.id() })
}

async fn query<C: Send + 'static, R: Send + 'static>(
    context: Context,
    call: C,
    answer: fn(Option<&Space>, C) -> Result<R>,
) -> Result<R> {
    let space = context.space_if_any()?;
    blocking(move || answer(space.as_deref(), call)).await
}
