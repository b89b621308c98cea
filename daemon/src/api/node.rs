use std::time::Duration;

use futures_util::future::join_all;
use harness_proto::Result;
use harness_proto::api::{ClockOffset, Examine, Examined, GetStatus, NodeStatus, SpaceStatus, Status, Stop};
use harness_proto::board::command::Noted;
use harness_proto::board::member::Member;
use harness_proto::wire::message::GetClock;
use tokio::time::Instant;

use super::Context;
use crate::cluster::Space;
use crate::net::Priority;
use crate::runtime::{failed_tasks, wall_clock};

const ASK_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn status(context: Context, _: GetStatus) -> Result<Status> {
    let api = &context.api;
    let (space, problem) = context.space_if_any().map_or_else(|error| (None, Some(error)), |space| (space, None));
    let node = NodeStatus {
        id: api.net.id(),
        name: space.as_ref().and_then(|space| space.me().ok()).map_or_else(|| api.node.name.clone(), |me| me.name),
        listen: api.net.address(),
        advertise: api.node.presence().addresses,
        api_listen: context.api.api_listen,
        metrics_listen: context.api.metrics_listen,
        roaming: api.node.roaming,
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
        problems: api.store.health().err().filter(|_| space.is_none()).into_iter().chain(failed_tasks()).collect(),
    };
    let space = match space {
        Some(space) => Some(space_status(&space, context.caller.deadline).await),
        None => None,
    };
    Ok(Status { pending: context.api.spaces.pending(), node, agent: context.caller.agent.clone(), space, problem })
}

pub async fn space_status(space: &Space, deadline: Instant) -> SpaceStatus {
    let (reading, diverged_peers) = tokio::join!(space.board.try_catch_up(deadline), space.diverged_peers());
    let quorum = !reading.stale;
    let (roster, group) = (space.roster(), space.board.group());
    let voter_ids = group.as_ref().map(|group| group.voters()).unwrap_or_default();
    let voters: Vec<_> = voter_ids.iter().filter_map(|id| roster.with_raft_id(*id)).collect();
    let reached =
        voters.iter().filter(|voter| space.net.reaches(voter.id) && !diverged_peers.contains_key(&voter.id)).count();
    let leader = group.as_ref().ok().filter(|_| quorum).and_then(|group| roster.with_raft_id(group.leader()?));
    let incompatible = |member: &Member| Some(space.net.incompatibility(member.id)?.context(&member.name));
    // A failure of the store shows as `problem`.
    let differing = space.ledger.differing_boards().unwrap_or_default();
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
        problem: space.me().and(group).and_then(|group| group.health()).err().or(diverged_peers.into_values().next()),
        forks: space.ledger.forks(),
        mismatches: roster.present().filter_map(incompatible).chain(differing).collect(),
        rules: space.replica.read(|board| board.rules()),
    }
}

pub async fn examine(context: Context, _: Examine) -> Result<Examined> {
    let api = &context.api;
    let mut examined = Examined { free_bytes: api.dir.free_bytes()?, clocks: Vec::new() };
    let Some(space) = context.space_if_any()? else { return Ok(examined) };
    let roster = space.roster();
    let offset = async |member: &Member| {
        let (link, asked) = (api.net.link(member.id)?, wall_clock());
        let theirs = link.ask(space.id, &GetClock {}, Priority::High, ASK_TIMEOUT).await.ok()?;
        let ahead_ms = theirs.millis() as i64 - asked.millis().midpoint(wall_clock().millis()) as i64;
        Some(ClockOffset { node: member.name.clone(), ahead_ms })
    };
    examined.clocks = join_all(roster.present().map(offset)).await.into_iter().flatten().collect();
    Ok(examined)
}

pub async fn stop(context: Context, _: Stop) -> Result<Noted> {
    context.api.stop.cancel();
    Ok(Noted {})
}
