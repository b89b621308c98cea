//! Renews, in one entry, all of this node's leases and waiters whose holders show signs of life.
//!
//! A supervisor or a waiter shows it by having a call open, and each call earns one renewal. A
//! lease tied to a pid is renewed while that process runs, which a stopped one doesn't.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use harness_config::Processes;
use harness_proto::board::lease::{KeepAlive, LeaseRef, Process, Renew, WAITER_TTL};
use harness_proto::{Code, Fence, Name, NodeId, Result, Span, WaiterId};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::{BoardClient, Caller, Replica};

const PROBE_EVERY: Duration = Duration::from_millis(100);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(3);
/// Keeps a supervisor's open call short, however long its lease.
const MAX_INTERVAL: Duration = Duration::from_secs(30);

pub struct LeaseRenewer {
    node: NodeId,
    replica: Arc<Replica>,
    board: Arc<BoardClient>,
    next: Mutex<Round>,
    wake: Notify,
    /// The leases that commands are running under, and until when their supervisors may count on them.
    supervised: Mutex<BTreeMap<Fence, Instant>>,
    /// When each of those was last reported to be in use.
    used: Mutex<BTreeMap<Fence, Instant>>,
}

/// A supervisor's open call. If it is dropped unanswered, the supervisor has gone and its command with it.
pub struct Supervision<'a>(Option<(&'a LeaseRenewer, Fence)>);

#[derive(Default)]
struct Round {
    keep_alive: KeepAlive,
    due: Option<Instant>,
    result: watch::Sender<Option<Result<Arc<Renewed>>>>,
}

pub struct Renewed {
    /// The time just before the renewal was first sent.
    pub sent: Instant,
    pub lost: BTreeSet<Fence>,
}

#[derive(Clone, Copy, PartialEq)]
enum ProcessState {
    Running,
    Stopped,
    Gone,
}

/// Leaves three quarters of the TTL for an election or a slow disk.
fn interval(ttl: Span) -> Duration {
    (ttl.duration() / 4).min(MAX_INTERVAL)
}

impl LeaseRenewer {
    pub fn new(node: NodeId, replica: Arc<Replica>, board: Arc<BoardClient>) -> Self {
        let (next, wake, supervised, used) = Default::default();
        Self { node, replica, board, next, wake, supervised, used }
    }

    pub async fn keep_leases(&self, fences: impl IntoIterator<Item = Fence>, ttl: Span) -> Result<Arc<Renewed>> {
        self.join_round(ttl, |keep_alive| keep_alive.renew.extend(fences)).await
    }

    pub fn supervise(&self, fence: Fence, ttl: Span) -> Supervision<'_> {
        let (mut supervised, now) = (self.supervised.lock(), Instant::now());
        supervised.retain(|_, until| now < *until);
        supervised.insert(fence, now + interval(ttl) + ttl.duration());
        Supervision(Some((self, fence)))
    }

    pub fn is_supervised(&self, fence: Fence) -> bool {
        self.supervised.lock().get(&fence).is_some_and(|until| Instant::now() < *until)
    }

    pub async fn keep_waiter(&self, waiter: WaiterId) -> Result<()> {
        self.join_round(WAITER_TTL, |keep_alive| keep_alive.waiters.extend([waiter])).await.map(drop)
    }

    async fn join_round(&self, ttl: Span, add: impl FnOnce(&mut KeepAlive)) -> Result<Arc<Renewed>> {
        let mut result = {
            let mut round = self.next.lock();
            add(&mut round.keep_alive);
            round.due = round.due.into_iter().chain([Instant::now() + interval(ttl)]).min();
            round.result.subscribe()
        };
        self.wake.notify_one();
        let finished = result.wait_for(Option::is_some).await.ok().and_then(|result| result.clone());
        finished.unwrap_or_else(|| {
            Err(Code::NoDaemon.error("the daemon is stopping", "Start it again with `harnessctl up`."))
        })
    }
}

impl Supervision<'_> {
    pub fn answered(mut self) {
        self.0 = None;
    }
}

impl Drop for Supervision<'_> {
    fn drop(&mut self) {
        if let Some((renewer, fence)) = self.0 {
            renewer.supervised.lock().remove(&fence);
        }
    }
}

impl LeaseRenewer {
    /// Tells the board, now and then, that a supervised command is at work, so that its holder doesn't look quiet.
    pub fn note_use(self: &Arc<Self>, agent: &Name, fence: Fence) {
        let mut used = self.used.lock();
        used.retain(|_, at| at.elapsed() < MAX_INTERVAL);
        if self.is_supervised(fence) && !used.contains_key(&fence) {
            used.insert(fence, Instant::now());
            let board = self.board.clone();
            let agent = agent.clone();
            tokio::spawn(async move {
                let caller = Caller { agent, ..Caller::daemon(KEEP_ALIVE_TIMEOUT)? };
                board.submit(&caller, Renew { lease: LeaseRef::Fence(fence), ttl_ms: None }).await
            });
        }
    }

    pub async fn run(self: Arc<Self>) {
        let mut applied = self.replica.watch_applied();
        let mut renewed_at = BTreeMap::new();
        loop {
            applied.mark_unchanged();
            let tended = self.replica.read(|board| board.process_leases(self.node));
            let states = probe(tended.iter().map(|lease| lease.process));
            let in_state =
                |wanted| tended.iter().zip(&states).filter(move |(_, state)| **state == wanted).map(|(lease, _)| lease);

            let now = Instant::now();
            let renewals = in_state(ProcessState::Running)
                .map(|lease| renewed_at.get(&lease.fence).map_or(now, |at| *at + interval(lease.ttl)));
            let due = renewals.chain(in_state(ProcessState::Gone).map(|_| now)).chain(self.next.lock().due).min();
            if due.is_none_or(|due| due > now) {
                let next_look = due.into_iter().chain((!tended.is_empty()).then(|| now + PROBE_EVERY)).min();
                tokio::select! {
                    () = sleep_until(next_look.unwrap_or(now)), if next_look.is_some() => {}
                    () = self.wake.notified() => {}
                    _ = applied.changed(), if tended.is_empty() => {}
                }
                continue;
            }

            let Round { mut keep_alive, result, .. } = std::mem::take(&mut *self.next.lock());
            keep_alive.renew.extend(in_state(ProcessState::Running).map(|lease| lease.fence));
            keep_alive.abandon.extend(in_state(ProcessState::Gone).map(|lease| lease.fence));
            let (sent, abandons) = (Instant::now(), !keep_alive.abandon.is_empty());
            let kept = async { self.board.submit(&Caller::daemon(KEEP_ALIVE_TIMEOUT)?, keep_alive).await }.await;
            if kept.is_ok() {
                renewed_at = in_state(ProcessState::Running).map(|lease| (lease.fence, sent)).collect();
            }
            let pause = abandons || kept.is_err();
            result.send_replace(Some(kept.map(|kept| Arc::new(Renewed { sent, lost: kept.lost }))));
            if pause {
                // Gives the replica time to apply what was abandoned, or the fault time to pass.
                sleep(PROBE_EVERY / 4).await;
            }
        }
    }
}

fn probe(processes: impl Iterator<Item = Process>) -> Vec<ProcessState> {
    let mut table = None;
    let state = |process| match table.get_or_insert_with(Processes::default).find(process) {
        Some(found) if found.is_stopped => ProcessState::Stopped,
        Some(_) => ProcessState::Running,
        None => ProcessState::Gone,
    };
    processes.map(state).collect()
}
