//! Injects faults, up to three on top of each other, then heals them and demands progress.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;

use crate::support::{Clocks, Network, Node, wait_until};
use crate::trial::{Tally, Trial, configured};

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

/// What carries the nodes' packets.
pub trait Fabric {
    fn start(&self, node: &mut Node);
    fn cut_one_way(&self, from: &str, to: &str);
    fn spoil(&self, fault: Fault, strength: f64);
    fn heal(&self);
}

struct Nemesis<'a> {
    fabric: &'a dyn Fabric,
    trial: Trial,
    dice: Rng,
    nodes: Vec<Node>,
    clocks: Vec<Clocks>,
    dead: BTreeSet<usize>,
    paused: BTreeSet<usize>,
    roaming: Option<usize>,
    suspended: Option<usize>,
    visitor: Option<Node>,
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

pub fn torment(fabric: &dyn Fabric, size: usize, seed: u64, faults: Vec<Fault>) -> Tally {
    let clocks: Vec<_> = (0..size).map(|_| Clocks::new()).collect();
    let node = |(n, clocks): (usize, &Clocks)| {
        let mut node = configured(Node::new(&format!("n{n}")));
        clocks.govern(&mut node);
        fabric.start(&mut node);
        node
    };
    let nodes: Vec<_> = clocks.iter().enumerate().map(node).collect();
    let (trial, dice, (dead, paused, roaming, suspended, visitor)) =
        (Trial::begin(&nodes, seed), Rng::with_seed(seed), Default::default());
    let mut nemesis = Nemesis { fabric, trial, dice, nodes, clocks, dead, paused, roaming, suspended, visitor };

    let mut stacked = 0;
    for fault in faults {
        // A change of members needs a quorum to begin. Later faults then land in the middle of it.
        let needs_quorum = matches!(fault, Fault::Roam | Fault::Suspend | Fault::Visit);
        if nemesis.dice.usize(..3) < stacked || (needs_quorum && stacked > 0) {
            nemesis.heal();
            stacked = 0;
        }
        nemesis.inject(fault);
        stacked += 1;
        // Mostly around an election's length, and now and then past that of a connection's timeout.
        let longest_ms = if nemesis.dice.u8(..20) == 0 { 6000 } else { 1200 };
        sleep(Duration::from_millis(nemesis.dice.u64(..longest_ms)));
    }
    nemesis.heal();
    (0..size).for_each(|node| nemesis.read_log(node));
    nemesis.trial.end(&nemesis.nodes)
}

impl Nemesis<'_> {
    fn inject(&mut self, fault: Fault) {
        let (size, strength, either) = (self.nodes.len(), self.dice.f64(), self.dice.bool());
        // The dice are thrown alike whoever leads, so that a seed always gives the same plan.
        let (mut order, at_leader) = (Vec::from_iter(0..size), self.dice.bool());
        self.dice.shuffle(&mut order);
        let leader = self.leader().filter(|_| at_leader);
        order.sort_by_key(|node| (!self.is_up(*node), Some(*node) != leader));
        let victim = order[0];
        let is_for_one = matches!(fault, Fault::Kill | Fault::KillAll | Fault::Pause);
        if is_for_one && !self.is_up(victim) {
            self.heal();
        }
        self.trial.note(format!("{fault:?}, n{victim} first"));
        self.trial.tally.add("faults", 1);
        self.trial.tally.add(&format!("faults: {fault:?}"), 1);

        let cut = |from: &[usize], to: &[usize]| {
            for (from, to) in from.iter().flat_map(|from| to.iter().map(move |to| (from, to))) {
                self.fabric.cut_one_way(&self.nodes[*from].name, &self.nodes[*to].name);
            }
        };
        let (few, rest) = order.split_at(1 + (strength * (size / 2) as f64) as usize);
        match fault {
            Fault::Kill => self.kill(victim),
            Fault::KillAll => order.into_iter().for_each(|node| self.kill(node)),
            Fault::Pause => {
                self.nodes[victim].process().signal(Signal::SIGSTOP);
                self.paused.insert(victim);
            }
            Fault::Partition => [(few, rest), (rest, few)].into_iter().for_each(|(from, to)| cut(from, to)),
            Fault::OneWay if either => cut(&order[..1], &order[1..]),
            Fault::OneWay => cut(&order[1..], &order[..1]),
            Fault::Bridge => [(0, 1), (1, 0)].into_iter().for_each(|(from, to)| cut(&[order[from]], &[order[to]])),
            Fault::Loss | Fault::Delay | Fault::Duplication => self.fabric.spoil(fault, strength),
            Fault::ClockJump => {
                self.clocks[victim].shift((strength * 3_600_000.0) as i64 * if either { 1 } else { -1 }, 0)
            }
            Fault::Roam => self.set_roaming(victim, true),
            Fault::Suspend => {
                self.insist(&self.nodes[order[1]], &format!("peer suspend n{victim}"));
                self.suspended = Some(victim);
            }
            Fault::Visit => {
                let mut visitor = configured(Node::new(&format!("v{}", self.trial.tally.count("faults"))));
                self.fabric.start(&mut visitor);
                // Good whatever the clocks say.
                let ticket = self.insist(&self.nodes[victim], "invite --ttl 1d")["ticket"].clone();
                self.insist(&visitor, &format!("join {ticket}"));
                self.visitor = Some(visitor);
            }
        }
    }

    fn heal(&mut self) {
        self.trial.note("healing".into());
        self.fabric.heal();
        for node in std::mem::take(&mut self.paused) {
            self.nodes[node].process().signal(Signal::SIGCONT);
        }
        for node in std::mem::take(&mut self.dead) {
            self.fabric.start(&mut self.nodes[node]);
        }
        if let Some(node) = self.roaming {
            self.set_roaming(node, false);
        }
        if let Some(node) = self.suspended.take() {
            self.insist(&self.nodes[(node + 1) % self.nodes.len()], &format!("peer resume n{node}"));
            self.nodes[node].await_quorum();
        }
        if let Some(visitor) = self.visitor.take() {
            self.insist(&visitor, "space leave");
        }
        self.trial.await_grants(5);
    }

    fn set_roaming(&mut self, node: usize, roams: bool) {
        self.read_log(node);
        self.roaming = roams.then_some(node);
        let node = &mut self.nodes[node];
        node.stop();
        node.flags.retain(|flag| !flag.starts_with("--roaming"));
        node.flags.push(format!("--roaming={roams}"));
        self.fabric.start(node);
    }

    /// A change may be refused while the last healing is still under way.
    fn insist(&self, node: &Node, line: &str) -> serde_json::Value {
        let mut last = None;
        wait_until(&format!("{} can {line}", node.name), || {
            let finished = last.insert(ctl!(node, "{line}").finish());
            if finished.status != 0 {
                self.trial.note(format!("{} can't {line} yet: {}", node.name, finished.json()["error"]["message"]));
            }
            finished.status == 0
        });
        last.unwrap().json()
    }

    fn is_up(&self, node: usize) -> bool {
        !self.dead.contains(&node) && !self.paused.contains(&node)
    }

    fn leader(&self) -> Option<usize> {
        let asked = &self.nodes[(0..self.nodes.len()).find(|node| self.is_up(*node))?];
        let leader = ctl!(asked, "status --timeout 200ms").finish().json()["space"]["leader"].clone();
        self.nodes.iter().position(|node| leader == node.name)
    }

    fn kill(&mut self, node: usize) {
        if self.dead.insert(node) {
            self.read_log(node);
            self.paused.remove(&node);
            self.nodes[node].kill();
        }
    }

    /// Once for each process, at its end.
    fn read_log(&mut self, node: usize) {
        let log = self.nodes[node].process().stderr();
        assert!(!log.contains("panicked") && !log.contains("ERROR"), "{log}");
        let installed = log.matches("installed a snapshot").count();
        self.trial.tally.add(SNAPSHOTS, installed.saturating_sub(log.matches(" joined ").count()));
        self.trial.tally.add("leaders elected", log.matches(" leading ").count());
    }
}

impl Fabric for Network {
    fn start(&self, node: &mut Node) {
        self.start(node);
    }

    fn cut_one_way(&self, from: &str, to: &str) {
        self.cut_one_way(from, to);
    }

    fn spoil(&self, fault: Fault, strength: f64) {
        let weather = &mut self.state.lock().unwrap().weather;
        match fault {
            Fault::Loss => weather.loss = 0.05 + 0.45 * strength,
            Fault::Duplication => weather.duplication = 0.2 + 0.8 * strength,
            _ => weather.delay = Duration::from_secs_f64(0.01 + 0.3 * strength),
        }
    }

    fn heal(&self) {
        self.isolate(&[]);
        self.state.lock().unwrap().weather = Default::default();
    }
}
