//! Raft's messages and log entries, as they go over the wire and onto the disk.
//!
//! They are our own types, so that a new release of the Raft library changes neither. Appends and entries are packed
//! by position, so the order of their fields and variants is part of the format.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::board::command::Entry;
use crate::canonical::MAX_SAFE_INTEGER;
use crate::{Digest, RaftId};

pub const MAX_APPEND_ENTRIES: usize = 300;

/// A node's bid to lead a term. The fields are in the order by which Raft compares votes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub leader: RaftId,
    /// A majority has granted it.
    pub won: bool,
}

/// The place of an entry in the log, and who put it there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EntryId {
    pub term: u64,
    pub leader: RaftId,
    pub index: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    pub id: EntryId,
    pub payload: Payload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Payload {
    /// A leader's first entry of its term.
    Blank,
    Board(Arc<Entry>),
    Membership(Membership),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// One set, or the old and the new during a change.
    pub voters: Vec<BTreeSet<RaftId>>,
    /// The voters and the learners.
    pub replicas: BTreeSet<RaftId>,
}

/// How much of the log a board has applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPosition {
    pub applied: Option<EntryId>,
    pub membership: Membership,
    pub membership_entry: Option<EntryId>,
}

#[derive(Serialize, Deserialize)]
pub struct AppendRequest {
    pub vote: Vote,
    pub previous: Option<EntryId>,
    pub entries: Vec<LogEntry>,
    pub committed: Option<EntryId>,
}

/// It names no entry, so a follower can't claim to hold one that it wasn't sent.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum AppendReply {
    Success,
    /// The follower lacks the entry `previous`.
    Conflict,
    HigherVote(Vote),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VoteRequest {
    pub vote: Vote,
    pub last: Option<EntryId>,
    /// The leader that asked for this election, whose lease a voter then need not wait out.
    pub transfer_from: Option<Vote>,
}

#[derive(Serialize, Deserialize)]
pub struct VoteReply {
    pub vote: Vote,
    pub last: Option<EntryId>,
    pub granted: bool,
}

/// A leader asks `successor` to start an election once it has the entry `last`.
#[derive(Serialize, Deserialize)]
pub struct TransferRequest {
    pub vote: Vote,
    pub successor: RaftId,
    pub last: Option<EntryId>,
}

/// The archive of the board at `position` follows on the stream. The reply is the receiver's vote.
#[derive(Serialize, Deserialize)]
pub struct SnapshotRequest {
    pub vote: Vote,
    pub position: LogPosition,
    pub archive: Checksum,
}

/// The length and the hash of a file, by which a damaged copy is refused.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checksum {
    pub bytes: u64,
    pub digest: Digest,
}

impl Vote {
    /// Whether an envelope could carry it, as one must at the next election.
    pub fn is_in_range(&self) -> bool {
        self.term.max(self.leader) <= MAX_SAFE_INTEGER
    }
}

impl AppendRequest {
    /// A packed frame can hold numbers that an envelope can't, and that would overflow when Raft adds to them. It can also
    /// hold millions of entries.
    pub fn is_in_range(&self) -> bool {
        let mut ids = self.entries.iter().map(|entry| &entry.id).chain(&self.previous).chain(&self.committed);
        let has_safe_numbers = |entry: &LogEntry| match &entry.payload {
            Payload::Board(entry) => entry.time.0 <= MAX_SAFE_INTEGER,
            Payload::Membership(all) => {
                all.voters.iter().flatten().chain(&all.replicas).all(|id| *id <= MAX_SAFE_INTEGER)
            }
            Payload::Blank => true,
        };
        self.entries.len() <= MAX_APPEND_ENTRIES
            && self.vote.is_in_range()
            && ids.all(|id| id.term.max(id.leader).max(id.index) <= MAX_SAFE_INTEGER)
            && self.entries.iter().all(has_safe_numbers)
    }
}

impl LogPosition {
    /// The index of the last applied entry, or 0.
    pub fn index(&self) -> u64 {
        self.applied.map_or(0, |id| id.index)
    }
}

impl Membership {
    pub fn voter_ids(&self) -> BTreeSet<RaftId> {
        self.voters.iter().flatten().copied().collect()
    }
}
