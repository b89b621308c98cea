//! Members show each other the checkpoints that they have signed. One that agrees is a cosignature,
//! and one that doesn't is evidence of a fork, or for the board's log that two replicas differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use harness_board::table::Lookup;
use harness_proto::api::ForkStatus;
use harness_proto::board::member::{Member, Role};
use harness_proto::crypto::merkle::{Frontier, consistency_proof};
use harness_proto::ledger::checkpoint::{Checkpoint, Fork, LogId};
use harness_proto::ledger::retirement::Retirement;
use harness_proto::wire::message::{Checkpoints, Compared};
use harness_proto::{Code, Error, MAX_MEMBERS, NodeId, Result};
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
/// Every member sends every other each log's checkpoint, so senders slow down to leave a receiver this long for each.
const TIME_PER_CHECKPOINT: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(8);

struct Comparison {
    witnesses: Vec<(LogId, Witness)>,
    forks: Vec<Fork>,
    reply: Compared,
}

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

    /// An error for each peer that has signed another root than ours for one of the board's logs.
    ///
    /// A guest or an observer could sign any root. If its board really differs, it learns that from the peers' roots.
    pub fn differing_boards(&self) -> Result<Vec<Error>> {
        let roster = self.roster();
        let logs: Vec<_> = self.logs.borrow().keys().copied().filter(|log| log.writer().is_none()).collect();
        let mut errors = Vec::new();
        for log in logs {
            for Witness { node, size, other_root, .. } in self.tables.list(tables::witnesses(log).all(), usize::MAX)? {
                let peer = roster.member(node).filter(|member| member.role == Role::Peer);
                errors.extend(peer.zip(other_root).map(|(Member { name, .. }, root)| {
                    Code::VerificationFailed.error(
                        format!("the board on {name} differs from this node's: it has the root {root} after {size} receipts"),
                        format!(
                            "If the voters agree with this node, have {name} leave and join again, or `harnessctl peer evict {name}`. \
                             If they agree with {name}, run `harnessctl space leave --force` here and join again."
                        ),
                    )
                }));
            }
        }
        Ok(errors)
    }

    /// Compares the checkpoints that `sender` shows with this node's logs, and stores what that proves.
    pub async fn compare(self: &Arc<Self>, sender: NodeId, heads: Checkpoints) -> Result<Compared> {
        Error::at_most(MAX_CHECKPOINTS, heads.checkpoints.len(), "checkpoints")?;
        Error::at_most(MAX_MEMBERS, heads.forks.len(), "forks")?;
        let ledger = self.clone();
        let Comparison { witnesses, forks, reply } = blocking(move || ledger.check_roots(sender, heads)).await?;
        for fork in forks {
            self.record_fork(fork).await?;
        }
        if !witnesses.is_empty() {
            self.write(Work::Witnessed(witnesses)).await?;
        }
        Ok(reply)
    }

    fn check_roots(&self, sender: NodeId, heads: Checkpoints) -> Result<Comparison> {
        let mut found = Comparison { witnesses: Vec::new(), forks: heads.forks, reply: Compared::default() };
        for note in heads.checkpoints {
            let Checkpoint { log, head, mut signatures, .. } = note.open(self.space)?;
            let LogRecord { checkpoint, covered, .. } = self.record_of(log);
            let Some(larger) = checkpoint.filter(|_| head.size <= covered) else {
                found.reply.too_early.insert(log);
                continue;
            };
            let hashes = tables::hashes(&self.tables, log);
            let ours = Frontier::load(head.size, &hashes)?.head();
            let other_root = Some(head.root).filter(|root| *root != ours.root);
            if other_root.is_some() && log.writer().is_some() {
                let proof = consistency_proof(head.size, covered, &hashes)?;
                found.forks.push(Fork { smaller: note, larger, root: ours.root, proof });
            } else if let Some(signature) = signatures.remove(&sender).filter(|_| log.writer() != Some(sender)) {
                found.witnesses.push((log, Witness { node: sender, size: head.size, signature, other_root }));
                if other_root.is_some() {
                    tracing::error!(node = %self.roster().name_of(sender), %log, size = head.size, "a member's board differs from this node's");
                    // If our log is the longer one, the sender can't check our own checkpoints.
                    let signed = Checkpoint::unsigned(self.space, log, ours).signed_by(&self.members.net.key());
                    found.reply.differing.push(signed.note());
                }
            }
        }
        Ok(found)
    }

    /// Keeps the first evidence against each node, if it really is evidence.
    pub(super) async fn record_fork(&self, evidence: Fork) -> Result<()> {
        let (node, Checkpoint { log, head, .. }) = evidence.verify(self.space)?;
        let notes = [evidence.smaller.open(self.space)?, evidence.larger.open(self.space)?];
        // Whoever has a retired key could otherwise frame its node.
        if notes.iter().any(|checkpoint| self.check_key(checkpoint, Retirement::admits).is_err()) {
            return Ok(());
        }
        let Some(name) = self.roster().known(node).filter(|_| !self.has_forked(node)).map(|member| member.name.clone())
        else {
            return Ok(());
        };
        // Anybody can add signatures to a note, so only those that convict are stored and passed on.
        let [smaller, larger] = notes.map(|checkpoint| checkpoint.without_witnesses().note());
        let evidence = Fork { smaller, larger, ..evidence };
        tracing::error!(node = %name, %log, size = head.size, "a node has signed two histories of its receipts");
        self.write(Work::Forked(Box::new(Forked { node, log, size: head.size, evidence }))).await
    }

    /// A log's checkpoint with every signature of it that is here, and all the members that cover leaf `index`.
    pub(super) fn witnessed(&self, record: &LogRecord, index: u64) -> Result<Option<(Checkpoint, Vec<String>)>> {
        let Some(note) = record.checkpoint.as_ref().filter(|_| index < record.covered) else { return Ok(None) };
        let mut checkpoint = note.open(self.space)?;
        let mut nodes: BTreeSet<_> = checkpoint.signatures.keys().copied().collect();
        let witnesses = self.tables.list(tables::witnesses(record.log).all(), MAX_MEMBERS - 2)?;
        for witness in witnesses.into_iter().filter(|witness| witness.other_root.is_none()) {
            nodes.extend((index < witness.size).then_some(witness.node));
            checkpoint.signatures.extend((witness.size == record.covered).then_some((witness.node, witness.signature)));
        }
        let (roster, others) = (self.roster(), nodes.into_iter().filter(|node| Some(*node) != record.log.writer()));
        Ok(Some((checkpoint, others.map(|node| roster.name_of(node)).collect::<BTreeSet<_>>().into_iter().collect())))
    }

    /// Shows one member each checkpoint and fork that it hasn't judged yet.
    pub(super) async fn send_checkpoints(self: &Arc<Self>, link: &Link) {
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
            sleep(SHOW_AFTER.max(TIME_PER_CHECKPOINT * from_all as u32)).await;
            let mut progressed = false;
            for page in records.chunks(MAX_CHECKPOINTS).chain(records.is_empty().then_some(&[][..])) {
                let heads = Checkpoints {
                    checkpoints: page.iter().filter_map(|record| record.checkpoint.clone()).collect(),
                    forks: news.values().map(|forked| forked.evidence.clone()).collect(),
                };
                let asked = link.ask(self.space, &heads, Priority::Bulk, ASK_TIMEOUT).await;
                let Ok(Compared { too_early, differing }) = asked else { break };
                if !differing.is_empty() {
                    let _ = self.compare(link.peer(), Checkpoints { checkpoints: differing, forks: Vec::new() }).await;
                }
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
