//! The bridge to Ruflo nodes, and `envelope verify` of their frames.

use harness_proto::Span;
use harness_proto::wire::ruflo::MessageType::{AgentHandoff, ClaimEvent, Heartbeat, StatusBroadcast, TaskAssignment};
use harness_proto::wire::ruflo::Signing::{Jcs, Legacy};
use serde_json::{Value, json};

use crate::support::ruflo::{BRIDGE, Remote, now, refusal, transmit, write};
use crate::support::{Node, column, length, text, wait_until};

fn bridged(more: &str) -> Node {
    Node::new("a").with_config(&format!("{BRIDGE}{more}")).running()
}

#[test]
fn the_bridge_is_off_until_configured_and_keeps_a_key_of_its_own() {
    let plain = Node::started("plain");
    ctl!(plain, "ruflo manifest").refused(2, "invalid-config");
    ctl!(plain, "ruflo submit -").input("{}").refused(2, "invalid-config");

    let mut a = bridged("");
    let key = ctl!(a, "ruflo manifest").ok()["publicKey"].clone();
    assert_ne!(key, a.status()["node"]["id"]);
    a.kill();
    a.start();
    let legacy = ctl!(a, "ruflo manifest --legacy").ok();
    assert_eq!([&legacy["publicKey"], &legacy["capabilities"]["supportedProtocols"]], [&key, &json!(["websocket"])]);
}

#[test]
fn verify_needs_no_daemon_and_reads_any_layout_alike() {
    let (node, far) = (Node::new("a"), Remote::new("far", 1));
    let wire = far.frame("a", TaskAssignment, json!({"task": "é"}), Jcs);
    let pretty = |value: Value| format!("\u{feff}{value:#}\n").replace('\n', "\r\n");
    write(&node, "manifest", pretty(far.manifest()));
    let verify = |content: &[u8], flags: &str| {
        write(&node, "frame", content);
        ctl!(node, "envelope verify frame --format ruflo --manifest manifest {flags}")
    };
    let (plain, windows) = (verify(wire.as_bytes(), "--audience a").ok(), pretty(wire.parse().unwrap()));
    assert_eq!(plain["body"], json!({"task": "é"}));
    assert_eq!(verify(windows.as_bytes(), "--audience a").ok(), plain);
    let wide: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(verify(&wide, "--audience a").ok(), plain);

    verify(wire.as_bytes(), "--audience b").refused(1, "TARGET_MISMATCH");
    verify(wire.as_bytes(), &format!("--audience a --at {}", now() + Span::days(1))).refused(1, "STALE");
    verify(wire.as_bytes(), &format!("--audience a --at {}", now() - Span::days(1))).refused(1, "NOT_YET_VALID");
    verify(wire.replace('é', "e").as_bytes(), "--audience a").refused(1, "INVALID_SIGNATURE");
    verify(b"null", "--audience a").refused(1, "MISSING_METADATA");
    verify("[".repeat(100_000).as_bytes(), "--audience a").refused(1, "INVALID_PAYLOAD");
    verify(wire.as_bytes(), "").refused(2, "invalid-request");
}

#[test]
fn a_message_arrives_as_mail_once_even_across_a_crash() {
    let (mut a, far) = (bridged(""), Remote::new("far", 1));
    let wire = far.frame("a", TaskAssignment, json!({"task": "review"}), Jcs);
    assert_eq!(refusal(&a, &wire).unwrap(), "PEER_UNKNOWN");
    far.join(&a, "--to ann").ok();
    assert_eq!(refusal(&a, &wire).unwrap(), "AUTHORIZATION_DENIED");
    far.join(&a, "--trust attested").ok();
    std::thread::scope(|scope| drop([(); 4].map(|()| scope.spawn(|| transmit(&a, [wire.clone().into_bytes()])))));
    assert_eq!(ctl!(a, "ruflo list").ok()["refused"]["REPLAY_DETECTED"], 3);
    a.kill();
    a.start();
    assert_eq!(refusal(&a, &wire).unwrap(), "REPLAY_DETECTED");

    let inbox = ctl!(a, "inbox --agent ann").ok()["messages"].clone();
    assert_eq!(column(&inbox, "from"), json!(["far@ruflo"]));
    assert_eq!(inbox[0]["body"], r#"task-assignment: {"task":"review"}"#);
    ctl!(a, "ack --agent ann {}", text(&inbox[0]["id"])).ok();
    assert_eq!(a.unread("ann"), json!([]));

    let old = far.frame_at("a", Heartbeat, json!({}), Jcs, now() - Span::seconds(301));
    assert_eq!(refusal(&a, &old).unwrap(), "STALE");
    assert_eq!(refusal(&a, &far.frame("b", Heartbeat, json!({}), Jcs)).unwrap(), "TARGET_MISMATCH");
}

#[test]
fn legacy_carries_two_types_and_no_body_and_is_never_a_fallback() {
    let (a, old) = (bridged(""), Remote::new("old", 1).listing_jcs(false));
    assert_eq!(old.join(&a, "--trust privileged --to ann").ok()["signing"], "legacy-v1");
    let altered = old.frame("a", StatusBroadcast, json!({"note": "fine"}), Legacy).replace("fine", "run this");
    assert_eq!(refusal(&a, &altered), None);
    assert_eq!(a.unread("ann"), json!(["status-broadcast (legacy signature: its body is unsigned, and left out)"]));
    let task = old.frame("a", TaskAssignment, json!({}), Legacy);
    assert_eq!(refusal(&a, &task).unwrap(), "LEGACY_SIGNATURE_TYPE_REJECTED");
    let mut relabelled: Value = old.frame("a", Heartbeat, json!({}), Legacy).parse().unwrap();
    relabelled["metadata"]["signatureVersion"] = "jcs-v1".into();
    assert_eq!(refusal(&a, &relabelled.to_string()).unwrap(), "INVALID_SIGNATURE");

    ctl!(a, "send old@ruflo hello").refused(1, "PEER_SIGNATURE_PROTOCOL_UNSUPPORTED_FOR_MESSAGE");
    let sending = ctl!(a, "ruflo send old heartbeat").spawn();
    write(&a, "frame", old.receive());
    sending.finish().ok();
    write(&a, "ours", ctl!(a, "ruflo manifest").for_people().finish().printed());
    let sent = ctl!(a, "envelope verify frame --format ruflo --manifest ours --audience old").ok();
    assert_eq!([&sent["signatureVersion"], &sent["body"]], [&json!("legacy-v1"), &Value::Null]);
}

#[test]
fn mail_waits_for_a_peer_through_a_restart_and_dies_when_it_is_removed() {
    let (mut a, far) = (bridged(""), Remote::new("far", 1));
    far.join(&a, "").ok();
    ctl!(a, "send nobody@ruflo hello").refused(2, "not-found");
    assert_eq!(ctl!(a, "send far@ruflo hello --agent ann").ok()["state"], "queued");
    a.kill();
    a.start();
    write(&a, "frame", far.receive());
    write(&a, "ours", ctl!(a, "ruflo manifest").ok().to_string());
    let sent = ctl!(a, "envelope verify frame --format ruflo --manifest ours --audience far").ok();
    assert_eq!(sent["body"], json!({"from": "ann@a", "text": "hello"}));
    let outbox = |field| column(&ctl!(a, "outbox --agent ann").ok()["messages"], field);
    wait_until("it is delivered", || outbox("state") == json!(["delivered"]));

    ctl!(a, "send far@ruflo again --agent ann").ok();
    ctl!(a, "ruflo remove far").ok();
    assert_eq!([outbox("state"), outbox("to")], [json!(["delivered", "dead"]), json!(["far@ruflo", "far@ruflo"])]);
}

#[test]
fn a_peer_keeps_its_key_its_signing_and_its_standing() {
    let (a, far) = (bridged(""), Remote::new("far", 1));
    let bare = ctl!(a, "ruflo join {} --name bare", far.endpoint).ok();
    ctl!(a, "send bare@ruflo hello").refused(1, "PEER_UNKNOWN");
    ctl!(a, "ruflo send bare heartbeat").refused(1, "PEER_UNKNOWN");
    let posing = Remote::new(&text(&bare["nodeId"]), 3).frame("a", Heartbeat, json!({}), Legacy);
    assert_eq!(refusal(&a, &posing).unwrap(), "PEER_UNKNOWN");
    ctl!(a, "ruflo join wss://127.0.0.1:1").refused(2, "invalid-request");

    far.join(&a, "").ok();
    assert_eq!(column(&ctl!(a, "ruflo list").ok()["peers"], "name"), json!(["far"]));
    Remote::new("far", 2).join(&a, "").refused(3, "already-exists");
    Remote::new("far", 1).listing_jcs(false).join(&a, "").refused(3, "already-exists");
    let beat = || refusal(&a, &far.frame("a", Heartbeat, json!({}), Jcs));
    ctl!(a, "ruflo suspend far").ok();
    assert_eq!(beat().unwrap(), "PEER_SUSPENDED");
    ctl!(a, "send far@ruflo hello").refused(1, "PEER_SUSPENDED");
    ctl!(a, "ruflo resume far").ok();
    assert_eq!(beat(), None);
    ctl!(a, "ruflo evict far").ok();
    assert_eq!(beat().unwrap(), "PEER_EVICTED");
    ctl!(a, "ruflo resume far").refused(1, "PEER_EVICTED");
    Remote::new("renamed", 1).join(&a, "").refused(1, "PEER_EVICTED");

    ctl!(a, "space create other").ok();
    assert_eq!(ctl!(a, "ruflo list --space other").ok()["peers"], json!([]));
    ctl!(a, "ruflo remove far --space other").refused(2, "not-found");
}

#[test]
fn no_message_moves_a_lease() {
    let (a, far) = (bridged("authorization = 'observe'"), Remote::new("far", 1));
    a.add(&["w"]);
    let fence = ctl!(a, "claim w --agent ann").fence();
    far.join(&a, "--trust privileged --to ann").ok();
    let body = json!({"issueId": "w", "fence": fence, "event": "stolen", "to": "agent:far:coder"});
    transmit(&a, [ClaimEvent, AgentHandoff].map(|kind| far.frame("a", kind, body.clone(), Jcs)));
    assert_eq!(length(&a.unread("ann")), 2);
    assert_eq!(ctl!(a, "check {fence}").ok()["holder"], "ann@a");
}

#[test]
fn one_peers_flood_or_long_frame_costs_the_others_nothing() {
    let (a, loud, quiet) = (bridged(""), Remote::new("loud", 1), Remote::new("quiet", 2));
    for remote in [&loud, &quiet] {
        remote.join(&a, "").ok();
    }
    let status = |remote: &Remote, bytes| remote.frame("a", StatusBroadcast, "x".repeat(bytes).into(), Jcs);
    transmit(&a, (0..122).map(|_| status(&loud, 1)));
    transmit(&a, [status(&quiet, 600_000)]);
    transmit(&a, [status(&quiet, 70_000), "{".into(), status(&quiet, 1)]);
    let listed = ctl!(a, "ruflo list").ok();
    assert_eq!(column(&listed["peers"], "accepted"), json!([120, 1]));
    assert_eq!(listed["refused"], json!({"AUTHORIZATION_DENIED": 3, "INVALID_PAYLOAD": 1}));
}
