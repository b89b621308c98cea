//! A holder's verdict on its lease, and the evidence that `done` needs.

use harness_proto::board::event::Subject;
use harness_proto::board::lease::{ExcuseExpiry, Finish, Finished, LeaseRef, Verdict};
use harness_proto::board::work::Attempt;
use harness_proto::ledger::evidence::{Checks, command_digest};
use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Agent, Code, Digest, EventKind, ItemId, Result};

use super::{ATTEMPTS_KEPT, Ending, LeaseRecord};
use crate::Board;
use crate::items::{Status, attempts_at};
use crate::table::Tables;

impl<T: Tables> Board<T> {
    /// The checks that `agent` must pass to complete the item of a lease that it holds.
    pub fn required_of(&self, agent: &Agent, lease: &LeaseRef) -> Result<Checks> {
        self.own_lease_in_memory(agent, lease)?.item.map_or(Ok(Checks::new()), |id| Ok(self.item(&id)?.checks))
    }

    pub(crate) fn finish(&mut self, agent: &Agent, finish: Finish) -> Result<Finished> {
        let lease = self.own_lease(agent, &finish.lease)?;
        finish.receipt.iter().try_for_each(|receipt| self.check_carried(receipt, &lease))?;
        let (kind, mut evidence) = match (finish.verdict, &lease.item) {
            (Verdict::Done, Some(id)) => (EventKind::Done, self.check_evidence(agent, id, &finish)?),
            (Verdict::Fail, Some(_)) => (EventKind::Failed, Vec::new()),
            _ => (EventKind::Released, Vec::new()),
        };
        evidence.retain(|proof| finish.receipt.as_ref() != Some(proof));
        evidence.extend(&finish.receipt);
        evidence.iter().try_for_each(|receipt| self.carry(receipt))?;
        let evidence: Vec<Digest> = evidence.into_iter().map(SignedReceipt::id).collect();
        let ending = Ending { kind, by: None, note: finish.note, branch: finish.branch, evidence };
        Ok(Finished {
            fence: lease.fence,
            state: self.end_lease(lease.fence, ending)?,
            item: lease.item,
            flaky: Vec::new(),
        })
    }

    /// Does nothing unless the agent's attempt under that fence expired, and has not been excused already.
    pub(crate) fn excuse_expiry(
        &mut self,
        agent: &Agent,
        ExcuseExpiry { item, fence, receipt }: ExcuseExpiry,
    ) -> Result<()> {
        let mut item = self.item(&item)?;
        for number in (1..=item.attempts).rev().take(ATTEMPTS_KEPT as usize + 1) {
            let key = attempts_at(&item.id).number(number.into());
            let Some(attempt) = self.tables.get(&key)?.filter(|attempt| attempt.fence == fence) else { continue };
            if attempt.holder != self.address_of(agent) || attempt.outcome != EventKind::Expired || attempt.excused {
                break;
            }
            self.tables.put(key, &Attempt { excused: true, receipt, ..attempt })?;
            item.failures = item.failures.saturating_sub(1);
            if item.status != Status::Parked || item.failures >= item.max_attempts.get() {
                return self.save_item(&item);
            }
            item.status = Status::Open;
            item.blocked_by = self.not_done(&item.after)?;
            self.save_item(&item)?;
            let reason = Some("its last attempt ended in an outage".parse()?);
            return self.emit(EventKind::Reopened, Subject { item: Some(item.id), reason, ..Subject::default() });
        }
        Ok(())
    }

    fn check_carried(&self, signed: &SignedReceipt, lease: &LeaseRecord) -> Result<()> {
        let receipt = signed.verify(self.space)?;
        if receipt.node_id != lease.holder.node || receipt.fence != Some(lease.fence) {
            let message = format!("receipt {} was not made under fence {}", signed.id(), lease.fence);
            return Err(Code::VerificationFailed.error(message, "Attach the receipt of a run under this lease."));
        }
        Ok(())
    }

    /// Finds a passing run of each required check that counts for `agent`, on the files that are handed in.
    fn check_evidence<'a>(&self, agent: &Agent, id: &ItemId, finish: &'a Finish) -> Result<Vec<&'a SignedReceipt>> {
        let item = self.item(id)?;
        let refuse = |fault: String| {
            let hint = "Run its checks with `harnessctl run --profile NAME`, then `done` in the same checkout.";
            Code::EvidenceMissing.error(format!("{id} {fault}"), hint).with(|details| details.item = Some(id.clone()))
        };
        let files = finish.files.as_ref().filter(|files| item.repo.is_none() || files.repo == item.repo);
        let by_member = |signed: &'a SignedReceipt| {
            let receipt = signed.verify(self.space).ok()?;
            if self.roster.retirement_of(receipt.node_id).is_some_and(|retirement| !retirement.covers(signed)) {
                return None;
            }
            let member = self.roster.known(receipt.node_id)?;
            let counts =
                if self.meta.rules >= 2 { member.vouches_with(&receipt, Some(agent)) } else { member.may_work() };
            Some((signed, receipt.run.filter(|_| counts)?))
        };
        let runs: Vec<_> = finish.evidence.iter().take(item.checks.len()).filter_map(by_member).collect();
        let proof = |(name, command): (_, &Vec<String>)| {
            let files = files.ok_or_else(|| refuse("must be handed in from its own repository".into()))?;
            let command = command_digest(command)?;
            let found = runs.iter().find(|(_, run)| run.proves(command, files).is_ok());
            found.map(|(signed, _)| *signed).ok_or_else(|| refuse(format!("has no passing run of {name}")))
        };
        item.checks.iter().map(proof).collect()
    }
}
