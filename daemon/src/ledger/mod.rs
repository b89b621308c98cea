//! A space's receipts: the Merkle log that this node writes, and its copies of the others'.
//!
//! One task writes, taking whatever is waiting. Sizes are published only after a commit, so no peer
//! sees a checkpoint over leaves that a power cut could take back.

mod index;
mod query;
mod spread;
mod tables;
mod verify;
mod writer;

use std::collections::BTreeMap;
use std::sync::Arc;

use harness_board::table::{Key, Lookup, prefixed};
use harness_proto::checkpoint::LogId;
use harness_proto::member::Roster;
use harness_proto::receipt::{Receipt, SignedReceipt};
use harness_proto::{NodeId, Result, SpaceId};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

pub use spread::Page;

use self::tables::LogRecord;
use self::writer::{Job, Work};
use crate::host::Host;
use crate::space::replica::Replica;
use crate::store::{Store, View};
use crate::tasks::Tasks;

pub struct Ledger {
    host: Arc<Host>,
    space: SpaceId,
    own: LogId,
    tables: View,
    /// What is durable here.
    logs: watch::Sender<BTreeMap<LogId, LogRecord>>,
    /// How much of our own log each member has confirmed that it holds.
    delivered: watch::Sender<BTreeMap<NodeId, u64>>,
    jobs: mpsc::Sender<Job>,
    queue: Mutex<Option<mpsc::Receiver<Job>>>,
}

/// A receipt whose signature has been checked.
struct Checked {
    signed: SignedReceipt,
    receipt: Receipt,
}

fn view(space: SpaceId, store: &Store) -> View {
    store.view(Key::<()>::table("ledger").raw(space.0.as_bytes()).into_bytes())
}

impl Checked {
    fn new(signed: SignedReceipt, space: SpaceId) -> Result<Self> {
        Ok(Self { receipt: signed.verify(space)?, signed })
    }
}

impl Ledger {
    pub fn open(host: Arc<Host>, space: SpaceId, own: LogId) -> Result<Arc<Self>> {
        let tables = view(space, &host.store);
        let logs =
            tables.list(tables::logs().all(), usize::MAX)?.into_iter().map(|record| (record.log, record)).collect();
        let (jobs, queue) = mpsc::channel(writer::MAX_QUEUED);
        let (logs, delivered) = (watch::Sender::new(logs), watch::Sender::default());
        Ok(Arc::new(Self { host, space, own, tables, logs, delivered, jobs, queue: Mutex::new(Some(queue)) }))
    }

    pub fn start(self: &Arc<Self>, tasks: &Tasks, roster: watch::Receiver<Arc<Roster>>, replica: Arc<Replica>) {
        if let Some(queue) = self.queue.lock().take() {
            tasks.spawn(self.clone().write_all(queue));
            tasks.spawn(self.clone().spread(roster));
            tasks.spawn(self.clone().collect_carried(replica));
        }
    }

    pub async fn erase(space: SpaceId, store: &Store) -> Result<()> {
        view(space, store).clear(prefixed(Vec::new())).await
    }

    /// Signs a receipt of this node's and appends it to its log. A repeat adds nothing.
    pub async fn record(&self, receipt: Receipt) -> Result<SignedReceipt> {
        let signed = receipt.sign(&self.host.key)?;
        self.write(Work::Own(Box::new(Checked { signed: signed.clone(), receipt }))).await?;
        Ok(signed)
    }

    /// How many leaves of each log are here.
    pub fn sizes(&self) -> BTreeMap<LogId, u64> {
        self.logs.borrow().iter().map(|(log, record)| (*log, record.size)).collect()
    }

    /// Files the receipts that came through the Raft log, in case their node never spreads them.
    async fn collect_carried(self: Arc<Self>, replica: Arc<Replica>) {
        let mut applied = replica.watch_applied();
        let mut cursor = self.tables.get(&tables::carried_cursor()).ok().flatten().unwrap_or_default();
        loop {
            let found = replica.read(|board| {
                if cursor.incarnation != board.roster().incarnation {
                    cursor = tables::CarriedCursor { incarnation: board.roster().incarnation, next: 0 };
                }
                if cursor.next < board.carried_count() { board.carried_from(cursor.next, 64) } else { Ok(Vec::new()) }
            });
            let filed = match found {
                Ok(found) if found.is_empty() => applied.changed().await.map_err(harness_proto::Error::internal),
                Ok(found) => {
                    cursor.next += found.len() as u64;
                    let receipts =
                        found.into_iter().filter_map(|signed| Checked::new(signed, self.space).ok()).collect();
                    self.write(Work::Carried(receipts, cursor)).await
                }
                Err(failure) => Err(failure),
            };
            if filed.is_err() {
                return;
            }
        }
    }
}
