//! All that a node keeps on disk: the data directory, the Raft logs, and a durable, ordered key-value store.
//!
//! One thread writes the store, committing whatever is waiting as a group.

pub mod archive;
pub mod disk;
pub mod files;
pub mod journal;
pub mod migration;
pub mod schema;
pub mod threads;

mod batch;
mod block;
mod block_cache;
mod data_dir;
mod frozen;
mod log_files;
mod segments;
mod sled_engine;
mod staged;
mod wal;
mod wal_files;
mod watermark;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use batch::{Batch, Change, Changes};
pub use data_dir::{DataDir, FORMAT};
pub use frozen::Frozen;
use harness_board::table::{Bytes, Direction, Key, Lookup, Range};
use harness_proto::{Error, Result};
use parking_lot::Mutex;
use serde::Serialize;
pub use staged::{Staged, View};
use tokio::sync::{mpsc, oneshot};
pub use wal::Wal;
pub use wal_files::{create_wal, is_wal_lost};

use self::disk::Engine;
use self::frozen::Readers;
use self::sled_engine::SledEngine;

const MAX_QUEUED_COMMITS: usize = 256;

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    commits: mpsc::Sender<Commit>,
}

struct Shared {
    dir: PathBuf,
    engine: Box<dyn Engine>,
    /// Held while writing, so that a backup begins between two commits.
    readers: Mutex<Readers>,
    failure: OnceLock<Error>,
}

struct Commit {
    batch: Batch,
    done: oneshot::Sender<Result<()>>,
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self> {
        let engine = SledEngine::open(dir).map_err(|cause| failure(dir, &cause))?;
        let (store, writer) = Self::over(Box::new(engine), dir);
        let run = || tokio::runtime::Builder::new_current_thread().build().map(|runtime| runtime.block_on(writer));
        std::thread::Builder::new().name("store".into()).spawn(run).map_err(Error::storage)?;
        Ok(store)
    }

    /// A store on any engine, and its writer, which the caller runs. That ends once the last handle is dropped.
    pub fn over(engine: Box<dyn Engine>, dir: &Path) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let shared = Arc::new(Shared { dir: dir.into(), engine, readers: Mutex::default(), failure: OnceLock::new() });
        let (commits, queue) = mpsc::channel(MAX_QUEUED_COMMITS);
        (Self { shared: shared.clone(), commits }, shared.write_all(queue))
    }

    /// Applies all of `batch` or none, and returns once it would survive a power cut.
    pub async fn commit(&self, batch: impl Into<Batch>) -> Result<()> {
        let batch = batch.into();
        debug_assert_eq!(batch.sorted(first_unlisted), None, "not in schema.rs");
        let (done, result) = oneshot::channel();
        self.commits.send(Commit { batch, done }).await.map_err(Error::storage)?;
        result.await.map_err(Error::storage)?
    }

    /// After one I/O error nothing on disk can be trusted to match memory, until the store is opened again.
    pub fn health(&self) -> Result<()> {
        if self.commits.is_closed() {
            return Err(Error::storage("the thread that writes has stopped"));
        }
        self.shared.health()
    }

    /// The store as it is now, whatever is committed later.
    pub fn frozen(&self) -> Frozen {
        self.shared.readers.lock().open(self.clone())
    }

    /// The keys under `prefix`, as tables of their own.
    pub fn view(&self, prefix: Bytes) -> View {
        View::new(self.clone(), prefix)
    }

    pub async fn save<V: Serialize>(&self, key: Key<V>, value: &V) -> Result<()> {
        self.view(Bytes::new()).save(key, value).await
    }

    pub fn stage(&self) -> Staged {
        self.view(Bytes::new()).stage()
    }
}

impl Lookup for Store {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.shared.checked(self.shared.engine.get(key))
    }

    fn scan_bytes(&self, range: Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        self.shared.checked(self.shared.engine.scan(range, direction, limit))
    }
}

impl Shared {
    async fn write_all(self: Arc<Self>, mut queue: mpsc::Receiver<Commit>) {
        let mut group = Vec::new();
        while queue.recv_many(&mut group, MAX_QUEUED_COMMITS).await > 0 {
            let batches = group.iter_mut().map(|commit| std::mem::take(&mut commit.batch));
            let written = batches.fold(Batch::default(), Batch::and).sorted(|changes| self.write(changes));
            let result = match written {
                Ok(()) => self.checked(self.engine.sync().await),
                failed => failed,
            };
            for commit in group.drain(..) {
                let _ = commit.done.send(result.clone());
            }
        }
    }

    fn write(&self, changes: &[Change]) -> Result<()> {
        let mut readers = self.readers.lock();
        readers.save(changes, |key| self.checked(self.engine.get(key)))?;
        self.health()?;
        self.checked(self.engine.write(changes))
    }

    fn health(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn checked<V>(&self, result: io::Result<V>) -> Result<V> {
        result.map_err(|cause| {
            let failure = self.failure.get_or_init(|| {
                tracing::error!(%cause, "storage failed; nothing more will be acknowledged until it is opened again");
                failure(&self.dir, &cause)
            });
            failure.clone()
        })
    }
}

fn first_unlisted(changes: &[Change]) -> Option<String> {
    let unlisted = changes.iter().find(|(key, value)| value.is_some() && schema::path_of(schema::NODE, key).is_none());
    unlisted.map(|(key, _)| key.escape_ascii().to_string())
}

fn failure(dir: &Path, cause: &io::Error) -> Error {
    files::failure(dir, cause, "Use `harnessctl restore --force`, or move the home aside and join again.")
}
