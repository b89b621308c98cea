//! The Raft log, in `raft-log`'s write-ahead files. Its sync is the only one on a claim's path.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::{Error, Result};
use harness_store::{Watermark, files};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::RwLock;
use raft_log::RaftLog;
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::codeq::{Decode, Encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::{Payload, Types};

const FILE_BYTES: usize = 4 << 20;
const CACHE_BYTES: usize = 2 << 20;
/// With one more entry of the largest size, and escaping, this still fits a frame.
const MESSAGE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Wal {
    log: Arc<RwLock<RaftLog<Records>>>,
    /// The index after the last synced entry.
    end: Arc<Watermark>,
    /// The rank of the last synced vote.
    voted: Arc<Watermark>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Records;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Json<T>(T);

enum Synced {
    Entries(IOFlushed<Types>, Arc<Watermark>, u64),
    Waiter(oneshot::Sender<io::Result<()>>),
}

impl raft_log::Types for Records {
    type LogId = Json<LogIdOf<Types>>;
    type LogPayload = Json<EntryPayload<Payload, u64, openraft::EmptyNode>>;
    type Vote = Json<VoteOf<Types>>;
    type Callback = Synced;
    type UserData = ();

    fn log_index(id: &Self::LogId) -> u64 {
        id.0.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        let batch = if let EntryPayload::Normal(Payload(entry)) = &payload.0 { entry.batch.as_ref() } else { None };
        256 + batch.map_or(0, |batch| batch.len() as u64)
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

impl raft_log::Callback for Synced {
    fn send(self, result: io::Result<()>) {
        match self {
            Self::Entries(callback, mark, end) => callback.io_completed(result.and_then(|()| mark.raise(end))),
            Self::Waiter(waiter) => drop(waiter.send(result)),
        }
    }
}

impl Wal {
    pub fn open(dir: &Path) -> Result<Self> {
        let files = dir.join("log");
        files::create_dir(&files)?;
        let mut config =
            raft_log::Config::new(files.to_str().ok_or_else(|| Error::storage("the home's path is not UTF-8"))?);
        config.log_cache_capacity = Some(CACHE_BYTES);
        config.wal.chunk_max_size = Some(FILE_BYTES);
        config.wal.read_buffer_size = Some(256 << 10);
        // Sync whatever is waiting, and never wait for more.
        config.wal.flush_batch_wait = Some(Duration::ZERO);
        let opened = RaftLog::open(Arc::new(config)).and_then(|log| {
            let end = Watermark::open(&dir.join("synced"), end_of(&log))?;
            let voted = Watermark::open(&dir.join("voted"), log.log_state().vote().map_or(0, |vote| rank(&vote.0)))?;
            Ok(Self { log: Arc::new(RwLock::new(log)), end: Arc::new(end), voted: Arc::new(voted) })
        });
        let way_back =
            "Delete that folder and start again. If the space then has no quorum, run `harnessctl space recover`.";
        opened.map_err(|cause| files::failure(dir, &cause, way_back))
    }

    fn read(&self, from: u64, to: u64, budget_bytes: u64) -> io::Result<Vec<EntryOf<Types>>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for record in self.log.read().read(from, to.max(from)) {
            let (id, payload) = record?;
            bytes += <Records as raft_log::Types>::payload_size(&payload);
            entries.push(EntryOf::<Types> { log_id: id.0, payload: payload.0 });
            if bytes >= budget_bytes {
                break;
            }
        }
        Ok(entries)
    }

    async fn write_and_sync<R>(&self, write: impl FnOnce(&mut RaftLog<Records>) -> io::Result<R>) -> io::Result<()> {
        let (waiter, synced) = oneshot::channel();
        {
            let mut log = self.log.write();
            write(&mut log)?;
            log.flush(true, Some(Synced::Waiter(waiter)))?;
        }
        synced.await.map_err(io::Error::other)?
    }
}

fn end_of(log: &RaftLog<Records>) -> u64 {
    log.log_state().last().map(|id| id.0).next_index()
}

/// Votes are ordered by term, and within one by Raft id, which is a small number.
fn rank(vote: &VoteOf<Types>) -> u64 {
    vote.leader_id.term.saturating_mul(1 << 24).saturating_add(vote.leader_id.node_id)
}

impl RaftLogReader<Types> for Wal {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let from = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let to = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(from, to, u64::MAX)
    }

    async fn limited_get_log_entries(&mut self, from: u64, to: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(from, to, MESSAGE_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.log.read().log_state().vote().map(|vote| vote.0))
    }
}

// The commit index isn't saved. A restarted node learns it from a leader, and until then says `stale`.
impl RaftLogStorage<Types> for Wal {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.log.read();
        let state = log.log_state();
        Ok(LogState { last_purged_log_id: state.purged().map(|id| id.0), last_log_id: state.last().map(|id| id.0) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write_and_sync(|log| log.save_vote(Json(*vote))).await?;
        self.voted.raise(rank(vote))
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
    {
        let mut log = self.log.write();
        log.append(entries.into_iter().map(|entry| (Json(entry.log_id), Json(entry.payload))))?;
        let synced = Synced::Entries(callback, self.end.clone(), end_of(&log));
        log.flush(true, Some(synced))
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        // No earlier append may raise the mark once it is lowered.
        self.write_and_sync(|_| Ok(())).await?;
        self.write_and_sync(|log| {
            let from = last.next_index().max(log.log_state().purged().map(|id| id.0).next_index());
            if from < end_of(log) { self.end.lower(from).and_then(|()| log.truncate(from).map(drop)) } else { Ok(()) }
        })
        .await
    }

    async fn purge(&mut self, up_to: LogIdOf<Types>) -> io::Result<()> {
        self.write_and_sync(|log| log.purge(Json(up_to))).await
    }
}
