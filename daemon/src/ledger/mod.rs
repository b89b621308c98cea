//! A space's receipts: the Merkle log that this node writes, the board's, and its copies of the others'.
//!
//! One task writes, taking whatever is waiting. Sizes are published only after a commit, so no peer
//! sees a checkpoint over leaves that a power cut could take back.

mod board;
mod denials;
mod evidence;
mod export;
mod ids;
mod index;
mod output;
mod query;
mod replication;
mod retirement;
mod tables;
mod verify;
mod witness;
mod writer;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use harness_board::table::Lookup;
use harness_proto::board::member::Roster;
use harness_proto::ledger::checkpoint::LogId;
use harness_proto::ledger::evidence::Logs;
use harness_proto::ledger::receipt::{Leaf, Receipt, SignedReceipt};
use harness_proto::ledger::summary::Summary;
use harness_proto::{NodeId, Result, SpaceId};
use harness_store::{Store, View};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};

use self::denials::DenialBudget;
use self::tables::{Forked, LogRecord};
use self::writer::{Job, Work};
use crate::net::Members;
use crate::runtime::Tasks;
use crate::space::Replica;

pub struct Ledger {
    members: Members,
    space: SpaceId,
    own: LogId,
    replica: Arc<Replica>,
    scratch: PathBuf,
    max_peer_bytes: u64,
    denials: DenialBudget,
    tables: View,
    /// What is durable here.
    logs: watch::Sender<BTreeMap<LogId, LogRecord>>,
    forks: watch::Sender<BTreeMap<NodeId, Forked>>,
    /// How much of our own log each member has confirmed that it holds.
    delivered: watch::Sender<BTreeMap<NodeId, u64>>,
    jobs: mpsc::Sender<Job>,
    queue: Mutex<Option<mpsc::Receiver<Job>>>,
}

/// A receipt that is fit for its log.
struct Checked {
    leaf: Leaf,
    summary: Summary,
}

impl Checked {
    fn new(leaf: Leaf, space: SpaceId, writer: Option<NodeId>) -> Result<Self> {
        let receipt = leaf.verify(space, writer)?;
        Ok(Self::of(leaf, receipt))
    }

    fn of(leaf: Leaf, receipt: Receipt) -> Self {
        Self { summary: Summary::new(&leaf.text, receipt.into()), leaf }
    }
}

impl Ledger {
    /// `own` is the log that this node writes. `max_peer_bytes` bounds what is kept of any one other node's receipts.
    pub fn open(
        members: Members,
        own: LogId,
        replica: Arc<Replica>,
        store: &Store,
        scratch: PathBuf,
        max_peer_bytes: u64,
    ) -> Result<Arc<Self>> {
        let space = members.space;
        let tables = tables::view(space, store);
        let logs = tables.list(tables::logs().all(), usize::MAX)?.into_iter().map(|record| (record.log, record));
        let forks = tables.list(tables::forks().all(), usize::MAX)?.into_iter().map(|forked| (forked.node, forked));
        let (jobs, queue) = mpsc::channel(writer::MAX_QUEUED);
        Ok(Arc::new(Self {
            logs: watch::Sender::new(logs.collect()),
            forks: watch::Sender::new(forks.collect()),
            delivered: watch::Sender::default(),
            queue: Mutex::new(Some(queue)),
            denials: DenialBudget::default(),
            members,
            space,
            own,
            replica,
            scratch,
            max_peer_bytes,
            tables,
            jobs,
        }))
    }

    pub fn start(self: &Arc<Self>, tasks: &Tasks) {
        if let Some(queue) = self.queue.lock().take() {
            tasks.watch("writing receipts", self.clone().write_all(queue));
            tasks.supervise("spreading receipts", self, Self::replicate);
            tasks.supervise("filing the board's receipts", self, Self::follow_board);
            tasks.supervise("filing carried receipts", self, Self::collect_carried);
        }
    }

    pub async fn erase(space: SpaceId, store: &Store) -> Result<()> {
        tables::view(space, store).erase().await
    }

    /// Signs a receipt of this node's and appends it to its log, with any output. A repeat adds nothing.
    pub async fn record(&self, receipt: Receipt, output: Option<Logs>) -> Result<SignedReceipt> {
        let signed = receipt.sign(&self.members.net.key())?;
        self.write(Work::Own(Box::new(Checked::of(signed.clone().into(), receipt)), output)).await?;
        Ok(signed)
    }

    /// How many leaves of each log are here.
    pub fn sizes(&self) -> BTreeMap<LogId, u64> {
        self.logs.borrow().iter().map(|(log, record)| (*log, record.size)).collect()
    }

    fn record_of(&self, log: LogId) -> LogRecord {
        self.logs.borrow().get(&log).cloned().unwrap_or_else(|| LogRecord::empty(log))
    }

    fn roster(&self) -> Arc<Roster> {
        self.members.roster()
    }

    fn has_forked(&self, node: NodeId) -> bool {
        self.forks.borrow().contains_key(&node)
    }
}
