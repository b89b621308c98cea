//! The ledger's records.

use harness_board::table::{Key, Lookup};
use harness_proto::board::member::Incarnation;
use harness_proto::crypto::merkle::{Frontier, Subtree};
use harness_proto::ledger::checkpoint::{Fork, LogId, Note};
use harness_proto::ledger::evidence::Logs;
use harness_proto::ledger::receipt::{Position, SignedReceipt};
use harness_proto::{Digest, Error, NodeId, Result, Signature};
use serde::{Deserialize, Serialize};

use super::index::Stamp;
use crate::space::leaves::of_log;
pub use crate::space::leaves::{end_of_gap, leaves, view};

/// The hashes of smaller subtrees are worked out from their leaves, which saves most of the writes.
pub const LOWEST_STORED_LEVEL: u32 = 3;

#[derive(Clone, Serialize, Deserialize)]
pub struct LogRecord {
    pub log: LogId,
    /// Leaves filed. Those past `covered` were proved to lead to a checkpoint that isn't reached yet.
    pub size: u64,
    /// Signed by the log's writer, and by this node.
    pub checkpoint: Option<Note>,
    pub covered: u64,
    pub bytes: u64,
}

/// Where a receipt's text is.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    Logged(Position),
    /// The receipt came through the Raft log with a verdict, before its own log got here.
    Carried(SignedReceipt),
}

/// The largest checkpoint of a log that another member has signed and that we have compared with ours.
#[derive(Serialize, Deserialize)]
pub struct Witness {
    pub node: NodeId,
    pub size: u64,
    pub signature: Signature,
    /// The root that it signed, if that is not ours. Only in a board's log.
    #[serde(rename = "otherRoot", default, skip_serializing_if = "Option::is_none")]
    pub other_root: Option<Digest>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Forked {
    pub node: NodeId,
    pub log: LogId,
    pub size: u64,
    pub evidence: Fork,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Counters {
    pub filed: u64,
    pub carried: CarriedCursor,
    pub output_bytes: usize,
}

/// How many of the board's carried receipts have been filed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CarriedCursor {
    pub incarnation: Incarnation,
    pub next: u64,
}

#[derive(Serialize, Deserialize)]
pub struct KeptOutput {
    pub number: u64,
    pub receipt: Digest,
    pub bytes: usize,
}

impl LogRecord {
    pub fn empty(log: LogId) -> Self {
        Self { log, size: 0, checkpoint: None, covered: 0, bytes: 0 }
    }
}

pub fn logs() -> Key<LogRecord> {
    Key::table("log")
}

pub fn log(log: LogId) -> Key<LogRecord> {
    of_log("log", log)
}

pub fn hash(log: LogId, subtree: Subtree) -> Key<Digest> {
    of_log("hash", log).number(subtree.level.into()).number(subtree.index)
}

pub fn hashes(tables: &impl Lookup, log: LogId) -> impl Fn(Subtree) -> Result<Digest> {
    move |subtree| {
        if subtree.level >= LOWEST_STORED_LEVEL {
            return tables.require(&hash(log, subtree));
        }
        let first = subtree.index << subtree.level;
        let count = 1 << subtree.level;
        let mut tree = Frontier::default();
        for leaf in tables.list(leaves(log).all().starting_at(leaves(log).number(first)), count)? {
            tree.push(leaf.text.as_bytes());
        }
        if tree.size() == count as u64 { Ok(tree.head().root) } else { Err(Error::storage("a leaf is missing")) }
    }
}

/// Every receipt, in order of time.
pub fn places() -> Key<Place> {
    Key::table("place")
}

pub fn place(stamp: Stamp) -> Key<Place> {
    places().raw(&stamp.to_bytes())
}

pub fn witnesses(log: LogId) -> Key<Witness> {
    of_log("witness", log)
}

pub fn forks() -> Key<Forked> {
    Key::table("fork")
}

pub fn counters() -> Key<Counters> {
    Key::table("counters")
}

pub fn output(receipt: Digest) -> Key<Logs> {
    Key::table("output").raw(&receipt.0)
}

/// The outputs that are kept, oldest first.
pub fn kept_outputs() -> Key<KeptOutput> {
    Key::table("kept")
}
