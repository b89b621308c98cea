//! Raft's calls, on the link to each member: appends on a standing stream, and the rest as signed requests.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{self, BoxFuture, TryFutureExt};
use futures_util::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use harness_proto::board::member::{Incarnation, Role};
use harness_proto::wire::message::{Addressee, Append, PreVote, Request, Snapshot, Transfer, Vote};
use harness_proto::wire::raft::{self, AppendReply, SnapshotRequest};
use harness_proto::{Error, RaftId, Result};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::convert::{Convert, from};
use super::pipeline::{CALL_TIMEOUT, Pipeline, Sent};
use super::snapshot::reader_of;
use super::{SnapshotData, Types};
use crate::net::{Link, Members, Priority, unreachable};

const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long an append that only announces a commit waits for the next entry, which announces it too.
const HOLD_EMPTY: Duration = Duration::from_millis(1);

/// Finds the link to the member that has a Raft id.
#[derive(Clone)]
pub struct Transport {
    pub members: Members,
    pub incarnation: Incarnation,
    pub raft_id: RaftId,
    pub transfers: Transfers,
}

/// The snapshots that are on their way to other members. Each holds a receiver.
#[derive(Clone, Default)]
pub struct Transfers(watch::Sender<()>);

/// openraft has one for a follower's entries and one for its heartbeats, which so never queue behind a large append.
pub struct Client {
    transport: Transport,
    target: RaftId,
    pipeline: Option<Pipeline>,
}

impl Transfers {
    pub async fn ended(&self) {
        let _ = timeout(SNAPSHOT_TIMEOUT, self.0.closed()).await;
    }
}

impl Transport {
    pub fn link(&self, raft_id: RaftId) -> Result<Arc<Link>> {
        let node = self.members.roster.borrow().with_raft_id(raft_id).map(|member| member.id);
        node.and_then(|node| self.members.net.link(node)).ok_or_else(|| unreachable("not connected"))
    }

    pub fn addressee(&self, raft_id: RaftId) -> Addressee {
        Addressee { incarnation: self.incarnation, raft_id }
    }

    pub async fn ask<R: Request>(&self, raft_id: RaftId, request: impl FnOnce(Addressee) -> R) -> Result<R::Reply> {
        let request = request(self.addressee(raft_id));
        self.link(raft_id)?.ask(self.members.space, &request, Priority::High, CALL_TIMEOUT).await
    }

    /// Raft adopts any vote that a replica answers with. Only a peer is trusted that far, or a guest could depose leaders.
    fn trusted(&self, replica: RaftId, vote: raft::Vote) -> Result<VoteOf<Types>> {
        let role = self.members.roster.borrow().with_raft_id(replica).map(|member| member.role);
        let is_trusted = role == Some(Role::Peer) && vote.is_in_range();
        if is_trusted { Ok(vote.into_raft()) } else { Err(unreachable("it names a vote that can't be trusted")) }
    }
}

impl RaftNetworkFactory<Types> for Transport {
    type Network = Client;

    async fn new_client(&mut self, target: RaftId, _: &EmptyNode) -> Client {
        Client { transport: self.clone(), target, pipeline: None }
    }
}

type Rpc<T> = Result<T, RPCError<Types>>;
type Appended<'s> = BoxStream<'s, Rpc<AppendResult<Types>>>;

fn failed_call(error: Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl Client {
    async fn call<R: Request>(&self, request: impl FnOnce(Addressee) -> R) -> Rpc<R::Reply> {
        self.transport.ask(self.target, request).await.map_err(failed_call)
    }

    async fn append(
        &mut self,
        requests: impl Stream<Item = AppendEntriesRequest<Types>> + Send + 'static,
    ) -> Result<Appended<'_>> {
        let Self { transport, target, pipeline } = self;
        let (transport, target, link) = (&*transport, *target, transport.link(*target)?);
        let ready = match pipeline.take().filter(|pipeline| pipeline.is_ready_on(&link)) {
            Some(ready) => ready,
            None => {
                let opening = Append { to: transport.addressee(target), leader: transport.raft_id };
                Pipeline::open(link, transport.members.space, opening).await?
            }
        };
        let requests = requests.map(from).boxed().fuse();
        let replies = stream::try_unfold((pipeline.insert(ready), requests), |(pipeline, mut requests)| async move {
            Ok(pipeline.next_reply(&mut requests).await?.map(|reply| (reply, (pipeline, requests))))
        });
        let result_of = move |answered: Result<_>| match answered? {
            (Sent { last, .. }, AppendReply::Success) => Ok(Ok(last.into_raft())),
            (_, AppendReply::HigherVote(vote)) => Ok(Err(AppendError::HigherVote(transport.trusted(target, vote)?))),
            (Sent { previous: Some(previous), .. }, AppendReply::Conflict) => {
                Ok(Err(AppendError::Conflict { log_id: previous.into_raft(), hint: None }))
            }
            (_, AppendReply::Conflict) => Err(unreachable("a conflict with no entry")),
        };
        Ok(replies.map(result_of).map_err(failed_call).boxed())
    }

    async fn send_snapshot(
        &self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotData>,
    ) -> Result<SnapshotResponse<Types>> {
        let link = self.transport.link(self.target)?;
        let _under_way = self.transport.transfers.0.subscribe();
        let (file, archive) = snapshot.snapshot.into_file().await?;
        let request = SnapshotRequest { vote: from(vote), position: from(snapshot.meta), archive };
        let message = Snapshot { to: self.transport.addressee(self.target), request };
        let sent = link.exchange(Some(self.transport.members.space), &message, Priority::Bulk, reader_of(file));
        let theirs = timeout(SNAPSHOT_TIMEOUT, sent).await.map_err(unreachable)??;
        let is_ours = theirs.into_raft() == vote;
        Ok(SnapshotResponse::new(if is_ours { vote } else { self.transport.trusted(self.target, theirs)? }))
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = SnapshotData;

    async fn append_entries(&mut self, request: AppendEntriesRequest<Types>, _: RPCOption) -> Rpc<AppendResult<Types>> {
        let mut replies = self.append(stream::iter([request])).await.map_err(failed_call)?;
        replies.next().await.unwrap_or_else(|| Err(failed_call(unreachable("an append was not answered"))))
    }

    fn stream_append<'s, S>(&'s mut self, input: S, _: RPCOption) -> BoxFuture<'s, Rpc<Appended<'s>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let worth_sending = stream::unfold(input.fuse(), async |mut input| {
            let mut request = input.next().await?;
            // The next request starts at the same entry, so it says all that an empty one does.
            let deadline = Instant::now() + HOLD_EMPTY;
            while request.entries.is_empty()
                && let Ok(Some(next)) = timeout_at(deadline, input.next()).await
            {
                request = next;
            }
            Some((request, input))
        });
        let replies = async {
            // A follower that lacks nothing needs no stream yet, and may well be asleep.
            let (first, rest) = worth_sending.boxed().into_future().await;
            let Some(first) = first else { return Ok(stream::empty().boxed()) };
            self.append(stream::iter([first]).chain(rest)).await.map_err(failed_call)
        };
        Box::pin(future::ok(replies.try_flatten_stream().boxed()))
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        self.call(|to| Vote { to, request: from(request) }).await.map(Convert::into_raft)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        self.call(|to| PreVote { to, request: from(request) }).await.map(Convert::into_raft)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        self.call(|to| Transfer { to, request: from(request) }).await.map(|_| Ok(()))
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot) => sent.map_err(|error: Error| Unreachable::new(&error).into()),
            closed = cancel => Err(closed.into()),
        }
    }
}
