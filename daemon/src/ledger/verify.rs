//! `receipts verify`: recomputes everything from the stored receipts, and trusts no stored hash.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use harness_board::table::Lookup;
use harness_proto::api::{Verified, VerifiedLog};
use harness_proto::crypto::merkle::{Frontier, TreeHead};
use harness_proto::ledger::checkpoint::Checkpoint;
use harness_proto::ledger::retirement::Retirement;
use harness_proto::{Code, Error, MAX_MEMBERS, Result};

use super::Ledger;
use super::tables::{self, LogRecord, Place};

fn failed(fault: impl Into<String>) -> Error {
    Code::VerificationFailed
        .error(fault, "This node's copy of the ledger is damaged or was tampered with. Verify on another member.")
}

impl Ledger {
    pub fn verify(&self) -> Result<Verified> {
        let roster = self.roster();
        if let Some(fork) = self.forks().iter().find(|fork| roster.member(fork.node_id).is_some()) {
            return Err(Code::VerificationFailed.error(
                format!("{} has signed two histories of its receipts, which differ by entry {}", fork.node, fork.size),
                "`harnessctl status --json` has the evidence. Have that node leave the space.",
            ));
        }
        self.differing_boards()?.into_iter().next().map_or(Ok(()), Err)?;
        let records: Vec<_> = self.logs.borrow().values().cloned().collect();
        let mut verified = Verified::default();
        for record in &records {
            if record.log.writer().is_some_and(|writer| roster.known(writer).is_none()) {
                return Err(failed(format!("log {} is not a member's", record.log)));
            }
            let head = self.verify_log(record).map_err(|cause| failed(format!("log {}: {cause}", record.log)))?;
            let node = record.log.writer().map(|writer| roster.name_of(writer));
            let witnesses =
                self.witnessed(record, head.size.saturating_sub(1))?.map(|(_, nodes)| nodes).unwrap_or_default();
            verified.logs.push(VerifiedLog { log: record.log, node, size: head.size, root: head.root, witnesses });
            verified.receipts += record.size;
            verified.unanchored += record.size - record.covered;
        }
        self.tables.for_each(tables::places().all(), |place| {
            let Place::Carried(signed) = place else { return Ok(()) };
            (verified.receipts, verified.unanchored) = (verified.receipts + 1, verified.unanchored + 1);
            let signer = roster.known(signed.verify(self.space)?.node_id);
            signer.map(drop).ok_or_else(|| failed(format!("receipt {} is not a member's", signed.id())))
        })?;
        Ok(verified)
    }

    /// Returns the head of its checkpoint.
    fn verify_log(&self, record: &LogRecord) -> Result<TreeHead> {
        let log = record.log;
        let checkpoint = record.checkpoint.as_ref().map(|note| note.open(self.space)).transpose()?;
        // As with a fork, a node's fault stops failing the others once it has left.
        if let Some(checkpoint) = &checkpoint
            && log.writer().is_some_and(|writer| self.roster().member(writer).is_some())
        {
            self.check_key(checkpoint, Retirement::allows_held)?;
        }
        let head = checkpoint.filter(|checkpoint| checkpoint.log == log).map(|checkpoint| checkpoint.head);
        let head = head.unwrap_or(Frontier::default().head());
        let boards = self.replica.read(|board| board.log_heads().find(|(other, _)| *other == log));
        let witnesses = self.tables.list(tables::witnesses(log).all(), MAX_MEMBERS)?;

        let sizes = witnesses.iter().map(|witness| witness.size).chain(boards.map(|(_, head)| head.size));
        let mut frontier = Frontier::default();
        let mut heads: BTreeMap<_, _> = sizes.chain([record.covered]).map(|size| (size, frontier.head())).collect();
        self.tables.walk(tables::leaves(log).all(), |leaf| {
            if frontier.size() == record.size {
                return Ok(ControlFlow::Break(()));
            }
            leaf.verify(self.space, log.writer())?;
            frontier.push(leaf.text.as_bytes());
            heads.entry(frontier.size()).and_modify(|head| *head = frontier.head());
            Ok(ControlFlow::Continue(()))
        })?;
        if frontier.size() != record.size || heads[&record.covered] != head {
            return Err(failed("its receipts don't add up to its signed checkpoint"));
        }
        if boards.is_some_and(|(_, head)| head.size <= record.size && heads[&head.size] != head) {
            return Err(failed("its receipts don't add up to the board's own root"));
        }
        for witness in witnesses.iter().filter(|witness| witness.size <= record.size && witness.other_root.is_none()) {
            Checkpoint::unsigned(self.space, log, heads[&witness.size]).check(witness.node, &witness.signature)?;
        }
        Ok(head)
    }
}
