//! The node's durable key-value store, and the only module that names sled.
//!
//! sled's `flush` alone doesn't survive a power cut. It does with these guards: one writer that
//! follows each flush with `fdatasync`, 8 MiB segments, and no value over 32 KiB, since a page
//! above a quarter of a segment goes to a file that sled never syncs.

pub mod dump;
mod staged;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Bound;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use harness_board::table::{Bytes, Direction, Lookup, Range};
use harness_proto::{Error, Result};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, oneshot};

pub use staged::{Staged, View};

const SEGMENT_BYTES: usize = 8 << 20;
const CACHE_BYTES: u64 = 32 << 20;
const CHUNK_BYTES: usize = 32 << 10;
const MAX_QUEUED_COMMITS: usize = 256;
/// Starts the keys of a long value's later chunks, which sort after every table.
const OVERFLOW: u8 = 0xff;

/// What one commit writes. `None` deletes.
pub type Changes = BTreeMap<Bytes, Option<Bytes>>;

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    commits: mpsc::Sender<Commit>,
}

struct Shared {
    db: sled::Db,
    /// How many later chunks each long value has. Its lock also keeps readers out of a half-applied batch.
    overflow: RwLock<HashMap<Bytes, u32>>,
    /// Held while writing, so that a backup can see one moment.
    writing: Mutex<()>,
    failure: OnceLock<Error>,
}

struct Commit {
    changes: Changes,
    done: oneshot::Sender<Result<()>>,
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self> {
        let config =
            sled::Config::new().path(dir).segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let db = config.open().map_err(Error::storage)?;
        db.flush().map_err(Error::storage)?;
        for path in [&dir.join("db"), &dir.join("conf"), dir, &dir.join("..")] {
            crate::files::sync(path)?;
        }
        let mut overflow = HashMap::new();
        for chunk in db.scan_prefix([OVERFLOW]).keys() {
            let chunk = chunk.map_err(Error::storage)?;
            let (key, _) =
                chunk[1..].split_last_chunk::<4>().ok_or_else(|| Error::storage("a chunk's key is damaged"))?;
            *overflow.entry(key.to_vec()).or_default() += 1;
        }

        let shared = Arc::new(Shared {
            db,
            overflow: RwLock::new(overflow),
            writing: Mutex::default(),
            failure: OnceLock::new(),
        });
        let (commits, queue) = mpsc::channel(MAX_QUEUED_COMMITS);
        let (writer, file) = (shared.clone(), File::open(dir.join("db")).map_err(Error::storage)?);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || writer.write_all(queue, &file))
            .map_err(Error::storage)?;
        Ok(Self { shared, commits })
    }

    /// Applies all of `changes` or none, and returns once they would survive a power cut.
    pub async fn commit(&self, changes: Changes) -> Result<()> {
        let (done, result) = oneshot::channel();
        self.commits.send(Commit { changes, done }).await.map_err(Error::storage)?;
        result.await.map_err(Error::storage)?
    }

    /// After one I/O error nothing on disk can be trusted to match memory, until a restart.
    pub fn health(&self) -> Result<()> {
        self.shared.health()
    }

    /// Holds back all commits while `read` runs.
    pub fn frozen<R>(&self, read: impl FnOnce() -> R) -> R {
        let _writing = self.shared.writing.lock();
        read()
    }

    /// The keys under `prefix`, as tables of their own.
    pub fn view(&self, prefix: Bytes) -> View {
        View::new(self.clone(), prefix)
    }

    pub fn stage(&self) -> Staged {
        self.view(Bytes::new()).stage()
    }
}

impl Lookup for Store {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let overflow = self.shared.overflow.read();
        let first = self.shared.checked(self.shared.db.get(key))?;
        first.map(|first| self.shared.assemble(&overflow, key, &first)).transpose()
    }

    fn scan_bytes(&self, (start, end): Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let overflow = self.shared.overflow.read();
        let end = if end == Bound::Unbounded { Bound::Excluded(vec![OVERFLOW]) } else { end };
        let mut pairs = self.shared.db.range((start, end));
        let pairs =
            std::iter::from_fn(|| if direction == Direction::Ascending { pairs.next() } else { pairs.next_back() });
        let whole = |pair| {
            let (key, first): (sled::IVec, sled::IVec) = self.shared.checked(pair)?;
            Ok((key.to_vec(), self.shared.assemble(&overflow, &key, &first)?))
        };
        pairs.take(limit).map(whole).collect()
    }
}

impl Shared {
    /// Commits whatever is waiting as one group, until the last handle is dropped.
    fn write_all(&self, mut queue: mpsc::Receiver<Commit>, file: &File) {
        let mut group = Vec::new();
        while queue.blocking_recv_many(&mut group, MAX_QUEUED_COMMITS) > 0 {
            let _writing = self.writing.lock();
            let changes = group.iter_mut().flat_map(|commit| std::mem::take(&mut commit.changes));
            let result = self.health().and_then(|()| self.write(changes, file));
            for commit in group.drain(..) {
                let _ = commit.done.send(result.clone());
            }
        }
    }

    fn write(&self, changes: impl Iterator<Item = (Bytes, Option<Bytes>)>, file: &File) -> Result<()> {
        let mut overflow = self.overflow.write();
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            for index in 0..overflow.remove(&key).unwrap_or(0) {
                batch.remove(chunk_key(&key, index));
            }
            let Some(value) = value else {
                batch.remove(key);
                continue;
            };
            let (first, rest) = value.split_at(value.len().min(CHUNK_BYTES));
            for (index, chunk) in (0..).zip(rest.chunks(CHUNK_BYTES)) {
                batch.insert(chunk_key(&key, index), chunk);
                overflow.insert(key.clone(), index + 1);
            }
            batch.insert(key, first);
        }
        self.checked(self.db.apply_batch(batch))?;
        drop(overflow);
        self.checked(self.db.flush())?;
        self.checked(file.sync_data())
    }

    fn assemble(&self, overflow: &HashMap<Bytes, u32>, key: &[u8], first: &[u8]) -> Result<Bytes> {
        let mut value = first.to_vec();
        for index in 0..overflow.get(key).copied().unwrap_or(0) {
            let chunk = self.checked(self.db.get(chunk_key(key, index)))?;
            value.extend_from_slice(&self.checked(chunk.ok_or("a chunk is missing"))?);
        }
        Ok(value)
    }

    fn health(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn checked<V>(&self, result: Result<V, impl std::fmt::Display>) -> Result<V> {
        result.map_err(|cause| {
            let failure = self.failure.get_or_init(|| {
                tracing::error!(%cause, "storage failed; nothing more will be acknowledged until a restart");
                Error::storage(cause)
            });
            failure.clone()
        })
    }
}

fn chunk_key(key: &[u8], index: u32) -> Bytes {
    [&[OVERFLOW], key, &index.to_be_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn long_values_are_whole_and_never_reach_an_unsynced_blob() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let value = |length: usize| (0..length).map(|byte| byte as u8).collect::<Bytes>();
        for length in [600_000, CHUNK_BYTES + 1, CHUNK_BYTES, 0] {
            store.commit((0..20).map(|key| (vec![key], Some(value(length)))).collect()).await.unwrap();
            let all = store.scan_bytes((Bound::Unbounded, Bound::Unbounded), Direction::Descending, 100).unwrap();
            assert!(all.len() == 20 && all.iter().all(|(_, found)| *found == value(length)), "{length}");
            assert_eq!(dir.path().join("blobs").read_dir().unwrap().count(), 0);
        }
        assert_eq!(store.shared.db.len(), 20, "no chunk outlives its value");
    }
}
