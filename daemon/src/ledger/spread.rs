//! Spreading logs between members. Each node sends its own at once, and makes up what others lack.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use harness_board::table::Lookup;
use harness_proto::checkpoint::{Checkpoint, LogId};
use harness_proto::member::Roster;
use harness_proto::merkle::consistency_proof;
use harness_proto::receipt::SignedReceipt;
use harness_proto::{Code, Digest, NodeId, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{debug, warn};

use super::tables::{self, LogRecord};
use super::writer::{Extension, Work};
use super::{Checked, Ledger};
use crate::message::Message;
use crate::net::{Link, Urgency};
use crate::tasks::blocking;

const PAGE_BYTES: usize = 512 << 10;
const ASK_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(200);
/// A log's own node usually delivers within this, and then nobody else need.
const RELAY_AFTER: Duration = Duration::from_millis(500);
/// How long a new receipt's writer waits for the connected members to have it.
const DELIVERY_WAIT: Duration = Duration::from_secs(1);

/// Leaves of a log from index `from`, and the proof that the tree they end leads to `checkpoint`.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    log: LogId,
    from: u64,
    receipts: Vec<SignedReceipt>,
    checkpoint: Checkpoint,
    proof: Vec<Digest>,
}

type Sizes = BTreeMap<LogId, u64>;

impl Ledger {
    /// Takes a page from any member, and returns how much of that log is here now.
    pub async fn accept(&self, page: Page, roster: &Roster) -> Result<u64> {
        let (log, space) = (page.log, self.space);
        let size = || self.logs.borrow().get(&log).map_or(0, |record| record.size);
        if log == self.own || !roster.members.iter().any(|member| member.id == log.node) {
            return Err(
                Code::Denied.error(format!("log {log} is not another member's"), "Send only the logs of members.")
            );
        }
        if page.from == size() {
            let taken = async { self.write(Work::Copy(blocking(move || page.check(space)).await?)).await };
            taken.await.inspect_err(|error| warn!(%log, %error, "refused a page of a log"))?;
        }
        Ok(size())
    }

    /// Gives the connected members a moment to store all of this node's log, so that it outlives the node.
    pub async fn spread_own(&self, roster: Arc<Roster>, deadline: Instant) {
        let size = self.logs.borrow().get(&self.own).map_or(0, |record| record.size);
        let others = || roster.present().filter(|member| member.id != self.host.id && self.host.net.reaches(member.id));
        let mut delivered = self.delivered.subscribe();
        let everywhere = delivered
            .wait_for(|delivered| others().all(|member| delivered.get(&member.id).copied().unwrap_or(0) >= size));
        let _ = timeout_at(deadline.min(Instant::now() + DELIVERY_WAIT), everywhere).await.map(drop);
    }

    /// Keeps one task feeding each connected member.
    pub(super) async fn spread(self: Arc<Self>, mut roster: watch::Receiver<Arc<Roster>>) {
        let mut links = self.host.net.watch_links();
        let mut tasks = JoinSet::new();
        let mut feeds: BTreeMap<(NodeId, u64), (Arc<Link>, AbortHandle)> = BTreeMap::new();
        loop {
            // A member with a new Raft id may have been restored, and hold less than it said.
            let members = roster.borrow_and_update().clone();
            let wanted: BTreeMap<_, _> = members
                .present()
                .filter_map(|member| Some(((member.id, member.raft_id), self.host.net.link(member.id)?)))
                .collect();
            for (_, (_, feed)) in feeds
                .extract_if(.., |member, (link, _)| !wanted.get(member).is_some_and(|newest| Arc::ptr_eq(link, newest)))
            {
                feed.abort();
            }
            for (member, link) in wanted {
                feeds.entry(member).or_insert_with(|| (link.clone(), tasks.spawn(self.clone().feed(link))));
            }
            while tasks.try_join_next().is_some() {}
            tokio::select! {
                _ = links.changed() => {}
                _ = roster.changed() => {}
            }
        }
    }

    async fn feed(self: Arc<Self>, link: Arc<Link>) {
        tokio::join!(self.feed_logs(&link, true), self.feed_logs(&link, false));
    }

    async fn feed_logs(self: &Arc<Self>, link: &Link, own: bool) {
        let mut logs = self.logs.subscribe();
        let (mut theirs, mut pause) = (None, RETRY);
        loop {
            let lacks = |record: &LogRecord| {
                record.covered > theirs.as_ref().and_then(|sizes: &Sizes| sizes.get(&record.log)).copied().unwrap_or(0)
            };
            let _ = logs
                .wait_for(|logs| logs.values().any(|record| (record.log == self.own) == own && lacks(record)))
                .await
                .map(drop);
            if !own {
                sleep(RELAY_AFTER).await;
                theirs = None;
            }
            match self.top_up(link, own, theirs.take()).await {
                Ok(sizes) => (theirs, pause) = (Some(sizes), RETRY),
                Err(error) => {
                    debug!(peer = %link.peer().short(), %error, "can't spread receipts");
                    let _ = timeout(pause, link.closed()).await;
                    sleep(RETRY).await;
                    pause = (pause * 2).min(ASK_TIMEOUT);
                }
            }
        }
    }

    /// Sends the peer what it lacks, and returns what it then has.
    async fn top_up(self: &Arc<Self>, link: &Link, own: bool, theirs: Option<Sizes>) -> Result<Sizes> {
        let mut theirs = match theirs {
            Some(sizes) => sizes,
            None => link.ask(self.space, &Message::Sizes {}, Urgency::Bulk, ASK_TIMEOUT).await?,
        };
        let records: Vec<_> =
            self.logs.borrow().values().filter(|record| (record.log == self.own) == own).cloned().collect();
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
            let (ledger, log, from, covered) = (self.clone(), record.log, *size, record.covered);
            let page = blocking(move || ledger.page(log, from..covered, checkpoint)).await?;
            let end = from + page.receipts.len() as u64;
            *size = link.ask(self.space, &Message::Page(page), Urgency::Bulk, ASK_TIMEOUT).await?;
            if *size != end && *size < covered {
                // Somebody else is sending the same log.
                sleep(RELAY_AFTER).await;
            }
        }
        Ok(())
    }

    fn page(&self, log: LogId, wanted: std::ops::Range<u64>, checkpoint: Checkpoint) -> Result<Page> {
        let (mut receipts, mut bytes) = (Vec::new(), 0);
        self.tables.walk(tables::leaves(log).all().starting_at(tables::leaves(log).number(wanted.start)), |id| {
            let signed = self.tables.require(&tables::receipts(&id.hex()))?.signed;
            bytes += signed.text.len();
            receipts.push(signed);
            let full = bytes >= PAGE_BYTES || wanted.start + receipts.len() as u64 == wanted.end;
            Ok(if full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let proof =
            consistency_proof(wanted.start + receipts.len() as u64, wanted.end, &tables::hashes(&self.tables, log))?;
        Ok(Page { log, from: wanted.start, receipts, checkpoint, proof })
    }
}

impl Page {
    fn check(self, space: harness_proto::SpaceId) -> Result<Extension> {
        let Self { log, from, receipts, checkpoint, proof } = self;
        let head = checkpoint.verify(space, log)?;
        let receipts = receipts.into_iter().map(|signed| Checked::new(signed, space)).collect::<Result<Vec<_>>>()?;
        if receipts.is_empty() || receipts.iter().any(|checked| checked.receipt.node_id != log.node) {
            return Err(Code::VerificationFailed
                .error("a page must hold receipts of its log's own node", "Send the log as its node wrote it."));
        }
        Ok(Extension { log, from, receipts, checkpoint, head, proof })
    }
}
