//! Giving waiters their turns, each against the reservations of those ahead of it only.

use std::sync::LazyLock;

use harness_proto::board::command::Reply;
use harness_proto::board::lease::{Acquire, Acquired, Supervisor, Target};
use harness_proto::board::member::{Presence, Roster};
use harness_proto::{Agent, Code, Fence, Result, WaiterId};

use super::{Queue, Waiter, Woken};
use crate::Board;
use crate::budget::{Budget, WRITE_STEPS};
use crate::holds::Thing;
use crate::items::{Filter, ItemRecord, LaneKey, NEWCOMER, lanes_of};
use crate::landing::Queues;
use crate::leases::{LeaseRecord, Leases};
use crate::refusal::Refusal;
use crate::table::Tables;

#[derive(PartialEq)]
enum Try {
    Finished,
    /// It ran out of budget among items that it had to pass over. The next entry goes on from there.
    Unfinished,
}

/// Which items `ask` would take, if it asks for the next.
pub(crate) fn filter_of<'a>(
    roster: &'a Roster,
    queues: &Queues,
    is_paused: bool,
    agent: &Agent,
    ask: &'a Acquire,
) -> Option<Filter<'a>> {
    static ABSENT: LazyLock<Presence> = LazyLock::new(Presence::default);
    let Some(Target::Next { label, any_repo, .. }) = &ask.target else { return None };
    let node = roster.member(agent.node).map_or(&*ABSENT, |member| &member.presence);
    let queue = if let Some(Supervisor::Worktree(queue)) = &ask.supervisor { Some(queue) } else { None };
    Some(Filter {
        clone: queue.and_then(|queue| queue.clone),
        only_urgent: queue.is_some_and(|queue| queues.is_red(queue)),
        is_paused: is_paused && ask.supervisor.is_some(),
        label,
        repo: &ask.hold.repo,
        any_repo: *any_repo && ask.hold.paths.is_empty(),
        node,
    })
}

/// The last place in the queue from which a thing can be had.
pub(crate) fn open_to<'a>(leases: &'a Leases, queue: &'a Queue) -> impl Fn(&Thing) -> WaiterId + use<'a> {
    |thing| match leases.holds.first_holder(thing) {
        Some(_) => WaiterId(0),
        None => queue.reserved.first_holder(thing).unwrap_or(NEWCOMER),
    }
}

impl<T: Tables> Board<T> {
    /// Tries the waiters that may get through now, for as long as the entry's budget lasts.
    pub(crate) fn serve_waiters(&mut self, budget: &mut Budget) -> Result<()> {
        if !self.has_budgets() {
            return self.serve_all_waiters(budget);
        }
        self.queue.is_behind = true;
        while !budget.is_spent() {
            let Some(id) = self.first_with_an_item().into_iter().chain(self.queue.next_woken()).min() else {
                self.queue.is_behind = false;
                break;
            };
            // One waiter's long search for an item must not keep the others from their turns.
            if self.try_waiter(id, budget)? == Try::Unfinished
                && let Some(other) = self.queue.next_woken()
            {
                self.try_waiter(other, budget)?;
            }
        }
        Ok(())
    }

    /// Whether a waiter ahead of `asker` could take this item, and hasn't had its turn yet.
    pub(crate) fn is_owed_to_a_waiter(&self, item: &ItemRecord, asker: WaiterId) -> bool {
        let is_news = |lane: &LaneKey| self.items.ready.news.contains(lane);
        self.queue.has_idle()
            && lanes_of(item).filter(is_news).any(|lane| self.first_idle_for(&lane).is_some_and(|first| first < asker))
    }

    /// Rules 1 try every waiter after any change. A grant frees nothing, so one pass is enough.
    fn serve_all_waiters(&mut self, budget: &mut Budget) -> Result<()> {
        if self.queue.is_changed {
            self.queue.ids().into_iter().try_for_each(|id| self.try_waiter(id, budget).map(drop))?;
        }
        (self.queue.is_changed, self.queue.is_behind) = (false, false);
        self.queue.woken = Woken::default();
        self.items.ready.news.clear();
        Ok(())
    }

    /// The first of the waiters for the next item that there may be one for.
    fn first_with_an_item(&mut self) -> Option<WaiterId> {
        let mut first = None;
        for lane in std::mem::take(&mut self.items.ready.news) {
            // No later waiter can have an item that the first can't.
            let Some(id) = self.first_idle_for(&lane) else { continue };
            if self.items.ready.best_in(&lane, id, open_to(&self.leases, &self.queue)).is_some() {
                first = first.into_iter().chain([id]).min();
                self.items.ready.news.insert(lane);
            }
        }
        first
    }

    fn first_idle_for(&self, (label, place): &LaneKey) -> Option<WaiterId> {
        let admits = |waiter: &&Waiter| {
            let filter = filter_of(&self.roster, &self.queues, self.is_paused(), &waiter.agent, &waiter.ask);
            filter.is_some_and(|filter| filter.admits(place))
        };
        self.queue.idle(label).find(admits).map(|waiter| waiter.id)
    }

    fn try_waiter(&mut self, id: WaiterId, budget: &mut Budget) -> Result<Try> {
        self.queue.clear_woken(id);
        let Some(mut waiter) = self.queue.get(id).filter(|waiter| waiter.answer.is_none()).cloned() else {
            return Ok(Try::Finished);
        };
        budget.count(WRITE_STEPS);
        let answer = match self.plan_lease(&waiter.agent, &waiter.ask, id, budget) {
            Ok(lease) if matches!(waiter.ask.target, Some(Target::Lease { .. })) => Ok(self.save_extension(lease)?),
            Ok(lease) => Ok(self.grant(LeaseRecord { confirmed: false, deadline: waiter.deadline, ..lease }, budget)?),
            Err(Refusal { error, .. }) if error.code == Code::StorageFailed => return Err(error),
            Err(Refusal { error, behind: None }) => Err(error),
            Err(Refusal { error, behind }) => match self.renew_reservation(&mut waiter) {
                Ok(()) => {
                    self.save_waiter(Waiter { behind, ..waiter })?;
                    self.break_deadlock(id)?;
                    return Ok(if error.code == Code::Deferred { Try::Unfinished } else { Try::Finished });
                }
                Err(no_room) => Err(no_room),
            },
        };
        self.answer_waiter(waiter, answer).map(|()| Try::Finished)
    }

    pub(super) fn answer_waiter(&mut self, waiter: Waiter, answer: Result<Fence>) -> Result<()> {
        // A retry of the request must find this, and not queue behind its own lease.
        let reply = answer.clone().and_then(|fence| self.report_lease(fence));
        self.remember(&waiter.agent, &waiter.request, &reply.map(|lease| Reply::Acquired(Acquired::Granted(lease))))?;
        self.save_waiter(Waiter { answer: Some(answer), behind: None, reserves: None, ..waiter })
    }
}
