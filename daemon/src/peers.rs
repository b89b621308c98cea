//! Answers other nodes: who may ask what, and what each question does.

use std::collections::BTreeSet;
use std::io::Seek;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::ingress::Accepted;
use harness_proto::member::{Admit, Applicant, Member, Reseat, Role};
use harness_proto::ticket::Ticket;
use harness_proto::{Code, Error, NodeId, RaftId, Result, SpaceId};
use openraft::Snapshot;
use openraft::raft::AppendEntriesResponse;
use serde::Serialize;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tracing::debug;
use uuid::Uuid;

use crate::message::{Addressee, Message, Welcome};
use crate::net::{Link, MAX_FRAME_BYTES, MAX_STRANGER_FRAME_BYTES, Question, unreachable};
use crate::space::group::{Group, no_quorum};
use crate::space::raft::SnapshotData;
use crate::space::{Caller, Space};
use crate::spaces::Spaces;
use crate::store::dump::{self, Summary};
use crate::tasks::{Tasks, blocking, wall_clock};

const MAX_STRANGERS: usize = 64;
/// How long a key that is in none of our spaces may stay connected, which is time enough to join.
const STRANGER_GRACE: Duration = Duration::from_secs(20);
const DECISION_TIMEOUT: Duration = Duration::from_secs(6);

/// What the sender of an envelope is to the space that it names.
enum Standing {
    Member(Arc<Space>, Member),
    /// Not a member, or this node has no such space. A stranger is never told which.
    Stranger(Option<Arc<Space>>),
}

pub async fn serve(spaces: Arc<Spaces>, mut arrivals: mpsc::Receiver<Arc<Link>>, tasks: Tasks) {
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    while let Some(link) = arrivals.recv().await {
        let Ok(place) = (!spaces.knows(link.peer())).then(|| strangers.clone().try_acquire_owned()).transpose() else {
            link.close("too many strangers");
            continue;
        };
        let (spaces, answers) = (spaces.clone(), tasks.clone());
        tasks.spawn(async move {
            let questions = async {
                while let Ok(question) = link.next_question().await {
                    answers.spawn(answer(spaces.clone(), link.clone(), question));
                }
            };
            let welcome = async {
                sleep(STRANGER_GRACE).await;
                drop(place);
                while spaces.knows(link.peer()) {
                    sleep(STRANGER_GRACE).await;
                }
            };
            tokio::select! {
                () = questions => {}
                () = welcome => link.close("not a member"),
            }
        });
    }
}

async fn answer(spaces: Arc<Spaces>, link: Arc<Link>, mut question: Question) {
    let limit_bytes = if spaces.knows(link.peer()) { MAX_FRAME_BYTES } else { MAX_STRANGER_FRAME_BYTES };
    let result = match link
        .read(&mut question, limit_bytes, |sender, space| Ok(standing(&spaces, sender, space)), authorize)
        .await
    {
        Ok(accepted) => act(link.peer(), accepted, &mut question).await,
        Err(refusal) => {
            debug!(peer = %link.peer().short(), %refusal, "refused an envelope");
            Err(refusal)
        }
    };
    link.answer(question, result).await;
}

fn standing(spaces: &Spaces, sender: NodeId, space: Option<SpaceId>) -> Standing {
    let space = space.and_then(|id| spaces.get(id));
    match space.as_ref().and_then(|space| Some((space.clone(), space.roster().member(sender)?.clone()))) {
        Some((space, member)) => Standing::Member(space, member),
        None => Standing::Stranger(space),
    }
}

fn authorize(standing: &Standing, message: &Message) -> Result<()> {
    let member = match (standing, message) {
        (_, Message::Join { .. }) => return Ok(()),
        (Standing::Member(_, member), _) => member,
        (Standing::Stranger(_), _) => {
            return Err(Code::UnknownPeer
                .error("this key is not a member of that space", "Join with a ticket from `harnessctl invite`."));
        }
    };
    let speaks_for: RaftId = match message {
        Message::Append { request, .. } => request.vote.leader_id.node_id,
        Message::Vote { request, .. } | Message::PreVote { request, .. } => request.vote.leader_id.node_id,
        Message::Transfer { request, .. } => request.from_leader().leader_id.node_id,
        Message::Snapshot { vote, .. } => vote.leader_id.node_id,
        Message::Join { .. } | Message::Rejoin {} | Message::Roster {} => return Ok(()),
        Message::Reach {} | Message::Clock {} => return Ok(()),
        Message::Propose { .. } | Message::Barrier { .. } | Message::Deliver { .. } | Message::Swap(_) => return Ok(()),
        Message::Sizes {} | Message::Page(_) | Message::Heads(_) | Message::Leaves(_) | Message::Output { .. } => {
            return Ok(());
        }
    };
    if member.role != Role::Peer || member.raft_id != speaks_for {
        return Err(Code::Denied.error(
            format!("{} can't speak in Raft as replica {speaks_for}", member.name),
            "Only a peer does, as itself.",
        ));
    }
    Ok(())
}

async fn act(
    sender: NodeId,
    Accepted { standing, message }: Accepted<Message, Standing>,
    question: &mut Question,
) -> Result<Value> {
    let (Standing::Member(space, _) | Standing::Stranger(Some(space))) = standing else {
        return Err(Ticket::unknown());
    };
    match message {
        Message::Join { secret, applicant } => reply(admit(&space, sender, secret, applicant).await?),
        Message::Rejoin {} => reply(space.order(&Caller::daemon(DECISION_TIMEOUT)?, Reseat { node: sender }).await?),
        Message::Roster {} => reply(space.roster()),
        Message::Clock {} => reply(wall_clock()),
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

        Message::Deliver { node, parcel } => reply(space.post.hand_to(fellow(&space, node)?, parcel).await?),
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
    let roster = space.order(&caller, Admit { ticket, node, applicant }).await?;
    // The joiner's next question may come before our own replica has the entry.
    space.learn(roster.clone()).await?;
    Ok(Welcome { name: space.name.clone(), roster })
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
