//! Leases that wait for each other. The youngest of a cycle is refused at once, so that the others can go on.

use std::collections::BTreeMap;

use harness_proto::board::lease::Target;
use harness_proto::{Code, Fence, Result, WaiterId};

use super::Waiter;
use crate::Board;
use crate::refusal::Obstacle;
use crate::table::Tables;

/// A lease that can't go on until another has ended.
#[derive(Clone, Copy)]
struct Wait {
    waiter: WaiterId,
    stalled: Fence,
    behind: Fence,
}

impl<T: Tables> Board<T> {
    /// Call this whenever a waiter has met a new obstacle, which is the only way for a cycle to close.
    pub(super) fn break_deadlock(&mut self, id: WaiterId) -> Result<()> {
        let cycle = self.queue.get(id).and_then(|waiter| self.cycle_through(self.wait_of(waiter)?));
        let Some(youngest) = cycle.into_iter().flatten().max_by_key(|wait| wait.stalled) else { return Ok(()) };
        let Some(waiter) = self.queue.get(youngest.waiter).cloned() else { return Ok(()) };
        let other = self.lease(youngest.behind)?;
        let message = format!(
            "{} holds this under fence {}, and is waiting in turn for what fence {} holds",
            self.address_of(&other.holder),
            other.fence,
            youngest.stalled
        );
        let hint = "Give your lease back, and take all that you need at once. Under a worker, exit: the item runs again with both.";
        let refusal = self.with_holder_details(other, Code::Deadlock.error(message, hint));
        self.queue.clear_woken(youngest.waiter);
        self.answer_waiter(waiter, Err(refusal))
    }

    fn wait_of(&self, waiter: &Waiter) -> Option<Wait> {
        let Some(Obstacle::Lease(behind)) = waiter.behind else { return None };
        let stalled = match waiter.ask.target {
            Some(Target::Lease { fence }) => fence,
            // Other names are shared by processes that don't wait for each other.
            _ => self.attempt_of(&waiter.agent)?,
        };
        Some(Wait { waiter: waiter.id, stalled, behind })
    }

    fn cycle_through(&self, first: Wait) -> Option<Vec<Wait>> {
        let mut unvisited = BTreeMap::<Fence, Vec<Wait>>::new();
        for wait in self.queue.iter().filter_map(|waiter| self.wait_of(waiter)) {
            unvisited.entry(wait.stalled).or_default().push(wait);
        }
        let mut path = vec![first];
        while let Some(&Wait { behind, .. }) = path.last() {
            if behind == first.stalled {
                return Some(path);
            }
            match unvisited.get_mut(&behind).and_then(Vec::pop) {
                Some(next) => path.push(next),
                None => drop(path.pop()),
            }
        }
        None
    }
}
