//! The store as it was at one instant, readable while commits go on.
//!
//! sled has no snapshots. So while one is open, the writer first saves each value that it is about to replace.

use std::sync::{Arc, Weak};

use harness_board::table::{Bytes, Direction, Lookup, Range};
use harness_proto::{Code, Result};
use parking_lot::Mutex;

use crate::staged::scan_through;
use crate::{Change, Changes, Store};

/// Past this the reader fails, since the writer must neither wait nor run out of memory.
const MAX_SAVED_BYTES: usize = 256 << 20;

pub struct Frozen {
    store: Store,
    saved: Arc<Mutex<Saved>>,
}

/// The open [`Frozen`] views of a store.
#[derive(Default)]
pub(crate) struct Readers(Vec<Weak<Mutex<Saved>>>);

#[derive(Default)]
struct Saved {
    /// The changes that lead from the store back to the instant.
    undo: Changes,
    bytes: usize,
}

impl Readers {
    /// No commit may be under way.
    pub fn open(&mut self, store: Store) -> Frozen {
        let saved = Arc::default();
        self.0.push(Arc::downgrade(&saved));
        Frozen { store, saved }
    }

    /// Call this before `changes` are applied. `present` reads a value as it is now.
    pub fn save(&mut self, changes: &[Change], present: impl Fn(&[u8]) -> Result<Option<Bytes>>) -> Result<()> {
        self.0.retain(|reader| reader.strong_count() > 0);
        for reader in self.0.iter().filter_map(Weak::upgrade) {
            let mut saved = reader.lock();
            for &(key, _) in changes {
                if saved.bytes <= MAX_SAVED_BYTES && !saved.undo.contains_key(key) {
                    let value = present(key)?;
                    saved.bytes += key.len() + value.as_ref().map_or(0, Vec::len);
                    saved.undo.insert(key.to_vec().into(), value.map(Into::into));
                }
            }
        }
        Ok(())
    }
}

impl Frozen {
    /// Holds back the next commit until `read` returns. One that is under way has saved its values already.
    fn read<R>(&self, read: impl FnOnce(&Changes) -> Result<R>) -> Result<R> {
        let saved = self.saved.lock();
        if saved.bytes > MAX_SAVED_BYTES {
            return Err(Code::Overloaded.error("too much was written while the store was being read", "Try again."));
        }
        let result = read(&saved.undo);
        // A reader that scans page after page would otherwise keep the lock from the writer.
        parking_lot::MutexGuard::unlock_fair(saved);
        result
    }
}

impl Lookup for Frozen {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.read(|undo| match undo.get(key) {
            Some(saved) => Ok(saved.as_deref().map(Into::into)),
            None => self.store.get_bytes(key),
        })
    }

    fn scan_bytes(&self, range: Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let present = |range, limit| self.store.scan_bytes(range, direction, limit);
        self.read(|undo| scan_through(undo, range, direction, limit, present))
    }
}

#[cfg(test)]
mod tests {
    use harness_board::table::prefixed;

    use super::*;

    #[tokio::test]
    async fn commits_go_on_and_change_nothing_that_is_frozen() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let key = |name: &str| format!("router\0id\0{name}").into_bytes();
        let set = |name, value: Option<u8>| {
            store.commit(Changes::from([(key(name).into(), value.map(|value| vec![value].into()))]))
        };
        let all = |frozen: &Frozen| frozen.scan_bytes(prefixed(Vec::new()), Direction::Ascending, 9).unwrap();
        for name in ["changed", "deleted"] {
            set(name, Some(1)).await.unwrap();
        }
        let first = store.frozen();
        for (name, value) in [("added", Some(2)), ("changed", Some(2)), ("deleted", None)] {
            set(name, value).await.unwrap();
        }
        let second = store.frozen();
        set("changed", Some(3)).await.unwrap();
        assert_eq!(all(&first), [(key("changed"), vec![1]), (key("deleted"), vec![1])]);
        assert_eq!(all(&second), [(key("added"), vec![2]), (key("changed"), vec![2])]);
        assert_eq!(first.get_bytes(&key("added")).unwrap(), None);
    }
}
