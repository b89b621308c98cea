//! The processes that descend from a command, and a worker whose output nobody reads.

use std::fs;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::leases::throughout_ttls;
use crate::run::await_gone;
use crate::support::{Node, Process, column, is_running, wait_for, wait_until};

/// Leaves children in a new group, in a new session, and orphaned with no environment. None heeds SIGTERM.
const ESCAPING: &str = r#"
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
def child(escape):
    if os.fork() == 0:
        escape()
        with open("pids", "a") as pids:
            print(os.getpid(), file=pids)
        os.execve("/bin/sleep", ["sleep", "600"], {} if os.path.exists("bare") else os.environ)
child(os.setpgrp)
child(os.setsid)
child(lambda: (os.setsid(), os.fork() and os._exit(0)))
with open("watchdog", "w") as watchdog:
    print(os.getppid(), file=watchdog)
os.setpgrp()
while not os.path.exists("finish"):
    time.sleep(0.02)
"#;

fn start_escaping(node: &Node, flags: &str, bare: bool) -> (Process, Vec<String>) {
    node.add(&["task"]);
    fs::write(node.dir().join("agent.py"), ESCAPING).unwrap();
    // Only Linux hands us an orphan that has dropped its environment.
    if bare && cfg!(target_os = "linux") {
        fs::write(node.dir().join("bare"), "").unwrap();
    }
    let run = ctl!(node, "run --claim task {flags} -- python3 agent.py").spawn();
    let pids = wait_for("the children have escaped", || {
        let pids: Vec<_> = fs::read_to_string(node.dir().join("pids")).ok()?.lines().map(String::from).collect();
        Some(pids).filter(|pids| pids.len() == 3)
    });
    (run, pids)
}

#[test]
fn a_steal_stops_children_in_other_groups_and_sessions() {
    let node = Node::started("a");
    let (run, pids) = start_escaping(&node, "", true);
    ctl!(node, "steal {} --reason mine", node.item("task")["fence"]).ok();
    run.finish().refused(124, "stale-fence");
    assert!(!pids.iter().any(|pid| is_running(pid)));
}

#[test]
fn escaped_children_of_a_killed_or_frozen_run_have_stopped_before_a_successor_is_granted() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let node = Node::started("a");
        let (run, pids) = start_escaping(&node, "--ttl 3s", true);
        run.signal(signal);
        ctl!(node, "claim task --wait 30s").ok();
        assert!(!pids.iter().any(|pid| is_running(pid)), "after {signal}");
    }
}

#[test]
fn escaped_children_have_stopped_when_the_item_is_done() {
    let node = Node::started("a");
    let (_run, pids) = start_escaping(&node, "", true);
    fs::write(node.dir().join("finish"), "").unwrap();
    node.await_state("task", "done");
    assert!(!pids.iter().any(|pid| is_running(pid)));
}

#[test]
fn a_command_does_not_outlive_its_watchdog() {
    let node = Node::started("a");
    let (run, pids) = start_escaping(&node, "", false);
    let watchdog =
        wait_for("it is known", || fs::read_to_string(node.dir().join("watchdog")).ok()?.trim().parse().ok());
    kill(Pid::from_raw(watchdog), Signal::SIGKILL).unwrap();
    assert_eq!(run.finish().status, 137);
    await_gone(&pids);
}

#[test]
fn a_signal_reaches_a_command_that_made_its_own_group() {
    let node = Node::started("a");
    let script = "import os, time; os.setpgrp(); print('ready', flush=True); time.sleep(600)";
    let run = ctl!(node, r#"run -- python3 -c "{script}""#).spawn();
    wait_until("it runs", || run.stderr().contains("ready"));
    run.signal(Signal::SIGTERM);
    assert_eq!(run.finish().status, 143);
}

#[test]
fn a_daemon_that_a_command_restarts_goes_on() {
    let node = Node::new("a");
    ctl!(node, "up --listen 127.0.0.1:0").ok();
    node.add(&["task"]);
    let run = ctl!(
        node,
        "run --claim task -- sh -c 'kill $(cat home/harnessd.pid); while $CTL status; do sleep 0.05; done; $CTL up'"
    )
    .finish();
    let status = ctl!(node, "status").finish().status;
    ctl!(node, "down").ok();
    assert_eq!((&run.ok()["state"], status), (&json!("done"), 0));
}

#[test]
fn a_worker_whose_output_is_unread_or_closed_still_does_its_work() {
    for is_closed in [false, true] {
        let node = Node::started("a");
        node.add(&["silent", "loud-1", "loud-2", "loud-3"]);
        let job = "sh -ec 'if [ $HARNESS_ITEM = silent ]; then until [ -e finish ]; do sleep 0.05; done; \
                   else seq 100000; seq 100000 >&2; fi'";
        let mut command = ctl!(node, "worker --jobs 2 --ttl 2s -- {job}").for_people().into_command();
        let mut worker = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        if is_closed {
            drop((worker.stdout.take(), worker.stderr.take()));
        }
        node.await_state("loud-3", "done");
        throughout_ttls(&node, 2, "2s", || assert_eq!(node.item("silent")["attempts"], 1));
        fs::write(node.dir().join("finish"), "").unwrap();
        node.await_state("silent", "done");
        worker.kill().and_then(|()| worker.wait()).unwrap();
        assert_eq!(column(&ctl!(node, "work list").ok()["items"], "failures"), json!([0, 0, 0, 0]));
    }
}

#[test]
fn a_slow_reader_gets_all_of_a_workers_output() {
    let node = Node::started("a");
    node.add(&["one", "two"]);
    let counted = node.sh(
        node.dir(),
        "harnessctl worker --drain -- seq 20000 | while read line; do echo $line; done | grep -cx '[0-9]*'",
    );
    assert_eq!(counted.finish().printed(), "40000");
}

#[test]
fn a_run_that_loses_its_reader_fails_no_attempt() {
    let node = Node::started("a");
    node.add(&["task"]);
    node.sh(node.dir(), "harnessctl run --claim task -- yes | head -1").finish().printed();
    assert_eq!((&node.item("task")["state"], &node.item("task")["failures"]), (&json!("ready"), &json!(0)));
}
