//! The ledger's records.

use harness_board::table::{Key, Lookup};
use harness_proto::api::Position;
use harness_proto::checkpoint::{Checkpoint, LogId};
use harness_proto::member::Incarnation;
use harness_proto::merkle::Subtree;
use harness_proto::receipt::SignedReceipt;
use harness_proto::{Digest, Result};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct LogRecord {
    pub log: LogId,
    /// Leaves stored. Those past `covered` were proved to lead to a checkpoint that isn't reached yet.
    pub size: u64,
    pub checkpoint: Option<Checkpoint>,
    pub covered: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub signed: SignedReceipt,
    pub position: Option<Position>,
}

/// How many of the board's carried receipts have been filed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct CarriedCursor {
    pub incarnation: Incarnation,
    pub next: u64,
}

impl LogRecord {
    pub fn empty(log: LogId) -> Self {
        Self { log, size: 0, checkpoint: None, covered: 0 }
    }
}

fn of_log<V>(table: &str, log: LogId) -> Key<V> {
    Key::table(table).raw(&log.node.0).raw(log.serial.as_bytes())
}

pub fn logs() -> Key<LogRecord> {
    Key::table("log")
}

pub fn log(log: LogId) -> Key<LogRecord> {
    of_log("log", log)
}

/// The id of the receipt at each index.
pub fn leaves(log: LogId) -> Key<Digest> {
    of_log("leaf", log)
}

pub fn hash(log: LogId, subtree: Subtree) -> Key<Digest> {
    of_log("hash", log).number(subtree.level.into()).number(subtree.index)
}

pub fn hashes(tables: &impl Lookup, log: LogId) -> impl Fn(Subtree) -> Result<Digest> {
    move |subtree| tables.require(&hash(log, subtree))
}

/// By the hex of their ids, so that a typed prefix is a prefix of the key.
pub fn receipts(hex: &str) -> Key<Stored> {
    Key::table("receipt").raw(hex.as_bytes())
}

pub fn carried_cursor() -> Key<CarriedCursor> {
    Key::table("carried")
}
