use std::time::Duration;

use futures_util::future::join_all;
use harness_proto::api::{
    ClockOffset, Examine, Examined, GetStatus, NodeStatus, SpaceStatus, Status, Stop, TakeBackup,
};
use harness_proto::board::command::Noted;
use harness_proto::board::member::Member;
use harness_proto::{Error, Result, Timestamp};
use tokio::time::Instant;

use super::{Context, Download};
use crate::host::Host;
use crate::message::Message;
use crate::net::Urgency;
use crate::space::Space;
use crate::tasks::wall_clock;

const ASK_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn status(context: Context, _: GetStatus) -> Result<Status> {
    let host = &context.api.spaces.host;
    let (space, problem) = context.space_if_any().map_or_else(|error| (None, Some(error)), |space| (space, None));
    let node = NodeStatus {
        id: host.id,
        name: space.as_ref().and_then(|space| space.me().ok()).map_or_else(|| host.identity.name.clone(), |me| me.name),
        listen: host.net.address(),
        advertise: host.presence().addresses,
        api_listen: context.api.tcp,
        metrics_listen: context.api.metrics,
        roaming: host.identity.roaming,
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").into(),
    };
    let space = match space {
        Some(space) => Some(space_status(&space, context.caller.deadline).await),
        None => None,
    };
    Ok(Status { pending: context.api.spaces.pending(), node, agent: context.caller.agent, space, problem })
}

pub async fn space_status(space: &Space, deadline: Instant) -> SpaceStatus {
    let (reading, estranged) = tokio::join!(space.try_catch_up(deadline), space.estranged());
    let quorum = !reading.stale;
    let (roster, group) = (space.roster(), space.group());
    let voter_ids = group.as_ref().map(|group| group.voters()).unwrap_or_default();
    let voters: Vec<_> = voter_ids.iter().filter_map(|id| roster.with_raft_id(*id)).collect();
    let reached =
        voters.iter().filter(|voter| space.host.net.reaches(voter.id) && !estranged.contains_key(&voter.id)).count();
    let leader = group.as_ref().ok().filter(|_| quorum).and_then(|group| roster.with_raft_id(group.leader()?));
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
        problem: space.me().and(group).and_then(|group| group.health()).err().or(estranged.into_values().next()),
        forks: space.ledger.forks(),
    }
}

pub async fn examine(context: Context, _: Examine) -> Result<Examined> {
    let host = &context.api.spaces.host;
    let mut examined = Examined { free_bytes: free_bytes(host)?, clocks: Vec::new() };
    let Some(space) = context.space_if_any()? else { return Ok(examined) };
    let roster = space.roster();
    let offset = async |member: &Member| {
        let (link, asked) = (host.net.link(member.id)?, wall_clock());
        let theirs: Timestamp = link.ask(space.id, &Message::Clock {}, Urgency::Prompt, ASK_TIMEOUT).await.ok()?;
        let ahead_ms = theirs.millis() as i64 - asked.millis().midpoint(wall_clock().millis()) as i64;
        Some(ClockOffset { node: member.name.clone(), ahead_ms })
    };
    examined.clocks = join_all(roster.present().map(offset)).await.into_iter().flatten().collect();
    Ok(examined)
}

pub fn free_bytes(host: &Host) -> Result<u64> {
    let disk = rustix::fs::statvfs(host.dir.store()).map_err(Error::storage)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub async fn stop(context: Context, _: Stop) -> Result<Noted> {
    context.api.stop.cancel();
    Ok(Noted {})
}

pub(super) async fn backup(context: Context, _: TakeBackup) -> Result<Download> {
    let (heading, file) = crate::backup::take(&context.api.spaces).await?;
    Ok(Download { heading, file })
}
