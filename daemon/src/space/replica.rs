//! This node's copy of a space's board. It is applied in memory, and follows into the store in batches.

use std::fs::File;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use harness_board::table::{Bytes, Direction, Key, Lookup, Range, Tables, prefixed};
use harness_board::{Board, DerivedReceipt, LeaseJournal, Reader, Shared, Topic};
use harness_proto::wire::message::Applied;
use harness_proto::wire::raft::{EntryId, LogEntry, LogPosition, Membership, Payload};
use harness_proto::{Code, Error, Name, RaftId, Result, SpaceId};
use harness_store::{Batch, Staged, Store, View, archive, schema};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::lease_file::LeaseFile;
use super::leaves;
use super::topics::Topics;
use super::unfiled::Unfiled;
use super::verified::VerifiedAhead;
use crate::consensus::{Pinned, ReplicaRecord};
use crate::runtime::blocking;

/// The Raft log is what makes a change durable. These only bound memory and the replay at a restart.
const FLUSH_AFTER: Duration = Duration::from_millis(500);
const FLUSH_BYTES: usize = 1 << 20;
const MAX_PENDING_BYTES: usize = 32 << 20;
const INDEX_AFTER: Duration = Duration::from_millis(200);
const REST: Duration = Duration::from_millis(4);

pub struct Replica {
    space: SpaceId,
    name: Name,
    store: Store,
    scratch: PathBuf,
    state: RwLock<State>,
    /// The board's receipts, on their way into the ledger's tables in the same commit as the board.
    derived: Mutex<Staged>,
    pub unfiled: Unfiled,
    pub verified: VerifiedAhead,
    /// The record that the store holds. A read lock on it keeps the stored tables from changing.
    stored: Arc<tokio::sync::RwLock<ReplicaRecord>>,
    applied: watch::Sender<u64>,
    chores: watch::Sender<()>,
    /// The highest entry that a caller on this node has needed.
    wanted: watch::Sender<u64>,
    topics: Topics,
    full: Notify,
    committed: Notify,
    halted: OnceLock<Error>,
    lease_file: OnceLock<LeaseFile>,
}

struct State {
    board: Board<Staged>,
    record: ReplicaRecord,
}

/// The board's tables, for which the lock is held only to copy the changes that the store doesn't have yet.
pub struct Unlocked<'a>(&'a Replica);

fn record_key(space: SpaceId) -> Key<ReplicaRecord> {
    Key::table("replica").raw(space.0.as_bytes())
}

fn generations(space: SpaceId) -> Key<()> {
    Key::table("board").raw(space.0.as_bytes())
}

fn tables(store: &Store, space: SpaceId, generation: Uuid) -> View {
    store.view(generations(space).raw(generation.as_bytes()).into_bytes())
}

impl Replica {
    pub async fn open(space: SpaceId, name: Name, store: Store, scratch: PathBuf) -> Result<Arc<Self>> {
        let record: ReplicaRecord = store.get(&record_key(space))?.unwrap_or_default();
        let view = tables(&store, space, record.generation);
        let board = blocking(move || Board::load(space, view.stage())).await?;
        let replica = Arc::new(Self {
            space,
            name,
            derived: Mutex::new(leaves::view(space, &store).stage()),
            unfiled: Unfiled::default(),
            verified: VerifiedAhead::default(),
            store,
            scratch,
            applied: watch::Sender::new(record.position.index()),
            chores: watch::Sender::new(()),
            wanted: watch::Sender::new(0),
            stored: Arc::new(record.clone().into()),
            state: RwLock::new(State { board, record }),
            topics: Topics::default(),
            full: Notify::new(),
            committed: Notify::new(),
            halted: OnceLock::new(),
            lease_file: OnceLock::new(),
        });
        replica.drop_other_generations().await?;
        Ok(replica)
    }

    /// Deletes all that the store holds of a space's board.
    pub async fn erase(space: SpaceId, store: &Store) -> Result<()> {
        store.view(record_key(space).into_bytes()).erase().await?;
        store.view(generations(space).into_bytes()).erase().await
    }

    /// Entries wait while `read` runs, so whatever needs the tables goes through [`Self::query`].
    pub fn read<R>(&self, read: impl FnOnce(&Board<Staged>) -> R) -> R {
        read(&self.state.read().board)
    }

    /// Reads the board and its tables, without holding the lock while the store is read.
    pub fn query<R>(&self, query: impl Fn(&Reader<Unlocked>) -> R) -> R {
        let generation = || self.state.read().record.generation;
        loop {
            let before = generation();
            let answer = query(&Reader::new(Unlocked(self)));
            // A snapshot that came meanwhile has deleted the tables that were being read.
            if generation() == before {
                return answer;
            }
        }
    }

    /// Waits for the board to show something, looking again whenever `topic` changes.
    pub async fn wait_for<R>(&self, topic: Topic, look: impl Fn(&Board<Staged>) -> Option<R>) -> R {
        loop {
            let watch = self.topics.watch(&topic);
            if let Some(seen) = self.read(&look) {
                return seen;
            }
            watch.changed().await;
        }
    }

    pub fn position(&self) -> LogPosition {
        self.state.read().record.position.clone()
    }

    /// The index of the last applied entry, or 0.
    pub fn watch_applied(&self) -> watch::Receiver<u64> {
        self.applied.subscribe()
    }

    /// For the node's standing tasks, which would slow a claim if every entry woke them. It changes with
    /// [`Topic::Chores`], and at each commit to the store.
    pub fn watch_chores(&self) -> watch::Receiver<()> {
        self.chores.subscribe()
    }

    /// Has the entries up to `index` applied as soon as they are committed.
    pub fn hurry_to(&self, index: u64) {
        self.wanted.send_modify(|wanted| *wanted = index.max(*wanted));
    }

    /// Waits until entry `index` is applied.
    pub async fn reach(&self, index: u64) {
        self.hurry_to(index);
        drop(self.watch_applied().wait_for(|applied| *applied >= index).await);
    }

    /// Lets entries gather for a moment, unless a caller needs one of them.
    pub async fn rest(&self) {
        let applied = *self.applied.borrow();
        drop(timeout(REST, self.wanted.subscribe().wait_for(|wanted| *wanted > applied)).await.map(drop));
    }

    pub fn health(&self) -> Result<()> {
        self.halted.get().cloned().map_or_else(|| self.store.health(), Err)
    }

    pub fn apply(&self, entry: &LogEntry) -> Result<Option<Applied>> {
        self.health()?;
        let mut state = self.state.write();
        let rules = state.board.rules();
        let applied = state.apply(entry, &self.verified).map_err(|error| self.halt(error))?;
        self.deposit(&mut state).map_err(|error| self.halt(error))?;
        if state.board.rules() > rules {
            tracing::info!(space = %self.name, rules = state.board.rules(), "raised the version of the board's rules");
        }
        let changed = state.board.take_topics();
        self.lease_file.get().inspect(|file| file.append(state.board.tables_mut(), entry.id.index));
        drop(state);
        if changed.contains(&Topic::Chores) {
            self.chores.send_replace(());
        }
        self.topics.wake(changed);
        self.applied.send_modify(|applied| *applied = entry.id.index);
        Ok(applied)
    }

    /// Stops applying and storing until a restart, and returns the error that every later call gets.
    fn halt(&self, cause: Error) -> Error {
        let error = cause.context(format_args!("space {} has halted", self.name));
        tracing::error!(space_id = %self.space, hint = %error.hint, "{error}");
        self.halted.get_or_init(|| error).clone()
    }

    /// Holds entries back when the store or the ledger has fallen far behind them.
    pub async fn apply_backpressure(&self) -> Result<()> {
        self.unfiled.apply_backpressure().await;
        match self.read(|board| board.tables().pending_bytes() + board.unwritten_bytes()) {
            MAX_PENDING_BYTES.. => self.flush().await?,
            FLUSH_BYTES.. => self.full.notify_one(),
            _ => {}
        }
        Ok(())
    }

    pub async fn flush_as_needed(self: Arc<Self>) {
        let mut applied = self.watch_applied();
        while applied.changed().await.is_ok() {
            tokio::select! {
                _ = timeout(FLUSH_AFTER, self.full.notified()) => applied.mark_unchanged(),
                // The ledger has had most of it stored, so the wait starts again.
                () = self.committed.notified() => {
                    applied.mark_changed();
                    continue;
                }
            }
            if self.flush().await.is_err() {
                return;
            }
        }
    }

    /// Otherwise a search would first have to read all that has changed since the last, or since the start.
    pub async fn maintain_search_index(self: Arc<Self>) {
        let mut applied = self.watch_applied();
        applied.mark_changed();
        while applied.changed().await.is_ok() {
            sleep(INDEX_AFTER).await;
            let replica = self.clone();
            if let Err(error) = blocking(move || replica.query(|board| board.prepare_search())).await {
                tracing::debug!(%error, "can't index the items for search");
            }
        }
    }

    /// From now on, keeps a copy of the leases at `path` for the guards.
    pub fn mirror_leases(&self, path: PathBuf) {
        let State { board, record } = &mut *self.state.write();
        self.lease_file.get_or_init(|| LeaseFile::open(path, board.tables_mut(), record.position.index()));
    }

    /// The leases as they were at a crash, while this replica has yet to get that far again.
    pub fn leases_before_crash(&self) -> Option<LeaseJournal> {
        self.lease_file.get()?.newer_than(self.position().index())
    }

    pub async fn maintain_lease_file(self: Arc<Self>) {
        let mut applied = self.watch_applied();
        while applied.changed().await.is_ok() {
            sleep(FLUSH_AFTER).await;
            let replica = self.clone();
            let maintain = move || match replica.lease_file.get() {
                Some(file) if file.is_out_of_date() => replica.health().map(|()| replica.rewrite_lease_file()),
                file => file.map_or(Ok(()), LeaseFile::compact).map_err(Error::storage),
            };
            if let Err(error) = blocking(maintain).await {
                tracing::debug!(%error, "can't maintain the guards' copy of the leases");
            }
        }
    }

    fn rewrite_lease_file(&self) {
        let State { board, record } = &mut *self.state.write();
        self.lease_file.get().inspect(|file| file.rewrite(board.tables_mut(), record.position.index()));
    }

    /// Makes all that has been applied durable in the store.
    pub async fn flush(&self) -> Result<()> {
        self.commit(|_| Ok(Batch::default())).await
    }

    pub async fn pin(&self) -> (LogPosition, Pinned) {
        let guard = self.stored.clone().read_owned().await;
        let tables = tables(&self.store, self.space, guard.generation);
        (guard.position.clone(), Pinned { tables, scratch: self.scratch.clone(), _guard: guard })
    }

    /// Replaces the board with a snapshot.
    pub async fn install(&self, position: LogPosition, file: File) -> Result<()> {
        let space = self.space;
        let generation = Uuid::now_v7();
        let view = tables(&self.store, space, generation);
        let halt_if_newer = |error: Error| if error.code == Code::UnsupportedFormat { self.halt(error) } else { error };
        archive::load(file, schema::BOARD, &view).await.map_err(halt_if_newer)?;
        let board = blocking(move || Board::load(space, view.stage())).await.map_err(halt_if_newer)?;
        let mut gaps = leaves::view(space, &self.store).stage();
        board.log_heads().try_for_each(|(log, head)| leaves::end_gap(&mut gaps, log, head))?;
        self.commit(|state| {
            *state = State { board, record: ReplicaRecord { generation, position } };
            Ok(gaps.into_batch())
        })
        .await?;
        self.topics.wake_all();
        self.rewrite_lease_file();
        tracing::info!(space_id = %space, index = self.position().index(), "installed a snapshot");
        self.drop_other_generations().await
    }

    /// Starts a log whose first entry is the board as `prepare` leaves it, with the voter it returns.
    /// No log holds that entry, so every other member begins from a snapshot.
    pub async fn begin_log(&self, prepare: impl FnOnce(&mut Board<Staged>) -> Result<(RaftId, Batch)>) -> Result<()> {
        self.commit(|state| {
            let (voter, with) = prepare(&mut state.board)?;
            let first = Some(EntryId { term: 0, leader: voter, index: 1 });
            let membership = Membership { voters: vec![[voter].into()], replicas: [voter].into() };
            state.record.position = LogPosition { applied: first, membership, membership_entry: first };
            self.wanted.send_replace(0);
            self.topics.wake_all();
            Ok(with)
        })
        .await
        .map(|()| self.rewrite_lease_file())
    }

    /// Detaches the board from its Raft log. The board stays readable until a snapshot replaces it.
    pub async fn leave_log(&self, with: Batch) -> Result<()> {
        self.commit(|state| {
            state.record.position = LogPosition::default();
            self.wanted.send_replace(0);
            Ok(with)
        })
        .await
        .map(|()| self.rewrite_lease_file())
    }

    /// Runs `change`, then commits the state and whatever else it returns, as one.
    async fn commit(&self, change: impl FnOnce(&mut State) -> Result<Batch>) -> Result<()> {
        // Never queue for the lock: a waiting writer would make `pin` wait too, and entries behind it.
        let mut stored = loop {
            match self.stored.try_write() {
                Ok(stored) => break stored,
                Err(_) => sleep(Duration::from_millis(5)).await,
            }
        };
        let (batch, record) = {
            let mut state = self.state.write();
            // A halted board may hold half an entry.
            self.health()?;
            // A change that fails may leave the board half changed too.
            let with = change(&mut state).map_err(|error| self.halt(error))?;
            self.deposit(&mut state)?;
            state.board.write_back().map_err(|error| self.halt(error))?;
            let leaves = self.derived.lock().begin_commit();
            (with.and(state.board.tables_mut().begin_commit()).and(leaves), state.record.clone())
        };
        if batch.is_empty() && record == *stored {
            return Ok(());
        }
        let mut pointer = self.store.stage();
        pointer.put(record_key(self.space), &record)?;
        self.store.commit(batch.and(pointer.into_batch())).await?;

        let mut state = self.state.write();
        state.board.tables_mut().committed();
        self.derived.lock().committed();
        self.applied.send_if_modified(|applied| std::mem::replace(applied, state.record.position.index()) != *applied);
        *stored = record;
        self.committed.notify_waiters();
        self.chores.send_replace(());
        Ok(())
    }

    fn deposit(&self, state: &mut State) -> Result<()> {
        let mut staged = self.derived.lock();
        for DerivedReceipt { log, index, text, summary } in state.board.take_derived() {
            leaves::deposit(&mut *staged, log, index, text)?;
            self.unfiled.push(log, index, summary);
        }
        Ok(())
    }

    async fn drop_other_generations(&self) -> Result<()> {
        let all = self.store.view(generations(self.space).into_bytes());
        let current = self.state.read().record.generation.as_bytes().to_vec();
        all.clear((Bound::Unbounded, Bound::Excluded(current.clone()))).await?;
        match prefixed(current).1 {
            Bound::Excluded(next) => all.clear((Bound::Included(next), Bound::Unbounded)).await,
            _ => Ok(()),
        }
    }
}

impl Lookup for Unlocked<'_> {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let only = (Bound::Included(key.to_vec()), Bound::Included(key.to_vec()));
        self.0.read(|board| board.tables().excerpt(&only, Direction::Ascending, 1)).get_bytes(key)
    }

    fn scan_bytes(&self, range: Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        self.0.read(|board| board.tables().excerpt(&range, direction, limit)).scan_bytes(range, direction, limit)
    }
}

impl Shared for Unlocked<'_> {
    type Tables = Staged;

    fn with_board<R>(&self, read: impl FnOnce(&Board<Staged>) -> R) -> R {
        let state = self.0.state.read();
        let answer = read(&state.board);
        // A query takes the lock many times running, and must let a waiting entry in between.
        RwLockReadGuard::unlock_fair(state);
        answer
    }
}

impl State {
    fn apply(&mut self, entry: &LogEntry, verified: &VerifiedAhead) -> Result<Option<Applied>> {
        let index = entry.id.index;
        let mut applied = None;
        match &entry.payload {
            Payload::Blank => {}
            Payload::Board(entry) => {
                let verdicts = self.board.apply_verified(entry, verified.take(entry))?;
                applied = Some(Applied { index, verdicts, time: self.board.now() });
            }
            Payload::Membership(membership) => {
                self.board.set_voters(membership.voter_ids())?;
                self.record.position.membership = membership.clone();
                self.record.position.membership_entry = Some(entry.id);
            }
        }
        self.record.position.applied = Some(entry.id);
        Ok(applied)
    }
}
