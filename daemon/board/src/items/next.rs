//! Choosing the item for a claim that names none.

use std::sync::LazyLock;

use harness_proto::board::lease::{Acquire, Target};
use harness_proto::board::member::{Presence, Roster};
use harness_proto::{Agent, Code, WaiterId};

use super::ready::Filter;
use super::{ItemRecord, NEWCOMER};
use crate::Board;
use crate::acquire::Refusal;
use crate::budget::{Budget, WRITE_STEPS, deferred};
use crate::holds::{HoldSet, Part, Thing, Undecided};
use crate::leases::Leases;
use crate::table::Tables;
use crate::waiters::{Obstacle, Queue};

/// Which items `ask` would take, if it asks for the next.
pub(crate) fn filter_of<'a>(roster: &'a Roster, agent: &Agent, ask: &'a Acquire) -> Option<Filter<'a>> {
    static ABSENT: LazyLock<Presence> = LazyLock::new(Presence::default);
    let Some(Target::Next { label, any_repo }) = &ask.target else { return None };
    let node = roster.member(agent.node).map_or(&*ABSENT, |member| &member.presence);
    Some(Filter { label, repo: &ask.hold.repo, any_repo: *any_repo && ask.hold.paths.is_empty(), node })
}

/// The last place in the queue from which a thing can be had.
pub(crate) fn open_to<'a>(leases: &'a Leases, queue: &'a Queue) -> impl Fn(&Thing) -> WaiterId + use<'a> {
    |thing| match leases.holds.first_holder(thing) {
        Some(_) => WaiterId(0),
        None => queue.reserved.first_holder(thing).unwrap_or(NEWCOMER),
    }
}

impl<T: Tables> Board<T> {
    /// The best ready item that is free for `asker`. Each item that is passed over is set aside, so a claim that runs
    /// out of budget gets further when it comes again.
    pub(crate) fn next_item(
        &mut self,
        agent: &Agent,
        (ask, asker): (&Acquire, WaiterId),
        budget: &mut Budget,
    ) -> Result<ItemRecord, Refusal> {
        let label = filter_of(&self.roster, agent, ask).and_then(|filter| filter.label.clone());
        let mut has_set_aside = false;
        loop {
            let filter = filter_of(&self.roster, agent, ask);
            let best =
                filter.and_then(|filter| self.items.ready.best(&filter, asker, open_to(&self.leases, &self.queue)));
            let Some(item) = best.and_then(|rank| self.items.with_rank(rank)).cloned() else {
                let labelled = label.map(|label| format!(" with the label {label}")).unwrap_or_default();
                let error = Code::NothingReady.error(
                    format!("no item{labelled} is ready here"),
                    "Add --wait, or see `harnessctl work list` for what is blocked or held.",
                );
                return Err(Refusal { error, behind: Some(Obstacle::NoItem) });
            };
            if budget.is_limited() && ((has_set_aside && budget.is_spent()) || self.is_owed_to_a_waiter(&item, asker)) {
                break;
            }
            budget.count(WRITE_STEPS + 8 * self.items.ready.lane_count(&label) as u64);
            match self.in_the_way(&HoldSet::new(Some(&item.id), &item.hold(), false), asker, budget) {
                Ok(None) => return Ok(item),
                Err(_) if budget.is_quick() => break,
                // An item that is too costly to compare is passed over too, or it would stop every claim.
                Ok(Some(part)) | Err(part) => self.set_aside(&item, part)?,
            }
            has_set_aside = true;
        }
        self.items.ready.announce(&label);
        Err(Refusal { error: deferred(), behind: Some(Obstacle::NoItem) })
    }

    /// What is held or reserved that overlaps `hold_set`. An error is where the search ran over its budget.
    fn in_the_way(&self, hold_set: &HoldSet, asker: WaiterId, budget: &mut Budget) -> Result<Option<Part>, Part> {
        if let Some(held) = self.leases.conflict(hold_set, None, budget).map_err(|Undecided(suspect)| suspect.part)? {
            return Ok(Some(held.part));
        }
        let reserved = self.queue.conflict(hold_set, asker, budget).map_err(|Undecided(suspect)| suspect.part)?;
        Ok(reserved.map(|reserved| reserved.part))
    }
}
