//! The Raft log, in `raft-log`'s write-ahead files. Its sync is the only one on a claim's path.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::Result;
use harness_proto::wire::raft::{EntryId, LogEntry, Payload, Vote};
use parking_lot::RwLock;
use raft_log::RaftLog;
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::codeq::{Decode, Encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::files;
use crate::watermark::Watermark;

const FILE_BYTES: usize = 4 << 20;
const CACHE_BYTES: usize = 2 << 20;

#[derive(Clone)]
pub struct Wal {
    log: Arc<RwLock<RaftLog<Records>>>,
    /// The index after the last synced entry.
    end: Arc<Watermark>,
    /// The rank of the last synced vote.
    voted: Arc<Watermark>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Records;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Json<T>(pub T);

pub(crate) struct OnSynced(Box<dyn FnOnce(io::Result<()>) + Send>);

impl Wal {
    pub fn open(dir: &Path) -> Result<Self> {
        files::create_dir(&dir.join("log"))?;
        let opened = open_files::<Records>(&dir.join("log")).and_then(|log| {
            let end = Watermark::open(&dir.join("synced"), end_of(&log))?;
            let voted = Watermark::open(&dir.join("voted"), log.log_state().vote().map_or(0, |vote| rank(vote.0)))?;
            Ok(Self { log: Arc::new(RwLock::new(log)), end: Arc::new(end), voted: Arc::new(voted) })
        });
        opened.map_err(|cause| failure(dir, &cause))
    }

    /// The entries from index `from` and before `to`, until they add up to `budget_bytes`.
    pub fn read(&self, from: u64, to: u64, budget_bytes: u64) -> io::Result<Vec<LogEntry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        for record in self.log.read().read(from, to.max(from)) {
            let (Json(id), Json(payload)) = record?;
            bytes += bytes_of(&payload);
            entries.push(LogEntry { id, payload });
            if bytes >= budget_bytes {
                break;
            }
        }
        Ok(entries)
    }

    pub fn vote(&self) -> Option<Vote> {
        self.log.read().log_state().vote().map(|vote| vote.0)
    }

    /// The last entry that was purged, and the last of all.
    pub fn bounds(&self) -> (Option<EntryId>, Option<EntryId>) {
        let log = self.log.read();
        (log.log_state().purged().map(|id| id.0), log.log_state().last().map(|id| id.0))
    }

    pub async fn save_vote(&self, vote: Vote) -> io::Result<()> {
        self.write_and_sync(|log| log.save_vote(Json(vote))).await?;
        self.voted.raise(rank(vote))
    }

    /// Returns once the entries can be read, and calls `on_synced` once they would survive a power cut.
    pub fn append(
        &self,
        entries: impl Iterator<Item = LogEntry>,
        on_synced: impl FnOnce(io::Result<()>) + Send + 'static,
    ) -> io::Result<()> {
        let mut log = self.log.write();
        log.append(entries.map(|entry| (Json(entry.id), Json(entry.payload))))?;
        let mark = self.end.clone();
        let end = end_of(&log);
        let synced = OnSynced(Box::new(move |result| on_synced(result.and_then(|()| mark.raise(end)))));
        log.flush(true, Some(synced))
    }

    /// Deletes the entries from index `from` on.
    pub async fn truncate(&self, from: u64) -> io::Result<()> {
        // Wait for earlier appends, or one of them could raise the mark after it is lowered.
        self.write_and_sync(|_| Ok(())).await?;
        self.write_and_sync(|log| {
            let from = from.max(log.log_state().purged().map_or(0, |id| id.0.index + 1));
            if from < end_of(log) { self.end.lower(from).and_then(|()| log.truncate(from).map(drop)) } else { Ok(()) }
        })
        .await
    }

    pub async fn purge(&self, up_to: EntryId) -> io::Result<()> {
        self.write_and_sync(|log| log.purge(Json(up_to))).await
    }

    async fn write_and_sync<R>(&self, write: impl FnOnce(&mut RaftLog<Records>) -> io::Result<R>) -> io::Result<()> {
        let synced = {
            let mut log = self.log.write();
            write(&mut log)?;
            start_sync(&mut log)?
        };
        synced.await.map_err(io::Error::other)?
    }
}

pub(crate) fn open_files<T: raft_log::Types>(dir: &Path) -> io::Result<RaftLog<T>> {
    let mut config = raft_log::Config::new(dir.to_str().ok_or_else(|| io::Error::other("the path is not UTF-8"))?);
    config.log_cache_capacity = Some(CACHE_BYTES);
    config.wal.chunk_max_size = Some(FILE_BYTES);
    config.wal.read_buffer_size = Some(256 << 10);
    // Sync whatever is waiting, and never wait for more.
    config.wal.flush_batch_wait = Some(Duration::ZERO);
    RaftLog::open(Arc::new(config))
}

pub(crate) fn start_sync(log: &mut RaftLog<Records>) -> io::Result<oneshot::Receiver<io::Result<()>>> {
    let (waiter, synced) = oneshot::channel();
    log.flush(true, Some(OnSynced(Box::new(|result| drop(waiter.send(result)))))).map(|()| synced)
}

pub(crate) fn failure(dir: &Path, cause: &io::Error) -> harness_proto::Error {
    let remedy = "Delete that folder and start again. If the space then has no quorum, run `harnessctl space recover`.";
    files::failure(dir, cause, remedy)
}

fn bytes_of(payload: &Payload) -> u64 {
    let batch = if let Payload::Board(entry) = payload { entry.batch.as_ref() } else { None };
    256 + batch.map_or(0, |batch| batch.len() as u64)
}

fn end_of(log: &RaftLog<Records>) -> u64 {
    log.log_state().last().map_or(0, |id| id.0.index + 1)
}

/// Votes are ordered by term, and within one by Raft id, which is a small number.
fn rank(vote: Vote) -> u64 {
    vote.term.saturating_mul(1 << 24).saturating_add(vote.leader)
}

impl raft_log::Types for Records {
    type LogId = Json<EntryId>;
    type LogPayload = Json<Payload>;
    type Vote = Json<Vote>;
    type Callback = OnSynced;
    type UserData = ();

    fn log_index(id: &Self::LogId) -> u64 {
        id.0.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        bytes_of(&payload.0)
    }
}

impl<T: Serialize> Encode for Json<T> {
    fn encode<W: io::Write>(&self, out: W) -> io::Result<usize> {
        serde_json::to_vec(&self.0)?.encode(out)
    }
}

impl<T: DeserializeOwned> Decode for Json<T> {
    fn decode<R: io::Read>(input: R) -> io::Result<Self> {
        serde_json::from_slice(&Vec::<u8>::decode(input)?)
            .map(Self)
            .map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
    }
}

impl raft_log::Callback for OnSynced {
    fn send(self, result: io::Result<()>) {
        self.0(result);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_log_that_has_lost_its_last_vote_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let wal = Wal::open(dir.path()).unwrap();
        wal.save_vote(Vote { term: 3, leader: 1, won: false }).await.unwrap();
        let mut files = dir.path().join("log").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let file = files.find(|file| file.extension().is_some_and(|kind| kind == "wal")).unwrap();
        let before = std::fs::read(&file).unwrap();
        wal.save_vote(Vote { term: 3, leader: 2, won: false }).await.unwrap();
        drop(wal);
        std::fs::write(file, before).unwrap();
        let error = Wal::open(dir.path()).err().unwrap();
        assert!(error.message.contains("is damaged"), "{error}");
    }
}
