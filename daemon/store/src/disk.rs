//! What the store and the Raft logs need from a disk. A simulation gives them one that loses what was not synced.

use std::io;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use harness_board::table::{Bytes, Direction, Range};
use harness_proto::Result;

use crate::wal_files::WalFiles;
use crate::{Change, Store, Wal};

pub trait Disk: Send + Sync {
    fn open_store(&self, dir: &Path) -> Result<Store>;
    fn open_wal(&self, dir: &Path) -> Result<Wal>;
}

/// Ordered keys and values, with one writer.
pub trait Engine: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>>;
    fn scan(&self, range: Range, direction: Direction, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>>;
    /// Applies all of `changes`, which are in order, or none. They can be read at once, and may be lost until the next sync.
    fn write(&self, changes: &[Change]) -> io::Result<()>;
    fn sync(&self) -> BoxFuture<'_, io::Result<()>>;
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
