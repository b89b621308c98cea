//! Opens the homes of three voters that were killed in format 1. `tests/earlier` writes them.
//!
//! They hold compacted Raft logs with entries that are not applied yet, live leases, two waiters and unread mail.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Api, Clocks, Cluster, Node, column, wait_for, wait_until};

/// What every member must say alike, before the migration and after.
pub fn facts(node: &Node) -> Value {
    let receipts = ctl!(node, "receipts list --limit 1000").ok();
    let mut ids: Vec<String> = serde_json::from_value(column(&receipts["receipts"], "id")).unwrap();
    ids.sort();
    let logs = ctl!(node, "receipts verify").ok()["logs"].take();
    let items = ctl!(node, "work list").ok()["items"].take();
    let columns = |rows: &Value, fields: &[&str]| Value::from_iter(fields.iter().map(|field| column(rows, field)));
    json!({
        "items": columns(&items, &["id", "state", "holder", "fence"]),
        "leases": columns(&node.leases(), &["fence", "holder", "item", "resources", "ttlMs"]),
        "receipts": ids,
        "roots": columns(&logs, &["log", "size", "root"]),
    })
}

/// Keeps a waiter's place in the queue until it is offered a lease, and returns the fence.
fn await_turn(mut api: Api, agent: &str, waiter: u64) -> u64 {
    wait_for("its turn has come", || {
        let (_, turn) = api.post(agent, "leases/await", &json!({"waiter": waiter}).to_string());
        assert_ne!(turn, "lapsed");
        turn["offered"].as_u64()
    })
}

/// Returns the items that a node had before there was a quorum to apply the rest of its log.
pub fn open(folder: &Path) -> Value {
    let written: Value = serde_json::from_slice(&fs::read(folder.join("facts.json")).unwrap()).unwrap();
    let clocks = Clocks::at(&written["at"]);
    let [a, b, c] = Cluster::NAMES.map(|name| Node::unpacked(name, &folder.join(format!("{name}.tar.gz"))));

    let c = clocks.of_node(c);
    let alone = ctl!(c, "work list --timeout 200ms").ok();
    let api = Api::connect(&c);
    let second = std::thread::spawn(|| await_turn(api, "second", 2));
    let b = clocks.of_node(b);
    let api = Api::connect(&b);
    let first = std::thread::spawn(|| await_turn(api, "first", 1));

    // Two voters are a quorum, but the third has not said which rules it supports.
    for node in [&b, &c] {
        node.await_quorum();
        wait_until(&format!("{} has all that it had", node.name), || facts(node) == written["facts"]);
    }
    assert_eq!(b.status()["space"]["rules"], 1);
    let a = clocks.of_node(a);
    for node in [&a, &b, &c] {
        wait_until("the rules are raised", || node.status()["space"]["rules"] == 2);
        wait_until(&format!("{} has all that it had", node.name), || facts(node) == written["facts"]);
        assert_eq!(node.unread("reader"), json!(["hello"]));
    }

    let held = ctl!(a, "leases --mine --agent holder").ok()["leases"][0]["fence"].take();
    ctl!(a, "release {held} --agent holder").ok();
    let offered = first.join().unwrap();
    ctl!(b, "release {offered} --agent first").ok();
    assert_eq!(second.join().unwrap(), offered + 1);
    column(&alone["items"], "id")
}
