//! Which variants the next generation comes from.

use std::collections::BTreeSet;

use super::{Engine, Runner};
use crate::api::Standing;
use crate::{Breeding, Selection, Tie, stats};

const PARENTS: usize = 2;
/// A variant's niche is whether it mostly passes each of this many groups of the training tasks.
const NICHE_BITS: usize = 4;

impl<R: Runner> Engine<'_, R> {
    /// The scored variants, best first.
    pub(super) fn ranked(&self, tie: Tie) -> Vec<usize> {
        let time = |index: usize| -> u64 {
            let outcomes = self.outcomes(&self.entries[index].harness, &self.project.tasks.train);
            if tie == Tie::Faster {
                outcomes.fold(0, |sum, outcome| sum.saturating_add(outcome.duration_ms.0))
            } else {
                0
            }
        };
        let scored = self.entries.iter().enumerate().filter(|(index, _)| self.is_safe(*index));
        let mut all: Vec<_> =
            scored.filter_map(|(index, entry)| Some((entry.variant.score?, time(index), index))).collect();
        all.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        all.into_iter().map(|(.., index)| index).collect()
    }

    /// The best children that beat their parents. With none, or always for `clade`, the selection mode decides.
    pub(super) fn next_parents(&mut self, how: &Breeding, children: &[usize]) -> Vec<usize> {
        let ranked = self.ranked(how.tie);
        let is_promoted =
            |index: &usize| children.contains(index) && self.entries[*index].variant.standing == Standing::Promoted;
        let promoted: Vec<_> = ranked.iter().copied().filter(is_promoted).collect();
        let mut chosen = match how.selection {
            Selection::Clade => self.by_clade(ranked),
            _ if !promoted.is_empty() => promoted,
            Selection::Score => ranked,
            Selection::QualityDiversity => {
                self.mixed(best_of_each(ranked, |index| self.entries[index].variant.mutation_surface))
            }
            Selection::BehavioralDiversity => self.mixed(best_of_each(ranked, |index| self.niche(index))),
            Selection::NicheSteering => self.nearest_an_empty_niche(ranked),
            Selection::Pareto => self.mixed(self.pareto_front(&ranked)),
        };
        chosen.truncate(PARENTS);
        chosen
    }

    /// The best, then the rest by lot. Taken in order they would mostly be the two that `score` takes.
    fn mixed(&mut self, mut elite: Vec<usize>) -> Vec<usize> {
        self.random.shuffle(elite.get_mut(1..).unwrap_or_default());
        elite
    }

    fn niche(&self, index: usize) -> u32 {
        let scores = self.scores(index, &self.project.tasks.train);
        let passes = |group| stats::mean(scores.iter().copied().skip(group).step_by(NICHE_BITS)) >= 0.5;
        (0..NICHE_BITS).map(|group| u32::from(passes(group)) << group).sum()
    }

    /// Aims at the empty niche that passes most.
    fn nearest_an_empty_niche(&self, mut ranked: Vec<usize>) -> Vec<usize> {
        let taken: BTreeSet<_> = ranked.iter().map(|index| self.niche(*index)).collect();
        let all = 0..1_u32 << NICHE_BITS.min(self.project.tasks.train.len());
        if let Some(aim) = all.filter(|niche| !taken.contains(niche)).max_by_key(|niche| niche.count_ones()) {
            ranked.sort_by_cached_key(|index| (self.niche(*index) ^ aim).count_ones());
        }
        ranked
    }

    /// The Pareto front of score against size.
    fn pareto_front(&self, ranked: &[usize]) -> Vec<usize> {
        let point = |index: usize| (self.entries[index].variant.score, self.entries[index].harness.bytes());
        let beats = |a, b| point(a) != point(b) && point(a).0 >= point(b).0 && point(a).1 <= point(b).1;
        let front = ranked.iter().copied().filter(|index| !ranked.iter().any(|other| beats(*other, *index)));
        best_of_each(front.collect(), |index| point(index).1)
    }

    /// Thompson sampling: each variant draws from a beta distribution of the gains and misses in its subtree.
    fn by_clade(&mut self, ranked: Vec<usize>) -> Vec<usize> {
        let mut tallies = vec![(0, 0); self.entries.len()];
        for (index, entry) in self.entries.iter().enumerate().skip(1) {
            let gained = usize::from(entry.variant.standing == Standing::Promoted);
            for member in std::iter::successors(Some(index), |member| self.entries[*member].parent) {
                tallies[member] = (tallies[member].0 + gained, tallies[member].1 + 1);
            }
        }
        // Of n + 1 uniform draws, the one with k below it is Beta(k + 1, n - k + 1).
        let mut beta = |(gains, trials): (usize, usize)| {
            let mut draws: Vec<_> = (0..=trials).map(|_| self.random.u32(..)).collect();
            *draws.select_nth_unstable(gains).1
        };
        let mut drawn: Vec<_> = ranked.into_iter().map(|index| (beta(tallies[index]), index)).collect();
        drawn.sort();
        drawn.into_iter().rev().map(|(_, index)| index).collect()
    }
}

fn best_of_each<K: Ord>(ranked: Vec<usize>, kind: impl Fn(usize) -> K) -> Vec<usize> {
    let mut seen = BTreeSet::new();
    ranked.into_iter().filter(|index| seen.insert(kind(*index))).collect()
}
