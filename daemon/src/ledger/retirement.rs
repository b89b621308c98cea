//! Closing this node's logs to its earlier keys, and holding other nodes' receipts to their rotations.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use harness_proto::board::member::Role;
use harness_proto::crypto::merkle::inclusion_proof;
use harness_proto::ledger::checkpoint::Checkpoint;
use harness_proto::ledger::receipt::{Inclusion, SignedReceipt};
use harness_proto::ledger::retirement::Retirement;
use harness_proto::wire::message::GetLogSizes;
use harness_proto::{NodeId, Result, SecretKey};
use tokio::time::timeout;

use super::query::Found;
use super::writer::Work;
use super::{Ledger, tables};
use crate::net::{Links, Priority};

/// A rotation closes every link, so they get this long to come back.
const RECONNECT: Duration = Duration::from_secs(1);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for the next page of an earlier log.
const PAGE_TIMEOUT: Duration = Duration::from_secs(3);

impl Ledger {
    /// Signs the heads of all this node's logs with `key`, which the node has already begun to use.
    pub async fn retire_earlier_keys(&self, key: &Arc<SecretKey>) -> Result<Retirement> {
        self.await_own_logs(key).await;
        // A commit that is under way may still sign a checkpoint with the last key.
        self.write(Work::Barrier).await?;
        let own = self
            .logs
            .borrow()
            .values()
            .filter(|record| record.log.writer() == Some(key.id()))
            .cloned()
            .collect::<Vec<_>>();
        let notes = own.into_iter().filter_map(|record| record.checkpoint);
        let heads = notes.map(|note| note.open(self.space).map(|checkpoint| (checkpoint.log, checkpoint.head)));
        Retirement::sign(self.space, heads.collect::<Result<_>>()?, key)
    }

    /// Waits for what the peers hold of this node's logs. After a restore they have receipts that it lacks,
    /// which a rotation would otherwise disown.
    async fn await_own_logs(&self, key: &Arc<SecretKey>) {
        let (roster, net) = (self.roster(), &self.members.net);
        let id = net.id();
        let peers = || roster.present().filter(|one| one.role == Role::Peer && one.id != id).map(|one| one.id);
        let is_back = |links: &Links, peer| links.get(&peer).is_some_and(|all| all.iter().any(|link| link.uses(key)));
        let _ = timeout(RECONNECT, net.watch_links().wait_for(|links| peers().all(|peer| is_back(links, peer))))
            .await
            .map(drop);
        let peers = net.links_to(peers());
        let answers =
            join_all(peers.iter().map(|link| link.ask(self.space, &GetLogSizes {}, Priority::High, ASK_TIMEOUT)));
        let sizes = answers.await.into_iter().flatten().flatten();
        let mut logs = self.logs.subscribe();
        for (log, size) in sizes.filter(|(log, _)| log.writer() == Some(id) && *log != self.own) {
            while let Some(held) = Some(self.record_of(log).size).filter(|held| *held < size) {
                let grown = logs.wait_for(|logs| logs.get(&log).is_some_and(|record| record.size > held));
                if timeout(PAGE_TIMEOUT, grown).await.is_err() {
                    return;
                }
            }
        }
    }

    /// The rotations that a reader with no roster can check.
    pub fn retirements(&self) -> BTreeMap<NodeId, Retirement> {
        let roster = self.roster();
        let all = roster.members.iter().filter_map(|member| Some((member.id, member.presence.retirement.clone()?)));
        all.filter(|(node, retirement)| retirement.verify(self.space, *node).is_ok()).collect()
    }

    /// Refuses a checkpoint that `rule` doesn't allow under the rotation of its log's writer.
    pub(super) fn check_key(&self, checkpoint: &Checkpoint, rule: fn(&Retirement, &Checkpoint) -> bool) -> Result<()> {
        let roster = self.roster();
        match checkpoint.log.writer().and_then(|writer| roster.retirement_of(writer)) {
            Some(retirement) if !rule(retirement, checkpoint) => {
                Err(Retirement::refusal(format_args!("the checkpoint of log {}", checkpoint.log)))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a receipt of a log that came in under a retired key before this node had heard of the rotation.
    pub(super) fn check_held(&self, found: &Found) -> Result<()> {
        let log = found.position.map(|position| position.log);
        let has_rotated =
            log.and_then(|log| log.writer()).is_some_and(|node| self.roster().retirement_of(node).is_some());
        match log.filter(|_| has_rotated).and_then(|log| self.record_of(log).checkpoint) {
            Some(note) => self.check_key(&note.open(self.space)?, Retirement::allows_held),
            None => Ok(()),
        }
    }

    /// A receipt of `node` in the form that the board takes as evidence. `None` if a retired key signed it, and this
    /// node can't prove that it did so before the rotation.
    pub(super) fn as_evidence(&self, Found { leaf, position }: Found, node: NodeId) -> Result<Option<SignedReceipt>> {
        let roster = self.roster();
        let Some(mut signed) = leaf.signed() else { return Ok(None) };
        let Some(retirement) = roster.retirement_of(node) else { return Ok(Some(signed)) };
        if let Some(position) = position.filter(|_| retirement.retires(&signed.signature))
            && let Some(last) = retirement.logs.get(&position.log)
            && position.index < last.size
            && last.size <= self.record_of(position.log).size
        {
            let proof = inclusion_proof(position.index, last.size, &tables::hashes(&self.tables, position.log))?;
            signed.inclusion = Some(Box::new(Inclusion { position, proof }));
        }
        Ok(retirement.covers(&signed).then_some(signed))
    }
}
