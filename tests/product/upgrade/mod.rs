//! What an earlier release wrote opens whole. `tests/earlier` runs that release's own programs.
//!
//! At a release, `HARNESS_KEEP_FIXTURE` names a folder for what this build writes, which becomes its format's fixture.

mod cluster;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use harness_proto::Timestamp;
use harness_proto::wire::ingress::Inbound;
use harness_proto::wire::ticket::Ticket;
use serde_json::{Value, json};

use crate::support::peer::{Peer, proposal};
use crate::support::{Clocks, Node, Process, Repo, column, length, text, wait_until};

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

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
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
    let mut a = Node::started("a");
    let repo = Repo::enrolled(crate::gate::PROJECT);
    let mut b = Node::new("b").with_flags("--roaming").running().join(&a, "");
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
    let clocks = Clocks::at(&facts["at"]);
    let agrees = |node: &Node, line: &str| {
        let (now, before) = (node.ctl(line).ok(), &facts["answers"][line]);
        assert!(before.is_object() && holds(&now, before), "{line} was {before} and is {now}");
    };

    let mut a = clocks.of_node(Node::unpacked("a", &folder.join("home.tar.gz")));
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

    // The home that it replaces is of the same format as the backup.
    let restored = Node::unpacked("a", &folder.join("home.tar.gz"));
    ctl!(restored, "restore '{}/backup' --yes --force", folder.display()).ok();
    agrees(&clocks.of_node(restored), "work show finished");
}

#[test]
fn a_home_a_backup_a_ticket_a_bundle_and_envelopes_of_format_1_open_whole() {
    open(&fixture("format-1"));
}

#[test]
fn so_does_what_is_written_today() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("HARNESS_KEEP_FIXTURE").map_or_else(|| scratch.path().into(), PathBuf::from);
    write(&folder);
    open(&folder);
}

#[test]
fn three_voters_of_format_1_come_up_together_whole_and_raise_their_rules() {
    let stored = cluster::open(&fixture("format-1-cluster"));
    assert_eq!(stored, json!(["held", "finished"]), "the item `late` is only in the Raft log");
}

#[test]
fn a_migration_that_is_killed_after_any_write_is_finished_by_the_next_start() {
    let folder = fixture("format-1");
    let facts: Value = serde_json::from_slice(&fs::read(folder.join("facts.json")).unwrap()).unwrap();
    let clocks = Clocks::at(&facts["at"]);
    let mut formats = Vec::new();
    while formats.last().is_none_or(|format| format != "2\n") {
        let writes = formats.len() + 1;
        let mut node = Node::unpacked("a", &folder.join("home.tar.gz"));
        clocks.govern(&mut node);
        let mut doomed = node.daemon();
        doomed.env("KILL_AFTER_WRITES", writes.to_string());
        let killed = Process::start(doomed).finish();
        assert_eq!(killed.status, -1, "{killed:?}");
        formats.push(fs::read_to_string(node.home.join("format")).unwrap());

        node.start();
        for line in ["work list", "work show held", "inbox --agent reader"] {
            wait_until(&format!("`{line}` is whole, after a kill at write {writes}"), || {
                holds(&node.ctl(line).ok(), &facts["answers"][line])
            });
        }
        ctl!(node, "receipts verify").ok();
    }
    formats.dedup();
    assert_eq!(formats, ["1\n", "1 to 2\n", "2\n"]);
}
