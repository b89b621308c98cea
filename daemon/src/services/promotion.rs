//! The grant that putting a router or an evolved harness to use needs.

use harness_proto::board::grant::Action;
use harness_proto::{Code, Result};

use crate::api::Context;
use crate::cluster::Space;
use crate::runtime::wall_clock;

/// The id of the caller's grant. One may have been revoked, so this needs a quorum.
pub async fn grant(context: &Context, space: &Space) -> Result<u64> {
    space.board.catch_up(context.caller.deadline).await?;
    let (agent, node) = (context.agent(), space.me()?.name);
    let grant = space.replica.query(|board| board.grant_to(&agent, Action::Promote, wall_clock()))?;
    grant.map(|grant| grant.id).ok_or_else(|| {
        let hint = format!("On a peer, run `harnessctl grant add promote --to {}@{node}`.", agent.name);
        Code::Denied.error(format!("{} has no grant to promote", agent.name), hint)
    })
}
