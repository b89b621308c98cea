//! The one task that writes the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use harness_board::table::{Lookup, Tables};
use harness_proto::api::Position;
use harness_proto::checkpoint::{Checkpoint, LogId};
use harness_proto::merkle::{Frontier, TreeHead};
use harness_proto::{Code, Digest, Error, Result};
use tokio::sync::{mpsc, oneshot};

use super::tables::{self, CarriedCursor, LogRecord, Stored};
use super::{Checked, Ledger, index};
use crate::store::Staged;
use crate::tasks::blocking;

pub const MAX_QUEUED: usize = 256;
const MAX_LOGS_PER_NODE: usize = 256;

pub struct Job {
    work: Work,
    done: oneshot::Sender<Result<()>>,
}

pub(super) enum Work {
    Own(Box<Checked>),
    Copy(Extension),
    Carried(Vec<Checked>, CarriedCursor),
}

/// More leaves of another log, with a checkpoint whose signature has been checked.
pub(super) struct Extension {
    pub log: LogId,
    pub from: u64,
    pub receipts: Vec<Checked>,
    pub checkpoint: Checkpoint,
    pub head: TreeHead,
    pub proof: Vec<Digest>,
}

/// One commit in the making.
struct Draft {
    tables: Staged,
    touched: BTreeMap<LogId, (LogRecord, Frontier)>,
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
        let (Draft { tables, touched }, results) = blocking(move || ledger.draft(works)).await?;
        tables.commit().await?;
        self.logs.send_if_modified(|logs| {
            logs.extend(touched.iter().map(|(log, (record, _))| (*log, record.clone())));
            !touched.is_empty()
        });
        Ok(results)
    }

    fn draft(&self, works: Vec<Work>) -> Result<(Draft, Vec<Result<()>>)> {
        let mut draft = Draft { tables: self.tables.stage(), touched: BTreeMap::new() };
        let mut results = Vec::new();
        for work in works {
            results.push(match work {
                Work::Own(checked) => Ok(draft.append_own(self.own, *checked)?),
                Work::Copy(extension) => draft.extend(extension)?,
                Work::Carried(receipts, cursor) => {
                    receipts.into_iter().try_for_each(|checked| draft.file(checked, None))?;
                    Ok(draft.tables.put(tables::carried_cursor(), &cursor)?)
                }
            });
        }
        if let Some((record, frontier)) = draft.touched.get_mut(&self.own) {
            (record.checkpoint, record.covered) =
                (Some(Checkpoint::sign(&self.host.key, self.space, self.own, frontier.head())), record.size);
        }
        for (record, _) in draft.touched.values() {
            draft.tables.put(tables::log(record.log), record)?;
        }
        Ok((draft, results))
    }
}

impl Draft {
    fn state_of(&self, log: LogId) -> Result<(LogRecord, Frontier)> {
        if let Some(state) = self.touched.get(&log) {
            return Ok(state.clone());
        }
        let record = self.tables.get(&tables::log(log))?.unwrap_or_else(|| LogRecord::empty(log));
        Ok((record.clone(), Frontier::load(record.size, &tables::hashes(&self.tables, log))?))
    }

    fn append_own(&mut self, log: LogId, checked: Checked) -> Result<()> {
        if self
            .tables
            .get(&tables::receipts(&checked.signed.id().hex()))?
            .is_some_and(|stored| stored.position.is_some())
        {
            return Ok(());
        }
        let (mut record, mut frontier) = self.state_of(log)?;
        self.append(&mut record, &mut frontier, checked)?;
        self.touched.insert(log, (record, frontier));
        Ok(())
    }

    fn extend(&mut self, extension: Extension) -> Result<Result<()>> {
        let Extension { log, from, receipts, checkpoint, head, proof } = extension;
        let (mut record, mut frontier) = self.state_of(log)?;
        if from != record.size {
            // Another member got there first.
            return Ok(Ok(()));
        }
        if from == 0 {
            let others = self.tables.list(tables::logs().raw(&log.node.0).all(), MAX_LOGS_PER_NODE)?;
            if let Err(refusal) = Error::at_most(MAX_LOGS_PER_NODE, others.len() + 1, "logs of one node") {
                return Ok(Err(refusal));
            }
        }
        let mut trial = frontier.clone();
        for checked in &receipts {
            trial.push(checked.signed.text.as_bytes());
        }
        if !head.extends(&trial.head(), &proof) {
            let message = format!("the checkpoint of log {log} does not extend the leaves held here and sent with it");
            return Ok(
                Err(Code::VerificationFailed.error(message, "Either the sender or the log's node is at fault.")),
            );
        }
        for checked in receipts {
            self.append(&mut record, &mut frontier, checked)?;
        }
        if record.size == head.size {
            (record.checkpoint, record.covered) = (Some(checkpoint), head.size);
        }
        self.touched.insert(log, (record, frontier));
        Ok(Ok(()))
    }

    fn append(&mut self, record: &mut LogRecord, frontier: &mut Frontier, checked: Checked) -> Result<()> {
        let position = Position { log: record.log, index: record.size };
        for (subtree, hash) in frontier.push(checked.signed.text.as_bytes()) {
            self.tables.put(tables::hash(record.log, subtree), &hash)?;
        }
        self.tables.put(tables::leaves(record.log).number(position.index), &checked.signed.id())?;
        record.size += 1;
        self.file(checked, Some(position))
    }

    fn file(&mut self, Checked { signed, receipt }: Checked, position: Option<Position>) -> Result<()> {
        let id = signed.id();
        if position.is_none() && self.tables.get(&tables::receipts(&id.hex()))?.is_some() {
            return Ok(());
        }
        index::insert(&mut self.tables, id, &receipt)?;
        self.tables.put(tables::receipts(&id.hex()), &Stored { signed, position })
    }
}
