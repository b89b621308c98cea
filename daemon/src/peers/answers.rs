//! What each question does, once it is let in.

use std::collections::BTreeSet;
use std::io::Seek;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::member::{AdmitMember, Applicant, AssignRaftId, RequestJoin, Role};
use harness_proto::wire::ingress::Accepted;
use harness_proto::wire::ticket::Ticket;
use harness_proto::{Code, Error, NodeId, Result};
use openraft::Snapshot;
use openraft::raft::AppendEntriesResponse;
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use uuid::Uuid;

use super::admission::{self, Standing};
use crate::message::{Addressee, Decided, Message, Welcome};
use crate::net::{Question, unreachable};
use crate::space::group::{Group, no_quorum};
use crate::space::raft::SnapshotData;
use crate::space::{Caller, Space};
use crate::store::dump::{self, Summary};
use crate::tasks::{blocking, wall_clock};

const DECISION_TIMEOUT: Duration = Duration::from_secs(6);

pub async fn act(
    sender: NodeId,
    Accepted { standing, message }: Accepted<Message, Standing>,
    question: &mut Question,
) -> Result<Value> {
    let space = standing.space.ok_or_else(|| match message {
        Message::Join { .. } => Ticket::unknown(),
        _ => takes_no_applications(),
    })?;
    match message {
        Message::Join { secret, applicant } => reply(admit(&space, sender, secret, applicant).await?),
        Message::Apply { applicant } => {
            let is_let_in = standing.member.is_some() && standing.is_named;
            reply(consider(&space, RequestJoin { node: sender, applicant }, is_let_in).await?)
        }
        Message::Rejoin {} => {
            reply(space.order(&Caller::daemon(DECISION_TIMEOUT)?, AssignRaftId { node: sender }).await?)
        }
        Message::Roster {} => reply(space.roster()),
        Message::Clock {} => reply(wall_clock()),
        Message::Progress {} => reply(space.progress()),
        Message::Reach {} => reply(
            space
                .roster()
                .present()
                .map(|member| member.id)
                .filter(|id| space.host.net.reaches(*id))
                .collect::<BTreeSet<_>>(),
        ),

        Message::Propose { to, batch } => {
            reply(timeout(DECISION_TIMEOUT, group(&space, to)?.propose(Some(batch))).await.map_err(unreachable)?)
        }
        Message::Barrier { to } => {
            reply(timeout(DECISION_TIMEOUT, group(&space, to)?.barrier()).await.map_err(|_| no_quorum())??)
        }

        Message::Append { to, request } => {
            let group = group(&space, to)?;
            let response = group.raft.append_entries(request).await.map_err(unreachable)?;
            if !matches!(response, AppendEntriesResponse::HigherVote(_)) {
                group.heard_from_leader();
            }
            reply(response)
        }
        Message::PreVote { to, request } => {
            reply(group(&space, to)?.raft.pre_vote(request).await.map_err(unreachable)?)
        }
        Message::Vote { to, request } => reply(group(&space, to)?.raft.vote(request).await.map_err(unreachable)?),
        Message::Transfer { to, request } => {
            reply(group(&space, to)?.raft.handle_transfer_leader(request).await.map_err(unreachable)?)
        }
        Message::Snapshot { to, vote, meta, dump } => {
            let group = group(&space, to)?;
            let snapshot = Snapshot { meta, snapshot: receive_snapshot(&space, dump, question).await? };
            reply(group.raft.install_full_snapshot(vote, snapshot).await.map_err(unreachable)?)
        }

        Message::Sizes {} => reply(space.ledger.sizes()),
        Message::Page(page) => reply(space.ledger.accept(page).await?),
        Message::Heads(heads) => reply(space.ledger.compare(sender, heads).await?),
        Message::Leaves(wanted) => reply(blocking(move || space.ledger.leaves(wanted)).await?),
        Message::Output { node, receipt } => reply(space.ledger.fetch_output(fellow(&space, node)?, receipt).await?),

        Message::Deliver { node, parcel } => {
            let admits = |origin: &_, from: &_, to: &_| admission::admits_letter(&space, origin, from, to);
            reply(space.post.hand_to(fellow(&space, node)?, parcel, &admits).await?)
        }
        Message::DeadMail {} => reply(space.post.own_dead_mail().await?),
        Message::Swap(swap) => reply(space.post.directory.answer(swap).await?),
    }
}

fn reply(answer: impl Serialize) -> Result<Value> {
    serde_json::to_value(answer).map_err(Error::internal)
}

/// Nothing is passed on to a node outside the space.
fn fellow(space: &Space, node: NodeId) -> Result<NodeId> {
    space.roster().member(node).map(|member| member.id).ok_or_else(|| unreachable("that node is not a member"))
}

/// The running group, if it is the replica that the sender means and it can still be trusted.
fn group(space: &Space, to: Addressee) -> Result<Arc<Group>> {
    let group = space.group()?;
    if group.route.addressee(group.raft_id) != to {
        return Err(Code::WrongAudience.error("this node is no longer that replica", "Fetch the roster again."));
    }
    space.replica.health()?;
    Ok(group)
}

async fn admit(space: &Space, node: NodeId, secret: Uuid, applicant: Applicant) -> Result<Welcome> {
    let (caller, ticket) = (Caller::daemon(DECISION_TIMEOUT)?, Ticket::digest(secret));
    space.catch_up(caller.deadline).await.map_err(|error| error.context("at the inviter"))?;
    space.replica.read(|board| board.check_ticket(ticket, node, wall_clock()))?;
    let roster = space.order(&caller, AdmitMember { ticket, node, applicant }).await?;
    // The joiner's next question may come before our own replica has the entry.
    space.learn(roster.clone()).await?;
    Ok(Welcome { name: space.name.clone(), roster })
}

/// An applicant asks again and again, and only its first asking reaches the log.
async fn consider(space: &Space, apply: RequestJoin, is_let_in: bool) -> Result<Decided> {
    let (caller, node, mut roster) = (Caller::daemon(DECISION_TIMEOUT)?, apply.node, None);
    if space.me()?.role != Role::Peer {
        return Err(takes_no_applications());
    }
    let is_new = || {
        space.replica.read(|board| {
            let is_waiting = board.applications(wall_clock())?.iter().any(|other| other.node == node);
            if is_waiting || board.roster().member(node).is_some() {
                return Ok(false);
            }
            board.check_application(&apply, wall_clock()).map(|()| true)
        })
    };
    if is_let_in {
        // It has no Raft log, and we can't know that it never had one.
        let seated = space.order(&caller, AssignRaftId { node }).await?;
        space.learn(seated.clone()).await?;
        roster = Some(seated);
    } else if is_new()? {
        space.order(&caller, apply).await?;
    }
    Ok(Decided { space: space.id, name: space.name.clone(), roster })
}

fn takes_no_applications() -> Error {
    Code::Denied.error("that node is a peer of no such space", "Ask a peer, or have one run `harnessctl invite`.")
}

async fn receive_snapshot(space: &Space, promised: Summary, question: &mut Question) -> Result<SnapshotData> {
    let mut file = tokio::fs::File::from_std(tempfile::tempfile_in(space.host.dir.scratch()).map_err(Error::storage)?);
    let mut body = tokio::io::BufReader::with_capacity(256 << 10, (&mut question.body).take(promised.bytes));
    tokio::io::copy_buf(&mut body, &mut file).await.map_err(unreachable)?;
    file.flush().await.map_err(Error::storage)?;
    let mut file = file.into_std().await;
    blocking(move || {
        if file.rewind().and_then(|()| dump::summarize(&mut file)).map_err(Error::storage)? != promised {
            return Err(Code::VerificationFailed.error("the snapshot is not the one that was signed", "Send it again."));
        }
        Ok(SnapshotData::Received(file, promised))
    })
    .await
}
