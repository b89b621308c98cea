//! Parents and their children.
//!
//! A child waits for whatever its ancestors come after. A parent waits for its children, and is done when they are.
//! Saving a child only notes what has changed for its parent, since the caller may hold a copy of that.

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::board::backlog::{ChildProgress, MAX_DEPTH};
use harness_proto::board::event::Subject;
use harness_proto::{Code, Digest, Error, EventKind, ItemId, Result};
use serde::{Deserialize, Serialize};

use super::{ItemRecord, Status, closed_item};
use crate::Board;
use crate::table::Tables;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Children {
    pub open: u32,
    pub done: u32,
    /// An import has more of them to add.
    pub incomplete: bool,
    /// A person reopened the parent, or an import parked it, and none of them has been open since. So they don't close it.
    pub overruled: bool,
    /// It was they that closed it, so one that opens reopens it.
    pub closed_it: bool,
}

/// What parents must be told before an entry ends.
#[derive(Default)]
pub(super) struct News {
    counts: BTreeMap<ItemId, Count>,
    may_be_done: BTreeSet<ItemId>,
}

/// A change in how many of a parent's children are open, and how many done.
#[derive(Default)]
struct Count {
    open: i32,
    done: i32,
    landed_in: Option<Digest>,
}

impl Children {
    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    pub fn progress(self) -> Option<ChildProgress> {
        let total = self.open + self.done;
        (total > 0 || self.incomplete).then_some(ChildProgress { done: self.done, total, incomplete: self.incomplete })
    }
}

impl ItemRecord {
    /// Whether it waits for another item: a predecessor or a child.
    pub fn is_blocked(&self) -> bool {
        !self.blocked_by.is_empty() || self.children.open > 0 || self.children.incomplete || self.ends_with_children()
    }

    /// A parent that requires checks is offered after its children instead, since somebody has to run those.
    pub fn ends_with_children(&self) -> bool {
        self.children.open + self.children.done > 0
            && !self.children.overruled
            && self.checks.is_empty()
            && matches!(self.status, Status::Open | Status::Parked)
    }

    /// Those that it comes after, itself or through an ancestor.
    pub fn predecessors(&self) -> impl Iterator<Item = &ItemId> {
        self.after.union(&self.inherited)
    }

    pub fn waits_for_children(&self) -> Error {
        let hint = format!("It is done when they are. `harnessctl work list --parent {}` shows them.", self.id);
        let blocked = Code::Blocked.error(format!("{} has children that are not done", self.id), hint);
        blocked.with(|details| details.item = Some(self.id.clone()))
    }

    fn is_due(&self) -> bool {
        self.ends_with_children() && self.children.open == 0 && !self.children.incomplete && self.blocked_by.is_empty()
    }

    /// How it counts among its parent's open children, and among the done ones.
    fn weight(&self) -> Option<(ItemId, i32, i32)> {
        Some((self.parent.clone()?, (!self.is_closed()).into(), (self.status == Status::Done).into()))
    }
}

impl<T: Tables> Board<T> {
    /// Call this just before `item` replaces its earlier record.
    pub(super) fn note_for_parents(&mut self, item: &ItemRecord) -> Result<()> {
        let closed;
        let old = match self.items.open(&item.id) {
            None if item.serial <= self.meta.item_serial => {
                closed = self.tables.get(&closed_item(&item.id))?;
                closed.as_ref()
            }
            old => old,
        };
        let (before, now) = (old.and_then(ItemRecord::weight), item.weight());
        if before != now {
            for (parent, open, done) in now.into_iter().chain(before.map(|(parent, open, done)| (parent, -open, -done)))
            {
                let count = self.items.news.counts.entry(parent).or_default();
                count.open += open;
                count.done += done;
                count.landed_in = item.landed_in.filter(|_| done > 0).or(count.landed_in);
            }
        }
        self.items.news.may_be_done.extend(item.is_due().then(|| item.id.clone()));
        Ok(())
    }

    /// No parent is closed while a change is still to be counted.
    pub(crate) fn settle_parents(&mut self) -> Result<()> {
        loop {
            if let Some((id, count)) = self.items.news.counts.pop_first() {
                self.count_children(&id, count)?;
            } else if let Some(id) = self.items.news.may_be_done.pop_first() {
                self.close_if_due(&id)?;
            } else {
                return Ok(());
            }
        }
    }

    fn count_children(&mut self, id: &ItemId, Count { open, done, landed_in }: Count) -> Result<()> {
        let mut parent = self.item(id)?;
        parent.children.open = parent.children.open.saturating_add_signed(open);
        parent.children.done = parent.children.done.saturating_add_signed(done);
        parent.children.overruled &= open == 0;
        parent.landed_in = landed_in.or(parent.landed_in);
        if open <= 0 || !parent.children.closed_it {
            return self.save_item(&parent);
        }
        parent.children.closed_it = false;
        parent.status = Status::Open;
        self.read_dependencies(&mut parent)?;
        self.save_item(&parent)?;
        for mut later in self.items.dependents_of(id) {
            // A push that is under way can't be called back.
            if !self.queues.is_in_candidate(&later.id) {
                later.blocked_by.insert(id.clone());
                self.save_item(&later)?;
            }
        }
        self.pass_down(&parent)?;
        self.record_for_parent(EventKind::Reopened, id, "one of its children is open")
    }

    fn close_if_due(&mut self, id: &ItemId) -> Result<()> {
        let Some(mut parent) = self.items.open(id).filter(|parent| parent.is_due()).cloned() else { return Ok(()) };
        parent.status = Status::Done;
        parent.children.closed_it = true;
        self.save_item(&parent)?;
        self.record_for_parent(EventKind::Done, id, "its children are done")?;
        self.unblock_dependents(&parent)
    }

    fn record_for_parent(&mut self, kind: EventKind, id: &ItemId, why: &str) -> Result<()> {
        self.emit(kind, Subject { item: Some(id.clone()), reason: Some(why.parse()?), ..Subject::default() })
    }

    /// Marks a parent whose children are still to come, or takes the mark off.
    pub(crate) fn set_incomplete(&mut self, id: &ItemId, incomplete: bool) -> Result<()> {
        let Some(mut parent) = self.find_item(id)?.filter(|parent| parent.children.incomplete != incomplete) else {
            return Ok(());
        };
        parent.children.incomplete = incomplete;
        self.save_item(&parent)
    }

    /// What a child of this parent comes after because of it.
    pub(crate) fn inheritance(&self, parent: Option<&ItemId>) -> BTreeSet<ItemId> {
        let open = parent.and_then(|parent| self.items.open(parent));
        open.into_iter().flat_map(ItemRecord::predecessors).cloned().collect()
    }

    /// Tells an item's descendants what it now comes after.
    pub(crate) fn pass_down(&mut self, item: &ItemRecord) -> Result<()> {
        for id in self.descendants(&item.id).concat() {
            let mut descendant = self.item(&id)?;
            if descendant.inherited != self.inheritance(descendant.parent.as_ref()) && !self.queues.is_in_candidate(&id)
            {
                self.read_dependencies(&mut descendant)?;
                self.save_item(&descendant)?;
            }
        }
        Ok(())
    }

    /// Its open children, then theirs, and so on.
    pub(crate) fn descendants(&self, id: &ItemId) -> Vec<Vec<ItemId>> {
        let children = |parents: &[ItemId]| {
            let children: Vec<_> = parents.iter().flat_map(|id| self.items.children_of(id)).cloned().collect();
            (!children.is_empty()).then_some(children)
        };
        std::iter::successors(children(std::slice::from_ref(id)), |parents| children(parents)).take(MAX_DEPTH).collect()
    }

    /// Refuses a parent that can't take a child with `levels_below` it. Returns how many ancestors that child would have.
    pub(crate) fn check_parent(&self, id: &ItemId, levels_below: usize) -> Result<usize> {
        self.queues.check_not_frozen(id)?;
        let mut next = Some(id.clone());
        let mut depth = 0;
        while let Some(ancestor) = next {
            depth += 1;
            check_depth(depth + levels_below)?;
            next = self.item(&ancestor)?.parent;
        }
        Ok(depth)
    }
}

pub(crate) fn check_depth(ancestors: usize) -> Result<()> {
    Error::at_most(MAX_DEPTH, ancestors, "levels of parents")
}
