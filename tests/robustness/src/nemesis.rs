//! Injects faults, up to three on top of each other, then heals them and demands progress.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tokio::time::sleep;

use crate::api::{Api, Port, wait_for};
use crate::trial::{Plan, Report, Tally, Trial, join};

/// Each node's file. Its log is so short that it is always being compacted, and a node that falls behind needs a snapshot.
pub const CONFIG: &str = "detect_capabilities = false\n[raft]\nlog_entries = 40";
pub const SNAPSHOTS: &str = "snapshots installed, other than at a join";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Kill,
    KillAll,
    Pause,
    /// Splits off a minority.
    Partition,
    /// A node is deaf, or dumb.
    OneWay,
    /// Two nodes reach all others and not each other.
    Bridge,
    Loss,
    Delay,
    Duplication,
    ClockJump,
    /// A node comes back as a laptop, and gives up its vote.
    Roam,
    Suspend,
    /// A new node joins, and leaves at the healing.
    Visit,
}

/// The nodes, by name, and the network between them.
#[expect(async_fn_in_trait, reason = "the nemesis stays on one thread")]
pub trait Machines {
    /// A node that has never run gets a home, with [`CONFIG`].
    async fn start(&mut self, node: &str, roaming: bool) -> Port;
    /// This and `kill` return what the node has logged since it started.
    async fn stop(&mut self, node: &str) -> String;
    async fn kill(&mut self, node: &str) -> String;
    fn pause(&mut self, node: &str);
    fn resume(&mut self, node: &str);
    /// Sets its wall clock this far from the true time.
    fn shift_clock(&mut self, node: &str, offset_ms: i64);
    fn cut_one_way(&mut self, from: &str, to: &str);
    /// Makes the whole network lose, delay or duplicate packets. `strength` is from 0 to 1.
    fn spoil(&mut self, fault: Fault, strength: f64);
    fn heal(&mut self);
}

pub struct Nemesis<M> {
    pub machines: M,
    pub trial: Trial,
    pub ports: Vec<Port>,
    dice: Rng,
    dead: BTreeSet<usize>,
    paused: BTreeSet<usize>,
    roaming: Option<usize>,
    suspended: Option<usize>,
    visitor: Option<Port>,
    /// The log of the first run of a node that had an error. It fails the trial at the end, after the other checks.
    failed_run: Option<String>,
}

impl Fault {
    pub const ALL: [Self; 13] = {
        use Fault::*;
        [Kill, Loss, Partition, Suspend, ClockJump, Pause, Roam, OneWay, Delay, Visit, Bridge, Duplication, KillAll]
    };

    pub fn draw(kinds: &[Self], seed: u64, count: usize) -> Vec<Self> {
        let mut dice = Rng::with_seed(!seed);
        (0..count).map(|_| *dice.choice(kinds).unwrap()).collect()
    }
}

pub async fn torment(machines: impl Machines, size: usize, plan: Plan, faults: Vec<Fault>) -> Report {
    let mut nemesis = Nemesis::begin(machines, size, plan).await;
    let mut stacked = 0;
    for fault in faults {
        // A change of members needs a quorum to begin. Later faults then land in the middle of it.
        let needs_quorum = matches!(fault, Fault::Roam | Fault::Suspend | Fault::Visit);
        if nemesis.dice.usize(..3) < stacked || (needs_quorum && stacked > 0) {
            nemesis.heal().await;
            stacked = 0;
        }
        nemesis.inject(fault).await;
        stacked += 1;
        // Mostly around an election's length, and now and then past that of a connection's timeout.
        let longest_ms = if nemesis.dice.u8(..20) == 0 { 6000 } else { 1200 };
        sleep(Duration::from_millis(nemesis.dice.u64(..longest_ms))).await;
    }
    nemesis.end().await
}

fn name(node: usize) -> String {
    format!("n{node}")
}

impl<M: Machines> Nemesis<M> {
    /// Starts nodes named `n0` and so on, and a trial on them.
    pub async fn begin(mut machines: M, size: usize, plan: Plan) -> Self {
        let mut ports = Vec::new();
        for node in 0..size {
            ports.push(machines.start(&name(node), false).await);
        }
        let dice = Rng::with_seed(plan.seed);
        let trial = Trial::begin(ports.clone(), plan).await;
        let (dead, paused, roaming, suspended, visitor, failed_run) = Default::default();
        Self { machines, trial, ports, dice, dead, paused, roaming, suspended, visitor, failed_run }
    }

    /// Heals everything, and gives the verdict.
    pub async fn end(mut self) -> Report {
        self.heal().await;
        let mut report = self.trial.end().await;
        for node in 0..self.ports.len() {
            report.tally.read_log(self.machines.kill(&name(node)).await, &mut self.failed_run);
        }
        assert!(self.failed_run.is_none(), "{}", self.failed_run.unwrap_or_default());
        report
    }

    pub async fn inject(&mut self, fault: Fault) {
        let (size, strength, either) = (self.ports.len(), self.dice.f64(), self.dice.bool());
        // The dice are thrown alike whoever leads, so that a seed always gives the same plan.
        let (mut order, at_leader) = (Vec::from_iter(0..size), self.dice.bool());
        self.dice.shuffle(&mut order);
        let leader = self.leader().await.filter(|_| at_leader);
        order.sort_by_key(|node| (!self.is_up(*node), Some(*node) != leader));
        let victim = order[0];
        let is_for_one = matches!(fault, Fault::Kill | Fault::KillAll | Fault::Pause);
        if is_for_one && !self.is_up(victim) {
            self.heal().await;
        }
        self.trial.note(format!("{fault:?}, n{victim} first"));
        self.trial.tally.add("faults", 1);
        self.trial.tally.add(&format!("faults: {fault:?}"), 1);

        let mut cut = |from: &[usize], to: &[usize]| {
            for (from, to) in from.iter().flat_map(|from| to.iter().map(move |to| (from, to))) {
                self.machines.cut_one_way(&name(*from), &name(*to));
            }
        };
        let (few, rest) = order.split_at(1 + (strength * (size / 2) as f64) as usize);
        match fault {
            Fault::Kill => self.kill(victim).await,
            Fault::KillAll => {
                // They all stop at one instant, however long the killing takes.
                order
                    .iter()
                    .filter(|node| !self.dead.contains(node))
                    .for_each(|node| self.machines.pause(&name(*node)));
                for node in order {
                    self.kill(node).await;
                }
            }
            Fault::Pause => {
                self.machines.pause(&name(victim));
                self.paused.insert(victim);
            }
            Fault::Partition => [(few, rest), (rest, few)].into_iter().for_each(|(from, to)| cut(from, to)),
            Fault::OneWay if either => cut(&order[..1], &order[1..]),
            Fault::OneWay => cut(&order[1..], &order[..1]),
            Fault::Bridge => [(0, 1), (1, 0)].into_iter().for_each(|(from, to)| cut(&[order[from]], &[order[to]])),
            Fault::Loss | Fault::Delay | Fault::Duplication => self.machines.spoil(fault, strength),
            Fault::ClockJump => {
                self.machines.shift_clock(&name(victim), (strength * 3_600_000.0) as i64 * if either { 1 } else { -1 })
            }
            Fault::Roam => self.set_roaming(victim, true).await,
            Fault::Suspend => {
                self.govern(order[1], "suspend", victim).await;
                self.suspended = Some(victim);
            }
            Fault::Visit => {
                let visitor = self.machines.start(&format!("v{}", self.trial.tally.count("faults")), false).await;
                join(&visitor, &self.ports[victim]).await;
                self.visitor = Some(visitor);
            }
        }
    }

    pub async fn heal(&mut self) {
        self.trial.note("healing".into());
        self.machines.heal();
        for node in std::mem::take(&mut self.paused) {
            self.machines.resume(&name(node));
        }
        while let Some(node) = self.dead.first() {
            self.revive(*node).await;
        }
        if let Some(node) = self.roaming {
            self.set_roaming(node, false).await;
        }
        if let Some(node) = self.suspended.take() {
            self.govern((node + 1) % self.ports.len(), "resume", node).await;
            self.await_quorum(node).await;
        }
        self.see_visitor_off().await;
        self.trial.await_grants(5).await;
    }

    pub async fn await_quorum(&self, node: usize) {
        let mut api = self.api(node);
        let has_quorum =
            async || (api.insist("node/status", &json!({})).await["space"]["quorum"] == true).then_some(());
        wait_for("the resumed node has a quorum", has_quorum).await;
    }

    async fn see_visitor_off(&mut self) {
        let Some(visitor) = self.visitor.take() else { return };
        Api::new(visitor.clone(), "operator").insist("spaces/leave", &json!({})).await;
        self.machines.kill(&visitor.node).await;
    }

    pub fn api(&self, node: usize) -> Api {
        Api::new(self.ports[node].clone(), "operator")
    }

    pub async fn govern(&self, by: usize, measure: &str, node: usize) {
        self.api(by).insist("peers/govern", &json!({"node": name(node), "measure": measure})).await;
    }

    pub async fn leader(&self) -> Option<usize> {
        let mut api = self.api((0..self.ports.len()).find(|node| self.is_up(*node))?);
        let status = api.post("node/status", &json!({}), None, Duration::from_millis(200)).await.ok()?;
        self.ports.iter().position(|port| status["space"]["leader"] == port.node)
    }

    async fn set_roaming(&mut self, node: usize, roams: bool) {
        self.roaming = roams.then_some(node);
        self.trial.tally.read_log(self.machines.stop(&name(node)).await, &mut self.failed_run);
        self.machines.start(&name(node), roams).await;
    }

    fn is_up(&self, node: usize) -> bool {
        !self.dead.contains(&node) && !self.paused.contains(&node)
    }

    pub async fn revive(&mut self, node: usize) {
        self.dead.remove(&node);
        self.machines.start(&name(node), self.roaming == Some(node)).await;
    }

    pub async fn kill(&mut self, node: usize) {
        if self.dead.insert(node) {
            self.paused.remove(&node);
            self.trial.tally.read_log(self.machines.kill(&name(node)).await, &mut self.failed_run);
        }
    }
}

impl Tally {
    /// Counts what one run of a node has logged.
    fn read_log(&mut self, log: String, failed_run: &mut Option<String>) {
        let installed = log.matches("installed a snapshot").count();
        self.add(SNAPSHOTS, installed.saturating_sub(log.matches(" joined ").count()));
        self.add("leaders elected", log.matches(" leading ").count());
        if let Some(error) = log.lines().find(|line| line.contains("panicked") || line.contains("ERROR")) {
            println!("a node failed: {error}");
            failed_run.get_or_insert(log);
        }
    }
}
