//! From one agent's request to its outcome: batch, sign, find the leader, and retry safely.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use harness_board::{Load, MAX_BATCH_RECORDS, bulk_records, check_named_globs, check_request};
use harness_proto::board::command::{MAX_BATCH_REQUESTS, MAX_COMMAND_BYTES, Outcome, REQUEST_MEMORY, Reply, Request};
use harness_proto::board::lease::Acquired;
use harness_proto::wire::envelope::{Freshness, Metadata, seal_batch};
use harness_proto::wire::message::{Applied, Propose, Proposed};
use harness_proto::{Agent, Code, Error, RequestId, Result, SpaceTime, Span};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use uuid::Uuid;

use super::{RETRY, RaftGroup, no_quorum};
use crate::runtime::{block_in_place, fail_early, wall_clock};

pub const MAX_QUEUED: usize = 4096;
/// While these are out, requests gather into the next batch.
const MAX_BATCHES_IN_FLIGHT: usize = 2;
/// Each entry has a large fixed cost, so a crowd of callers is served sooner in a few large batches than in many small
/// ones. With this many, a batch waits for the one before it to end, and then for that one's callers to come back.
const CROWD: usize = 8;
const CROWD_WAIT: Duration = Duration::from_millis(20);
/// A crowd may have other things to do, so it gets no longer than its batch took, and at most this.
const RETURN_WAIT: Duration = Duration::from_millis(8);

/// How long an answer waits for this node's replica to catch up with the leader.
const APPLY_WAIT: Duration = Duration::from_millis(250);

/// A request as it goes into a batch, and from there to the log and the peers.
struct Encoded {
    id: RequestId,
    text: String,
    records: usize,
}

pub struct Proposal {
    request: Arc<Encoded>,
    goes_alone: bool,
    status: oneshot::Sender<Status>,
}

/// The callers that the next batch expects.
#[derive(Clone, Copy)]
struct Crowd {
    size: usize,
    until: Instant,
}

#[derive(Clone)]
enum Status {
    Decided(Outcome),
    Refused(Error),
    /// Its batch was refused as a whole, perhaps for another request's fault.
    Spoilt,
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
        let text = check_request(&request)?;
        let bytes = text.len();
        let encoded = Arc::new(Encoded { id: request.id.clone(), text, records: bulk_records(&request.command) });
        let mut load = self.replica.read(|board| board.load_of(self.transport.members.net.id(), &request, bytes));
        let mut in_doubt = false;
        let tries = async {
            if load == Load::Light {
                self.own_lane.note_light_work_of(request.agent.clone());
                if let Some(outcome) = self.send(&encoded, &mut in_doubt).await? {
                    return Ok(outcome);
                }
                load = Load::Heavy;
            }
            loop {
                let turn = self.own_lane.enter(request.agent.clone()).await;
                block_in_place(|| self.check_heavy(&request))?;
                match self.send(&encoded, &mut in_doubt).await? {
                    Some(outcome) => return Ok(outcome),
                    None => turn.end_without_rest(),
                }
            }
        };
        let decided = timeout_at(deadline, fail_early(barred, tries)).await;
        let late = || {
            match load == Load::Heavy && self.is_led() {
            true => Code::Overloaded.error(
                "this request takes much work, and it didn't get through beside the others in time; nothing was changed",
                "Try again, or give a longer --timeout.",
            ),
            false => no_quorum(),
        }
        };
        match decided.unwrap_or_else(|_| Err(late())) {
            Err(error) if in_doubt && error.code != Code::StorageFailed => Err(Error::outcome_unknown(&request.id)),
            result => result,
        }
    }

    /// Keeps a request that is over its budget out of the log, unless it repeats one whose outcome is there.
    fn check_heavy(&self, request: &Request) -> Result<()> {
        let agent = Agent { node: self.transport.members.net.id(), name: request.agent.clone() };
        check_named_globs(&request.command)
            .and_then(|()| self.replica.read(|board| board.check_budget(agent.node, request)))
            .or_else(|refusal| {
                if self.replica.query(|board| board.remembers(&agent, &request.id))? { Ok(()) } else { Err(refusal) }
            })
    }

    /// Sends a request until the board answers it. `None` if the board has put it off, to be sent again.
    async fn send(&self, request: &Arc<Encoded>, in_doubt: &mut bool) -> Result<Option<Outcome>> {
        let started = wall_clock();
        let mut goes_alone = false;
        // After a long suspend the space may have forgotten the first try, and would run a second.
        while !*in_doubt || wall_clock().since(started) < Span(REQUEST_MEMORY.0 / 2) {
            self.health()?;
            if self.leader().is_some_and(|leader| leader == self.raft_id || self.transport.link(leader).is_ok()) {
                let (status, told) = oneshot::channel();
                let busy = |_| {
                    Code::Overloaded
                        .error(format!("{MAX_QUEUED} requests are already queued on this node"), "Try again shortly.")
                };
                self.proposals.try_send(Proposal { request: request.clone(), goes_alone, status }).map_err(busy)?;
                let was_in_doubt = std::mem::replace(in_doubt, true);
                let status = told.await.unwrap_or(Status::Unknown);
                *in_doubt = was_in_doubt || matches!(status, Status::Unknown);
                match status {
                    Status::Decided(Outcome { result: Err(error), .. }) if error.code == Code::Deferred => {
                        return Ok(None);
                    }
                    Status::Decided(outcome) => return Ok(Some(outcome)),
                    Status::Refused(refusal) => return Err(refusal),
                    Status::Spoilt => goes_alone = true,
                    // Once may be a change of leader. Twice may be another request, whose answer doesn't fit a frame.
                    Status::Unknown => goes_alone |= was_in_doubt,
                    Status::Declined => {}
                }
            }
            sleep(RETRY).await;
        }
        Err(no_quorum())
    }

    pub(super) async fn send_batches(self: Arc<Self>, mut queue: mpsc::Receiver<Proposal>) {
        let slots = Arc::new(Semaphore::new(MAX_BATCHES_IN_FLIGHT));
        // The leader's answers may run ahead of this replica.
        let told_time = Arc::new(AtomicU64::new(0));
        let mut left_over = None;
        let mut last_size = 0;
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let mut crowd = None;
            if last_size + queue.len() >= CROWD {
                let sent = Instant::now();
                if timeout(CROWD_WAIT, slots.acquire_many(MAX_BATCHES_IN_FLIGHT as u32 - 1)).await.is_ok() {
                    let until = Instant::now() + sent.elapsed().min(RETURN_WAIT);
                    crowd = Some(Crowd { size: last_size + queue.len(), until });
                }
            }
            let Some(first) = (if left_over.is_some() { left_over.take() } else { queue.recv().await }) else { break };
            let mut batch;
            (batch, left_over) = fill_batch(first, &mut queue, crowd).await;
            // Drops requests whose callers have given up, since a late effect would surprise them.
            batch.retain(|proposal| !proposal.status.is_closed());
            last_size = batch.len();
            if batch.is_empty() {
                continue;
            }
            let (group, told_time) = (self.clone(), told_time.clone());
            self.tasks.spawn(async move {
                let (requests, waiters): (Vec<_>, Vec<_>) =
                    batch.into_iter().map(|proposal| (proposal.request, proposal.status)).unzip();
                let statuses = group.send_batch(&requests, &told_time).await;
                drop(slot);
                for (waiter, status) in waiters.into_iter().zip(statuses) {
                    let _ = waiter.send(status);
                }
            });
        }
    }

    async fn send_batch(&self, requests: &[Arc<Encoded>], told_time: &AtomicU64) -> Vec<Status> {
        let count = requests.len();
        let refused = |refusal| if count == 1 { Status::Refused(refusal) } else { Status::Spoilt };
        let seen = self.replica.read(|board| {
            if board.roster().incarnation == self.transport.incarnation { board.now() } else { SpaceTime(0) }
        });
        let freshness = Freshness::Stored { seen: seen.max(SpaceTime(told_time.load(Ordering::Relaxed))) };
        let metadata =
            Metadata { id: Uuid::now_v7(), audience: None, space: Some(self.transport.members.space), freshness };
        let texts: Vec<_> = requests.iter().map(|request| request.text.as_str()).collect();
        let proposed = match seal_batch(&self.transport.members.net.key(), metadata, self.transport.incarnation, &texts)
        {
            Ok(batch) => self.hand_to_leader(batch).await,
            Err(error) => return vec![refused(error); count],
        };
        let proposed = match proposed {
            Ok(proposed) => proposed,
            // The leader's policy refused the one request that it names, or else all of them.
            Err(denial) => {
                let is_meant = |id| denial.details.request_id.as_ref().is_none_or(|denied| denied == id);
                return requests
                    .iter()
                    .map(
                        |request| {
                            if is_meant(&request.id) { Status::Refused(denial.clone()) } else { Status::Declined }
                        },
                    )
                    .collect();
            }
        };
        let status = match proposed {
            Proposed::Applied(Applied { index, time, verdicts }) => {
                told_time.store(time.0, Ordering::Relaxed);
                self.replica.hurry_to(index);
                if verdicts.iter().flatten().any(is_needed_here) {
                    let _ = timeout(APPLY_WAIT, self.replica.reach(index)).await;
                }
                match verdicts {
                    Ok(outcomes) => return outcomes.into_iter().map(Status::Decided).collect(),
                    // Signed with a time from before a long quiet spell. The next try has the new one.
                    Err(refusal) if refusal.code == Code::Replayed => Status::Declined,
                    Err(refusal) => refused(refusal),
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
                return Ok(self.propose(self.transport.members.net.id(), batch).await);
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

/// Takes whatever is waiting or expected, and fits. Returns the batch, and the first request that didn't fit.
async fn fill_batch(
    first: Proposal,
    queue: &mut mpsc::Receiver<Proposal>,
    crowd: Option<Crowd>,
) -> (Vec<Proposal>, Option<Proposal>) {
    let mut bytes = first.request.text.len();
    let mut records = first.request.records;
    let mut batch = vec![first];
    while batch.len() < MAX_BATCH_REQUESTS
        && !batch[0].goes_alone
        && let Some(next) = next_proposal(queue, crowd.filter(|crowd| batch.len() < crowd.size)).await
    {
        bytes += next.request.text.len();
        records += next.request.records;
        if next.goes_alone || bytes > MAX_COMMAND_BYTES || records > MAX_BATCH_RECORDS {
            return (batch, Some(next));
        }
        batch.push(next);
    }
    (batch, None)
}

async fn next_proposal(queue: &mut mpsc::Receiver<Proposal>, awaited: Option<Crowd>) -> Option<Proposal> {
    match (queue.try_recv(), awaited) {
        (Err(_), Some(Crowd { until, .. })) if Instant::now() < until => timeout_at(until, queue.recv()).await.ok()?,
        (waiting, _) => waiting.ok(),
    }
}

/// Whether this node's replica must have an outcome before the caller does. The guards go by that copy if the node dies,
/// and the API adds to an item, or to the refusal of a stale fence, from it.
fn is_needed_here(outcome: &Outcome) -> bool {
    match &outcome.result {
        Ok(reply) => holds_paths(outcome) || matches!(reply, Reply::Item(_)),
        Err(refusal) => refusal.code == Code::StaleFence,
    }
}

pub(super) fn holds_paths(outcome: &Outcome) -> bool {
    matches!(&outcome.result, Ok(Reply::Lease(lease) | Reply::Acquired(Acquired::Granted(lease))) if !lease.paths.is_empty())
}
