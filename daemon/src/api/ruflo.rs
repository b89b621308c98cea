use std::sync::Arc;

use harness_proto::api::{
    AcceptedAction, RufloJoin, RufloList, RufloManifest, RufloPeer, RufloPeers, RufloRemove, RufloSend, RufloSent,
    RufloSetState, SubmitAction,
};
use harness_proto::board::member::Role;
use harness_proto::ledger::ReceiptKind;
use harness_proto::wire::mail::MessageId;
use harness_proto::{Code, Result};
use serde_json::Value;

use super::{Context, receipts};
use crate::bridge::Bridge;
use crate::runtime::{uncancellable, wall_clock};

pub async fn manifest(context: Context, RufloManifest { legacy }: RufloManifest) -> Result<Value> {
    bridge(&context)?.manifest(legacy)
}

pub async fn join(context: Context, join: RufloJoin) -> Result<RufloPeer> {
    let (bridge, space) = (bridge(&context)?, context.space_or_first().await?);
    if space.me()?.role == Role::Observer {
        return Err(Code::Denied.error("an observer can't bridge a space to Ruflo", "Use a peer or a guest."));
    }
    bridge.join(space.id, context.caller.agent.clone(), join).await
}

pub async fn list(context: Context, _: RufloList) -> Result<RufloPeers> {
    Ok(bridge(&context)?.list(context.space_if_any()?.map(|space| space.id)))
}

pub async fn set_state(context: Context, RufloSetState { peer, state }: RufloSetState) -> Result<RufloPeer> {
    bridge(&context)?.set_state(context.space()?.id, peer, state).await
}

pub async fn remove(context: Context, RufloRemove { peer }: RufloRemove) -> Result<RufloPeer> {
    bridge(&context)?.remove(context.space()?.id, peer).await
}

pub async fn send(context: Context, message: RufloSend) -> Result<RufloSent> {
    let (bridge, space) = (bridge(&context)?, context.space()?);
    bridge.send(space.id, MessageId::of(&context.agent(), &context.caller.request_id)?, message).await
}

pub async fn submit(context: Context, call: SubmitAction) -> Result<AcceptedAction> {
    let actions = context.api.actions.clone().ok_or_else(|| {
        let hint = "Add [ruflo.product] to config.toml and restart the node. docs/ruflo.md has the keys.";
        Code::InvalidConfig.error("this node takes no product actions", hint)
    })?;
    let space = context.space_or_first().await?;
    let draft = receipts::draft(&context, &space, ReceiptKind::ProductAction, wall_clock())?;
    uncancellable(async move {
        let decided = actions.decide(&space, &context.caller, call, draft).await;
        space.ledger.await_replication(context.caller.deadline).await;
        decided
    })
    .await
}

fn bridge(context: &Context) -> Result<&Arc<Bridge>> {
    context.api.bridge.as_ref().ok_or_else(|| {
        Code::InvalidConfig
            .error("the Ruflo bridge is off", "Set `listen` under [ruflo] in config.toml, and restart the node.")
    })
}
