//! Joining by address, suspension, eviction and new keys.

use serde_json::json;

use crate::support::{Cluster, Node, column, length, text, wait_until};

fn ask_to_join(node: &Node, contact: &Node) -> String {
    let asked = ctl!(node, "join {}", text(&contact.status()["node"]["listen"])).ok();
    assert_eq!(asked["state"], "pending");
    text(&asked["fingerprint"])
}

#[test]
fn a_join_by_address_has_no_rights_until_its_fingerprint_is_approved() {
    let (a, mut b, c) = (Node::started("a"), Node::started("b"), Node::started("c"));
    a.add(&["one"]);
    let fingerprint = ask_to_join(&b, &a);
    assert_eq!([&a.peer("b")["state"], &a.peer("b")["fingerprint"]], ["pending", &fingerprint]);
    assert_eq!(ctl!(b, "work list").ok()["items"], json!([]));
    ctl!(b, "work add mine").refused(6, "denied");

    b.kill();
    b.start();
    assert_eq!(b.status()["pending"]["fingerprint"], fingerprint);
    assert_eq!(ctl!(a, "peer approve {fingerprint} --role guest").ok()["role"], "guest");
    wait_until("it is let in", || b.status()["space"]["quorum"] == true);
    ctl!(b, "claim one").ok();

    ask_to_join(&c, &a);
    ctl!(b, "peer approve c").refused(6, "denied");
    ctl!(a, "peer evict c").ok();
    wait_until("it gives up", || c.status()["pending"].is_null());
    ctl!(c, "join {}", a.ticket("")).refused(6, "denied");
}

#[test]
fn a_suspended_node_is_cut_off_everywhere_and_its_lease_runs_out_before_it_moves_on() {
    let cluster = Cluster::of_three();
    let (a, guest) = (&cluster[0], Node::started("guest").join(&cluster[0], "--role guest"));
    a.add(&["one"]);
    let fence = ctl!(guest, "claim one --ttl 8s").fence();
    assert_eq!(ctl!(cluster[1], "peer suspend guest").ok()["state"], "suspended");
    ctl!(a, "claim one").refused(3, "held");
    for node in cluster.iter() {
        wait_until("all have hung up", || {
            node.peer("guest")["state"] == "suspended" && node.peer("guest")["connected"] == false
        });
    }
    wait_until("it is told why", || ctl!(guest, "renew {fence} --timeout 500ms").finish().status == 6);
    assert!(ctl!(a, "claim one --wait 30s").fence() > fence);

    ctl!(cluster[2], "peer resume guest").ok();
    wait_until("it is back", || ctl!(guest, "renew {fence} --timeout 500ms").finish().status == 4);
    ctl!(guest, "lock --resource r").ok();
    wait_until("it has the receipt", || length(&ctl!(guest, "receipts list --kind suspend").ok()["receipts"]) == 1);
}

#[test]
fn an_evicted_leader_is_replaced_never_returns_and_leaves_receipts_that_verify() {
    let cluster = Cluster::of_three().led_by_first();
    let [evicted, other, third] = &cluster[..] else { unreachable!() };
    let spare = Node::started("spare").join(other, "");
    let (receipt, its_ticket) = (ctl!(evicted, "run -- true").ok()["receipt"].clone(), evicted.ticket(""));
    assert_eq!(ctl!(other, "peer evict {}", evicted.name).ok()["state"], "evicted");
    spare.await_voters(&[&other.name, &third.name, "spare"]);
    spare.add(&["afterwards"]);

    wait_until("it is told why", || ctl!(evicted, "work add x --timeout 500ms").finish().status == 6);
    assert_ne!(ctl!(Node::started("friend"), "join {its_ticket} --timeout 2s").finish().status, 0);
    ctl!(other, "peer resume {}", evicted.name).refused(3, "closed");
    ctl!(evicted, "space leave --force").ok();
    ctl!(evicted, "join {}", other.ticket("")).refused(6, "denied");
    ctl!(third, "receipts show {receipt}").ok();
    ctl!(third, "receipts verify").ok();
    assert_eq!(column(&ctl!(third, "work list").ok()["items"], "id"), json!(["afterwards"]));
}

#[test]
fn the_only_voter_is_not_evicted_unless_another_can_vote() {
    let a = Node::started("a");
    let laptop = Node::new("laptop").with_flags("--roaming").running().join(&a, "");
    ctl!(laptop, "peer evict a").refused(3, "blocked");
    ctl!(a, "peer evict a").refused(2, "invalid-request");
}

#[test]
fn a_new_key_keeps_the_nodes_id_leases_and_history() {
    let mut cluster = Cluster::of_three().led_by_first();
    let (id, key_file) = (cluster[0].status()["node"]["id"].clone(), cluster[0].home.join("node.key"));
    let (fence, old_key) = (ctl!(cluster[0], "lock --resource r").fence(), std::fs::read(&key_file).unwrap());
    ctl!(cluster[0], "run -- true").ok();
    for node in cluster.iter().chain([&cluster[0]]) {
        assert_eq!(ctl!(node, "key rotate").ok()["unconfirmed"], json!([]));
    }
    assert_ne!(std::fs::read(&key_file).unwrap(), old_key);
    cluster[0].kill();
    cluster[0].start();
    cluster[0].await_quorum();
    assert_eq!(cluster[0].status()["node"]["id"], id);
    ctl!(cluster[0], "renew {fence}").ok();
    ctl!(cluster[0], "run -- true").ok();

    let late = Node::started("late").join(&cluster[0], "");
    wait_until("it has both runs", || length(&ctl!(late, "receipts list --kind run").ok()["receipts"]) == 2);
    ctl!(late, "receipts verify").ok();
    ctl!(cluster[0], "receipts export --kind run --out bundle").ok();
    assert_eq!(ctl!(cluster[0], "receipts verify bundle --trust {id}").ok()["receipts"], 2);
}
