//! Three nodes under races, crashes and partitions.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Api, Cluster, Network, Node, Process, column, length, text, wait_for, wait_until};

/// Starts a process for each command line, releases them together, and returns their answers.
fn race(racers: &[(&Node, String)]) -> Vec<(i32, Value)> {
    let (gate, release) = std::io::pipe().unwrap();
    let start = |(node, line): &(&Node, String)| {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!(r#"read -r _; exec "$0" --json --home "$1" {line}"#),
            env!("CARGO_BIN_EXE_harnessctl"),
        ]);
        shell.arg(&node.home).current_dir(node.dir()).stdin(gate.try_clone().unwrap());
        Process::start(shell)
    };
    let processes: Vec<_> = racers.iter().map(start).collect();
    drop(release);
    processes.into_iter().map(Process::finish).map(|finished| (finished.status, finished.json())).collect()
}

#[track_caller]
fn assert_one_winner(answers: Vec<(i32, Value)>) {
    let (winners, losers): (Vec<_>, Vec<_>) = answers.into_iter().partition(|(status, _)| *status == 0);
    assert_eq!(winners.len(), 1, "{winners:?} {losers:?}");
    for (status, answer) in losers {
        assert_eq!(
            (status, &answer["error"]["code"], &answer["error"]["holder"]),
            (3, &json!("held"), &winners[0].1["holder"]),
            "{answer}"
        );
    }
}

#[track_caller]
fn assert_cannot_tell(node: &Node, line: &str) {
    let finished = ctl!(node, "{line} --timeout 1s").finish();
    let code = text(&finished.json()["error"]["code"]);
    assert!(finished.status == 5 && ["no-quorum", "outcome-unknown"].contains(&code.as_str()), "{finished:?}");
}

#[test]
fn of_a_hundred_claims_from_three_nodes_one_wins_and_the_rest_are_told_who() {
    let cluster = Cluster::of_three();
    cluster[0].add(&["prize"]);
    assert_one_winner(race(
        &(0..100).map(|n| (&cluster[n % 3], format!("claim prize --agent agent-{n}"))).collect::<Vec<_>>(),
    ));
}

#[test]
fn an_item_is_claimed_once_and_claims_survive_a_restart() {
    let mut node = Node::started("a");
    for round in 0..50 {
        node.add(&[&format!("round-{round}")]);
        // Half the rounds are among processes with one name.
        assert_one_winner(race(
            &(0..20)
                .map(|n| (&node, format!("claim round-{round} --agent agent-{}", n * (round % 2))))
                .collect::<Vec<_>>(),
        ));
    }
    (0..20).for_each(|n| node.add(&[&format!("next-{n}")]));
    let answers = race(&(0..20).map(|n| (&node, format!("claim --agent agent-{n}"))).collect::<Vec<_>>());
    assert_eq!(answers.iter().map(|(_, lease)| text(&lease["item"])).collect::<BTreeSet<_>>().len(), 20);

    node.kill();
    node.start();
    for (_, lease) in answers {
        assert_eq!(ctl!(node, "check {} --item {}", lease["fence"], lease["item"]).ok()["holder"], lease["holder"]);
    }
}

#[test]
fn a_partition_gives_one_holder_and_heals() {
    let network = Network::new();
    let cluster = Cluster::joining(Cluster::NAMES.map(|name| network.node(name))).led_by_first();
    cluster[0].add(&["with-leader-cut-off", "with-follower-cut-off"]);
    let held = ctl!(cluster[0], "lock --resource early").fence();
    // The first to be cut off led, and the second time it doesn't.
    for item in ["with-leader-cut-off", "with-follower-cut-off"] {
        network.isolate(&[&cluster[0].name]);
        assert_cannot_tell(&cluster[0], &format!("claim {item} --agent minority"));
        let lease = ctl!(cluster[1], "claim {item} --agent majority").ok();
        ctl!(cluster[0], "check {held} --timeout 500ms").refused(5, "no-quorum");
        assert_eq!(ctl!(cluster[0], "work list --timeout 500ms").ok()["stale"], true);

        network.isolate(&[]);
        for node in cluster.iter() {
            node.await_quorum();
            assert_eq!((&node.item(item)["holder"], &node.item(item)["fence"]), (&lease["holder"], &lease["fence"]));
        }
    }
}

#[test]
fn a_quiet_holders_item_moves_on_and_its_old_fence_is_refused() {
    let cluster = Cluster::of_three();
    cluster[0].add(&["task"]);
    let old = ctl!(cluster[1], "claim task --agent quiet --ttl 300ms").fence();
    let new =
        wait_for("the lease expires", || ctl!(cluster[2], "claim task --agent next").finish().json()["fence"].as_u64());
    assert!(new > old);
    for verb in ["check", "renew", "done"] {
        ctl!(cluster[1], "{verb} {old} --agent quiet").refused(4, "stale-fence");
    }
    assert_eq!(ctl!(cluster[0], "check {new} --item task").ok()["holder"], "next@c");
}

#[test]
fn losing_the_leader_keeps_leases_and_losing_two_nodes_refuses_claims() {
    let mut cluster = Cluster::of_three().led_by_first();
    cluster[0].add(&["held", "free", "later"]);
    let fence = ctl!(cluster[0], "claim held --agent x").fence();
    let receipt = ctl!(cluster[1], "run -- true").ok()["receipt"].clone();

    cluster[0].kill();
    assert!(ctl!(cluster[1], "claim free").fence() > fence);
    assert_eq!(ctl!(cluster[2], "claim held").refused(3, "held")["fence"], fence);
    ctl!(cluster[2], "check {fence}").ok();

    cluster[1].kill();
    assert_cannot_tell(&cluster[2], "claim later");
    assert_eq!(ctl!(cluster[2], "status --timeout 1s").ok()["space"]["quorum"], false);
    assert_eq!(column(&ctl!(cluster[2], "receipts list --kind run").ok()["receipts"], "id"), json!([receipt]));
    let leases = ctl!(cluster[2], "leases --timeout 1s").ok();
    assert_eq!((&leases["stale"], &leases["leases"][0]["fence"]), (&json!(true), &json!(fence)));
}

#[test]
fn everything_acknowledged_survives_sigkill_of_all_three() {
    let mut cluster = Cluster::of_three();
    let (mut fences, mut receipts) = (Vec::new(), BTreeSet::new());
    for round in 0..3 {
        for (index, node) in cluster.iter().enumerate() {
            node.add(&[&format!("held-{round}-{index}"), &format!("run-{round}-{index}")]);
            receipts.insert(text(&ctl!(node, "run --claim run-{round}-{index} -- true").ok()["receipt"]));
            fences.push(ctl!(node, "claim held-{round}-{index}").fence());
        }
        cluster.iter_mut().for_each(Node::kill);
        cluster.iter_mut().for_each(Node::start);
        for node in cluster.iter() {
            node.await_quorum();
            assert_eq!(column(&node.leases(), "fence"), json!(fences));
            assert_eq!(length(&ctl!(node, "work list --state done").ok()["items"]), receipts.len());
            let listed = || {
                ctl!(node, "receipts list --kind run").ok()["receipts"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|row| text(&row["id"]))
                    .collect::<BTreeSet<_>>()
            };
            wait_until("every receipt is listed", || listed() == receipts);
            ctl!(node, "receipts verify").ok();
        }
    }
    assert!(fences.is_sorted_by(|earlier, later| earlier < later));
}

#[test]
fn a_joiner_and_a_sleeper_catch_up_after_compaction() {
    let mut cluster =
        Cluster::joining(Cluster::NAMES.map(|name| Node::new(name).with_config("[raft]\nlog_entries = 20").running()));
    cluster[0].add(&["closed", "held"]);
    let receipt = ctl!(cluster[0], "run --claim closed -- true").ok()["receipt"].clone();
    let slept_at = cluster[2].status()["space"]["applied"].as_u64().unwrap();
    cluster[2].kill();

    let first = ctl!(cluster[1], "claim held --agent x --request-id first").fence();
    let mut api = Api::connect(&cluster[0]);
    for n in 0..150 {
        api.ok("filler", "work/add", &json!({"title": format!("filler {n}"), "body": "x".repeat(n * 400)}));
    }
    for node in &cluster[..2] {
        wait_until("the log is compacted", || node.status()["space"]["compacted"].as_u64() > Some(slept_at + 50));
    }

    cluster[2].start();
    let joiner = Node::started("d").join(&cluster[1], "");
    let expected = ctl!(cluster[0], "work export").finish().stdout;
    for node in [&cluster[2], &joiner] {
        node.await_quorum();
        assert!(ctl!(node, "work export").finish().stdout == expected);
        assert_eq!(ctl!(node, "claim held").refused(3, "held")["fence"], first);
        assert_eq!(node.item("closed")["history"][0]["receipt"], receipt);
        wait_until("the receipt arrives", || ctl!(node, "receipts show {receipt}").finish().status == 0);
    }
    assert_eq!(ctl!(cluster[1], "claim held --agent x --request-id first").fence(), first);
}

#[test]
fn a_request_id_gives_the_first_outcome_across_a_change_of_leader() {
    let mut cluster = Cluster::of_three().led_by_first();
    let added = ctl!(cluster[1], "work add once --request-id add").ok();
    let fence = ctl!(cluster[1], "claim --agent x --request-id claim").fence();
    cluster[0].kill();

    assert_eq!(ctl!(cluster[1], "work add once --request-id add").ok(), added);
    assert_eq!(ctl!(cluster[1], "claim --agent x --request-id claim").fence(), fence);
    ctl!(cluster[1], "work add other --request-id add").refused(2, "request-id-reused");
    ctl!(cluster[2], "claim --agent x --request-id claim").refused(3, "nothing-ready");
    let done = ctl!(cluster[1], "done {fence} --agent x --request-id done").ok();
    assert_eq!(ctl!(cluster[1], "done {fence} --agent x --request-id done").ok(), done);
    // A remembered grant confers no time.
    ctl!(cluster[1], "claim --agent x --request-id claim").refused(4, "stale-fence");
}
