//! What a daemon makes of envelopes, from the handshake to the replay mark.

use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::wire::envelope::{Metadata, seal};
use harness_proto::wire::raft::AppendReply;
use harness_proto::{Domain, SecretKey, canonical};
use serde_json::{Value, json};

use crate::support::peer::{Peer, proposal, refusal};
use crate::support::{Node, column, length, text};

fn titles(node: &Node) -> Value {
    column(&ctl!(node, "work list").ok()["items"], "title")
}

#[test]
fn a_peer_with_no_common_version_or_suite_is_refused() {
    let node = Node::started("a");
    node.add(&["one"]);
    assert_eq!(
        Peer::dial(&node, SecretKey::from_seed([1; 32])).hello(json!([1, 3]), json!(["ed25519-jcs-v1"])),
        refusal("incompatible-peer")
    );
    assert_eq!(
        Peer::dial(&node, SecretKey::from_seed([1; 32])).hello(json!([2]), json!(["legacy"])),
        refusal("incompatible-peer")
    );

    let (mut peer, _) = Peer::member(&node, 1, "peer");
    let mut payload =
        serde_json::from_str::<Value>(&peer.seal(&json!({"space.roster": {}}))).unwrap()["payload"].take();
    payload["suite"] = "legacy".into();
    let signature = peer.key.sign(Domain::Envelope, canonical::to_string(&payload).unwrap().as_bytes());
    assert_eq!(
        peer.send(&canonical::to_string(&json!({"payload": payload, "signature": signature})).unwrap()),
        refusal("incompatible-peer")
    );
}

#[test]
fn an_unknown_key_can_only_ask_to_join() {
    let node = Node::started("a");
    let (_member, roster) = Peer::member(&node, 1, "peer");
    let mut stranger = Peer::connect(&node, 2);
    for message in [
        json!({"space.roster": {}}),
        json!({"space.rejoin": {}}),
        json!({"ledger.sizes": {}}),
        proposal(&roster, &stranger.batch(&roster, "no")),
    ] {
        assert_eq!(stranger.ask(&message), refusal("unknown-peer"));
    }
    assert_eq!(stranger.send_frame(20_000, ""), refusal("too-large"));
    assert_eq!(titles(&node), json!([]));
}

#[test]
fn changed_oversized_and_misaddressed_envelopes_are_refused_and_mark_nothing() {
    let node = Node::started("a");
    let (mut peer, roster) = Peer::member(&node, 1, "peer");
    let message = proposal(&roster, &peer.batch(&roster, "genuine"));
    let envelope = peer.seal(&message);

    assert_eq!(peer.send(&envelope.replace("genuine", "changed")), refusal("bad-signature"));
    assert_eq!(peer.send(&envelope.replacen(':', ": ", 1)), refusal("malformed-envelope"));
    assert_eq!(
        peer.send(&envelope.replacen(r#""suite""#, r#""space":null,"suite""#, 1)),
        refusal("malformed-envelope")
    );
    assert_eq!(peer.send(&"[".repeat(100_000)), refusal("malformed-envelope"));
    assert_eq!(peer.send_frame(u32::MAX, &envelope), refusal("too-large"));
    let metadata = peer.metadata();
    assert_eq!(
        peer.send(&seal(&peer.key, Metadata { audience: Some(peer.key.id()), ..metadata }, &message).unwrap()),
        refusal("wrong-audience")
    );
    assert_eq!(
        peer.send(&seal(&SecretKey::from_seed([2; 32]), metadata, &message).unwrap()),
        refusal("wrong-audience")
    );
    assert_eq!(titles(&node), json!([]));

    assert!(peer.send(&envelope).is_ok());
    assert_eq!(titles(&node), json!(["genuine"]));
}

#[test]
fn a_replay_is_refused_on_the_same_connection_on_another_and_after_a_restart() {
    let mut node = Node::started("a");
    let (mut peer, roster) = Peer::member(&node, 1, "peer");
    let message = proposal(&roster, &peer.batch(&roster, "once"));
    let envelope = peer.seal(&message);
    assert!(peer.send(&envelope).is_ok());
    assert_eq!(peer.send(&envelope), refusal("replayed"));
    assert_eq!(Peer::connect(&node, 1).send(&envelope), refusal("replayed"));

    node.kill();
    node.start();
    node.await_quorum();
    let mut peer = Peer::connect(&node, 1);
    assert_eq!(peer.send(&envelope), refusal("replayed"));
    // The stored batch inside can be passed on in a fresh envelope, and then its request id stops it.
    assert_eq!(peer.ask(&message).unwrap()["applied"]["verdicts"]["Ok"][0]["replayed"], true);
    assert_eq!(titles(&node), json!(["once"]));
}

#[test]
fn a_batch_that_its_node_did_not_sign_applies_as_nothing() {
    let node = Node::started("a");
    let (mut peer, roster) = Peer::member(&node, 1, "peer");
    let forged = peer.batch(&roster, "forged").replace(&peer.key.id().to_string(), &peer.node.to_string());
    let strangers = Peer::connect(&node, 2).batch(&roster, "stranger's");
    for (batch, code) in [(forged, "bad-signature"), (strangers, "denied"), ("{}".into(), "malformed-envelope")] {
        assert_eq!(peer.ask(&proposal(&roster, &batch)).unwrap()["applied"]["verdicts"]["Err"]["code"], code);
    }
    assert_eq!(titles(&node), json!([]));
}

#[test]
fn only_a_peer_speaks_in_raft_and_only_as_itself() {
    let node = Node::started("a");
    for (seed, role, speaks_as) in [(1, "guest", 2), (2, "peer", 1)] {
        let (mut peer, roster) = Peer::member(&node, seed, role);
        assert_eq!(peer.open_appends(&roster, speaks_as).err().unwrap(), "denied");
    }
    assert_eq!(node.status()["space"]["leader"], "a");
}

#[test]
fn each_frame_of_a_stream_of_appends_is_checked() {
    let node = Node::started("a");
    let (mut peer, roster) = Peer::member(&node, 1, "peer");
    let heartbeat =
        |term: u64, leader: u64| json!({"vote": {"term": term, "leader": leader, "won": true}, "entries": []});
    let mut open = || {
        let mut stream = peer.open_appends(&roster, 2).unwrap();
        // It is from an old term, so it changes nothing.
        (0..2).for_each(|_| assert!(matches!(stream.append(heartbeat(0, 2)), Some(AppendReply::HigherVote(_)))));
        stream
    };
    let append = |count: u64, payload: Value| {
        let entry = |index| json!({"id": {"term": 99, "leader": 2, "index": index}, "payload": payload});
        json!({"vote": heartbeat(99, 2)["vote"], "entries": Vec::from_iter((0..count).map(entry))})
    };
    let huge_id = json!({"membership": {"voters": [], "replicas": [u64::MAX]}});
    for request in [heartbeat(99, 1), heartbeat(u64::MAX, 2), append(301, json!("blank")), append(1, huge_id)] {
        assert_eq!(open().append(request), None);
    }
    for bytes in [&[0, 0, 0, 2, 255, 255][..], &[255; 4]] {
        let mut stream = open();
        stream.send(bytes);
        assert_eq!(stream.receive(), None);
    }
    let mut stream = open();
    node.adopt_policy("forbid (principal is Node, action, resource);");
    assert_eq!(stream.append(heartbeat(99, 2)), None);
    assert_eq!(node.status()["space"]["leader"], "a");
}

#[test]
fn a_log_is_taken_only_as_its_node_signed_it() {
    let node = Node::started("a");
    let (mut peer, _) = Peer::member(&node, 1, "peer");
    let receipts = ["one", "two", "three"].map(|item| peer.receipt(item));
    let mut swapped = peer.page(&receipts[..2], 0);
    swapped["ledger.page"]["receipts"][1] = json!(receipts[2]);
    let altered = SignedReceipt { text: receipts[0].text.replace("one", "won"), ..receipts[0].clone() };
    for page in [swapped, peer.page(&[altered], 0), peer.page(&[Peer::connect(&node, 2).receipt("one")], 0)] {
        assert_eq!(peer.ask(&page), refusal("verification-failed"));
    }
    ctl!(node, "receipts list --kind note").refused(2, "invalid-request");

    assert_eq!(peer.ask(&peer.page(&receipts[..2], 0)), Ok(json!(2)));
    let rewritten = [peer.receipt("zero"), receipts[1].clone(), receipts[2].clone()];
    assert_eq!(peer.ask(&peer.page(&rewritten, 2)), refusal("verification-failed"));
    assert_eq!(length(&ctl!(node, "receipts list --kind note").ok()["receipts"]), 2);
}

#[test]
fn a_checkpoint_is_read_past_signatures_by_unknown_keys() {
    let node = Node::started("a");
    let (mut peer, _) = Peer::member(&node, 1, "peer");
    let mut page = peer.page(&[peer.receipt("one")], 0);
    let note = text(&page["ledger.page"]["checkpoint"]);
    let (body, own) = note.split_once("\n\n").unwrap();
    let (name, signature) = own.rsplit_once(' ').unwrap();
    let post_quantum = format!("\u{2014} witness.example/w1 {}\n", "AAAA".repeat(1600));
    let same_name_other_key = format!("{name} {}\n", "AAAA".repeat(24));
    let same_key_bad_signature = format!("{name} {}AAAAAAAA{}", &signature[..8], &signature[16..]);
    let mut send = |signatures: &[&str]| {
        page["ledger.page"]["checkpoint"] = format!("{body}\n\n{}", signatures.concat()).into();
        peer.ask(&page)
    };
    for signatures in [&[&*post_quantum][..], &[&same_key_bad_signature, own], &[own, "not a signature\n"]] {
        assert_eq!(send(signatures), refusal("verification-failed"));
    }
    assert_eq!(send(&[&post_quantum.repeat(15), own, &same_name_other_key]), Ok(json!(1)));
    ctl!(node, "receipts verify").ok();
}
