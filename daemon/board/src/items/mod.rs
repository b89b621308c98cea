//! Where items are kept: open ones in memory and indexed, closed ones only in the tables.

mod family;
mod ready;
mod waiting;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU32;
use std::ops::Bound;
use std::sync::Arc;

use harness_proto::board::backlog::{Fields, Unapproved};
use harness_proto::board::landing::{Change, QueueId};
use harness_proto::board::lease::Hold;
use harness_proto::board::work::{Attempt, Item, ItemState, Note, Priority};
use harness_proto::ledger::evidence::Checks;
use harness_proto::{
    Code, CommitId, Digest, Dollars, Error, Fence, ItemId, Label, RepoId, Result, Scope, Text, Timestamp, Title,
};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

pub(crate) use self::family::{Children, check_depth};
use self::ready::ReadyIndex;
pub(crate) use self::ready::{Filter, LaneKey, NEWCOMER, lanes_of};
use crate::Board;
use crate::holds::{Part, Thing};
use crate::table::{Key, Lookup, Tables};

/// The order in which items are claimed: by priority, then oldest first.
pub(crate) type Rank = (Priority, u64);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ItemRecord {
    pub id: ItemId,
    pub serial: u64,
    pub title: Title,
    pub status: Status,
    pub priority: Priority,
    pub labels: BTreeSet<Label>,
    pub after: BTreeSet<ItemId>,
    /// The items of `after` and `inherited` that are not done. Kept up to date while the item is open.
    pub blocked_by: BTreeSet<ItemId>,
    pub repo: Option<RepoId>,
    pub paths: BTreeSet<Scope>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub needs: BTreeSet<Label>,
    #[serde(default, skip_serializing_if = "Checks::is_empty")]
    pub checks: Checks,
    pub attempts: u32,
    pub failures: u32,
    pub max_attempts: NonZeroU32,
    pub has_body: bool,
    pub notes: u64,
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<Box<Change>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// The one clone that it landed in, if that pushes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed_in: Option<Digest>,
    /// The same, of each item of `after` that is done.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub clones: BTreeSet<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    /// No entry has come since `not_before`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deferred: bool,
    /// The lease on a file that its last attempt ended for want of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub behind: Option<Fence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Dollars>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ItemId>,
    /// What its ancestors come after.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub inherited: BTreeSet<ItemId>,
    #[serde(default, skip_serializing_if = "Children::is_none")]
    pub children: Children,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unapproved: Option<Box<Unapproved>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked_because: Option<Text>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_fields: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Status {
    Open,
    Claimed(Fence),
    /// With the lease under which it holds its files.
    Landing(Option<Fence>),
    /// Behind the lease on a file that it changed.
    Waiting(Fence),
    Review,
    Asking,
    Parked,
    Done,
    Cancelled,
}

#[derive(Default)]
pub(crate) struct Items {
    open: BTreeMap<ItemId, Arc<ItemRecord>>,
    ranked: BTreeMap<Rank, ItemId>,
    pub ready: ReadyIndex,
    counts: BTreeMap<ItemState, usize>,
    /// For each item, the open items that depend on it.
    dependents: BTreeMap<ItemId, BTreeSet<ItemId>>,
    /// The ready items that a claim has passed over, each with what was in its way.
    set_aside: BTreeMap<ItemId, Thing>,
    /// The items that a lander or a report may want.
    notable: BTreeSet<Rank>,
    waiting: BTreeMap<Fence, BTreeSet<Rank>>,
    deferred: BTreeSet<(Timestamp, Rank)>,
    /// The items whose place in a landing queue may be out of date.
    unsettled: BTreeSet<Rank>,
    /// For each item, its open children.
    children: BTreeMap<ItemId, BTreeSet<ItemId>>,
    news: family::News,
    /// The key of each title, with the serial and the priority of its item.
    titles: BTreeSet<(u64, u64, Priority)>,
    /// The open items that differ from their records in the tables.
    unwritten: BTreeSet<ItemId>,
}

fn open_items() -> Key<ItemRecord> {
    Key::table("open")
}

pub(crate) fn closed_item(id: &ItemId) -> Key<ItemRecord> {
    Key::table("closed").text(id.as_str())
}

/// Each item that is set aside, with the held path that it overlaps. With none, a waiter had reserved the item itself.
fn set_aside_items() -> Key<(ItemId, Option<Scope>)> {
    Key::table("aside")
}

/// Every item's serial and id, in the order of adding.
pub(crate) fn serials() -> Key<(u64, ItemId)> {
    Key::table("serial")
}

pub(crate) fn body_of(id: &ItemId) -> Key<Text> {
    Key::table("body").text(id.as_str())
}

pub(crate) fn fields_of(id: &ItemId) -> Key<Fields> {
    Key::table("fields").text(id.as_str())
}

/// The same for titles that differ only in case or spacing.
fn title_key(title: &Title) -> u64 {
    let mut hasher = DefaultHasher::new();
    fold(title.as_str()).split_whitespace().for_each(|word| word.hash(&mut hasher));
    hasher.finish()
}

/// Without differences of case, or of how accents are encoded.
pub(crate) fn fold(text: &str) -> String {
    if text.is_ascii() { text.to_ascii_lowercase() } else { caseless::default_case_fold_str(text).nfc().collect() }
}

pub(crate) fn notes_of(id: &ItemId) -> Key<Note> {
    Key::table("note").text(id.as_str())
}

pub(crate) fn attempts_at(id: &ItemId) -> Key<Attempt> {
    Key::table("attempt").text(id.as_str())
}

pub(crate) fn no_such_item(id: &ItemId) -> Error {
    Code::NotFound
        .error(format!("there is no item {id}"), "`harnessctl work list` shows the ids.")
        .with(|details| details.item = Some(id.clone()))
}

impl Status {
    pub fn is_queued(self) -> bool {
        matches!(self, Self::Landing(_) | Self::Waiting(_))
    }
}

impl ItemRecord {
    pub fn rank(&self) -> Rank {
        (self.priority, self.serial)
    }

    pub fn state(&self) -> ItemState {
        match self.status {
            Status::Open if self.unapproved.is_some() => ItemState::Review,
            Status::Open if self.is_blocked() => ItemState::Blocked,
            Status::Open if self.is_deferred || self.behind.is_some() => ItemState::Waiting,
            Status::Open => ItemState::Ready,
            Status::Asking => ItemState::Asking,
            Status::Claimed(_) => ItemState::Claimed,
            Status::Landing(_) | Status::Waiting(_) if self.is_blocked() => ItemState::Blocked,
            Status::Landing(_) => ItemState::Landing,
            Status::Waiting(_) => ItemState::Waiting,
            Status::Review => ItemState::Review,
            Status::Parked => ItemState::Parked,
            Status::Done => ItemState::Done,
            Status::Cancelled => ItemState::Cancelled,
        }
    }

    pub fn is_closed(&self) -> bool {
        matches!(self.status, Status::Done | Status::Cancelled)
    }

    pub fn fence(&self) -> Option<Fence> {
        if let Status::Claimed(fence) = self.status { Some(fence) } else { None }
    }

    /// The lease whose end it waits for.
    fn awaited_lease(&self) -> Option<Fence> {
        if let Status::Waiting(fence) = self.status { Some(fence) } else { self.behind }
    }

    /// All of the item that bears on a request for it, but for its lease.
    fn terms(&self) -> impl PartialEq {
        let state = if self.state() == ItemState::Claimed { ItemState::Ready } else { self.state() };
        (state, &self.repo, &self.paths, &self.needs)
    }

    /// All that decides where it is in the indexes that don't go by its state.
    fn place(&self) -> impl PartialEq {
        (self.rank(), &self.title, &self.parent, &self.after, &self.inherited)
    }

    pub fn hold(&self) -> Hold {
        Hold { repo: self.repo.clone(), paths: self.paths.clone(), resources: BTreeSet::new() }
    }
}

impl Items {
    pub fn load(tables: &impl Lookup) -> Result<Self> {
        let mut items = Self::default();
        tables.for_each(open_items().all(), |item| {
            items.insert(item);
            Ok(())
        })?;
        tables.for_each(set_aside_items().all(), |(id, scope)| {
            let repo = items.open(&id).and_then(|item| item.repo.as_ref());
            let behind = repo.zip(scope).map_or(Thing::Item(id.clone()), |(repo, scope)| Thing::path(repo, &scope));
            items.regroup(&id, Some(behind));
            Ok(())
        })?;
        Ok(items)
    }

    pub fn open_count(&self) -> usize {
        self.open.len()
    }

    pub fn count(&self, state: ItemState) -> usize {
        self.counts.get(&state).copied().unwrap_or(0)
    }

    pub fn open(&self, id: &ItemId) -> Option<&ItemRecord> {
        self.open.get(id).map(Arc::as_ref)
    }

    pub fn ranked_after(&self, rank: Option<Rank>) -> impl Iterator<Item = &ItemRecord> {
        self.ranked
            .range((rank.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .filter_map(|(_, id)| self.open(id))
    }

    pub fn with_rank(&self, rank: Rank) -> Option<&ItemRecord> {
        self.open(self.ranked.get(&rank)?)
    }

    pub fn dependents_of(&self, id: &ItemId) -> Vec<ItemRecord> {
        self.dependents.get(id).into_iter().flatten().filter_map(|id| self.open(id)).cloned().collect()
    }

    pub fn dependent_ids(&self, id: &ItemId) -> impl Iterator<Item = &ItemId> + use<'_> {
        self.dependents.get(id).into_iter().flatten()
    }

    /// Takes a ready item out of the index for the length of one search, or puts it back.
    pub fn set_hidden(&mut self, id: &ItemId, is_hidden: bool) {
        match (self.open.get(id), is_hidden) {
            (Some(item), true) => self.ready.remove(item, self.set_aside.get(id)),
            (Some(item), false) => self.ready.insert(item, self.set_aside.get(id)),
            (None, _) => {}
        }
    }

    pub fn children_of(&self, id: &ItemId) -> impl Iterator<Item = &ItemId> + use<'_> {
        self.children.get(id).into_iter().flatten()
    }

    /// The oldest open item that has this one's title, and is for its repository or for any.
    pub fn earlier_with_title_of(&self, item: &ItemRecord) -> Option<&ItemRecord> {
        const MAX_EXAMINED: usize = 1000;
        let key = title_key(&item.title);
        let earlier = self.titles.range((key, 0, Priority::URGENT)..(key, item.serial, Priority::URGENT));
        let mut earlier =
            earlier.take(MAX_EXAMINED).filter_map(|(_, serial, priority)| self.with_rank((*priority, *serial)));
        earlier.find(|other| other.repo.as_ref().zip(item.repo.as_ref()).is_none_or(|(theirs, own)| theirs == own))
    }

    pub fn notable(&self) -> impl Iterator<Item = &ItemRecord> {
        self.notable.iter().filter_map(|rank| self.with_rank(*rank))
    }

    pub fn unsettle(&mut self, id: &ItemId) {
        self.unsettled.extend(self.open.get(id).map(|item| item.rank()));
    }

    pub fn unsettle_all(&mut self) {
        self.unsettled.extend(&self.notable);
    }

    pub fn unsettle_behind(&mut self, ended: Fence) {
        self.unsettled.extend(self.waiting.get(&ended).into_iter().flatten());
    }

    /// For a queue that has turned red or green.
    pub fn unsettle_queue(&mut self, queue: &QueueId) {
        let is_in_it = |item: &&ItemRecord| item.change.as_ref().is_some_and(|change| change.work.queue == *queue);
        let ranks: Vec<_> = self.notable().filter(is_in_it).map(ItemRecord::rank).collect();
        self.unsettled.extend(ranks);
        self.ready.announce_all();
    }

    pub fn next_unsettled(&mut self) -> Option<ItemRecord> {
        loop {
            let rank = self.unsettled.pop_first()?;
            if let Some(item) = self.with_rank(rank) {
                return Some(item.clone());
            }
        }
    }

    fn regroup(&mut self, id: &ItemId, behind: Option<Thing>) {
        let Some(item) = self.open.get(id) else { return };
        self.ready.remove(item, self.set_aside.remove(id).as_ref());
        self.ready.insert(item, behind.as_ref());
        self.set_aside.extend(behind.map(|behind| (id.clone(), behind)));
    }

    /// Adds or replaces an open item. Most changes are only of state, and leave the other indexes alone.
    fn insert(&mut self, item: ItemRecord) {
        let item = Arc::new(item);
        let old = self.open.insert(item.id.clone(), item.clone());
        old.iter().for_each(|old| self.remove_state(old));
        if old.as_ref().is_none_or(|old| old.place() != item.place()) {
            old.iter().for_each(|old| self.remove_place(old));
            self.insert_place(&item);
        }
        self.insert_state(&item);
    }

    fn remove(&mut self, id: &ItemId) {
        let Some(item) = self.open.remove(id) else { return };
        self.remove_state(&item);
        self.remove_place(&item);
        self.unwritten.remove(id);
    }

    fn insert_state(&mut self, item: &ItemRecord) {
        if item.state() == ItemState::Ready {
            self.ready.insert(item, None);
        }
        if !matches!(item.status, Status::Open | Status::Claimed(_))
            || item.clones.len() > 1
            || item.unapproved.is_some()
        {
            self.notable.insert(item.rank());
        }
        self.deferred.extend(item.deferred_until().map(|time| (time, item.rank())));
        if let Some(fence) = item.awaited_lease() {
            self.waiting.entry(fence).or_default().insert(item.rank());
        }
        *self.counts.entry(item.state()).or_default() += 1;
    }

    fn remove_state(&mut self, item: &ItemRecord) {
        if item.state() == ItemState::Ready {
            self.ready.remove(item, self.set_aside.remove(&item.id).as_ref());
        }
        self.notable.remove(&item.rank());
        if let Some(time) = item.deferred_until() {
            self.deferred.remove(&(time, item.rank()));
        }
        if let Some(fence) = item.awaited_lease()
            && self.waiting.get_mut(&fence).is_some_and(|ranks| ranks.remove(&item.rank()) && ranks.is_empty())
        {
            self.waiting.remove(&fence);
        }
        self.counts.entry(item.state()).and_modify(|count| *count -= 1);
    }

    fn insert_place(&mut self, item: &ItemRecord) {
        for earlier in item.predecessors() {
            self.dependents.entry(earlier.clone()).or_default().insert(item.id.clone());
        }
        if let Some(parent) = &item.parent {
            self.children.entry(parent.clone()).or_default().insert(item.id.clone());
        }
        self.titles.insert((title_key(&item.title), item.serial, item.priority));
        self.ranked.insert(item.rank(), item.id.clone());
    }

    fn remove_place(&mut self, item: &ItemRecord) {
        for earlier in item.predecessors() {
            if self.dependents.get_mut(earlier).is_some_and(|later| later.remove(&item.id) && later.is_empty()) {
                self.dependents.remove(earlier);
            }
        }
        if let Some(parent) = &item.parent
            && self.children.get_mut(parent).is_some_and(|children| children.remove(&item.id) && children.is_empty())
        {
            self.children.remove(parent);
        }
        self.titles.remove(&(title_key(&item.title), item.serial, item.priority));
        self.ranked.remove(&item.rank());
    }
}

impl<T: Tables> Board<T> {
    pub(crate) fn has_item(&self, id: &ItemId) -> Result<bool> {
        Ok(self.items.open(id).is_some() || self.tables.get(&closed_item(id))?.is_some())
    }

    pub(crate) fn find_item(&self, id: &ItemId) -> Result<Option<ItemRecord>> {
        match self.items.open(id) {
            Some(item) => Ok(Some(item.clone())),
            None => self.tables.get(&closed_item(id)),
        }
    }

    /// Like [`Self::item`], without a copy of an open one.
    pub(crate) fn borrow_item(&self, id: &ItemId) -> Result<Cow<'_, ItemRecord>> {
        self.items.open(id).map_or_else(|| self.item(id).map(Cow::Owned), |item| Ok(Cow::Borrowed(item)))
    }

    pub(crate) fn item(&self, id: &ItemId) -> Result<ItemRecord> {
        self.find_item(id)?.ok_or_else(|| no_such_item(id))
    }

    pub(crate) fn save_item(&mut self, item: &ItemRecord) -> Result<()> {
        if self.items.set_aside.contains_key(&item.id) {
            self.tables.delete(set_aside_items().text(item.id.as_str()));
        }
        let old = self.items.open(&item.id);
        let was_open = old.is_some();
        if old.is_none_or(|old| old.terms() != item.terms()) {
            self.queue.wake_for_item(&item.id);
        }
        let standing = |item: &ItemRecord| (item.is_blocked(), item.priority);
        if item.status.is_queued() && old.is_some_and(|old| standing(old) != standing(item)) {
            self.items.unsettled.insert(item.rank());
        }
        self.note_for_parents(item)?;
        self.search.note_change(&item.id, false);
        self.queue.mark_changed();
        self.announce_work();
        if item.is_closed() {
            self.items.remove(&item.id);
            self.tables.delete(open_items().text(item.id.as_str()));
            return self.tables.put(closed_item(&item.id), item);
        }
        if !was_open && item.serial <= self.meta.item_serial {
            self.tables.delete(closed_item(&item.id));
        }
        self.items.insert(item.clone());
        self.items.unwritten.insert(item.id.clone());
        Ok(())
    }

    /// Encodes the open items that have changed, each once. The tables are not whole until this is called.
    pub fn write_back(&mut self) -> Result<()> {
        let unwritten = std::mem::take(&mut self.items.unwritten);
        let mut items = unwritten.iter().filter_map(|id| self.items.open(id));
        items.try_for_each(|item| self.tables.put(open_items().text(item.id.as_str()), item))
    }

    /// Roughly how much [`Self::write_back`] would write.
    pub fn unwritten_bytes(&self) -> usize {
        const USUAL_RECORD_BYTES: usize = 400;
        self.items.unwritten.len() * USUAL_RECORD_BYTES
    }

    pub(crate) fn set_aside(&mut self, item: &ItemRecord, behind: Part) -> Result<()> {
        self.items.regroup(&item.id, Some(behind.thing));
        self.tables.put(set_aside_items().text(item.id.as_str()), &(item.id.clone(), behind.scope))
    }

    pub(crate) fn restore_set_aside(&mut self) {
        for id in self.items.set_aside.keys().cloned().collect::<Vec<_>>() {
            self.items.regroup(&id, None);
            self.tables.delete(set_aside_items().text(id.as_str()));
        }
    }

    pub(crate) fn view_item(&self, item: &ItemRecord) -> Item {
        let lease = item.fence().and_then(|fence| self.leases.get(fence));
        Item {
            id: item.id.clone(),
            title: item.title.clone(),
            state: item.state(),
            priority: item.priority,
            labels: item.labels.clone(),
            attempts: item.attempts,
            failures: item.failures,
            max_attempts: item.max_attempts,
            holder: lease.map(|lease| self.address_of(&lease.holder)),
            fence: item.fence(),
            after: item.after.clone(),
            blocked_by: if item.is_closed() { BTreeSet::new() } else { item.blocked_by.clone() },
            repo: item.repo.clone(),
            paths: item.paths.iter().map(|scope| scope.path().clone()).collect(),
            needs: item.needs.clone(),
            requires: item.checks.keys().cloned().collect(),
            commit: item.commit.clone(),
            not_before: item.not_before,
            cost_usd: item.cost,
            parent: item.parent.clone(),
            progress: item.children.progress(),
            unapproved: item.unapproved.as_deref().cloned(),
            parked_because: item.parked_because.clone().filter(|_| item.status == Status::Parked),
            created_at: item.created_at,
        }
    }
}
