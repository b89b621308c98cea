//! What becomes of an item when a lease on it ends, and what may be said of that attempt later.

use harness_proto::board::event::Subject;
use harness_proto::board::landing::SavedWork;
use harness_proto::board::lease::{AmendAttempt, ExcuseAttempt, Hold};
use harness_proto::board::work::{Attempt, ItemState, RunSummary};
use harness_proto::{Agent, Error, EventKind, Fence, ItemId, Result, Scope};

use super::{ATTEMPTS_KEPT, Ending, LeaseRecord};
use crate::Board;
use crate::budget::{Budget, Terms};
use crate::holds::HoldSet;
use crate::items::{ItemRecord, Status, attempts_at};
use crate::table::{Key, Tables};

const MAX_OUTPUT_BYTES: usize = 8 * 1024;

pub(super) fn check_summary(summary: &RunSummary) -> Result<()> {
    Error::at_most(MAX_OUTPUT_BYTES, summary.output.as_ref().map_or(0, |text| text.as_str().len()), "bytes of output")
}

/// `attempt` with the commit and the files of `work`, which was done while holding `held`.
fn with_work(attempt: Attempt, work: &SavedWork, held: &Hold) -> Attempt {
    let held = HoldSet::new(None, held, false);
    let budget = &mut Budget::new(Terms::Full);
    let is_beyond = |file: &&Scope| {
        let hold = Hold { repo: Some(work.queue.repo.clone()), paths: [(*file).clone()].into(), ..Hold::default() };
        !held.lacks(&HoldSet::new(None, &hold, false), budget).is_ok_and(|lacking| lacking.is_none())
    };
    let also_changed = work.files.iter().filter(is_beyond).map(|file| file.path().clone()).collect();
    Attempt { commit: Some(work.commit.clone()), files: work.paths(), also_changed, ..attempt }
}

impl<T: Tables> Board<T> {
    pub(super) fn end_attempt(&mut self, id: &ItemId, lease: &LeaseRecord, ending: Ending) -> Result<ItemState> {
        let mut item = self.item(id)?;
        let failed = matches!(ending.kind, EventKind::Failed | EventKind::Expired | EventKind::Abandoned);
        item.failures = item.failures.saturating_add(failed.into());
        item.status = match ending.kind {
            EventKind::Done => Status::Done,
            EventKind::Cancelled => Status::Cancelled,
            EventKind::Asked => Status::Asking,
            _ if failed && item.failures >= item.max_attempts.get() => Status::Parked,
            _ => Status::Open,
        };
        if ending.kind == EventKind::Done {
            item.commit.clone_from(&ending.commit);
        }
        if let Some(work) = ending.work.clone() {
            self.set_change(&mut item, work, (&lease.holder, lease.fence), &lease.hold, ending.by_token);
        } else if let Some(earlier) = item.change.as_mut().filter(|_| ending.kind == EventKind::Failed) {
            earlier.work.resume = false;
        }
        ending.refused.into_iter().for_each(|refused| self.await_refused(&mut item, &lease.hold, refused));
        ending.summary.iter().try_for_each(|summary| self.add_cost(&mut item, summary.cost_usd))?;
        if ending.kind == EventKind::Lapsed {
            item.attempts -= 1;
        } else {
            let attempt = Attempt {
                holder: self.address_of(&lease.holder),
                fence: lease.fence,
                started_at: lease.granted_at,
                ended_at: self.meta.wall,
                outcome: ending.kind,
                note: ending.note,
                branch: ending.branch.or_else(|| lease.worktree.as_ref()?.branch.clone()),
                receipt: ending.evidence.last().copied(),
                excused: false,
                commit: ending.commit,
                files: Vec::new(),
                also_changed: Vec::new(),
                summary: ending.summary.unwrap_or_default(),
            };
            let attempt = ending.work.iter().fold(attempt, |attempt, work| with_work(attempt, work, &lease.hold));
            self.tables.put(attempts_at(id).number(item.attempts.into()), &attempt)?;
            if let Some(oldest) = item.attempts.checked_sub(ATTEMPTS_KEPT) {
                self.tables.delete(attempts_at(id).number(oldest.into()));
            }
        }
        if ending.kind == EventKind::HandedIn {
            self.admit_change(item)?;
            return Ok(self.item(id)?.state());
        }
        self.save_item(&item)?;
        match item.status {
            Status::Done => self.unblock_dependents(&item)?,
            Status::Parked => self.emit(EventKind::Parked, Subject { item: Some(id.clone()), ..Subject::default() })?,
            _ => {}
        }
        Ok(item.state())
    }

    pub(crate) fn amend_attempt(&mut self, agent: &Agent, amend: AmendAttempt) -> Result<()> {
        amend.work.iter().try_for_each(|work| work.check())?;
        amend.summary.iter().try_for_each(check_summary)?;
        let mut item = self.item(&amend.item)?;
        let Some((key, mut attempt)) = self.own_attempt(agent, &item, amend.fence)? else { return Ok(()) };
        attempt.receipt = attempt.receipt.or(amend.receipt);
        if let Some(summary) = amend.summary.filter(|_| attempt.summary == RunSummary::default()) {
            self.add_cost(&mut item, summary.cost_usd)?;
            attempt.summary = summary;
        }
        if let Some(work) = amend.work.filter(|work| attempt.commit.is_none() && work.base != work.commit) {
            let held = item.hold();
            attempt = with_work(attempt, &work, &held);
            let is_latest = item.change.as_ref().is_none_or(|change| change.fence < amend.fence);
            if is_latest && !item.status.is_queued() && !matches!(item.status, Status::Review | Status::Done) {
                self.set_change(&mut item, work, (agent, amend.fence), &held, amend.by_token);
            }
        }
        if amend.excuse && attempt.outcome == EventKind::Expired && !attempt.excused {
            return self.take_back_failure(item, (key, attempt), "its last attempt ended in an outage");
        }
        self.tables.put(key, &attempt)?;
        self.save_item(&item)
    }

    pub(crate) fn excuse_attempt(&mut self, agent: &Agent, ExcuseAttempt { item, fence }: ExcuseAttempt) -> Result<()> {
        let mut item = self.item(&item)?;
        let found = self.own_attempt(agent, &item, fence)?;
        let Some(failed) = found.filter(|(_, attempt)| attempt.outcome == EventKind::Failed && !attempt.excused) else {
            return Ok(());
        };
        // The attempt went on from earlier work, and its failure says nothing against that.
        item.change.iter_mut().filter(|change| change.fence == fence).for_each(|change| change.work.resume = true);
        self.take_back_failure(item, failed, "a worker was at fault")
    }

    /// The attempt under that fence, if it was the agent's and has ended.
    fn own_attempt(&self, agent: &Agent, item: &ItemRecord, fence: Fence) -> Result<Option<(Key<Attempt>, Attempt)>> {
        Ok(self.find_attempt(item, fence)?.filter(|(_, attempt)| attempt.holder == self.address_of(agent)))
    }

    fn take_back_failure(
        &mut self,
        mut item: ItemRecord,
        (key, attempt): (Key<Attempt>, Attempt),
        why: &str,
    ) -> Result<()> {
        self.tables.put(key, &Attempt { excused: true, ..attempt })?;
        item.failures = item.failures.saturating_sub(1);
        if item.status != Status::Parked || item.failures >= item.max_attempts.get() {
            return self.save_item(&item);
        }
        item.status = Status::Open;
        self.read_dependencies(&mut item)?;
        self.save_item(&item)?;
        self.emit(
            EventKind::Reopened,
            Subject { item: Some(item.id), reason: Some(why.parse()?), ..Subject::default() },
        )
    }
}
