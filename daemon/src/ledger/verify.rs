//! `receipts verify`: recomputes everything from the stored receipts, and trusts no stored hash.

use std::ops::ControlFlow;

use harness_board::table::Lookup;
use harness_proto::api::{Verified, VerifiedLog};
use harness_proto::member::Roster;
use harness_proto::merkle::Frontier;
use harness_proto::{Code, Error, Result};

use super::Ledger;
use super::tables::{self, LogRecord, Stored};

fn failed(fault: impl Into<String>) -> Error {
    Code::VerificationFailed
        .error(fault, "This node's copy of the ledger is damaged or was tampered with. Verify on another member.")
}

impl Ledger {
    pub fn verify(&self, roster: &Roster) -> Result<Verified> {
        let records: Vec<_> = self.logs.borrow().values().cloned().collect();
        let logs = records
            .iter()
            .filter(|record| record.covered > 0)
            .map(|record| self.verify_log(record, roster))
            .collect::<Result<Vec<_>>>()?;
        let mut receipts = 0;
        self.tables.walk_bytes(tables::receipts("").all(), |key, bytes| {
            let stored: Stored = serde_json::from_slice(bytes)
                .map_err(|cause| failed(format!("a receipt's record is damaged: {cause}")))?;
            let id = stored.signed.id();
            if key != tables::receipts(&id.hex()).into_bytes() {
                return Err(failed(format!("the content of {} has changed", key.escape_ascii())));
            }
            let signer = stored.signed.verify(self.space)?.node_id;
            if !roster.members.iter().any(|member| member.id == signer)
                || stored.position.is_some_and(|position| position.log.node != signer)
            {
                return Err(failed(format!("receipt {id} was not signed by the member whose log it is in")));
            }
            receipts += 1;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Verified { receipts, unanchored: receipts.saturating_sub(logs.iter().map(|log| log.size).sum()), logs })
    }

    fn verify_log(&self, record: &LogRecord, roster: &Roster) -> Result<VerifiedLog> {
        let (log, node) = (record.log, roster.name_of(record.log.node));
        let checkpoint =
            record.checkpoint.as_ref().ok_or_else(|| failed(format!("the log of {node} has no checkpoint")))?;
        let head =
            checkpoint.verify(self.space, log).map_err(|cause| failed(format!("the checkpoint of {node}: {cause}")))?;
        let (mut frontier, mut left) = (Frontier::default(), head.size);
        self.tables.walk(tables::leaves(log).all(), |id| {
            let stored = self
                .tables
                .get(&tables::receipts(&id.hex()))?
                .ok_or_else(|| failed(format!("receipt {id} is missing")))?;
            frontier.push(stored.signed.text.as_bytes());
            left = left.saturating_sub(1);
            Ok(if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        if frontier.head() != head {
            return Err(failed(format!("the receipts of {node} don't add up to its signed checkpoint")));
        }
        Ok(VerifiedLog { log, node, size: head.size, root: head.root })
    }
}
