//! Several spaces, roles, and members that move, hide or leave.

use std::net::UdpSocket;

use serde_json::{Value, json};

use crate::support::{Cluster, Node, Repo, column, length, text, wait_until};

fn titles(node: &Node, flags: &str) -> Value {
    column(&ctl!(node, "work list {flags}").ok()["items"], "title")
}

#[test]
fn a_node_keeps_its_spaces_apart_and_a_member_sees_only_its_own() {
    let mut a = Node::started("a");
    for space in ["team", "partner"] {
        assert_eq!(ctl!(a, "space create {space}").ok()["current"], true);
        ctl!(a, "work add {space}-work").ok();
        ctl!(a, "lock --resource deploy").ok();
    }
    ctl!(a, "space create team").refused(3, "already-exists");
    let b = Node::started("b").join(&a, "");
    assert_eq!(
        (titles(&b, ""), column(&ctl!(b, "space list").ok()["spaces"], "name")),
        (json!(["partner-work"]), json!(["partner"]))
    );
    ctl!(b, "work list --space team").refused(2, "not-found");

    ctl!(a, "space use team").ok();
    a.kill();
    a.start();
    let repo = Repo::new();
    repo.write(".harness/project.toml", "space = \"partner\"");
    assert_eq!([titles(&a, ""), titles(&a, "--space partner")], [json!(["team-work"]), json!(["partner-work"])]);
    assert_eq!(ctl!(a, "status").at(&repo).ok()["space"]["name"], "partner");
    assert_eq!(ctl!(a, "status").at(&repo).env("HARNESS_SPACE", "team").ok()["space"]["name"], "team");
}

#[test]
fn roaming_nodes_guests_and_observers_never_vote_and_keep_to_their_roles() {
    let a = Node::started("a");
    a.add(&["task"]);
    let mut laptop = Node::new("laptop").with_flags("--roaming").running().join(&a, "");
    let (guest, observer) =
        (Node::started("guest").join(&a, "--role guest"), Node::started("observer").join(&a, "--role observer"));
    laptop.stop();
    laptop.flags.clear();
    laptop.start();

    let fence = ctl!(laptop, "lock --resource r").fence();
    ctl!(guest, "run --claim task -- true").ok();
    for (node, line) in [
        (&guest, "invite"),
        (&guest, &format!("steal {fence} --reason x")),
        (&observer, "work add x"),
        (&observer, "lock --resource s"),
    ] {
        node.ctl(line).refused(6, "denied");
    }
    assert_eq!(observer.item("task")["state"], "done");
    let _peers = ["b", "c"].map(|name| Node::started(name).join(&a, ""));
    laptop.await_voters(&Cluster::NAMES);
}

#[test]
fn a_roaming_founder_votes_only_until_it_can_hand_over() {
    let mut laptop = Node::new("laptop").with_flags("--roaming").running();
    laptop.add(&["task"]);
    laptop.await_voters(&["laptop"]);
    let server = Node::started("server").join(&laptop, "");
    server.await_voters(&["server"]);
    laptop.kill();
    assert_eq!(ctl!(server, "claim").ok()["item"], "task");
}

#[test]
fn nodes_that_can_only_dial_out_work_in_full_even_two_of_them() {
    let deaf = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut a = Node::started("a");
    let [b, c] = ["b", "c"].map(|name| {
        Node::new(name).with_flags(&format!("--advertise {}", deaf.local_addr().unwrap())).running().join(&a, "")
    });
    a.await_voters(&Cluster::NAMES);
    // This makes one of the two the leader, and the other can't reach it.
    a.stop();
    a.start();
    for (node, other) in [(&b, &c), (&c, &b)] {
        node.await_quorum();
        node.add(&[&node.name]);
        let receipt = ctl!(node, "run --claim {} -- true", node.name).ok()["receipt"].clone();
        wait_until("the receipt is relayed", || {
            ctl!(other, "receipts show {receipt}").finish().json()["checkpoint"].is_string()
        });
    }
}

#[test]
fn a_changed_address_heals_itself() {
    let mut cluster = Cluster::of_three();
    // Each in turn finds its old port taken, until no node is where it was when they joined.
    let mut taken = Vec::new();
    for index in 0..3 {
        let old = text(&cluster[index].status()["node"]["listen"]);
        cluster[index].kill();
        taken.push(UdpSocket::bind(&old).unwrap());
        cluster[index].start();
        let new = cluster[index].status()["node"]["listen"].clone();
        assert_ne!(new, old);
        wait_until("the others know", || {
            cluster.iter().all(|node| ctl!(node, "peer list").ok()["peers"][index]["addresses"] == json!([new]))
        });
    }
    cluster.iter_mut().for_each(|node| drop(node.stop()));
    cluster.iter_mut().for_each(Node::start);
    ctl!(cluster[0], "lock --resource r").ok();
}

#[test]
fn a_leader_that_is_shut_down_hands_over_first() {
    // With this heartbeat an election would take 6 seconds or more, and the command gives up before.
    let mut cluster = Cluster::joining(
        Cluster::NAMES.map(|name| Node::new(name).with_config("[raft]\nheartbeat = \"2s\"").running()),
    )
    .led_by_first();
    cluster[0].stop();
    ctl!(cluster[1], "lock --resource r --timeout 5s").ok();
}

#[test]
fn a_voter_that_leaves_is_replaced_and_its_receipts_stay() {
    let cluster = Cluster::of_three().led_by_first();
    let spare = Node::started("d").join(&cluster[1], "");
    let [leaver, second, third] = &cluster[..] else { unreachable!() };
    let receipt = ctl!(leaver, "run -- true").ok()["receipt"].clone();
    let fence = ctl!(leaver, "lock --resource r").fence();
    ctl!(leaver, "space leave").refused(3, "blocked");
    ctl!(leaver, "release {fence}").ok();

    ctl!(leaver, "space leave").ok();
    spare.await_voters(&[&second.name, &third.name, "d"]);
    assert_eq!((length(&ctl!(spare, "peer list").ok()["peers"]), &leaver.status()["space"]), (3, &Value::Null));
    assert_eq!(
        column(&ctl!(spare, "receipts list --kind run --node {}", leaver.name).ok()["receipts"], "id"),
        json!([receipt])
    );
    ctl!(spare, "receipts verify").ok();
    ctl!(leaver, "work add x").refused(2, "not-found");

    // Three become two, of whom one votes, and then one.
    for node in [second, third] {
        ctl!(node, "space leave").ok();
        assert!(ctl!(spare, "lock --resource {}", node.name).fence() > fence);
    }
    spare.await_voters(&["d"]);
    ctl!(leaver, "join {}", spare.ticket("")).ok();
    ctl!(leaver, "run -- true").ok();
    wait_until("its old receipt is back", || ctl!(leaver, "receipts show {receipt}").finish().status == 0);
}

#[test]
fn the_only_possible_voter_cannot_leave_and_the_last_member_must_insist() {
    let a = Node::started("a");
    let guest = Node::started("guest").join(&a, "--role guest");
    ctl!(a, "space leave").refused(3, "blocked");
    ctl!(guest, "space leave").ok();
    ctl!(a, "space leave").refused(2, "confirmation-needed");
    ctl!(a, "space leave a --force").ok();
    assert_eq!(
        (&ctl!(a, "space list").ok()["spaces"], a.home.join("raft").read_dir().unwrap().count()),
        (&json!([]), 0)
    );
}

#[test]
fn a_sleeper_finds_voters_that_it_has_never_heard_of() {
    let a = Node::started("a");
    let mut sleeper = Node::new("sleeper").with_flags("--roaming").running().join(&a, "");
    sleeper.stop();
    let server = Node::started("server").join(&a, "");
    let mut a = a.with_flags("--roaming");
    a.stop();
    a.start();
    server.await_voters(&["server"]);
    sleeper.start();
    ctl!(sleeper, "lock --resource r").ok();
}
