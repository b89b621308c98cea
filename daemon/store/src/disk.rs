//! What the store and the Raft logs need from a disk. A simulation gives them one that loses what was not synced.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use harness_board::table::{Bytes, Direction, Range};
use harness_proto::Result;
use harness_proto::wire::raft::{EntryId, LogEntry, Vote};

use crate::wal_files::WalFiles;
use crate::{Changes, Store, Wal};

pub trait Disk: Send + Sync {
    fn open_store(&self, dir: &Path) -> Result<Store>;
    fn open_wal(&self, dir: &Path) -> Result<Wal>;
}

/// Ordered keys and values, with one writer.
pub trait Engine: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;
    fn scan(&self, range: Range, direction: Direction, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>>;
    /// Applies all of `changes` or none. They can be read at once, and may be lost until the next sync.
    fn write(&self, changes: &Changes) -> io::Result<()>;
    fn sync(&self) -> BoxFuture<'_, io::Result<()>>;
}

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

#[derive(Clone, Copy, Default)]
pub struct JournalState {
    pub vote: Option<Vote>,
    /// The last entry that was purged.
    pub purged: Option<EntryId>,
    /// The last entry of all, even if it was purged.
    pub last: Option<EntryId>,
}

/// The machine's own disk.
pub struct FileSystem;

impl Disk for FileSystem {
    fn open_store(&self, dir: &Path) -> Result<Store> {
        Store::open(dir)
    }

    fn open_wal(&self, dir: &Path) -> Result<Wal> {
        Ok(Wal::new(Arc::new(WalFiles::open(dir)?)))
    }
}

impl JournalState {
    /// The index after the last entry.
    pub fn end(&self) -> u64 {
        self.last.map_or(0, |id| id.index + 1)
    }
}
