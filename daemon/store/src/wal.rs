//! The Raft log: which of its writes are synced, and when. Its sync is the only one on a claim's path.

use std::io;
use std::sync::Arc;

use harness_proto::wire::raft::{EntryId, LogEntry, Payload, Vote};
use tokio::sync::oneshot;

use crate::journal::{Journal, JournalState, OnSynced, Record};

#[derive(Clone)]
pub struct Wal(Arc<dyn Journal>);

impl Wal {
    pub fn new(journal: Arc<dyn Journal>) -> Self {
        Self(journal)
    }

    /// The entries from index `from` and before `to`, until they add up to `budget_bytes`.
    pub fn read(&self, from: u64, to: u64, budget_bytes: u64) -> io::Result<Vec<LogEntry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        self.0.read(from, to.max(from), &mut |entry| {
            bytes += bytes_of(&entry.payload);
            entries.push(entry);
            bytes < budget_bytes
        })?;
        Ok(entries)
    }

    pub fn state(&self) -> JournalState {
        self.0.state()
    }

    pub async fn save_vote(&self, vote: Vote) -> io::Result<()> {
        self.0.write(Record::Vote(vote))?;
        self.sync().await
    }

    /// Returns once the entries can be read, and calls `on_synced` once they would survive a power cut.
    pub fn append(&self, entries: Vec<LogEntry>, on_synced: OnSynced) -> io::Result<()> {
        self.0.write(Record::Append(entries))?;
        self.0.sync(on_synced)
    }

    /// Deletes the entries from index `from` on.
    pub async fn truncate(&self, from: u64) -> io::Result<()> {
        // An earlier append that was still being synced would be marked as durable after it is gone.
        self.sync().await?;
        let state = self.state();
        let from = from.max(state.start());
        if from < state.end() {
            self.0.write(Record::Truncate(from))?;
        }
        self.sync().await
    }

    pub async fn purge(&self, up_to: EntryId) -> io::Result<()> {
        self.0.write(Record::Purge(up_to))?;
        self.sync().await
    }

    async fn sync(&self) -> io::Result<()> {
        let (waiter, synced) = oneshot::channel();
        self.0.sync(Box::new(|result| drop(waiter.send(result))))?;
        synced.await.map_err(io::Error::other)?
    }
}

pub(crate) fn bytes_of(payload: &Payload) -> u64 {
    let batch = if let Payload::Board(entry) = payload { entry.batch.as_ref() } else { None };
    256 + batch.map_or(0, |batch| batch.len() as u64)
}
