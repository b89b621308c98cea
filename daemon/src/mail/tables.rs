//! The mail's records. Serials are this node's own, and rise with each thing that it stores.

use harness_board::table::{Bytes, Key, Lookup, Tables};
use harness_proto::wire::mail::{Audience, MailState, MessageId};
use harness_proto::{
    Agent, Digest, Name, NodeId, RaftId, RequestId, Result, SpaceId, Span, Text, Timestamp, canonical,
};
use harness_store::{Staged, Store, View};
use serde::{Deserialize, Serialize};

/// Records outlast their letter so that a sender can see what died, and a stepped clock can't let a replay in.
const KEPT_AFTER_EXPIRY: Span = Span::days(7);

/// One message for one agent. Its two nodes are those of the parcel that carries it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Letter {
    /// The id is derived from this, so that no other sender can take it.
    pub request: RequestId,
    pub from: Name,
    pub to: Name,
    pub content: Content,
    pub sent_at: Timestamp,
    pub expires_at: Timestamp,
}

/// What a repeat of an id must repeat.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Content {
    pub audience: Audience,
    pub body: Text,
    pub reply_to: Option<MessageId>,
}

#[derive(Serialize, Deserialize)]
pub struct Incoming {
    pub serial: u64,
    pub id: MessageId,
    pub origin: NodeId,
    pub letter: Letter,
    pub acknowledged: bool,
    /// The digest of the content, once its body has been dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
pub struct Outgoing {
    pub serial: u64,
    pub id: MessageId,
    pub destination: NodeId,
    pub letter: Letter,
    pub state: MailState,
    pub reason: Option<String>,
}

/// One message, and the serial of its letter to each recipient.
#[derive(Serialize, Deserialize)]
pub struct SentRecord {
    pub id: MessageId,
    pub content: Digest,
    pub letters: Vec<(Agent, u64)>,
}

/// What waits to go to a node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Queued {
    Letter { from: Name },
    Ack(Ack),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ack {
    pub id: MessageId,
    pub sender: Name,
    pub reader: Name,
}

/// A count of bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Account {
    /// The bodies of settled letters to a node, and of those from it.
    To(NodeId),
    From(NodeId),
    /// All unsettled letters from a node.
    Unread(NodeId),
    /// One of a sender's own, named by the digest of whose it is and what it counts.
    Sender(Digest),
}

/// Records that are deleted together when their time comes.
#[derive(Serialize, Deserialize)]
pub struct Retention {
    pub until: Timestamp,
    pub serial: u64,
    keys: Vec<Bytes>,
    charge: Option<(Account, usize)>,
}

impl Content {
    pub fn digest(&self) -> Result<Digest> {
        canonical::to_string(self).map(Digest::of)
    }
}

impl Incoming {
    pub fn content_digest(&self) -> Result<Digest> {
        self.dropped.map_or_else(|| self.letter.content.digest(), Ok)
    }
}

pub fn view(space: SpaceId, store: &Store) -> View {
    store.view(Key::<()>::table("mail").raw(space.0.as_bytes()).into_bytes())
}

pub fn inbox(agent: &Name) -> Key<Incoming> {
    Key::table("in").text(agent.as_str())
}

/// The serial and the expiry of each letter that is not acknowledged.
pub fn unread(agent: &Name) -> Key<(u64, Timestamp)> {
    Key::table("unread").text(agent.as_str())
}

/// The serial of each letter received, by a prefix of its id.
pub fn received(agent: &Name, id: &MessageId) -> Key<u64> {
    Key::table("received").text(agent.as_str()).raw(id.as_str().as_bytes())
}

pub fn quarantine(agent: &Name) -> Key<Incoming> {
    Key::table("quarantine").text(agent.as_str())
}

pub fn quarantined(agent: &Name, id: &MessageId, content: Digest) -> Key<()> {
    Key::table("quarantined").text(agent.as_str()).text(id.as_str()).raw(&content.0)
}

pub fn outboxes() -> Key<Outgoing> {
    Key::table("out")
}

pub fn outbox(agent: &Name) -> Key<Outgoing> {
    outboxes().text(agent.as_str())
}

pub fn sent(agent: &Name, id: &MessageId) -> Key<SentRecord> {
    Key::table("sent").text(agent.as_str()).raw(id.as_str().as_bytes())
}

pub fn queue(node: NodeId) -> Key<(u64, Queued)> {
    Key::table("queue").raw(&node.0)
}

/// This node's Raft id and that node's, when mail last went between them.
pub fn raft_ids(node: NodeId) -> Key<(RaftId, RaftId)> {
    Key::table("seats").raw(&node.0)
}

/// Each node's signed list of agents.
pub fn agent_lists() -> Key<String> {
    Key::table("roll")
}

pub fn retentions() -> Key<Retention> {
    Key::table("retention")
}

pub fn next_serial(tables: &mut Staged) -> Result<u64> {
    let key = Key::<u64>::table("serial");
    let serial = tables.get(&key)?.unwrap_or(0) + 1;
    tables.put(key, &serial).map(|()| serial)
}

impl Account {
    fn key(self) -> Key<usize> {
        match self {
            Self::To(node) => Key::table("bytes-to").raw(&node.0),
            Self::From(node) => Key::table("bytes-from").raw(&node.0),
            Self::Unread(node) => Key::table("bytes-unread").raw(&node.0),
            Self::Sender(name) => Key::table("bytes-sender").raw(&name.0),
        }
    }

    pub fn used(self, tables: &Staged) -> Result<usize> {
        Ok(tables.get(&self.key())?.unwrap_or(0))
    }

    pub fn add(self, tables: &mut Staged, bytes: usize) -> Result<()> {
        tables.put(self.key(), &(self.used(tables)? + bytes))
    }

    pub fn subtract(self, tables: &mut Staged, bytes: usize) -> Result<()> {
        match self.used(tables)?.saturating_sub(bytes) {
            0 => tables.delete(self.key()),
            left => tables.put(self.key(), &left)?,
        }
        Ok(())
    }
}

impl Retention {
    /// Keeps `keys` until some time after `letter` expires.
    pub fn begin(tables: &mut Staged, serial: u64, letter: &Letter, keys: Vec<Bytes>) -> Result<()> {
        let retention = Self { until: letter.expires_at + KEPT_AFTER_EXPIRY, serial, keys, charge: None };
        tables.put(retention.key(), &retention)
    }

    /// Charges `account` for as long as the records of a letter with this expiry are kept.
    pub fn charge(tables: &mut Staged, expires_at: Timestamp, account: Account, bytes: usize) -> Result<()> {
        account.add(tables, bytes)?;
        let until = expires_at + KEPT_AFTER_EXPIRY;
        let retention = Self { until, serial: next_serial(tables)?, keys: Vec::new(), charge: Some((account, bytes)) };
        tables.put(retention.key(), &retention)
    }

    pub fn end(self, tables: &mut Staged) -> Result<()> {
        if let Some((account, bytes)) = self.charge {
            account.subtract(tables, bytes)?;
        }
        tables.delete(self.key());
        self.keys.into_iter().for_each(|key| tables.set_bytes(key, None));
        Ok(())
    }

    fn key(&self) -> Key<Self> {
        retentions().number(self.until.millis()).number(self.serial)
    }
}
