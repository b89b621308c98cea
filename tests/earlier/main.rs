//! This release beside the real programs of the last one, which spoke protocol 1 and stored format 1.
//!
//! ```sh
//! HARNESS_EARLIER=FOLDER_OF_BOTH_PROGRAMS cargo test --test earlier -- --ignored
//! ```
//!
//! With `HARNESS_KEEP_FIXTURE`, what the earlier release writes is kept in that folder.
#![cfg(target_os = "linux")]

#[macro_use]
#[path = "../product/support/mod.rs"]
#[expect(dead_code, unused_imports, reason = "the other tests use the rest")]
mod support;

#[path = "../product/upgrade/cluster.rs"]
mod cluster;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use harness_proto::{SecretKey, Timestamp};
use serde_json::{Value, json};

use support::peer::Peer;
use support::{Api, Cluster, Ctl, Node, length, outside, text, wait_for, wait_until};

fn earlier(name: &str) -> Node {
    let mut node = Node::new(name);
    node.program = outside("HARNESS_EARLIER", "harnessd");
    node
}

fn earlier_ctl(node: &Node, line: &str) -> Ctl {
    node.sh(node.dir(), &format!("'{}' {line}", outside("HARNESS_EARLIER", "harnessctl").display()))
}

/// Writes what `cluster::open` reads.
fn write_cluster(folder: &Path) {
    let compacting = |name| earlier(name).with_config("[raft]\nlog_entries = 4").running();
    let mut nodes = Cluster::joining(Cluster::NAMES.map(compacting));
    nodes[0].add(&["finished", "held"]);
    ctl!(nodes[1], "run --claim finished --agent maker -- true").ok();
    ctl!(nodes[2], "claim held --agent maker --ttl 30d").ok();
    ctl!(nodes[0], "lock --resource wanted --agent holder --ttl 30d").ok();
    for (index, node) in nodes.iter().enumerate() {
        node.unread("reader");
        let sender = &nodes[(index + 1) % 3];
        wait_until("the reader is known", || ctl!(sender, "send reader@{} hello", node.name).finish().status == 0);
        wait_until("the mail is there", || length(&node.unread("reader")) == 1);
        wait_until("the log is compacted", || node.status()["space"]["compacted"].is_u64());
    }
    // A joiner fetches the receipts from before its snapshot later, and two nodes must do without the founder.
    wait_until("all three have the receipts", || {
        nodes.iter().all(|node| cluster::facts(node) == cluster::facts(&nodes[0]))
    });
    for node in &mut nodes.0 {
        node.stop();
        fs::remove_file(node.home.join("config.toml")).unwrap();
    }
    nodes.iter_mut().for_each(Node::start);
    nodes.iter().for_each(Node::await_quorum);

    // The first waiter is in the store, which a backup flushes. What follows is only in the Raft log,
    // unless a flush comes before the kill. The test of the fixture checks that none did.
    let waiting = ctl!(nodes[1], "lock --resource wanted --agent first --wait 1h").for_people().spawn();
    wait_until("it waits", || waiting.stderr().contains("waiting"));
    nodes.iter().for_each(|node| drop(ctl!(node, "backup flushed").ok()));
    let mut api = Api::connect(&nodes[2]);
    api.ok("second", "leases/acquire", &json!({"hold": {"resources": ["wanted"]}, "wait": true}));
    api.ok("maker", "work/add", &json!({"id": "late", "title": "late"}));
    api.ok("maker", "leases/acquire", &json!({"target": {"item": {"id": "late"}}, "ttlMs": 2_592_000_000_u64}));
    nodes.iter_mut().for_each(Node::kill);
    drop(waiting);
    for node in nodes.iter() {
        let archive = folder.join(format!("{}.tar.gz", node.name));
        node.sh(&node.home, &format!("tar -czf '{}' --exclude 'harnessd.*' .", archive.display())).finish().printed();
    }

    // The facts are what the earlier release makes of these same homes.
    let at = Timestamp::from(SystemTime::now());
    nodes.iter_mut().for_each(Node::start);
    nodes.iter().for_each(Node::await_quorum);
    let facts = wait_for("all three agree", || {
        Some(cluster::facts(&nodes[0])).filter(|facts| nodes[1..].iter().all(|node| cluster::facts(node) == *facts))
    });
    fs::write(folder.join("facts.json"), format!("{}\n", json!({"at": at, "facts": facts}))).unwrap();

    let hello = |version| {
        let mut peer = Peer::dial(&nodes[0], SecretKey::from_seed([1; 32]));
        let hello = peer.seal(&json!({"hello": Peer::manifest(json!([version]), json!(["ed25519-jcs-v1"]))}));
        peer.answer_to(hello.len() as u32, &hello).unwrap() + "\n"
    };
    fs::write(folder.join("hellos.jsonl"), hello(1) + &hello(2)).unwrap();
}

#[test]
#[ignore = "runs the programs in HARNESS_EARLIER"]
fn three_homes_that_the_earlier_release_writes_now_come_up_together() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("HARNESS_KEEP_FIXTURE").map_or_else(|| scratch.path().into(), PathBuf::from);
    write_cluster(&folder);
    cluster::open(&folder);
}

#[test]
#[ignore = "runs the programs in HARNESS_EARLIER"]
fn neither_release_joins_the_other_and_both_say_which_to_upgrade() {
    let old = earlier("old").running();
    let new = Node::started("new");
    let tickets = [&old, &new].map(|node| node.ticket(""));
    let state = || [&old, &new].map(|node| ["peer list", "space list"].map(|line| node.ctl(line).ok()));
    let before = state();
    let refusal = ctl!(new, "join {}", tickets[0]).refused(2, "incompatible-peer");
    assert!(text(&refusal["message"]).contains("the other node must be upgraded"), "{refusal}");
    earlier_ctl(&old, &format!("join {}", tickets[1])).finish().failed_saying("this node must be upgraded");
    assert_eq!(state(), before);
}

#[test]
#[ignore = "runs the programs in HARNESS_EARLIER"]
fn a_space_is_upgraded_one_node_at_a_time_and_the_earlier_release_refuses_what_was_migrated() {
    let mut nodes = Cluster::joining(Cluster::NAMES.map(|name| earlier(name).running()));
    let fence = ctl!(nodes[0], "lock --resource kept --ttl 1h").fence();
    let upgrade = |node: &mut Node| {
        node.stop();
        node.program = Node::new("any").program;
        node.start();
    };
    let mismatches = |node: &Node| -> Value { ctl!(node, "status --timeout 1s").ok()["space"]["mismatches"].clone() };

    upgrade(&mut nodes[0]);
    wait_until("a names b and c", || length(&mismatches(&nodes[0])) == 2);
    wait_until("b is told", || nodes[1].process().stderr().contains("this node must be upgraded"));
    nodes[1].await_quorum();
    nodes[1].add(&["before"]);

    upgrade(&mut nodes[1]);
    nodes[0].await_state("before", "ready");
    nodes[0].add(&["between"]);
    assert_eq!(nodes[0].status()["space"]["rules"], 1);

    upgrade(&mut nodes[2]);
    for node in nodes.iter() {
        wait_until("the rules are raised", || node.status()["space"]["rules"] == 2);
        wait_until("nobody is named", || mismatches(node) == json!([]));
        node.await_state("between", "ready");
        ctl!(node, "check {fence}").ok();
        ctl!(node, "receipts verify").ok();
    }

    ctl!(nodes[0], "backup file").ok();
    nodes[0].stop();
    earlier_ctl(&nodes[0], "up --listen 127.0.0.1:0").finish().failed_saying("Run the newer harnessd");
    let restore = format!("restore '{}'", nodes[0].dir().join("file").display());
    earlier_ctl(&Node::new("a"), &restore).finish().failed_saying("the backup has format 2");
}
