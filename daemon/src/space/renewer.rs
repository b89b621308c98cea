//! Renews, in one entry, all of this node's leases and waiters whose holders show signs of life.
//!
//! A supervisor or a waiter shows it by having a call open, and each call earns one renewal. A
//! lease tied to a pid is renewed while that process runs, which a stopped one doesn't.
//!
//! Calls with like TTLs share a round. When one round is due, those that are halfway there go with it, so that one
//! holder's short TTL doesn't make everybody's renewals frequent.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use harness_board::{LIGHT_RECORDS, MIN_TTL};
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
    /// By the binary logarithm of their TTLs.
    rounds: Mutex<BTreeMap<u32, Round>>,
    wake: Notify,
    /// The leases that commands are running under, and until when their supervisors may count on them.
    supervised: Mutex<BTreeMap<Fence, Instant>>,
    /// When each of those was last reported to be in use.
    used: Mutex<BTreeMap<Fence, Instant>>,
}

/// A supervisor's open call. If it is dropped unanswered, the supervisor has gone and its command with it.
pub struct Supervision<'a>(Option<(&'a LeaseRenewer, Fence)>);

struct Round {
    keep_alive: KeepAlive,
    opened: Instant,
    due: Instant,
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
    (ttl.max(MIN_TTL).duration() / 4).min(MAX_INTERVAL)
}

fn is_halfway(from: Instant, to: Instant, now: Instant) -> bool {
    now >= from + to.saturating_duration_since(from) / 2
}

impl LeaseRenewer {
    pub fn new(node: NodeId, replica: Arc<Replica>, board: Arc<BoardClient>) -> Self {
        let (rounds, wake, supervised, used) = Default::default();
        Self { node, replica, board, rounds, wake, supervised, used }
    }

    /// Rounds are shared, so only fences that the board has shown to be the caller's may join one.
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

    /// Only for a waiter that the board has shown to be the caller's.
    pub async fn keep_waiter(&self, waiter: WaiterId) -> Result<()> {
        self.join_round(WAITER_TTL, |keep_alive| keep_alive.waiters.extend([waiter])).await.map(drop)
    }

    async fn join_round(&self, ttl: Span, add: impl FnOnce(&mut KeepAlive)) -> Result<Arc<Renewed>> {
        let mut result = {
            let opened = Instant::now();
            let due = opened + interval(ttl);
            let mut rounds = self.rounds.lock();
            if rounds.values().all(|round| due < round.due) {
                self.wake.notify_one();
            }
            let new = || Round { keep_alive: KeepAlive::default(), opened, due, result: watch::Sender::default() };
            let round = rounds.entry(interval(ttl).as_millis().ilog2()).or_insert_with(new);
            add(&mut round.keep_alive);
            round.due = round.due.min(due);
            round.result.subscribe()
        };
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
        let mut chores = self.replica.watch_chores();
        let mut renewed_at = BTreeMap::<Fence, Instant>::new();
        loop {
            chores.mark_unchanged();
            let tended = self.replica.read(|board| board.process_leases(self.node));
            let states = probe(tended.iter().map(|lease| lease.process));
            let in_state =
                |wanted| tended.iter().zip(&states).filter(move |(_, state)| **state == wanted).map(|(lease, _)| lease);

            let now = Instant::now();
            let renewals = in_state(ProcessState::Running)
                .map(|lease| renewed_at.get(&lease.fence).map_or(now, |at| *at + interval(lease.ttl)));
            let first_round = self.rounds.lock().values().map(|round| round.due).min();
            let due = renewals.chain(in_state(ProcessState::Gone).map(|_| now)).chain(first_round).min();
            if due.is_none_or(|due| due > now) {
                let next_look = due.into_iter().chain((!tended.is_empty()).then(|| now + PROBE_EVERY)).min();
                tokio::select! {
                    () = sleep_until(next_look.unwrap_or(now)), if next_look.is_some() => {}
                    () = self.wake.notified() => {}
                    _ = chores.changed(), if tended.is_empty() => {}
                }
                continue;
            }

            let is_ripe = |_: &u32, round: &mut Round| is_halfway(round.opened, round.due, now);
            let rounds: Vec<_> = self.rounds.lock().extract_if(.., is_ripe).map(|(_, round)| round).collect();
            let renew: BTreeSet<_> = in_state(ProcessState::Running)
                .filter(|lease| {
                    renewed_at.get(&lease.fence).is_none_or(|at| is_halfway(*at, *at + interval(lease.ttl), now))
                })
                .map(|lease| lease.fence)
                .collect();
            let abandon = in_state(ProcessState::Gone).map(|lease| lease.fence).collect();
            let of_processes = KeepAlive { renew, abandon, ..KeepAlive::default() };
            let (kept, _) =
                join(self.send(&of_processes), join_all(rounds.into_iter().map(|round| self.answer(round)))).await;
            if let Ok(renewed) = &kept {
                let last = |fence| {
                    if of_processes.renew.contains(&fence) {
                        Some(renewed.sent)
                    } else {
                        renewed_at.get(&fence).copied()
                    }
                };
                renewed_at = tended.iter().filter_map(|lease| Some((lease.fence, last(lease.fence)?))).collect();
            }
            if !of_processes.abandon.is_empty() || kept.is_err() {
                // Gives the replica time to apply what was abandoned, or the fault time to pass.
                sleep(PROBE_EVERY / 4).await;
            }
        }
    }

    async fn answer(&self, round: Round) {
        round.result.send_replace(Some(self.send(&round.keep_alive).await));
    }

    /// Sends any number of renewals, as commands that are each light.
    async fn send(&self, all: &KeepAlive) -> Result<Arc<Renewed>> {
        let sent = Instant::now();
        let commands = pieces(&all.renew)
            .map(|renew| KeepAlive { renew, ..KeepAlive::default() })
            .chain(pieces(&all.waiters).map(|waiters| KeepAlive { waiters, ..KeepAlive::default() }))
            .chain(pieces(&all.abandon).map(|abandon| KeepAlive { abandon, ..KeepAlive::default() }));
        let caller = Caller::daemon(KEEP_ALIVE_TIMEOUT)?;
        let commands: Vec<_> = commands.map(|command| (caller.next_request(), command)).collect();
        let mut lost = BTreeSet::new();
        for kept in join_all(commands.iter().map(|(caller, command)| self.board.submit(caller, command.clone()))).await
        {
            lost.extend(kept?.lost);
        }
        Ok(Arc::new(Renewed { sent, lost }))
    }
}

fn pieces<Id: Copy + Ord>(all: &BTreeSet<Id>) -> impl Iterator<Item = BTreeSet<Id>> {
    let mut ids = all.iter().copied();
    std::iter::from_fn(move || {
        Some(BTreeSet::from_iter(ids.by_ref().take(LIGHT_RECORDS))).filter(|piece| !piece.is_empty())
    })
}

/// Each process is looked up once, however many leases it has.
fn probe(processes: impl Iterator<Item = Process>) -> Vec<ProcessState> {
    let mut table = None;
    let mut known = BTreeMap::new();
    let mut look_up = |process| match table.get_or_insert_with(Processes::default).find(process) {
        Some(found) if found.is_stopped => ProcessState::Stopped,
        Some(_) => ProcessState::Running,
        None => ProcessState::Gone,
    };
    processes.map(|process| *known.entry((process.pid, process.started)).or_insert_with(|| look_up(process))).collect()
}
