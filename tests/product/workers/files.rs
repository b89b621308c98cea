//! Attempts that find, midway, that they need a file which another holds.

use serde_json::json;

use super::{AWAIT_GO, all, team};
use crate::support::{Node, Repo, column, text, wait_until};

#[test]
fn five_items_that_need_one_file_take_turns_and_none_fails_for_it() {
    let (node, team) = team();
    team.push("lock", "");
    // Three wait for it, and two give up when they are refused.
    for (id, wait) in [("a", "--wait 1m"), ("b", "--wait 1m"), ("c", "--wait 1m"), ("d", ""), ("e", "")] {
        let all_have_begun =
            r#"touch "$OUT/began-$HARNESS_ITEM"; until [ $(ls "$OUT" | grep -c began) = 5 ]; do sleep 0.05; done"#;
        team.add(
            &node,
            id,
            "",
            &format!("echo {id} > {id}; {all_have_begun}; harnessctl extend --path lock {wait}; echo {id} >> lock"),
        );
    }
    let finished = team.worker(&node, "--drain --jobs 5").finish();
    let lock = team.server("show main:lock");
    let mut lines: Vec<_> = lock.lines().collect();
    lines.sort();
    assert_eq!(lines, ["a", "b", "c", "d", "e"], "{finished:?}");
    assert_eq!(all(&node, "failures"), vec![json!(0); 5]);
    for id in ["a", "b", "c"] {
        assert_eq!(column(&node.item(id)["history"], "outcome"), json!(["done"]), "{id} conflicted");
    }
}

#[test]
fn an_attempt_that_a_guard_stops_waits_for_the_file_uncounted_and_goes_on_from_its_work() {
    let (node, team) = team();
    let fence = team.ctl(&node, "lock --path held --agent person").fence();
    let edit = r#"echo "{\"hook_event_name\": \"PreToolUse\", \"tool_name\": \"Write\", \"tool_input\": {\"file_path\": \"held\"}}""#;
    team.add(
        &node,
        "x",
        "--max-attempts 1",
        &format!("echo 1 >> log; if {edit} | harnessctl hook | grep deny; then exit 1; fi; echo x > held"),
    );
    let working = team.worker(&node, "--drain").spawn();
    let item = node.await_state("x", "waiting");
    assert_eq!((&item["failures"], &item["paths"]), (&json!(0), &json!(["held"])));
    assert!(text(&item["history"][0]["note"]).contains("needed held"));
    ctl!(node, "release {fence} --agent person").ok();
    assert_eq!(working.finish().status, 0);
    assert_eq!([team.server("show main:log"), team.server("show main:held")], ["1\n1", "x"]);
}

#[test]
fn of_leases_that_wait_for_each_other_the_youngest_is_told_at_once() {
    let node = Node::started("a");
    let repo = Repo::new();
    let at = |line: String| node.ctl(&line).at(&repo);
    for first_to_wait in [0, 2] {
        let names = ["x", "y", "z"];
        let fences = names.map(|name| at(format!("lock --path {name} --agent {name}")).fence());
        let mut waits = [first_to_wait, 1, 2 - first_to_wait].map(|one| {
            let line =
                format!("extend {} --path {} --wait 1m --agent {}", fences[one], names[(one + 1) % 3], names[one]);
            let mut waiting = at(line).for_people().spawn();
            wait_until("it waits", || waiting.stderr().contains("waiting") || waiting.has_ended());
            (one, waiting)
        });
        waits.sort_by_key(|(one, _)| *one);
        let [(_, oldest), (_, middle), (_, youngest)] = waits;
        let refused = youngest.finish();
        assert!(refused.status == 3 && refused.stderr.contains("is waiting in turn"), "{refused:?}");
        at(format!("release {} --agent z", fences[2])).ok();
        assert!(middle.finish().printed().contains("y, z"));
        at(format!("release {} --agent y", fences[1])).ok();
        oldest.finish().printed();
        assert_eq!(at(format!("check {} --path y", fences[0])).fence(), fences[0]);
        at(format!("extend {} --path w --wait 1s --agent y", fences[0])).refused(6, "not-holder");
        at(format!("release {} --agent x", fences[0])).ok();
    }
}

#[test]
fn under_a_worker_the_loser_of_a_deadlock_runs_again_with_both_paths() {
    let (node, team) = team();
    for (own, other) in [("x", "y"), ("y", "x")] {
        let extend = format!(r#"harnessctl extend --path {other} --wait 1m --json >> "$OUT/answers""#);
        team.add(
            &node,
            own,
            &format!("--path {own} --max-attempts 1"),
            &format!("{AWAIT_GO}; {extend}; echo {own} >> x; echo {own} >> y"),
        );
    }
    let working = team.worker(&node, "--drain --jobs 2").spawn();
    node.await_state("y", "claimed");
    team.touch("go");
    assert_eq!(working.finish().status, 0);
    assert_eq!(team.read("answers").matches(r#""code":"deadlock""#).count(), 1);
    assert_eq!((team.landed(), team.server("show main:y")), (vec!["x".to_owned(), "y".into()], "x\ny".into()));
    assert_eq!(node.item("y")["paths"], json!(["x", "y"]));
}
