//! Saved work between its attempt and the target branch.

mod query;
mod review;
mod steps;

use std::collections::BTreeMap;

use harness_proto::board::event::Subject;
use harness_proto::board::landing::{Change, LandedItem, QueueId, QueueState, SavedWork, TroubleKind};
use harness_proto::board::lease::Hold;
use harness_proto::board::member::Role;
use harness_proto::board::work::{Attempt, Priority};
use harness_proto::{Agent, Code, EventKind, Fence, ItemId, Result, Span};

use crate::Board;
use crate::budget::{Budget, Terms};
use crate::holds::{HoldSet, Undecided};
use crate::items::{ItemRecord, Status, attempts_at};
use crate::leases::{ATTEMPTS_KEPT, Ending, LeaseRecord};
use crate::table::{Key, Lookup, Tables};

/// The name under which a queued item holds its files.
const HOLDER: &str = "landing";
/// Such a lease needs no renewal.
const FOREVER: Span = Span::days(36_500);

#[derive(Default)]
pub(crate) struct Queues(BTreeMap<QueueId, QueueState>);

fn queues() -> Key<QueueState> {
    Key::table("queue")
}

/// By the cursor of each landing's event.
fn landed() -> Key<LandedItem> {
    Key::table("landed")
}

impl Queues {
    pub fn load(tables: &impl Lookup) -> Result<Self> {
        let all = tables.list(queues().all(), usize::MAX)?;
        Ok(Self(all.into_iter().map(|state| (state.queue.clone(), state)).collect()))
    }

    pub fn is_red(&self, queue: &QueueId) -> bool {
        self.0.get(queue).is_some_and(QueueState::is_red)
    }

    /// Whether the queue can land such an item with no person's help.
    pub fn lets_through(&self, queue: &QueueId, is_urgent: bool) -> bool {
        let mut troubles = self.0.get(queue).into_iter().flat_map(|state| state.troubles.keys());
        troubles.all(|kind| *kind == TroubleKind::PullRequest || (*kind == TroubleKind::RedBranch && is_urgent))
    }

    fn get(&self, queue: &QueueId) -> QueueState {
        self.0.get(queue).cloned().unwrap_or_else(|| QueueState::new(queue.clone()))
    }

    pub fn is_in_candidate(&self, id: &ItemId) -> bool {
        self.0
            .values()
            .flat_map(|state| &state.candidate)
            .flat_map(|candidate| &candidate.items)
            .any(|item| item.id == *id)
    }

    /// Refuses to change an item while a push of its work may be under way.
    pub fn check_not_frozen(&self, id: &ItemId) -> Result<()> {
        if self.is_in_candidate(id) {
            let hint = "Try again once it has landed. If no worker is running, `harnessctl worker --land-only --drain` settles it.";
            return Err(Code::Held
                .error(format!("{id} is being pushed to the target branch"), hint)
                .with(|details| details.item = Some(id.clone())));
        }
        Ok(())
    }
}

impl<T: Tables> Board<T> {
    /// Makes `work` the item's latest.
    pub(crate) fn set_change(
        &self,
        item: &mut ItemRecord,
        work: SavedWork,
        (agent, fence): (&Agent, Fence),
        held: &Hold,
        by_token: bool,
    ) {
        let earlier = item.change.take();
        let is_peer = self.roster.member(agent.node).is_some_and(|member| member.role == Role::Peer);
        item.change = Some(Box::new(Change {
            held: held.paths.iter().filter(|_| held.repo.as_ref() == Some(&work.queue.repo)).cloned().collect(),
            work,
            fence,
            node: agent.node,
            is_untrusted: by_token || !is_peer,
            returns: earlier.as_ref().map_or(0, |earlier| earlier.returns),
            approved: earlier.and_then(|earlier| earlier.approved),
        }));
    }

    /// Moves work that has just been handed in, or approved, to review or towards its queue.
    pub(crate) fn admit_change(&mut self, mut item: ItemRecord) -> Result<()> {
        let Some(change) = &item.change else { return Ok(()) };
        let is_approved = change
            .approved
            .as_ref()
            .is_some_and(|approval| (&approval.base, &approval.commit) == (&change.work.base, &change.work.commit));
        if is_approved || (change.work.review.is_empty() && !change.is_untrusted) {
            return self.enqueue_change(item);
        }
        item.status = Status::Review;
        self.save_item(&item)?;
        self.emit(EventKind::InReview, Subject { item: Some(item.id), ..Subject::default() })
    }

    /// Looks again at the queued items that something has changed for. Every entry ends with none left.
    pub(crate) fn settle_queues(&mut self) -> Result<()> {
        self.settle_parents()?;
        while let Some(item) = self.items.next_unsettled() {
            if item.behind.is_some() {
                self.look_behind(item)?;
            } else if item.status.is_queued() && !self.queues.is_in_candidate(&item.id) {
                let was_waiting = !matches!(item.status, Status::Landing(_));
                let id = item.id.clone();
                self.enqueue_change(item)?;
                if was_waiting && matches!(self.item(&id)?.status, Status::Landing(_)) {
                    self.emit(EventKind::Queued, Subject { item: Some(id), ..Subject::default() })?;
                }
            }
        }
        Ok(())
    }

    /// An item holds its files only while it can land, or one that is stuck would stall the others.
    fn enqueue_change(&mut self, mut item: ItemRecord) -> Result<()> {
        let Some(change) = item.change.clone() else { return Ok(()) };
        let is_behind_red = self.queues.is_red(&change.work.queue) && item.priority != Priority::URGENT;
        let can_land = !item.is_blocked() && !is_behind_red;
        if can_land && matches!(item.status, Status::Landing(Some(fence)) if self.leases.get(fence).is_some()) {
            return Ok(());
        }
        self.free_files(&item)?;
        let hold_of = |paths| Hold { repo: Some(change.work.queue.repo.clone()), paths, ..Hold::default() };
        let files = hold_of(change.work.files.clone());
        let all = hold_of(&change.work.files | &change.held);
        item.status = match self.holder_in_the_way(&files) {
            _ if !can_land || all.is_empty() => Status::Landing(None),
            Some(fence) => Status::Waiting(fence),
            None => {
                let hold = if self.holder_in_the_way(&all).is_none() { all } else { files };
                let holder = Agent { node: change.node, name: HOLDER.parse()? };
                let lease = LeaseRecord {
                    queued: Some(item.id.clone()),
                    ..self.new_lease(&holder, None, hold, false, FOREVER)
                };
                Status::Landing(Some(self.begin_lease(lease)?))
            }
        };
        self.save_item(&item)
    }

    pub(crate) fn holder_in_the_way(&self, hold: &Hold) -> Option<Fence> {
        let found = self.leases.conflict(&HoldSet::new(None, hold, false), None, &mut Budget::new(Terms::Full));
        // A search that runs over its budget proves nothing free.
        found.unwrap_or_else(|Undecided(suspect)| Some(suspect)).map(|conflict| conflict.with)
    }

    /// Ends the lease under which a queued item holds its files.
    pub(crate) fn free_files(&mut self, item: &ItemRecord) -> Result<()> {
        match item.status {
            Status::Landing(Some(fence)) if self.leases.get(fence).is_some() => {
                self.end_lease(fence, Ending::new(EventKind::Released)).map(drop)
            }
            _ => Ok(()),
        }
    }

    /// The item's attempt under `fence`, if it is still kept.
    pub(crate) fn find_attempt(&self, item: &ItemRecord, fence: Fence) -> Result<Option<(Key<Attempt>, Attempt)>> {
        for number in (1..=item.attempts).rev().take(ATTEMPTS_KEPT as usize + 1) {
            let key = attempts_at(&item.id).number(number.into());
            if let Some(attempt) = self.tables.get(&key)?.filter(|attempt| attempt.fence == fence) {
                return Ok(Some((key, attempt)));
            }
        }
        Ok(None)
    }

    /// Records what became of the attempt whose work the item has.
    fn conclude_attempt(
        &mut self,
        item: &ItemRecord,
        outcome: EventKind,
        note: Option<harness_proto::Text>,
    ) -> Result<()> {
        let Some(change) = &item.change else { return Ok(()) };
        let Some((key, attempt)) = self.find_attempt(item, change.fence)? else { return Ok(()) };
        self.tables.put(key, &Attempt { outcome, note: note.or(attempt.note.clone()), ..attempt })
    }
}
