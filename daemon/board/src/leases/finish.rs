//! A holder's verdict on its lease, and the evidence that `done` needs.

use harness_proto::board::lease::{AttemptOutcome, Finish, Finished, Grounds, Refused, Supervisor, Verdict};
use harness_proto::board::work::ItemState;
use harness_proto::ledger::evidence::{Checks, Run, command_digest};
use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Agent, Code, Digest, Error, EventKind, Fence, ItemId, Result, Span};

use super::attempts::check_summary;
use super::{Ending, LeaseRecord, PendingVerdict};
use crate::Board;
use crate::budget::{Budget, Terms};
use crate::holds::HoldSet;
use crate::table::Tables;

impl LeaseRecord {
    fn has_given_up(&self) -> bool {
        self.verdict.as_ref().is_some_and(|pending| pending.verdict == Verdict::Fail)
    }
}

fn check_question(lease: &LeaseRecord, finish: &Finish) -> Result<()> {
    if lease.item.is_none() {
        return Err(Error::invalid("a question is about an item, and this lease has none", "Claim the item first."));
    }
    if finish.note.as_ref().is_none_or(|question| question.as_str().trim_ascii().is_empty()) {
        return Err(Error::invalid("the question is empty", "Say what you need to know."));
    }
    Ok(())
}

/// Whether a worker's attempt came to nothing, and never got what it was refused. Its own `fail` or `ask` stands.
fn ended_for_want_of(refused: &Refused, lease: &LeaseRecord, finish: &Finish, verdict: Verdict) -> bool {
    let came_to_nothing = match verdict {
        Verdict::Release => true,
        Verdict::Fail => finish.grounds.is_some() && !lease.has_given_up(),
        Verdict::Done => finish.work.as_ref().is_some_and(|work| work.base == work.commit),
        Verdict::Ask => false,
    };
    let wanted = HoldSet::new(None, &refused.hold, false);
    came_to_nothing
        && matches!(lease.supervisor, Some(Supervisor::Worker | Supervisor::Worktree(_)))
        && lease.hold_set().lacks(&wanted, &mut Budget::new(Terms::Full)).is_ok_and(|lacking| lacking.is_some())
}

fn name_refused(Refused { hold, .. }: &Refused) -> String {
    let paths = hold.paths.iter().map(|scope| scope.path().as_str());
    let things: Vec<_> = paths.chain(hold.resources.iter().map(|resource| resource.as_str())).take(8).collect();
    format!("it needed {}, which another agent held", things.join(", "))
}

impl<T: Tables> Board<T> {
    /// The checks that `finish` needs evidence of. Work that lands is checked in its queue.
    pub fn required_of(&self, agent: &Agent, finish: &Finish) -> Result<Checks> {
        let lease = self.own_lease_in_memory(agent, &finish.lease)?;
        let is_exempt =
            finish.work.is_some() || lease.has_worktree() || (finish.grounds.is_some() && lease.verdict.is_some());
        lease.item.as_ref().filter(|_| !is_exempt).map_or(Ok(Checks::new()), |id| Ok(self.item(id)?.checks))
    }

    /// How long ago the holder of a live lease gave a verdict that is still pending.
    pub fn verdict_age(&self, fence: Fence) -> Option<Span> {
        Some(self.meta.now.since(self.leases.get(fence)?.verdict.as_ref()?.at))
    }

    pub(crate) fn finish(&mut self, agent: &Agent, finish: Finish) -> Result<Finished> {
        let lease = self.own_lease(agent, &finish.lease)?;
        finish.receipt.iter().try_for_each(|receipt| self.check_carried(receipt, &lease))?;
        finish.work.iter().try_for_each(|work| work.check())?;
        finish.summary.as_deref().map_or(Ok(()), check_summary)?;
        if finish.verdict == Verdict::Ask {
            check_question(&lease, &finish)?;
        }
        let stored = lease.verdict.clone().filter(|_| finish.grounds == Some(Grounds::Exit));
        let verdict = stored.as_ref().map_or(finish.verdict, |stored| stored.verdict);
        let is_pending = lease.supervisor.is_some() && finish.grounds.is_none() && verdict != Verdict::Release;

        let mut evidence = Vec::new();
        let refused =
            finish.refused.as_deref().cloned().filter(|refused| ended_for_want_of(refused, &lease, &finish, verdict));
        let kind = match (verdict, &lease.item, &finish.work) {
            _ if refused.is_some() => EventKind::Released,
            (Verdict::Ask, ..) => EventKind::Asked,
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
            outcome: finish.grounds.map(|_| match kind {
                _ if refused.is_some() => AttemptOutcome::WantedFile,
                EventKind::Failed if lease.has_given_up() => AttemptOutcome::GaveUp,
                EventKind::Failed => AttemptOutcome::Failed,
                EventKind::Asked => AttemptOutcome::Asked,
                EventKind::Released => AttemptOutcome::Released,
                _ => AttemptOutcome::Succeeded,
            }),
        };
        if is_pending {
            let at = lease.verdict.as_ref().map_or(self.meta.now, |first| first.at);
            let pending = PendingVerdict { verdict, note, evidence, commit: finish.commit, at };
            self.save_lease(LeaseRecord { verdict: Some(Box::new(pending)), ..lease })?;
            return Ok(Finished { state: Some(ItemState::Claimed), ..finished });
        }
        let Finish { branch, commit, work, by_token, summary, .. } = finish;
        let mut work = work.filter(|work| kind == EventKind::HandedIn || work.base != work.commit);
        work.iter_mut().for_each(|work| work.resume |= refused.is_some());
        let note = refused.as_ref().map_or(Ok(note), |refused| name_refused(refused).parse().map(Some))?;
        let mut summary = summary.map(|summary| *summary);
        if matches!(kind, EventKind::Done | EventKind::HandedIn) {
            summary.iter_mut().for_each(|summary| summary.output = None);
        }
        let ending = Ending { kind, by: None, note, branch, evidence, commit, work, by_token, summary, refused };
        finished.state = self.end_lease(lease.fence, ending)?;
        Ok(finished)
    }

    /// How a lease ends whose holder gave a verdict, and whose supervisor then died.
    pub(crate) fn stored_ending(&self, lease: &LeaseRecord) -> Result<Option<Ending>> {
        let Some((stored, id)) = lease.verdict.clone().zip(lease.item.as_ref()) else { return Ok(None) };
        let kind = match stored.verdict {
            Verdict::Fail => EventKind::Failed,
            Verdict::Ask => EventKind::Asked,
            _ if lease.has_worktree() || self.item(id)?.is_blocked() => EventKind::Released,
            _ => EventKind::Done,
        };
        Ok(Some(Ending { note: stored.note, evidence: stored.evidence, commit: stored.commit, ..Ending::new(kind) }))
    }

    fn check_not_blocked(&self, id: &ItemId) -> Result<()> {
        let item = self.item(id)?;
        if item.is_blocked() && item.blocked_by.is_empty() {
            return Err(item.waits_for_children());
        }
        let blocked_by = item.blocked_by;
        let Some(first) = blocked_by.first().filter(|_| self.meta.rules >= 2) else { return Ok(()) };
        let hint = format!("Finish that first, or run `harnessctl work edit {id} --remove-after {first}`.");
        Err(Code::Blocked.error(format!("{id} now comes after {first}, which is not done"), hint).with(|details| {
            details.item = Some(id.clone());
            details.blocked_by = blocked_by.iter().cloned().collect();
        }))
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
