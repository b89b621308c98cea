use std::time::Duration;

use harness_board::Application;
use harness_proto::api::{
    CreateSpace, GetOverview, Invitation, Invite, Join, Joined, LeaveSpace, ListPeers, ListSpaces, Overview, Peer,
    Peers, RecoverSpace, Recovered, ReplicaLag, SpaceSummary, Spaces, UseSpace,
};
use harness_proto::board::member::{Applicant, IssueTicket, Member, Role};
use harness_proto::wire::ticket::Ticket;
use harness_proto::{Digest, Domain, MemberState, Result};
use uuid::Uuid;

use super::Context;
use crate::cluster::{Space, no_space};
use crate::runtime::{uncancellable, wall_clock};

const ASK_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn invite(context: Context, Invite { role, ttl_ms, uses }: Invite) -> Result<Invitation> {
    let space = context.space_or_first().await?;
    let Context { api, caller, .. } = &context;
    // Only this node's key can make the secret, and a retry of the request makes the same one.
    let seed =
        api.net.key().sign(Domain::Ticket, format!("{} {} {}", space.id, caller.agent, caller.request_id).as_bytes());
    let secret = Uuid::from_slice(&Digest::of(seed.0).0[..16]).map_err(harness_proto::Error::internal)?;
    let issue =
        |token| space.board.submit(caller, IssueTicket { ticket: Ticket::digest(secret), role, ttl_ms, uses, token });
    let issued = context.tied_to_token(&space, issue).await?;
    let ticket = Ticket { inviter: api.net.id(), space: space.id, secret, addresses: api.node.presence().addresses };
    Ok(Invitation { ticket: ticket.to_string(), space: space.name.clone(), role, uses, expires_at: issued.expires_at })
}

pub async fn join(context: Context, join: Join) -> Result<Joined> {
    let (spaces, deadline) = (context.api.spaces.clone(), context.caller.deadline);
    // No ticket has a colon.
    let space = if join.ticket.contains(':') {
        let address = join.ticket.trim().parse()?;
        let id = uncancellable(async move { spaces.apply(address, deadline).await }).await?;
        match context.api.spaces.pending().filter(|pending| pending.space_id == id) {
            Some(pending) => return Ok(pending),
            None => context.api.spaces.get(id).ok_or_else(no_space)?,
        }
    } else {
        let ticket = join.ticket.parse()?;
        uncancellable(async move { spaces.join(ticket, deadline).await }).await?
    };
    // The node is a member either way. A large board goes on arriving after the call has ended.
    let _ = space.board.catch_up(deadline).await;
    let Member { state, name, role, .. } = space.me()?;
    Ok(Joined { space: space.name.clone(), space_id: space.id, state, name, role: Some(role), fingerprint: None })
}

pub async fn peers(context: Context, _: ListPeers) -> Result<Peers> {
    let outside = |id, Applicant { name, presence, .. }, state| {
        describe(&context, &Member { id, name, role: Role::Peer, state, raft_id: 0, presence, next_state: None }, &[])
    };
    let Some(space) = context.space_if_any()? else {
        return Ok(Peers {
            peers: vec![outside(context.api.net.id(), context.api.node.applicant(), MemberState::Member)],
        });
    };
    space.board.try_catch_up(context.caller.deadline).await;
    let applications = space.replica.query(|board| board.applications(wall_clock()));
    let roster = space.replica.read(|board| board.roster().clone());
    if roster.supersedes(&space.roster()) {
        space.learn(roster).await?;
    }
    let (roster, voters) = (space.roster(), space.board.group().map(|group| group.voters()).unwrap_or_default());
    let members = roster.members.iter().filter(|member| member.state != MemberState::Left).map(|member| {
        let peer = describe(&context, member, &voters);
        // A barred node may reach a member's port, and nothing behind it.
        Peer { connected: peer.connected && space.me().is_ok(), ..peer }
    });
    let pending = applications?.into_iter().map(|Application { node, applicant, fingerprint, .. }| Peer {
        fingerprint: Some(fingerprint),
        ..outside(node, applicant, MemberState::Pending)
    });
    Ok(Peers { peers: members.chain(pending).collect() })
}

pub(super) fn describe(context: &Context, member: &Member, voters: &[u64]) -> Peer {
    Peer {
        id: member.id,
        name: member.name.clone(),
        role: member.role,
        voter: voters.contains(&member.raft_id),
        state: member.state,
        connected: member.is_present() && context.api.net.reaches(member.id),
        roaming: member.presence.roaming,
        addresses: member.presence.addresses.clone(),
        capabilities: member.presence.capabilities.clone(),
        fingerprint: None,
    }
}

pub async fn list(context: Context, _: ListSpaces) -> Result<Spaces> {
    let mut spaces: Vec<_> = context.api.spaces.all().iter().map(|space| summary(&context, space)).collect();
    spaces.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Spaces { spaces })
}

pub async fn overview(context: Context, _: GetOverview) -> Result<Overview> {
    let Some(space) = context.space_if_any()? else { return Ok(Overview { now: wall_clock(), ..Overview::default() }) };
    let roster = space.roster();
    let mut replicas = space.survey(space.net.links_to(roster.present().map(|member| member.id)), ASK_TIMEOUT).await;
    replicas.insert(space.net.id(), space.progress());
    let all: Vec<_> = roster.present().map(|member| replicas.get(&member.id)?.applied).collect();
    let furthest = all.iter().flatten().copied().max().unwrap_or(0);
    let describe = |(member, applied): (&Member, Option<u64>)| ReplicaLag {
        node: member.name.clone(),
        applied,
        lag: applied.map(|applied| furthest - applied),
    };
    let replicas = roster.present().zip(all).map(describe).collect();
    Ok(Overview { tally: space.replica.read(|board| board.tally()), replicas, now: wall_clock() })
}

pub async fn create(context: Context, create: CreateSpace) -> Result<SpaceSummary> {
    uncancellable(async move { Ok(summary(&context, &*context.api.spaces.create(create.name).await?)) }).await
}

pub async fn choose(context: Context, _: UseSpace) -> Result<SpaceSummary> {
    let space = context.space()?;
    uncancellable(async move { context.api.spaces.choose(space.id).await.map(|()| summary(&context, &space)) }).await
}

pub async fn leave(context: Context, leave: LeaveSpace) -> Result<SpaceSummary> {
    let space = context.space()?;
    uncancellable(async move {
        context.api.spaces.leave(&space, leave.force, &context.caller).await.map(|()| summary(&context, &space))
    })
    .await
}

pub async fn recover(context: Context, ask: RecoverSpace) -> Result<Recovered> {
    let space = context.space()?;
    uncancellable(async move { space.recover(ask).await }).await
}

fn summary(context: &Context, space: &Space) -> SpaceSummary {
    let current = context.api.spaces.current().is_some_and(|current| current.id == space.id);
    SpaceSummary { id: space.id, name: space.name.clone(), current, members: space.roster().present().count() }
}
