//! A member that misbehaves. `wire` has its forgeries, replays and downgrades.

use std::sync::atomic::{AtomicBool, Ordering};

use harness_proto::crypto::merkle::TreeHead;
use harness_proto::ledger::checkpoint::Checkpoint;
use harness_proto::wire::raft::{AppendReply, Vote};
use harness_proto::{Digest, SecretKey};
use serde_json::{Value, json};

use crate::support::peer::{Peer, proposal, refusal};
use crate::support::{Cluster, Node, column, length, text, wait_until};

fn claim(item: &str) -> Value {
    json!({"acquire": {"target": {"item": {"id": item}}}})
}

#[test]
fn a_member_cannot_exceed_its_role_or_end_another_nodes_lease() {
    let node = Node::started("a");
    node.add(&["one", "two"]);
    let fence = ctl!(node, "claim one --agent x").fence();
    let [(mut guest, roster), (mut observer, _)] =
        [(1, "guest"), (2, "observer")].map(|(seed, role)| Peer::member(&node, seed, role));
    for command in [
        json!({"issue": {"ticket": Digest::of("x"), "role": "peer", "ttlMs": 60_000, "uses": 1}}),
        json!({"govern": {"node": guest.node, "measure": "evict", "role": "peer"}}),
        json!({"takeOver": {"fence": fence, "reason": "mine"}}),
        json!({"addGrant": {"action": "publish", "to": "x", "ttlMs": 60_000}}),
        json!({"reseat": {"node": guest.node}}),
        json!({"cancelItem": {"id": "one"}}),
    ] {
        for peer in [&mut guest, &mut observer] {
            assert_eq!(peer.order(&roster, &command).as_deref(), Some("denied"), "{command}");
        }
    }
    // Its agent has the holder's name, on another node.
    assert_eq!(guest.order(&roster, &json!({"finish": {"lease": fence, "verdict": "done"}})).unwrap(), "not-holder");
    assert_eq!(observer.order(&roster, &claim("two")).unwrap(), "denied");
    let output = json!({"ledger.output": {"node": guest.node, "receipt": ctl!(node, "run -- echo x").ok()["receipt"]}});
    assert_eq!(observer.ask(&output), refusal("denied"));
    assert_eq!(guest.ask(&output).unwrap()["stdout"], "x\n");
    assert_eq!(guest.order(&roster, &claim("two")), None);
    ctl!(node, "check {fence} --agent x").ok();
}

#[test]
fn a_guest_cannot_depose_the_leader_by_answering_with_a_higher_vote() {
    for (role, is_believed) in [("guest", false), ("observer", false), ("peer", true)] {
        let node = Node::started("a");
        let (mut member, _) = Peer::member(&node, 1, role);
        let lie = AppendReply::HigherVote(Vote { term: 1000, leader: 2, won: false });
        let mut terms = (0..8).map(|_| member.serve_append(&lie).vote.term);
        assert_eq!(terms.any(|term| term >= 1000), is_believed, "{role}");
        node.add(&["after"]);
    }
}

#[test]
fn a_learner_that_denies_entries_it_has_confirmed_stops_nobody() {
    let node = Node::started("a");
    let (mut member, _) = Peer::member(&node, 1, "observer");
    for (item, reply) in [("success", AppendReply::Success), ("conflict", AppendReply::Conflict)] {
        (0..6).for_each(|_| drop(member.serve_append(&reply)));
        node.add(&[item]);
    }
    assert_eq!(node.status()["space"]["problem"], Value::Null);
}

#[test]
fn only_a_peers_false_root_for_the_board_fails_verification() {
    let node = Node::started("a");
    for (seed, role, status) in [(1, "observer", 0), (2, "guest", 0), (3, "peer", 1)] {
        let (mut member, _) = Peer::member(&node, seed, role);
        let log = text(&ctl!(node, "receipts verify").ok()["logs"][0]["log"]).parse().unwrap();
        let lie = Checkpoint::unsigned(member.space, log, TreeHead { size: 1, root: Digest::of("lie") });
        let shown = json!({"ledger.heads": {"checkpoints": [lie.signed_by(&member.key).note()], "forks": []}});
        assert_eq!(length(&member.ask(&shown).unwrap()["differing"]), 1, "it is told that its board differs");
        assert_eq!(ctl!(node, "receipts verify").finish().status, status, "{role}");
        assert_eq!(length(&node.status()["space"]["mismatches"]), status as usize, "{role}");
    }
}

#[test]
fn a_member_cannot_read_another_space_or_tell_that_there_is_one() {
    let node = Node::started("a");
    let (mut peer, roster) = Peer::member(&node, 1, "peer");
    let private = serde_json::from_value(ctl!(node, "space create private").ok()["id"].clone()).unwrap();
    let receipt = ctl!(node, "run -- echo private").ok()["receipt"].clone();
    let output = json!({"ledger.output": {"node": peer.node, "receipt": receipt}});
    assert_eq!(peer.ask(&output), refusal("not-found"));
    for space in [private, Default::default()] {
        peer.space = space;
        let write = proposal(&roster, &peer.batch(&roster, "x"));
        for message in [&json!({"space.roster": {}}), &json!({"ledger.sizes": {}}), &output, &write] {
            assert_eq!(peer.ask(message), refusal("unknown-peer"));
        }
    }
}

#[test]
fn a_member_cannot_return_after_eviction_with_a_ticket_a_new_key_or_a_friend() {
    let node = Node::started("a");
    let [(peer, roster), (mut friend, _)] = [1, 2].map(|seed| Peer::member(&node, seed, "guest"));
    ctl!(node, "peer evict {}", peer.key.id()).ok();
    wait_until("it is hung up on", || peer.is_closed());
    for key in [SecretKey::from_seed([1; 32]), peer.key.rotated([3; 32]).unwrap()] {
        let mut again = Peer::connect_with(&node, key);
        let joining = again.joining(&node.ticket("").parse().unwrap());
        for message in [json!({"space.roster": {}}), json!({"space.apply": {"applicant": again.applicant()}}), joining]
        {
            assert_eq!(again.ask(&message), refusal("denied"));
        }
    }
    let passed_on = friend.ask(&proposal(&roster, &peer.batch(&roster, "x"))).unwrap();
    assert_eq!(passed_on["applied"]["verdicts"]["Err"]["code"], "denied");
}

#[test]
fn a_retired_key_is_refused_and_so_is_any_that_its_thief_makes_from_it() {
    let node = Node::started("a");
    let (mut old, roster) = Peer::member(&node, 1, "peer");
    let mut new = Peer::connect_with(&node, old.key.rotated([2; 32]).unwrap());
    let presence = json!({"presence": {"addresses": [], "roaming": true, "key": new.key.public()}});
    assert_eq!(new.order(&roster, &presence), None);
    let question = json!({"space.roster": {}});
    wait_until("the old key is out", || old.ask(&question).is_err());
    for key in [SecretKey::from_seed([1; 32]), old.key.rotated([3; 32]).unwrap()] {
        let mut thief = Peer::dial(&node, key);
        let _ = thief.hello(json!([2]), json!(["ed25519-jcs-v1"]));
        assert!(thief.ask(&question).is_err());
    }
    assert!(new.ask(&question).is_ok());
}

#[test]
fn as_leader_it_cannot_forge_another_nodes_claim() {
    let node = Node::started("a");
    node.add(&["forged", "genuine"]);
    let (mut peer, roster) = Peer::member(&node, 1, "peer");
    let (own, victim) = (peer.key.id().to_string(), peer.node.to_string());
    let [forged, genuine] = ["forged", "genuine"].map(|item| peer.batch_of(&roster, item, &claim(item)));
    peer.append_as_leader(&roster, &[(2, forged.replace(&own, &victim)), (2, genuine)]);
    node.await_state("genuine", "claimed");
    assert_eq!(column(&node.leases(), "item"), json!(["genuine"]));
}

#[test]
fn one_that_floods_is_refused_while_the_others_work_on() {
    let cluster = Cluster::of_three().led_by_first();
    let (flooder, _) = Peer::member(&cluster[0], 1, "guest");
    let (junk, is_over, was_refused) =
        (format!("[{}0]", "0,".repeat(500_000)), AtomicBool::new(false), AtomicBool::new(false));
    let largest = "x".repeat(8 << 20);
    std::thread::scope(|threads| {
        for frame in [&*junk, &*largest, "{}"].repeat(8) {
            threads.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    was_refused.fetch_or(flooder.send(frame) == refusal("overloaded"), Ordering::Relaxed);
                }
            });
        }
        let working = threads.spawn(|| {
            wait_until("the flood is refused", || was_refused.load(Ordering::Relaxed));
            (0..30).for_each(|n| drop(ctl!(cluster[n % 3], "lock --resource r{n}").ok()));
        });
        let worked = working.join();
        is_over.store(true, Ordering::Relaxed);
        worked.unwrap();
    });
    assert_eq!(length(&cluster[1].leases()), 30);
}

#[test]
fn a_member_cannot_store_more_receipts_than_its_share() {
    let node = Node::new("a").with_config("peer_ledger_bytes = 1000").running();
    let (mut peer, _) = Peer::member(&node, 1, "guest");
    let receipts: Vec<_> = (0..10).map(|n| peer.receipt(&format!("item-{n}"))).collect();
    assert_eq!(peer.ask(&peer.page(&receipts[..2], 0)), Ok(json!(2)));
    assert_eq!(peer.ask(&peer.page(&receipts, 2)), refusal("too-large"));
    ctl!(node, "run -- true").ok();
}
