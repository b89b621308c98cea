//! What the router keeps of a prompt: its length and make-up, the hashes of its words, and the caller's embedding.

use std::hash::Hasher;

use fnv::FnvHasher;
use harness_proto::{Error, Result, without_bom};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The rest of a prompt counts only towards its length.
const MAX_WORDS: usize = 2048;
const MAX_EMBEDDING: usize = 4096;
const WORD_BITS: u32 = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub chars: u32,
    /// How many are digits, symbols and line ends, which tells sums and code from prose.
    pub(crate) make_up: Option<[u32; 3]>,
    pub(crate) words: Vec<u32>,
    pub embedding: Option<Embedding>,
}

/// A direction: finite, and not all zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<f32>")]
pub struct Embedding(Vec<f32>);

impl Query {
    pub fn new(prompt: &str, embedding: Option<Embedding>) -> Result<Self> {
        let prompt = without_bom(prompt).trim();
        if prompt.is_empty() && embedding.is_none() {
            return Err(Error::invalid("the `prompt` is missing or empty", "Give a prompt, an embedding or both."));
        }
        let count = |is: fn(&char) -> bool| prompt.chars().filter(is).count().try_into().unwrap_or(u32::MAX);
        let chars = count(|c| *c != '\r');
        let is_symbol = |c: &char| !c.is_alphanumeric() && !c.is_whitespace();
        let make_up = (chars > 0).then(|| [count(char::is_ascii_digit), count(is_symbol), count(|c| *c == '\n')]);
        Ok(Self { chars, make_up, words: hash_words(prompt), embedding })
    }

    /// All that is shared of a prompt.
    pub fn of_length(chars: u32) -> Self {
        Self { chars, ..Self::default() }
    }

    /// The same words and make-up, in fewer characters. `None` if it has no more than that.
    pub(crate) fn shortened_to(&self, chars: u32) -> Option<Self> {
        let scale = |count: u32| (u64::from(count) * u64::from(chars) / u64::from(self.chars)) as u32;
        let make_up = self.make_up.filter(|_| chars > 0);
        (self.chars > chars).then(|| Self { chars, make_up: make_up.map(|counts| counts.map(scale)), ..self.clone() })
    }

    /// A number from 0 to 1 that looks random, and is always the same for one prompt.
    pub(crate) fn lot(&self) -> f64 {
        let mut hasher = FnvHasher::default();
        let embedding = self.embedding.iter().flat_map(|embedding| &embedding.0).map(|number| number.to_bits());
        self.words
            .iter()
            .copied()
            .chain([self.chars])
            .chain(embedding)
            .for_each(|part| hasher.write(&part.to_le_bytes()));
        fastrand::Rng::with_seed(hasher.finish()).f64()
    }

    /// Each word and each pair of neighbours, with how often it occurs.
    pub(crate) fn terms(&self) -> Vec<(u32, u32)> {
        let pair = |pair: &[u32]| spread(u64::from(pair[0]) << 32 | u64::from(pair[1]), 31) | 1 << 31;
        let mut all: Vec<_> = self.words.iter().copied().chain(self.words.windows(2).map(pair)).collect();
        all.sort_unstable();
        all.chunk_by(u32::eq).map(|run| (run[0], run.len() as u32)).collect()
    }
}

impl Embedding {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Refuses any size but `wanted`, which is that of `whose` embeddings.
    pub fn check_size(&self, wanted: usize, whose: &str) -> Result<()> {
        if self.size() == wanted {
            return Ok(());
        }
        let theirs = if wanted == 0 { "none".into() } else { wanted.to_string() };
        let message = format!("the embedding has {} numbers, and {whose} has {theirs}", self.size());
        Err(Error::invalid(message, "Use one embedding model throughout, or leave the embedding out."))
    }

    pub(crate) fn unit(&self) -> impl Iterator<Item = f32> {
        let length = self.0.iter().map(|x| f64::from(*x).powi(2)).sum::<f64>().sqrt();
        self.0.iter().map(move |x| (f64::from(*x) / length) as f32)
    }
}

impl TryFrom<Vec<f32>> for Embedding {
    type Error = Error;

    fn try_from(numbers: Vec<f32>) -> Result<Self> {
        Error::at_most(MAX_EMBEDDING, numbers.len(), "numbers in an embedding")?;
        if numbers.iter().all(|x| x.is_finite()) && numbers.iter().any(|x| *x != 0.0) {
            return Ok(Self(numbers));
        }
        Err(Error::invalid("an embedding must be finite numbers, not all zero", "Check what made it."))
    }
}

pub(crate) fn hash_words(text: &str) -> Vec<u32> {
    let mut words = Vec::new();
    let mut open = None::<FnvHasher>;
    for c in text.chars().chain([' ']) {
        let in_word = c.is_alphanumeric() || c == '_';
        if in_word {
            let hasher = open.get_or_insert_default();
            c.to_lowercase().for_each(|lower| hasher.write(lower.encode_utf8(&mut [0; 4]).as_bytes()));
        }
        // Chinese and Japanese have no spaces, so each of their characters ends a word.
        if !in_word || ('\u{3040}'..='\u{9fff}').contains(&c) {
            words.extend(open.take().map(|hasher| spread(hasher.finish(), WORD_BITS)));
            if words.len() == MAX_WORDS {
                break;
            }
        }
    }
    words
}

/// The top `bits` of SplitMix64's finalizer. One multiplication would leave words that differ in a digit colliding.
fn spread(value: u64, bits: u32) -> u32 {
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> (64 - bits)) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_and_line_endings_change_nothing() {
        let [plain, typed] =
            ["fix the\nÉtude", "\u{feff}FIX the\r\nétude\r\n"].map(|text| Query::new(text, None).unwrap());
        assert_eq!(plain, typed);
        assert_eq!(plain.terms().len(), 5);
        assert_eq!(hash_words("修复错误").len(), 4);
        assert_eq!(hash_words(&"word ".repeat(5000)).len(), MAX_WORDS);
    }

    /// Stored artifacts and decisions hold these, so another hash needs another format.
    #[test]
    fn the_hash_of_a_word_is_fixed() {
        assert_eq!(hash_words("A"), [11_275]);
    }

    /// Chance gives about 12.
    #[test]
    fn numbered_words_collide_no_more_than_any_others() {
        let hashes: std::collections::BTreeSet<_> = (0..5000).flat_map(|n| hash_words(&format!("unit{n}"))).collect();
        assert!(5000 - hashes.len() < 25, "{}", hashes.len());
    }
}
