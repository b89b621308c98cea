//! Members show each other the checkpoints that they have signed. One that agrees is a cosignature,
//! and one that doesn't is evidence of a fork.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use harness_board::table::Lookup;
use harness_proto::api::ForkStatus;
use harness_proto::crypto::merkle::{Frontier, consistency_proof};
use harness_proto::ledger::checkpoint::{Checkpoint, Fork, LogId};
use harness_proto::wire::message::Checkpoints;
use harness_proto::{Error, MAX_MEMBERS, NodeId, Result};
use tokio::time::sleep;

use super::Ledger;
use super::replication::ASK_TIMEOUT;
use super::tables::{self, Forked, LogRecord, Witness};
use super::writer::Work;
use crate::net::{Link, Priority};
use crate::runtime::{Backoff, blocking};

const MAX_CHECKPOINTS: usize = 256;
/// A checkpoint is shown this long after it is signed, by when the other member usually has its leaves.
const SHOW_AFTER: Duration = Duration::from_millis(500);
/// Every member shows every other each log's checkpoint, so they pace themselves to give each this long for one.
const TO_JUDGE_ONE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(8);

impl Ledger {
    pub fn forks(&self) -> Vec<ForkStatus> {
        let roster = self.roster();
        let status = |Forked { node, log, size, evidence }| ForkStatus {
            node: roster.name_of(node),
            node_id: node,
            log,
            size,
            evidence,
        };
        self.forks.borrow().values().cloned().map(status).collect()
    }

    /// Judges what `sender` shows, and returns the logs of which too little is here to do so yet.
    pub async fn compare(self: &Arc<Self>, sender: NodeId, heads: Checkpoints) -> Result<BTreeSet<LogId>> {
        Error::at_most(MAX_CHECKPOINTS, heads.checkpoints.len(), "checkpoints")?;
        Error::at_most(MAX_MEMBERS, heads.forks.len(), "forks")?;
        let ledger = self.clone();
        let (agreed, forks, too_early) = blocking(move || ledger.judge(sender, heads)).await?;
        for fork in forks {
            self.record_fork(fork).await?;
        }
        if !agreed.is_empty() {
            self.write(Work::Witnessed(agreed)).await?;
        }
        Ok(too_early)
    }

    #[expect(clippy::type_complexity, reason = "three lists, named where they are used")]
    fn judge(&self, sender: NodeId, heads: Checkpoints) -> Result<(Vec<(LogId, Witness)>, Vec<Fork>, BTreeSet<LogId>)> {
        let (mut agreed, mut forks, mut too_early) = (Vec::new(), heads.forks, BTreeSet::new());
        for note in heads.checkpoints {
            let Checkpoint { log, head, signatures, .. } = note.open(self.space)?;
            let LogRecord { checkpoint: Some(ours), covered, .. } = self.record_of(log) else {
                too_early.insert(log);
                continue;
            };
            if head.size > covered {
                too_early.insert(log);
                continue;
            }
            let hashes = tables::hashes(&self.tables, log);
            let root = Frontier::load(head.size, &hashes)?.head().root;
            if root == head.root {
                let cosigned = signatures.get(&sender).filter(|_| log.writer() != Some(sender));
                agreed.extend(
                    cosigned.map(|signature| {
                        (log, Witness { node: sender, size: head.size, signature: signature.clone() })
                    }),
                );
            } else if log.writer().is_some() {
                forks.push(Fork {
                    smaller: note,
                    larger: ours,
                    root,
                    proof: consistency_proof(head.size, covered, &hashes)?,
                });
            }
        }
        Ok((agreed, forks, too_early))
    }

    /// Keeps the first evidence against each node, if it really is evidence.
    pub(super) async fn record_fork(&self, evidence: Fork) -> Result<()> {
        let (node, Checkpoint { log, head, .. }) = evidence.verify(self.space)?;
        let Some(name) = self.roster().known(node).filter(|_| !self.has_forked(node)).map(|member| member.name.clone())
        else {
            return Ok(());
        };
        tracing::error!(node = %name, %log, size = head.size, "a node has signed two histories of its receipts");
        self.write(Work::Forked(Box::new(Forked { node, log, size: head.size, evidence }))).await
    }

    /// A log's checkpoint with every signature of it that is here, and all the members that cover leaf `index`.
    pub(super) fn witnessed(&self, record: &LogRecord, index: u64) -> Result<Option<(Checkpoint, Vec<String>)>> {
        let Some(note) = record.checkpoint.as_ref().filter(|_| index < record.covered) else { return Ok(None) };
        let mut checkpoint = note.open(self.space)?;
        let mut nodes: BTreeSet<_> = checkpoint.signatures.keys().copied().collect();
        for witness in self.tables.list(tables::witnesses(record.log).all(), MAX_MEMBERS - 2)? {
            nodes.extend((index < witness.size).then_some(witness.node));
            checkpoint.signatures.extend((witness.size == record.covered).then_some((witness.node, witness.signature)));
        }
        let (roster, others) = (self.roster(), nodes.into_iter().filter(|node| Some(*node) != record.log.writer()));
        Ok(Some((checkpoint, others.map(|node| roster.name_of(node)).collect::<BTreeSet<_>>().into_iter().collect())))
    }

    /// Shows one member each checkpoint and fork that it hasn't judged yet.
    pub(super) async fn send_checkpoints(&self, link: &Link) {
        let (mut logs, mut forks) = (self.logs.subscribe(), self.forks.subscribe());
        let mut shown = BTreeMap::new();
        let mut accused = BTreeSet::new();
        let mut backoff = Backoff::new(SHOW_AFTER, MAX_PAUSE);
        loop {
            let is_news = |record: &&LogRecord| record.covered > shown.get(&record.log).copied().unwrap_or(0);
            let records: Vec<_> = logs.borrow_and_update().values().filter(is_news).cloned().collect();
            let mut news = forks.borrow_and_update().clone();
            news.retain(|node, _| !accused.contains(node));
            if records.is_empty() && news.is_empty() {
                tokio::select! {
                    _ = logs.changed() => {}
                    _ = forks.changed() => {}
                }
                continue;
            }
            let from_all = if news.is_empty() { records.len() * self.roster().present().count() } else { 0 };
            sleep(SHOW_AFTER.max(TO_JUDGE_ONE * from_all as u32)).await;
            let mut progressed = false;
            for page in records.chunks(MAX_CHECKPOINTS).chain(records.is_empty().then_some(&[][..])) {
                let heads = Checkpoints {
                    checkpoints: page.iter().filter_map(|record| record.checkpoint.clone()).collect(),
                    forks: news.values().map(|forked| forked.evidence.clone()).collect(),
                };
                let asked = link.ask(self.space, &heads, Priority::Bulk, ASK_TIMEOUT).await;
                let Ok(too_early) = asked else { break };
                accused.extend(std::mem::take(&mut news).into_keys());
                for record in page.iter().filter(|record| !too_early.contains(&record.log)) {
                    progressed |= shown.insert(record.log, record.covered) != Some(record.covered);
                }
            }
            if progressed {
                backoff.reset();
            }
            let _ = tokio::time::timeout(backoff.next_pause() - SHOW_AFTER, logs.changed()).await;
        }
    }
}
