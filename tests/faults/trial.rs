//! Clients at work on a space, and the verdict on what they saw.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use serde_json::{Value, json};

use crate::audit::audit;
use crate::client::{Client, KEYS, Stage};
use crate::history::{Outcome, Stored};
use crate::judge::{Kind, Violation, judge};
use crate::support::{Node, length, wait_for, wait_until};

const MIN_CLIENTS: usize = 6;
const FAULTS_A_ROUND: usize = 50;

pub struct Trial {
    seed: u64,
    stage: Arc<Stage>,
    clients: Vec<JoinHandle<()>>,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Tally(BTreeMap<String, usize>);

/// The seed and the number of faults of each round. Each has a fresh space, so one can be run again alone.
pub fn rounds(usual_count: usize) -> impl Iterator<Item = (u64, usize)> {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<usize>().expect(name));
    let (first_seed, count) = (setting("FAULT_SEED").unwrap_or(100), setting("FAULT_COUNT").unwrap_or(usual_count));
    (first_seed as u64..).zip((0..count).step_by(FAULTS_A_ROUND).map(move |done| FAULTS_A_ROUND.min(count - done)))
}

/// Its log is so short that it is always being compacted, and a node that falls behind needs a snapshot.
pub fn configured(node: Node) -> Node {
    node.with_config("detect_capabilities = false\n[raft]\nlog_entries = 40")
}

impl Trial {
    /// Joins running nodes in one space, and sets clients to work on each.
    pub fn begin(nodes: &[Node], seed: u64) -> Self {
        println!("seed {seed}, {} nodes", nodes.len());
        let first = &nodes[0];
        let key = |key| json!({"id": format!("key-{key}"), "title": "A key", "maxAttempts": 1000}).to_string() + "\n";
        ctl!(first, "work import -").input(&(0..KEYS).step_by(2).map(key).collect::<String>()).ok();
        for node in &nodes[1..] {
            ctl!(node, "join {}", first.ticket("")).ok();
        }
        nodes.iter().for_each(|node| drop(node.unread("reader")));
        wait_until("the voters are chosen", || length(&first.status()["space"]["voters"]) == nodes.len().min(5));
        let id = ctl!(first, "run -- true").ok()["receipt"].clone();

        let (history, storage_error, grants, is_over) = Default::default();
        let stage = Arc::new(Stage {
            began: Instant::now(),
            nodes: nodes.iter().map(|node| node.name.clone()).collect(),
            run: ctl!(first, "receipts show {id}").ok()["receipt"].clone(),
            history,
            storage_error,
            grants,
            is_over,
        });
        let mut dice = fastrand::Rng::with_seed(seed);
        let client = |(n, node): (usize, &Node)| {
            let (name, socket) = (format!("c{n}"), node.socket());
            let client =
                Client { stage: stage.clone(), name, node: node.name.clone(), socket, dice: dice.fork(), api: None };
            thread::spawn(move || client.work())
        };
        let clients = nodes.iter().cycle().take(nodes.len().max(MIN_CLIENTS)).enumerate().map(client).collect();
        let trial = Self { seed, stage, clients, tally: Tally::default() };
        trial.await_grants(20);
        trial
    }

    pub fn note(&self, note: String) {
        self.stage.history.lock().unwrap().notes.push((self.stage.now(), note));
    }

    pub fn await_grants(&self, count: u64) {
        let wanted = self.stage.grants.load(Relaxed) + count;
        wait_until("clients are granted leases", || self.stage.grants.load(Relaxed) >= wanted);
    }

    pub fn await_storage_error(&self) -> Value {
        self.stage.storage_error.lock().unwrap().take();
        wait_for("a client is told that storage failed", || self.stage.storage_error.lock().unwrap().take())
    }

    /// All the nodes must be running and connected.
    pub fn end(mut self, nodes: &[Node]) -> Tally {
        self.await_grants(20);
        self.stage.is_over.store(true, Relaxed);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
        let (stage, mut tally) = (self.stage.clone(), std::mem::take(&mut self.tally));
        let history = stage.history.lock().unwrap();
        let mut violations = judge(&history.calls);
        let surprise = |detail: &String| Violation { kind: Kind::Surprise, key: None, detail: detail.clone() };
        violations.extend(history.surprises.first().map(surprise));
        violations.extend(audit(nodes, &history.acknowledged));
        violations.iter().for_each(|found| println!("violation: {:?}: {}", found.kind, found.detail));
        if let Some(key) = violations.iter().find_map(|found| found.key) {
            println!("{}", history.timeline(Some(key)));
        }

        tally.add("calls", history.calls.len());
        tally.add("grants", history.calls.iter().filter_map(|call| call.granted()).count());
        tally.add("unknown outcomes", history.calls.iter().filter(|call| call.outcome == Outcome::Unknown).count());
        history.acknowledged.iter().for_each(|stored| match stored {
            Stored::Item(_) => tally.add("items", 1),
            Stored::Receipt(_) => tally.add("receipts", 1),
            Stored::Mail { .. } => tally.add("letters", 1),
        });
        drop(history);
        assert!(violations.is_empty(), "{} violations", violations.len());
        for kind in ["items", "receipts", "letters"] {
            assert!(tally.count(kind) > 0, "no {kind} were acknowledged, so none could be lost");
        }
        tally
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.stage.is_over.store(true, Relaxed);
        if thread::panicking()
            && let Ok(history) = self.stage.history.lock()
        {
            let file = format!("{}/history-{}.txt", env!("CARGO_TARGET_TMPDIR"), self.seed);
            let saved = std::fs::write(&file, history.timeline(None));
            println!("seed {} failed; its whole history is in {}", self.seed, saved.map_or("no file", |()| &file));
        }
    }
}

impl Tally {
    pub fn add(&mut self, what: &str, count: usize) {
        *self.0.entry(what.into()).or_default() += count;
    }

    pub fn count(&self, what: &str) -> usize {
        self.0.get(what).copied().unwrap_or(0)
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut sum = Self::default();
        tallies.flat_map(|tally| tally.0).for_each(|(what, count)| sum.add(&what, count));
        sum
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>9} {what}"))
    }
}
