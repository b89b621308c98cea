//! Clients at work on a space, and the verdict on what they saw.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::api::{Api, Port, wait_for};
use crate::audit::audit;
use crate::client::{Client, KEYS, Stage};
use crate::history::{Outcome, Stored};
use crate::judge::{Kind, Violation, judge};

const MIN_CLIENTS: usize = 6;
const FAULTS_A_ROUND: usize = 50;

pub struct Plan {
    pub seed: u64,
    /// The longest that a client waits between two calls.
    pub think_ms: u64,
    /// Where the history is saved if the trial fails.
    pub history_file: PathBuf,
}

pub struct Trial {
    plan: Plan,
    ports: Vec<Port>,
    stage: Arc<Stage>,
    clients: Vec<JoinHandle<()>>,
    pub tally: Tally,
}

/// What a trial that found no violation did.
pub struct Report {
    pub tally: Tally,
    pub history: String,
}

#[derive(Default)]
pub struct Tally(BTreeMap<String, usize>);

/// The seed and the number of faults of each round. Each has a fresh space, so one can be run again alone.
pub fn rounds(usual_count: usize) -> impl Iterator<Item = (u64, usize)> {
    let setting = |name| std::env::var(name).ok().map(|number| number.parse::<usize>().expect(name));
    let (first_seed, count) = (setting("FAULT_SEED").unwrap_or(100), setting("FAULT_COUNT").unwrap_or(usual_count));
    (first_seed as u64..).zip((0..count).step_by(FAULTS_A_ROUND).map(move |done| FAULTS_A_ROUND.min(count - done)))
}

/// Joins the node at `joiner` to the space of the node at `inviter`.
pub async fn join(joiner: &Port, inviter: &Port) {
    // Good whatever the clocks say.
    let terms = json!({"role": "peer", "ttlMs": 86_400_000, "uses": 1});
    let invitation = Api::new(inviter.clone(), "operator").insist("peers/invite", &terms).await;
    Api::new(joiner.clone(), "operator").insist("peers/join", &json!({"ticket": invitation["ticket"]})).await;
}

impl Trial {
    /// Joins running nodes in one space, and sets clients to work on each.
    pub async fn begin(ports: Vec<Port>, plan: Plan) -> Self {
        println!("seed {}, {} nodes", plan.seed, ports.len());
        let mut first = Api::new(ports[0].clone(), "operator");
        let key = |key| json!([key, {"id": format!("key-{key}"), "title": "A key", "maxAttempts": 1000}]);
        first.insist("work/import", &json!({"items": Vec::from_iter((0..KEYS).step_by(2).map(key))})).await;
        for port in &ports[1..] {
            join(port, &ports[0]).await;
        }
        for port in &ports {
            // Asking makes the agent known.
            Api::new(port.clone(), "reader").insist("mail/inbox", &json!({})).await;
        }
        wait_for("the voters are chosen", async || {
            let status = first.insist("node/status", &json!({})).await;
            (status["space"]["voters"].as_array()?.len() == ports.len().min(5)).then_some(())
        })
        .await;

        let (history, storage_error, grants, is_over) = Default::default();
        let stage = Arc::new(Stage {
            began: Instant::now(),
            nodes: ports.iter().map(|port| port.node.clone()).collect(),
            think_ms: plan.think_ms,
            history,
            storage_error,
            grants,
            is_over,
        });
        let mut dice = fastrand::Rng::with_seed(plan.seed);
        let client = |(n, port): (usize, &Port)| {
            let api = Api::new(port.clone(), &format!("c{n}"));
            tokio::spawn(Client { stage: stage.clone(), api, dice: dice.fork() }.work())
        };
        let clients = ports.iter().cycle().take(ports.len().max(MIN_CLIENTS)).enumerate().map(client).collect();
        let trial = Self { plan, ports, stage, clients, tally: Tally::default() };
        trial.await_grants(20).await;
        trial
    }

    pub fn note(&self, note: String) {
        self.stage.history.lock().unwrap().notes.push((self.stage.now(), note));
    }

    pub async fn await_grants(&self, count: u64) {
        let wanted = self.stage.grants.load(Relaxed) + count;
        wait_for("clients are granted leases", async || (self.stage.grants.load(Relaxed) >= wanted).then_some(()))
            .await;
    }

    pub async fn await_storage_error(&self) -> Value {
        let take = || self.stage.storage_error.lock().unwrap().take();
        take();
        wait_for("a client is told that storage failed", async || take()).await
    }

    /// All the nodes must be running and connected.
    pub async fn end(mut self) -> Report {
        self.await_grants(20).await;
        self.stage.is_over.store(true, Relaxed);
        for client in self.clients.drain(..) {
            client.await.unwrap();
        }
        let mut tally = std::mem::take(&mut self.tally);
        let acknowledged = self.stage.history.lock().unwrap().acknowledged.clone();
        let on_nodes = audit(&self.ports, &acknowledged).await;
        let history = self.stage.history.lock().unwrap();
        let mut violations = judge(&history.calls);
        let surprise = |detail: &String| Violation { kind: Kind::Surprise, key: None, detail: detail.clone() };
        violations.extend(history.surprises.first().map(surprise));
        violations.extend(on_nodes);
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
        let timeline = history.timeline(None);
        drop(history);
        assert!(violations.is_empty(), "{} violations", violations.len());
        for kind in ["items", "receipts", "letters"] {
            assert!(tally.count(kind) > 0, "no {kind} were acknowledged, so none could be lost");
        }
        Report { tally, history: timeline }
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        self.stage.is_over.store(true, Relaxed);
        if std::thread::panicking()
            && let Ok(history) = self.stage.history.lock()
        {
            let Plan { seed, history_file, .. } = &self.plan;
            if std::fs::write(history_file, history.timeline(None)).is_ok() {
                println!("seed {seed} failed; its whole history is in {}", history_file.display());
            }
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

impl std::str::FromStr for Tally {
    type Err = std::num::ParseIntError;

    /// Reads what `Display` writes.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rows = text.lines().filter_map(|line| line.trim().split_once(' '));
        rows.map(|(count, what)| Ok((what.to_owned(), count.parse()?))).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>9} {what}"))
    }
}
