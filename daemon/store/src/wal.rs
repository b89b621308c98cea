//! The Raft log: which of its writes are synced, and when. Its sync is the only one on a claim's path.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use harness_proto::wire::raft::{EntryId, LogEntry, Payload, Vote};
use tokio::sync::oneshot;

use crate::journal::{Journal, JournalState, OnSynced, Record};

/// Followers can commit without their leader's disk, so entries would otherwise pile up in its memory while that stalls.
const MAX_UNSYNCED_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub struct Wal {
    journal: Arc<dyn Journal>,
    /// Appended since an append last waited for its sync.
    unawaited_bytes: Arc<AtomicU64>,
}

impl Wal {
    pub fn new(journal: Arc<dyn Journal>) -> Self {
        Self { journal, unawaited_bytes: Arc::default() }
    }

    /// The entries from index `from` and before `to`, until they add up to `budget_bytes`.
    pub fn read(&self, from: u64, to: u64, budget_bytes: u64) -> io::Result<Vec<LogEntry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        self.journal.read(from, to.max(from), &mut |entry| {
            bytes += bytes_of(&entry.payload);
            entries.push(entry);
            bytes < budget_bytes
        })?;
        Ok(entries)
    }

    pub fn state(&self) -> JournalState {
        self.journal.state()
    }

    pub async fn save_vote(&self, vote: Vote) -> io::Result<()> {
        self.journal.write(Record::Vote(vote))?;
        self.sync().await
    }

    /// Returns once the entries can be read, and calls `on_synced` once they would survive a power cut.
    pub async fn append(&self, entries: Vec<LogEntry>, on_synced: OnSynced) -> io::Result<()> {
        let bytes = entries.iter().map(|entry| bytes_of(&entry.payload)).sum();
        self.journal.write(Record::Append(entries))?;
        self.journal.sync(on_synced)?;
        if self.unawaited_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes > MAX_UNSYNCED_BYTES {
            self.sync().await?;
            self.unawaited_bytes.store(0, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Deletes the entries from index `from` on.
    pub async fn truncate(&self, from: u64) -> io::Result<()> {
        // An earlier append that was still being synced would be marked as durable after it is gone.
        self.sync().await?;
        let state = self.state();
        let from = from.max(state.start());
        if from < state.end() {
            self.journal.write(Record::Truncate(from))?;
        }
        self.sync().await
    }

    pub async fn purge(&self, up_to: EntryId) -> io::Result<()> {
        self.journal.write(Record::Purge(up_to))?;
        self.sync().await
    }

    async fn sync(&self) -> io::Result<()> {
        let (waiter, synced) = oneshot::channel();
        self.journal.sync(Box::new(|result| drop(waiter.send(result))))?;
        synced.await.map_err(io::Error::other)?
    }
}

pub(crate) fn bytes_of(payload: &Payload) -> u64 {
    let batch = if let Payload::Board(entry) = payload { entry.batch.as_ref() } else { None };
    256 + batch.map_or(0, |batch| batch.len() as u64)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use parking_lot::Mutex;

    use super::*;

    #[derive(Default)]
    struct Stalled(Mutex<Vec<OnSynced>>);

    impl Journal for Stalled {
        fn read(&self, _: u64, _: u64, _: &mut dyn FnMut(LogEntry) -> bool) -> io::Result<()> {
            Ok(())
        }

        fn state(&self) -> JournalState {
            JournalState::default()
        }

        fn write(&self, _: Record) -> io::Result<()> {
            Ok(())
        }

        fn sync(&self, on_synced: OnSynced) -> io::Result<()> {
            self.0.lock().push(on_synced);
            Ok(())
        }
    }

    #[test]
    fn appends_wait_for_a_stalled_disk_only_past_the_limit() {
        let wal = Wal::new(Arc::new(Stalled::default()));
        let blank = LogEntry { id: EntryId { term: 1, leader: 1, index: 0 }, payload: Payload::Blank };
        let returns = |count| wal.append(vec![blank.clone(); count], Box::new(drop)).now_or_never().is_some();
        assert!(returns((MAX_UNSYNCED_BYTES / bytes_of(&blank.payload)) as usize));
        assert!(!returns(1));
    }
}
