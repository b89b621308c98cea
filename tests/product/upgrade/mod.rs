//! What an earlier release wrote opens whole, and its nodes work beside this one's.
//!
//! `HARNESS_EARLIER` may name the `harnessd` of an earlier release. Without it, this one plays both parts.
//! `HARNESS_KEEP_FIXTURE` names a folder for what that one writes, which is how tests/fixtures gets a new format.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use harness_proto::wire::ingress::Inbound;
use harness_proto::wire::ticket::Ticket;
use harness_proto::{SecretKey, Timestamp};
use serde_json::{Value, json};

use crate::support::peer::{Peer, proposal, refusal};
use crate::support::{Clocks, Cluster, Node, Repo, column, length, text, wait_until};

/// What a user would miss. Each answer must still hold all that it held.
const READS: [&str; 8] = [
    "work list",
    "work show finished",
    "work show held",
    "inbox --agent reader",
    "token list",
    "grant list",
    "receipts list --kind run",
    "receipts list --kind claim",
];

fn earlier(name: &str) -> Node {
    let mut node = Node::new(name);
    node.program = std::env::var_os("HARNESS_EARLIER").map_or(node.program, PathBuf::from);
    node
}

/// A later release may add fields, and no more.
fn holds(now: &Value, before: &Value) -> bool {
    match (now, before) {
        (Value::Object(now), Value::Object(before)) => {
            before.iter().all(|(name, value)| now.get(name).is_some_and(|now| holds(now, value)))
        }
        (Value::Array(now), Value::Array(before)) => {
            now.len() == before.len() && now.iter().zip(before).all(|(now, before)| holds(now, before))
        }
        _ => now == before,
    }
}

fn write(folder: &Path) {
    let (mut a, repo) = (earlier("a").running(), Repo::enrolled(crate::gate::PROJECT));
    let mut b = earlier("b").with_flags("--roaming").running().join(&a, "");
    repo.write("state", "good");
    ctl!(a, "work add 'Café <b>' --id finished --require test --label old --body 'two\nlines'").at(&repo).ok();
    let fence = ctl!(b, "claim finished --agent maker").at(&repo).fence();
    let run = ctl!(b, "run --profile test --agent maker").at(&repo).ok()["receipt"].clone();
    ctl!(b, "done {fence} --agent maker").at(&repo).ok();
    ctl!(a, "key rotate").ok();
    ctl!(a, "run --agent maker -- echo kept").at(&repo).ok();
    a.unread("reader");
    ctl!(b, "send reader@a hello --agent maker").ok();
    wait_until("all has spread", || {
        length(&a.unread("reader")) == 1 && ctl!(a, "receipts show {run}").ok()["checkpoint"].is_string()
    });
    b.stop();

    // What follows this stop is in the Raft log, and not yet in the store, when the node is killed.
    a.stop();
    a.start();
    ctl!(a, "work add held --id held --path src").at(&repo).ok();
    ctl!(a, "work add waits --id waits --after held").ok();
    ctl!(a, "work note held 'a note' --agent maker").ok();
    ctl!(a, "claim held --agent maker --ttl 30d").at(&repo).ok();
    ctl!(a, "grant add publish --to maker").ok();
    let token = ctl!(a, "token create --agent ci").ok()["token"].clone();
    let (mut peer, roster) = Peer::member(&a, 1, "guest");
    let questions =
        [json!({"space.roster": {}}), json!({"agents.swap": {"versions": {}, "rolls": []}}), json!({"?": {}})];
    let mut envelopes = vec![peer.batch(&roster, "sealed")];
    for question in questions.map(|question| peer.seal(&question)) {
        envelopes.extend([peer.answer_to(question.len() as u32, &question).unwrap(), question]);
    }
    fs::write(folder.join("envelopes.jsonl"), envelopes.join("\n") + "\n").unwrap();
    fs::write(folder.join("ticket"), a.ticket("--ttl 1h") + "\n").unwrap();
    ctl!(a, "receipts export --out '{}/bundle'", folder.display()).ok();
    ctl!(a, "backup '{}/backup'", folder.display()).ok();

    let mut answers: Value = READS.iter().map(|line| (*line, a.ctl(line).ok())).collect();
    // Who is connected is not stored.
    for answer in answers.as_object_mut().unwrap().values_mut() {
        answer.as_object_mut().unwrap().remove("unreachable");
    }
    let ids = column(&ctl!(a, "peer list").ok()["peers"], "id");
    let at = Timestamp::from(SystemTime::now());
    let facts = json!({"at": at, "ids": ids, "token": token, "roster": roster, "answers": answers});
    fs::write(folder.join("facts.json"), format!("{facts}\n")).unwrap();
    a.kill();
    a.sh(&a.home, &format!("tar -czf '{}/home.tar.gz' --exclude 'harnessd.*' .", folder.display())).finish().printed();
}

fn open(folder: &Path) {
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    let facts: Value = serde_json::from_str(&read("facts.json")).unwrap();
    // Mail, tokens, grants and tickets end by the wall clock.
    let (clocks, written) = (Clocks::new(), text(&facts["at"]).parse::<Timestamp>().unwrap());
    clocks.shift(written.millis() as i64 - Timestamp::from(SystemTime::now()).millis() as i64, 0);
    let agrees = |node: &Node, line: &str| {
        let (now, before) = (node.ctl(line).ok(), &facts["answers"][line]);
        assert!(before.is_object() && holds(&now, before), "{line} was {before} and is {now}");
    };

    let a = Node::new("a");
    a.sh(&a.home, &format!("tar -xzf '{}/home.tar.gz' --no-same-owner", folder.display())).finish().printed();
    let mut a = clocks.of_node(a);
    a.await_quorum();
    READS.iter().for_each(|line| agrees(&a, line));
    ctl!(a, "receipts verify").ok();
    let own = &facts["answers"]["receipts list --kind run"]["receipts"][0]["id"];
    assert_eq!(ctl!(a, "receipts logs {own}").ok()["stdout"], "kept\n");
    assert_eq!(ctl!(a, "status").env("HARNESS_TOKEN", text(&facts["token"])).ok()["agent"], "ci");
    ctl!(a, "claim held --agent other").refused(3, "held");

    let trusted: Vec<_> = facts["ids"].as_array().unwrap().iter().map(text).collect();
    let offline = Node::new("offline");
    let verified = ctl!(offline, "receipts verify '{}/bundle' --trust {}", folder.display(), trusted.join(","));
    assert!(verified.ok()["receipts"].as_u64() >= Some(8));

    // The port in it may be taken by now.
    let ticket: Ticket = read("ticket").parse().unwrap();
    assert_eq!(ticket.to_string(), read("ticket").trim());
    let ticket = Ticket { addresses: vec![text(&a.status()["node"]["listen"]).parse().unwrap()], ..ticket };
    let newcomer = clocks.of_node(Node::new("new").with_flags("--roaming"));
    ctl!(newcomer, "join {ticket}").ok();
    agrees(&newcomer, "work list");

    let envelopes = read("envelopes.jsonl");
    for envelope in envelopes.lines() {
        Inbound::<Value, _>::parse(envelope.as_bytes(), envelope.len()).unwrap().verify().unwrap();
    }
    let [batch, _, _, swapped, ..] = envelopes.lines().collect::<Vec<_>>()[..] else { panic!("{envelopes}") };
    let mut peer = Peer::connect(&a, 1);
    let answer = peer.ask(&proposal(&facts["roster"], batch)).unwrap();
    assert_eq!(answer["applied"]["verdicts"]["Ok"][0]["result"]["Ok"]["item"]["title"], "sealed", "{answer}");
    peer.ask(&json!({"agents.swap": serde_json::from_str::<Value>(swapped).unwrap()["payload"]["body"]})).unwrap();
    a.stop();

    let restored = Node::new("a");
    ctl!(restored, "restore '{}/backup' --yes", folder.display()).ok();
    agrees(&clocks.of_node(restored), "work show finished");
}

#[test]
fn a_home_a_backup_a_ticket_a_bundle_and_envelopes_of_format_1_open_whole() {
    open(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1"));
}

#[test]
fn so_does_what_is_written_today() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("HARNESS_KEEP_FIXTURE").map_or_else(|| scratch.path().into(), PathBuf::from);
    write(&folder);
    open(&folder);
}

#[test]
fn scenario_27_upgrading_one_node_at_a_time_locks_out_none() {
    let mut nodes = Cluster::joining(Cluster::NAMES.map(|name| earlier(name).running())).led_by_first();
    let fence = ctl!(nodes[0], "lock --resource kept --agent x").fence();
    let mut finished = 0;
    let mut work_on = |nodes: &[&Node]| {
        for (node, reader) in nodes.iter().zip(nodes.iter().cycle().skip(1)) {
            finished += 1;
            node.add(&[&format!("item-{finished}")]);
            let receipt = ctl!(node, "run --claim item-{finished} -- true").ok()["receipt"].clone();
            assert_eq!(reader.item(&format!("item-{finished}"))["state"], "done");
            ctl!(reader, "receipts show {receipt}").ok();
            ctl!(reader, "lock --resource kept --agent y").refused(3, "held");
        }
    };
    for upgraded in 0..3 {
        nodes[upgraded].stop();
        work_on(&[&nodes[(upgraded + 1) % 3], &nodes[(upgraded + 2) % 3]]);
        nodes[upgraded].program = Node::new("any").program;
        nodes[upgraded].start();
        nodes[upgraded].await_voters(&Cluster::NAMES);
        work_on(&nodes.iter().collect::<Vec<_>>());
    }
    ctl!(nodes[0], "check {fence} --agent x").ok();
    nodes.iter().for_each(|node| drop(ctl!(node, "receipts verify").ok()));

    let state = || ["work list", "peer list"].map(|line| nodes[0].ctl(line).ok());
    let before = state();
    let mut future = Peer::dial(&nodes[0], SecretKey::from_seed([1; 32]));
    assert_eq!(future.hello(json!([2]), json!(["ed25519-jcs-v1"])), refusal("incompatible-peer"));
    assert!(future.ask(&future.joining(&nodes[0].ticket("").parse().unwrap())).is_err());
    assert_eq!(state(), before);
}
