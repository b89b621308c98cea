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
/// The limit on stored mail to each node, and on mail from each.
const MAX_ACCOUNT_BYTES: usize = 256 << 20;
/// What a letter's keys and other fields are reckoned at.
const LETTER_BYTES: usize = 1024;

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

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Account {
    To(NodeId),
    From(NodeId),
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
        }
    }

    pub fn has_room(self, tables: &Staged) -> Result<bool> {
        Ok(tables.get(&self.key())?.unwrap_or(0) < MAX_ACCOUNT_BYTES)
    }
}

impl Retention {
    /// Keeps `keys` until some time after `letter` expires, and charges it to `account` meanwhile.
    pub fn begin(
        tables: &mut Staged,
        serial: u64,
        letter: &Letter,
        account: Option<Account>,
        keys: Vec<Bytes>,
    ) -> Result<()> {
        let charge = account.map(|account| (account, LETTER_BYTES + letter.content.body.as_str().len()));
        if let Some((account, bytes)) = charge {
            let used = tables.get(&account.key())?.unwrap_or(0);
            tables.put(account.key(), &(used + bytes))?;
        }
        let retention = Self { until: letter.expires_at + KEPT_AFTER_EXPIRY, serial, keys, charge };
        tables.put(retention.key(), &retention)
    }

    pub fn end(self, tables: &mut Staged) -> Result<()> {
        if let Some((account, bytes)) = self.charge {
            let used = tables.get(&account.key())?.unwrap_or(0);
            tables.put(account.key(), &used.saturating_sub(bytes))?;
        }
        tables.delete(self.key());
        self.keys.into_iter().for_each(|key| tables.set_bytes(key, None));
        Ok(())
    }

    fn key(&self) -> Key<Self> {
        retentions().number(self.until.millis()).number(self.serial)
    }
}
