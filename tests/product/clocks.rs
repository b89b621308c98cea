//! Sleep, a wall clock that jumps, and a week in a few seconds, by way of tests/clock-shim.

use std::time::Instant;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::hook::{denial, edit};
use crate::leases::throughout_ttls;
use crate::run::{STUBBORN, await_gone, start_stubborn};
use crate::support::{Api, Clocks, Cluster, Node, Repo, bytes_in, column, text, wait_until};

const HOUR_MS: i64 = 3_600_000;

fn sleep_through_a_lease(monotonic_pauses: bool) {
    let (server, clocks) = (Node::started("server"), Clocks::new());
    server.add(&["plain", "running"]);
    let laptop = clocks.of_node(Node::new("laptop").with_flags("--roaming")).join(&server, "");
    let (run, pids) =
        start_stubborn(clocks.of_command(ctl!(laptop, "run --claim running --ttl 2s -- {STUBBORN}")), laptop.dir());
    let kept = ctl!(laptop, "lock --resource kept --agent night-owl").fence();
    let repo = Repo::enrolled("");
    let lost = ctl!(laptop, "claim plain --ttl 2s --agent editor").fence();
    laptop.unread("editor");

    let group = nix::unistd::getpgid(Some(nix::unistd::Pid::from_raw(pids[0].parse().unwrap()))).unwrap();
    let signal_all = |signal| {
        nix::sys::signal::killpg(group, signal).unwrap();
        run.signal(signal);
        laptop.process().signal(signal);
    };
    signal_all(Signal::SIGSTOP);
    let asleep = Instant::now();
    let taken = ["plain", "running"].map(|item| ctl!(server, "claim {item} --wait 30s").fence());
    wait_until("the link drops", || ctl!(server, "peer list").ok()["peers"][1]["connected"] == false);
    assert_eq!(ctl!(server, "send editor 'I took it'").ok()["state"], "queued");
    clocks.shift(0, if monotonic_pauses { 200 - asleep.elapsed().as_millis() as i64 } else { 0 });
    signal_all(Signal::SIGCONT);

    assert!(denial(&laptop, "editor", &edit(&repo.root, "README.md")).contains("was lost"));
    assert_eq!(ctl!(laptop, "inbox --wait 30s --agent editor").ok()["messages"][0]["body"], "I took it");
    ctl!(laptop, "check {lost}").refused(4, "stale-fence");
    run.finish().refused(124, "stale-fence");
    await_gone(&pids);
    assert_eq!(ctl!(laptop, "renew {kept} --agent night-owl").ok()["holder"], "night-owl@laptop");
    assert_eq!(column(&laptop.leases(), "fence"), json!([kept, taken[0], taken[1]]));
}

#[test]
fn a_laptop_that_slept_finds_its_work_has_moved_on() {
    sleep_through_a_lease(false);
}

#[test]
fn a_laptop_whose_monotonic_clock_slept_too_finds_its_work_has_moved_on() {
    sleep_through_a_lease(true);
}

#[test]
fn stepping_the_wall_clock_never_gives_two_holders() {
    let clocks = Clocks::new();
    let cluster = Cluster::joining(Cluster::NAMES.map(|name| clocks.of_node(Node::new(name))));
    let fence = ctl!(cluster[1], "claim task --create --ttl 10m").fence();
    let mut estimates = Vec::new();
    for step in [HOUR_MS, -HOUR_MS] {
        // The timer is taken before the step and must still run out after it.
        throughout_ttls(&cluster[0], 1, "500ms", || {
            clocks.shift(step, 0);
            assert_eq!(ctl!(cluster[2], "claim task").refused(3, "held")["fence"], fence);
        });
        estimates.push(text(&ctl!(cluster[0], "check {fence}").ok()["expiresAt"]));
    }
    assert!(estimates[0] > estimates[1], "the wall clock did move");
}

#[test]
fn a_week_of_renewals_and_polls_leaves_nothing_behind() {
    let clocks = Clocks::new();
    let node = clocks.of_node(Node::new("a").with_config("[raft]\nlog_entries = 500"));
    let mut api = Api::connect(&node);
    let agents: Vec<_> = (0..20)
        .map(|n| (format!("agent-{n}"), ctl!(node, "lock --resource r{n} --ttl 2h --agent agent-{n}").fence()))
        .collect();
    let mut records_by_day = Vec::new();
    for hour in 1..=7 * 24 {
        clocks.shift(hour * HOUR_MS, hour * HOUR_MS);
        for (agent, fence) in &agents {
            api.ok(agent, "leases/renew", &json!({"lease": fence}));
            assert_eq!(
                api.post(agent, "leases/acquire", r#"{"target": {"next": {}}}"#).1["error"]["code"],
                "nothing-ready"
            );
            api.ok(agent, "leases/list", &json!({"mine": true}));
        }
        if hour % 24 == 0 {
            records_by_day.push(ctl!(node, "backup file").ok()["bytes"].as_u64().unwrap());
        }
    }
    assert!(records_by_day[6] < records_by_day[0] * 11 / 10, "{records_by_day:?}");
    let space = &node.status()["space"];
    assert!(space["applied"].as_u64().unwrap() - space["compacted"].as_u64().unwrap() <= 1100, "{space}");
    assert!(bytes_in(&node.home.join("raft")) < 5 << 20 && bytes_in(&node.home.join("store")) <= 48 << 20);

    // And space time did pass: the leases last only while they are renewed.
    clocks.shift(171 * HOUR_MS, 171 * HOUR_MS);
    assert_eq!(node.leases(), json!([]));
}
