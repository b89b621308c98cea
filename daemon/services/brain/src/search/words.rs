//! From text to the terms that are indexed and searched for.

use std::borrow::Cow;
use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::FxHashSet;

/// Longer runs of letters are hashes or encoded data.
const MAX_WORD_BYTES: usize = 40;

static STOP_WORDS: LazyLock<FxHashSet<&str>> = LazyLock::new(|| {
    "a about after again all also am an and another any anything are as at back be because been before being between \
     both but by can could d did do does doing don down each every for from had has have he her here him his how i if \
     in into is it its just let ll m me might more most much must my need no not of off on one onto or other our out \
     over own please re s she should so some something such t than that the their them then there these they this \
     those through to too up us use ve very via want was we were what when where whether which while who will with \
     would you your"
        .split_whitespace()
        .collect()
});

/// The lowercase words of prose or of an identifier: `readFile`, `read_file` and `read file` give the same two.
pub fn words(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    let pieces = text.split(|c: char| !c.is_alphanumeric()).flat_map(humps);
    pieces
        .filter(|word| word.len() <= MAX_WORD_BYTES)
        .map(|word| if word.contains(char::is_uppercase) { word.to_lowercase().into() } else { word.into() })
}

pub fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.contains(word)
}

pub fn stem(word: &str) -> String {
    // The stemmer knows -ize and not -ise.
    let british = [("isation", "ization"), ("ising", "izing"), ("ised", "ized"), ("ise", "ize"), ("yse", "yze")];
    let american = british
        .into_iter()
        .find_map(|(ending, other)| Some([word.strip_suffix(ending).filter(|root| root.len() > 3)?, other].concat()));
    Stemmer::create(Algorithm::English).stem(american.as_deref().unwrap_or(word)).into_owned()
}

/// A description's opening sentence, which says what the thing does, and the rest, which says when and how.
pub fn opening(text: &str) -> (&str, &str) {
    const MAX_WORDS: usize = 24;
    let text = text.trim_start();
    let mut spaces = text.match_indices([' ', '\n']).enumerate();
    let end = spaces.find(|(count, (at, space))| {
        let before = &text[..*at];
        let ends_sentence = before.ends_with(['.', '!', '?']) && !before.ends_with("e.g.") && !before.ends_with("i.e.");
        // By convention "Use when..." comes next, and often with no full stop before it.
        *count + 1 == MAX_WORDS || *space == "\n" || ends_sentence || text[*at..].starts_with(" Use ")
    });
    text.split_at(end.map_or(text.len(), |(_, (at, _))| at))
}

/// At most `max_bytes` of text on one line, marked where it was cut.
pub fn clip(text: &str, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    let line = kept.split_whitespace().collect::<Vec<_>>().join(" ");
    if kept.len() < text.len() { line + "…" } else { line }
}

/// Splits where a capital follows a small letter, except in the few names that are spelt that way.
fn humps(mut word: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let whole = matches!(word, "GitHub" | "GitLab" | "JavaScript" | "TypeScript" | "PostgreSQL" | "MySQL");
        let hump =
            word.as_bytes().windows(2).position(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
        let (first, rest) = word.split_at(hump.filter(|_| !whole).map_or(word.len(), |at| at + 1));
        word = rest;
        Some(first).filter(|first| !first.is_empty())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_and_prose_give_the_same_words() {
        for text in ["readTextFile", "read_text-file", "Read TEXT file."] {
            assert_eq!(words(text).collect::<Vec<_>>(), ["read", "text", "file"]);
        }
        assert_eq!(words("GitHub naïve 日本語").collect::<Vec<_>>(), ["github", "naïve", "日本語"]);
    }

    #[test]
    fn both_spellings_of_english_share_a_stem() {
        assert_eq!(stem("optimisation"), stem("optimize"));
        assert_eq!(stem("analyse"), stem("analyzing"));
    }

    #[test]
    fn text_is_cut_between_sentences_and_between_characters() {
        assert_eq!(opening("Reads a file, e.g. a.txt. Use it often."), ("Reads a file, e.g. a.txt.", " Use it often."));
        assert_eq!(clip("né\n né", 6), "né n…");
        assert_eq!(clip("né", 2), "n…");
    }
}
