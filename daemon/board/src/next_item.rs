//! Choosing the item for a claim that names none.

use harness_proto::board::lease::{Acquire, Target};
use harness_proto::{Agent, Code, ItemId, WaiterId};

use crate::Board;
use crate::budget::{Budget, SEEK_STEPS, WRITE_STEPS, deferred};
use crate::holds::{HoldSet, Part, Undecided};
use crate::items::ItemRecord;
use crate::refusal::{Obstacle, Refusal};
use crate::table::Tables;
use crate::waiters::{filter_of, open_to};

impl<T: Tables> Board<T> {
    /// The best ready item that is free for `asker`. Each item that is passed over is set aside, so a claim that runs
    /// out of budget gets further when it comes again.
    pub(crate) fn next_item(
        &mut self,
        agent: &Agent,
        (ask, asker): (&Acquire, WaiterId),
        budget: &mut Budget,
    ) -> Result<ItemRecord, Refusal> {
        if let Some(pause) = self.meta.paused.as_ref().filter(|_| ask.supervisor.is_some()) {
            let error =
                Code::NothingReady.error(format!("{} has paused the space", pause.by), "Run `harnessctl resume`.");
            return Err(Refusal { error, behind: Some(Obstacle::NoItem) });
        }
        let mut skipped = Vec::new();
        let found = self.search(agent, (ask, asker), &mut skipped, budget);
        skipped.iter().for_each(|id| self.items.set_hidden(id, false));
        found
    }

    fn search(
        &mut self,
        agent: &Agent,
        (ask, asker): (&Acquire, WaiterId),
        skipped: &mut Vec<ItemId>,
        budget: &mut Budget,
    ) -> Result<ItemRecord, Refusal> {
        let label = filter_of(&self.roster, &self.queues, false, agent, ask).and_then(|filter| filter.label.clone());
        let mut has_set_aside = false;
        loop {
            let filter = filter_of(&self.roster, &self.queues, false, agent, ask);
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
            if matches!(&ask.target, Some(Target::Next { skip, .. }) if skip.contains(&item.id)) {
                budget.count(4 * SEEK_STEPS);
                self.items.set_hidden(&item.id, true);
                skipped.push(item.id);
                continue;
            }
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
