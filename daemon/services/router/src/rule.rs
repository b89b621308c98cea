//! The configured models, and the three-tier rule that answers until a router is trained.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use crate::query::hash_words;
use crate::rows::Example;
use crate::{Estimate, Estimates, Model, Query};

pub const TIERS: usize = 3;
const CHARS_PER_TOKEN: f64 = 4.0;
/// What an answer is taken to run to, until costs have been observed.
const OUTPUT_TOKENS: f64 = 1000.0;

static HARD: LazyLock<Vec<u32>> = LazyLock::new(|| {
    hash_words(
        "architecture architect design redesign refactor migrate migration concurrency concurrent deadlock race \
         distributed consensus security vulnerability cryptography optimize optimise performance prove proof \
         algorithm debug investigate leak protocol",
    )
});
static EASY: LazyLock<Vec<u32>> =
    LazyLock::new(|| hash_words("typo rename comment format spelling bump whitespace lint changelog readme"));

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

/// The models of the node's configuration, which may be none.
#[derive(Clone, Debug, Default)]
pub struct Catalog(pub BTreeMap<Model, Price>);

impl FromIterator<(Model, [f64; 2])> for Catalog {
    fn from_iter<I: IntoIterator<Item = (Model, [f64; 2])>>(prices: I) -> Self {
        Self(prices.into_iter().map(|(model, [input, output])| (model, Price { input, output })).collect())
    }
}

impl Price {
    fn of(self, query: &Query) -> f64 {
        ((f64::from(query.chars) / CHARS_PER_TOKEN).ceil() * self.input + OUTPUT_TOKENS * self.output) / 1e6
    }
}

impl Catalog {
    pub(crate) fn cost(&self, model: &Model, query: &Query) -> Option<f64> {
        self.0.get(model).map(|price| price.of(query))
    }

    /// Costs alone: a price says nothing of quality.
    pub(crate) fn estimates(&self, query: &Query) -> Estimates {
        self.0
            .iter()
            .map(|(model, price)| (model.clone(), Estimate { quality: None, cost_usd: price.of(query) }))
            .collect()
    }

    /// The models that are still in use: those with a price, and those of a file's rows.
    pub fn models_with(&self, rows: &[Example]) -> BTreeSet<Model> {
        let tried = || rows.iter().flat_map(|row| row.results.keys());
        tried().chain(self.or_stand_in(tried()).0.keys()).cloned().collect()
    }

    /// With no models configured, three stand in, for as long as the router has `learnt` of no others.
    pub(crate) fn or_stand_in<'a>(&self, mut learnt: impl Iterator<Item = &'a Model>) -> &Self {
        static STAND_IN: LazyLock<Catalog> = LazyLock::new(|| {
            let tiers = [("haiku", [1.0, 5.0]), ("sonnet", [3.0, 15.0]), ("opus", [5.0, 25.0])];
            tiers.into_iter().map(|(name, prices)| (name.parse().expect("a name"), prices)).collect()
        });
        if self.0.is_empty() && learnt.all(|model| STAND_IN.0.contains_key(model)) { &STAND_IN } else { self }
    }
}

/// 0, 1 or 2, by a prompt's length and its telling words.
pub fn tier(query: &Query) -> usize {
    let among = |list: &[u32]| list.iter().filter(|word| query.words.contains(word)).count().min(3) as f64;
    // From nothing at 50 characters to 1 at 5,000.
    let length = ((f64::from(query.chars.max(1)) / 50.0).log10() / 2.0).clamp(0.0, 1.0);
    let complexity = 0.2 + 0.55 * length + 0.2 * among(&HARD) - 0.15 * among(&EASY);
    [0.4, 0.7].into_iter().filter(|cut| complexity >= *cut).count()
}

/// The place, among `models` in order of cost, of the cheapest, the middle or the dearest.
pub fn place(query: &Query, models: usize) -> usize {
    models.saturating_sub(1) * tier(query) / (TIERS - 1)
}
