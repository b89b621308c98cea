//! Workers that are left alone: whose fault a failure is, their limits, and how they reach people.

mod blame;
mod files;
#[cfg(target_os = "linux")]
mod hosts;
mod limits;
mod notify;
mod people;

use std::path::PathBuf;

use serde_json::Value;

use crate::support::team::{LANDS_ON_MAIN, Team};
use crate::support::{Ctl, Node, column, wait_for};

/// Shell that waits for the test to create `$OUT/go`.
const AWAIT_GO: &str = r#"until [ -e "$OUT/go" ]; do sleep 0.05; done"#;

fn team() -> (Node, Team) {
    (Node::started("a"), Team::new(LANDS_ON_MAIN))
}

/// A worker outside any repository, whose command logs its item to `$OUT/runs` and then runs `script`.
fn worker(node: &Node, flags: &str, script: &str) -> Ctl {
    let script = format!(r#"echo "$HARNESS_ITEM" >> "$OUT/runs"; {script}"#);
    ctl!(node, "worker {flags} -- sh -c {}", shell_words::quote(&script)).env("OUT", node.dir())
}

fn out(node: &Node, name: &str) -> PathBuf {
    node.dir().join(name)
}

fn touch(node: &Node, name: &str) {
    std::fs::write(out(node, name), "").unwrap();
}

/// The items that [`worker`]'s command was started for, in order.
fn runs(node: &Node) -> Vec<String> {
    std::fs::read_to_string(out(node, "runs")).unwrap_or_default().lines().map(String::from).collect()
}

fn add_many(node: &Node, items: usize) {
    let lines: String =
        (0..items).map(|number| format!("{{\"id\": \"i{number}\", \"title\": \"An item\"}}\n")).collect();
    ctl!(node, "work import -").input(&lines).ok();
}

/// One field of every item on the board.
fn all(node: &Node, field: &str) -> Vec<Value> {
    column(&ctl!(node, "work list").ok()["items"], field).as_array().unwrap().clone()
}

/// The report's row for the only worker, once that is in `state`.
#[track_caller]
fn await_worker(node: &Node, state: &str) -> Value {
    let row = || ctl!(node, "report").ok()["workers"][0].clone();
    wait_for(&format!("the worker is {state}"), || Some(row()).filter(|worker| worker["state"] == state))
}

/// The milliseconds from the end of one attempt to the start of another, by the board's clock.
fn gap(earlier: &Value, later: &Value) -> u64 {
    let time = |value: &Value| serde_json::from_value::<harness_proto::Timestamp>(value.clone()).unwrap();
    time(&later["startedAt"]).since(time(&earlier["endedAt"])).0
}
