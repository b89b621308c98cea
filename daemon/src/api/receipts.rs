use harness_proto::api::{
    ExportReceipts, ListReceipts, ListRetirements, Receipts, RecordRun, Retirements, ShowLogs, ShowReceipt, ShownLogs,
    ShownReceipt, Verified, VerifyLedger,
};
use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::evidence::Logs;
use harness_proto::ledger::receipt::{Receipt, ReceiptFilter, SignedReceipt};
use harness_proto::secrets::Masker;
use harness_proto::{Code, Error, Result, Timestamp};

use super::{Context, Download, receipt_filter};
use crate::cluster::Space;
use crate::runtime::blocking;

/// Needs no quorum: the log is this node's own.
pub async fn record(context: Context, RecordRun { item, fence, mut run, logs }: RecordRun) -> Result<SignedReceipt> {
    if logs.digest()? != run.output.logs {
        return Err(Error::invalid(
            "`logs` is not what the run's digest of them says",
            "docs/receipts.md gives the format.",
        ));
    }
    // `harnessctl` has masked these already, but another caller may not have.
    let logs = blocking(move || Ok(masked(logs))).await?;
    run.output.logs = logs.digest()?;
    run.command = Masker::default().mask_words(&run.command);
    let space = context.space_or_first().await?;
    let receipt = Receipt { item, fence, ..draft(&context, &space, ReceiptKind::Run, run.finished_at)? };
    issue(&context, &space, Receipt { run: Some(run), ..receipt }, Some(logs)).await
}

/// The start of a receipt of the calling agent's.
pub fn draft(context: &Context, space: &Space, kind: ReceiptKind, at: Timestamp) -> Result<Receipt> {
    let me = space.me()?;
    let agent = Some(format!("{}@{}", context.caller.agent, me.name));
    let token_id = context.token.as_ref().map(|(_, token)| token.id.clone());
    Ok(Receipt { agent, token_id, ..Receipt::new(kind, space.id, (me.id, me.name), at) })
}

pub async fn issue(context: &Context, space: &Space, receipt: Receipt, logs: Option<Logs>) -> Result<SignedReceipt> {
    let signed = space.ledger.record(receipt, logs).await?;
    space.ledger.await_replication(context.caller.deadline).await;
    Ok(signed)
}

pub async fn list(context: Context, query: ListReceipts) -> Result<Receipts> {
    let deadline = context.caller.deadline;
    let Some(space) = context.space_if_any()? else {
        return receipt_filter::check(None, &query.filter, deadline).await.map(|()| Receipts::default());
    };
    let settled = query.cursor.is_some() || settle(&context, &space, &query.filter).await;
    receipt_filter::check(Some(&space), &query.filter, deadline).await?;
    let page = blocking(move || space.ledger.list(&query)).await?;
    Ok(Receipts { incomplete: page.incomplete || !settled, ..page })
}

pub async fn show(context: Context, ShowReceipt { id }: ShowReceipt) -> Result<ShownReceipt> {
    let space = context.space()?;
    match space.ledger.show(&id) {
        Err(error) if error.code == Code::NotFound => {
            settle(&context, &space, &ReceiptFilter::default()).await;
            space.ledger.show(&id)
        }
        shown => shown,
    }
}

pub async fn logs(context: Context, ShowLogs { id }: ShowLogs) -> Result<ShownLogs> {
    let late = |_| Code::Unreachable.error("the node that has the output did not answer in time", "Try again.");
    let shown = tokio::time::timeout_at(context.caller.deadline, context.space()?.ledger.logs(&id)).await;
    let shown = shown.map_err(late)??;
    // It may have been stored by a release that masked less.
    blocking(move || Ok(ShownLogs { logs: masked(shown.logs), ..shown })).await
}

fn masked(logs: Logs) -> Logs {
    let masker = Masker::default();
    Logs { stdout: masker.mask(&logs.stdout), stderr: masker.mask(&logs.stderr), ..logs }
}

pub async fn verify(context: Context, _: VerifyLedger) -> Result<Verified> {
    let Some(space) = context.space_if_any()? else { return Ok(Verified::default()) };
    settle(&context, &space, &ReceiptFilter::default()).await;
    blocking(move || space.ledger.verify()).await
}

pub async fn retirements(context: Context, _: ListRetirements) -> Result<Retirements> {
    Ok(Retirements { retirements: context.space_if_any()?.map(|space| space.ledger.retirements()).unwrap_or_default() })
}

pub(super) async fn export(context: Context, ask: ExportReceipts) -> Result<Download> {
    let space = context.space()?;
    settle(&context, &space, &ask.filter).await;
    receipt_filter::check(Some(&space), &ask.filter, context.caller.deadline).await?;
    Ok(Download { heading: Vec::new(), file: blocking(move || space.ledger.export(&ask)).await? })
}

/// Files the board's latest receipts if `filter` could match any. Says whether none can be missing.
async fn settle(context: &Context, space: &Space, filter: &ReceiptFilter) -> bool {
    if filter.tree.is_some() || filter.kind.as_ref().is_some_and(|kind| !kind.is_from_board()) {
        return true;
    }
    let stale = space.board.catch_up_if_led(context.caller.deadline).await.stale;
    space.ledger.settle(context.caller.deadline).await && !stale
}
