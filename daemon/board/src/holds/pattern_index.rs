//! A set of patterns that finds those which may overlap another, by the literal text that they start and end with.
//!
//! Each pattern is filed under its [`Anchor`]s. Two patterns overlap only if, for every anchor, the text of one starts
//! with that of the other. So `src/**` is found by its start, `**/name.py` by its end, and `**/test_*` by its name.

use std::collections::BTreeMap;
use std::ops::{Bound, ControlFlow};
use std::sync::Arc;

use super::pattern::{Anchor, Pattern, SEPARATOR};
use crate::budget::{Budget, OverBudget, SEEK_STEPS};
use crate::table::{Bytes, Range};

/// Ends each anchor's text in a key, and sorts before anything in it.
const END: u8 = 0;
const FROM_START: &[Anchor] = &[Anchor::Start, Anchor::NextNameEnd, Anchor::End, Anchor::LastNameStart];
const FROM_END: &[Anchor] = &[Anchor::End, Anchor::LastNameStart, Anchor::Start];
/// How many candidates a search takes from the start alone, before it tries from the end as well.
const HEAD_START: usize = 8;

/// Each of the two orders has every pattern, and is enough to answer by itself.
pub(super) struct PatternIndex {
    from_start: Order,
    from_end: Order,
}

struct Order {
    anchors: &'static [Anchor],
    patterns: BTreeMap<Bytes, Arc<Pattern>>,
}

impl PatternIndex {
    pub fn insert(&mut self, pattern: &Arc<Pattern>) {
        for order in [&mut self.from_start, &mut self.from_end] {
            order.patterns.insert(order.key(pattern), pattern.clone());
        }
    }

    pub fn remove(&mut self, pattern: &Pattern) {
        for order in [&mut self.from_start, &mut self.from_end] {
            order.patterns.remove(&order.key(pattern));
        }
    }

    pub fn len(&self) -> usize {
        self.from_start.patterns.len()
    }

    /// Visits every pattern that overlaps `probe`, and some that don't, until `visit` breaks off. One may come twice.
    ///
    /// Which order has fewer candidates isn't known beforehand, so both take turns until either ends.
    pub fn search<R>(
        &self,
        probe: &Pattern,
        budget: &mut Budget,
        mut visit: impl FnMut(&Arc<Pattern>, &mut Budget) -> Result<ControlFlow<R>, OverBudget>,
    ) -> Result<Option<R>, OverBudget> {
        let mut orders = vec![self.from_start.candidates(probe, budget)?];
        let mut turn = 0;
        loop {
            if turn == HEAD_START && probe.is_glob() {
                orders.push(self.from_end.candidates(probe, budget)?);
            }
            let order = turn % orders.len();
            let Some(candidate) = orders[order].next() else { return Ok(None) };
            if let ControlFlow::Break(found) = visit(candidate, budget)? {
                return Ok(Some(found));
            }
            turn += 1;
        }
    }
}

impl Order {
    fn key(&self, pattern: &Pattern) -> Bytes {
        let depth = depth_of(&pattern.anchor(Anchor::Start, 0));
        let mut key = Vec::new();
        for anchor in self.anchors {
            key.extend(pattern.anchor(*anchor, depth));
            key.push(END);
        }
        key.extend(pattern.spelling());
        key
    }

    fn candidates<'a>(
        &'a self,
        probe: &Pattern,
        budget: &mut Budget,
    ) -> Result<impl Iterator<Item = &'a Arc<Pattern>> + use<'a>, OverBudget> {
        let mut ranges = Vec::new();
        self.narrow(probe, self.anchors, (Vec::new(), 0), &mut ranges, budget)?;
        Ok(ranges.into_iter().flat_map(|range| self.patterns.range(range).map(|(_, pattern)| pattern)))
    }

    /// Adds the ranges of keys under `base` whose remaining `anchors` agree with the probe's.
    /// `depth` is the number of whole names in the start that `base` holds.
    fn narrow(
        &self,
        probe: &Pattern,
        anchors: &[Anchor],
        (base, depth): (Bytes, usize),
        ranges: &mut Vec<Range>,
        budget: &mut Budget,
    ) -> Result<(), OverBudget> {
        // No text holds the byte 0xff, since it is UTF-8.
        let all_from = |prefix: &[u8], first| {
            (Bound::Included([prefix, &[first]].concat()), Bound::Excluded([prefix, &[0xff]].concat()))
        };
        let Some((anchor, rest)) = anchors.split_first() else {
            ranges.push(all_from(&base, END));
            return Ok(());
        };
        let text = probe.anchor(*anchor, depth);
        budget.spend(SEEK_STEPS + text.len() as u64)?;
        for length in self.filed_prefixes(&base, &text, budget)? {
            let depth = if *anchor == Anchor::Start { depth_of(&text[..length]) } else { depth };
            self.narrow(probe, rest, ([&base, &text[..length], &[END]].concat(), depth), ranges, budget)?;
        }
        // Nothing lies below a file.
        if !(*anchor == Anchor::Start && probe.is_file()) {
            ranges.push(all_from(&[base, text].concat(), END + 1));
        }
        Ok(())
    }

    /// The lengths of the texts after `base` that `text` starts with. Each look-up skips to the next that could be one.
    fn filed_prefixes(&self, base: &[u8], mut text: &[u8], budget: &mut Budget) -> Result<Vec<usize>, OverBudget> {
        let mut lengths = Vec::new();
        loop {
            budget.spend(SEEK_STEPS + (base.len() + text.len()) as u64 / 8)?;
            let end = [base, text, &[END + 1]].concat();
            let before = self.patterns.range::<[u8], _>((Bound::Included(base), Bound::Excluded(&end[..]))).next_back();
            let Some(filed) = before.map(|(key, _)| &key[base.len()..]) else { return Ok(lengths) };
            let common = filed.iter().zip(text).take_while(|(a, b)| a == b).count();
            text = &text[..common];
            if filed[common] == END {
                lengths.push(common);
                let Some((_, shorter)) = text.split_last() else { return Ok(lengths) };
                text = shorter;
            }
        }
    }
}

fn depth_of(start: &[u8]) -> usize {
    start.iter().filter(|byte| **byte == SEPARATOR).count()
}

impl Default for PatternIndex {
    fn default() -> Self {
        let order = |anchors| Order { anchors, patterns: BTreeMap::new() };
        Self { from_start: order(FROM_START), from_end: order(FROM_END) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::budget::Terms;
    use crate::holds::pattern::tests::scope;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_search_misses_nothing_that_overlaps(scopes in prop::collection::vec(scope(), 1..40)) {
            let patterns: Vec<_> = scopes.iter().map(|scope| Arc::new(Pattern::new(scope))).collect();
            let mut index = PatternIndex::default();
            patterns.iter().for_each(|pattern| index.insert(pattern));
            for probe in &patterns {
                let mut visited = BTreeSet::new();
                let visit = |candidate: &Arc<Pattern>, _: &mut Budget| {
                    visited.insert(candidate.clone());
                    Ok(ControlFlow::<()>::Continue(()))
                };
                index.search(probe, &mut Budget::new(Terms::Unlimited), visit).unwrap();
                prop_assert_eq!(patterns.iter().find(|other| probe.overlaps(other) && !visited.contains(*other)), None);
            }
        }
    }
}
