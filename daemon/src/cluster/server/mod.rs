//! Serves other nodes, each within an allowance of its own, so that one that floods holds up only itself.

mod admission;
mod appends;
mod handlers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::NodeId;
use harness_proto::board::member::Role;
use harness_proto::policy::Action;
use harness_proto::wire::message::{Append, Message};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep};
use tracing::debug;

use self::appends::Appends;
use crate::access::Policy;
use crate::cluster::Spaces;
use crate::net::{Incoming, Link, MAX_FRAME_BYTES, MAX_STRANGER_FRAME_BYTES, frames};
use crate::runtime::{RateLimiter, Tasks};

const MAX_STRANGERS: usize = 64;
/// How long a key that is in none of our spaces may stay connected, which is time enough to join.
const STRANGER_GRACE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Units a second, of a request or 2 KiB each. Raft's own messages are free.
const PEER_RATE: u32 = 20_000;
const GUEST_RATE: u32 = 2_000;
/// All strangers share one rate, since a new key costs nothing.
const STRANGER_RATE: u32 = 100;

struct Server {
    spaces: Arc<Spaces>,
    policy: Arc<Policy>,
    /// Keyed by node, so that a new connection doesn't start a new allowance.
    limiters: Mutex<BTreeMap<(NodeId, u32), Arc<RateLimiter>>>,
    strangers: Arc<RateLimiter>,
}

pub async fn serve(spaces: Arc<Spaces>, policy: Arc<Policy>, mut arrivals: mpsc::Receiver<Arc<Link>>, tasks: Tasks) {
    let server = Arc::new(Server {
        spaces,
        policy,
        limiters: Mutex::default(),
        strangers: Arc::new(RateLimiter::per_second(STRANGER_RATE)),
    });
    let places = Arc::new(Semaphore::new(MAX_STRANGERS));
    while let Some(link) = arrivals.recv().await {
        let is_stranger = server.spaces.role_of(link.peer()).is_none();
        let Ok(mut place) = is_stranger.then(|| places.clone().try_acquire_owned()).transpose() else {
            link.close("too many strangers");
            continue;
        };
        let server = server.clone();
        let answers = tasks.clone();
        let arrived = Instant::now();
        tasks.spawn(async move {
            let requests = async {
                while let Ok(request) = link.accept().await {
                    let Some(allowance) = server.allowance(link.peer()).await else { continue };
                    answers.spawn(server.clone().answer(link.clone(), request, allowance));
                }
            };
            // A member that is suspended or evicted holds no stranger's permit, so its link is closed at once.
            let welcome = async {
                loop {
                    match server.spaces.role_of(link.peer()) {
                        Some(_) => place = None,
                        None if place.is_some() && arrived.elapsed() < STRANGER_GRACE => {}
                        None => break,
                    }
                    sleep(LOOK_EVERY).await;
                }
            };
            tokio::select! {
                () = requests => {}
                () = welcome => link.close("not a member"),
            }
        });
    }
}

impl Server {
    /// The largest frame that a node may send, and its limiter. `None` if it is so far over its rate that it gets no answer.
    async fn allowance(&self, node: NodeId) -> Option<(usize, Arc<RateLimiter>)> {
        let rate = self.spaces.role_of(node).map(|role| if role == Role::Peer { PEER_RATE } else { GUEST_RATE });
        let allowance = match rate {
            Some(rate) => (
                MAX_FRAME_BYTES,
                self.limiters
                    .lock()
                    .entry((node, rate))
                    .or_insert_with(|| Arc::new(RateLimiter::per_second(rate)))
                    .clone(),
            ),
            None => (MAX_STRANGER_FRAME_BYTES, self.strangers.clone()),
        };
        // While this waits the node's further streams are not accepted, which slows the node down.
        allowance.1.acquire(1).await.ok().map(|()| allowance)
    }

    async fn answer(
        self: Arc<Self>,
        link: Arc<Link>,
        mut request: Incoming,
        (limit_bytes, limiter): (usize, Arc<RateLimiter>),
    ) {
        let spaces = &self.spaces;
        let admit = |sender: &_, space| admission::admit(spaces, sender, space);
        let authorize = |standing: &_, message: &Message| admission::authorize(&self.policy, standing, message);
        let mut appends = None;
        let result = match link.read(&mut request, (limit_bytes, &limiter), admit, authorize).await {
            Ok(accepted) => {
                if accepted.message.action() == Action::Raft {
                    limiter.refund(1 + request.cost);
                }
                if let Message::Append(Append { to, leader }) = accepted.message
                    && let Some((space, sender)) = accepted.standing.space.as_ref().zip(link.signer.as_ref())
                {
                    appends = Some(Appends { spaces, policy: &self.policy, sender, space: space.id, to, leader });
                }
                handlers::handle(&self.policy, link.peer(), accepted, &mut request).await
            }
            Err(refusal) => {
                debug!(peer = %link.peer().short(), %refusal, "refused an envelope");
                Err(refusal)
            }
        };
        let appends = appends.filter(|_| result.is_ok());
        let stream = link.answer(request, result).await;
        if let Some(appends) = appends
            && let Err(cause) = appends.serve(frames(stream)).await
        {
            debug!(peer = %link.peer().short(), %cause, "a stream of appends has ended");
        }
    }
}
