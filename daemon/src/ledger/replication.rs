//! Spreading logs between members. Each node sends its own at once, and makes up what others lack.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::crypto::merkle::{Frontier, consistency_proof};
use harness_proto::ledger::checkpoint::{Fork, LogId, Note};
use harness_proto::ledger::retirement::Retirement;
use harness_proto::wire::message::{GetLogSizes, Leaves, LogPage};
use harness_proto::{Code, Result};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{debug, warn};

use super::Ledger;
use super::tables::{self, LogRecord};
use super::writer::{Extension, Work};
use crate::net::{Link, Priority};
use crate::runtime::{Backoff, blocking};

pub(super) const ASK_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(200);
/// How long to wait for another member that is sending the same log.
const YIELD: Duration = Duration::from_millis(500);
/// How long a new receipt's writer waits for the connected members to have it.
const DELIVERY_WAIT: Duration = Duration::from_secs(1);

type Sizes = BTreeMap<LogId, u64>;

impl Ledger {
    /// Takes a page from any member, and returns how much of that log is here now.
    pub async fn accept(&self, page: LogPage) -> Result<u64> {
        let LogPage { from, receipts, checkpoint: larger, proof, base } = page;
        let (space, checkpoint) = (self.space, larger.open(self.space)?);
        let (log, head) = (checkpoint.log, checkpoint.head);
        if log == self.own || log.writer().and_then(|writer| self.roster().known(writer).map(drop)).is_none() {
            return Err(
                Code::Denied.error(format!("log {log} is not another member's"), "Send only the logs of members.")
            );
        }
        self.check_key(&checkpoint, Retirement::admits)?;
        let record = self.record_of(log);
        if from != record.size {
            return Ok(record.size);
        }
        let taken = async {
            let mut extension = blocking(move || Extension::new(space, log, from, receipts, head, proof)).await?;
            extension.checkpoint = Some(checkpoint);
            self.write(Work::Copy(Box::new(extension))).await
        };
        let Err(refusal) = taken.await else { return Ok(self.record_of(log).size) };
        warn!(%log, %refusal, "refused a page of a log");
        if let Some((smaller, (root, proof))) = record.checkpoint.zip(base) {
            let _ = self.record_fork(Fork { smaller, larger, root, proof }).await;
        }
        Err(refusal)
    }

    /// Gives the connected members a moment to store all of this node's log, so that it outlives the node.
    pub async fn await_replication(&self, deadline: Instant) {
        let (size, roster) = (self.record_of(self.own).size, self.roster());
        let others = || {
            roster.present().filter(|member| member.id != self.members.net.id() && self.members.net.reaches(member.id))
        };
        let mut delivered = self.delivered.subscribe();
        let everywhere = delivered.wait_for(|delivered| {
            self.has_forked(self.members.net.id())
                || others().all(|member| delivered.get(&member.id).copied().unwrap_or(0) >= size)
        });
        let _ = timeout_at(deadline.min(Instant::now() + DELIVERY_WAIT), everywhere).await.map(drop);
    }

    pub(super) async fn replicate(self: Arc<Self>) {
        self.members.for_each_link("sending receipts", &self, Self::replicate_to).await;
    }

    async fn replicate_to(self: Arc<Self>, link: Arc<Link>) {
        tokio::join!(self.replicate_logs(&link, true), self.replicate_logs(&link, false), self.send_checkpoints(&link));
    }

    /// Whether this node sends `log` to others. Each replica derives the board's log itself, and a forked log is not passed on.
    fn should_send(&self, log: LogId, own: bool) -> bool {
        let forked = |writer| self.forks.borrow().get(&writer).is_some_and(|forked| forked.log == log);
        (log == self.own) == own && log.writer().is_some_and(|writer| !forked(writer))
    }

    async fn replicate_logs(self: &Arc<Self>, link: &Link, own: bool) {
        let mut logs = self.logs.subscribe();
        let mut theirs = None;
        let mut backoff = Backoff::new(RETRY, ASK_TIMEOUT);
        loop {
            let lacks = |record: &LogRecord| {
                record.covered > theirs.as_ref().and_then(|sizes: &Sizes| sizes.get(&record.log)).copied().unwrap_or(0)
            };
            let _ = logs
                .wait_for(|logs| logs.values().any(|record| self.should_send(record.log, own) && lacks(record)))
                .await
                .map(drop);
            if !own {
                // A log's own node usually delivers within this, and then nobody else need.
                sleep(self.members.relay_pause()).await;
                theirs = None;
            }
            match self.send_missing(link, own, theirs.take()).await {
                Ok(sizes) => {
                    theirs = Some(sizes);
                    backoff.reset();
                }
                Err(error) => {
                    debug!(peer = %link.peer().short(), %error, "can't spread receipts");
                    let _ = timeout(backoff.next_pause(), link.closed()).await;
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Sends the peer what it lacks, and returns what it then has.
    async fn send_missing(self: &Arc<Self>, link: &Link, own: bool, theirs: Option<Sizes>) -> Result<Sizes> {
        let mut theirs = match theirs {
            Some(sizes) => sizes,
            None => link.ask(self.space, &GetLogSizes {}, Priority::Bulk, ASK_TIMEOUT).await?,
        };
        let records: Vec<_> =
            self.logs.borrow().values().filter(|record| self.should_send(record.log, own)).cloned().collect();
        let mut refusal = None;
        for record in records {
            let size = theirs.entry(record.log).or_default();
            // One log that the peer refuses must not hold up the rest.
            refusal = self.send_log(link, &record, size).await.err().or(refusal);
            if own {
                self.delivered.send_modify(|delivered| *delivered.entry(link.peer()).or_default() = *size);
            }
        }
        refusal.map_or(Ok(theirs), Err)
    }

    async fn send_log(self: &Arc<Self>, link: &Link, record: &LogRecord, size: &mut u64) -> Result<()> {
        while let Some(checkpoint) = record.checkpoint.clone().filter(|_| *size < record.covered) {
            let ledger = self.clone();
            let log = record.log;
            let from = *size;
            let covered = record.covered;
            let page = blocking(move || ledger.page(log, from..covered, checkpoint)).await?;
            let end = from + page.receipts.len() as u64;
            *size = link.ask(self.space, &page, Priority::Bulk, ASK_TIMEOUT).await?;
            if *size != end && *size < covered {
                sleep(YIELD).await;
            }
        }
        Ok(())
    }

    fn page(&self, log: LogId, wanted: std::ops::Range<u64>, checkpoint: Note) -> Result<LogPage> {
        let (from, hashes) = (wanted.start, tables::hashes(&self.tables, log));
        let Leaves { leaves: receipts, proof } = self.read_towards(log, from, wanted.end)?;
        let base = (Frontier::load(from, &hashes)?.head().root, consistency_proof(from, wanted.end, &hashes)?);
        Ok(LogPage { from, receipts, checkpoint, proof, base: Some(base) })
    }
}
