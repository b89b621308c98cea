//! Filing what comes from the board: its own log, and the receipts that verdicts carry.
//!
//! The replica deposits the leaves that it derives. Those from before a snapshot are fetched from any
//! member and proved against a root of the replica's own, so no member's word is taken for them.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use harness_board::table::Lookup;
use harness_proto::crypto::merkle::{TreeHead, consistency_proof};
use harness_proto::ledger::checkpoint::LogId;
use harness_proto::ledger::receipt::Leaf;
use harness_proto::ledger::summary::Summary;
use harness_proto::wire::message::{GetLeaves, Leaves};
use harness_proto::{Code, Error, Result};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::debug;

use super::replication::ASK_TIMEOUT;
use super::tables::{self, CarriedCursor};
use super::writer::{Extension, Work};
use super::{Checked, Ledger};
use crate::net::{Link, Priority, unreachable};
use crate::runtime::{Backoff, blocking};
use crate::space::Run;

/// Receipts gather for this long unless a query wants them, which keeps filing off a claim's path.
/// It is less than the replica waits to flush, so that one commit serves both.
const GATHER: Duration = Duration::from_millis(450);
const RETRY: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// How long a query waits for the board's receipts to be filed.
const SETTLE: Duration = Duration::from_secs(1);

impl Ledger {
    /// Gives the receipts of all that the replica has applied a moment to be filed. Says whether they were.
    pub async fn settle(&self, deadline: Instant) -> bool {
        let heads = self.unindexed();
        if heads.is_empty() {
            return true;
        }
        self.replica.unfiled.hurry();
        let mut logs = self.logs.subscribe();
        let filed = logs.wait_for(|logs| {
            heads.iter().all(|(log, head)| logs.get(log).is_some_and(|record| record.size >= head.size))
        });
        timeout_at(deadline.min(Instant::now() + SETTLE), filed).await.is_ok()
    }

    /// Answers another member's [`GetLeaves`].
    pub fn leaves(&self, GetLeaves { log, from, size }: GetLeaves) -> Result<Leaves> {
        if from >= size || size > self.record_of(log).size {
            self.replica.unfiled.hurry();
            return Err(Code::NotFound.error("this node doesn't have those leaves yet", "Ask another member."));
        }
        self.read_towards(log, from, size)
    }

    pub(super) fn read_towards(&self, log: LogId, from: u64, size: u64) -> Result<Leaves> {
        let leaves = self.read_leaves(log, from, size)?;
        let proof = consistency_proof(from + leaves.len() as u64, size, &tables::hashes(&self.tables, log))?;
        Ok(Leaves { leaves, proof })
    }

    /// Reads consecutive leaves from `from`, up to a page of them and short of `end`.
    fn read_leaves(&self, log: LogId, from: u64, end: u64) -> Result<Vec<Leaf>> {
        const PAGE_BYTES: usize = 512 << 10;
        let (mut leaves, mut bytes) = (Vec::new(), 0);
        let key = |index| tables::leaves(log).number(index);
        self.tables.walk_bytes(tables::leaves(log).all().starting_at(key(from)), |found, record| {
            let index = from + leaves.len() as u64;
            if index >= end || bytes >= PAGE_BYTES || found != key(index).into_bytes() {
                return Ok(ControlFlow::Break(()));
            }
            bytes += record.len();
            leaves.push(serde_json::from_slice(record).map_err(Error::storage)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(leaves)
    }

    /// How far filing is behind the replica.
    pub fn unfiled(&self) -> u64 {
        self.unindexed().iter().map(|(log, head)| head.size.saturating_sub(self.record_of(*log).size)).sum()
    }

    fn unindexed(&self) -> Vec<(LogId, TreeHead)> {
        let mut heads: Vec<_> = self.replica.read(|board| board.log_heads().collect());
        heads.retain(|(log, head)| self.record_of(*log).size < head.size);
        heads
    }

    pub(super) async fn follow_board(self: Arc<Self>) {
        let mut applied = self.replica.watch_applied();
        let mut backoff = Backoff::new(2 * RETRY, MAX_PAUSE);
        loop {
            applied.mark_unchanged();
            if self.unindexed().is_empty() {
                // A snapshot of a new incarnation may bring no new index.
                let _ = timeout(MAX_PAUSE, applied.changed()).await;
                continue;
            }
            let _ = timeout(GATHER, self.replica.unfiled.wanted()).await;
            let heads = self.unindexed();
            let mut fresh = self.replica.unfiled.take();
            // The flush stores every leaf that the replica has derived, so any leaf still missing must be fetched.
            if self.replica.flush().await.is_err() {
                return;
            }
            let mut stuck = true;
            for (log, head) in heads {
                let filed = self.index_board_log(log, head, &mut fresh).await;
                stuck &= filed.inspect_err(|error| debug!(%log, %error, "can't file the board's log yet")).is_err();
            }
            if stuck {
                let _ = timeout(backoff.next_pause(), self.replica.unfiled.wanted()).await;
                sleep(RETRY).await;
                self.replica.unfiled.hurry();
            } else {
                backoff.reset();
            }
        }
    }

    async fn index_board_log(self: &Arc<Self>, log: LogId, head: TreeHead, fresh: &mut Option<Run>) -> Result<()> {
        loop {
            let (ledger, from) = (self.clone(), self.record_of(log).size);
            if from >= head.size {
                return Ok(());
            }
            let summarize =
                |leaf: Leaf| Ok(Summary::new(&leaf.text, serde_json::from_str(&leaf.text).map_err(Error::storage)?));
            let read = move || ledger.read_leaves(log, from, head.size)?.into_iter().map(summarize).collect();
            let derived = match fresh.take_if(|run| run.has(log, from)) {
                Some(run) => run.starting_at(from),
                None => blocking(read).await?,
            };
            if !derived.is_empty() {
                let _filing = self.replica.unfiled.begin_filing().await;
                self.write(Work::Derived(log, derived)).await?;
                continue;
            }
            // Fetches up to the end of this gap. If both asked for the newest tree, two members with different gaps
            // would wait for each other.
            let end = tables::end_of_gap(&self.tables, log, from)?.filter(|end| end.size < head.size).unwrap_or(head);
            let mut fetched = Err(unreachable("no member is connected"));
            let links = self.members.links();
            for link in links {
                fetched = self.fetch(&link, log, from, end).await;
                if fetched.is_ok() {
                    break;
                }
            }
            fetched?;
        }
    }

    async fn fetch(&self, link: &Link, log: LogId, from: u64, head: TreeHead) -> Result<()> {
        let space = self.space;
        let request = GetLeaves { log, from, size: head.size };
        let Leaves { leaves, proof } = link.ask(space, &request, Priority::Bulk, ASK_TIMEOUT).await?;
        let extension = blocking(move || Extension::new(space, log, from, leaves, head, proof)).await?;
        self.write(Work::Copy(Box::new(extension))).await
    }

    /// Files the receipts that came through the Raft log, in case their node never spreads them.
    pub(super) async fn collect_carried(self: Arc<Self>) {
        let mut chores = self.replica.watch_chores();
        let mut cursor = self.tables.get(&tables::counters()).ok().flatten().unwrap_or_default().carried;
        loop {
            let incarnation = self.replica.read(|board| board.roster().incarnation);
            if cursor.incarnation != incarnation {
                cursor = CarriedCursor { incarnation, next: 0 };
            }
            let Ok((found, next)) = self.replica.query(|board| board.carried_from(cursor.next, 256)) else { return };
            if found.is_empty() {
                let _ = chores.changed().await;
                continue;
            }
            let next = CarriedCursor { next, ..cursor };
            let checked = |signed: harness_proto::ledger::receipt::SignedReceipt| {
                let receipt = signed.verify(self.space).ok()?;
                Some(Checked::of(signed.into(), receipt))
            };
            match self.write(Work::Carried(found.into_iter().filter_map(checked).collect(), next)).await {
                Ok(()) => cursor = next,
                Err(_) => sleep(GATHER).await,
            }
        }
    }
}
