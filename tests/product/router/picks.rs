//! Picks, outcomes and the report.

use std::collections::BTreeSet;

use serde_json::json;

use super::rows::{EASY, HARD, PRICES, assert_near, row, train};
use crate::support::{Api, Mcp, Node, column, length, text};

#[test]
fn the_rule_answers_when_it_is_asked_for() {
    let (plain, priced) = (Node::started("a"), Node::new("b").with_config(PRICES).running());
    let prompts = [
        "Fix a typo",
        "Refactor the settings page of the app so that it loads its rows lazily",
        "Debug the race and deadlock in consensus",
    ];
    for (node, tiers) in [(&plain, ["haiku", "sonnet", "opus"]), (&priced, ["small", "medium", "large"])] {
        for (tier, prompt) in prompts.into_iter().enumerate() {
            let picked = ctl!(node, "route pick - --method rule").input(prompt).ok();
            let found = json!([picked["model"], picked["routedBy"], picked["escalation"], picked["degraded"]]);
            assert_eq!(found, json!([tiers[tier], "rule", tiers[tier + 1..], null]), "{prompt}");
        }
    }
    ctl!(plain, "route pick hello --method rule --bar 0.9").refused(2, "invalid-request");
    train(&priced, "", (0..40).map(row));
    let picked =
        Mcp::open(ctl!(priced, "mcp --tools all")).ok("route_pick", json!({"prompt": prompts[1], "method": "rule"}));
    assert_eq!(json!([picked["model"], picked["routedBy"]]), json!(["medium", "rule"]));
    // Three tokens in, and a thousand out.
    let predicted = ctl!(plain, "route pick 'Fix a typo'").ok()["predictions"]["opus"].clone();
    assert_eq!(predicted, json!({"quality": null, "costUsd": 0.025015}));
}

#[test]
fn a_pick_is_the_cheapest_that_meets_the_bar_or_else_the_best() {
    let node = Node::new("a").with_config("router.bar = 0.4").running();
    let graded = |index: usize| {
        let models = [("small", 0.5, 1), ("dud", 0.3, 2), ("medium", 0.7, 3), ("large", 0.9, 10)];
        let mut row = row(index);
        row["outcomes"] =
            models.into_iter().map(|(name, q, cost)| (name, json!({"quality": q, "cost_usd": cost}))).collect();
        row
    };
    train(&node, "", (0..40).map(graded));
    for (flags, model, met_bar, escalation) in [
        ("", "small", json!(true), json!(["medium", "large"])),
        ("--bar 0.6", "medium", json!(true), json!(["large"])),
        ("--bar 0.99", "large", json!(false), json!([])),
        ("--cost-weight 0.5", "medium", json!(null), json!(["large"])),
        ("--task t --failures 1", "medium", json!(true), json!(["large"])),
        ("--task t --failures 9", "large", json!(true), json!([])),
    ] {
        let picked = ctl!(node, "route pick 'some work' {flags}").ok();
        assert_eq!(
            json!([picked["model"], picked["metBar"], picked["escalation"]]),
            json!([model, met_bar, escalation]),
            "{flags}"
        );
        assert_eq!(picked["routedBy"], if flags.contains("failures") { "escalation" } else { "mixing" });
        assert_near(&picked["predictions"]["dud"]["quality"], 0.3, 0.02);
    }
    let shown = ctl!(node, "route pick 'some work' --bar 1").for_people().finish().printed();
    assert!(
        shown.starts_with("large by mixing - not predicted to meet the bar") && shown.contains("$10.00"),
        "{shown}"
    );
}

#[test]
fn a_retry_follows_the_order_that_its_task_was_given_though_its_prompt_has_changed() {
    let mut node = Node::started("a");
    assert_eq!(ctl!(node, "route pick 'Fix a typo' --task t").ok()["escalation"], json!(["sonnet", "opus"]));
    node.kill();
    node.start();
    let retry =
        |task| ctl!(node, "route pick 'Debug the race and deadlock' --task {task} --failures 1 --method rule").ok();
    assert_eq!(json!([retry("t")["model"], retry("other")["model"]]), json!(["sonnet", "opus"]));
}

#[test]
fn decisions_outcomes_and_routers_outlast_a_kill_and_no_prompt_is_stored() {
    let mut node = Node::started("a");
    train(&node, "", (0..40).map(row));
    let pick = |node: &Node, flags: &str| ctl!(node, "route pick '{EASY} zanzibar' {flags}");
    let picks = ["--request-id once", "", ""].map(|flags| pick(&node, flags).ok());
    let ids = picks.each_ref().map(|picked| text(&picked["decision"]));
    assert_eq!(BTreeSet::from(ids.clone()).len(), 3);
    let outcome = "--quality 1 --cost-usd 0.02 --latency-ms 700";
    ctl!(node, "route outcome {:.12} {outcome}", ids[1]).ok();
    let before = ["status", "decisions", "report"].map(|line| ctl!(node, "route {line}").ok());

    node.kill();
    assert_eq!(node.sh(&node.home, "grep -rq zanzibar .").finish().status, 1);
    node.start();
    assert_eq!(["status", "decisions", "report"].map(|line| ctl!(node, "route {line}").ok()), before);
    assert_eq!(pick(&node, "--request-id once").ok(), picks[0]);
    pick(&node, "--request-id once --bar 0.1").refused(2, "request-id-reused");
    assert_eq!(pick(&node, "").ok()["predictions"], picks[0]["predictions"]);
    ctl!(node, "route outcome {} {outcome}", ids[1]).ok();
    ctl!(node, "route outcome {} --quality 0", ids[1]).refused(3, "already-exists");
    ctl!(node, "route outcome {} --quality 0", ids[2]).ok();

    let first = ctl!(node, "route decisions --limit 2").ok();
    let rest = ctl!(node, "route decisions --cursor {}", first["next"]).ok();
    assert_eq!(column(&rest["decisions"], "decision"), json!([ids[1], ids[0]]));
    let logged = &rest["decisions"][0];
    assert_eq!(logged["outcome"], json!({"quality": 1.0, "costUsd": 0.02, "latencyMs": 700.0}));
    assert_eq!(json!([logged["probability"], logged["armProbability"], rest["next"]]), json!([1.0, 1.0, null]));
}

#[test]
fn the_report_counts_what_was_spent_and_charges_a_retry_against_the_savings() {
    let node = Node::new("a").with_config(PRICES).running();
    assert_eq!(ctl!(node, "route report").for_people().finish().printed(), "no decisions");
    for (flags, outcome) in
        [("", "1 --cost-usd 1"), ("", "0 --cost-usd 2"), ("--failures 1", "1 --cost-usd 8"), ("", "1")]
    {
        let decision = text(&ctl!(node, "route pick 'Fix a typo' --bar 0 {flags}").ok()["decision"]);
        ctl!(node, "route outcome {decision} --quality {outcome}").ok();
    }
    ctl!(node, "route pick 'Fix a typo'").ok();
    let report = ctl!(node, "route report --since 1h").ok();
    assert_eq!(json!([report["decisions"], report["outcomes"], report["unpriced"]]), json!([5, 4, 1]));
    // `large` costs ten times as much, so the two tasks would have cost 30.
    for (field, expected) in [("spentUsd", 11.0), ("savedUsd", 19.0), ("meanQuality", 0.75)] {
        assert_near(&report[field], expected, 1e-9);
    }
    assert_near(&report["models"]["medium"]["savedUsd"], -8.0, 1e-9);
    assert!(length(&report["days"]) > 0);
    let shown = ctl!(node, "route report").for_people().finish().printed();
    assert!(shown.starts_with("spent $11.00 and saved about $19.00") && shown.contains("for 2 picks"), "{shown}");
    assert_eq!(Api::connect(&node).ok("x", "route/report", &json!({"since": "2200-01-01T00:00:00Z"}))["decisions"], 0);
}

#[test]
fn an_agent_picks_reports_and_escalates_through_mcp() {
    let node = Node::started("a");
    train(&node, "", (0..40).map(row));
    let mut agent = Mcp::open(ctl!(node, "mcp --tools all"));
    assert_eq!(agent.ok("route_pick", json!({"prompt": format!("{HARD} unit7")}))["model"], "large");
    let mut ask = json!({"prompt": format!("{EASY} unit8"), "bar": 0.6, "task": "t"});
    let picked = agent.ok("route_pick", ask.clone());
    assert_eq!(json!([picked["model"], picked["routedBy"], picked["degraded"]]), json!(["small", "blend", null]));
    agent.refused("route_outcome", json!({"decision": picked["decision"], "quality": 7}), "invalid-request");
    agent.refused("route_pick", json!({"prompt": " "}), "invalid-request");
    agent.ok("route_outcome", json!({"decision": picked["decision"], "quality": 0, "costUsd": 0.25, "latencyMs": 9}));
    ask["failures"] = 1.into();
    assert_eq!(agent.ok("route_pick", ask)["model"], "large");
    let report = agent.ok("route_report", json!({"days": 1}));
    assert_eq!(json!([report["total"]["spentUsd"], report["gate"]["verdict"]]), json!([0.25, "insufficient-evidence"]));
}
