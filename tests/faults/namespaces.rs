//! A network namespace for each node, on a bridge in one more. The machine's own network is never touched.

use std::cell::RefCell;
use std::process::Command;

use harness_robustness::Fault;

use crate::processes::Fabric;
use crate::support::{Node, Process};

pub struct Hosts {
    hub: String,
    nodes: RefCell<Vec<String>>,
}

/// Runs a program with these words, which hold no spaces.
pub fn run(line: &str) {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words);
    Process::start(command).finish().printed();
}

impl Hosts {
    pub fn new() -> Self {
        let hub = format!("harness-{}", std::process::id());
        run(&format!("ip netns add {hub}"));
        let hosts = Self { hub, nodes: RefCell::default() };
        run(&format!("ip -n {} link add lan up type bridge", hosts.hub));
        hosts
    }

    fn address(&self, node: &str) -> String {
        format!("192.0.2.{}", 1 + self.nodes.borrow().iter().position(|name| name == node).unwrap())
    }

    fn nft(&self, node: &str, line: &str) {
        run(&format!("ip netns exec {}-{node} nft {line}", self.hub));
    }
}

impl Fabric for Hosts {
    /// The node finds its own address, and takes the default port.
    fn start(&self, node: &mut Node) {
        let (hub, name) = (&self.hub, &node.name);
        if node.namespace.is_none() {
            let own = format!("{hub}-{name}");
            run(&format!("ip netns add {own}"));
            self.nodes.borrow_mut().push(name.clone());
            run(&format!("ip -n {hub} link add {name} up master lan type veth peer name eth0 netns {own}"));
            run(&format!("ip -n {own} address add {}/24 dev eth0", self.address(name)));
            run(&format!("ip -n {own} link set eth0 up"));
            self.nft(name, "add table ip faults");
            self.nft(name, "add chain ip faults input { type filter hook input priority 0 ; }");
            (node.namespace, node.flags) = (Some(own), vec!["--listen".into(), "0.0.0.0:7420".into()]);
        }
        node.start();
    }

    fn cut_one_way(&self, from: &str, to: &str) {
        self.nft(to, &format!("add rule ip faults input ip saddr {} drop", self.address(from)));
    }

    fn spoil(&self, fault: Fault, _: f64) {
        panic!("only the relays can inject {fault:?}");
    }

    fn heal(&self) {
        self.nodes.borrow().iter().for_each(|node| self.nft(node, "flush chain ip faults input"));
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for namespace in self.nodes.borrow().iter().map(|node| format!("{}-{node}", self.hub)).chain([self.hub.clone()])
        {
            let _ = Command::new("ip").args(["netns", "delete", &namespace]).status();
        }
    }
}
