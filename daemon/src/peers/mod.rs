//! Serves other nodes, each within an allowance of its own, so that one that floods holds up only itself.

mod admission;
mod answers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::NodeId;
use harness_proto::board::member::Role;
use harness_proto::policy::{Action, Guarded};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, sleep};
use tracing::debug;

use crate::message::Message;
use crate::net::{Link, MAX_FRAME_BYTES, MAX_STRANGER_FRAME_BYTES, Question};
use crate::pace::Pace;
use crate::spaces::Spaces;
use crate::tasks::Tasks;

const MAX_STRANGERS: usize = 64;
/// How long a key that is in none of our spaces may stay connected, which is time enough to join.
const STRANGER_GRACE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// Units a second, of a question or 2 KiB each. Raft's own messages are free.
const PEER_RATE: u32 = 20_000;
const GUEST_RATE: u32 = 2_000;
/// For all strangers together, since keys cost nothing.
const STRANGER_RATE: u32 = 100;

struct Server {
    spaces: Arc<Spaces>,
    /// By node, so that a new connection doesn't start a new allowance.
    paces: Mutex<BTreeMap<(NodeId, u32), Arc<Pace>>>,
    strangers: Arc<Pace>,
}

pub async fn serve(spaces: Arc<Spaces>, mut arrivals: mpsc::Receiver<Arc<Link>>, tasks: Tasks) {
    let server =
        Arc::new(Server { spaces, paces: Mutex::default(), strangers: Arc::new(Pace::per_second(STRANGER_RATE)) });
    let places = Arc::new(Semaphore::new(MAX_STRANGERS));
    while let Some(link) = arrivals.recv().await {
        let is_stranger = server.spaces.role_of(link.peer()).is_none();
        let Ok(mut place) = is_stranger.then(|| places.clone().try_acquire_owned()).transpose() else {
            link.close("too many strangers");
            continue;
        };
        let (server, answers, arrived) = (server.clone(), tasks.clone(), Instant::now());
        tasks.spawn(async move {
            let questions = async {
                while let Ok(question) = link.next_question().await {
                    let Some(allowance) = server.allowance(link.peer()).await else { continue };
                    answers.spawn(server.clone().answer(link.clone(), question, allowance));
                }
            };
            // A member that is suspended or evicted has no place among the strangers, and goes at once.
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
                () = questions => {}
                () = welcome => link.close("not a member"),
            }
        });
    }
}

impl Server {
    /// The largest frame that a node may send, and its pace. `None` if it is so far over that even a refusal is too dear.
    async fn allowance(&self, node: NodeId) -> Option<(usize, Arc<Pace>)> {
        let rate = self.spaces.role_of(node).map(|role| if role == Role::Peer { PEER_RATE } else { GUEST_RATE });
        let allowance = match rate {
            Some(rate) => (
                MAX_FRAME_BYTES,
                self.paces.lock().entry((node, rate)).or_insert_with(|| Arc::new(Pace::per_second(rate))).clone(),
            ),
            None => (MAX_STRANGER_FRAME_BYTES, self.strangers.clone()),
        };
        // Its further streams wait unaccepted meanwhile, which is what slows it down.
        allowance.1.take(1).await.ok().map(|()| allowance)
    }

    async fn answer(self: Arc<Self>, link: Arc<Link>, mut question: Question, (limit_bytes, pace): (usize, Arc<Pace>)) {
        let spaces = &self.spaces;
        let admit = |sender: &_, space| admission::admit(spaces, sender, space);
        let authorize = |standing: &_, message: &Message| admission::authorize(spaces, standing, message);
        let result = match link.read(&mut question, (limit_bytes, &pace), admit, authorize).await {
            Ok(accepted) => {
                if accepted.message.need().action == Action::Raft {
                    pace.give_back(1 + question.cost);
                }
                answers::act(link.peer(), accepted, &mut question).await
            }
            Err(refusal) => {
                debug!(peer = %link.peer().short(), %refusal, "refused an envelope");
                Err(refusal)
            }
        };
        link.answer(question, result).await;
    }
}
