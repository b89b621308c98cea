//! What each incoming does, once it is let in.

use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::command::Noted;
use harness_proto::board::member::{AdmitMember, Applicant, AssignRaftId, RequestJoin, Role, Roster};
use harness_proto::wire::ingress::Accepted;
use harness_proto::wire::message::{
    Addressee, Append, Apply, ApplyReply, Deliver, GetBarrier, GetOutput, Join, Message, PreVote, Propose, Reply,
    Snapshot, Transfer, Vote, Welcome,
};
use harness_proto::wire::raft::SnapshotRequest;
use harness_proto::wire::ticket::Ticket;
use harness_proto::{Code, Error, NodeId, Result};
use tokio::time::timeout;
use uuid::Uuid;

use super::admission::{self, Sender};
use crate::access::Policy;
use crate::cluster::Space;
use crate::consensus::{Convert, SnapshotData};
use crate::net::{Incoming, unreachable};
use crate::runtime::{blocking, wall_clock};
use crate::space::{Caller, RaftGroup, no_quorum};

const DECISION_TIMEOUT: Duration = Duration::from_secs(6);

pub async fn handle(
    policy: &Policy,
    sender: NodeId,
    Accepted { standing, message }: Accepted<Message, Sender>,
    incoming: &mut Incoming,
) -> Result<Reply> {
    let space = standing.space.ok_or_else(|| match message {
        Message::Join(_) => Ticket::unknown(),
        _ => takes_no_applications(),
    })?;
    Ok(match message {
        Message::Join(Join { secret, applicant }) => Reply::Join(admit(&space, sender, secret, applicant).await?),
        Message::Apply(Apply { applicant }) => {
            let is_let_in = standing.member.is_some() && standing.is_named;
            Reply::Apply(handle_join_request(&space, RequestJoin { node: sender, applicant }, is_let_in).await?)
        }
        Message::Rejoin(_) => {
            Reply::Rejoin(space.board.submit(&Caller::daemon(DECISION_TIMEOUT)?, AssignRaftId { node: sender }).await?)
        }
        Message::GetRoster(_) => Reply::GetRoster(Roster::clone(&space.roster())),
        Message::GetClock(_) => Reply::GetClock(wall_clock()),
        Message::GetProgress(_) => Reply::GetProgress(space.progress()),
        Message::CompareIncarnations(asked) => Reply::CompareIncarnations(space.meet(sender, asked.side)),
        Message::GetConnected(_) => Reply::GetConnected(
            space.roster().present().map(|member| member.id).filter(|id| space.net.reaches(*id)).collect(),
        ),

        Message::Propose(Propose { to, batch }) => {
            let proposed = timeout(DECISION_TIMEOUT, group(&space, to)?.propose(sender, batch)).await;
            Reply::Propose(proposed.map_err(unreachable)?)
        }
        Message::GetBarrier(GetBarrier { to }) => {
            let barrier = timeout(DECISION_TIMEOUT, group(&space, to)?.barrier()).await;
            Reply::GetBarrier(barrier.map_err(|_| no_quorum())??)
        }

        Message::Append(Append { to, .. }) => group(&space, to).map(|_| Reply::Append(Noted {}))?,
        Message::PreVote(PreVote { to, request }) => {
            Reply::PreVote(reply_of(group(&space, to)?.raft.pre_vote(request.into_raft()).await)?)
        }
        Message::Vote(Vote { to, request }) => {
            Reply::Vote(reply_of(group(&space, to)?.raft.vote(request.into_raft()).await)?)
        }
        Message::Transfer(Transfer { to, request }) => {
            let handled = group(&space, to)?.raft.handle_transfer_leader(request.into_raft()).await;
            handled.map_err(unreachable)?.map_err(unreachable)?;
            Reply::Transfer(Noted {})
        }
        Message::Snapshot(Snapshot { to, request: SnapshotRequest { vote, position, archive } }) => {
            let group = group(&space, to)?;
            let snapshot = SnapshotData::receive(&mut incoming.body, archive, &space.dir.scratch()).await?;
            let snapshot = openraft::Snapshot { meta: position.into_raft(), snapshot };
            let installed = group.raft.install_full_snapshot(vote.into_raft(), snapshot).await;
            Reply::Snapshot(reply_of(installed.map(|response| response.vote))?)
        }

        Message::GetLogSizes(_) => Reply::GetLogSizes(space.ledger.sizes()),
        Message::LogPage(page) => Reply::LogPage(space.ledger.accept(page).await?),
        Message::Checkpoints(shown) => Reply::Checkpoints(space.ledger.compare(sender, shown).await?),
        Message::GetLeaves(wanted) => Reply::GetLeaves(blocking(move || space.ledger.leaves(wanted)).await?),
        Message::GetOutput(GetOutput { node, receipt }) => {
            Reply::GetOutput(space.ledger.fetch_output(require_member(&space, node)?, receipt).await?)
        }
        Message::GetLiveOutput(ask) => {
            require_member(&space, ask.node)?;
            Reply::GetLiveOutput(space.outputs.fetch(&ask).await?)
        }

        Message::Deliver(Deliver { node, parcel }) => {
            let admits = |origin: &_, from: &_, to: &_| admission::admits_letter(policy, &space, origin, from, to);
            Reply::Deliver(space.mail.take_or_relay(require_member(&space, node)?, parcel, &admits).await?)
        }
        Message::GetDeadMail(_) => Reply::GetDeadMail(space.mail.own_dead_mail().await?),
        Message::SyncAgents(offer) => Reply::SyncAgents(space.mail.directory.answer(offer).await?),
    })
}

fn reply_of<T: Convert>(response: Result<T::Theirs, impl std::fmt::Display>) -> Result<T> {
    response.map(T::from_raft).map_err(unreachable)
}

/// Nothing is passed on to a node outside the space.
fn require_member(space: &Space, node: NodeId) -> Result<NodeId> {
    space.roster().member(node).map(|member| member.id).ok_or_else(|| unreachable("that node is not a member"))
}

/// The running group, if it is the replica that the sender means and it can still be trusted.
pub fn group(space: &Space, to: Addressee) -> Result<Arc<RaftGroup>> {
    let group = space.board.group()?;
    if group.transport.addressee(group.raft_id) != to {
        return Err(Code::WrongAudience.error("this node is no longer that replica", "Fetch the roster again."));
    }
    space.replica.health()?;
    Ok(group)
}

async fn admit(space: &Space, node: NodeId, secret: Uuid, applicant: Applicant) -> Result<Welcome> {
    let (caller, ticket) = (Caller::daemon(DECISION_TIMEOUT)?, Ticket::digest(secret));
    let at_inviter = |error: Error| {
        error.code.error(format!("at the inviter: {error}"), "See `harnessctl status` there, and try again.")
    };
    space.board.catch_up(caller.deadline).await.map_err(at_inviter)?;
    space.replica.query(|board| board.check_ticket(ticket, node, wall_clock()))?;
    // The ticket's token may have been revoked while the space had no quorum.
    space.end_revoked(caller.deadline).await.map_err(at_inviter)?;
    let roster = space.board.submit(&caller, AdmitMember { ticket, node, applicant }).await?;
    // The joiner's next incoming may come before our own replica has the entry.
    space.learn(roster.clone()).await?;
    Ok(Welcome { name: space.name.clone(), roster })
}

/// An applicant asks again and again, and only its first asking reaches the log.
async fn handle_join_request(space: &Space, apply: RequestJoin, is_let_in: bool) -> Result<ApplyReply> {
    let caller = Caller::daemon(DECISION_TIMEOUT)?;
    let node = apply.node;
    let mut roster = None;
    if space.me()?.role != Role::Peer {
        return Err(takes_no_applications());
    }
    if is_let_in {
        // The applicant has no Raft log, and may have lost one, so it gets a new Raft id.
        let assigned = space.board.submit(&caller, AssignRaftId { node }).await?;
        space.learn(assigned.clone()).await?;
        roster = Some(assigned);
    } else if space.replica.query(|board| board.is_new_application(&apply, wall_clock()))? {
        space.board.submit(&caller, apply).await?;
    }
    Ok(ApplyReply { space: space.id, name: space.name.clone(), roster })
}

fn takes_no_applications() -> Error {
    Code::Denied.error("that node is a peer of no such space", "Ask a peer, or have one run `harnessctl invite`.")
}
