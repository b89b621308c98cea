//! Waiters, served first come, first served.
//!
//! A waiter reserves what it asked for against later requests. It expires unless its node renews it,
//! and a lease granted to it expires at the same time unless the waiter confirms by renewing the lease.

mod deadlock;
mod queue;
mod serve;

use harness_proto::api::Turn;
use harness_proto::board::lease::{Acquire, Hold, Target, WAITER_TTL};
use harness_proto::{Agent, Code, Error, EventKind, NodeId, Result, SpaceTime, WaiterId};

use self::queue::Waiter;
pub(crate) use self::queue::{Queue, Woken};
pub(crate) use self::serve::{filter_of, open_to};
use crate::leases::Ending;
use crate::refusal::Obstacle;
use crate::requests::RequestKey;
use crate::table::{Key, Tables};
use crate::{Board, Topic};

const MAX_WAITERS: usize = 1024;
/// The most that one agent has once half the places are taken, so that it leaves the rest to others.
const FAIR_SHARE: usize = 16;

fn waiters() -> Key<Waiter> {
    Key::table("waiter")
}

/// The deadline that a waiter's node last gave it. It is kept apart from the waiter's own record, which may be large.
fn renewals() -> Key<(WaiterId, SpaceTime)> {
    Key::table("waiter-renewal")
}

impl<T: Tables> Board<T> {
    /// Where a waiter stands, or `None` if this replica has never seen it. An error is the refusal that ended its wait.
    pub fn turn_of(&self, agent: &Agent, id: WaiterId) -> Option<Result<Turn>> {
        (id <= self.meta.waiter).then(|| match self.queue.get(id) {
            None => Ok(Turn::Lapsed),
            Some(waiter) if waiter.agent != *agent => Err(not_yours()),
            Some(waiter) => waiter.answer.clone().map_or(Ok(Turn::Waiting), |answer| answer.map(Turn::Offered)),
        })
    }

    /// When the queue next needs an entry.
    pub(crate) fn queue_deadline(&self) -> Option<SpaceTime> {
        if self.queue.is_behind {
            Some(self.meta.now)
        } else {
            self.queue.first_deadline().map(|(deadline, _)| deadline)
        }
    }

    pub(crate) fn load_queue(&mut self) -> Result<()> {
        let mut all = self.tables.list(waiters().all(), MAX_WAITERS)?;
        if !self.has_budgets() {
            // Records from 0.1.0 don't say what they reserve.
            all.iter_mut().for_each(|waiter| waiter.reserves = self.hold_to_reserve(waiter));
        }
        self.queue = Queue::with(all, self.meta.woken.clone());
        for (id, deadline) in self.tables.list(renewals().all(), MAX_WAITERS)? {
            self.queue.prolong(id, deadline);
        }
        Ok(())
    }

    /// Forgets why each waiter waits, and wakes them all.
    pub(crate) fn restart_waiters(&mut self) -> Result<()> {
        self.queue.woken = Woken::default();
        for id in self.queue.ids() {
            let Some(waiter) = self.queue.get(id).cloned() else { continue };
            self.save_waiter(Waiter { behind: None, reserves: self.hold_to_reserve(&waiter), ..waiter })?;
        }
        self.queue.wake(self.queue.ids());
        Ok(())
    }

    pub(crate) fn enqueue(
        &mut self,
        agent: &Agent,
        request: &RequestKey,
        ask: Acquire,
        behind: Obstacle,
    ) -> Result<WaiterId> {
        if self.queue.len() >= MAX_WAITERS {
            return Err(Code::Overloaded
                .error(format!("{MAX_WAITERS} requests are already waiting in this space"), "Try again later."));
        }
        if self.has_budgets() && self.queue.len() >= MAX_WAITERS / 2 && self.queue.count_of(agent) >= FAIR_SHARE {
            let message = format!("the space's queue is half full, and this agent has {FAIR_SHARE} places or more");
            return Err(Code::Overloaded.error(message, "Wait for fewer things at once."));
        }
        let id = WaiterId(self.meta.waiter.0 + 1);
        let mut waiter = Waiter {
            id,
            agent: agent.clone(),
            request: request.clone(),
            ask,
            deadline: self.meta.now + WAITER_TTL,
            answer: None,
            behind: Some(behind),
            reserves: None,
        };
        self.renew_reservation(&mut waiter)?;
        self.meta.waiter = id;
        self.save_waiter(waiter)?;
        self.break_deadlock(id)?;
        Ok(id)
    }

    pub(crate) fn renew_waiter(&mut self, node: NodeId, id: WaiterId) -> Result<()> {
        if !self.queue.get(id).is_some_and(|waiter| waiter.agent.node == node && waiter.answer.is_none()) {
            return Ok(());
        }
        let deadline = self.meta.now + WAITER_TTL;
        self.queue.prolong(id, deadline);
        self.tables.put(renewals().number(id.0), &(id, deadline))
    }

    pub(crate) fn withdraw(&mut self, agent: &Agent, id: WaiterId) -> Result<()> {
        let Some(waiter) = self.queue.get(id) else { return Ok(()) };
        if waiter.agent != *agent {
            return Err(not_yours());
        }
        if let Some(Ok(fence)) = waiter.answer
            && self.leases.get(fence).is_some_and(|lease| !lease.confirmed)
        {
            self.end_lease(fence, Ending::new(EventKind::Lapsed))?;
        }
        self.remove_waiter(id);
        Ok(())
    }

    pub(crate) fn expire_waiters(&mut self) {
        while let Some((deadline, id)) = self.queue.first_deadline()
            && deadline <= self.meta.now
        {
            self.remove_waiter(id);
        }
    }

    pub(crate) fn drop_waiters(&mut self) {
        self.queue.ids().into_iter().for_each(|id| self.remove_waiter(id));
    }

    /// Brings `waiter.reserves` up to date with its item, unless there is no room for that.
    fn renew_reservation(&self, waiter: &mut Waiter) -> Result<()> {
        let before = std::mem::take(&mut waiter.reserves);
        waiter.reserves = self.hold_to_reserve(waiter);
        if self.has_budgets() && waiter.reserves != before {
            waiter
                .reservation()
                .iter()
                .try_for_each(|hold_set| self.queue.reserved.check_room(&waiter.agent, hold_set))?;
        }
        Ok(())
    }

    /// A waiter for the next item, or for a blocked one, holds up nobody: its turn may never come.
    fn hold_to_reserve(&self, waiter: &Waiter) -> Option<Hold> {
        if waiter.answer.is_some() || matches!(waiter.ask.target, Some(Target::Next { .. })) {
            return None;
        }
        self.resolve_target(&waiter.ask).ok().map(|(_, hold)| hold)
    }

    fn save_waiter(&mut self, waiter: Waiter) -> Result<()> {
        self.tables.put(waiters().number(waiter.id.0), &waiter)?;
        let old = self.queue.remove(waiter.id);
        if old.as_ref().and_then(|old| old.reserves.as_ref()) != waiter.reserves.as_ref() {
            old.iter().for_each(|old| self.unreserve(old));
            if let Some(hold_set) = waiter.reservation() {
                self.queue.reserved.insert(waiter.id, &waiter.agent, &hold_set);
            }
        }
        self.topics.extend(waiter.answer.is_some().then_some(Topic::Waiter(waiter.id)));
        self.queue.insert(waiter);
        Ok(())
    }

    fn remove_waiter(&mut self, id: WaiterId) {
        let Some(waiter) = self.queue.remove(id) else { return };
        self.tables.delete(waiters().number(id.0));
        self.tables.delete(renewals().number(id.0));
        self.queue.clear_woken(id);
        self.queue.mark_changed();
        self.topics.insert(Topic::Waiter(id));
        self.unreserve(&waiter);
    }

    fn unreserve(&mut self, waiter: &Waiter) {
        let Some(hold_set) = waiter.reservation() else { return };
        self.queue.reserved.remove(waiter.id, &waiter.agent, &hold_set);
        self.queue.wake_behind(Obstacle::Waiter(waiter.id));
        self.reopen_ready(&hold_set);
    }
}

fn not_yours() -> Error {
    Code::NotHolder.error("that place in the queue is another agent's", "Use the agent that asked to wait.")
}
