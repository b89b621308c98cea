//! One authenticated connection. Either end asks; each request and its answer take one stream.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use harness_proto::wire::envelope::{Freshness, Metadata, seal};
use harness_proto::wire::frame;
use harness_proto::wire::ingress::{Accepted, Channel, Inbound};
use harness_proto::wire::manifest::{Manifest, explain_refusal};
use harness_proto::wire::message::{Request, Tagged};
use harness_proto::{Code, Digest, Error, NodeId, ReplayWindow, Result, SecretKey, Signer, SpaceId};
use parking_lot::Mutex;
use quinn::{Connection, RecvStream, SendStream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;
use uuid::Uuid;

use super::tls;
use crate::runtime::{RateLimiter, block_in_place};

pub const MAX_FRAME_BYTES: usize = 8 << 20;
/// The limit for a key that belongs to none of this node's spaces.
pub const MAX_STRANGER_FRAME_BYTES: usize = 16 << 10;
const LARGE_FRAME_BYTES: usize = 64 << 10;
/// What one unit of a sender's allowance buys, besides the one that each request costs.
const BYTES_PER_UNIT: usize = 2 << 10;
pub(super) const FRAME_TIMEOUT: Duration = Duration::from_secs(30);
const EXPORTER_LABEL: &[u8] = b"EXPORTER-harnessd-channel";

pub struct Link {
    connection: Connection,
    key: Arc<SecretKey>,
    channel: Channel,
    sent: AtomicU64,
    window: Mutex<ReplayWindow>,
    /// Which run of the peer's process this is.
    pub(super) boot: Uuid,
    /// The node at the far end, which is unknown until its `hello`.
    pub signer: Option<Signer>,
}

/// Bulk data waits for everything else on the connection.
#[derive(Clone, Copy)]
pub enum Priority {
    High = 1,
    Bulk = 0,
}

/// A stream that the peer opened, with its request still to be read.
pub struct Incoming {
    answer: SendStream,
    /// The request, and after it any bytes that it announces.
    pub body: RecvStream,
    id: Uuid,
    /// What was taken from its sender's allowance for it.
    pub cost: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Opening {
    Hello(Manifest),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Answer<T> {
    Reply(T),
    Error(Error),
}

pub fn unreachable(cause: impl std::fmt::Display) -> Error {
    Code::Unreachable.error(cause.to_string(), "Check that the other node is up, and that UDP reaches its port.")
}

impl Link {
    /// Exchanges manifests on a new connection. `on_refused` is told of a node that can't be talked to.
    pub(super) async fn open(
        connection: Connection,
        key: Arc<SecretKey>,
        ours: Manifest,
        on_refused: impl FnOnce(NodeId, &Error),
    ) -> Result<Self> {
        let remote_key = tls::peer_of(&connection).ok_or_else(|| unreachable("the peer showed no key"))?;
        let mut binding = Digest([0; 32]);
        connection
            .export_keying_material(&mut binding.0, EXPORTER_LABEL, b"")
            .map_err(|_| unreachable("the handshake is not complete"))?;
        let channel = Channel { local: key.id(), remote: NodeId(remote_key.0), remote_key, binding };
        let (sent, window) = Default::default();
        let link = Self { connection, key, channel, sent, window, boot: Uuid::nil(), signer: None };

        let (signer, theirs) =
            if link.dialled() { link.send_hello(ours).await? } else { link.receive_hello(ours).await? };
        let theirs = theirs.inspect_err(|refusal| on_refused(signer.id, refusal))?;
        let channel = Channel { remote: signer.id, ..channel };
        Ok(Self { channel, boot: theirs.boot, signer: Some(signer), ..link })
    }

    async fn send_hello(&self, ours: Manifest) -> Result<(Signer, Result<Manifest>)> {
        let (mut send, mut receive) = self.connection.open_bi().await.map_err(unreachable)?;
        send.write_all(&self.frame(Uuid::now_v7(), None, &Opening::Hello(ours))?).await.map_err(unreachable)?;
        let (signer, answer) = self.read_opening(&mut receive, &mut Uuid::nil()).await?;
        match answer {
            Answer::<Manifest>::Reply(theirs) => {
                Ok((signer, theirs.check().map(|()| theirs).map_err(|both| both.here)))
            }
            Answer::Error(refusal) if refusal.code == Code::IncompatiblePeer => {
                Ok((signer, Err(explain_refusal(refusal))))
            }
            Answer::Error(refusal) => Err(refusal),
        }
    }

    async fn receive_hello(&self, ours: Manifest) -> Result<(Signer, Result<Manifest>)> {
        let mut request = self.accept().await?;
        let (hello, reply) = match self.read_opening(&mut request.body, &mut request.id).await {
            Ok((signer, Opening::Hello(theirs))) => match theirs.check() {
                Ok(()) => (Ok((signer, Ok(theirs))), Ok(ours)),
                Err(mismatch) => (Ok((signer, Err(mismatch.here))), Err(mismatch.there)),
            },
            Err(refusal) => (Err(refusal.clone()), Err(refusal)),
        };
        let is_refused = reply.is_err();
        let (mut stream, _) = self.answer(request, reply).await;
        if is_refused {
            // The connection is about to close, and the peer should first learn why.
            let _ = stream.finish();
            let _ = stream.stopped().await;
        }
        hello
    }

    async fn read_opening<M: DeserializeOwned>(&self, stream: &mut RecvStream, id: &mut Uuid) -> Result<(Signer, M)> {
        let length = read_length(stream, MAX_STRANGER_FRAME_BYTES).await?;
        let frame = read_bytes(stream, length).await?;
        let parsed = Inbound::parse(&frame, MAX_STRANGER_FRAME_BYTES)?;
        *id = parsed.id();
        let admitted = parsed.verify()?.opening(&self.channel)?.admit(|signer, _| Ok(signer.clone()))?;
        let Accepted { standing, message } = admitted.authorize(|_, _| Ok(()))?.mark(&mut self.window.lock())?;
        Ok((standing, message))
    }

    pub fn peer(&self) -> NodeId {
        self.channel.remote
    }

    /// A value that is the same at both ends of this connection, and on no other.
    pub fn binding(&self) -> Digest {
        self.channel.binding
    }

    pub fn uses(&self, key: &Arc<SecretKey>) -> bool {
        Arc::ptr_eq(&self.key, key)
    }

    pub(super) fn dialled(&self) -> bool {
        self.connection.side().is_client()
    }

    pub fn close(&self, reason: &str) {
        self.connection.close(0_u8.into(), reason.as_bytes());
    }

    pub async fn closed(&self) {
        self.connection.closed().await;
    }

    /// An error is the peer's refusal, or `unreachable`, which leaves open whether it acted.
    pub async fn ask<R: Request>(
        &self,
        space: SpaceId,
        request: &R,
        priority: Priority,
        limit: Duration,
    ) -> Result<R::Reply> {
        let answer = timeout(limit, self.exchange(Some(space), request, priority, &[][..])).await;
        answer.unwrap_or_else(|_| Err(unreachable(format!("node {} did not answer in time", self.peer().short()))))
    }

    /// Sends a request and then `body`. The caller bounds the time.
    pub async fn exchange<R: Request>(
        &self,
        space: Option<SpaceId>,
        request: &R,
        priority: Priority,
        mut body: impl AsyncRead + Send + Unpin,
    ) -> Result<R::Reply> {
        let id = Uuid::now_v7();
        let limit_bytes = if space.is_some() { MAX_FRAME_BYTES } else { MAX_STRANGER_FRAME_BYTES };
        let stream = self.connection.open_bi().await.map_err(unreachable)?;
        let frame = self.frame(id, space, &Tagged(request))?;
        let frame = round_trip(stream, &frame, priority, &mut body, limit_bytes).await?;
        self.read_answer::<R>(id, &frame)
    }

    /// Sends a request, and keeps its stream open if the peer agrees. The caller bounds the time.
    pub async fn open_stream<R: Request>(&self, space: SpaceId, request: &R) -> Result<(SendStream, RecvStream)> {
        let id = Uuid::now_v7();
        let (mut send, mut receive) = self.connection.open_bi().await.map_err(unreachable)?;
        let _ = send.set_priority(Priority::High as i32);
        send.write_all(&self.frame(id, Some(space), &Tagged(request))?).await.map_err(unreachable)?;
        let length = read_length(&mut receive, MAX_FRAME_BYTES).await?;
        self.read_answer::<R>(id, &read_bytes(&mut receive, length).await?).map(|_| (send, receive))
    }

    fn read_answer<R: Request>(&self, id: Uuid, frame: &[u8]) -> Result<R::Reply> {
        let answer = Inbound::<Answer<R::Reply>, _>::parse(frame, MAX_FRAME_BYTES)?.verify()?.live_on(&self.channel)?;
        let is_ours = answer.id() == id;
        let answer = answer.admit(|_, _| Ok(()))?.authorize(|(), answer| match answer {
            Answer::Reply(_) if !is_ours => Err(unreachable("the peer answered another request")),
            _ => Ok(()),
        })?;
        match answer.mark(&mut self.window.lock())?.message {
            Answer::Reply(reply) => Ok(reply),
            Answer::Error(refusal) => Err(refusal),
        }
    }

    pub async fn accept(&self) -> Result<Incoming> {
        let (answer, body) = self.connection.accept_bi().await.map_err(unreachable)?;
        Ok(Incoming { answer, body, id: Uuid::nil(), cost: 0 })
    }

    /// Takes a request through every step of ingress. Its bytes wait in the sender's buffers until `limiter` allows them.
    pub async fn read<M: DeserializeOwned, Standing>(
        &self,
        request: &mut Incoming,
        (limit_bytes, limiter): (usize, &RateLimiter),
        admit: impl FnOnce(&Signer, Option<SpaceId>) -> Result<Standing>,
        authorize: impl FnOnce(&Standing, &M) -> Result<()>,
    ) -> Result<Accepted<M, Standing>> {
        let frame = timeout(FRAME_TIMEOUT, async {
            let length = read_length(&mut request.body, limit_bytes).await?;
            request.cost = (length / BYTES_PER_UNIT) as u32;
            limiter.acquire(request.cost).await?;
            read_bytes(&mut request.body, length).await
        });
        let frame = frame.await.map_err(unreachable)??;
        let ingress = || {
            let parsed = Inbound::parse(&frame, limit_bytes)?;
            request.id = parsed.id();
            parsed.verify()?.live_on(&self.channel)?.admit(admit)?.authorize(authorize)?.mark(&mut self.window.lock())
        };
        // A large frame takes long enough to parse to hold up other peers' heartbeats.
        if frame.len() > LARGE_FRAME_BYTES { block_in_place(ingress) } else { ingress() }
    }

    /// Returns the stream, for a request that keeps it open.
    pub async fn answer(&self, request: Incoming, result: Result<impl Serialize>) -> (SendStream, RecvStream) {
        let Incoming { mut answer, id, body, .. } = request;
        let framed = result.and_then(|reply| self.frame(id, None, &Answer::Reply(reply)));
        if let Ok(frame) = framed.or_else(|error| self.frame(id, None, &Answer::<()>::Error(error))) {
            let _ = answer.set_priority(Priority::High as i32);
            // If the asker has gone there is nobody to tell.
            let _ = timeout(FRAME_TIMEOUT, answer.write_all(&frame)).await;
        }
        (answer, body)
    }

    fn frame(&self, id: Uuid, space: Option<SpaceId>, message: &impl Serialize) -> Result<Vec<u8>> {
        let freshness =
            Freshness::Live { channel: self.channel.binding, counter: self.sent.fetch_add(1, Ordering::Relaxed) };
        let metadata = Metadata { id, audience: Some(self.channel.remote), space, freshness };
        frame::wrap(&seal(&self.key, metadata, message)?, MAX_FRAME_BYTES)
    }
}

/// Writes a request's frame and its body, and reads the frame of the answer.
async fn round_trip(
    (mut send, mut receive): (SendStream, RecvStream),
    frame: &[u8],
    priority: Priority,
    body: &mut (dyn AsyncRead + Send + Unpin),
    limit_bytes: usize,
) -> Result<Vec<u8>> {
    let _ = send.set_priority(priority as i32);
    // A peer that refuses stops reading, so a failed write is explained by its answer.
    // quinn never wakes a write that is stopped while both windows are full, so the stop is awaited too.
    let stopped = send.stopped();
    let written = async {
        send.write_all(frame).await?;
        tokio::io::copy(body, &mut send).await
    };
    if tokio::select! { biased; written = written => written.is_ok(), _ = stopped => false } {
        let _ = send.finish();
    }
    drop(send);
    let length = read_length(&mut receive, limit_bytes).await?;
    read_bytes(&mut receive, length).await
}

async fn read_length(stream: &mut RecvStream, limit_bytes: usize) -> Result<usize> {
    frame::length(stream.read_u32().await.map_err(unreachable)?.to_be_bytes(), limit_bytes)
}

/// The buffer grows as bytes arrive, so that a false length allocates nothing.
async fn read_bytes(stream: &mut RecvStream, length: usize) -> Result<Vec<u8>> {
    let mut frame = Vec::with_capacity(length.min(LARGE_FRAME_BYTES));
    stream.take(length as u64).read_to_end(&mut frame).await.map_err(unreachable)?;
    if frame.len() < length { Err(unreachable("the frame was cut short")) } else { Ok(frame) }
}
