//! A Raft log on disk. Its newest entries are in memory too, and a thread of its own writes and syncs whatever is waiting.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use harness_proto::wire::raft::{EntryId, LogEntry};
use harness_proto::{RaftId, Result};
use parking_lot::RwLock;

use crate::files::{self, damaged};
use crate::journal::{Journal, JournalState, OnSynced, Record};
use crate::log_files::{Appender, Contents, EXTENSION, Frame, Place};
use crate::wal::bytes_of;
use crate::watermark::Watermark;

const CACHE_BYTES: u64 = 2 << 20;
const END_MARK: &str = "synced";

pub struct WalFiles {
    shared: Arc<Shared>,
    /// [`crate::Wal`] bounds the queue. `None` once the log is being closed.
    writer: Option<(mpsc::Sender<Job>, JoinHandle<()>)>,
}

struct Shared {
    dir: PathBuf,
    log: RwLock<Log>,
    marks: Marks,
    _lock: File,
}

/// The log with all that has been written to it, synced or not.
#[derive(Default)]
struct Log {
    state: JournalState,
    /// Of the entries that are in a file.
    places: BTreeMap<u64, Place>,
    /// The last entries, and among them all that have no place yet.
    recent: VecDeque<LogEntry>,
    recent_bytes: u64,
    /// What the next sync is to write.
    unsent: Vec<Frame>,
}

struct Job {
    frames: Vec<Frame>,
    on_synced: OnSynced,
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
            paths.extend(Some(entry?.path()).filter(|path| path.extension() == Some(EXTENSION.as_ref())));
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
        Self::start(dir).map_err(|cause| failure(dir, &cause))
    }

    fn start(replica: &Path) -> io::Result<Self> {
        let dir = replica.join("log");
        let lock = File::open(&dir)?;
        lock.try_lock()?;
        let found = Contents::read(&dir)?;
        // This goes first, so that a log that is refused is left as it was.
        let marks = Marks::open(replica, found.state)?;
        let appender = found.resume(&dir)?;
        let log = Log { state: found.state, places: found.places, ..Log::default() };
        let shared = Arc::new(Shared { dir, log: log.into(), marks, _lock: lock });
        let (jobs, queue) = mpsc::channel();
        let writing = shared.clone();
        let thread =
            thread::Builder::new().name("raft-log".into()).spawn(move || writing.write_all(appender, queue))?;
        Ok(Self { shared, writer: Some((jobs, thread)) })
    }
}

impl Drop for WalFiles {
    /// Waits for the writer, after which the log can be opened again.
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.writer.take() {
            drop(jobs);
            let _ = thread.join();
        }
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

    /// Call this before `next` is written. A truncation takes the log back, and a snapshot may bring an older term.
    fn make_way(&self, synced: JournalState, next: JournalState) -> io::Result<()> {
        if next.end() < synced.end() || led_rank(next) < led_rank(synced) {
            self.end.lower(0)?;
            self.led.lower(0)?;
        }
        Ok(())
    }
}

impl Journal for WalFiles {
    fn read(&self, from: u64, to: u64, visit: &mut dyn FnMut(LogEntry) -> bool) -> io::Result<()> {
        let log = self.shared.log.read();
        let first_recent = log.recent.front().map_or(u64::MAX, |entry| entry.id.index);
        for (_, place) in log.places.range(from.min(first_recent)..to.min(first_recent)) {
            if !visit(place.read(&self.shared.dir)?) {
                return Ok(());
            }
        }
        let recent = log.recent.iter().skip(from.saturating_sub(first_recent) as usize);
        recent.take_while(|entry| entry.id.index < to).cloned().all(visit);
        Ok(())
    }

    fn state(&self) -> JournalState {
        self.shared.log.read().state
    }

    fn write(&self, record: Record) -> io::Result<()> {
        let log = &mut *self.shared.log.write();
        let state = log.state;
        match record {
            Record::Append(entries) => return entries.into_iter().try_for_each(|entry| log.append(entry)),
            Record::Vote(vote) => log.change(JournalState { vote: Some(vote), ..state }),
            Record::Truncate(from) => log.change(JournalState { last: log.id_before(from).or(state.purged), ..state }),
            Record::Purge(up_to) if up_to.index < state.start() => {}
            Record::Purge(up_to) => {
                let last = state.last.filter(|last| last.index > up_to.index).or(Some(up_to));
                log.change(JournalState { purged: Some(up_to), last, ..state });
            }
        }
        Ok(())
    }

    fn sync(&self, on_synced: OnSynced) -> io::Result<()> {
        let mut log = self.shared.log.write();
        let job = Job { frames: std::mem::take(&mut log.unsent), on_synced };
        let sent = self.writer.as_ref().and_then(|(jobs, _)| jobs.send(job).ok());
        sent.ok_or_else(|| io::Error::other("the thread that writes the Raft log has stopped"))
    }
}

impl Shared {
    fn write_all(&self, mut appender: Appender, queue: mpsc::Receiver<Job>) {
        let mut result = Ok(());
        while let Ok(first) = queue.recv() {
            let group: Vec<_> = [first].into_iter().chain(queue.try_iter()).collect();
            // After one failure nobody knows what the files hold.
            result = result.and_then(|()| self.write_group(&mut appender, &group));
            for Job { on_synced, .. } in group {
                on_synced(result.as_ref().copied().map_err(|cause| io::Error::new(cause.kind(), cause.to_string())));
            }
        }
    }

    fn write_group(&self, appender: &mut Appender, group: &[Job]) -> io::Result<()> {
        let (synced, mut places) = (appender.state(), Vec::new());
        for frame in group.iter().flat_map(|job| &job.frames) {
            if let Frame::State(next) = frame {
                self.marks.make_way(synced, *next)?;
            }
            places.extend(appender.push(frame)?);
        }
        self.marks.raise(appender.sync()?)?;
        self.log.write().note_written(places);
        Ok(())
    }
}

impl Log {
    fn append(&mut self, entry: LogEntry) -> io::Result<()> {
        if !self.state.is_followed_by(entry.id) {
            return Err(damaged(format!("entry {} doesn't follow the last of the Raft log", entry.id.index)));
        }
        self.state.last = Some(entry.id);
        self.recent_bytes += bytes_of(&entry.payload);
        self.recent.push_back(entry.clone());
        self.unsent.push(Frame::Entry(entry));
        Ok(())
    }

    fn change(&mut self, state: JournalState) {
        self.state = state;
        state.trim(&mut self.places);
        self.recent.retain(|entry| (state.start()..state.end()).contains(&entry.id.index));
        self.recent_bytes = self.recent.iter().map(|entry| bytes_of(&entry.payload)).sum();
        self.unsent.push(Frame::State(state));
    }

    fn note_written(&mut self, places: Vec<Place>) {
        for place in places {
            // It may have been deleted while it was being written.
            if self.recent_id(place.id.index) == Some(place.id) {
                self.places.insert(place.id.index, place);
            }
        }
        while self.recent_bytes > CACHE_BYTES
            && let Some(entry) = self.recent.pop_front_if(|entry| self.places.contains_key(&entry.id.index))
        {
            self.recent_bytes -= bytes_of(&entry.payload);
        }
    }

    fn id_before(&self, index: u64) -> Option<EntryId> {
        let index = index.checked_sub(1)?;
        self.recent_id(index).or_else(|| Some(self.places.get(&index)?.id))
    }

    fn recent_id(&self, index: u64) -> Option<EntryId> {
        Some(self.recent.get(index.checked_sub(self.recent.front()?.id.index)? as usize)?.id)
    }
}

pub(crate) fn failure(dir: &Path, cause: &io::Error) -> harness_proto::Error {
    let remedy = "Delete that folder and start again. If the space then has no quorum, run `harnessctl space recover`.";
    files::failure(dir, cause, remedy)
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

#[cfg(test)]
mod tests {
    use harness_proto::Digest;
    use harness_proto::board::command::Entry;
    use harness_proto::wire::raft::{Payload, Vote};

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
        wal.append(vec![entry(term, index, 0)], Box::new(|result| drop(waiter.send(result)))).await.unwrap();
        synced.await.unwrap().unwrap();
    }

    fn entry(term: u64, index: u64, bytes: usize) -> LogEntry {
        let batch = Some("x".repeat(bytes));
        let entry = Entry { rules: 1, time: Default::default(), wall: Default::default(), batch };
        LogEntry { id: EntryId { term, leader: 1, index }, payload: Payload::Board(entry.into()) }
    }

    #[tokio::test]
    async fn it_agrees_with_a_plain_list_through_truncations_purges_and_restarts() {
        let dir = tempfile::tempdir().unwrap();
        let open = || Wal::new(Arc::new(WalFiles::open(dir.path()).unwrap()));
        let summary = |entry: &LogEntry| (entry.id, bytes_of(&entry.payload));
        let (mut wal, mut model, mut term, mut purged) = (open(), Vec::<(EntryId, u64)>::new(), 1, None);
        for step in 0..500_u32 {
            let [action, size, back, ..] = Digest::of(step.to_be_bytes()).0.map(u64::from);
            let end = model.last().map(|(id, _)| *id).or(purged).map_or(0, |id| id.index + 1);
            match action % 32 {
                0 | 1 => {
                    wal.truncate(end.saturating_sub(back % 8)).await.unwrap();
                    model.retain(|(id, _)| id.index + back % 8 < end);
                    term += 1;
                }
                2 => {
                    // Past the end, as after a snapshot.
                    let beyond = EntryId { term, leader: 1, index: end + back };
                    let up_to = model.get(back as usize / 8).map_or(beyond, |(id, _)| *id);
                    wal.purge(up_to).await.unwrap();
                    model.retain(|(id, _)| id.index > up_to.index);
                    purged = Some(up_to);
                }
                3 | 4 => {
                    drop(wal);
                    wal = open();
                }
                _ => {
                    let entry = entry(term, end, (size * size * 8) as usize);
                    model.push(summary(&entry));
                    wal.append(vec![entry], Box::new(Result::unwrap)).await.unwrap();
                }
            }
            let range = end.saturating_sub(back / 4)..end + 2 - size.min(end) % 4;
            let read = wal.read(range.start, range.end, u64::MAX).unwrap();
            let expected = model.iter().copied().filter(|(id, _)| range.contains(&id.index));
            assert!(read.iter().map(summary).eq(expected), "step {step}");
            assert_eq!((wal.state().purged, wal.state().last), (purged, model.last().map(|(id, _)| *id).or(purged)));
        }
        assert!(!dir.path().join("log/00000000.wal").exists(), "no file was ever deleted");
    }

    #[test]
    fn a_kill_before_the_marks_follow_a_step_back_is_no_damage() {
        let at = |term, index| JournalState { last: Some(EntryId { term, leader: 1, index }), ..Default::default() };
        for next in [at(5, 9), at(4, 20)] {
            let dir = tempfile::tempdir().unwrap();
            let marks = Marks::open(dir.path(), at(5, 10)).unwrap();
            marks.raise(at(5, 10)).unwrap();
            assert!(Marks::open(dir.path(), next).is_err());
            marks.make_way(at(5, 10), next).unwrap();
            assert!(Marks::open(dir.path(), next).is_ok());
        }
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
