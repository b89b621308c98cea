//! What a key can still sign once its node has rotated.

use harness_proto::SecretKey;
use harness_proto::crypto::merkle::Frontier;
use harness_proto::ledger::checkpoint::{Checkpoint, LogId};
use harness_proto::ledger::receipt::{Receipt, SignedReceipt};
use serde_json::json;

use crate::support::peer::{Peer, refusal};
use crate::support::{Node, Repo, length, text, wait_until};

const PROJECT: &str = "[profiles.test]\ncommand = ['true']";

fn key_of(node: &Node) -> SecretKey {
    SecretKey::from_pem(&std::fs::read_to_string(node.home.join("node.key")).unwrap()).unwrap()
}

fn runs(node: &Node) -> usize {
    length(&ctl!(node, "receipts list --kind run").ok()["receipts"])
}

#[test]
fn receipts_from_before_a_rotation_still_spread_verify_and_prove_checks() {
    let (a, repo) = (Node::started("a"), Repo::enrolled(PROJECT));
    let mut b = Node::new("b").with_flags("--roaming").running().join(&a, "");
    ctl!(a, "work add task --id task --require test").at(&repo).ok();
    ctl!(b, "backup file").ok();
    ctl!(b, "run --profile test").at(&repo).ok();
    ctl!(b, "receipts export --out before").ok();
    // The restored node lacks that run when it is told to rotate.
    b.kill();
    ctl!(b, "restore file --force").ok();
    b.start();
    let key = ctl!(b, "key rotate").ok()["key"].take();
    let ids = [&a, &b].map(|node| text(&node.status()["node"]["id"]));
    ctl!(b, "receipts verify before --trust {}", ids.join(",")).ok();
    b.stop();

    let late = Node::new("late").with_flags("--roaming").running().join(&a, "");
    wait_until("it has the run", || runs(&late) == 1);
    ctl!(late, "receipts verify").ok();
    let fence = ctl!(late, "claim task").at(&repo).fence();
    ctl!(late, "done {fence}").at(&repo).ok();
    ctl!(a, "receipts export --kind run --out after").ok();
    assert_eq!(ctl!(a, "receipts verify after --trust {},{key} --home none", ids[0]).ok()["receipts"], 1);
}

#[test]
fn a_retired_key_cannot_add_receipts_prove_a_check_or_frame_its_node() {
    let (a, repo) = (Node::started("a"), Repo::enrolled(PROJECT));
    let b = Node::new("b").with_flags("--roaming").running().join(&a, "");
    ctl!(a, "work add task --id task --require test").at(&repo).ok();
    let (mut helper, roster) = Peer::member(&a, 1, "guest");
    let genuine = ctl!(b, "run --profile test").at(&repo).ok()["receipt"].take();
    let stolen = key_of(&b);
    ctl!(b, "key rotate").ok();
    let shown = ctl!(a, "receipts show {genuine}").ok();
    let receipt: Receipt = serde_json::from_value(shown["receipt"].clone()).unwrap();
    let log: LogId = text(&shown["position"]["log"]).parse().unwrap();
    let files = receipt.run.as_ref().unwrap().source.as_ref().unwrap().files();
    assert_eq!(helper.order(&roster, &json!({"acquire": {"target": {"item": {"id": "task"}}}})), None);
    let fence = a.leases()[0]["fence"].take();

    for key in [stolen.rotated([7; 32]).unwrap(), stolen] {
        let forged = Receipt { agent: Some("thief@b".into()), ..receipt.clone() }.sign(&key).unwrap();
        let page = |log, receipts: &[&SignedReceipt]| {
            let mut tree = Frontier::default();
            receipts.iter().for_each(|receipt| drop(tree.push(receipt.text.as_bytes())));
            let checkpoint = Checkpoint::unsigned(helper.space, log, tree.head()).signed_by(&key).note();
            json!({"from": receipts.len() - 1, "receipts": [&forged], "checkpoint": checkpoint, "proof": []})
        };
        let appended = page(log, &[&receipt.sign(&key).unwrap(), &forged]);
        let (new_log, rewritten) = (page(LogId::Node(key.id(), uuid::Uuid::max()), &[&forged]), page(log, &[&forged]));
        for page in [appended, new_log] {
            assert_eq!(helper.ask(&json!({"ledger.page": page})), refusal("verification-failed"));
        }
        helper.ask(&json!({"ledger.heads": {"checkpoints": [rewritten["checkpoint"]], "forks": []}})).unwrap();
        let done = json!({"finish": {"lease": fence, "verdict": "done", "files": files, "evidence": [forged]}});
        assert_eq!(helper.order(&roster, &done).as_deref(), Some("evidence-missing"));
    }
    assert_eq!((runs(&a), &a.status()["space"]["forks"]), (1, &json!([])));
    ctl!(a, "receipts verify").ok();
}

#[test]
fn a_bundle_from_a_copy_that_has_the_retired_key_fails_for_whoever_knows_the_rotation() {
    let (a, mut copy) = (Node::started("a"), Node::new("a"));
    ctl!(a, "run -- true").ok();
    ctl!(a, "backup file").ok();
    let rotated = ctl!(a, "key rotate").ok();
    ctl!(copy, "restore '{}/file' --yes", a.dir().display()).ok();
    copy.start();
    ctl!(copy, "run -- echo forged").ok();
    ctl!(copy, "receipts export --kind run --out '{}/forged'", a.dir().display()).ok();
    ctl!(a, "receipts export --kind run --out genuine").ok();

    for flags in [format!("--trust {} --home none", rotated["key"]), format!("--trust {}", rotated["id"])] {
        ctl!(a, "receipts verify genuine {flags}").ok();
        ctl!(a, "receipts verify forged {flags}").refused(1, "verification-failed");
    }
}
