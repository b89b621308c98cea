//! `run` and `worker`.

use std::fs;
use std::path::Path;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::leases::throughout_ttls;
use crate::support::{Cluster, Ctl, Node, Process, Repo, column, is_running, length, text, wait_for, wait_until};

/// A command that ignores SIGTERM, and so does a child of it. It writes both pids to `pids`.
pub const STUBBORN: &str = r#"sh -c 'trap "" TERM; sleep 600 & echo $$ $! > pids.new; mv pids.new pids; wait'"#;

/// Starts a run of [`STUBBORN`] in `dir`, and returns it with the pids of its command.
pub fn start_stubborn(run: Ctl, dir: &Path) -> (Process, Vec<String>) {
    let run = run.at(dir).spawn();
    let pids = wait_for("the command runs", || fs::read_to_string(dir.join("pids")).ok());
    (run, pids.split_whitespace().map(String::from).collect())
}

pub fn await_gone(pids: &[String]) {
    wait_until("the command's whole group is gone", || !pids.iter().any(|pid| is_running(pid)));
}

#[test]
fn run_gives_its_command_the_lease_and_reports_its_status() {
    let node = Node::started("a");
    node.add(&["task"]);
    let failed = ctl!(node, "run --next --agent x -- sh -c 'echo $HARNESS_ITEM; exit 7'").finish();
    assert_eq!((failed.status, &failed.json()["exitCode"], failed.stderr.as_str()), (7, &json!(7), "task\n"));
    assert_eq!((&node.item("task")["state"], &node.item("task")["failures"]), (&json!("ready"), &json!(1)));

    ctl!(node, "run --claim task -- no-such-command").refused(127, "command-not-found");
    ctl!(node, "run --claim ghost -- true").refused(122, "not-found");
    let nested = ctl!(node, "run --claim task --agent x -- sh -c 'cat; $CTL check --item task >&2 && $CTL renew >&2'")
        .for_people()
        .input("piped\n")
        .finish();
    assert_eq!((nested.status, nested.stdout.as_str()), (0, "piped\n"), "{nested:?}");
    assert_eq!((&node.item("task")["state"], &node.item("task")["failures"]), (&json!("done"), &json!(1)));
    ctl!(node, "run --next -- true").refused(123, "nothing-ready");
}

#[test]
fn run_ends_a_lock_that_it_took_and_keeps_a_lease_that_it_was_lent() {
    let node = Node::started("a");
    assert_eq!(ctl!(node, "run --resource db -- sh -c '$CTL lock --resource db'").finish().status, 3);
    let fence = ctl!(node, "claim task --create --resource db").fence();
    ctl!(node, "run --resource db -- true").refused(123, "held");
    assert_eq!(ctl!(node, "run --fence {fence} -- false").finish().json()["fence"], fence);
    assert_eq!(node.item("task")["fence"], fence);
    ctl!(node, "run --fence {} -- true", fence + 1).refused(124, "stale-fence");
}

#[test]
fn a_command_may_give_the_verdict_itself_and_leaves_nothing_running() {
    let node = Node::started("a");
    node.add(&["task"]);
    ctl!(node, "run --claim task -- sh -c 'sleep 600 & echo $! > left; $CTL done && $CTL leases'").ok();
    assert_eq!(node.item("task")["state"], "done");
    await_gone(&[fs::read_to_string(node.dir().join("left")).unwrap()]);
}

#[test]
fn signals_reach_the_command() {
    let node = Node::started("a");
    ctl!(node, "work add task --id task --max-attempts 9").ok();
    for (signal, status) in [(Signal::SIGINT, 41), (Signal::SIGUSR1, 42), (Signal::SIGTERM, 143)] {
        let run = ctl!(
            node,
            r#"run --claim task -- sh -c 'trap "exit 41" INT; trap "exit 42" USR1; echo ready; sleep 600 & wait'"#
        )
        .spawn();
        wait_until("the command is ready", || run.stderr().contains("ready"));
        run.signal(signal);
        let finished = run.finish();
        assert_eq!((finished.status, &finished.json()["state"]), (status, &json!("ready")), "{finished:?}");
    }
}

#[test]
fn a_silent_run_keeps_its_lease_and_a_killed_one_loses_it() {
    let (a, repo) = (Node::started("a"), Repo::new());
    ctl!(a, "work add task --id task --path src").at(&repo).ok();
    let b = Node::started("b").join(&a, "");
    let (run, pids) = start_stubborn(ctl!(b, "run --claim task --ttl 1s --agent silent -- {STUBBORN}"), &repo.root);
    let old = a.item("task")["fence"].as_u64().unwrap();
    throughout_ttls(&a, 5, "1s", || assert_eq!(ctl!(a, "claim task").refused(3, "held")["holder"], "silent@b"));

    run.signal(Signal::SIGKILL);
    let lease = ctl!(a, "claim task --wait 30s").ok();
    assert!(!pids.iter().any(|pid| is_running(pid)), "the command outlived its lease");
    assert!(lease["fence"].as_u64() > Some(old) && lease["paths"] == json!(["src"]));
    assert_eq!(
        (&lease["history"][0]["holder"], &lease["history"][0]["outcome"]),
        (&json!("silent@b"), &json!("expired"))
    );
}

#[test]
fn a_frozen_runs_command_is_killed_before_its_lease_moves_on() {
    let node = Node::started("a");
    node.add(&["task"]);
    let (run, pids) = start_stubborn(ctl!(node, "run --claim task --ttl 1s -- {STUBBORN}"), node.dir());
    run.signal(Signal::SIGSTOP);
    let successor = ctl!(node, "claim task --wait 30s").fence();
    assert!(!pids.iter().any(|pid| is_running(pid)));
    run.signal(Signal::SIGCONT);
    run.finish().refused(124, "stale-fence");
    ctl!(node, "check {successor}").ok();
}

#[test]
fn a_stolen_lease_stops_the_whole_group_at_once_and_leaves_a_receipt() {
    let node = Node::started("a");
    node.add(&["task"]);
    let (run, pids) = start_stubborn(ctl!(node, "run --claim task --ttl 1h -- {STUBBORN}"), node.dir());
    ctl!(node, "steal {} --reason mine", node.item("task")["fence"]).ok();
    let error = run.finish().refused(124, "stale-fence");
    await_gone(&pids);
    assert_eq!(
        (&error["ended"], &ctl!(node, "receipts show {}", error["receipt"]).ok()["receipt"]["leaseLost"]),
        (&json!("stolen"), &json!(true))
    );
}

#[test]
fn a_run_outlasts_its_daemons_restart_and_stops_itself_without_a_quorum() {
    let mut cluster = Cluster::of_three();
    cluster[0].add(&["survives", "stops"]);
    let run =
        ctl!(cluster[0], "run --claim survives -- sh -c 'touch started; until [ -e finish ]; do sleep 0.05; done'")
            .spawn();
    wait_until("it runs", || cluster[0].dir().join("started").exists());
    cluster[0].kill();
    fs::write(cluster[0].dir().join("finish"), "").unwrap();
    cluster[0].start();
    assert_eq!(run.finish().ok()["state"], "done");

    let (run, pids) = start_stubborn(ctl!(cluster[0], "run --claim stops --ttl 2s -- {STUBBORN}"), cluster[0].dir());
    cluster[1..].iter_mut().for_each(Node::kill);
    assert!(text(&run.finish().refused(124, "stale-fence")["message"]).contains("not renewed in time"));
    await_gone(&pids);
}

#[test]
fn a_worker_runs_each_ready_item_and_no_more_at_once_than_it_was_told() {
    let node = Node::started("a");
    node.add(&["one", "two", "three", "four"]);
    ctl!(node, "work add t --id bad --max-attempts 2").ok();
    ctl!(node, "work add t --id last --after one --after four --priority 0").ok();
    // None ends until three have started, and each notes how many leases it sees.
    let job = r#"sh -c 'echo $HARNESS_ITEM >> started; until [ $(wc -l < started) -ge 3 ]; do sleep 0.02; done; $CTL leases --json >> seen; [ $HARNESS_ITEM != bad ]'"#;
    let finished = ctl!(node, "worker --jobs 3 --drain -- {job}").finish();
    assert_eq!((finished.status, length(&finished.lines())), (0, 7), "{finished:?}");
    assert_eq!(
        column(&ctl!(node, "work list").ok()["items"], "state"),
        json!(["parked", "done", "done", "done", "done", "done"])
    );
    let seen = fs::read_to_string(node.dir().join("seen")).unwrap();
    assert_eq!(seen.lines().map(|line| line.matches("\"fence\"").count()).max(), Some(3));
    ctl!(node, "work reopen bad").ok();
    ctl!(node, "worker -- no-such-command").refused(2, "command-not-found");
}

#[test]
fn a_worker_waits_for_work_and_gives_it_back_when_stopped() {
    let mut node = Node::started("a");
    node.add(&["first"]);
    let worker =
        ctl!(node, "worker --jobs 2 -- sh -c '[ $HARNESS_ITEM = first ] || {{ touch running; exec sleep 600; }}'")
            .spawn();
    node.await_state("first", "done");
    node.stop();
    node.start();
    node.add(&["second"]);
    wait_until("the new item is taken", || node.dir().join("running").exists());
    worker.signal(Signal::SIGTERM);
    assert_eq!(worker.finish().status, 0);
    assert_eq!((&node.item("second")["state"], &node.item("second")["failures"]), (&json!("ready"), &json!(0)));
}

#[test]
fn a_command_may_lengthen_its_lease_and_not_shorten_it() {
    let node = Node::started("a");
    let script = "sleep 0.2; $CTL renew --ttl 100ms || $CTL renew --ttl 1h; touch renewed; until [ -e finish ]; do sleep 0.05; done";
    let run = ctl!(node, "run --resource r --ttl 1s -- sh -c '{script}'").spawn();
    wait_until("it is renewed", || node.dir().join("renewed").exists());
    throughout_ttls(&node, 2, "1s", || assert_eq!(ctl!(node, "lock --resource r").refused(3, "held")["fence"], 1));
    fs::write(node.dir().join("finish"), "").unwrap();
    let finished = run.finish();
    assert!(finished.status == 0 && finished.stderr.contains("is stopped in time only if"), "{finished:?}");
}

#[test]
fn one_request_id_never_runs_two_commands_and_a_stopped_one_completes_nothing() {
    let node = Node::started("a");
    node.add(&["task"]);
    let line = r#"run --claim task --request-id same -- sh -c 'trap "exit 0" TERM; echo ready; sleep 600 & wait'"#;
    let first = node.ctl(line).spawn();
    wait_until("it runs", || first.stderr().contains("ready"));
    node.ctl(line).refused(123, "already-running");
    first.signal(Signal::SIGTERM);
    assert_eq!(first.finish().json()["state"], "ready");
    node.ctl(line).refused(124, "stale-fence");
}

#[test]
fn what_a_command_does_counts_for_its_item_and_its_lease() {
    let (node, repo) = (Node::started("a"), Repo::enrolled(""));
    node.add(&["task"]);
    ctl!(node, "setup --host git").at(&repo).ok();
    let running =
        ctl!(node, "run --claim task -- sh -c 'while [ ! -e ../over ]; do sleep 0.1; done'").at(&repo).spawn();
    let quiet = || node.leases()[0]["quietMs"].as_u64().unwrap_or(0);
    let before = wait_for("it has been quiet for a while", || Some(quiet()).filter(|quiet| *quiet >= 1500));
    let (since, fence) = (std::time::Instant::now(), node.leases()[0]["fence"].to_string());
    let work = node.sh(&repo, "harnessctl run -- true; echo x > x; git add x; git commit --quiet --message x");
    work.env("HARNESS_ITEM", "task").env("HARNESS_FENCE", fence).finish().printed();
    wait_until("it has been heard from", || before + since.elapsed().as_millis() as u64 > quiet() + 1000);
    assert_eq!(ctl!(node, "receipts list --kind run --item task").ok()["receipts"][0]["command"], "true");
    fs::write(repo.beside("over"), "").unwrap();
    running.finish().ok();
}
