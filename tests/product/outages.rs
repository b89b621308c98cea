//! A command's result when its node is away.

use std::fs;

use serde_json::{Value, json};

use crate::run::{STUBBORN, start_stubborn};
use crate::support::{Cluster, Ctl, Node, Process, column, text, wait_for, wait_until};

/// Counts its runs, and ends with the status that is written to `finish`.
const GATED: &str =
    "sh -c 'echo ran >> runs; until [ -s finish ]; do sleep 0.02; done; echo result; exit $(cat finish)'";

/// Kills the daemon while the command runs, and then lets the command end.
fn finish_without_the_daemon(node: &mut Node, run: Ctl, status: u8) -> Process {
    let run = run.spawn();
    wait_until("it runs", || node.dir().join("runs").exists());
    node.kill();
    fs::write(node.dir().join("finish"), status.to_string()).unwrap();
    run
}

fn await_receipt(node: &Node) -> Value {
    wait_for("the run has a receipt", || ctl!(node, "receipts list --kind run").ok()["receipts"].get(0).cloned())
}

fn saved_results(node: &Node) -> usize {
    let names = fs::read_dir(node.home.join("results")).into_iter().flatten().map(|entry| entry.unwrap().path());
    names.filter(|path| path.extension().is_some_and(|found| found == "json")).count()
}

#[test]
fn a_run_waits_for_its_daemon_beyond_the_timeout_while_its_lease_lasts() {
    let mut node = Node::started("a");
    node.add(&["task"]);
    let line = ctl!(node, "run --claim task --ttl 1m --timeout 1s -- {GATED}");
    let mut run = finish_without_the_daemon(&mut node, line, 0);
    wait_until("the result is on disk", || saved_results(&node) == 1);
    let saved_at = std::time::Instant::now();
    wait_until("the timeout is long past", || run.has_ended() || saved_at.elapsed().as_secs() >= 2);
    assert!(!run.has_ended());
    node.start();
    assert_eq!(run.finish().ok()["state"], "done");
    assert_eq!((&node.item("task")["failures"], saved_results(&node)), (&json!(0), 0));
}

#[test]
fn a_daemon_that_comes_back_late_takes_the_result_of_a_run_that_has_gone() {
    for (status, state, failures) in [(0, "done", 0), (7, "ready", 1)] {
        let mut node = Node::started("a");
        node.add(&["task"]);
        let line = ctl!(node, "run --claim task --ttl 1m -- {GATED}");
        let run = finish_without_the_daemon(&mut node, line, status);
        wait_until("the result is on disk", || saved_results(&node) == 1);
        drop(run);
        node.start();
        let item = node.await_state("task", state);
        let receipt = await_receipt(&node);
        assert_eq!([&item["failures"], &item["history"][0]["receipt"]], [&json!(failures), &receipt["id"]]);
        assert_eq!(ctl!(node, "receipts logs {}", receipt["id"]).ok()["stdout"], "result\n");
        wait_until("the file is gone", || saved_results(&node) == 0);
    }
}

#[test]
fn a_result_that_comes_after_its_lease_is_a_receipt_and_no_failure() {
    let mut cluster = Cluster::of_three().led_by_first();
    ctl!(cluster[0], "work add task --id task --max-attempts 1").ok();
    let line = ctl!(cluster[2], "run --claim task --ttl 3s --timeout 3s -- {GATED}");
    let run = finish_without_the_daemon(&mut cluster[2], line, 0);
    assert!(text(&run.finish().json()["error"]["hint"]).contains("is saved"));
    cluster[0].await_state("task", "parked");
    cluster[2].start();
    let item = cluster[0].await_state("task", "ready");
    assert_eq!([&item["failures"], &item["history"][0]["excused"]], [&json!(0), &json!(true)]);
    assert_eq!(item["history"][0]["receipt"], await_receipt(&cluster[0])["id"]);
}

#[test]
fn a_command_that_a_lost_quorum_stopped_costs_its_item_no_attempt() {
    let mut cluster = Cluster::of_three();
    ctl!(cluster[0], "work add task --id task --max-attempts 1").ok();
    let (run, _) = start_stubborn(ctl!(cluster[0], "run --claim task --ttl 2s -- {STUBBORN}"), cluster[0].dir());
    cluster[1..].iter_mut().for_each(Node::kill);
    run.finish().refused(124, "stale-fence");
    cluster[1].start();
    wait_until("the result is taken", || saved_results(&cluster[0]) == 0);
    assert_eq!(cluster[0].await_state("task", "ready")["failures"], 0);
}

#[test]
fn a_tokens_saved_result_goes_with_its_next_run_and_stays_its_own_word() {
    let mut node = Node::started("a");
    node.add(&["task"]);
    let token = text(&ctl!(node, "token create --agent ci --can read,work").ok()["token"]);
    let line = ctl!(node, "run --timeout 1s -- {GATED}").env("HARNESS_TOKEN", &token);
    finish_without_the_daemon(&mut node, line, 3).finish().refused(125, "no-daemon");
    node.start();
    ctl!(node, "run -- true").env("HARNESS_TOKEN", &token).ok();
    let receipts = ctl!(node, "receipts list --kind run").ok()["receipts"].clone();
    assert_eq!(column(&receipts, "exitCode"), json!([0, 3]));
    assert!(ctl!(node, "receipts show {}", receipts[1]["id"]).ok()["receipt"]["tokenId"].is_string());
}
