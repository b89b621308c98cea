//! A peer of our own making, which speaks docs/protocol.md to a real daemon, well and badly.

use harness_daemon::Credentials;
use harness_proto::checkpoint::{Checkpoint, LogId};
use harness_proto::envelope::{Freshness, Postmark, seal};
use harness_proto::manifest::Terms;
use harness_proto::merkle::Frontier;
use harness_proto::receipt::{Receipt, SignedReceipt};
use harness_proto::ticket::Ticket;
use harness_proto::{Digest, Domain, NodeId, SecretKey, SpaceId, SpaceTime, canonical};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use uuid::Uuid;

use crate::support::{Node, column, length, text};

pub struct Peer {
    pub key: SecretKey,
    pub space: SpaceId,
    node: NodeId,
    connection: quinn::Connection,
    channel: Digest,
    counter: u64,
    runtime: Runtime,
}

impl Peer {
    fn dial(node: &Node, seed: u8) -> Self {
        let (status, key, runtime) = (node.status(), SecretKey::from_seed([seed; 32]), Runtime::new().unwrap());
        let id = text(&status["node"]["id"]).parse().unwrap();
        let connection = runtime.block_on(async {
            let endpoint = quinn::Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
            let client = Credentials::new(&key).unwrap().client().unwrap();
            endpoint
                .connect_with(client, text(&status["node"]["listen"]).parse().unwrap(), "harnessd")
                .unwrap()
                .await
                .unwrap()
        });
        let mut channel = Digest([0; 32]);
        connection.export_keying_material(&mut channel.0, b"EXPORTER-harnessd-channel", b"").unwrap();
        let space = serde_json::from_value(status["space"]["id"].clone()).unwrap();
        Self { key, space, node: id, connection, channel, counter: 0, runtime }
    }

    fn hello(&mut self, versions: Value, suites: Value) -> Result<Value, String> {
        self.ask(
            &json!({"hello": {"software": "test", "boot": Uuid::now_v7(), "versions": versions, "suites": suites}}),
        )
    }

    fn connect(node: &Node, seed: u8) -> Self {
        let mut peer = Self::dial(node, seed);
        assert_eq!(
            peer.hello(json!([7, 1]), json!(["from-the-future", "ed25519-jcs-v1"])).unwrap()["versions"],
            json!([1])
        );
        peer
    }

    /// Returns the roster too.
    pub fn member(node: &Node, seed: u8, role: &str) -> (Self, Value) {
        let ticket: Ticket = node.ticket(&format!("--role {role}")).parse().unwrap();
        let mut peer = Self::connect(node, seed);
        let applicant = json!({"name": format!("peer{seed}"), "nameIsChosen": true, "presence": {"addresses": [], "roaming": true}});
        let welcome = peer.ask(&json!({"space.join": {"secret": ticket.secret, "applicant": applicant}})).unwrap();
        (peer, welcome["roster"].clone())
    }

    fn postmark(&mut self) -> Postmark {
        self.counter += 1;
        let freshness = Freshness::Live { channel: self.channel, counter: self.counter };
        Postmark {
            terms: Terms::BASE,
            id: Uuid::now_v7(),
            audience: Some(self.node),
            space: Some(self.space),
            freshness,
        }
    }

    fn seal(&mut self, message: &Value) -> String {
        let postmark = self.postmark();
        seal(&self.key, postmark, message).unwrap()
    }

    /// The reply, or the code of the refusal.
    pub fn ask(&mut self, message: &Value) -> Result<Value, String> {
        let envelope = self.seal(message);
        self.send(&envelope)
    }

    fn send(&self, envelope: &str) -> Result<Value, String> {
        self.send_frame(envelope.len() as u32, envelope)
    }

    fn send_frame(&self, length: u32, content: &str) -> Result<Value, String> {
        let frame = self.runtime.block_on(async {
            let (mut send, mut receive) = self.connection.open_bi().await.unwrap();
            let _ = send.write_all(&[&length.to_be_bytes(), content.as_bytes()].concat()).await;
            receive.read_to_end(1 << 20).await.unwrap()
        });
        let answer: Value = serde_json::from_slice(&frame[4..]).unwrap();
        let (payload, signature) = (&answer["payload"], text(&answer["signature"]).parse().unwrap());
        self.node.verify(Domain::Envelope, canonical::render(payload).unwrap().as_bytes(), &signature).unwrap();
        if payload["type"] == "reply" { Ok(payload["body"].clone()) } else { Err(text(&payload["body"]["code"])) }
    }

    /// A signed batch that adds an item.
    fn batch(&self, roster: &Value, title: &str) -> String {
        let request = json!({"id": title, "agent": "x", "command": {"addItem": {"title": title}}});
        let freshness = Freshness::Stored { seen: SpaceTime(0) };
        let postmark =
            Postmark { terms: Terms::BASE, id: Uuid::now_v7(), audience: None, space: Some(self.space), freshness };
        seal(
            &self.key,
            postmark,
            &json!({"board.batch": {"incarnation": roster["incarnation"], "requests": [request]}}),
        )
        .unwrap()
    }

    pub fn log(&self) -> LogId {
        LogId::Node(self.key.id(), Uuid::nil())
    }

    pub fn receipt(&self, item: &str) -> SignedReceipt {
        let receipt = json!({"version": 1, "kind": "note", "space": self.space, "node": "peer", "nodeId": self.key.id(), "agent": "x@peer", "at": "2026-01-01T00:00:00Z", "item": item});
        serde_json::from_value::<Receipt>(receipt).unwrap().sign(&self.key).unwrap()
    }

    /// A page of this peer's log that holds `receipts` from `from` on, under a checkpoint of all of them.
    pub fn page(&self, receipts: &[SignedReceipt], from: usize) -> Value {
        let mut tree = Frontier::default();
        receipts.iter().for_each(|receipt| drop(tree.push(receipt.text.as_bytes())));
        let checkpoint = Checkpoint::unsigned(self.space, self.log(), tree.head()).signed_by(&self.key).note();
        json!({"ledger.page": {"from": from, "receipts": receipts[from..], "checkpoint": checkpoint, "proof": []}})
    }
}

fn proposal(roster: &Value, batch: &str) -> Value {
    json!({"board.propose": {"to": {"incarnation": roster["incarnation"], "raftId": 1}, "batch": batch}})
}

pub fn refusal(code: &str) -> Result<Value, String> {
    Err(code.into())
}

fn titles(node: &Node) -> Value {
    column(&ctl!(node, "work list").ok()["items"], "title")
}

#[test]
fn a_peer_with_no_common_version_or_suite_is_refused() {
    let node = Node::started("a");
    node.add(&["one"]);
    assert_eq!(Peer::dial(&node, 1).hello(json!([2, 3]), json!(["ed25519-jcs-v1"])), refusal("incompatible-peer"));
    assert_eq!(Peer::dial(&node, 1).hello(json!([1]), json!(["legacy"])), refusal("incompatible-peer"));

    let (mut peer, _) = Peer::member(&node, 1, "peer");
    let mut payload =
        serde_json::from_str::<Value>(&peer.seal(&json!({"space.roster": {}}))).unwrap()["payload"].take();
    payload["suite"] = "legacy".into();
    let signature = peer.key.sign(Domain::Envelope, canonical::render(&payload).unwrap().as_bytes());
    assert_eq!(
        peer.send(&canonical::render(&json!({"payload": payload, "signature": signature})).unwrap()),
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
    let postmark = peer.postmark();
    assert_eq!(
        peer.send(&seal(&peer.key, Postmark { audience: Some(peer.key.id()), ..postmark }, &message).unwrap()),
        refusal("wrong-audience")
    );
    assert_eq!(
        peer.send(&seal(&SecretKey::from_seed([2; 32]), postmark, &message).unwrap()),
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
        let request = json!({"vote": {"leader_id": {"term": 99, "node_id": speaks_as}, "committed": true}, "prev_log_id": null, "entries": [], "leader_commit": null});
        assert_eq!(
            peer.ask(
                &json!({"raft.append": {"to": {"incarnation": roster["incarnation"], "raftId": 1}, "request": request}})
            ),
            refusal("denied")
        );
    }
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
    assert_eq!(length(&ctl!(node, "receipts list --kind note").ok()["receipts"]), 0);

    assert_eq!(peer.ask(&peer.page(&receipts[..2], 0)), Ok(json!(2)));
    let rewritten = [peer.receipt("zero"), receipts[1].clone(), receipts[2].clone()];
    assert_eq!(peer.ask(&peer.page(&rewritten, 2)), refusal("verification-failed"));
    assert_eq!(length(&ctl!(node, "receipts list --kind note").ok()["receipts"]), 2);
}
