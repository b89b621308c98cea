//! A failure counts against an item only if it is the item's.

use serde_json::json;

use super::{add_many, all, await_worker, gap, runs, team, touch, worker};
use crate::support::{Node, column, length, text, wait_until};

#[test]
fn a_command_that_fails_at_every_item_parks_none_and_all_finish_once_it_works() {
    let node = Node::started("a");
    add_many(&node, 50);
    let working = worker(&node, "--drain --jobs 4", r#"[ -e "$OUT/fixed" ]"#).spawn();
    assert!(text(&await_worker(&node, "backing-off")["message"]).contains("changed nothing"));
    let before = runs(&node).len();
    wait_until("it has probed", || runs(&node).len() > before.max(6));
    wait_until("the failures are taken back", || all(&node, "failures").iter().all(|failures| *failures == 0));
    let tried = runs(&node);
    assert!(tried.iter().all(|item| tried.iter().filter(|other| *other == item).count() == 1), "{tried:?}");
    assert_eq!(node.item(&tried[0])["history"][0]["excused"], true);

    touch(&node, "fixed");
    ctl!(node, "resume").ok();
    let finished = working.finish();
    assert!(finished.status == 0 && finished.stderr.contains("50 succeeded"), "{finished:?}");
    assert_eq!(all(&node, "state"), vec![json!("done"); 50]);
    assert!(runs(&node).len() <= 50 + 12, "{:?}", runs(&node));
}

#[test]
fn exit_75_counts_nothing_and_other_machines_go_on() {
    let a = Node::started("a");
    let b = Node::started("b").join(&a, "");
    add_many(&a, 3);
    let _limited = worker(&a, "--max-runs 1", "exit 75").spawn();
    let status = await_worker(&a, "backing-off");
    assert!(status["runs"] == 0 && status["resumesAt"].is_string(), "{status}");
    assert_eq!(a.item("i0")["history"][0]["outcome"], "released");
    assert_eq!(worker(&b, "--drain", "true").finish().status, 0);
    assert_eq!((all(&a, "state"), all(&a, "failures")), (vec![json!("done"); 3], vec![json!(0); 3]));
}

#[test]
fn hopeless_items_still_park_and_an_explicit_fail_always_counts() {
    let node = Node::started("a");
    for id in ["bad-1", "bad-2", "bad-3", "good"] {
        ctl!(node, "work add {id} --id {id} --max-attempts 1").ok();
    }
    assert_eq!(worker(&node, "--drain", r#"[ "$HARNESS_ITEM" = good ]"#).finish().status, 0);
    assert_eq!(all(&node, "state"), ["parked", "parked", "parked", "done"]);
    assert_eq!(column(&node.item("bad-1")["history"], "excused"), json!([true, null]));

    ctl!(node, "work reopen --state parked").ok();
    assert_eq!(worker(&node, "--drain", "harnessctl fail --note no").finish().status, 0);
    assert_eq!(all(&node, "state"), ["parked", "parked", "parked", "done"]);
    assert_eq!(length(&node.item("bad-3")["history"]), 3);
}

#[test]
fn an_item_that_is_given_back_rests_ever_longer_but_not_for_a_plain_claim_or_after_resume() {
    let node = Node::started("a");
    node.add(&["restless", "other"]);
    let _working = worker(&node, "", r#"[ "$HARNESS_ITEM" = other ] || harnessctl release"#).spawn();
    let history = || node.item("restless")["history"].take();
    wait_until("it has come back three times", || length(&history()) >= 3);
    assert_eq!(runs(&node)[..3], ["restless", "other", "restless"]);
    let attempts = history();
    assert!(gap(&attempts[0], &attempts[1]) >= 2000 && gap(&attempts[1], &attempts[2]) >= 4000, "{attempts}");

    let fence = ctl!(node, "claim --wait 30s").fence();
    ctl!(node, "release {fence}").ok();
    // Without `resume`, the next three would take at least 56 seconds.
    for runs_before in runs(&node).len()..runs(&node).len() + 3 {
        wait_until("it has run again", || {
            ctl!(node, "resume").ok()["paused"] == false && runs(&node).len() > runs_before
        });
    }
    assert_eq!(node.item("restless")["failures"], 0);
}

#[test]
fn the_workers_own_log_in_the_repository_is_no_change_of_a_jobs() {
    let (node, team) = team();
    add_many(&node, 8);
    let line =
        "exec harnessctl worker --in-place --max-runs 3 -- sh -c 'echo limited; sleep 0.3; exit 1' > nohup.out 2>&1";
    node.sh(&team.repo, line).finish().printed();
    assert_eq!(all(&node, "failures"), vec![json!(0); 8]);
}

#[test]
fn the_end_of_the_output_is_kept_for_a_failure_that_exits_with_0_and_not_for_a_success() {
    let node = Node::started("a");
    node.add(&["bad", "good"]);
    worker(&node, "--max-runs 2", r#"echo boom; [ "$HARNESS_ITEM" = good ] || harnessctl fail >/dev/null"#).finish();
    assert_eq!(["bad", "good"].map(|id| node.item(id)["history"][0]["output"].clone()), [json!("boom"), json!(null)]);
}
