//! Damaged files: a node has all that it acknowledged, or says that it doesn't, and there is a way back.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::{Api, Cluster, Node, Process, column, text, wait_until};

const EACH: usize = 30;

type Damage = fn(&mut Vec<u8>, usize);

const DAMAGES: [(&str, Damage); 3] = [
    ("a flipped bit", |bytes, at| bytes[at] ^= 1),
    ("cut short", |bytes, at| bytes.truncate(at)),
    ("zeroed", |bytes, at| bytes[at..].fill(0)),
];

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let entries = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// `tenths` is of the way to the file's last byte that isn't zero.
fn spoil(file: &Path, damage: Damage, tenths: usize) {
    let mut bytes = fs::read(file).unwrap();
    let used = bytes.iter().rposition(|byte| *byte != 0).unwrap();
    damage(&mut bytes, used * tenths / 10);
    fs::write(file, bytes).unwrap();
}

fn raft_log(node: &Node) -> PathBuf {
    files_in(&node.home.join("raft"))
        .into_iter()
        .find(|file| file.extension().is_some_and(|kind| kind == "wal"))
        .unwrap()
}

fn fill(node: &Node) -> u64 {
    let mut api = Api::connect(node);
    node.add(&["held"]);
    node.unread("reader");
    for n in 0..EACH {
        api.ok("x", "work/add", &json!({"title": n.to_string()}));
        api.ok("x", "mail/send", &json!({"to": "reader", "body": n.to_string()}));
    }
    ctl!(node, "run -- true").ok();
    ctl!(node, "claim held --agent x").fence()
}

fn holdings(node: &Node) -> [Value; 4] {
    let runs = ctl!(node, "receipts list --kind run").ok();
    let items = ctl!(node, "work export").finish().lines();
    [items, column(&node.leases(), "fence"), node.unread("reader"), column(&runs["receipts"], "id")]
}

#[track_caller]
fn assert_refuses_to_start(node: &Node, way_back: &str) {
    let ended = Process::start(node.daemon()).finish();
    ended.failed_saying("is damaged");
    ended.failed_saying(way_back);
}

#[test]
fn no_damage_to_any_file_is_taken_for_less_data() {
    let mut whole = Node::started("a");
    fill(&whole);
    let expected = holdings(&whole);
    whole.kill();
    let is_kept = |file: &PathBuf| fs::read(file).is_ok_and(|bytes| bytes.iter().any(|byte| *byte != 0));
    let files = ["store", "raft"].iter().flat_map(|part| files_in(&whole.home.join(part))).filter(is_kept);
    let mut refusals = 0;
    for (file, ((name, damage), tenths)) in files.flat_map(|file| {
        DAMAGES.into_iter().flat_map(|damage| [0, 5, 10].map(|at| (damage, at))).map(move |case| (file.clone(), case))
    }) {
        let mut copy = Node::new("a");
        copy.sh(&whole.home, "cp -a format node.key store raft \"$TO\"").env("TO", &copy.home).finish().printed();
        spoil(&copy.home.join(file.strip_prefix(&whole.home).unwrap()), damage, tenths);
        let (mut daemon, case) = (Process::start(copy.daemon()), format!("{}, {name} at {tenths}/10", file.display()));
        wait_until(&case, || daemon.has_ended() || daemon.stderr().contains(" ready "));
        if daemon.has_ended() {
            let ended = daemon.finish();
            assert!(ended.status == 5 && ended.stderr.contains("is damaged"), "{case}: {ended:?}");
            refusals += 1;
        } else {
            println!("{case}: it started");
            assert_eq!(holdings(&copy), expected, "{case}");
        }
        copy.kill();
    }
    assert!(refusals > 20, "{refusals}");
}

#[test]
fn a_start_that_was_cut_short_is_no_damage() {
    let mut node = Node::started("a");
    fill(&node);
    let expected = holdings(&node);
    node.kill();
    fs::write(node.home.join("store/snap.0000000000FFFFFF.generating"), "").unwrap();
    node.start();
    assert_eq!(holdings(&node), expected);
}

#[test]
fn a_voter_with_a_damaged_log_rejoins_without_it() {
    let mut cluster = Cluster::of_three();
    fill(&cluster[0]);
    let (expected, node) = (holdings(&cluster[0]), &mut cluster[0]);
    node.kill();
    spoil(&raft_log(node), DAMAGES[1].1, 5);
    assert_refuses_to_start(node, "Delete");

    fs::remove_dir_all(node.home.join("raft")).unwrap();
    node.start();
    node.await_voters(&Cluster::NAMES);
    assert_eq!(holdings(node), expected);
}

#[test]
fn a_log_whose_files_are_deleted_is_not_taken_for_a_new_one() {
    assert_log_is_lost_after(|file| fs::remove_file(file).unwrap());
}

#[test]
fn a_log_whose_files_are_emptied_is_not_taken_for_a_new_one() {
    assert_log_is_lost_after(|file| fs::write(file, "").unwrap());
}

fn assert_log_is_lost_after(damage: fn(PathBuf)) {
    let mut node = Node::started("a");
    let fence = fill(&node);
    node.stop();
    files_in(&node.home.join("raft")).into_iter().for_each(damage);
    node.start();
    assert!(node.process().stderr().contains("the Raft log is gone"));
    ctl!(node, "lock --resource r --timeout 200ms").refused(5, "no-quorum");
    ctl!(node, "space recover --yes").ok();
    assert!(ctl!(node, "claim held").fence() > fence);
}

#[test]
fn a_sole_voter_with_a_damaged_log_recovers_from_its_store() {
    let mut node = Node::started("a");
    let fence = fill(&node);
    node.stop();
    spoil(&raft_log(&node), DAMAGES[0].1, 5);
    assert_refuses_to_start(&node, "space recover");

    fs::remove_dir_all(node.home.join("raft")).unwrap();
    node.start();
    ctl!(node, "claim held --timeout 200ms").refused(5, "no-quorum");
    ctl!(node, "space recover --yes").ok();
    assert!(ctl!(node, "claim held").fence() > fence);
    assert_eq!(crate::support::length(&node.unread("reader")), EACH);
}

#[test]
fn a_node_with_a_damaged_store_is_restored_and_catches_up() {
    let mut cluster = Cluster::of_three();
    let node = &mut cluster[0];
    ctl!(node, "backup early").ok();
    fill(node);
    let [items, leases, _, runs] = holdings(node);
    node.kill();
    spoil(&node.home.join("store/db"), DAMAGES[0].1, 5);
    assert_refuses_to_start(node, "restore --force");

    ctl!(node, "restore early --force").ok();
    node.start();
    node.await_voters(&Cluster::NAMES);
    let expected = [items, leases, json!([]), runs];
    wait_until("it has all but its mail again", || holdings(node) == expected);
}

#[test]
fn a_sole_voter_gets_back_from_a_peer_what_its_backup_lacks() {
    let mut voter = Node::started("a");
    let laptop = Node::new("laptop").with_flags("--roaming").running().join(&voter, "");
    ctl!(voter, "backup early").ok();
    voter.add(&["newer"]);
    laptop.await_state("newer", "ready");
    voter.kill();
    spoil(&voter.home.join("store/db"), DAMAGES[0].1, 5);
    let warning = ctl!(voter, "restore early --force").refused(2, "confirmation-needed");
    assert!(text(&warning["hint"]).contains("--rejoin"), "{warning}");

    ctl!(voter, "restore early --force --rejoin").ok();
    voter.start();
    wait_until("they are connected", || {
        ctl!(voter, "peer list --timeout 200ms").finish().json()["peers"][1]["connected"] == true
    });
    let refusal = ctl!(voter, "space recover --yes").refused(3, "blocked");
    assert!(text(&refusal["hint"]).contains("Recover on laptop"), "{refusal}");
    ctl!(laptop, "space recover --yes").ok();
    voter.await_voters(&["a"]);
    ctl!(voter, "claim newer").ok();
}
