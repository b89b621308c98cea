//! The three-tier rule that a pick may ask for. Its tiers are also the bandit's contexts.

use std::sync::LazyLock;

use crate::query::{Query, hash_words};

pub const TIERS: usize = 3;

static HARD: LazyLock<Vec<u32>> = LazyLock::new(|| {
    hash_words(
        "architecture architect design redesign refactor migrate migration concurrency concurrent deadlock race \
         distributed consensus security vulnerability cryptography optimize optimise performance prove proof \
         algorithm debug investigate leak protocol",
    )
});
static EASY: LazyLock<Vec<u32>> =
    LazyLock::new(|| hash_words("typo rename comment format spelling bump whitespace lint changelog readme"));

/// How hard a prompt looks, from 0 to 2, by its length and its keywords.
pub fn tier(query: &Query) -> usize {
    let among = |list: &[u32]| list.iter().filter(|word| query.words.contains(word)).count().min(3) as f64;
    // From nothing at 50 characters to 1 at 5,000.
    let length = ((f64::from(query.chars.max(1)) / 50.0).log10() / 2.0).clamp(0.0, 1.0);
    let complexity = 0.2 + 0.55 * length + 0.2 * among(&HARD) - 0.15 * among(&EASY);
    [0.4, 0.7].into_iter().filter(|cut| complexity >= *cut).count()
}

/// The index of the model for the prompt's tier, among `models` in order of cost.
pub fn place(query: &Query, models: usize) -> usize {
    models.saturating_sub(1) * tier(query) / (TIERS - 1)
}
