//! From one agent's request to its outcome: batch, sign, find the leader, and retry safely.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use harness_proto::board::command::{MAX_BATCH_REQUESTS, MAX_COMMAND_BYTES, Outcome, REQUEST_MEMORY, Request, Signed};
use harness_proto::wire::envelope::{Freshness, Metadata, seal};
use harness_proto::wire::message::{Applied, Propose, Proposed};
use harness_proto::{Code, Error, Result, SpaceTime, Span, canonical};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};
use uuid::Uuid;

use super::{RETRY, RaftGroup, no_quorum};
use crate::runtime::{fail_early, wall_clock};

pub const MAX_QUEUED: usize = 4096;
/// While these are out, requests gather into the next batch.
const MAX_BATCHES_IN_FLIGHT: usize = 2;

pub struct Proposal {
    request: Request,
    bytes: usize,
    status: oneshot::Sender<Status>,
}

#[derive(Clone)]
enum Status {
    Decided(Outcome),
    Refused(Error),
    Declined,
    Unknown,
}

impl RaftGroup {
    /// An error is `no-quorum`, or the one that `barred` gives, only if the request is certain never to take effect.
    pub async fn submit(
        &self,
        request: Request,
        deadline: Instant,
        barred: impl Future<Output = Error>,
    ) -> Result<Outcome> {
        let text = canonical::to_string(&request)
            .map_err(|cause| Error::invalid(cause.to_string(), "Use a smaller number."))?;
        Error::at_most(MAX_COMMAND_BYTES, text.len(), "bytes in one request")?;
        let (started, mut in_doubt) = (wall_clock(), false);
        let tries = async {
            // After a long suspend the space may have forgotten the first try, and would run a second.
            while !in_doubt || wall_clock().since(started) < Span(REQUEST_MEMORY.0 / 2) {
                self.health()?;
                if self.leader().is_some_and(|leader| leader == self.raft_id || self.transport.link(leader).is_ok()) {
                    let (status, told) = oneshot::channel();
                    let proposal = Proposal { request: request.clone(), bytes: text.len(), status };
                    let busy = |_| {
                        Code::Overloaded.error(
                            format!("{MAX_QUEUED} requests are already queued on this node"),
                            "Try again shortly.",
                        )
                    };
                    self.proposals.try_send(proposal).map_err(busy)?;
                    let was_in_doubt = std::mem::replace(&mut in_doubt, true);
                    match told.await.unwrap_or(Status::Unknown) {
                        Status::Decided(outcome) => return Ok(outcome),
                        Status::Refused(refusal) => {
                            in_doubt = was_in_doubt;
                            return Err(refusal);
                        }
                        Status::Declined => in_doubt = was_in_doubt,
                        Status::Unknown => {}
                    }
                }
                sleep(RETRY).await;
            }
            Err(no_quorum())
        };
        match timeout_at(deadline, fail_early(barred, tries)).await.unwrap_or_else(|_| Err(no_quorum())) {
            Err(error) if in_doubt && error.code != Code::StorageFailed => Err(Error::outcome_unknown(&request.id)),
            result => result,
        }
    }

    pub(super) async fn send_batches(self: Arc<Self>, mut queue: mpsc::Receiver<Proposal>) {
        let slots = Arc::new(Semaphore::new(MAX_BATCHES_IN_FLIGHT));
        // The leader's answers may run ahead of this replica.
        let told_time = Arc::new(AtomicU64::new(0));
        while let (Ok(slot), Some(first)) = (slots.clone().acquire_owned().await, queue.recv().await) {
            let (mut bytes, mut batch) = (first.bytes, vec![first]);
            while batch.len() < MAX_BATCH_REQUESTS && bytes < MAX_COMMAND_BYTES {
                let Ok(next) = queue.try_recv() else { break };
                bytes += next.bytes;
                batch.push(next);
            }
            // Drops requests whose callers have given up, since a late effect would surprise them.
            batch.retain(|proposal| !proposal.status.is_closed());
            if batch.is_empty() {
                continue;
            }
            let (group, told_time) = (self.clone(), told_time.clone());
            self.tasks.spawn(async move {
                let (requests, waiters): (Vec<_>, Vec<_>) =
                    batch.into_iter().map(|proposal| (proposal.request, proposal.status)).unzip();
                let statuses = group.send_batch(requests, &told_time).await;
                drop(slot);
                for (waiter, status) in waiters.into_iter().zip(statuses) {
                    let _ = waiter.send(status);
                }
            });
        }
    }

    async fn send_batch(&self, requests: Vec<Request>, told_time: &AtomicU64) -> Vec<Status> {
        let (count, ids) = (requests.len(), requests.iter().map(|request| request.id.clone()).collect::<Vec<_>>());
        let seen = self.replica.read(|board| {
            if board.roster().incarnation == self.transport.incarnation { board.now() } else { SpaceTime(0) }
        });
        let freshness = Freshness::Stored { seen: seen.max(SpaceTime(told_time.load(Ordering::Relaxed))) };
        let metadata =
            Metadata { id: Uuid::now_v7(), audience: None, space: Some(self.transport.members.space), freshness };
        let proposed = match seal(
            &self.transport.members.net.key(),
            metadata,
            &Signed::Batch { incarnation: self.transport.incarnation, requests },
        ) {
            Ok(batch) => self.hand_to_leader(batch).await,
            Err(error) => return vec![Status::Refused(error); count],
        };
        let proposed = match proposed {
            Ok(proposed) => proposed,
            // The leader's policy refused the one request that it names, or else all of them.
            Err(denial) => {
                let is_meant = |id| denial.details.request_id.as_ref().is_none_or(|denied| denied == id);
                return ids
                    .iter()
                    .map(|id| if is_meant(id) { Status::Refused(denial.clone()) } else { Status::Declined })
                    .collect();
            }
        };
        let status = match proposed {
            Proposed::Applied(Applied { time, verdicts }) => {
                told_time.store(time.0, Ordering::Relaxed);
                match verdicts {
                    Ok(outcomes) => return outcomes.into_iter().map(Status::Decided).collect(),
                    // Signed with a time from before a long quiet spell. The next try has the new one.
                    Err(refusal) if refusal.code == Code::Replayed => Status::Declined,
                    Err(refusal) => Status::Refused(refusal),
                }
            }
            Proposed::Declined => Status::Declined,
            Proposed::Unknown => Status::Unknown,
        };
        vec![status; count]
    }

    /// An error is the leader's denial.
    async fn hand_to_leader(&self, batch: String) -> Result<Proposed> {
        let Some(leader) = self.leader() else { return Ok(Proposed::Declined) };
        if leader != self.raft_id && self.transport.link(leader).is_err() {
            return Ok(Proposed::Declined);
        }
        let proposed = async {
            if leader == self.raft_id {
                return Ok(self.propose(Some(batch)).await);
            }
            match self.transport.ask(leader, |to| Propose { to, batch }).await {
                Err(refusal) if refusal.code == Code::Denied => Err(refusal),
                Err(refusal) if refusal.code == Code::Overloaded => Ok(Proposed::Declined),
                answer => Ok(answer.unwrap_or(Proposed::Unknown)),
            }
        };
        self.while_led_by(leader, proposed).await.unwrap_or(Ok(Proposed::Unknown))
    }
}
