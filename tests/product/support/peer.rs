//! A peer of our own making, which speaks docs/protocol.md to a real daemon, well and badly.

use std::net::SocketAddr;
use std::time::Duration;

use harness_daemon::Credentials;
use harness_proto::crypto::merkle::Frontier;
use harness_proto::ledger::checkpoint::{Checkpoint, LogId};
use harness_proto::ledger::receipt::{Receipt, SignedReceipt};
use harness_proto::wire::envelope::{Freshness, Metadata, seal};
use harness_proto::wire::frame;
use harness_proto::wire::raft::{AppendReply, AppendRequest};
use harness_proto::wire::ticket::Ticket;
use harness_proto::{Digest, Domain, NodeId, SecretKey, SpaceId, SpaceTime, canonical};
use quinn::{RecvStream, SendStream};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::runtime::{Handle, Runtime};
use uuid::Uuid;

use super::ruflo::now;
use super::{Node, PATIENCE, text, wait_until};

pub struct Peer {
    pub key: SecretKey,
    pub space: SpaceId,
    pub node: NodeId,
    connection: quinn::Connection,
    channel: Digest,
    counter: u64,
    runtime: Runtime,
}

/// A stream that stays open after its envelopes.
pub struct Frames {
    stream: (SendStream, RecvStream),
    runtime: Handle,
}

impl Peer {
    pub fn dial(node: &Node, key: SecretKey) -> Self {
        let (status, runtime) = (node.status(), Runtime::new().unwrap());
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
        let channel = channel_of(&connection);
        let space = serde_json::from_value(status["space"]["id"].clone()).unwrap();
        Self { key, space, node: id, connection, channel, counter: 0, runtime }
    }

    pub fn manifest(versions: Value, suites: Value) -> Value {
        json!({"software": "test", "boot": Uuid::now_v7(), "versions": versions, "suites": suites})
    }

    pub fn hello(&mut self, versions: Value, suites: Value) -> Result<Value, String> {
        self.ask(&json!({"hello": Self::manifest(versions, suites)}))
    }

    pub fn connect(node: &Node, seed: u8) -> Self {
        Self::connect_with(node, SecretKey::from_seed([seed; 32]))
    }

    pub fn connect_with(node: &Node, key: SecretKey) -> Self {
        let mut peer = Self::dial(node, key);
        assert_eq!(
            peer.hello(json!([7, 2]), json!(["from-the-future", "ed25519-jcs-v1"])).unwrap()["versions"],
            json!([2])
        );
        peer
    }

    /// Returns the roster too.
    pub fn member(node: &Node, seed: u8, role: &str) -> (Self, Value) {
        let ticket: Ticket = node.ticket(&format!("--role {role}")).parse().unwrap();
        let mut peer = Self::connect(node, seed);
        let welcome = peer.ask(&peer.joining(&ticket)).unwrap();
        (peer, welcome["roster"].clone())
    }

    pub fn applicant(&self) -> Value {
        let name = format!("peer-{}", self.key.id().short());
        json!({"name": name, "nameIsChosen": true, "presence": {"addresses": [], "roaming": true}})
    }

    pub fn joining(&self, ticket: &Ticket) -> Value {
        json!({"space.join": {"secret": ticket.secret, "applicant": self.applicant()}})
    }

    pub fn is_closed(&self) -> bool {
        self.connection.close_reason().is_some()
    }

    pub fn metadata(&mut self) -> Metadata {
        self.counter += 1;
        let freshness = Freshness::Live { channel: self.channel, counter: self.counter };
        Metadata { id: Uuid::now_v7(), audience: Some(self.node), space: Some(self.space), freshness }
    }

    pub fn seal(&mut self, message: &Value) -> String {
        let metadata = self.metadata();
        seal(&self.key, metadata, message).unwrap()
    }

    /// The reply, or the code of the refusal.
    pub fn ask(&mut self, message: &Value) -> Result<Value, String> {
        let envelope = self.seal(message);
        self.send(&envelope)
    }

    pub fn send(&self, envelope: &str) -> Result<Value, String> {
        self.send_frame(envelope.len() as u32, envelope)
    }

    pub fn send_frame(&self, length: u32, content: &str) -> Result<Value, String> {
        let payload = self.exchange(length, content).ok_or("no answer")?;
        if payload["type"] == "reply" { Ok(payload["body"].clone()) } else { Err(text(&payload["body"]["code"])) }
    }

    pub fn answer_to(&self, length: u32, content: &str) -> Option<String> {
        let frame = self.runtime.block_on(async {
            let (mut send, mut receive) = self.connection.open_bi().await.ok()?;
            let (frame, stopped) = ([&length.to_be_bytes(), content.as_bytes()].concat(), send.stopped());
            tokio::select! { _ = send.write_all(&frame) => {}, _ = stopped => {} }
            receive.read_to_end(1 << 20).await.ok()
        })?;
        Some(String::from_utf8(frame.get(4..)?.into()).unwrap())
    }

    /// The payload of the answer, whose signature must be the node's.
    pub fn exchange(&self, length: u32, content: &str) -> Option<Value> {
        let mut answer: Value = serde_json::from_str(&self.answer_to(length, content)?).unwrap();
        let (payload, signature) = (answer["payload"].take(), text(&answer["signature"]).parse().unwrap());
        self.node.verify(Domain::Envelope, canonical::to_string(&payload).unwrap().as_bytes(), &signature).unwrap();
        Some(payload)
    }

    /// Takes the node's next stream of appends, answers its first, and returns that.
    pub fn serve_append(&mut self, reply: &AppendReply) -> AppendRequest {
        loop {
            let mut stream = self.accept_appends();
            if let Some(request) = stream.receive() {
                stream.send(&frame::pack(reply, usize::MAX).unwrap());
                return frame::unpack(&request).unwrap();
            }
        }
    }

    /// Opens a stream of appends to the node that founded the space, as the replica `leader`.
    pub fn open_appends(&mut self, roster: &Value, leader: u64) -> Result<Frames, String> {
        let to = json!({"incarnation": roster["incarnation"], "raftId": 1});
        let opening = self.seal(&json!({"raft.append": {"to": to, "leader": leader}}));
        let stream = self.runtime.block_on(self.connection.open_bi()).unwrap();
        let mut stream = Frames { stream, runtime: self.runtime.handle().clone() };
        stream.send(&frame::wrap(&opening, usize::MAX).unwrap());
        let answer = &serde_json::from_slice::<Value>(&stream.receive().unwrap()).unwrap()["payload"];
        if answer["type"] == "reply" { Ok(stream) } else { Err(text(&answer["body"]["code"])) }
    }

    fn accept_appends(&mut self) -> Frames {
        let metadata = self.metadata();
        let served = async {
            loop {
                let (mut send, mut receive) = self.connection.accept_bi().await.unwrap();
                let Some(frame) = read_frame(&mut receive).await else { continue };
                let request = serde_json::from_slice::<Value>(&frame).unwrap()["payload"].take();
                if request["type"] == "raft.append" {
                    let metadata = Metadata { id: text(&request["id"]).parse().unwrap(), ..metadata };
                    let answer = seal(&self.key, metadata, &json!({"reply": {}})).unwrap();
                    let _ = send.write_all(&[&(answer.len() as u32).to_be_bytes(), answer.as_bytes()].concat()).await;
                    return Frames { stream: (send, receive), runtime: self.runtime.handle().clone() };
                }
            }
        };
        self.runtime.block_on(async { tokio::time::timeout(Duration::from_secs(30), served).await }).unwrap()
    }

    /// A signed batch that adds an item.
    pub fn batch(&self, roster: &Value, title: &str) -> String {
        self.batch_of(roster, title, &json!({"addItem": {"title": title}}))
    }

    pub fn batch_of(&self, roster: &Value, id: &str, command: &Value) -> String {
        self.batch_with(roster, vec![json!({"id": id, "agent": "x", "command": command})])
    }

    pub fn batch_with(&self, roster: &Value, requests: Vec<Value>) -> String {
        let freshness = Freshness::Stored { seen: SpaceTime(0) };
        let metadata = Metadata { id: Uuid::now_v7(), audience: None, space: Some(self.space), freshness };
        let batch = json!({"board.batch": {"incarnation": roster["incarnation"], "requests": requests}});
        seal(&self.key, metadata, &batch).unwrap()
    }

    /// The code with which the node or its board refuses a command, if either does.
    pub fn order(&mut self, roster: &Value, command: &Value) -> Option<String> {
        let batch = self.batch_of(roster, &Uuid::now_v7().to_string(), command);
        self.ask(&proposal(roster, &batch)).map_or_else(Some, |answer| {
            let verdicts = &answer["applied"]["verdicts"];
            let outcome = verdicts.get("Ok").map_or(verdicts, |outcomes| &outcomes[0]["result"]);
            outcome.get("Ok").is_none().then(|| text(&outcome["Err"]["code"]))
        })
    }

    /// Takes the lead from the only voter for long enough to append each batch, under its version of the rules.
    pub fn append_as_leader(&mut self, roster: &Value, batches: &[(u32, String)]) {
        let to = json!({"incarnation": roster["incarnation"], "raftId": 1});
        let mut term = 0;
        wait_until("it has led for those entries", || {
            term += 100;
            let vote = json!({"term": term, "leader": 2, "won": true});
            let mut appends = self.open_appends(roster, 2).unwrap();
            appends.append(json!({"vote": vote, "entries": []})).unwrap();
            let last =
                self.ask(&json!({"raft.prevote": {"to": to, "request": {"vote": vote}}})).unwrap()["last"].take();
            let entry = |(index, (rules, batch)): (u64, &(u32, String))| {
                let entry = json!({"rules": rules, "time": 0, "wall": now(), "batch": batch});
                json!({"id": {"term": term, "leader": 2, "index": index}, "payload": {"board": entry}})
            };
            let entries: Vec<_> = (last["index"].as_u64().unwrap() + 1..).zip(batches).map(entry).collect();
            // The only voter elects itself again at once, and commits them.
            appends.append(json!({"vote": vote, "previous": last, "entries": entries})) == Some(AppendReply::Success)
        });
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

impl Frames {
    /// `None` if the node ends the stream instead.
    pub fn append(&mut self, request: Value) -> Option<AppendReply> {
        let request: AppendRequest = serde_json::from_value(request).unwrap();
        self.send(&frame::pack(&request, usize::MAX).unwrap());
        self.receive().map(|reply| frame::unpack(&reply).unwrap())
    }

    pub fn send(&mut self, bytes: &[u8]) {
        let _ = self.runtime.block_on(self.stream.0.write_all(bytes));
    }

    pub fn receive(&mut self) -> Option<Vec<u8>> {
        let frame = async { tokio::time::timeout(PATIENCE, read_frame(&mut self.stream.1)).await };
        self.runtime.block_on(frame).expect("a frame, or the stream's end")
    }
}

async fn read_frame(stream: &mut RecvStream) -> Option<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await.ok()? as usize];
    stream.read_exact(&mut frame).await.ok().map(|()| frame)
}

fn channel_of(connection: &quinn::Connection) -> Digest {
    let mut channel = Digest([0; 32]);
    connection.export_keying_material(&mut channel.0, b"EXPORTER-harnessd-channel", b"").unwrap();
    channel
}

/// Listens on loopback for one connection, and gives its `hello` this answer.
pub fn answer_hello(answer: Value) -> SocketAddr {
    let key = SecretKey::from_seed([9; 32]);
    let runtime = Runtime::new().unwrap();
    let server = Credentials::new(&key).unwrap().server().unwrap();
    let endpoint = runtime.block_on(async { quinn::Endpoint::server(server, "127.0.0.1:0".parse().unwrap()).unwrap() });
    let address = endpoint.local_addr().unwrap();
    let serve = async move {
        let connection = endpoint.accept().await.unwrap().await.unwrap();
        let (mut send, _hello) = connection.accept_bi().await.unwrap();
        let freshness = Freshness::Live { channel: channel_of(&connection), counter: 0 };
        let envelope =
            seal(&key, Metadata { id: Uuid::nil(), audience: None, space: None, freshness }, &answer).unwrap();
        send.write_all(&[&(envelope.len() as u32).to_be_bytes(), envelope.as_bytes()].concat()).await.unwrap();
        connection.closed().await;
    };
    std::thread::spawn(move || runtime.block_on(serve));
    address
}

pub fn proposal(roster: &Value, batch: &str) -> Value {
    json!({"board.propose": {"to": {"incarnation": roster["incarnation"], "raftId": 1}, "batch": batch}})
}

pub fn refusal(code: &str) -> Result<Value, String> {
    Err(code.into())
}
