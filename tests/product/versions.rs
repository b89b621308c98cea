//! Members that can't agree: on the board's rules, on the protocol, on a format, or on what the board's log holds.

use harness_proto::{Digest, SecretKey};
use serde_json::{Value, json};

use crate::support::peer::{Peer, answer_hello, refusal};
use crate::support::{Cluster, Node, column, text, wait_for, wait_until};

/// The last release's replies to a `hello` of protocol 1 and to one of protocol 2: its manifest and its refusal.
fn released_replies() -> [Value; 2] {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1-cluster/hellos.jsonl");
    let envelopes = std::fs::read_to_string(path).unwrap();
    let lines: Vec<_> = envelopes.lines().collect();
    [0, 1].map(|index| serde_json::from_str::<Value>(lines[index]).unwrap()["payload"]["body"].take())
}

#[track_caller]
fn assert_shown(node: &Node, words: &str) {
    for command in ["status", "doctor"] {
        let finished = ctl!(node, "{command} --timeout 2s").for_people().finish();
        assert!(finished.stdout.contains(words) && (command == "status" || finished.status != 0), "{finished:?}");
    }
}

#[test]
fn an_entry_that_a_replica_cannot_apply_halts_that_space_by_name_and_is_never_skipped() {
    let known = json!({"addItem": {"title": "t"}});
    let cases = [
        (3, known.clone(), "version 3 of the board's rules"),
        (2, json!({"teleport": {}}), "`teleport`"),
        (2, json!({"addItem": {"title": "t", "colour": "red"}}), "`colour`"),
    ];
    for (rules, command, cause) in cases {
        let mut node = Node::started("a");
        ctl!(node, "space create other").ok();
        ctl!(node, "space create team").ok();
        let (mut peer, roster) = Peer::member(&node, 1, "peer");
        let batches = [(rules, peer.batch_of(&roster, "new", &command)), (2, peer.batch_of(&roster, "next", &known))];
        peer.append_as_leader(&roster, &batches);
        for _ in 0..2 {
            let problem = wait_for("the space halts", || {
                let problem = ctl!(node, "status --timeout 1s").ok()["space"]["problem"].take();
                Some(problem).filter(|problem| problem["code"] == "unsupported-format")
            });
            let message = text(&problem["message"]);
            assert!(message.starts_with("space team has halted") && message.contains(cause), "{message}");
            assert_shown(&node, &message);
            ctl!(node, "work add refused").refused(2, "unsupported-format");
            assert_eq!(ctl!(node, "work list").ok()["items"], json!([]));
            ctl!(node, "work add unaffected --space other").ok();
            assert!(node.stop().contains(&message));
            node.start();
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_voter_whose_storage_has_failed_counts_as_not_there() {
    let cluster = Cluster::of_three().led_by_first();
    wait_until("all is well", || cluster[0].status()["space"]["tolerates"] == 1);
    let name = cluster[2].name.clone();
    // The limit on a file's size stands in for a full disk.
    cluster[2].sh("/", &format!("prlimit --pid {} --fsize=1", cluster[2].process().pid())).finish().printed();
    cluster[0].add(&["fills-it"]);

    wait_until("its storage has failed", || cluster[2].status()["space"]["problem"]["code"] == "storage-failed");
    for node in cluster.iter() {
        wait_until("it is not counted", || {
            let space = node.status()["space"].take();
            space["tolerates"] == 0 && space["unavailable"] == json!([name])
        });
    }
    assert_eq!(cluster[0].peer(&name)["connected"], true);
}

#[test]
fn a_member_cannot_halt_a_space_by_proposing_what_the_leader_cannot_read() {
    let node = Node::started("a");
    let (mut guest, roster) = Peer::member(&node, 1, "guest");
    for command in [json!({"teleport": {}}), json!({"addItem": {"title": "t", "colour": "red"}}), json!(7)] {
        assert_eq!(guest.order(&roster, &command).as_deref(), Some("malformed-envelope"));
    }
    let boast = json!({"presence": {"addresses": [], "roaming": false, "rules": 9}});
    assert_eq!(guest.order(&roster, &boast), None);
    node.add(&["after"]);
    let space = node.status()["space"].take();
    assert_eq!([&space["problem"], &space["rules"]], [&Value::Null, &json!(2)]);
}

#[test]
fn a_member_of_the_last_release_is_refused_and_both_sides_learn_which_to_upgrade() {
    let node = Node::started("a");
    let (member, _) = Peer::member(&node, 1, "guest");
    let state = || ["work list", "peer list"].map(|line| node.ctl(line).ok());
    let before = state();
    let [manifest, _] = released_replies();
    let mut old = Peer::dial(&node, SecretKey::from_seed([1; 32]));
    let hello = old.seal(&json!({"hello": manifest}));
    let answer = old.exchange(hello.len() as u32, &hello).unwrap();
    // The last release reads only envelopes of version 1, and prints the message as it is.
    assert_eq!([&answer["version"], &answer["body"]["code"]], [&json!(1), &json!("incompatible-peer")]);
    assert!(text(&answer["body"]["message"]).starts_with("this node must be upgraded"), "{answer}");
    assert_eq!(old.ask(&json!({"space.roster": {}})), refusal("no answer"));
    assert_eq!(state(), before);
    assert_shown(&node, &format!("{}: the other node must be upgraded", text(&member.applicant()["name"])));

    let _upgraded = Peer::connect(&node, 1);
    wait_until("it is no longer named", || node.status()["space"]["mismatches"] == json!([]));
}

#[test]
fn joining_a_node_of_the_last_release_says_to_upgrade_that_one() {
    let node = Node::started("a");
    let [_, released_refusal] = released_replies();
    let address = answer_hello(json!({"error": released_refusal}));
    let error = ctl!(node, "join {address}").refused(2, "incompatible-peer");
    assert!(text(&error["message"]).contains("the other node must be upgraded"), "{error}");
    assert_eq!(node.status()["space"], Value::Null);
}

#[test]
fn boards_that_differ_show_on_both_members_and_fail_verification_until_one_is_out() {
    let mut a = Node::started("a");
    let b = Node::started("b").join(&a, "");
    a.stop();
    a.sh(a.dir(), "cp -Rp home earlier").finish().printed();
    a.start();
    a.add(&["one"]);
    ctl!(a, "grant add publish --to one").ok();
    wait_until("b has it", || column(&ctl!(b, "grant list").ok()["grants"], "to") == json!(["one@a"]));

    // With an old copy of its files, the only voter writes other entries under the same ids, and Raft can't tell.
    let mut nodes = Cluster(vec![a, b]);
    nodes[1].stop();
    nodes[0].stop();
    nodes[0].sh(nodes[0].dir(), "rm -r home; mv earlier home").finish().printed();
    nodes[0].start();
    ctl!(nodes[0], "grant add publish --to two").ok();
    ctl!(nodes[0], "grant add publish --to three").ok();
    nodes[1].start();
    for (node, other) in [(&nodes[0], "b"), (&nodes[1], "a")] {
        wait_until("it is noticed", || node.status()["space"]["mismatches"][0]["code"] == "verification-failed");
        assert_shown(node, &format!("the board on {other} differs from this node's"));
        ctl!(node, "receipts verify").refused(1, "verification-failed");
    }

    nodes[1].stop();
    nodes[0].stop();
    nodes[0].start();
    ctl!(nodes[0], "receipts verify").refused(1, "verification-failed");
    ctl!(nodes[0], "peer evict b").ok();
    wait_until("a verifies again", || ctl!(nodes[0], "receipts verify").finish().status == 0);
}

#[test]
fn a_backup_of_a_newer_format_or_with_an_unknown_record_is_refused() {
    let node = Node::started("a");
    node.add(&["one"]);
    ctl!(node, "backup file").ok();
    let backup = std::fs::read_to_string(node.dir().join("file")).unwrap();
    let (heading, archive) = backup.split_once('\n').unwrap();
    let unknown_record = format!("{archive}{}\n", json!({"path": ["portal", 1], "value": {}}));
    let newer_archive = archive.replacen(r#"{"format":2}"#, r#"{"format":3}"#, 1);
    let target = Node::new("a");
    for (format, archive) in [(3, archive), (2, &unknown_record), (2, &newer_archive)] {
        let mut heading: Value = serde_json::from_str(heading).unwrap();
        heading["harnessdBackup"] = format.into();
        heading["dump"] = json!({"bytes": archive.len(), "digest": Digest::of(archive)});
        std::fs::write(target.dir().join("file"), format!("{heading}\n{archive}")).unwrap();
        ctl!(target, "restore file --yes").refused(2, "unsupported-format");
    }
    assert!(!target.home.join("node.key").exists());
}
