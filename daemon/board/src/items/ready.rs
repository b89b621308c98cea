//! The ready items, in the order that `claim` takes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use harness_proto::board::member::Presence;
use harness_proto::{Label, RepoId};

use super::{ItemRecord, Rank};

/// Each item is indexed under `None` and under each of its labels, and then by where it can be done.
#[derive(Default)]
pub(crate) struct ReadyIndex(BTreeMap<Option<Label>, BTreeMap<Place, BTreeSet<Rank>>>);

/// An item's repository, and the capabilities that it needs.
type Place = (Option<RepoId>, BTreeSet<Label>);

/// Which ready items a caller can take.
pub(crate) struct Filter {
    pub label: Option<Label>,
    pub repo: Option<RepoId>,
    pub any_repo: bool,
    pub node: Presence,
}

impl ReadyIndex {
    pub fn insert(&mut self, item: &ItemRecord) {
        for label in labels(item) {
            self.0.entry(label).or_default().entry(place(item)).or_default().insert(item.rank());
        }
    }

    pub fn remove(&mut self, item: &ItemRecord) {
        for label in labels(item) {
            let Some(places) = self.0.get_mut(&label) else { continue };
            if places.get_mut(&place(item)).is_some_and(|ranks| ranks.remove(&item.rank()) && ranks.is_empty()) {
                places.remove(&place(item));
            }
            if places.is_empty() {
                self.0.remove(&label);
            }
        }
    }

    pub fn best(&self, filter: &Filter, after: Option<Rank>) -> Option<Rank> {
        let places = self
            .0
            .get(&filter.label)?
            .iter()
            .filter(|((repo, _), _)| filter.any_repo || repo.is_none() || *repo == filter.repo)
            .filter(|((_, needs), _)| filter.node.lacks(needs).is_none());
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        places.filter_map(|(_, ranks)| ranks.range(range).next()).min().copied()
    }
}

fn labels(item: &ItemRecord) -> impl Iterator<Item = Option<Label>> {
    std::iter::once(None).chain(item.labels.iter().cloned().map(Some))
}

fn place(item: &ItemRecord) -> Place {
    (item.repo.clone(), item.needs.clone())
}
