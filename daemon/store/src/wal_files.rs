//! A Raft log's records, in `raft-log`'s write-ahead files.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use harness_proto::Result;
use harness_proto::wire::raft::{EntryId, LogEntry, Payload, Vote};
use parking_lot::RwLock;
use raft_log::RaftLog;
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::codeq::{Decode, Encode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files;
use crate::journal::{Journal, JournalState, OnSynced, Record};
use crate::wal::bytes_of;
use crate::watermark::Watermark;

const FILE_BYTES: usize = 4 << 20;
const CACHE_BYTES: usize = 2 << 20;

pub struct WalFiles {
    log: RwLock<RaftLog<Records>>,
    /// The index after the last synced entry.
    end: Arc<Watermark>,
    /// The rank of the last synced vote.
    voted: Arc<Watermark>,
    has_new_vote: AtomicBool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Records;

/// In postcard's format, which copies a batch's bytes as they are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Packed<T>(pub T);

pub(crate) struct Callback(pub OnSynced);

impl WalFiles {
    pub fn open(dir: &Path) -> Result<Self> {
        files::create_dir(&dir.join("log"))?;
        let opened = open_files::<Records>(&dir.join("log")).and_then(|log| {
            let state = state_of(&log);
            Ok(Self {
                end: Arc::new(Watermark::open(&dir.join("synced"), state.end())?),
                voted: Arc::new(Watermark::open(&dir.join("voted"), state.vote.map_or(0, rank))?),
                log: RwLock::new(log),
                has_new_vote: AtomicBool::new(false),
            })
        });
        opened.map_err(|cause| failure(dir, &cause))
    }
}

impl Journal for WalFiles {
    fn read(&self, from: u64, to: u64, visit: &mut dyn FnMut(LogEntry) -> bool) -> io::Result<()> {
        for record in self.log.read().read(from, to) {
            let (Packed(id), Packed(payload)) = record?;
            if !visit(LogEntry { id, payload }) {
                break;
            }
        }
        Ok(())
    }

    fn state(&self) -> JournalState {
        state_of(&self.log.read())
    }

    fn write(&self, record: Record) -> io::Result<()> {
        let mut log = self.log.write();
        match record {
            Record::Vote(vote) => {
                self.has_new_vote.store(true, Ordering::Relaxed);
                log.save_vote(Packed(vote)).map(drop)
            }
            Record::Append(entries) => {
                log.append(entries.into_iter().map(|entry| (Packed(entry.id), Packed(entry.payload)))).map(drop)
            }
            Record::Truncate(from) => self.end.lower(from).and_then(|()| log.truncate(from).map(drop)),
            Record::Purge(up_to) => log.purge(Packed(up_to)).map(drop),
        }
    }

    fn sync(&self, on_synced: OnSynced) -> io::Result<()> {
        let mut log = self.log.write();
        let state = state_of(&log);
        let new_vote = state.vote.filter(|_| self.has_new_vote.swap(false, Ordering::Relaxed));
        let end = self.end.clone();
        let voted = self.voted.clone();
        let raise_marks = move |()| {
            new_vote.into_iter().try_for_each(|vote| voted.raise(rank(vote)))?;
            end.raise(state.end())
        };
        log.flush(true, Some(Callback(Box::new(move |result| on_synced(result.and_then(raise_marks))))))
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

pub(crate) fn failure(dir: &Path, cause: &io::Error) -> harness_proto::Error {
    let remedy = "Delete that folder and start again. If the space then has no quorum, run `harnessctl space recover`.";
    files::failure(dir, cause, remedy)
}

fn state_of(log: &RaftLog<Records>) -> JournalState {
    let state = log.log_state();
    JournalState {
        vote: state.vote().map(|vote| vote.0),
        purged: state.purged().map(|id| id.0),
        last: state.last().map(|id| id.0),
    }
}

/// Votes are ordered by term, and within one by Raft id, which is a small number.
fn rank(vote: Vote) -> u64 {
    vote.term.saturating_mul(1 << 24).saturating_add(vote.leader)
}

impl raft_log::Types for Records {
    type LogId = Packed<EntryId>;
    type LogPayload = Packed<Payload>;
    type Vote = Packed<Vote>;
    type Callback = Callback;
    type UserData = ();

    fn log_index(id: &Self::LogId) -> u64 {
        id.0.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        bytes_of(&payload.0)
    }
}

impl<T: Serialize> Encode for Packed<T> {
    fn encode<W: io::Write>(&self, out: W) -> io::Result<usize> {
        postcard::to_allocvec(&self.0).map_err(io::Error::other)?.encode(out)
    }
}

impl<T: DeserializeOwned> Decode for Packed<T> {
    fn decode<R: io::Read>(input: R) -> io::Result<Self> {
        postcard::from_bytes(&Vec::<u8>::decode(input)?).map(Self).map_err(|cause| files::damaged(cause.to_string()))
    }
}

impl raft_log::Callback for Callback {
    fn send(self, result: io::Result<()>) {
        self.0(result);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wal::Wal;

    #[tokio::test]
    async fn a_log_that_has_lost_its_last_vote_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let wal = Wal::new(Arc::new(WalFiles::open(dir.path()).unwrap()));
        wal.save_vote(Vote { term: 3, leader: 1, won: false }).await.unwrap();
        let mut files = dir.path().join("log").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let file = files.find(|file| file.extension().is_some_and(|kind| kind == "wal")).unwrap();
        let before = std::fs::read(&file).unwrap();
        wal.save_vote(Vote { term: 3, leader: 2, won: false }).await.unwrap();
        drop(wal);
        std::fs::write(file, before).unwrap();
        let error = WalFiles::open(dir.path()).err().unwrap();
        assert!(error.message.contains("is damaged"), "{error}");
    }
}
