//! What a Raft log writes, and what it needs of the place where that goes.

use std::collections::BTreeMap;
use std::io;

use harness_proto::wire::raft::{EntryId, LogEntry, Vote};
use serde::{Deserialize, Serialize};

/// Where a Raft log's records go.
pub trait Journal: Send + Sync {
    /// Shows `visit` the entries from index `from` and before `to`, for as long as it answers true.
    fn read(&self, from: u64, to: u64, visit: &mut dyn FnMut(LogEntry) -> bool) -> io::Result<()>;
    fn state(&self) -> JournalState;
    /// The record can be read at once, and may be lost until the next sync.
    fn write(&self, record: Record) -> io::Result<()>;
    /// Calls `on_synced` once all that has been written would survive a power cut, and after any earlier callback.
    fn sync(&self, on_synced: OnSynced) -> io::Result<()>;
}

pub type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

#[derive(Clone)]
pub enum Record {
    Vote(Vote),
    Append(Vec<LogEntry>),
    /// Deletes the entries from this index on.
    Truncate(u64),
    /// Deletes the entries up to and including this one.
    Purge(EntryId),
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct JournalState {
    pub vote: Option<Vote>,
    /// The last entry that was purged.
    pub purged: Option<EntryId>,
    /// The last entry of all, even if it was purged.
    pub last: Option<EntryId>,
}

impl JournalState {
    /// The index after the last entry.
    pub fn end(&self) -> u64 {
        self.last.map_or(0, |id| id.index + 1)
    }

    /// The index after the last that was purged.
    pub(crate) fn start(&self) -> u64 {
        self.purged.map_or(0, |id| id.index + 1)
    }

    pub(crate) fn is_followed_by(&self, next: EntryId) -> bool {
        self.last.is_none() || next.index == self.end()
    }

    /// Drops the indexes that the log doesn't have in this state.
    pub(crate) fn trim<V>(&self, by_index: &mut BTreeMap<u64, V>) {
        by_index.split_off(&self.end());
        *by_index = by_index.split_off(&self.start());
    }
}
