//! The ready items, in the order that `claim` takes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use harness_proto::{Label, RepoId};

use crate::items::{ItemRecord, Rank};

/// Each item is filed under no label and under each of its own, and then by repository.
#[derive(Default)]
pub(crate) struct Ready(BTreeMap<Option<Label>, BTreeMap<Option<RepoId>, BTreeSet<Rank>>>);

/// Which ready items a caller can take.
pub(crate) struct Filter {
    pub label: Option<Label>,
    pub repo: Option<RepoId>,
    pub any_repo: bool,
}

impl Ready {
    pub fn insert(&mut self, item: &ItemRecord) {
        for label in labels(item) {
            self.0.entry(label).or_default().entry(item.repo.clone()).or_default().insert(item.rank());
        }
    }

    pub fn remove(&mut self, item: &ItemRecord) {
        for label in labels(item) {
            let Some(repos) = self.0.get_mut(&label) else { continue };
            if repos.get_mut(&item.repo).is_some_and(|ranks| ranks.remove(&item.rank()) && ranks.is_empty()) {
                repos.remove(&item.repo);
            }
            if repos.is_empty() {
                self.0.remove(&label);
            }
        }
    }

    pub fn best(&self, filter: &Filter, after: Option<Rank>) -> Option<Rank> {
        let repos = self
            .0
            .get(&filter.label)?
            .iter()
            .filter(|(repo, _)| filter.any_repo || repo.is_none() || **repo == filter.repo);
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        repos.filter_map(|(_, ranks)| ranks.range(range).next()).min().copied()
    }
}

fn labels(item: &ItemRecord) -> impl Iterator<Item = Option<Label>> {
    std::iter::once(None).chain(item.labels.iter().cloned().map(Some))
}
