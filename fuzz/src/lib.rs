//! A good sample for each parser, since a fuzzer would never find a signature by itself.

use harness_proto::crypto::merkle::Frontier;
use harness_proto::ledger::bundle::{self, Entry, Heading, Line, Writer};
use harness_proto::ledger::checkpoint::{Checkpoint, LogId};
use harness_proto::ledger::receipt::{Position, Receipt, ReceiptFilter, SignedReceipt};
use harness_proto::wire::envelope::{Freshness, Metadata, seal};
use harness_proto::wire::ingress::Channel;
use harness_proto::{Digest, NodeId, Result, SecretKey, SpaceId, Timestamp, canonical};
use serde_json::{Value, json};

pub const LIMIT_BYTES: usize = 16 << 10;

/// Rotated, so that every sample has a chain.
pub fn key() -> SecretKey {
    SecretKey::from_seed([1; 32]).rotated([2; 32]).unwrap()
}

pub fn channel(key: &SecretKey) -> Channel {
    Channel { local: NodeId([3; 32]), remote: key.id(), remote_key: key.public(), binding: Digest::of("") }
}

pub fn sealed(key: &SecretKey, message: &Value) -> Result<String> {
    let Channel { local, binding, .. } = channel(key);
    let (space, freshness) = (SpaceId::default(), Freshness::Live { channel: binding, counter: 1 });
    seal(key, Metadata { id: space.0, audience: Some(local), space: Some(space), freshness }, message)
}

pub fn batch() -> Value {
    let commands = [
        json!({"addItem": {"title": "é", "priority": 1, "labels": ["a"], "paths": ["src/**"]}}),
        json!({"acquire": {"target": {"item": {"id": "a"}}, "hold": {"paths": [{"file": "a"}]}, "ttlMs": 100}}),
        json!({"finish": {"lease": 1, "verdict": "done", "note": "x", "files": {"tree": "abcdef12"}}}),
        json!({"presence": {"addresses": ["[::1]:1"], "roaming": true}}),
    ];
    let requests = commands.map(|command| json!({"id": "r", "agent": "a", "command": command}));
    json!({"board.batch": {"incarnation": {"number": 0, "id": SpaceId::default()}, "requests": requests}})
}

fn receipt() -> SignedReceipt {
    let node = (key().id(), "n".parse().unwrap());
    Receipt::new("note".parse().unwrap(), SpaceId::default(), node, Timestamp::default()).sign(&key()).unwrap()
}

pub fn checkpoint() -> Checkpoint {
    let (space, mut tree) = (SpaceId::default(), Frontier::default());
    tree.push(receipt().text.as_bytes());
    Checkpoint::unsigned(space, LogId::Node(key().id(), space.0), tree.head()).signed_by(&key())
}

pub fn bundle() -> String {
    let (signed, checkpoint, mut writer) = (receipt(), checkpoint(), Writer::default());
    let heading = Heading {
        format: bundle::FORMAT,
        space: SpaceId::default(),
        node: "n".parse().unwrap(),
        node_id: key().id(),
        at: Timestamp::default(),
        filter: ReceiptFilter::default(),
        incomplete: false,
        forked: [].into(),
        retirements: [].into(),
    };
    let entry = Entry {
        id: signed.id(),
        receipt: canonical::parse(&signed.text).unwrap(),
        signature: Some(signed.signature),
        position: Some(Position { log: checkpoint.log, index: 0 }),
        proof: Vec::new(),
    };
    let lines = [Line::HarnessdBundle(heading), Line::Checkpoint(checkpoint.note()), Line::Entry(entry)];
    lines.map(|line| writer.line(&line).unwrap()).concat() + &writer.seal(&key()).unwrap()
}
