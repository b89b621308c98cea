use harness_proto::Result;
use harness_proto::api::{GetStatus, NodeStatus, SpaceStatus, Status, Stop};
use harness_proto::command::Noted;

use super::{Context, Download};
use crate::space::Space;

pub async fn status(context: Context, _: GetStatus) -> Result<Status> {
    let host = &context.api.spaces.host;
    let space = context.space_if_any().ok().flatten();
    let node = NodeStatus {
        id: host.id,
        name: space.as_ref().and_then(|space| space.me().ok()).map_or_else(|| host.identity.name.clone(), |me| me.name),
        listen: host.net.address(),
        advertise: host.presence().addresses,
        roaming: host.identity.roaming,
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
    };
    let space = match space {
        Some(space) => Some(space_status(&space, &context).await),
        None => None,
    };
    Ok(Status { node, agent: context.caller.agent, space })
}

async fn space_status(space: &Space, context: &Context) -> SpaceStatus {
    let quorum = !space.try_catch_up(context.caller.deadline).await.stale;
    let (roster, group) = (space.roster(), space.group());
    let voter_ids = group.as_ref().map(|group| group.voters()).unwrap_or_default();
    let voters: Vec<_> = voter_ids.iter().filter_map(|id| roster.seated(*id)).collect();
    let reached = voters.iter().filter(|voter| space.host.net.reaches(voter.id)).count();
    let leader = group.as_ref().ok().filter(|_| quorum).and_then(|group| roster.seated(group.leader()?));
    SpaceStatus {
        id: space.id,
        name: space.name.clone(),
        leader: leader.map(|leader| leader.name.clone()),
        voters: voters.iter().map(|voter| voter.name.clone()).collect(),
        quorum,
        tolerates: if quorum { reached.saturating_sub(voter_ids.len() / 2 + 1) } else { 0 },
        members: roster.present().count(),
        incarnation: roster.incarnation.number,
        applied: space.replica.position().applied.map(|id| id.index),
        compacted: group.as_ref().ok().and_then(|group| group.metrics().purged).map(|id| id.index),
        problem: group.and_then(|group| group.health()).err(),
        forks: space.ledger.forks(),
    }
}

pub async fn stop(context: Context, _: Stop) -> Result<Noted> {
    context.api.stop.cancel();
    Ok(Noted {})
}

pub async fn backup(context: Context, _: Noted) -> Result<Download> {
    let (heading, file) = crate::backup::take(&context.api.spaces).await?;
    Ok(Download { heading, file })
}
