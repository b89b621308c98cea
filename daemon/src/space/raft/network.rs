//! Raft's calls, as signed questions on the link to each member.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use harness_proto::board::member::{Incarnation, Roster};
use harness_proto::{Error, RaftId, Result, SpaceId};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};

use super::{SnapshotData, Types};
use crate::message::{Addressee, Message};
use crate::net::{Link, Net, Urgency, unreachable};

/// openraft suggests one heartbeat, which a large append or a slow disk would never meet.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long news of a commit waits for the next entry, which would otherwise queue behind it.
const HOLD_EMPTY: Duration = Duration::from_millis(1);

/// The way from a Raft id to a link.
#[derive(Clone)]
pub struct Route {
    pub net: Arc<Net>,
    pub space: SpaceId,
    pub incarnation: Incarnation,
    pub roster: watch::Receiver<Arc<Roster>>,
    pub transfers: Transfers,
}

/// The snapshots that are on their way to other members. Each holds a receiver.
#[derive(Clone, Default)]
pub struct Transfers(watch::Sender<()>);

pub struct Client {
    route: Route,
    target: RaftId,
}

impl Transfers {
    pub async fn ended(&self) {
        let _ = timeout(SNAPSHOT_TIMEOUT, self.0.closed()).await;
    }
}

impl Route {
    pub fn link(&self, raft_id: RaftId) -> Result<Arc<Link>> {
        let node = self.roster.borrow().with_raft_id(raft_id).map(|member| member.id);
        node.and_then(|node| self.net.link(node)).ok_or_else(|| unreachable("not connected"))
    }

    pub fn addressee(&self, raft_id: RaftId) -> Addressee {
        Addressee { incarnation: self.incarnation, raft_id }
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        raft_id: RaftId,
        message: impl FnOnce(Addressee) -> Message,
    ) -> Result<T> {
        self.link(raft_id)?.ask(self.space, &message(self.addressee(raft_id)), Urgency::Prompt, CALL_TIMEOUT).await
    }
}

impl RaftNetworkFactory<Types> for Route {
    type Network = Client;

    async fn new_client(&mut self, target: RaftId, _: &EmptyNode) -> Client {
        Client { route: self.clone(), target }
    }
}

type Rpc<T> = Result<T, RPCError<Types>>;
type Appended<'s> = BoxStream<'s, Rpc<StreamAppendResult<Types>>>;

impl Client {
    async fn call<T: DeserializeOwned>(&self, message: impl FnOnce(Addressee) -> Message) -> Rpc<T> {
        self.route.ask(self.target, message).await.map_err(|error| Unreachable::new(&error).into())
    }

    async fn send_snapshot(
        &self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotData>,
    ) -> Result<SnapshotResponse<Types>> {
        let (link, _under_way) = (self.route.link(self.target)?, self.route.transfers.0.subscribe());
        let (file, dump) = snapshot.snapshot.into_file().await?;
        let message = Message::Snapshot { to: self.route.addressee(self.target), vote, meta: snapshot.meta, dump };
        let body = tokio::io::BufReader::with_capacity(256 << 10, tokio::fs::File::from_std(file));
        timeout(SNAPSHOT_TIMEOUT, link.exchange(Some(self.route.space), &message, Urgency::Bulk, body))
            .await
            .map_err(unreachable)?
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Rpc<AppendEntriesResponse<Types>> {
        self.call(|to| Message::Append { to, request }).await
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
        self.call(|to| Message::Vote { to, request }).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        self.call(|to| Message::PreVote { to, request }).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        self.call(|to| Message::Transfer { to, request }).await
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
