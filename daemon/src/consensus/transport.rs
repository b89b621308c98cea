//! Raft's calls, as signed requests on the link to each member.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use harness_proto::board::member::{Incarnation, Role};
use harness_proto::wire::message::{Addressee, Append, PreVote, Request, Snapshot, Transfer, Vote};
use harness_proto::wire::raft::{AppendReply, SnapshotRequest};
use harness_proto::{Error, RaftId, Result};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::convert::{Convert, from};
use super::snapshot::reader_of;
use super::{SnapshotData, Types};
use crate::net::{Link, Members, Priority, unreachable};

/// openraft suggests one heartbeat, which a large append or a slow disk would never meet.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long an append that only announces a commit waits for the next entry, which would otherwise queue behind it.
const HOLD_EMPTY: Duration = Duration::from_millis(1);

/// Finds the link to the member that has a Raft id.
#[derive(Clone)]
pub struct Transport {
    pub members: Members,
    pub incarnation: Incarnation,
    pub transfers: Transfers,
}

/// The snapshots that are on their way to other members. Each holds a receiver.
#[derive(Clone, Default)]
pub struct Transfers(watch::Sender<()>);

pub struct Client {
    transport: Transport,
    target: RaftId,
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
}

impl RaftNetworkFactory<Types> for Transport {
    type Network = Client;

    async fn new_client(&mut self, target: RaftId, _: &EmptyNode) -> Client {
        Client { transport: self.clone(), target }
    }
}

type Rpc<T> = Result<T, RPCError<Types>>;
type Appended<'s> = BoxStream<'s, Rpc<AppendResult<Types>>>;

impl Client {
    async fn call<R: Request>(&self, request: impl FnOnce(Addressee) -> R) -> Rpc<R::Reply> {
        self.transport.ask(self.target, request).await.map_err(|error| Unreachable::new(&error).into())
    }

    /// Raft adopts any vote that a replica answers with. Only a peer is trusted that far, or a guest could depose leaders.
    fn trusted(&self, vote: VoteOf<Types>) -> Result<VoteOf<Types>> {
        let role = self.transport.members.roster.borrow().with_raft_id(self.target).map(|member| member.role);
        if role == Some(Role::Peer) { Ok(vote) } else { Err(unreachable("it is no peer, and names another vote")) }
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
        let theirs = timeout(SNAPSHOT_TIMEOUT, sent).await.map_err(unreachable)??.into_raft();
        Ok(SnapshotResponse::new(if theirs == vote { vote } else { self.trusted(theirs)? }))
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = SnapshotData;

    async fn append_entries(&mut self, request: AppendEntriesRequest<Types>, _: RPCOption) -> Rpc<AppendResult<Types>> {
        let previous = request.prev_log_id;
        let last = request.entries.last().map(|entry| entry.log_id).or(previous);
        match (self.call(|to| Append { to, request: from(request) }).await?, previous) {
            (AppendReply::Success, _) => Ok(Ok(last)),
            (AppendReply::HigherVote(vote), _) => {
                let vote = self.trusted(vote.into_raft()).map_err(|error| Unreachable::new(&error))?;
                Ok(Err(AppendError::HigherVote(vote)))
            }
            (AppendReply::Conflict, Some(log_id)) => Ok(Err(AppendError::Conflict { log_id, hint: None })),
            (AppendReply::Conflict, None) => Err(Unreachable::new(&unreachable("a conflict with no entry")).into()),
        }
    }

    fn stream_append<'s, S>(&'s mut self, input: S, option: RPCOption) -> BoxFuture<'s, Rpc<Appended<'s>>>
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
        stream_append_sequential(self, Box::pin(worth_sending), option)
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
