//! A disk in memory, whose syncs take time and whose power can be cut.
//!
//! The store and each Raft log are files of their own. At a cut each keeps some of what was not synced, whatever the others
//! keep, so writes land out of order across them and an append may be torn. Within one file a lost write takes those after
//! it along, as it does when the real ones are opened.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::BoxFuture;
use harness_board::table::{Bytes, Direction, Range, in_range};
use harness_proto::Result;
use harness_proto::wire::raft::LogEntry;
use harness_store::disk::{self, Engine};
use harness_store::journal::{Journal, JournalState, OnSynced, Record};
use harness_store::{Change, Store, Wal};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::sleep;

pub struct Disk {
    dice: Mutex<Rng>,
    store: File<Pairs>,
    logs: Mutex<BTreeMap<PathBuf, File<Log>>>,
}

/// What a file holds.
trait Content: Clone + Default {
    type Write;

    fn apply(&mut self, write: &Self::Write);
}

#[derive(Clone)]
struct File<C: Content>(Arc<Mutex<Versions<C>>>);

struct Versions<C: Content> {
    current: C,
    durable: C,
    /// The writes that lead from `durable` to `current`.
    unsynced: VecDeque<C::Write>,
    /// Until the next power cut, no sync ends and nothing becomes durable.
    hangs: bool,
    dice: Rng,
}

#[derive(Clone, Default)]
struct Pairs(BTreeMap<Bytes, Bytes>);

#[derive(Clone, Default)]
struct Log {
    state: JournalState,
    entries: BTreeMap<u64, LogEntry>,
}

struct OpenLog {
    file: File<Log>,
    syncs: mpsc::UnboundedSender<OnSynced>,
}

impl Disk {
    pub fn new(mut dice: Rng) -> Self {
        Self { store: File::new(dice.fork()), dice: dice.into(), logs: Mutex::default() }
    }

    pub fn hang_store(&self) {
        self.store.0.lock().hangs = true;
    }

    pub fn hang_logs(&self) {
        self.logs.lock().values().for_each(|log| log.0.lock().hangs = true);
    }

    /// Returns how many writes were lost.
    pub fn cut_power(&self) -> usize {
        self.store.cut_power() + self.logs.lock().values().map(File::cut_power).sum::<usize>()
    }
}

impl disk::Disk for Disk {
    fn open_store(&self, dir: &Path) -> Result<Store> {
        let (store, writer) = Store::over(Box::new(self.store.clone()), dir);
        tokio::spawn(writer);
        Ok(store)
    }

    fn open_wal(&self, dir: &Path) -> Result<Wal> {
        let file = self.logs.lock().entry(dir.into()).or_insert_with(|| File::new(self.dice.lock().fork())).clone();
        let (syncs, mut asked) = mpsc::unbounded_channel::<OnSynced>();
        let synced_file = file.clone();
        tokio::spawn(async move {
            let mut waiting = Vec::new();
            while asked.recv_many(&mut waiting, usize::MAX).await > 0 {
                synced_file.make_durable().await;
                waiting.drain(..).for_each(|on_synced| on_synced(Ok(())));
            }
        });
        Ok(Wal::new(Arc::new(OpenLog { file, syncs })))
    }
}

impl<C: Content> File<C> {
    fn new(dice: Rng) -> Self {
        let (current, durable, unsynced) = Default::default();
        Self(Arc::new(Mutex::new(Versions { current, durable, unsynced, hangs: false, dice })))
    }

    fn push(&self, write: C::Write) {
        let mut versions = self.0.lock();
        versions.current.apply(&write);
        versions.unsynced.push_back(write);
    }

    /// Covers only what was written before it began. Now and then the disk stalls.
    async fn make_durable(&self) {
        let (count, time_ms) = {
            let Versions { unsynced, dice, .. } = &mut *self.0.lock();
            let longest_ms = if dice.u16(..300) == 0 { 400 } else { 6 };
            (unsynced.len(), dice.u64(..longest_ms))
        };
        sleep(Duration::from_millis(time_ms)).await;
        if self.0.lock().hangs {
            std::future::pending::<()>().await;
        }
        self.0.lock().persist(count);
    }

    fn cut_power(&self) -> usize {
        let versions = &mut *self.0.lock();
        let kept =
            if std::mem::take(&mut versions.hangs) { 0 } else { versions.dice.usize(..=versions.unsynced.len()) };
        versions.persist(kept);
        versions.current = versions.durable.clone();
        std::mem::take(&mut versions.unsynced).len()
    }
}

impl<C: Content> Versions<C> {
    fn persist(&mut self, count: usize) {
        self.unsynced.drain(..count.min(self.unsynced.len())).for_each(|write| self.durable.apply(&write));
    }
}

impl Content for Pairs {
    type Write = Vec<(Bytes, Option<Bytes>)>;

    fn apply(&mut self, changes: &Self::Write) {
        for (key, value) in changes {
            match value {
                Some(value) => self.0.insert(key.clone(), value.clone()),
                None => self.0.remove(key),
            };
        }
    }
}

impl Content for Log {
    type Write = Record;

    fn apply(&mut self, record: &Record) {
        let state = &mut self.state;
        match record {
            Record::Vote(vote) => state.vote = Some(*vote),
            Record::Append(entries) => {
                for entry in entries {
                    assert!(state.last.is_none_or(|last| last.index + 1 == entry.id.index), "a hole in the Raft log");
                    state.last = Some(entry.id);
                    self.entries.insert(entry.id.index, entry.clone());
                }
            }
            Record::Truncate(from) => {
                self.entries.split_off(from);
                state.last = self.entries.values().last().map(|entry| entry.id).or(state.purged);
            }
            Record::Purge(up_to) => {
                self.entries = self.entries.split_off(&(up_to.index + 1));
                state.purged = state.purged.max(Some(*up_to));
                state.last = state.last.max(state.purged);
            }
        }
    }
}

impl Engine for File<Pairs> {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        Ok(self.0.lock().current.0.get(key).cloned())
    }

    fn scan(&self, range: Range, direction: Direction, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        let pairs = &self.0.lock().current.0;
        Ok(in_range(pairs, &range, direction).take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn write(&self, changes: &[Change]) -> io::Result<()> {
        self.push(changes.iter().map(|(key, value)| (key.to_vec(), value.map(Into::into))).collect());
        Ok(())
    }

    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async {
            self.make_durable().await;
            Ok(())
        })
    }
}

impl Journal for OpenLog {
    fn read(&self, from: u64, to: u64, visit: &mut dyn FnMut(LogEntry) -> bool) -> io::Result<()> {
        self.file.0.lock().current.entries.range(from..to).all(|(_, entry)| visit(entry.clone()));
        Ok(())
    }

    fn state(&self) -> JournalState {
        self.file.0.lock().current.state
    }

    fn write(&self, record: Record) -> io::Result<()> {
        match record {
            Record::Append(entries) => {
                entries.into_iter().for_each(|entry| self.file.push(Record::Append(vec![entry])))
            }
            record => self.file.push(record),
        }
        Ok(())
    }

    fn sync(&self, on_synced: OnSynced) -> io::Result<()> {
        self.syncs.send(on_synced).map_err(|_| io::Error::other("the power is off"))
    }
}
