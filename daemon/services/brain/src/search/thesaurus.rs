//! General synonyms, so that a task need not use a tool's own words.

use std::sync::LazyLock;

use rustc_hash::{FxHashMap, FxHashSet};

use super::words::stem;

pub static THESAURUS: LazyLock<Thesaurus> = LazyLock::new(|| Thesaurus::parse(include_str!("thesaurus.txt")));

#[derive(Default)]
pub struct Thesaurus {
    synonyms: FxHashMap<String, Vec<String>>,
    generic: FxHashSet<String>,
    changing: FxHashSet<String>,
    /// By the stem of a phrase's first word: the stem of its second, and the term for the two.
    phrases: FxHashMap<String, Vec<(String, String)>>,
}

impl Thesaurus {
    pub fn synonyms(&self, term: &str) -> &[String] {
        self.synonyms.get(term).map_or(&[], Vec::as_slice)
    }

    pub fn is_generic(&self, term: &str) -> bool {
        self.generic.contains(term)
    }

    pub fn changes(&self, verb: &str) -> bool {
        self.changing.contains(verb)
    }

    /// The one term for two stems that mean something together, such as `roll back`.
    pub fn phrase(&self, first: &str, second: &str) -> Option<&str> {
        self.phrases.get(first)?.iter().find(|(ending, _)| ending == second).map(|(_, term)| term.as_str())
    }

    fn parse(text: &str) -> Self {
        let mut thesaurus = Self::default();
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            if let Some(listed) = line.strip_prefix(['*', '!']) {
                let terms: Vec<_> = listed.split_whitespace().map(|entry| thesaurus.term(entry)).collect();
                if line.starts_with('*') { &mut thesaurus.generic } else { &mut thesaurus.changing }.extend(terms);
                continue;
            }
            let (said, meant) = line.split_once('>').unwrap_or((line, line));
            let [said, meant] = [said, meant]
                .map(|side| side.split_whitespace().map(|entry| thesaurus.term(entry)).collect::<Vec<_>>());
            for term in said {
                let known = thesaurus.synonyms.entry(term.clone()).or_default();
                known.extend(meant.iter().filter(|other| **other != term).cloned());
                known.sort();
                known.dedup();
            }
        }
        thesaurus
    }

    fn term(&mut self, entry: &str) -> String {
        let Some((first, second)) = entry.split_once('-') else { return stem(entry) };
        self.phrases.entry(stem(first)).or_default().push((stem(second), entry.into()));
        entry.into()
    }
}
