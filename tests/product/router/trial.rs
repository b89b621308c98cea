//! The challenger, its shadow, the gate, promotion and rollback.

use serde_json::{Value, json};

use super::rows::{assert_near, predict, prompt, serve, train};
use crate::support::{Api, Node, column, text};

/// How many tenths of its attempts succeed, its cost and its latency.
type Truth = (usize, f64, f64);

const OLD: Truth = (6, 1.0, 1000.0);
const BETTER: Truth = (9, 0.9, 900.0);

/// A router that always picks `model`, and predicts that it is perfect and free.
fn train_for(node: &Node, model: &str) -> Value {
    train(
        node,
        "",
        (0..5).map(|row| json!({"prompt": prompt(row), "outcomes": {model: {"quality": 1, "cost_usd": 0}}})),
    )
}

fn challenged() -> Node {
    let node = Node::started("a");
    assert_eq!(
        [train_for(&node, "old"), train_for(&node, "new")].map(|one| one["role"].clone()),
        ["incumbent", "challenger"]
    );
    node
}

/// Returns how many went to `new`. Tasks are named, so each is dealt the same arm in every run.
fn traffic(node: &Node, picks: usize, new: Truth) -> usize {
    let (mut api, mut served) = (Api::connect(node), [0, 0]);
    for task in 0..picks {
        serve(&mut api, &json!({"prompt": "work", "task": task.to_string()}), |model| {
            let arm = usize::from(model == "new");
            let (tenths, cost, latency) = [OLD, new][arm];
            served[arm] += 1;
            [f64::from(served[arm] % 10 < tenths), cost, latency]
        });
    }
    served[1]
}

fn serving(node: &Node) -> String {
    text(&ctl!(node, "route pick work").ok()["model"])
}

#[test]
fn a_challenger_that_never_ran_is_logged_and_refused_whatever_it_predicts() {
    let alone = Node::started("a");
    assert_eq!(ctl!(alone, "route gate --strict").finish().status, 1);
    ctl!(alone, "route trial --share 0.1").refused(2, "not-found");

    let node = challenged();
    assert_eq!(traffic(&node, 40, BETTER), 0);
    assert_eq!(predict(&node, "--challenger", "work")["new"]["costUsd"], 0.0);
    let logged = ctl!(node, "route decisions --limit 1").ok()["decisions"][0].clone();
    assert_eq!(
        json!([logged["model"], logged["shadow"]["model"], logged["shadow"]["version"]]),
        json!(["old", "new", 2])
    );
    let gated = ctl!(node, "route gate").ok();
    assert_eq!(
        json!([gated["verdict"], gated["promotable"], gated["disagreements"]]),
        json!(["insufficient-evidence", false, 40])
    );
    assert!(text(&gated["reasons"][0]).contains("route trial --share"), "{gated}");
    assert_eq!(ctl!(node, "route gate --strict").finish().status, 1);
    ctl!(node, "grant add promote --to lead").ok();
    ctl!(node, "route promote --agent lead").refused(1, "gate-failed");
    ctl!(node, "route trial --share 0.9").refused(2, "invalid-request");
    assert_eq!(serving(&node), "old");
}

#[test]
fn the_challenger_gets_the_share_that_is_set_and_a_task_counts_once() {
    let node = challenged();
    ctl!(node, "route trial --share 0.2").ok();
    let served = traffic(&node, 150, BETTER);
    assert!((18..=42).contains(&served), "{served}");
    assert_eq!(traffic(&node, 150, BETTER), served);
    let quality = ctl!(node, "route gate").ok()["criteria"][0].clone();
    assert_eq!([&quality["incumbent"]["outcomes"], &quality["challenger"]["outcomes"]], [150 - served, served]);
    for logged in ctl!(node, "route decisions").ok()["decisions"].as_array().unwrap() {
        let (share, other) = if logged["arm"] == "challenger" { (0.2, "old") } else { (0.8, "new") };
        assert_near(&logged["armProbability"], share, 1e-9);
        assert_eq!(logged["shadow"]["model"], other);
    }
}

#[test]
fn the_gate_says_no_to_a_challenger_that_fails_one_criterion() {
    let node = challenged();
    ctl!(node, "grant add promote --to lead").ok();
    for (truth, verdicts) in [
        ((3, 0.9, 900.0), ["fail", "pass", "pass"]),
        ((9, 1.02, 900.0), ["pass", "fail", "pass"]),
        ((9, 0.9, 1060.0), ["pass", "pass", "fail"]),
    ] {
        ctl!(node, "route trial --share 0.5").ok();
        traffic(&node, 250, truth);
        let gated = ctl!(node, "route gate --strict").finish();
        assert_eq!((gated.status, column(&gated.json()["criteria"], "verdict")), (1, json!(verdicts)), "{gated:?}");
        assert!(ctl!(node, "route gate").for_people().finish().printed().starts_with("no - router"));
        ctl!(node, "route promote --agent lead").refused(1, "gate-failed");
        // No evidence carries over to the next challenger.
        train_for(&node, "new");
        assert_eq!(ctl!(node, "route gate").ok()["criteria"][0]["incumbent"]["outcomes"], 0);
    }
}

#[test]
fn equal_quality_at_half_the_cost_is_promoted_only_by_the_second_rule() {
    let node = challenged();
    ctl!(node, "route trial --share 0.5").ok();
    let mut api = Api::connect(&node);
    for task in 0..500 {
        let run = |model: &str| [1.0, if model == "new" { 0.5 } else { 1.0 }, 1000.0];
        serve(&mut api, &json!({"prompt": "work", "task": task.to_string()}), run);
    }
    ctl!(node, "grant add promote --to lead").ok();
    ctl!(node, "route promote --agent lead").refused(1, "gate-failed");
    ctl!(node, "route gate --rule cheaper --strict").ok();
    assert_eq!(ctl!(node, "route promote --rule cheaper --agent lead").ok()["to"], 2);
}

#[test]
fn promotion_needs_a_pass_and_a_grant_leaves_a_receipt_and_is_undone() {
    let mut node = challenged();
    ctl!(node, "route trial --share 0.5").ok();
    traffic(&node, 250, BETTER);
    node.kill();
    node.start();
    assert_eq!(ctl!(node, "route gate --strict").ok()["verdict"], "pass");
    let before = ctl!(node, "route status").ok();
    assert_eq!(json!([before["incumbent"]["version"], before["share"]]), json!([1, 0.5]));

    ctl!(node, "grant add promote --to lead").ok();
    ctl!(node, "route promote --agent other").refused(6, "denied");
    ctl!(node, "route rollback --agent lead").refused(2, "not-found");
    let promoted = ctl!(node, "route promote --agent lead --request-id once").ok();
    let receipt = ctl!(node, "receipts show {}", text(&promoted["receipt"])).ok()["receipt"].clone();
    let data = &receipt["report"]["data"];
    assert_eq!(
        json!([receipt["kind"], receipt["agent"], data["gate"]["verdict"]]),
        json!(["route-promote", "lead@a", "pass"])
    );
    assert_eq!(data["to"]["digest"], before["challenger"]["digest"]);
    node.kill();
    node.start();
    assert_eq!(serving(&node), "new");
    assert_eq!(ctl!(node, "route promote --agent lead --request-id once").ok(), promoted);
    ctl!(node, "route promote --agent lead").refused(2, "not-found");

    ctl!(node, "route rollback --agent other").refused(6, "denied");
    assert_eq!(ctl!(node, "route rollback --agent lead").ok()["to"], 1);
    ctl!(node, "route rollback --agent lead").refused(2, "not-found");
    assert_eq!(serving(&node), "old");
    // It is the challenger again, and must earn its place anew.
    ctl!(node, "route promote --agent lead").refused(1, "gate-failed");

    assert!(ctl!(node, "route rollback --to-rule --agent lead").ok()["to"].is_null());
    ctl!(node, "route rollback --to-untrained --agent lead").refused(2, "not-found");
    assert_eq!(serving(&node), "opus");
    let fresh = train_for(&node, "third");
    assert_eq!(json!([fresh["role"], fresh["version"]]), json!(["incumbent", 3]));
    let receipts = ctl!(node, "receipts list --limit 3").ok()["receipts"].clone();
    assert_eq!(column(&receipts, "kind"), json!(["route-rollback", "route-rollback", "route-promote"]));
    ctl!(node, "receipts verify").ok();
}
