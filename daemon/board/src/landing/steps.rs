//! What the holder of a queue's turn does to it.

use std::collections::BTreeSet;

use harness_proto::board::event::Subject;
use harness_proto::board::landing::{
    Candidate, CandidateItem, Land, LandStep, LandedItem, MAX_BATCH_CHECKS, MAX_BATCH_ITEMS, QueueState, Trouble,
    TroubleKind, check_reasons,
};
use harness_proto::board::lease::{Hold, LeaseRef};
use harness_proto::ledger::evidence::{Files, Landed, NamedCheck, command_digest};
use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Agent, Code, CommitId, Error, EventKind, Fence, ItemId, Label, Result, Scope, Text};

use super::{landed, queues};
use crate::Board;
use crate::items::{ItemRecord, Status};
use crate::table::Tables;

/// How often the queue may send an item back before that counts as a failure.
const FREE_RETURNS: u32 = 2;

impl<T: Tables> Board<T> {
    pub(crate) fn land(&mut self, agent: &Agent, Land { fence, queue, step }: Land) -> Result<()> {
        let turn = queue.turn()?;
        let lease = self.own_lease(agent, &LeaseRef::Fence(fence))?;
        if lease.shared || !lease.hold.resources.contains(&turn) {
            return Err(Code::NotCovered
                .error(format!("fence {fence} is not the turn to land"), format!("Lock the resource {turn} first.")));
        }
        let state = self.queues.get(&queue);
        match step {
            LandStep::Propose(candidate) => self.propose(state, candidate),
            LandStep::Confirm { commit } => self.confirm(agent, state, &commit),
            LandStep::Withdraw { commit } => self.take_candidate(state, &commit).map(drop),
            LandStep::SendBack { item, fence, note, conflicts } => self.send_back(&item, fence, note, &conflicts),
            LandStep::Review { item, fence, reasons } => self.hold_for_review(&item, fence, reasons),
            LandStep::Report { kind, trouble } => self.report_trouble(state, kind, trouble),
        }
    }

    fn propose(&mut self, state: QueueState, candidate: Candidate) -> Result<()> {
        if let Some(earlier) = &state.candidate {
            let message = format!("commit {:.12} is still to be pushed", earlier.commit);
            return Err(Code::Held.error(message, "Confirm or withdraw that one first."));
        }
        Error::at_most(MAX_BATCH_ITEMS, candidate.items.len(), "items in a landing")?;
        Error::at_most(MAX_BATCH_CHECKS, candidate.checks.len().max(candidate.evidence.len()), "checks of a landing")?;
        if candidate.items.iter().map(|item| &item.id).collect::<BTreeSet<_>>().len() < candidate.items.len() {
            return Err(Error::invalid("a landing names an item twice", "Name each once."));
        }
        let missing = |message| Code::EvidenceMissing.error(message, "Run the checks on the candidate's tree.");
        for CandidateItem { id, fence, .. } in &candidate.items {
            let item = self.queued_item(id, *fence)?;
            if item.is_blocked() {
                return Err(Code::Blocked
                    .error(format!("{id} is blocked"), "Leave it out.")
                    .with(|details| details.item = Some(id.clone())));
            }
            let is_listed = |command: &Vec<String>| candidate.checks.iter().any(|check| check.command == *command);
            if let Some((name, _)) = item.checks.iter().find(|(_, command)| !is_listed(command)) {
                return Err(missing(format!("{id} requires {name}, which the landing leaves out")));
            }
        }
        let files = Files { repo: None, tree: candidate.tree.clone(), files_id: None };
        let runs: Vec<_> = candidate.evidence.iter().filter_map(|signed| self.counted_run(signed, None)).collect();
        for NamedCheck { name, command } in &candidate.checks {
            let command = command_digest(command)?;
            if !runs.iter().any(|run| run.proves(command, &files).is_ok()) {
                return Err(missing(format!("tree {:.12} has no passing run of {name}", candidate.tree)));
            }
        }
        candidate.evidence.iter().try_for_each(|receipt| self.carry(receipt))?;
        self.save_queue(QueueState { candidate: Some(candidate), ..state })
    }

    fn confirm(&mut self, agent: &Agent, state: QueueState, commit: &CommitId) -> Result<()> {
        let queue = state.queue.clone();
        let candidate = self.take_candidate(state, commit)?;
        let checks: Vec<_> = candidate.checks.iter().map(|check| check.name.clone()).collect();
        let evidence: Vec<_> = candidate.evidence.iter().map(SignedReceipt::id).collect();
        for CandidateItem { id, fence, commit } in candidate.items {
            let mut item = self.item(&id)?;
            self.free_files(&item)?;
            item.status = Status::Done;
            item.commit = Some(commit.clone());
            item.landed_in = queue.clone;
            self.conclude_attempt(&item, EventKind::Done, None)?;
            self.save_item(&item)?;

            let files = item.change.as_ref().map(|change| change.work.paths()).unwrap_or_default();
            let subject = Subject {
                item: Some(id.clone()),
                fence: Some(fence),
                holder: self.find_attempt(&item, fence)?.map(|(_, attempt)| attempt.holder),
                repo: Some(queue.repo.clone()),
                paths: files.clone(),
                evidence: evidence.clone(),
                landed: Some(Landed {
                    branch: candidate.branch.clone(),
                    commit: commit.clone(),
                    tip: candidate.commit.clone(),
                    tree: candidate.tree.clone(),
                    checks: checks.clone(),
                }),
                ..Subject::default()
            };
            self.emit(EventKind::Landed, subject.clone())?;
            self.record(EventKind::Done, agent, subject)?;
            let record = LandedItem {
                item: id,
                title: item.title.clone(),
                fence,
                queue: queue.clone(),
                branch: candidate.branch.clone(),
                commit,
                files,
                checks: checks.clone(),
                evidence: evidence.clone(),
                cost_usd: item.cost,
                at: self.meta.wall,
            };
            self.tables.put(landed().number(self.meta.event), &record)?;
            self.unblock_dependents(&item)?;
        }
        // The new tip has passed, and was let through.
        let cured = [TroubleKind::RedBranch, TroubleKind::PushRefused, TroubleKind::BranchCheckedOut];
        cured.into_iter().try_for_each(|kind| self.report_trouble(self.queues.get(&queue), kind, None))
    }

    fn take_candidate(&mut self, mut state: QueueState, commit: &CommitId) -> Result<Candidate> {
        let candidate = state.candidate.take_if(|candidate| candidate.commit == *commit).ok_or_else(|| {
            Code::NotFound.error(format!("{commit:.12} is not this queue's candidate"), "Read the queue again.")
        })?;
        candidate.items.iter().for_each(|item| self.items.unsettle(&item.id));
        self.save_queue(state)?;
        Ok(candidate)
    }

    fn send_back(&mut self, id: &ItemId, fence: Fence, note: Text, conflicts: &BTreeSet<Scope>) -> Result<()> {
        let mut item = self.queued_item(id, fence)?;
        self.free_files(&item)?;
        let mut counts = false;
        if let Some(change) = &mut item.change {
            change.returns = change.returns.saturating_add(1);
            change.work.resume = true;
            counts = change.returns > FREE_RETURNS;
            // Held from the next claim to the landing, they can't be changed under it again by other items.
            let paths = &change.work.files & conflicts;
            let contested = Hold { repo: Some(change.work.queue.repo.clone()), paths, ..Hold::default() };
            item.add_paths(&[&contested]);
        }
        item.failures = item.failures.saturating_add(counts.into());
        let is_parked = counts && item.failures >= item.max_attempts.get();
        item.status = if is_parked { Status::Parked } else { Status::Open };
        self.conclude_attempt(&item, EventKind::Returned, Some(note.clone()))?;
        self.save_item(&item)?;
        let subject = Subject { item: Some(item.id), ..Subject::default() };
        self.emit(EventKind::Returned, Subject { reason: Some(note), ..subject.clone() })?;
        if is_parked { self.emit(EventKind::Parked, subject) } else { Ok(()) }
    }

    fn hold_for_review(&mut self, id: &ItemId, fence: Fence, reasons: Vec<Label>) -> Result<()> {
        check_reasons(&reasons)?;
        let mut item = self.queued_item(id, fence)?;
        self.free_files(&item)?;
        item.status = Status::Review;
        if let Some(change) = &mut item.change {
            change.work.review = reasons;
        }
        self.save_item(&item)?;
        self.emit(EventKind::InReview, Subject { item: Some(item.id), ..Subject::default() })
    }

    fn report_trouble(&mut self, mut state: QueueState, kind: TroubleKind, trouble: Option<Trouble>) -> Result<()> {
        let reason = format!(
            "{kind}{}",
            trouble.iter().map(|trouble| format!(": {:.4000}", trouble.message)).collect::<String>()
        );
        let event = if trouble.is_some() { EventKind::QueueTrouble } else { EventKind::QueueCleared };
        let earlier = match trouble {
            Some(trouble) => state.troubles.insert(kind, trouble),
            None => state.troubles.remove(&kind),
        };
        if earlier.is_some() != state.troubles.contains_key(&kind) {
            let repo = Some(state.queue.repo.clone());
            self.emit(event, Subject { repo, reason: Some(reason.parse()?), ..Subject::default() })?;
            if kind == TroubleKind::RedBranch {
                self.items.unsettle_queue(&state.queue);
                self.queue.mark_changed();
            }
        }
        self.save_queue(state)
    }

    /// The item, if the work of the attempt under `fence` is in a queue and not being pushed.
    fn queued_item(&self, id: &ItemId, fence: Fence) -> Result<ItemRecord> {
        let item = self.item(id)?;
        self.queues.check_not_frozen(id)?;
        if !matches!(item.status, Status::Landing(_)) || item.change.as_ref().is_none_or(|change| change.fence != fence)
        {
            let message = format!("{id} is {}, and the work of fence {fence} is not in the queue", item.state());
            return Err(Code::Closed
                .error(message, "Read the queue again.")
                .with(|details| details.item = Some(id.clone())));
        }
        Ok(item)
    }

    fn save_queue(&mut self, state: QueueState) -> Result<()> {
        self.announce_work();
        let key = queues().raw(&state.queue.digest().0);
        if state.candidate.is_none() && state.troubles.is_empty() {
            self.tables.delete(key);
            self.queues.0.remove(&state.queue);
            return Ok(());
        }
        self.tables.put(key, &state)?;
        self.queues.0.insert(state.queue.clone(), state);
        Ok(())
    }
}
