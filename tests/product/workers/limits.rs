//! What stops an attempt, and what stops a worker.

use nix::sys::signal::Signal;
use serde_json::json;

use super::{AWAIT_GO, add_many, all, await_worker, runs, team, touch, worker};
use crate::support::team::{LANDS_ON_MAIN, Team};
use crate::support::{Node, column, text, wait_until};

#[test]
fn an_agent_that_hangs_or_never_ends_is_stopped_and_the_next_goes_on_from_its_work() {
    let node = Node::started("a");
    let team = Team::new(&format!("{LANDS_ON_MAIN}[work]\nsilence_limit = '2s'\ntime_limit = '1h'\n"));
    team.add(&node, "hangs", "", "[ ! -e half ] || exit 0; echo 1 > half; echo thinking; sleep 1000");
    // Each of these shows one sign of life, and so lasts until the time limit.
    for (id, sign) in
        [("prints", "echo ."), ("writes", "date +%N > file"), ("calls", "harnessctl work list >/dev/null")]
    {
        team.add(
            &node,
            id,
            "--max-attempts 1",
            &format!("echo 1 > {id}; trap 'exit 0' TERM; while true; do {sign}; sleep 0.1; done"),
        );
    }
    assert_eq!(team.worker(&node, "--drain --jobs 4 --time-limit 5s").finish().status, 0);
    let stopped = &node.item("hangs")["history"][0];
    assert!(stopped["outcome"] == "failed" && text(&stopped["note"]).contains("silence limit"), "{stopped}");
    assert_eq!((&stopped["output"], team.landed()), (&json!("thinking"), vec!["hangs".to_owned()]));
    for id in ["prints", "writes", "calls"] {
        let item = node.item(id);
        assert!(item["state"] == "parked" && text(&item["history"][0]["note"]).contains("time limit of 5s"), "{item}");
        assert_eq!(team.server(&format!("show {}:{id}", text(&item["history"][0]["commit"]))), "1");
    }
}

#[test]
fn a_check_that_never_ends_fails_at_the_time_limit() {
    let node = Node::started("a");
    let check = "[profiles.test]\ncommand = ['sh', '-c', '! ls slo? || sleep 1000']";
    let team = Team::new(&format!("{LANDS_ON_MAIN}[work]\ntime_limit = '2s'\n{check}"));
    team.add(&node, "x", "--max-attempts 1", "touch slow");
    assert_eq!(team.worker(&node, "--drain --time-limit 0").finish().status, 0);
    let item = node.item("x");
    assert!(item["history"][0]["note"].to_string().contains("the check test was stopped at its time limit"), "{item}");
}

#[test]
fn attempts_in_flight_count_towards_the_budget_and_an_agent_that_adds_items_spends_no_more() {
    let node = Node::started("a");
    add_many(&node, 8);
    let script = r#"echo 0.30 > "$HARNESS_COST_FILE"; harnessctl work add More >/dev/null"#;
    let finished = worker(&node, "--jobs 8 --budget-usd 1", script).finish();
    assert!(finished.status == 0 && finished.stderr.contains("limits: $1.00"), "{finished:?}");
    assert_eq!(column(&finished.lines(), "costUsd"), json!([0.3, 0.3, 0.3]));
    let report = ctl!(node, "report").ok();
    assert_eq!(
        (&report["costUsd"], &report["workers"][0]["reason"], &report["needsYou"]),
        (&json!(0.9), &json!("budget"), &json!([]))
    );

    assert_eq!(worker(&node, "--jobs 8 --max-runs 3", "true").finish().status, 0);
    assert_eq!((runs(&node).len(), &await_worker(&node, "stopped")["reason"]), (6, &json!("max-runs")));
    // A cost that is not known is not zero.
    let finished = worker(&node, "--budget-usd 4", r#"echo lots > "$HARNESS_COST_FILE""#).finish();
    assert!(finished.stderr.contains("not a number") && finished.stderr.contains("cost unknown"), "{finished:?}");
    let report = ctl!(node, "report").ok();
    assert_eq!((runs(&node).len(), &report["unpricedRuns"], &report["costUsd"]), (7, &json!(4), &json!(0.9)));
}

#[test]
fn at_its_time_a_worker_starts_no_more_and_lands_what_it_has() {
    let (node, team) = team();
    for id in ["first", "second"] {
        team.add(&node, id, "", &format!(r#"{AWAIT_GO}; echo 1 > {id}; echo '$1.25' > "$HARNESS_COST_FILE""#));
    }
    team.worker(&node, "--until 2020-01-01").refused(2, "invalid-request");
    let working = team.worker(&node, "--until 6s").spawn();
    node.await_state("first", "claimed");
    assert_eq!(await_worker(&node, "finishing")["reason"], "until");
    team.touch("go");
    assert_eq!(working.finish().status, 0);
    assert_eq!(all(&node, "state"), ["ready", "done"]);
    assert_eq!(team.ctl(&node, "report").ok()["landed"][0]["costUsd"], 1.25);
    let screen = team.ctl(&node, "report").for_people().finish().printed();
    assert!(screen.contains("$1.25") && screen.contains("it was to work until"), "{screen}");
}

#[test]
fn one_interrupt_lets_attempts_finish_and_a_second_stops_them_and_saves_their_work() {
    let (node, team) = team();
    team.add(&node, "quick", "", &format!("{AWAIT_GO}; echo 1 > quick"));
    team.add(&node, "slow", "", r#"echo 1 > half; touch "$OUT/began"; sleep 1000"#);
    team.add(&node, "never", "", "true");
    let working = team.worker(&node, "--jobs 2").spawn();
    wait_until("both run", || team.out.join("began").exists());
    working.signal(Signal::SIGINT);
    await_worker(&node, "finishing");
    team.touch("go");
    node.await_state("quick", "done");
    assert_eq!(node.item("slow")["state"], "claimed");
    working.signal(Signal::SIGINT);
    assert_eq!(working.finish().status, 0);
    let slow = node.item("slow");
    assert_eq!(
        (&slow["state"], &slow["failures"], &slow["history"][0]["files"]),
        (&json!("ready"), &json!(0), &json!(["half"]))
    );
    assert_eq!(node.item("never")["attempts"], 0);
}

#[test]
fn a_pause_holds_the_workers_of_every_node_and_an_attempt_cannot_end_it() {
    let a = Node::started("a");
    let b = Node::started("b").join(&a, "");
    let guest = Node::started("guest").join(&a, "--role guest");
    a.add(&["first", "second", "by-hand"]);
    let script = format!(r#"{AWAIT_GO}; for verb in resume pause; do harnessctl $verb; [ $? = 6 ] || exit 1; done"#);
    let working = worker(&b, "--drain", &script).spawn();
    a.await_state("first", "claimed");
    ctl!(guest, "pause").refused(6, "denied");
    ctl!(a, "pause --note 'Cutting the release'").ok();
    touch(&b, "go");
    a.await_state("first", "done");
    await_worker(&a, "paused");
    assert_eq!(ctl!(b, "report").ok()["paused"]["note"], "Cutting the release");
    assert!(text(&ctl!(a, "run --next -- true").refused(123, "nothing-ready")["message"]).contains("paused"));
    let fence = ctl!(a, "claim by-hand").fence();
    ctl!(a, "done {fence}").ok();
    assert_eq!(runs(&b), ["first"]);
    ctl!(a, "resume").ok();
    assert_eq!((working.finish().status, &a.item("second")["state"]), (0, &json!("done")));
}

#[test]
fn a_drain_stays_for_what_can_become_ready_without_a_person_and_for_nothing_else() {
    let a = Node::started("a");
    let b = Node::started("b").join(&a, "");
    for line in [
        "--id elsewhere --label theirs",
        "--id then --label theirs --after elsewhere",
        "--id ours --label ours --after then",
        "--id nobodys --label nobodys",
        "--id stuck --label ours --after nobodys",
        "--id next-year --label ours --not-before 365d",
        "--id first --label ours",
    ] {
        ctl!(a, "work add Item {line}").ok();
    }
    let _theirs = worker(&b, "--label theirs", AWAIT_GO).spawn();
    await_worker(&a, "running");
    let mut draining = worker(&a, "--label ours --drain", "true").for_people().spawn();
    a.await_state("first", "done");
    ctl!(a, "work add Item --id soon --label ours --not-before 2s").ok();
    a.await_state("soon", "done");
    assert!(!draining.has_ended());
    touch(&b, "go");
    assert!(draining.finish().printed().contains("3 runs, 3 succeeded"));
    assert_eq!(runs(&a), ["first", "soon", "ours"]);
}

#[test]
fn a_drain_stays_for_a_worker_that_is_backing_off_and_for_a_lease_that_runs_out() {
    let node = Node::started("a");
    for line in ["--id theirs --label theirs", "--id ours --label ours --after theirs", "--id held --label brief"] {
        ctl!(node, "work add Item {line}").ok();
    }
    let _theirs = worker(&node, "--label theirs", r#"[ -e "$OUT/go" ] || exit 75"#).spawn();
    await_worker(&node, "backing-off");
    let draining = worker(&node, "--label ours --drain", "true").spawn();
    ctl!(node, "claim held --ttl 2s").ok();
    assert_eq!(
        (worker(&node, "--label brief --drain", "true").finish().status, &node.item("held")["state"]),
        (0, &json!("done"))
    );
    touch(&node, "go");
    ctl!(node, "resume").ok();
    assert_eq!((draining.finish().status, &node.item("ours")["state"]), (0, &json!("done")));
}

#[test]
fn a_worker_that_dies_needs_a_person_until_it_is_started_again() {
    let node = Node::started("a");
    ctl!(node, "space create night").ok();
    let working = worker(&node, "", "true").spawn();
    await_worker(&node, "running");
    working.signal(Signal::SIGKILL);
    assert_eq!(await_worker(&node, "stopped")["reason"], "died");
    assert_eq!(column(&ctl!(node, "report").ok()["needsYou"], "kind"), json!(["worker-stopped"]));
    assert_eq!(worker(&node, "--drain", "true").finish().status, 0);
    let report = ctl!(node, "report").ok();
    assert_eq!((column(&report["workers"], "reason"), &report["needsYou"]), (json!(["drained"]), &json!([])));
}

/// The real hosts are too slow for these, so this stand-in runs `script` and prints what Claude Code would. Returns a PATH with it.
fn fake_claude(node: &Node, team: &Team, script: &str) -> String {
    let result = r#"printf '{"type": "result", "is_error": false, "total_cost_usd": %s}\n' "$cost""#;
    std::fs::write(team.out.join("claude"), format!("#!/bin/sh\n{script}\n{result}\n")).unwrap();
    node.sh(&team.out, "chmod +x claude").finish().printed();
    format!("{}:{}", team.out.display(), std::env::var("PATH").unwrap())
}

#[test]
fn the_shares_of_all_running_attempts_of_a_nodes_workers_stay_within_the_days_budget() {
    let (node, team) = team();
    let share = r#"for flag; do case $flag in --max-budget-usd=*) cost=${flag#*=};; esac; done"#;
    let path = fake_claude(
        &node,
        &team,
        &format!(r#"{share}; echo $cost >> "$OUT/shares"; echo 1 > $HARNESS_ITEM; {AWAIT_GO}"#),
    );
    add_many(&node, 30);
    let start = |_| team.ctl(&node, "worker --host claude --jobs 2 --drain").env("PATH", &path).spawn();
    let workers: Vec<_> = (0..3).map(start).collect();
    wait_until("several run at once", || team.out.join("shares").exists() && team.read("shares").lines().count() >= 3);
    team.touch("go");
    workers.into_iter().for_each(|worker| assert_eq!(worker.finish().status, 0));
    let spent: f64 = team.read("shares").lines().map(|share| share.parse::<f64>().unwrap()).sum();
    assert!((30.0..50.01).contains(&spent), "{}", team.read("shares"));
    assert!(column(&ctl!(node, "report").ok()["needsYou"], "kind").to_string().contains("worker-stopped"));
}

#[test]
fn a_host_gets_50_dollars_a_day_however_often_it_is_started_and_stops_when_it_changes_nothing() {
    let (node, team) = team();
    let path = fake_claude(&node, &team, r#"cost=20; [ -e "$OUT/denied" ] || echo 1 > $HARNESS_ITEM"#);
    let start = |flags: &str| team.ctl(&node, &format!("worker --host claude {flags}")).env("PATH", &path).finish();
    add_many(&node, 9);
    for _ in 0..2 {
        let finished = start("--drain");
        assert!(finished.status == 0 && finished.stderr.contains("$50.00 a day, 100 runs a day"), "{finished:?}");
        assert_eq!((team.landed().len(), &await_worker(&node, "stopped")["reason"]), (2, &json!("daily-limit")));
    }

    team.touch("denied");
    let finished = start("--budget-usd 1000");
    assert_eq!((finished.status, &finished.lines()[3]["error"]["code"]), (3, &json!("worker-stopped")));
    assert_eq!(await_worker(&node, "stopped")["reason"], "no-changes");
    let kinds = column(&team.ctl(&node, "report").ok()["needsYou"], "kind");
    assert_eq!(kinds, json!(["worker-stopped", "review", "review", "review"]));
}
