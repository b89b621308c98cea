//! A Raft log's records, in `raft-log`'s write-ahead files.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::wire::raft::{EntryId, LogEntry, Payload, Vote};
use harness_proto::{RaftId, Result};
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
const END_MARK: &str = "synced";

pub struct WalFiles {
    log: RwLock<RaftLog<Records>>,
    marks: Arc<Marks>,
}

/// What the log is known to have synced.
struct Marks {
    /// The index after the last entry.
    end: Watermark,
    /// The rank of the vote.
    voted: Watermark,
    /// The rank of the last entry's leader. A log that has lost a truncation may be long enough, with the wrong entries.
    led: Watermark,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Records;

/// In postcard's format, which copies a batch's bytes as they are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Packed<T>(pub T);

pub(crate) struct Callback(pub OnSynced);

/// Makes the folder of a new, empty log. It gets a mark at once, to tell it from one whose files were deleted.
pub fn create_wal(dir: &Path) -> Result<()> {
    files::create_dir(dir)?;
    if is_wal_lost(dir)? {
        Watermark::open(&dir.join(END_MARK), 0).map_err(|cause| failure(dir, &cause))?;
    }
    files::sync(dir)
}

/// Whether nothing is left of a log. Its node has forgotten its votes and entries, and must not vote again as that replica.
pub fn is_wal_lost(dir: &Path) -> Result<bool> {
    let has_content = || {
        let mut paths = vec![dir.join(END_MARK)];
        for entry in unless_missing(dir.join("log").read_dir())?.into_iter().flatten() {
            paths.extend(Some(entry?.path()).filter(|path| path.extension() == Some("wal".as_ref())));
        }
        paths.iter().try_fold(false, |found, path| {
            Ok(found || unless_missing(path.metadata())?.is_some_and(|file| file.len() > 0))
        })
    };
    has_content().map(|found| !found).map_err(|cause| failure(dir, &cause))
}

/// A file that can't be read may still be whole.
fn unless_missing<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    read.map(Some).or_else(|cause| if cause.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(cause) })
}

impl WalFiles {
    pub fn open(dir: &Path) -> Result<Self> {
        files::create_dir(&dir.join("log"))?;
        let opened = open_files::<Records>(&dir.join("log")).and_then(|log| {
            let marks = Marks::open(dir, state_of(&log))?;
            Ok(Self { log: RwLock::new(log), marks: Arc::new(marks) })
        });
        opened.map_err(|cause| failure(dir, &cause))
    }
}

impl Marks {
    fn open(dir: &Path, found: JournalState) -> io::Result<Self> {
        Ok(Self {
            end: Watermark::open(&dir.join(END_MARK), found.end())?,
            voted: Watermark::open(&dir.join("voted"), voted_rank(found))?,
            led: Watermark::open(&dir.join("led"), led_rank(found))?,
        })
    }

    fn raise(&self, synced: JournalState) -> io::Result<()> {
        self.voted.raise(voted_rank(synced))?;
        self.led.raise(led_rank(synced))?;
        self.end.raise(synced.end())
    }

    fn lower(&self, end: u64) -> io::Result<()> {
        self.end.lower(end).and_then(|()| self.led.lower(0))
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
            Record::Vote(vote) => log.save_vote(Packed(vote)).map(drop),
            Record::Append(entries) => {
                log.append(entries.into_iter().map(|entry| (Packed(entry.id), Packed(entry.payload)))).map(drop)
            }
            Record::Truncate(from) => self.marks.lower(from).and_then(|()| log.truncate(from).map(drop)),
            Record::Purge(up_to) => log.purge(Packed(up_to)).map(drop),
        }
    }

    fn sync(&self, on_synced: OnSynced) -> io::Result<()> {
        let mut log = self.log.write();
        let state = state_of(&log);
        let marks = self.marks.clone();
        let raise_marks = move |()| marks.raise(state);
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

fn voted_rank(state: JournalState) -> u64 {
    state.vote.map_or(0, |vote| rank(vote.term, vote.leader))
}

fn led_rank(state: JournalState) -> u64 {
    state.last.map_or(0, |id| rank(id.term, id.leader))
}

/// Leaders are ordered by term, and within one by Raft id, which is a small number.
fn rank(term: u64, leader: RaftId) -> u64 {
    term.saturating_mul(1 << 24).saturating_add(leader)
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

    /// Opens a log that has lost what `last` wrote after `first`.
    async fn refusal_without(first: impl AsyncFnOnce(&Wal), last: impl AsyncFnOnce(&Wal)) -> String {
        let dir = tempfile::tempdir().unwrap();
        let wal = Wal::new(Arc::new(WalFiles::open(dir.path()).unwrap()));
        first(&wal).await;
        let mut files = dir.path().join("log").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let file = files.find(|file| file.extension().is_some_and(|kind| kind == "wal")).unwrap();
        let before = std::fs::read(&file).unwrap();
        last(&wal).await;
        drop(wal);
        std::fs::write(file, before).unwrap();
        WalFiles::open(dir.path()).err().unwrap().message.clone()
    }

    async fn append(wal: &Wal, term: u64, index: u64) {
        let (waiter, synced) = tokio::sync::oneshot::channel();
        let entry = LogEntry { id: EntryId { term, leader: 1, index }, payload: Payload::Blank };
        wal.append(vec![entry], Box::new(|result| drop(waiter.send(result)))).unwrap();
        synced.await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn a_log_that_has_lost_its_last_vote_is_refused() {
        let vote = |leader| async move |wal: &Wal| wal.save_vote(Vote { term: 3, leader, won: false }).await.unwrap();
        assert!(refusal_without(vote(1), vote(2)).await.contains("is damaged"));
    }

    #[tokio::test]
    async fn a_log_that_has_an_entry_back_in_place_of_its_replacement_is_refused() {
        let first = async |wal: &Wal| {
            append(wal, 1, 0).await;
            append(wal, 1, 1).await;
        };
        let replace = async |wal: &Wal| {
            wal.truncate(1).await.unwrap();
            append(wal, 2, 1).await;
        };
        assert!(refusal_without(first, replace).await.contains("is damaged"));
    }
}
