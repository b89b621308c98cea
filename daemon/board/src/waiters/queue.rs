//! The waiters, indexed by what could let each of them through, so that a write wakes only those that it can affect.

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::board::lease::{Acquire, Hold, Target};
use harness_proto::{Agent, Fence, ItemId, Label, NodeId, Result, SpaceTime, WaiterId};
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::holds::{Conflict, HoldIndex, HoldSet, Undecided};
use crate::items::NEWCOMER;
use crate::refusal::Obstacle;
use crate::requests::RequestKey;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Waiter {
    pub id: WaiterId,
    pub agent: Agent,
    pub request: RequestKey,
    pub ask: Acquire,
    pub deadline: SpaceTime,
    /// The grant or refusal that ended the wait, kept until the deadline for the waiter to read.
    pub answer: Option<Result<Fence>>,
    /// What stopped its last try.
    #[serde(default)]
    pub behind: Option<Obstacle>,
    /// What it reserves, besides any item that it names.
    #[serde(default)]
    pub reserves: Option<Hold>,
}

/// The waiters that are due for another try. This is replicated, since an entry may leave some for the next.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Woken {
    ids: BTreeSet<WaiterId>,
    /// They are tried in a circle from here, so that early ones that keep being woken can't starve the rest.
    from: WaiterId,
}

#[derive(Default)]
pub(crate) struct Queue {
    waiters: BTreeMap<WaiterId, Waiter>,
    deadlines: BTreeSet<(SpaceTime, WaiterId)>,
    by_item: BTreeSet<(ItemId, WaiterId)>,
    /// The waiters that sleep until an obstacle goes, and those that sleep until an item with their label is ready.
    by_obstacle: BTreeSet<(Obstacle, WaiterId)>,
    idle: BTreeSet<(Option<Label>, WaiterId)>,
    pub woken: Woken,
    pub reserved: HoldIndex<WaiterId>,
    /// Something has happened that makes rules 1 try every waiter.
    pub(super) is_changed: bool,
    /// The last entry may have left waiters untried.
    pub(super) is_behind: bool,
}

impl Waiter {
    pub fn item(&self) -> Option<&ItemId> {
        if let Some(Target::Item { id, .. }) = &self.ask.target { Some(id) } else { None }
    }

    pub fn reservation(&self) -> Option<HoldSet> {
        self.reserves.as_ref().map(|hold| HoldSet::new(self.item(), hold, self.ask.shared))
    }

    fn label(&self) -> Option<Label> {
        if let Some(Target::Next { label, .. }) = &self.ask.target { label.clone() } else { None }
    }
}

impl Queue {
    pub(super) fn with(waiters: Vec<Waiter>, woken: Woken) -> Self {
        let mut queue = Self { woken, is_behind: !waiters.is_empty(), ..Self::default() };
        for waiter in waiters {
            if let Some(hold_set) = waiter.reservation() {
                queue.reserved.insert(waiter.id, &waiter.agent, &hold_set);
            }
            queue.insert(waiter);
        }
        queue
    }

    pub(super) fn get(&self, id: WaiterId) -> Option<&Waiter> {
        self.waiters.get(&id)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Waiter> {
        self.waiters.values()
    }

    pub(super) fn count_of(&self, agent: &Agent) -> usize {
        self.waiters.values().filter(|waiter| waiter.agent == *agent).count()
    }

    pub(super) fn len(&self) -> usize {
        self.waiters.len()
    }

    pub(super) fn ids(&self) -> Vec<WaiterId> {
        self.waiters.keys().copied().collect()
    }

    pub fn agent_of(&self, id: WaiterId) -> Option<&Agent> {
        self.waiters.get(&id).map(|waiter| &waiter.agent)
    }

    /// A conflict with a waiter that is ahead of `asker`. It is the nearest one that wants the thing, so that a line
    /// for it wakes one waiter at a time.
    pub fn conflict(
        &self,
        hold_set: &HoldSet,
        asker: WaiterId,
        budget: &mut Budget,
    ) -> Result<Option<Conflict<WaiterId>>, Undecided<WaiterId>> {
        self.reserved.conflict(hold_set, budget, |waiters| waiters.range(..asker).next_back().map(|(id, _)| *id))
    }

    pub(super) fn first_deadline(&self) -> Option<(SpaceTime, WaiterId)> {
        self.deadlines.first().copied()
    }

    pub(super) fn prolong(&mut self, id: WaiterId, deadline: SpaceTime) {
        let Some(waiter) = self.waiters.get_mut(&id) else { return };
        self.deadlines.remove(&(std::mem::replace(&mut waiter.deadline, deadline), id));
        self.deadlines.insert((deadline, id));
    }

    /// The waiters that found no item with this label, in order.
    pub(super) fn idle(&self, label: &Option<Label>) -> impl Iterator<Item = &Waiter> + use<'_> {
        let ids = self.idle.range((label.clone(), WaiterId(0))..=(label.clone(), NEWCOMER));
        ids.filter_map(|(_, id)| self.get(*id))
    }

    pub(super) fn has_idle(&self) -> bool {
        !self.idle.is_empty()
    }

    pub(super) fn next_woken(&self) -> Option<WaiterId> {
        self.woken.ids.range(self.woken.from..).next().or(self.woken.ids.first()).copied()
    }

    /// Notes that a waiter is having the try that it was woken for, or is leaving.
    pub(super) fn clear_woken(&mut self, id: WaiterId) {
        if self.next_woken() == Some(id) {
            self.woken.from = id;
        }
        if self.woken.ids.remove(&id) && self.woken.ids.is_empty() {
            self.woken.from = WaiterId(0);
        }
    }

    pub fn mark_changed(&mut self) {
        self.is_changed = true;
    }

    pub fn wake_behind(&mut self, gone: Obstacle) {
        self.wake(self.by_obstacle.range((gone, WaiterId(0))..=(gone, NEWCOMER)).map(|(_, id)| *id).collect());
    }

    pub fn wake_for_item(&mut self, item: &ItemId) {
        let waiting = self.by_item.range((item.clone(), WaiterId(0))..=(item.clone(), NEWCOMER));
        self.wake(waiting.map(|(_, id)| *id).collect());
    }

    pub fn wake_on_node(&mut self, node: NodeId) {
        self.wake(self.waiters.values().filter(|waiter| waiter.agent.node == node).map(|waiter| waiter.id).collect());
    }

    pub(super) fn wake(&mut self, ids: Vec<WaiterId>) {
        for id in ids {
            let Some(waiter) = self.remove(id) else { continue };
            self.woken.ids.extend(waiter.answer.is_none().then_some(id));
            self.insert(waiter);
        }
    }

    /// Leaves the waiter's reservation to the caller, as [`Self::remove`] does.
    pub(super) fn insert(&mut self, waiter: Waiter) {
        let id = waiter.id;
        self.deadlines.insert((waiter.deadline, id));
        if waiter.answer.is_none() {
            self.by_item.extend(waiter.item().map(|item| (item.clone(), id)));
            match waiter.behind.filter(|_| !self.woken.ids.contains(&id)) {
                Some(Obstacle::NoItem) => drop(self.idle.insert((waiter.label(), id))),
                obstacle => self.by_obstacle.extend(obstacle.map(|obstacle| (obstacle, id))),
            }
        }
        self.waiters.insert(id, waiter);
    }

    pub(super) fn remove(&mut self, id: WaiterId) -> Option<Waiter> {
        let waiter = self.waiters.remove(&id)?;
        self.deadlines.remove(&(waiter.deadline, id));
        self.idle.remove(&(waiter.label(), id));
        if let Some(item) = waiter.item() {
            self.by_item.remove(&(item.clone(), id));
        }
        if let Some(obstacle) = waiter.behind {
            self.by_obstacle.remove(&(obstacle, id));
        }
        Some(waiter)
    }
}
