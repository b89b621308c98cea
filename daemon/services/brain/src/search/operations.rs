//! Which operations a task asks for, judged by the example tasks that it is most like.
//!
//! In `examples/`, a line that starts with `=` gives an operation's usual names, and the lines below it are tasks that
//! call for it. A model wrote them. An operation is the sum of its tasks as TF-IDF vectors, and is compared by cosine.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::query::{kind_of, trim_piece};
use super::words::{stem, words};
use super::{Hit, MAX_FIELD_WORDS, best_first};

const EXAMPLES: [&str; 15] = [
    include_str!("examples/agents.txt"),
    include_str!("examples/browsers.txt"),
    include_str!("examples/clusters.txt"),
    include_str!("examples/code.txt"),
    include_str!("examples/databases.txt"),
    include_str!("examples/devices.txt"),
    include_str!("examples/everyday.txt"),
    include_str!("examples/files.txt"),
    include_str!("examples/git.txt"),
    include_str!("examples/memory.txt"),
    include_str!("examples/messages.txt"),
    include_str!("examples/monitoring.txt"),
    include_str!("examples/notes.txt"),
    include_str!("examples/trackers.txt"),
    include_str!("examples/web.txt"),
];

/// Of two words in a row, and of a word inside a path or an identifier.
const MINOR_WEIGHT: f32 = 0.5;
/// Keeps a word that most of an operation's tasks have from drowning the others.
const DAMPING: f32 = 0.7;
/// Of a word that no example has. It makes a task on another subject less like all of them.
const UNKNOWN_RARITY: f32 = 3.0;
const MAX_MEANINGS: usize = 16;

pub static OPERATIONS: LazyLock<Operations> = LazyLock::new(Operations::learn);

pub struct Operations {
    /// Each one's names, with `|` between them.
    names: Vec<&'static str>,
    features: FxHashMap<Feature, Usage>,
}

/// An operation that a task may mean.
#[derive(Clone, Copy)]
pub struct Meaning {
    pub operation: usize,
    /// From 0 to 1. A task that reads like the examples has about 0.2.
    pub likeness: f32,
}

/// The hash of a stem, of a kind of argument, or of two of these in a row.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Feature(u64);

#[derive(Default)]
struct Usage {
    examples: u32,
    rarity: f32,
    /// By operation.
    weights: Vec<(usize, f32)>,
}

impl Operations {
    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn names(&self, operation: usize) -> impl Iterator<Item = &'static str> {
        self.names[operation].split('|')
    }

    /// The likeliest first.
    pub fn meant_by(&self, task: &str) -> Vec<Meaning> {
        let mut products = vec![0.0; self.names.len()];
        let mut square = 0.0_f32;
        for (feature, weight) in Reader::default().features(task) {
            let usage = self.features.get(&feature);
            let weight = weight * usage.map_or(UNKNOWN_RARITY, |usage| usage.rarity);
            square += weight * weight;
            for (operation, theirs) in usage.iter().flat_map(|usage| &usage.weights) {
                products[*operation] += weight * theirs;
            }
        }
        let related = products.into_iter().enumerate().filter(|(_, product)| *product > 0.0);
        let best = best_first(related.map(|(document, score)| Hit { document, score }).collect(), MAX_MEANINGS);
        best.into_iter().map(|hit| Meaning { operation: hit.document, likeness: hit.score / square.sqrt() }).collect()
    }

    fn learn() -> Self {
        let (mut names, mut examples, mut reader) = (Vec::new(), Vec::new(), Reader::default());
        for line in EXAMPLES.into_iter().flat_map(str::lines).filter(|line| !line.is_empty()) {
            let listed = line.strip_prefix("= ");
            names.extend(listed);
            // A name is an example too.
            let tasks = listed.into_iter().flat_map(|listed| listed.split('|')).chain(listed.is_none().then_some(line));
            examples.extend(tasks.map(|task| (names.len() - 1, reader.features(task))));
        }

        let mut features = FxHashMap::<Feature, Usage>::default();
        for (feature, _) in examples.iter().flat_map(|(_, own)| own) {
            features.entry(*feature).or_default().examples += 1;
        }
        features.values_mut().for_each(|usage| usage.rarity = (examples.len() as f32 / usage.examples as f32).ln());
        for (operation, own) in &examples {
            let squares = own.iter().map(|(feature, weight)| (features[feature].rarity * weight).powi(2));
            let length = squares.sum::<f32>().sqrt();
            for (feature, weight) in own {
                let weights = &mut features.entry(*feature).or_default().weights;
                match weights.last_mut() {
                    Some((last, sum)) if last == operation => *sum += weight / length,
                    _ => weights.push((*operation, weight / length)),
                }
            }
        }

        let mut squares = vec![0.0_f32; names.len()];
        for Usage { rarity, weights, .. } in features.values_mut() {
            for (operation, weight) in weights {
                *weight = weight.powf(DAMPING) * *rarity;
                squares[*operation] += weight.powi(2);
            }
        }
        let weights = features.values_mut().flat_map(|usage| &mut usage.weights);
        weights.for_each(|(operation, weight)| *weight /= squares[*operation].sqrt());
        Self { names, features }
    }
}

impl Feature {
    fn of(value: impl Hash) -> Self {
        Self(FxBuildHasher.hash_one(value))
    }
}

/// Stems each spelling only once.
#[derive(Default)]
struct Reader<'a>(FxHashMap<Cow<'a, str>, Feature>);

impl<'a> Reader<'a> {
    /// Each once, with its weight. Small words count, since "what's in" and "who has" say what is wanted.
    fn features(&mut self, task: &'a str) -> Vec<(Feature, f32)> {
        let mut features = Vec::new();
        let mut previous = Feature::default();
        for piece in task.split_whitespace().take(MAX_FIELD_WORDS).map(trim_piece) {
            let kind = kind_of(piece).or(piece.contains('/').then_some("path"));
            let mut own = words(piece).take(MAX_FIELD_WORDS).map(|word| self.feature_of(word));
            if kind.is_some() || piece.contains('_') {
                features.extend(own.by_ref().map(|feature| (feature, MINOR_WEIGHT)));
            }
            for feature in kind.map(|kind| Feature::of(("kind", kind))).into_iter().chain(own) {
                features.extend([(feature, 1.0), (Feature::of((previous, feature)), MINOR_WEIGHT)]);
                previous = feature;
            }
        }
        features.sort_unstable_by(|a, b| a.0.cmp(&b.0).then(b.1.total_cmp(&a.1)));
        features.dedup_by_key(|(feature, _)| *feature);
        features
    }

    /// One number is as good as another.
    fn feature_of(&mut self, word: Cow<'a, str>) -> Feature {
        let word = if word.starts_with(|c: char| c.is_ascii_digit()) { "0".into() } else { word };
        *self.0.entry(word).or_insert_with_key(|word| Feature::of(stem(word)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_operation_has_names_of_its_own_and_several_examples() {
        let mut seen = std::collections::BTreeSet::new();
        for block in EXAMPLES.into_iter().flat_map(|file| file.split("\n\n")) {
            let (heading, tasks) = block.split_once('\n').unwrap();
            assert!(heading.starts_with("= ") && seen.insert(heading) && tasks.lines().count() >= 6, "{heading}");
        }
        assert_eq!(seen.len(), OPERATIONS.count());
    }
}
