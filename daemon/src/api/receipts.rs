use harness_proto::api::{ListReceipts, Receipts, RecordRun, ShowReceipt, ShownReceipt, Verified, VerifyLedger};
use harness_proto::member::Role;
use harness_proto::receipt::{Receipt, SignedReceipt};
use harness_proto::{Code, Result};

use super::Context;
use crate::tasks::blocking;

/// Needs no quorum: the log is this node's own.
pub async fn record(context: Context, RecordRun { item, fence, run }: RecordRun) -> Result<SignedReceipt> {
    let space = context.space_or_first().await?;
    let me = space.me()?;
    if me.role == Role::Observer {
        return Err(Code::Denied.error("an observer can't add receipts", "Run it on a peer or a guest."));
    }
    let receipt = Receipt {
        version: Receipt::VERSION,
        kind: "run".parse()?,
        space: space.id,
        agent: format!("{}@{}", context.caller.agent, me.name),
        node: me.name,
        node_id: me.id,
        at: run.finished_at,
        item,
        fence,
        run: Some(run),
    };
    let signed = space.ledger.record(receipt).await?;
    space.ledger.spread_own(space.roster(), context.caller.deadline).await;
    Ok(signed)
}

pub async fn list(context: Context, query: ListReceipts) -> Result<Receipts> {
    let Some(space) = context.space_if_any()? else { return Ok(Receipts::default()) };
    blocking(move || space.ledger.list(query, &space.roster())).await
}

pub async fn show(context: Context, ShowReceipt { id }: ShowReceipt) -> Result<ShownReceipt> {
    context.space()?.ledger.show(&id)
}

pub async fn verify(context: Context, _: VerifyLedger) -> Result<Verified> {
    let Some(space) = context.space_if_any()? else { return Ok(Verified::default()) };
    blocking(move || space.ledger.verify(&space.roster())).await
}
