//! Holding, checking, extending and passing on leases.

use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{Node, Process, Repo, column, length, text, wait_until};

pub fn idle_process() -> Process {
    let mut sleep = Command::new("sleep");
    sleep.arg("600");
    Process::start(sleep)
}

/// Asserts `holds` over and over while this many leases of `ttl`, one after another, run out.
pub fn throughout_ttls(node: &Node, count: usize, ttl: &str, holds: impl Fn()) {
    for _ in 0..count {
        let timer = ctl!(node, "lock --resource timer --ttl {ttl}").fence();
        wait_until("the timer runs out", || {
            holds();
            ctl!(node, "check {timer}").finish().status == 4
        });
    }
}

#[test]
fn shared_leases_share_only_with_each_other() {
    let node = Node::started("a");
    let readers =
        ["one", "two"].map(|agent| (agent, ctl!(node, "lock --resource db --shared --agent {agent}").fence()));
    for (agent, fence) in readers {
        ctl!(node, "lock --resource db").refused(3, "held");
        ctl!(node, "release {fence} --agent {agent}").ok();
    }
    ctl!(node, "lock --resource db").ok();
    ctl!(node, "lock --resource db --shared").refused(3, "held");
    for bad in ["lock", "lock --resource x --ttl 0s", "lock --resource x --ttl 100d", "lock --resource x --pid 4000000"]
    {
        node.ctl(bad).refused(2, "invalid-request");
    }
}

#[test]
fn only_the_holder_acts_on_a_lease_and_anybody_checks_it() {
    let a = Node::started("a");
    a.add(&["task"]);
    let b = Node::started("b").join(&a, "");
    let fence = ctl!(a, "claim task --agent x").fence();
    for verb in ["renew", "release", "done", "fail", "extend --resource r", "handoff --to y"] {
        assert_eq!(ctl!(a, "{verb} {fence} --agent y").refused(6, "not-holder")["holder"], "x@a");
        ctl!(b, "{verb} {fence} --agent x").refused(6, "not-holder");
    }
    ctl!(b, "check {fence}").ok();
    ctl!(b, "check {}", fence + 1).refused(4, "stale-fence");
    assert_eq!(length(&ctl!(a, "leases --mine --agent y").ok()["leases"]), 0);
    assert_eq!(ctl!(a, "done").env("HARNESS_FENCE", fence.to_string()).env("HARNESS_AGENT", "x").ok()["state"], "done");
    ctl!(b, "claim task").refused(3, "closed");
}

#[test]
fn check_asks_whether_a_fence_covers_things_and_extend_adds_them() {
    let (node, repo, other) = (Node::started("a"), Repo::new(), Repo::new());
    let here = |line: String| ctl!(node, "{line} --agent x").at(&repo);
    let fence = here("claim task --create --path 'src/*.rs' --path docs".into()).fence();
    for covered in ["--path src/app.rs --path SRC/new.rs", "--path docs/a/b.md", "--path 'docs/*.md' --item task"] {
        here(format!("check {fence} {covered}")).ok();
    }
    for uncovered in ["--path src", "--path README.md", "--item other", "--resource db"] {
        here(format!("check {fence} {uncovered}")).refused(1, "not-covered");
    }
    here(format!("check {fence} --path docs")).at(&other).refused(1, "not-covered");

    ctl!(node, "lock --path busy").at(&repo).ok();
    here(format!("extend {fence} --path README.md --path busy/x")).refused(3, "held");
    here(format!("check {fence} --path README.md")).refused(1, "not-covered");
    here(format!("extend {fence} --path x")).at(&other).refused(2, "invalid-request");
    assert_eq!(here(format!("extend {fence} --path README.md --path src --resource db")).fence(), fence);
    here(format!("check {fence} --path README.md --path src --resource db")).ok();
    ctl!(node, "lock --resource db").refused(3, "held");
}

#[test]
fn a_handoff_moves_nothing_until_it_is_accepted() {
    let a = Node::started("a");
    let old = ctl!(a, "claim task --create --resource db --agent author").fence();
    let b = Node::started("b").join(&a, "");
    ctl!(b, "accept {old} --agent reviewer").refused(6, "denied");
    ctl!(a, "handoff {old} --to reviewer@nowhere --agent author").refused(2, "not-found");
    assert_eq!(ctl!(a, "handoff {old} --to reviewer@b --note 'tests pass' --agent author").ok()["holder"], "author@a");
    ctl!(a, "accept {old} --agent reviewer").refused(6, "denied");
    ctl!(a, "check {old}").ok();

    let new = ctl!(b, "accept {old} --agent reviewer").ok();
    assert!(new["fence"].as_u64() > Some(old));
    assert_eq!(
        [&new["holder"], &new["resources"], &new["history"][0]["note"]],
        [&json!("reviewer@b"), &json!(["db"]), &json!("tests pass")]
    );
    let refusal = ctl!(a, "done {old} --agent author").refused(4, "stale-fence");
    assert_eq!(refusal["ended"], "handed-off");
    assert!(text(&refusal["message"]).contains("handed-off to reviewer@b"), "{refusal}");
}

#[test]
fn a_steal_needs_a_reason_and_keeps_it() {
    let node = Node::started("a");
    let old = ctl!(node, "claim task --create --agent stuck").fence();
    ctl!(node, "steal {old}").refused(2, "invalid-request");
    ctl!(node, "steal {old} --reason ' '").refused(2, "invalid-request");
    assert!(ctl!(node, "steal {old} --reason 'no sign of life' --agent lead").fence() > old);
    assert!(
        text(&ctl!(node, "renew {old} --agent stuck").refused(4, "stale-fence")["message"])
            .contains("stolen by lead@a (no sign of life)")
    );
    assert_eq!(
        (&node.item("task")["history"][0]["note"], &node.item("task")["failures"]),
        (&json!("no sign of life"), &json!(0))
    );
    ctl!(node, "steal {old} --reason again").refused(4, "stale-fence");
}

#[test]
fn a_pid_keeps_its_lease_across_a_restart_and_releases_it_by_ending() {
    let mut node = Node::started("a");
    let agent = idle_process();
    let brief = ctl!(node, "claim brief --create --ttl 1s --pid {}", agent.pid()).fence();
    ctl!(node, "claim long --create --ttl 1h --pid {}", agent.pid()).ok();
    node.kill();
    node.start();
    throughout_ttls(&node, 3, "1s", || drop(ctl!(node, "check {brief}").ok()));
    assert!(node.leases()[0]["quietMs"].as_u64() >= Some(3000), "the daemon's renewals are not the holder speaking");
    assert_eq!(ctl!(node, "renew {brief}").ok()["quietMs"], 0);

    // Not collected, so it stays a zombie.
    agent.signal(Signal::SIGKILL);
    assert_eq!(column(&node.await_state("long", "ready")["history"], "outcome"), json!(["abandoned"]));
    ctl!(node, "check {brief}").refused(4, "stale-fence");
}

#[test]
fn a_frozen_holder_cannot_touch_its_successors_lease() {
    let node = Node::started("a");
    let frozen = idle_process();
    let old = ctl!(node, "claim task --create --agent same --ttl 500ms --pid {}", frozen.pid()).fence();
    frozen.signal(Signal::SIGSTOP);
    let new = ctl!(node, "claim task --agent same --wait 30s").fence();
    frozen.signal(Signal::SIGCONT);

    for verb in ["renew", "release", "done", "fail", "check"] {
        ctl!(node, "{verb} {old} --agent same").refused(4, "stale-fence");
    }
    ctl!(node, "done --item task --agent same")
        .env("HARNESS_FENCE", old.to_string())
        .env("HARNESS_ITEM", "task")
        .refused(4, "stale-fence");
    drop(frozen);
    assert_eq!(ctl!(node, "check {new} --item task").ok()["holder"], "same@a");
}

#[test]
fn an_idle_space_writes_nothing() {
    let (node, clock) = (Node::started("a"), Node::started("clock"));
    ctl!(node, "release {}", ctl!(node, "lock --resource r").fence()).ok();
    let applied = node.status()["space"]["applied"].clone();
    throughout_ttls(&clock, 1, "2500ms", || assert_eq!(node.status()["space"]["applied"], applied));
}
