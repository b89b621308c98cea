//! `worker --route`.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::rows::{HARD, PRICES, row, train};
use crate::support::{Node, Repo, column, length, wait_until};

fn priced() -> Node {
    Node::new("a").with_config(PRICES).running()
}

/// Oldest first: each decision's model, and its outcome's quality and cost.
fn outcomes(node: &Node) -> Value {
    let logged = ctl!(node, "route decisions").ok()["decisions"].clone();
    let brief = |one: &Value| json!([one["model"], one["outcome"]["quality"], one["outcome"]["costUsd"]]);
    logged.as_array().unwrap().iter().rev().map(brief).collect()
}

#[test]
fn a_failed_attempt_moves_up_and_each_is_recorded() {
    let node = priced();
    node.add(&["small", "medium", "large"]);
    let script = "echo 0.25 > $HARNESS_COST_FILE; test $HARNESS_MODEL = $HARNESS_ITEM";
    let ran = ctl!(node, "worker --route --bar 0 --drain -- sh -c '{script}'").finish().lines();
    let tried = ran.as_array().unwrap().iter().filter(|run| run["item"] == "large").map(|run| &run["model"]);
    assert_eq!(tried.collect::<Vec<_>>(), ["small", "medium", "large"]);
    assert_eq!(column(&ctl!(node, "work list").ok()["items"], "state"), json!(["done", "done", "done"]));
    let expected =
        ran.as_array().unwrap().iter().map(|run| json!([run["model"], f64::from(run["exitCode"] == 0), 0.25]));
    assert_eq!(outcomes(&node), expected.collect::<Value>());
    let last = ctl!(node, "route decisions").ok()["decisions"][0].clone();
    assert!(last["decision"] == ran[5]["decision"] && last["outcome"]["latencyMs"].is_number(), "{last}");
}

#[test]
fn another_node_goes_on_from_a_failure_and_the_last_attempt_gets_the_best_model() {
    let first = priced();
    let second = Node::new("b").with_config(PRICES).running().join(&first, "");
    ctl!(first, "work add task --id task --max-attempts 2").ok();
    assert_eq!(ctl!(first, "run --next -- false").finish().status, 1);
    let ran = ctl!(second, "worker --route --bar 0 --drain -- sh -c 'echo lots > $HARNESS_COST_FILE'").finish();
    assert!(ran.ok()["state"] == "done" && ran.stderr.contains("\"lots\" is not a number"), "{ran:?}");
    assert_eq!(outcomes(&second), json!([["large", 1.0, null]]));
}

#[test]
fn a_trained_router_reads_the_item_and_the_bar_is_the_workers() {
    let node = Node::started("a");
    train(&node, "", (0..40).map(row));
    for (flags, model) in [("", "large"), ("--bar 0", "small")] {
        ctl!(node, "work add unit7 --body '{HARD}'").ok();
        assert_eq!(ctl!(node, "worker --route {flags} --drain -- true").ok()["model"], model);
    }
    assert_eq!(ctl!(node, "worker --bar 0 --drain -- true").finish().status, 2);
    ctl!(node, "worker --route --method rule --bar 0 --drain -- true").refused(2, "invalid-request");
}

#[test]
fn a_missing_check_is_a_failure_and_a_stopped_attempt_is_no_outcome() {
    let (node, repo) = (priced(), Repo::enrolled("[profiles.test]\ncommand = ['true']\n"));
    ctl!(node, "work add task --id task --require test").at(&repo).ok();
    let script = "test $HARNESS_MODEL = small || $CTL run --profile test";
    ctl!(node, "worker --route --drain --in-place -- sh -c '{script}'").at(&repo).finish().printed();
    node.add(&["slow"]);
    let worker = ctl!(node, "worker --route -- sh -c 'touch started; exec sleep 600'").spawn();
    wait_until("the command runs", || node.dir().join("started").exists());
    worker.signal(Signal::SIGTERM);
    worker.finish();
    assert_eq!(outcomes(&node), json!([["small", 0.0, null], ["medium", 1.0, null], ["large", null, null]]));
}

#[test]
fn untrained_it_starts_cheap_only_where_a_check_and_another_attempt_stand_behind() {
    let (node, repo) = (priced(), Repo::enrolled("[profiles.test]\ncommand = ['sh', '-c', '! git grep -q ^small']\n"));
    let work = |flags: &str| {
        let earlier = length(&outcomes(&node));
        let ran =
            ctl!(node, "worker --route --drain {flags} -- sh -c 'echo $HARNESS_MODEL > model'").at(&repo).finish();
        assert!(flags.contains("rule") || ran.stderr.contains("untrained"), "{ran:?}");
        outcomes(&node).as_array().unwrap()[earlier..].iter().map(|outcome| outcome[0].clone()).collect::<Value>()
    };
    ctl!(node, "work add checked").at(&repo).ok();
    assert_eq!(work(""), json!(["small", "medium"]));
    ctl!(node, "work add once --max-attempts 1").at(&repo).ok();
    assert_eq!(work(""), json!(["large"]));
    // In place nothing lands, so the project's checks don't run.
    ctl!(node, "work add unchecked").at(&repo).ok();
    assert_eq!(work("--in-place"), json!(["large"]));
    ctl!(node, "work add 'Fix a typo'").at(&repo).ok();
    assert_eq!(work("--in-place --method rule"), json!(["small"]));
}
