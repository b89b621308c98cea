//! Nodes that are real processes, for the nemesis to break.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use harness_robustness::{CONFIG, Fault, Machines, Plan, Port, Stream, Tally};
use nix::sys::signal::Signal;
use tokio::net::UnixStream;

use crate::support::{Clocks, Network, Node};

/// What carries the nodes' packets.
pub trait Fabric {
    fn start(&self, node: &mut Node);
    fn cut_one_way(&self, from: &str, to: &str);
    fn spoil(&self, fault: Fault, strength: f64);
    fn heal(&self);
}

struct Processes<F> {
    nodes: BTreeMap<String, (Node, Clocks)>,
    fabric: F,
}

pub fn torment(fabric: impl Fabric, size: usize, seed: u64, faults: Vec<Fault>) -> Tally {
    let processes = Processes { nodes: BTreeMap::new(), fabric };
    block_on(harness_robustness::torment(processes, size, plan(seed, size), faults)).tally
}

/// The clients go on on other threads whenever `work` blocks.
pub fn block_on<R>(work: impl Future<Output = R>) -> R {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

pub fn plan(seed: u64, size: usize) -> Plan {
    // There is a client for each node and each node applies each call, all on one machine.
    let think_ms = size.pow(2).max(10) as u64;
    Plan { seed, think_ms, history_file: format!("{}/history-{seed}.txt", env!("CARGO_TARGET_TMPDIR")).into() }
}

pub fn port(node: &Node) -> Port {
    let socket = node.socket();
    let connect = move || {
        let connecting = UnixStream::connect(socket.clone());
        Box::pin(async { Ok(Box::new(connecting.await?) as Box<dyn Stream>) }) as _
    };
    Port { node: node.name.clone(), connect: Arc::new(connect) }
}

impl<F> Processes<F> {
    fn node(&mut self, name: &str) -> &mut Node {
        &mut self.nodes.get_mut(name).unwrap().0
    }
}

impl<F: Fabric> Machines for Processes<F> {
    async fn start(&mut self, name: &str, roaming: bool) -> Port {
        let (node, clocks) =
            self.nodes.entry(name.into()).or_insert_with(|| (Node::new(name).with_config(CONFIG), Clocks::new()));
        clocks.govern(node);
        node.flags.retain(|flag| !flag.starts_with("--roaming"));
        node.flags.push(format!("--roaming={roaming}"));
        self.fabric.start(node);
        port(node)
    }

    async fn stop(&mut self, node: &str) -> String {
        self.node(node).stop()
    }

    async fn kill(&mut self, node: &str) -> String {
        let log = self.node(node).process().stderr();
        self.node(node).kill();
        log
    }

    fn pause(&mut self, node: &str) {
        self.node(node).process().signal(Signal::SIGSTOP);
    }

    fn resume(&mut self, node: &str) {
        self.node(node).process().signal(Signal::SIGCONT);
    }

    fn shift_clock(&mut self, node: &str, offset_ms: i64) {
        self.nodes[node].1.shift(offset_ms, 0);
    }

    fn cut_one_way(&mut self, from: &str, to: &str) {
        self.fabric.cut_one_way(from, to);
    }

    fn spoil(&mut self, fault: Fault, strength: f64) {
        self.fabric.spoil(fault, strength);
    }

    fn heal(&mut self) {
        self.fabric.heal();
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
