use harness_proto::{Digest, canonical};
use serde_json::{Value, json};

use crate::support::{Cluster, Network, Node, Repo, column, text, wait_until};

#[test]
fn a_run_is_listed_and_verified_elsewhere_after_its_node_has_gone() {
    let (mut cluster, repo) = (Cluster::of_three(), Repo::new());
    cluster[0].add(&["task"]);
    let ran = ctl!(cluster[1], "run --claim task --agent x -- sh -c 'echo more >> README.md'").at(&repo).ok();
    cluster[1].kill();

    let id = text(&ran["receipt"]);
    let latecomer = Node::started("d").join(&cluster[0], "");
    for node in [&cluster[2], &latecomer] {
        wait_until("the log is here", || ctl!(node, "receipts show {id}").finish().json()["checkpoint"].is_string());
        let listed = &ctl!(node, "receipts list --kind run --node b --item task").ok()["receipts"];
        assert_eq!((column(listed, "id"), column(listed, "node")), (json!([id]), json!(["b"])));
        let verified = ctl!(node, "receipts verify").ok();
        assert!(
            verified["unanchored"] == 0
                && verified["logs"].as_array().unwrap().iter().any(|log| log["node"] == "b" && log["size"] == 1)
        );
    }

    let receipt = &ctl!(latecomer, "receipts show {}", &id[7..19]).ok()["receipt"];
    assert_eq!(Digest::of(canonical::to_string(receipt).unwrap()).to_string(), id);
    assert_eq!(
        [&receipt["agent"], &receipt["item"], &receipt["fence"], &receipt["exitCode"]],
        [&json!("x@b"), &json!("task"), &ran["fence"], &json!(0)]
    );
    assert_eq!(
        [&receipt["source"]["commit"], &receipt["source"]["tree"]],
        [&json!(repo.git("rev-parse HEAD")), &json!(repo.git("rev-parse HEAD^{tree}"))]
    );
    assert_eq!((&receipt["source"]["clean"], &receipt["sourceAfter"]["clean"]), (&json!(true), &json!(false)));
    assert_eq!(repo.git("status --porcelain"), "M README.md");
    repo.git("add --all");
    assert_eq!(receipt["sourceAfter"]["tree"], repo.git("write-tree"));
}

#[test]
fn a_run_with_no_lease_needs_no_quorum_and_its_receipt_spreads_later() {
    let network = Network::new();
    let cluster = Cluster::joining(Cluster::NAMES.map(|name| network.node(name)));
    network.isolate(&["c"]);
    let id = ctl!(cluster[2], "run -- true").ok()["receipt"].clone();
    assert_eq!(ctl!(cluster[2], "receipts show {id}").ok()["receipt"]["source"], Value::Null);
    ctl!(cluster[0], "receipts show {id}").refused(2, "not-found");
    network.isolate(&[]);
    wait_until("it has spread", || cluster.iter().all(|node| ctl!(node, "receipts show {id}").finish().status == 0));
}

#[test]
fn filters_combine_and_pages_follow_each_other_newest_first() {
    let a = Node::started("a");
    a.add(&["x", "y"]);
    let b = Node::started("b").join(&a, "");
    let mut runs = Vec::new();
    for n in 0..12 {
        let (node, item) = ([&a, &b][n % 2], ["x", "y", "y"][n % 3]);
        runs.insert(0, (ctl!(node, "run --claim {item} -- true").ok()["receipt"].clone(), node.name.as_str(), item));
        ctl!(node, "work reopen {item}").ok();
    }
    for (filter, node, item) in
        [("", "", ""), ("--node b", "b", ""), ("--item y", "", "y"), ("--node a --item y", "a", "y")]
    {
        let expected: Vec<_> =
            runs.iter().filter(|run| run.1.contains(node) && run.2.contains(item)).map(|run| run.0.clone()).collect();
        let (mut found, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = ctl!(a, "receipts list --kind run {filter} --limit 3 {cursor}").ok();
            found.extend(column(&page["receipts"], "id").as_array().unwrap().clone());
            let Some(next) = page["next"].as_str() else { break };
            cursor = format!("--cursor {next}");
        }
        assert_eq!(found, expected, "{filter}");
    }
    assert_eq!(ctl!(a, "receipts list --kind audit").ok()["receipts"], json!([]));
    ctl!(a, "receipts list --node nobody").refused(2, "not-found");
    ctl!(a, "receipts show ''").refused(2, "invalid-request");
}

#[test]
fn verify_catches_a_receipt_that_was_changed_on_disk() {
    let node = Node::started("a");
    let id = ctl!(node, "run -- echo honest").ok()["receipt"].clone();
    ctl!(node, "backup file").ok();

    // A backup is the store in the open, so edit one and put its checksum right.
    let backup = std::fs::read(node.dir().join("file")).unwrap();
    let (heading, dump) = backup.split_at(backup.iter().position(|byte| *byte == b'\n').unwrap() + 1);
    let (mut heading, mut dump) = (serde_json::from_slice::<Value>(heading).unwrap(), dump.to_vec());
    let at = dump.windows(6).position(|word| word == b"honest").unwrap();
    dump[at..at + 6].copy_from_slice(b"forged");
    heading["dump"]["digest"] = json!(Digest::of(&dump));
    let mut copy = Node::new("a");
    std::fs::write(copy.dir().join("file"), [format!("{heading}\n").as_bytes(), &dump].concat()).unwrap();
    ctl!(copy, "restore file --yes").ok();

    copy.start();
    ctl!(copy, "receipts verify").refused(1, "verification-failed");
    ctl!(copy, "receipts show {id}").refused(1, "verification-failed");
}
