//! The one task that writes the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use harness_board::table::{Lookup, Tables};
use harness_proto::crypto::merkle::{Frontier, TreeHead};
use harness_proto::ledger::checkpoint::{Checkpoint, LogId};
use harness_proto::ledger::evidence::Logs;
use harness_proto::ledger::receipt::{Leaf, Position};
use harness_proto::ledger::retirement::MAX_LOGS_PER_NODE;
use harness_proto::ledger::summary::Summary;
use harness_proto::{Code, Digest, Error, Result, SpaceId};
use harness_store::Staged;
use tokio::sync::{mpsc, oneshot};

use super::index::{Additions, Stamp};
use super::tables::{self, CarriedCursor, Counters, Forked, LOWEST_STORED_LEVEL, LogRecord, Place, Witness};
use super::{Checked, Ledger, ids, output};
use crate::runtime::blocking;

pub const MAX_QUEUED: usize = 256;

pub struct Job {
    work: Work,
    done: oneshot::Sender<Result<()>>,
}

pub(super) enum Work {
    Own(Box<Checked>, Option<Logs>),
    /// The next leaves of a board's log, which the replica has deposited.
    Derived(LogId, Vec<Summary>),
    Copy(Box<Extension>),
    Carried(Vec<Checked>, CarriedCursor),
    Witnessed(Vec<(LogId, Witness)>),
    Forked(Box<Forked>),
    /// Ends once all earlier work has.
    Barrier,
}

/// More leaves of a log, said to lead to `head`.
pub(super) struct Extension {
    log: LogId,
    from: u64,
    receipts: Vec<Checked>,
    head: TreeHead,
    proof: Vec<Digest>,
    /// The writer's checkpoint of `head`. In a board's log, `head` is the replica's own.
    pub checkpoint: Option<Checkpoint>,
}

/// The changes of one commit, while they are gathered.
struct Draft<'a> {
    ledger: &'a Ledger,
    tables: Staged,
    counters: Counters,
    touched: BTreeMap<LogId, (LogRecord, Frontier)>,
    index: Additions,
    ids: Vec<(Digest, Stamp)>,
}

/// A commit, and what is to be published once it is durable.
struct Prepared {
    tables: Staged,
    logs: Vec<LogRecord>,
    forks: Vec<Forked>,
    results: Vec<Result<()>>,
}

impl Extension {
    pub fn new(
        space: SpaceId,
        log: LogId,
        from: u64,
        leaves: Vec<Leaf>,
        head: TreeHead,
        proof: Vec<Digest>,
    ) -> Result<Self> {
        if leaves.is_empty() {
            return Err(
                Code::VerificationFailed.error("a page must hold some receipts", "Send the log as it was written.")
            );
        }
        let receipts = leaves.into_iter().map(|leaf| Checked::new(leaf, space, log.writer())).collect::<Result<_>>()?;
        Ok(Self { log, from, receipts, head, proof, checkpoint: None })
    }
}

impl Ledger {
    pub(super) async fn write(&self, work: Work) -> Result<()> {
        let (done, result) = oneshot::channel();
        let busy = |_| Code::Overloaded.error("the ledger's queue is full", "Try again shortly.");
        self.jobs.try_send(Job { work, done }).map_err(busy)?;
        result.await.map_err(|_| Code::NoDaemon.error("the space is closing", "Try again."))?
    }

    pub(super) async fn write_all(self: Arc<Self>, mut queue: mpsc::Receiver<Job>) {
        let mut jobs = Vec::new();
        while queue.recv_many(&mut jobs, MAX_QUEUED).await > 0 {
            let (works, waiters): (Vec<_>, Vec<_>) = jobs.drain(..).map(|job| (job.work, job.done)).unzip();
            let results = self.commit(works).await.unwrap_or_else(|failure| vec![Err(failure); waiters.len()]);
            for (waiter, result) in waiters.into_iter().zip(results) {
                let _ = waiter.send(result);
            }
        }
    }

    /// The outer error fails all the work, and an inner one refuses its own.
    async fn commit(self: &Arc<Self>, works: Vec<Work>) -> Result<Vec<Result<()>>> {
        let ledger = self.clone();
        let Prepared { tables, logs, forks, results } = blocking(move || ledger.draft(works)).await?;
        tables.commit().await?;
        if !logs.is_empty() {
            self.logs.send_modify(|all| all.extend(logs.into_iter().map(|record| (record.log, record))));
        }
        if !forks.is_empty() {
            self.forks.send_modify(|all| all.extend(forks.into_iter().map(|forked| (forked.node, forked))));
        }
        Ok(results)
    }

    fn draft(&self, works: Vec<Work>) -> Result<Prepared> {
        let counters = self.tables.get(&tables::counters())?.unwrap_or_default();
        let (touched, index, ids) = Default::default();
        let mut draft = Draft { ledger: self, tables: self.tables.stage(), counters, touched, index, ids };
        let (mut results, mut forks) = (Vec::new(), Vec::new());
        for work in works {
            let mut result = Ok(());
            match work {
                Work::Own(checked, logs) => draft.append_own(*checked, logs)?,
                Work::Derived(log, all) => draft.append(log, all.into_iter().map(|summary| (summary, None)))?,
                Work::Copy(extension) => result = draft.extend(*extension)?,
                Work::Carried(receipts, cursor) => {
                    receipts
                        .into_iter()
                        .try_for_each(|Checked { leaf, summary }| draft.file(summary, Some(leaf), None))?;
                    draft.counters.carried = cursor;
                }
                Work::Witnessed(all) => all.into_iter().try_for_each(|(log, witness)| draft.witness(log, witness))?,
                Work::Barrier => {}
                Work::Forked(forked) => {
                    draft.tables.put(tables::forks().raw(&forked.node.0), &forked)?;
                    forks.push(*forked);
                }
            }
            results.push(result);
        }

        let Draft { mut tables, counters, touched, index, ids, .. } = draft;
        ids::add(&mut tables, &ids)?;
        index.write(&mut tables)?;
        let mut logs = Vec::new();
        for (log, (mut record, frontier)) in touched {
            if log == self.own || log.writer().is_none() {
                self.cover(&mut record, Checkpoint::unsigned(self.space, log, frontier.head()));
            }
            tables.put(tables::log(log), &record)?;
            logs.push(record);
        }
        tables.put(tables::counters(), &counters)?;
        Ok(Prepared { tables, logs, forks, results })
    }

    fn cover(&self, record: &mut LogRecord, checkpoint: Checkpoint) {
        record.covered = checkpoint.head.size;
        record.checkpoint = Some(checkpoint.without_witnesses().signed_by(&self.members.net.key()).note());
    }
}

impl Draft<'_> {
    fn state_of(&self, log: LogId) -> Result<(LogRecord, Frontier)> {
        if let Some(state) = self.touched.get(&log) {
            return Ok(state.clone());
        }
        let record = self.ledger.record_of(log);
        Ok((record.clone(), Frontier::load(record.size, &tables::hashes(&self.tables, log))?))
    }

    fn append_own(&mut self, checked: Checked, logs: Option<Logs>) -> Result<()> {
        let id = checked.summary.id;
        if self.tables.get(&ids::signed(checked.summary.facets.at, id))?.is_some() {
            return Ok(());
        }
        self.append(self.ledger.own, [(checked.summary, Some(checked.leaf))])?;
        logs.map_or(Ok(()), |logs| output::keep(&mut self.tables, &mut self.counters, id, &logs))
    }

    fn extend(&mut self, extension: Extension) -> Result<Result<()>> {
        let Extension { log, from, receipts, head, proof, checkpoint } = extension;
        let (record, mut trial) = self.state_of(log)?;
        if from != record.size {
            // Another member got there first.
            return Ok(Ok(()));
        }
        if let Some(writer) = log.writer() {
            let others = self.tables.list(tables::logs().raw(&writer.0).all(), MAX_LOGS_PER_NODE)?;
            let stored = others.iter().filter(|other| other.log != log).chain([&record]).map(|record| record.bytes);
            let bytes = stored.chain(receipts.iter().map(|checked| checked.summary.bytes)).sum::<u64>();
            let most = self.ledger.max_peer_bytes;
            let within = Error::at_most(MAX_LOGS_PER_NODE, others.len() + usize::from(from == 0), "logs of one node")
                .and_then(|()| Error::at_most(most as usize, bytes as usize, "bytes of one node's receipts"));
            if within.is_err() {
                return Ok(within);
            }
        }
        for checked in &receipts {
            trial.push_hash(checked.summary.leaf_hash);
        }
        if !head.extends(&trial.head(), &proof) {
            let message = format!("the checkpoint of log {log} does not extend the leaves held here and sent with it");
            return Ok(
                Err(Code::VerificationFailed.error(message, "Either the sender or the log's node is at fault.")),
            );
        }
        self.append(log, receipts.into_iter().map(|Checked { leaf, summary }| (summary, Some(leaf))))?;
        if let Some(((record, _), checkpoint)) = self.touched.get_mut(&log).zip(checkpoint)
            && record.size == head.size
        {
            self.ledger.cover(record, checkpoint);
        }
        Ok(Ok(()))
    }

    /// A receipt comes with its leaf unless that is in the store already.
    fn append(&mut self, log: LogId, receipts: impl IntoIterator<Item = (Summary, Option<Leaf>)>) -> Result<()> {
        let (mut record, mut frontier) = self.state_of(log)?;
        for (summary, leaf) in receipts {
            let completed = frontier.push_hash(summary.leaf_hash);
            for (subtree, hash) in completed.into_iter().filter(|(subtree, _)| subtree.level >= LOWEST_STORED_LEVEL) {
                self.tables.put(tables::hash(log, subtree), &hash)?;
            }
            if let Some(leaf) = &leaf {
                self.tables.put(tables::leaves(log).number(record.size), leaf)?;
            }
            record.bytes += summary.bytes;
            self.file(summary, leaf, Some(Position { log, index: record.size }))?;
            record.size += 1;
        }
        self.touched.insert(log, (record, frontier));
        Ok(())
    }

    /// Indexes a receipt once, and notes its place in its log when that is known.
    fn file(
        &mut self,
        Summary { id, facets, .. }: Summary,
        leaf: Option<Leaf>,
        position: Option<Position>,
    ) -> Result<()> {
        let receipt = leaf.and_then(Leaf::signed);
        // No receipt of the board's comes twice, so those are spared the look.
        let signed = receipt.is_some().then(|| ids::signed(facets.at, id));
        let known = signed.as_ref().map_or(Ok(None), |key| self.tables.get(key))?;
        let stamp = known.unwrap_or(Stamp(facets.at.millis(), self.counters.filed + 1));
        if known.is_none() {
            self.counters.filed += 1;
            self.index.add(stamp, facets);
            self.ids.push((id, stamp));
            signed.map_or(Ok(()), |key| self.tables.put(key, &stamp))?;
        }
        let carried = || receipt.filter(|_| known.is_none()).map(Place::Carried);
        position
            .map(Place::Logged)
            .or_else(carried)
            .map_or(Ok(()), |place| self.tables.put(tables::place(stamp), &place))
    }

    fn witness(&mut self, log: LogId, witness: Witness) -> Result<()> {
        let key = tables::witnesses(log).raw(&witness.node.0);
        if self.tables.get(&key)?.is_some_and(|known| known.size > witness.size) {
            return Ok(());
        }
        self.tables.put(key, &witness)
    }
}
