//! Renews, in one entry, all of this node's leases and waiters whose holders show signs of life.
//!
//! A supervisor or a waiter shows it by having a call open, and each call earns one renewal. A
//! lease tied to a pid is renewed while that process runs, which a stopped one doesn't.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use harness_proto::lease::{Process, Upkeep, WAITER_TTL};
use harness_proto::{Code, Error, Fence, Result, Span, WaiterId};
use parking_lot::Mutex;
use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Caller, Space};

const PROBE_EVERY: Duration = Duration::from_millis(100);
const UPKEEP_TIMEOUT: Duration = Duration::from_secs(3);
/// Keeps a supervisor's open call short, however long its lease.
const MAX_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Keeper {
    next: Mutex<Round>,
    wake: Notify,
}

#[derive(Default)]
struct Round {
    upkeep: Upkeep,
    due: Option<Instant>,
    result: watch::Sender<Option<Result<Arc<Renewed>>>>,
}

pub struct Renewed {
    /// From before the renewal was first sent.
    pub sent: Instant,
    pub lost: BTreeSet<Fence>,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Running,
    Stopped,
    Gone,
}

/// Leaves three quarters of the TTL for an election or a slow disk.
fn interval(ttl: Span) -> Duration {
    (ttl.duration() / 4).min(MAX_INTERVAL)
}

impl Keeper {
    pub async fn keep_lease(&self, fence: Fence, ttl: Span) -> Result<Arc<Renewed>> {
        self.join_round(ttl, |upkeep| upkeep.renew.insert(fence)).await
    }

    pub async fn keep_waiter(&self, waiter: WaiterId) -> Result<()> {
        self.join_round(WAITER_TTL, |upkeep| upkeep.waiters.insert(waiter)).await.map(drop)
    }

    async fn join_round(&self, ttl: Span, add: impl FnOnce(&mut Upkeep) -> bool) -> Result<Arc<Renewed>> {
        let mut result = {
            let mut round = self.next.lock();
            add(&mut round.upkeep);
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

impl Space {
    pub(super) async fn keep_leases(self: Arc<Self>) {
        let mut applied = self.replica.watch_applied();
        let mut renewed_at = BTreeMap::new();
        loop {
            applied.mark_unchanged();
            let tended = self.replica.read(|board| board.tended_by(self.host.id));
            let lives = probe(tended.iter().map(|lease| lease.process));
            let with_life =
                |wanted| tended.iter().zip(&lives).filter(move |(_, life)| **life == wanted).map(|(lease, _)| lease);

            let now = Instant::now();
            let renewals = with_life(Life::Running)
                .map(|lease| renewed_at.get(&lease.fence).map_or(now, |at| *at + interval(lease.ttl)));
            let due = renewals.chain(with_life(Life::Gone).map(|_| now)).chain(self.keeper.next.lock().due).min();
            if due.is_none_or(|due| due > now) {
                let next_look = due.into_iter().chain((!tended.is_empty()).then(|| now + PROBE_EVERY)).min();
                tokio::select! {
                    () = sleep_until(next_look.unwrap_or(now)), if next_look.is_some() => {}
                    () = self.keeper.wake.notified() => {}
                    _ = applied.changed(), if tended.is_empty() => {}
                }
                continue;
            }

            let Round { mut upkeep, result, .. } = std::mem::take(&mut *self.keeper.next.lock());
            upkeep.renew.extend(with_life(Life::Running).map(|lease| lease.fence));
            upkeep.abandon.extend(with_life(Life::Gone).map(|lease| lease.fence));
            let (sent, abandons) = (Instant::now(), !upkeep.abandon.is_empty());
            let kept = async { self.order(&Caller::daemon(UPKEEP_TIMEOUT)?, upkeep).await }.await;
            if kept.is_ok() {
                renewed_at = with_life(Life::Running).map(|lease| (lease.fence, sent)).collect();
            }
            let pause = abandons || kept.is_err();
            result.send_replace(Some(kept.map(|kept| Arc::new(Renewed { sent, lost: kept.lost }))));
            if pause {
                // Lets the replica catch up with what was abandoned, or the fault pass.
                sleep(PROBE_EVERY / 4).await;
            }
        }
    }
}

/// The process that has this pid now.
pub fn identify(pid: u32) -> Result<Process> {
    let found = look_up(&[Pid::from_u32(pid)])
        .process(Pid::from_u32(pid))
        .filter(|found| life_of(found) != Life::Gone)
        .map(started);
    found.map(|started| Process { pid, started }).ok_or_else(|| {
        Error::invalid(
            format!("there is no process {pid} on this machine"),
            "Give --pid a running process, such as $$ in a shell.",
        )
    })
}

fn probe(processes: impl Iterator<Item = Process> + Clone) -> Vec<Life> {
    let pids: BTreeSet<_> = processes.clone().map(|process| Pid::from_u32(process.pid)).collect();
    if pids.is_empty() {
        return Vec::new();
    }
    let system = look_up(&Vec::from_iter(pids));
    let life = |process: Process| {
        system
            .process(Pid::from_u32(process.pid))
            .filter(|found| started(found) == process.started)
            .map_or(Life::Gone, life_of)
    };
    processes.map(life).collect()
}

fn look_up(pids: &[Pid]) -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(pids),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    system
}

fn life_of(process: &sysinfo::Process) -> Life {
    match process.status() {
        ProcessStatus::Zombie | ProcessStatus::Dead => Life::Gone,
        ProcessStatus::Stop | ProcessStatus::Tracing => Life::Stopped,
        _ => Life::Running,
    }
}

/// Linux dates a process from a boot time that moves when the wall clock is set, so take that out.
fn started(process: &sysinfo::Process) -> u64 {
    process.start_time().saturating_sub(if cfg!(target_os = "linux") { System::boot_time() } else { 0 })
}
