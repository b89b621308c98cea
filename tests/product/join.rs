//! Tickets and membership.

use harness_proto::wire::ticket::Ticket;
use harness_proto::{SecretKey, Timestamp};
use serde_json::{Value, json};

use crate::support::{Cluster, Node, column, length, text, wait_until};

#[test]
fn three_peers_become_three_voters_and_any_takes_any_command() {
    let cluster = Cluster::of_three();
    for (node, next) in cluster.iter().zip(cluster.iter().cycle().skip(1)) {
        wait_until("all are connected", || {
            column(&ctl!(node, "peer list").ok()["peers"], "connected") == json!([true, true, true])
        });
        let peers = &ctl!(node, "peer list").ok()["peers"];
        assert_eq!(
            [column(peers, "name"), column(peers, "voter")],
            [json!(["a", "b", "c"]), json!([true, true, true])]
        );
        let id = text(&ctl!(node, "work add task").ok()["id"]);
        assert_eq!(ctl!(next, "claim {id} --agent x").ok()["holder"], format!("x@{}", next.name));
    }
}

#[test]
fn a_joiner_can_work_at_once_and_reading_never_makes_a_space() {
    let (a, b) = (Node::started("a"), Node::started("b"));
    for line in ["work list", "leases", "peer list", "receipts list", "receipts verify", "space list"] {
        ctl!(b, "{line}").ok();
    }
    ctl!(b, "claim").refused(3, "nothing-ready");
    a.add(&["one"]);
    let joined = ctl!(b, "join -").input(&format!("{}\r\n", a.ticket(""))).ok();
    assert_eq!((&joined["space"], &joined["state"]), (&json!("a"), &json!("member")));
    assert_eq!(ctl!(b, "claim").ok()["item"], "one");
    assert_eq!((length(&ctl!(b, "space list").ok()["spaces"]), &b.status()["space"]["voters"]), (1, &json!(["a"])));
}

#[test]
fn each_bad_ticket_gets_its_own_error_and_changes_nothing() {
    let a = Node::started("a");
    let (used, good) = (a.ticket(""), a.ticket("").parse::<Ticket>().unwrap());
    let b = Node::started("b");
    ctl!(b, "join {used}").ok();
    ctl!(b, "join {used}").ok();
    let brief = ctl!(a, "invite --ttl 1ms").ok();
    wait_until("the ticket expires", || {
        Timestamp::from(std::time::SystemTime::now()) > text(&brief["expiresAt"]).parse().unwrap()
    });

    let c = Node::started("c");
    let cases = [
        ("hello".to_string(), "not a ticket"),
        (used[..used.len() - 3].to_string(), "cut short"),
        (Ticket { secret: uuid::Uuid::max(), ..good.clone() }.to_string(), "doesn't know"),
        (Ticket { space: Default::default(), ..good.clone() }.to_string(), "doesn't know"),
        (text(&brief["ticket"]), "expired"),
        (used, "already been used"),
    ];
    for (ticket, reason) in cases {
        assert!(text(&ctl!(c, "join {ticket}").refused(6, "invalid-ticket")["message"]).contains(reason), "{reason}");
    }
    let impostor = Ticket { inviter: SecretKey::from_seed([9; 32]).id(), ..good.clone() };
    assert!(text(&ctl!(c, "join {impostor}").refused(5, "unreachable")["message"]).contains("another key"));
    let namesake = Node::started("B");
    ctl!(namesake, "join {good}").refused(3, "already-exists");

    assert_eq!((&c.status()["space"], length(&ctl!(a, "peer list").ok()["peers"])), (&Value::Null, 2));
    ctl!(c, "join {good}").ok();
}

#[test]
fn a_ticket_lets_in_as_many_as_it_says_even_in_a_race() {
    let a = Node::started("a");
    let ticket = a.ticket("--uses 2 --request-id once");
    assert_eq!(a.ticket("--uses 2 --request-id once"), ticket);
    let joiners = ["b", "c", "d", "e"].map(Node::started);
    let joins = joiners.each_ref().map(|node| ctl!(node, "join {ticket}").spawn());
    let mut statuses = joins.map(|join| join.finish().status);
    statuses.sort();
    assert_eq!(statuses, [0, 0, 6, 6]);
}

#[test]
fn nodes_that_were_never_named_are_told_apart() {
    let nodes = [Node::new("x"), Node::new("y")];
    let ups = nodes.each_ref().map(|node| ctl!(node, "up --listen 127.0.0.1:0").finish());
    let invited = ctl!(nodes[0], "invite").for_people().finish();
    let joined = ctl!(nodes[1], "join {}", invited.stdout).finish();
    nodes.iter().for_each(|node| drop(ctl!(node, "down").finish()));
    assert_eq!(joined.ok()["name"], format!("{}-2", text(&ups[0].ok()["node"]["name"])));
}
