use std::sync::Barrier;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use serde_json::{Value, json};

use crate::support::{Api, Cluster, Network, Node, column, length, text, wait_for, wait_until};

/// Agents x on a and y on b.
fn pair() -> [Node; 2] {
    let a = Node::started("a");
    let b = Node::started("b").join(&a, "");
    assert_eq!([a.unread("x"), b.unread("y")], [json!([]), json!([])]);
    [a, b]
}

fn await_outbox(node: &Node, states: Value) -> Value {
    wait_for(&format!("the outbox says {states}"), || {
        Some(ctl!(node, "outbox --agent x").ok()["messages"].clone()).filter(|sent| column(sent, "state") == states)
    })
}

#[test]
fn a_message_is_delivered_answered_and_acknowledged() {
    let [a, b] = pair();
    let id = text(&ctl!(a, "send y - --agent x").input("two\nlines \u{1b}[2J\n").ok()["id"]);
    await_outbox(&a, json!(["delivered"]));
    let message = ctl!(b, "inbox --agent y").ok()["messages"][0].clone();
    assert_eq!([&message["id"], &message["from"], &message["body"]], [&id, "x@a", "two\nlines \u{1b}[2J"]);
    assert!(!ctl!(b, "inbox --agent y").for_people().finish().printed().contains('\u{1b}'));

    ctl!(b, "send x@a thanks --reply-to {} --agent y", &id[..8]).ok();
    assert_eq!(ctl!(a, "inbox --wait 30s --agent x").ok()["messages"][0]["replyTo"], id);
    ctl!(b, "ack {id} --agent somebody-else").refused(2, "not-found");
    ctl!(b, "ack {id} --agent y").ok();
    await_outbox(&a, json!(["acknowledged"]));
    ctl!(b, "inbox --wait 50ms --agent y").refused(3, "wait-timeout");
    assert_eq!(ctl!(b, "inbox --all --agent y").ok()["messages"][0]["acknowledged"], true);
}

#[test]
fn mail_finds_an_items_holder_or_everyone_and_agents_shows_how_they_stand() {
    let [a, mut b] = pair();
    a.add(&["task"]);
    ctl!(a, "send item:task hello --agent x").refused(2, "not-found");
    ctl!(b, "claim task --agent holder").ok();
    assert_eq!(ctl!(a, "send item:task hello --agent x").ok()["to"], json!(["holder@b"]));
    assert_eq!(ctl!(a, "send all news --agent x").ok()["to"], json!(["holder@b", "y@b"]));
    await_outbox(&a, json!(["delivered", "delivered", "delivered"]));
    assert_eq!(
        [b.unread("holder"), b.unread("y"), a.unread("x")],
        [json!(["hello", "news"]), json!(["news"]), json!([])]
    );

    let states = || column(&ctl!(a, "agents").ok()["agents"], "state");
    assert_eq!(states(), json!(["working", "idle", "idle"]));
    b.stop();
    wait_until("b's agents are gone", || states() == json!(["idle", "gone", "gone"]));
}

#[test]
fn a_typo_is_caught_and_mail_waits_for_a_sleeping_node() {
    let [a, mut b] = pair();
    b.unread("engineer");
    assert_eq!(ctl!(a, "send enginer hi --agent x").refused(2, "not-found")["suggestions"], json!(["engineer@b"]));
    a.unread("y");
    ctl!(a, "send y hi --agent x").refused(2, "invalid-request");

    b.kill();
    assert_eq!(ctl!(a, "send engineer later --agent x").ok()["state"], "queued");
    ctl!(a, "send engineer 'too late' --ttl 100ms --agent x").ok();
    assert!(text(&await_outbox(&a, json!(["queued", "dead"]))[1]["reason"]).contains("expired"));
    b.start();
    await_outbox(&a, json!(["delivered", "dead"]));
    assert_eq!(b.unread("engineer"), json!(["later"]));
}

#[test]
fn a_retry_is_one_message_and_an_acknowledged_one_never_returns() {
    let mut nodes = pair();
    let send = |node: &Node, body| ctl!(node, "send y {body} --agent x --request-id key");
    let restart = |nodes: &mut [Node; 2]| {
        nodes.iter_mut().for_each(Node::kill);
        nodes.iter_mut().for_each(Node::start);
    };
    let id = send(&nodes[0], "once").ok()["id"].clone();
    restart(&mut nodes);
    assert_eq!(send(&nodes[0], "once").ok()["id"], id);
    send(&nodes[0], "other").refused(2, "request-id-reused");
    await_outbox(&nodes[0], json!(["delivered"]));
    assert_eq!(nodes[1].unread("y"), json!(["once"]));

    ctl!(nodes[1], "ack {id} --agent y").ok();
    restart(&mut nodes);
    send(&nodes[0], "once").ok();
    ctl!(nodes[0], "send y marker --agent x").ok();
    await_outbox(&nodes[0], json!(["acknowledged", "delivered"]));
    assert_eq!(nodes[1].unread("y"), json!(["marker"]));
}

#[test]
fn no_wait_misses_a_message_and_a_killed_reader_is_offered_it_again() {
    let node = Node::started("a");
    node.unread("y");
    let (start, mut sender, mut reader) = (Barrier::new(2), Api::connect(&node), Api::connect(&node));
    let mut missed = Vec::new();
    thread::scope(|threads| {
        threads.spawn(|| {
            for n in 0..1000 {
                start.wait();
                sender.post("x", "mail/send", &json!({"to": "y", "body": n.to_string()}).to_string());
            }
        });
        for n in 0..1000 {
            start.wait();
            let messages = reader.ok("y", "mail/inbox", &json!({"wait": true}))["messages"].clone();
            missed.extend((column(&messages, "body") != json!([n.to_string()])).then_some(n));
            reader.ok("y", "mail/ack", &json!({"ids": column(&messages, "id")}));
        }
    });
    assert_eq!(missed, [0; 0]);

    let reading = node.sh(node.dir(), "harnessctl inbox --wait 1m --agent y; exec sleep 600").spawn();
    ctl!(node, "send y again").ok();
    wait_until("it has been read", || reading.stdout().contains("again"));
    drop(reading);
    assert_eq!(node.unread("y"), json!(["again"]));
}

#[test]
fn new_mail_is_seen_behind_ten_thousand_old_and_a_cut_page_loses_none() {
    let node = Node::started("a");
    node.unread("y");
    thread::scope(|threads| {
        for _ in 0..8 {
            let mut api = Api::connect(&node);
            threads.spawn(move || {
                (0..1250).for_each(|_| drop(api.ok("x", "mail/send", &json!({"to": "y", "body": "old"}))))
            });
        }
    });
    let (mut api, mut read) = (Api::connect(&node), 0);
    while read < 10_000 {
        let page = api.ok("y", "mail/inbox", &json!({"limit": 1000, "wait": true}))["messages"].clone();
        read += length(&page);
        api.ok("y", "mail/ack", &json!({"ids": column(&page, "id")}));
    }
    for body in ["one", "two", "three"] {
        ctl!(node, "send y {body}").ok();
    }
    let page = ctl!(node, "inbox --limit 2 --agent y").ok();
    assert_eq!(column(&page["messages"], "body"), json!(["one", "two"]));
    assert_eq!(ctl!(node, "inbox --cursor {} --agent y", page["next"]).ok()["messages"][0]["body"], "three");
    assert_eq!(node.unread("y"), json!(["one", "two", "three"]));
    let latest = ctl!(node, "inbox --all --agent y").ok()["messages"].clone();
    assert_eq!((length(&latest), &latest[99]["body"]), (100, &json!("three")));
}

#[test]
fn a_restored_node_has_its_unread_mail_and_what_came_since() {
    let [a, mut b] = pair();
    let read = ctl!(a, "send y read --agent x").ok()["id"].clone();
    ctl!(a, "send y unread --agent x").ok();
    await_outbox(&a, json!(["delivered", "delivered"]));
    ctl!(b, "ack {read} --agent y").ok();
    ctl!(b, "backup file").ok();
    ctl!(a, "send y since --agent x").ok();
    await_outbox(&a, json!(["acknowledged", "delivered", "delivered"]));
    let fence = ctl!(b, "lock --resource before").fence();

    b.kill();
    ctl!(b, "restore file --force").ok();
    b.start();
    wait_until("what it forgot is sent again", || b.unread("y") == json!(["unread", "since"]));
    assert!(ctl!(b, "lock --resource after").fence() > fence);
}

#[test]
fn an_id_that_comes_again_with_other_content_is_quarantined() {
    let [a, mut b] = pair();
    ctl!(b, "backup file").ok();
    ctl!(b, "send x first --agent y --request-id key").ok();
    wait_until("it arrives", || a.unread("x") == json!(["first"]));
    b.kill();
    ctl!(b, "restore file --force").ok();
    b.start();
    ctl!(b, "send x second --agent y --request-id key").ok();
    wait_until("it is refused", || ctl!(b, "outbox --agent y").ok()["messages"][0]["state"] == "dead");
    assert_eq!(a.unread("x"), json!(["first"]));
    assert_eq!(column(&ctl!(a, "inbox --quarantined --agent x").ok()["messages"], "body"), json!(["second"]));
}

#[test]
fn mail_and_output_go_through_a_common_peer_and_mail_needs_no_quorum() {
    let network = Network::new();
    let mut cluster = Cluster::joining(Cluster::NAMES.map(|name| network.node(name)));
    let laptop = network.node("d").join(&cluster[1], "--role guest");
    network.cut(["a", "c"]);
    cluster[0].await_unreachable("c");
    cluster[2].unread("y");
    let id = wait_for("y is known", || ctl!(cluster[0], "send y relayed --agent x").finish().json().get("id").cloned());
    assert_eq!(ctl!(cluster[2], "inbox --wait 30s --agent y").ok()["messages"][0]["from"], "x@a");
    ctl!(cluster[2], "ack {id} --agent y").ok();
    await_outbox(&cluster[0], json!(["acknowledged"]));
    let receipt = ctl!(cluster[2], "run -- echo far away").ok()["receipt"].clone();
    wait_until("its output is here", || {
        ctl!(cluster[0], "receipts logs {receipt}").finish().json()["stdout"] == "far away\n"
    });

    cluster[1..].iter_mut().for_each(Node::kill);
    laptop.unread("z");
    ctl!(cluster[0], "send z 'no quorum' --agent x").ok();
    assert_eq!(ctl!(laptop, "inbox --wait 30s --agent z").ok()["messages"][0]["body"], "no quorum");
}

#[test]
fn a_thousand_messages_arrive_once_and_in_order_while_both_daemons_are_killed() {
    const MESSAGES: usize = 1000;
    let (mut nodes, sent) = (pair(), AtomicUsize::new(0));
    let (home, dir) = (nodes[0].home.clone(), nodes[0].dir().to_owned());
    thread::scope(|threads| {
        let sender = threads.spawn(|| {
            for n in 0..MESSAGES {
                let send = || crate::support::Ctl::new(&home, &dir, &format!("send y {n} --agent x --request-id m{n}"));
                wait_until("the sender's node takes it", || send().finish().status == 0);
                sent.store(n + 1, Relaxed);
            }
        });
        for round in 1..=24 {
            wait_until("more are sent", || sender.is_finished() || sent.load(Relaxed) >= round * 40);
            let victims = &mut nodes[[0..1, 1..2, 0..2][round % 3].clone()];
            victims.iter_mut().for_each(Node::kill);
            victims.iter_mut().for_each(Node::start);
        }
    });
    ctl!(nodes[0], "send y end --agent x").ok();
    wait_until("the last has come", || {
        ctl!(nodes[1], "inbox --all --limit 1 --agent y").ok()["messages"][0]["body"] == "end"
    });
    assert_eq!(nodes[1].unread("y"), (0..MESSAGES).map(|n| n.to_string()).collect::<Value>());
    assert_eq!(ctl!(nodes[1], "inbox --quarantined --agent y").ok()["messages"], json!([]));
}

#[test]
fn a_flood_holds_up_only_its_sender_and_only_until_it_is_acknowledged() {
    let [a, mut b] = pair();
    ctl!(a, "send y@b first --agent x").ok();
    b.kill();
    let mut api = Api::connect(&a);
    let flood = json!({"to": "y@b", "body": ".".repeat(64 << 10)}).to_string();
    let mut send = || api.try_post(&[("Agent", "flooder"), ("Timeout-Ms", "1")], "mail/send", &flood).unwrap();
    let sent = Vec::from_iter((0..1100).map(|_| send()).take_while(|(status, _)| *status == 200));
    assert_eq!(send().1["error"]["code"], "overloaded");
    ctl!(a, "send y@b second --agent x").ok();

    b.start();
    let first_few = wait_for("mail has come", || {
        Some(ctl!(b, "inbox --agent y --limit 4").ok()["messages"].clone()).filter(|page| length(page) == 4)
    });
    assert!(column(&first_few, "body").as_array().unwrap().contains(&json!("second")));
    ctl!(b, "ack {} --agent y", text(&sent[0].1["id"])).ok();
    wait_until("the flooder may send again", || send().0 == 200);
}
