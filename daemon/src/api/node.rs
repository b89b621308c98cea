use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use harness_proto::api::{ClockOffset, Examine, Examined, GetStatus, NodeStatus, SpaceStatus, Status, Stop};
use harness_proto::board::command::Noted;
use harness_proto::board::member::Member;
use harness_proto::wire::message::GetClock;
use harness_proto::{Code, RaftId, Result};
use tokio::time::Instant;

use super::Context;
use crate::cluster::Space;
use crate::net::Priority;
use crate::runtime::{failed_tasks, wall_clock};

const ASK_TIMEOUT: Duration = Duration::from_secs(2);
const SURVEY_TIMEOUT: Duration = Duration::from_millis(750);

pub async fn status(context: Context, _: GetStatus) -> Result<Status> {
    let api = &context.api;
    let (space, problem) = context.space_if_any().map_or_else(|error| (None, Some(error)), |space| (space, None));
    let certificate = api.api_listen.map(|_| api.net.certificate()).transpose()?;
    let node = NodeStatus {
        id: api.net.id(),
        name: space.as_ref().and_then(|space| space.me().ok()).map_or_else(|| api.node.name.clone(), |me| me.name),
        key: api.net.key().public(),
        listen: api.net.address(),
        advertise: api.node.presence().addresses,
        api_listen: context.api.api_listen,
        api_pin: certificate.as_ref().map(|certificate| certificate.pin()),
        api_certificate: certificate.map(|certificate| certificate.pem.clone()),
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
    let reading = space.board.try_catch_up(deadline);
    let time_limit = (deadline.saturating_duration_since(Instant::now()) / 2).min(SURVEY_TIMEOUT);
    let peers = space.survey(space.connected_peers(), time_limit);
    let (reading, mut replicas) = tokio::join!(reading, peers);
    replicas.insert(space.net.id(), space.progress());
    let quorum = !reading.stale;
    let (roster, group) = (space.roster(), space.board.group());
    let sets = group.as_ref().map(|group| group.voter_sets()).unwrap_or_default();
    // A change of voters shows once it is done. Without a quorum, all that it may be waiting for show.
    let voter_ids = match sets.first().filter(|_| quorum) {
        Some(settled) => settled.iter().copied().collect(),
        None => group.as_ref().map(|group| group.voters()).unwrap_or_default(),
    };
    let voters: Vec<_> = voter_ids.iter().filter_map(|id| roster.with_raft_id(*id)).collect();
    let takes_part = |voter: &&Member| replicas.get(&voter.id).is_some_and(|its| its.replica == Some(voter.raft_id));
    let unavailable = voters.iter().filter(|voter| !takes_part(voter)).map(|voter| voter.name.clone()).collect();
    let spare = |set: &BTreeSet<RaftId>| {
        let available = set.iter().filter_map(|id| roster.with_raft_id(*id)).filter(takes_part);
        available.count().saturating_sub(set.len() / 2 + 1)
    };
    let tolerates = sets.iter().map(spare).min().filter(|_| quorum).unwrap_or(0);
    let split = space.split(replicas.into_values().flat_map(|progress| progress.apart));
    let (split, split_problem) = split.map(|split| (split.nodes, split.problem)).unzip();
    let own_problem = space.me().and(group.clone()).and_then(|group| group.health()).err();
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
        tolerates,
        unavailable,
        split: split.unwrap_or_default(),
        members: roster.present().count(),
        incarnation: roster.incarnation.number,
        applied: space.replica.position().applied.map(|id| id.index),
        compacted: group.as_ref().ok().and_then(|group| group.metrics().purged).map(|id| id.index),
        problem: match own_problem {
            // A split is the likelier reason why no voters take this node back.
            Some(problem) if problem.code != Code::NoQuorum => Some(problem),
            waiting => split_problem.or(waiting),
        },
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
