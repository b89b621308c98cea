//! A holder's verdict on its lease, and the evidence that `done` needs.

use harness_proto::board::event::Subject;
use harness_proto::board::lease::{AmendAttempt, Finish, Finished, Grounds, Supervisor, Verdict};
use harness_proto::board::work::{Attempt, ItemState};
use harness_proto::ledger::evidence::{Checks, Run, command_digest};
use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Agent, Code, Digest, EventKind, Fence, ItemId, Result, Span};

use super::{Ending, LeaseRecord, PendingVerdict, with_work};
use crate::Board;
use crate::items::Status;
use crate::table::Tables;

impl LeaseRecord {
    fn has_worktree(&self) -> bool {
        matches!(self.supervisor, Some(Supervisor::Worktree(_)))
    }
}

impl<T: Tables> Board<T> {
    /// The checks that `finish` needs evidence of. Work that lands is checked in its queue.
    pub fn required_of(&self, agent: &Agent, finish: &Finish) -> Result<Checks> {
        let lease = self.own_lease_in_memory(agent, &finish.lease)?;
        let is_exempt =
            finish.work.is_some() || lease.has_worktree() || (finish.grounds.is_some() && lease.verdict.is_some());
        lease.item.filter(|_| !is_exempt).map_or(Ok(Checks::new()), |id| Ok(self.item(&id)?.checks))
    }

    /// How long ago the holder of a live lease gave a verdict that is still pending.
    pub fn verdict_age(&self, fence: Fence) -> Option<Span> {
        Some(self.meta.now.since(self.leases.get(fence)?.verdict.as_ref()?.at))
    }

    pub(crate) fn finish(&mut self, agent: &Agent, finish: Finish) -> Result<Finished> {
        let lease = self.own_lease(agent, &finish.lease)?;
        finish.receipt.iter().try_for_each(|receipt| self.check_carried(receipt, &lease))?;
        finish.work.iter().try_for_each(|work| work.check())?;
        let stored = lease.verdict.clone().filter(|_| finish.grounds == Some(Grounds::Exit));
        let verdict = stored.as_ref().map_or(finish.verdict, |stored| stored.verdict);
        let is_pending = lease.supervisor.is_some() && finish.grounds.is_none() && verdict != Verdict::Release;

        let mut evidence = Vec::new();
        let kind = match (verdict, &lease.item, &finish.work) {
            (Verdict::Fail, Some(_), _) => EventKind::Failed,
            (Verdict::Release, ..) | (_, None, _) => EventKind::Released,
            (Verdict::Done, Some(id), Some(work)) => {
                let is_empty = work.base == work.commit && work.review.is_empty() && self.item(id)?.checks.is_empty();
                if is_empty { self.check_not_blocked(id).map(|()| EventKind::Done)? } else { EventKind::HandedIn }
            }
            // Such work counts only once it is saved.
            (Verdict::Done, Some(_), None) if lease.has_worktree() => EventKind::Released,
            (Verdict::Done, Some(id), None) => {
                self.check_not_blocked(id)?;
                if stored.is_none() {
                    evidence = self.check_evidence(agent, id, &finish)?;
                }
                EventKind::Done
            }
        };
        evidence.retain(|proof| finish.receipt.as_ref() != Some(proof));
        evidence.extend(&finish.receipt);
        evidence.iter().try_for_each(|receipt| self.carry(receipt))?;
        let proved = stored.iter().flat_map(|stored| stored.evidence.iter().copied());
        let evidence: Vec<Digest> = proved.chain(evidence.into_iter().map(SignedReceipt::id)).collect();
        let note = stored.map_or(finish.note, |stored| stored.note);

        let mut finished = Finished {
            fence: lease.fence,
            item: lease.item.clone(),
            state: None,
            flaky: Vec::new(),
            pending: is_pending,
        };
        if is_pending {
            let at = lease.verdict.as_ref().map_or(self.meta.now, |first| first.at);
            let pending = PendingVerdict { verdict, note, evidence, commit: finish.commit, at };
            self.save_lease(LeaseRecord { verdict: Some(Box::new(pending)), ..lease })?;
            return Ok(Finished { state: Some(ItemState::Claimed), ..finished });
        }
        let Finish { branch, commit, work, by_token, .. } = finish;
        let work = work.filter(|work| kind == EventKind::HandedIn || work.base != work.commit);
        let ending = Ending { kind, by: None, note, branch, evidence, commit, work, by_token };
        finished.state = self.end_lease(lease.fence, ending)?;
        Ok(finished)
    }

    /// How a lease ends whose holder gave a verdict, and whose supervisor then died.
    pub(crate) fn stored_ending(&self, lease: &LeaseRecord) -> Result<Option<Ending>> {
        let Some((stored, id)) = lease.verdict.clone().zip(lease.item.as_ref()) else { return Ok(None) };
        let kind = match stored.verdict {
            Verdict::Fail => EventKind::Failed,
            _ if lease.has_worktree() || !self.item(id)?.blocked_by.is_empty() => EventKind::Released,
            _ => EventKind::Done,
        };
        Ok(Some(Ending { note: stored.note, evidence: stored.evidence, commit: stored.commit, ..Ending::new(kind) }))
    }

    fn check_not_blocked(&self, id: &ItemId) -> Result<()> {
        let blocked_by = self.item(id)?.blocked_by;
        let Some(first) = blocked_by.first().filter(|_| self.meta.rules >= 2) else { return Ok(()) };
        let hint = format!("Finish that first, or run `harnessctl work edit {id} --remove-after {first}`.");
        Err(Code::Blocked.error(format!("{id} now comes after {first}, which is not done"), hint).with(|details| {
            details.item = Some(id.clone());
            details.blocked_by = blocked_by.iter().cloned().collect();
        }))
    }

    /// Does nothing unless the attempt under that fence was the agent's, and has ended.
    pub(crate) fn amend_attempt(&mut self, agent: &Agent, amend: AmendAttempt) -> Result<()> {
        amend.work.iter().try_for_each(|work| work.check())?;
        let mut item = self.item(&amend.item)?;
        let found = self.find_attempt(&item, amend.fence)?;
        let Some((key, mut attempt)) = found.filter(|(_, attempt)| attempt.holder == self.address_of(agent)) else {
            return Ok(());
        };
        attempt.receipt = attempt.receipt.or(amend.receipt);
        if let Some(work) = amend.work.filter(|work| attempt.commit.is_none() && work.base != work.commit) {
            let held = item.hold();
            attempt = with_work(attempt, &work, &held);
            let is_latest = item.change.as_ref().is_none_or(|change| change.fence < amend.fence);
            if is_latest
                && matches!(item.status, Status::Open | Status::Claimed(_) | Status::Parked | Status::Cancelled)
            {
                self.set_change(&mut item, work, (agent, amend.fence), &held, amend.by_token);
            }
        }
        let is_excused = amend.excuse && attempt.outcome == EventKind::Expired && !attempt.excused;
        self.tables.put(key, &Attempt { excused: attempt.excused || is_excused, ..attempt })?;
        item.failures = item.failures.saturating_sub(is_excused.into());
        if !is_excused || item.status != Status::Parked || item.failures >= item.max_attempts.get() {
            return self.save_item(&item);
        }
        item.status = Status::Open;
        self.read_dependencies(&mut item)?;
        self.save_item(&item)?;
        let reason = Some("its last attempt ended in an outage".parse()?);
        self.emit(EventKind::Reopened, Subject { item: Some(item.id), reason, ..Subject::default() })
    }

    /// The run that a receipt records, if it counts as evidence for the work of `holder`, or with none for anyone.
    pub(crate) fn counted_run(&self, signed: &SignedReceipt, holder: Option<&Agent>) -> Option<Run> {
        let receipt = signed.verify(self.space).ok()?;
        if self.roster.retirement_of(receipt.node_id).is_some_and(|retirement| !retirement.covers(signed)) {
            return None;
        }
        let member = self.roster.known(receipt.node_id)?;
        let counts = if self.meta.rules >= 2 { member.vouches_with(&receipt, holder) } else { member.may_work() };
        receipt.run.filter(|_| counts)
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
        let by_member = |signed: &'a SignedReceipt| Some((signed, self.counted_run(signed, Some(agent))?));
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
