//! Waiters, served first come, first served.
//!
//! A waiter reserves what it asked for against later requests. It expires unless its node renews it,
//! and a lease granted to it expires at the same time unless the waiter confirms by renewing the lease.

use std::collections::BTreeMap;

use harness_proto::api::Turn;
use harness_proto::board::command::Reply;
use harness_proto::board::lease::{Acquire, Acquired, Target, WAITER_TTL};
use harness_proto::{Agent, Code, Error, EventKind, Fence, NodeId, Result, SpaceTime, WaiterId};
use serde::{Deserialize, Serialize};

use crate::Board;
use crate::acquire::is_worth_waiting;
use crate::hold_index::{HoldIndex, HoldSet};
use crate::leases::{Ending, LeaseRecord};
use crate::requests::RequestKey;
use crate::table::{Key, Lookup, Tables};

const MAX_WAITERS: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
struct Waiter {
    id: WaiterId,
    agent: Agent,
    request: RequestKey,
    ask: Acquire,
    deadline: SpaceTime,
    /// The grant or refusal that ended the wait, kept until the deadline for the waiter to read.
    answer: Option<Result<Fence>>,
}

#[derive(Default)]
pub(crate) struct Queue {
    waiters: BTreeMap<WaiterId, Waiter>,
    pub reserved: HoldIndex<WaiterId>,
    /// Something happened that may let a waiter through.
    is_changed: bool,
}

fn waiters() -> Key<Waiter> {
    Key::table("waiter")
}

impl Queue {
    pub fn load(tables: &impl Lookup) -> Result<Self> {
        let waiters =
            tables.list(waiters().all(), MAX_WAITERS)?.into_iter().map(|waiter| (waiter.id, waiter)).collect();
        Ok(Self { waiters, ..Self::default() })
    }

    pub fn mark_changed(&mut self) {
        self.is_changed = true;
    }

    pub fn agent_of(&self, id: WaiterId) -> Option<&Agent> {
        self.waiters.get(&id).map(|waiter| &waiter.agent)
    }

    pub fn next_deadline(&self) -> Option<SpaceTime> {
        self.waiters.values().map(|waiter| waiter.deadline).min()
    }

    fn still_waiting(&self) -> Vec<Waiter> {
        self.waiters.values().filter(|waiter| waiter.answer.is_none()).cloned().collect()
    }
}

impl<T: Tables> Board<T> {
    /// Where a waiter stands. An error is the refusal that ended its wait.
    pub fn turn_of(&self, agent: &Agent, id: WaiterId) -> Result<Turn> {
        match self.queue.waiters.get(&id) {
            // This replica hasn't applied the entry that queued it yet.
            None if id > self.meta.waiter => Ok(Turn::Waiting),
            None => Ok(Turn::Lapsed),
            Some(waiter) if waiter.agent != *agent => Err(not_yours()),
            Some(waiter) => waiter.answer.clone().map_or(Ok(Turn::Waiting), |answer| answer.map(Turn::Offered)),
        }
    }

    pub(crate) fn enqueue(&mut self, agent: &Agent, request: &RequestKey, ask: Acquire) -> Result<WaiterId> {
        if self.queue.waiters.len() >= MAX_WAITERS {
            return Err(Code::Overloaded
                .error(format!("{MAX_WAITERS} requests are already waiting in this space"), "Try again later."));
        }
        self.meta.waiter.0 += 1;
        let deadline = self.meta.now + WAITER_TTL;
        let waiter = Waiter {
            id: self.meta.waiter,
            agent: agent.clone(),
            request: request.clone(),
            ask,
            deadline,
            answer: None,
        };
        self.reserve(&waiter);
        self.save_waiter(waiter)?;
        Ok(self.meta.waiter)
    }

    pub(crate) fn renew_waiter(&mut self, node: NodeId, id: WaiterId) -> Result<()> {
        match self.queue.waiters.get(&id).filter(|waiter| waiter.agent.node == node && waiter.answer.is_none()) {
            Some(waiter) => self.save_waiter(Waiter { deadline: self.meta.now + WAITER_TTL, ..waiter.clone() }),
            None => Ok(()),
        }
    }

    pub(crate) fn withdraw(&mut self, agent: &Agent, id: WaiterId) -> Result<()> {
        let Some(waiter) = self.queue.waiters.get(&id) else { return Ok(()) };
        if waiter.agent != *agent {
            return Err(not_yours());
        }
        if let Some(Ok(fence)) = waiter.answer
            && self.leases.get(fence).is_some_and(|lease| !lease.confirmed)
        {
            self.end_lease(fence, Ending::new(EventKind::Lapsed))?;
        }
        self.remove_waiters(|waiter| waiter.id == id);
        Ok(())
    }

    pub(crate) fn expire_waiters(&mut self) {
        let now = self.meta.now;
        self.remove_waiters(|waiter| waiter.deadline <= now);
    }

    pub(crate) fn drop_waiters(&mut self) {
        self.remove_waiters(|_| true);
        self.queue.reserved = HoldIndex::default();
    }

    /// Gives each waiter its turn, against the reservations of those ahead of it only.
    pub(crate) fn serve_waiters(&mut self) -> Result<()> {
        if !self.queue.is_changed {
            return Ok(());
        }
        self.queue.reserved = HoldIndex::default();
        for waiter in self.queue.still_waiting() {
            let answer = match self.plan_lease(&waiter.agent, &waiter.ask) {
                Ok(lease) => Ok(self.grant(LeaseRecord { confirmed: false, deadline: waiter.deadline, ..lease })?),
                Err(failure) if failure.code == Code::StorageFailed => return Err(failure),
                Err(refusal) if is_worth_waiting(&refusal) => {
                    self.reserve(&waiter);
                    continue;
                }
                Err(refusal) => Err(refusal),
            };
            // A retry of the request must find this, and not queue behind its own lease.
            let reply = answer
                .clone()
                .and_then(|fence| self.report_lease(fence))
                .map(|lease| Reply::Acquired(Acquired::Granted(lease)));
            self.remember(&waiter.agent, &waiter.request, &reply)?;
            self.save_waiter(Waiter { answer: Some(answer), ..waiter })?;
        }
        // A grant frees nothing, so one pass is enough.
        self.queue.is_changed = false;
        Ok(())
    }

    pub(crate) fn reserve_for_waiters(&mut self) {
        for waiter in self.queue.still_waiting() {
            self.reserve(&waiter);
        }
    }

    /// A waiter for the next item, or for a blocked one, holds up nobody: its turn may never come.
    fn reserve(&mut self, waiter: &Waiter) {
        if !matches!(waiter.ask.target, Some(Target::Next { .. }))
            && let Ok((item, hold)) = self.resolve_target(&waiter.ask)
        {
            self.queue.reserved.insert(waiter.id, HoldSet::new(item.as_ref(), &hold, waiter.ask.shared));
        }
    }

    fn save_waiter(&mut self, waiter: Waiter) -> Result<()> {
        self.tables.put(waiters().number(waiter.id.0), &waiter)?;
        self.queue.waiters.insert(waiter.id, waiter);
        Ok(())
    }

    fn remove_waiters(&mut self, matches: impl Fn(&Waiter) -> bool) {
        for (id, _) in self.queue.waiters.extract_if(.., |_, waiter| matches(waiter)) {
            self.tables.delete(waiters().number(id.0));
            self.queue.is_changed = true;
        }
    }
}

fn not_yours() -> Error {
    Code::NotHolder.error("that place in the queue is another agent's", "Use the agent that asked to wait.")
}
