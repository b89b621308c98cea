//! The ready items, in the order that `claim` takes them.
//!
//! An item that a claim passed over is set aside, in a group with the others that overlap the same held thing. While that
//! thing is held the whole group is skipped, and when it is free the whole group is back, however many items it has.
//!
//! Which group an item is in is replicated, since it decides how far a claim gets within its budget. Whether a group is
//! closed is found out when a claim comes to it, and remembered only for speed.

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::board::member::Presence;
use harness_proto::board::work::Priority;
use harness_proto::{Digest, Label, RepoId, WaiterId};

use super::{ItemRecord, Rank};
use crate::holds::Thing;

/// The place in the queue of a request that isn't waiting, which is behind all that are.
pub(crate) const NEWCOMER: WaiterId = WaiterId(u64::MAX);

/// Each item is indexed under `None` and under each of its labels, and then by where it can be done.
#[derive(Default)]
pub(crate) struct ReadyIndex {
    lanes: BTreeMap<Option<Label>, BTreeMap<Place, Lane>>,
    /// The lanes in which each thing's group is known to be closed to some.
    closed: BTreeMap<Thing, BTreeSet<LaneKey>>,
    /// Only these lanes can have an item for a waiter that has found none.
    pub news: BTreeSet<LaneKey>,
}

/// An item's repository, the capabilities that it needs, the clones that have its predecessors, and whether it is urgent.
pub(crate) type Place = (Option<RepoId>, BTreeSet<Label>, BTreeSet<Digest>, bool);
pub(crate) type LaneKey = (Option<Label>, Place);

#[derive(Default)]
struct Lane {
    /// The items that aren't set aside are under `None`.
    groups: BTreeMap<Option<Thing>, Group>,
    /// The first item of each group, by the group's `open_to`.
    heads: BTreeMap<WaiterId, BTreeMap<Rank, Option<Thing>>>,
}

struct Group {
    /// No later place in the queue can have these items. The real bound may be lower.
    open_to: WaiterId,
    ranks: BTreeSet<Rank>,
}

/// Which ready items a caller can take.
pub(crate) struct Filter<'a> {
    pub label: &'a Option<Label>,
    pub repo: &'a Option<RepoId>,
    pub any_repo: bool,
    pub node: &'a Presence,
    /// The caller's clone, if work lands only there.
    pub clone: Option<Digest>,
    pub only_urgent: bool,
    pub is_paused: bool,
}

impl Filter<'_> {
    /// Whether the caller could take this item once it is ready.
    pub fn suits(&self, item: &ItemRecord) -> bool {
        lanes_of(item).any(|(label, place)| label == *self.label && self.admits(&place))
    }

    pub fn admits(&self, (repo, needs, clones, is_urgent): &Place) -> bool {
        !self.is_paused
            && (self.any_repo || repo.is_none() || repo == self.repo)
            && self.node.lacks(needs).is_none()
            && self.clone.is_none_or(|own| clones.iter().all(|clone| *clone == own))
            && (*is_urgent || !self.only_urgent)
    }
}

impl ReadyIndex {
    pub fn insert(&mut self, item: &ItemRecord, behind: Option<&Thing>) {
        for (label, place) in lanes_of(item) {
            let lane = self.lanes.entry(label.clone()).or_default().entry(place.clone()).or_default();
            lane.change(behind, |group| group.ranks.extend([item.rank()]));
            self.news.insert((label, place));
        }
    }

    pub fn remove(&mut self, item: &ItemRecord, behind: Option<&Thing>) {
        for (label, place) in lanes_of(item) {
            let Some(places) = self.lanes.get_mut(&label) else { continue };
            let Some(lane) = places.get_mut(&place) else { continue };
            lane.change(behind, |group| _ = group.ranks.remove(&item.rank()));
            if lane.groups.is_empty() {
                places.remove(&place);
            }
            if places.is_empty() {
                self.lanes.remove(&label);
            }
        }
    }

    /// Call this whenever a holder or a waiter lets go of `thing`.
    /// Returns whether that may have freed an item.
    pub fn reopen(&mut self, thing: &Thing) -> bool {
        let Some(keys) = self.closed.remove(thing) else { return false };
        for key in keys {
            if let Some(lane) = self.lanes.get_mut(&key.0).and_then(|places| places.get_mut(&key.1)) {
                lane.change(Some(thing), |group| group.open_to = NEWCOMER);
                self.news.insert(key);
            }
        }
        true
    }

    /// How many lanes [`Self::best`] reads.
    pub fn lane_count(&self, label: &Option<Label>) -> usize {
        self.lanes.get(label).map_or(0, BTreeMap::len)
    }

    /// Puts all of a label's lanes among the news.
    pub fn announce(&mut self, label: &Option<Label>) {
        let places = self.lanes.get(label).into_iter().flat_map(BTreeMap::keys);
        self.news.extend(places.map(|place| (label.clone(), place.clone())));
    }

    pub fn announce_all(&mut self) {
        self.lanes.keys().cloned().collect::<Vec<_>>().iter().for_each(|label| self.announce(label));
    }

    /// Whether there is a ready item that `filter` admits, free or not.
    pub fn has_any(&self, filter: &Filter) -> bool {
        self.lanes.get(filter.label).is_some_and(|places| places.keys().any(|place| filter.admits(place)))
    }

    /// How many ready items are in the places that are `wanted`.
    pub fn count(&self, wanted: impl Fn(&Place) -> bool) -> usize {
        let lanes = self.lanes.get(&None).into_iter().flatten().filter(|(place, _)| wanted(place));
        lanes.flat_map(|(_, lane)| lane.groups.values()).map(|group| group.ranks.len()).sum()
    }

    /// The best item that isn't known to be out of reach from this place in the queue.
    /// `open_to` gives the last place that can have a thing.
    pub fn best(&mut self, filter: &Filter, asker: WaiterId, open_to: impl Fn(&Thing) -> WaiterId) -> Option<Rank> {
        let lanes = self.lanes.get_mut(filter.label)?.iter_mut().filter(|(place, _)| filter.admits(place));
        lanes.filter_map(|(place, lane)| lane.best((filter.label, place), asker, &open_to, &mut self.closed)).min()
    }

    pub fn best_in(
        &mut self,
        (label, place): &LaneKey,
        asker: WaiterId,
        open_to: impl Fn(&Thing) -> WaiterId,
    ) -> Option<Rank> {
        self.lanes.get_mut(label)?.get_mut(place)?.best((label, place), asker, &open_to, &mut self.closed)
    }
}

impl Lane {
    fn best(
        &mut self,
        (label, place): (&Option<Label>, &Place),
        asker: WaiterId,
        open_to: &impl Fn(&Thing) -> WaiterId,
        closed: &mut BTreeMap<Thing, BTreeSet<LaneKey>>,
    ) -> Option<Rank> {
        loop {
            let heads = self.heads.range(asker..).filter_map(|(_, heads)| heads.first_key_value());
            let (rank, behind) = heads.min_by_key(|(rank, _)| **rank)?;
            let bound = behind.as_ref().map_or(NEWCOMER, open_to);
            let Some(thing) = behind.clone().filter(|_| bound < asker) else { return Some(*rank) };
            self.change(Some(&thing), |group| group.open_to = bound);
            closed.entry(thing).or_default().insert((label.clone(), place.clone()));
        }
    }

    fn change(&mut self, behind: Option<&Thing>, change: impl FnOnce(&mut Group)) {
        let behind = behind.cloned();
        let mut group = self.groups.remove(&behind).unwrap_or(Group { open_to: NEWCOMER, ranks: BTreeSet::new() });
        if let Some((head, heads)) = group.ranks.first().zip(self.heads.get_mut(&group.open_to)) {
            heads.remove(head);
            if heads.is_empty() {
                self.heads.remove(&group.open_to);
            }
        }
        change(&mut group);
        if let Some(head) = group.ranks.first() {
            self.heads.entry(group.open_to).or_default().insert(*head, behind.clone());
            self.groups.insert(behind, group);
        }
    }
}

pub(crate) fn lanes_of(item: &ItemRecord) -> impl Iterator<Item = LaneKey> {
    let labels = std::iter::once(None).chain(item.labels.iter().cloned().map(Some));
    labels.map(|label| {
        (label, (item.repo.clone(), item.needs.clone(), item.clones.clone(), item.priority == Priority::URGENT))
    })
}
