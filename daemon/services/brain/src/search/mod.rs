//! Ranking by BM25F, over stems and their synonyms.

mod thesaurus;
pub mod words;

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use thesaurus::THESAURUS;
use words::{is_stop_word, opening, stem, words};

/// BM25's usual constants: how soon repeats stop counting, and how much a long field is marked down.
const SATURATION: f32 = 1.2;
const LENGTH_PENALTY: f32 = 0.75;
/// The weights of a name, an opening sentence, the rest of a description, and details.
const FIELD_WEIGHTS: [f32; 4] = [3.0, 1.5, 0.4, 0.4];
const SYNONYM_WEIGHT: f32 = 0.75;
/// The rest of a very long text is not indexed.
const MAX_FIELD_WORDS: usize = 400;

#[derive(Default)]
pub struct Document<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub details: &'a str,
}

/// The distinct terms of a task, in order.
pub struct Query(Vec<String>);

pub struct Index {
    terms: FxHashMap<String, usize>,
    postings: Vec<Postings>,
    /// The terms of each document's name.
    names: Vec<Vec<usize>>,
}

/// The documents that hold one term.
struct Postings {
    rarity: f32,
    hits: Vec<Hit>,
}

#[derive(Clone, Copy)]
pub struct Hit {
    pub document: usize,
    pub score: f32,
}

impl Query {
    pub fn new(text: &str) -> Self {
        let mut terms = Vec::new();
        let mut previous = String::new();
        for word in words(text).take(MAX_FIELD_WORDS) {
            let current = stem(&word);
            let phrase = THESAURUS.phrase(&previous, &current);
            // The "get" of "get rid" doesn't mean what it does alone.
            terms.pop_if(|last| phrase.is_some() && *last == previous);
            let own = Some(current.as_str()).filter(|_| !is_stop_word(&word));
            for term in own.into_iter().chain(phrase) {
                if !terms.iter().any(|known| known == term) {
                    terms.push(term.to_owned());
                }
            }
            previous = current;
        }
        Self(terms)
    }

    pub fn terms(&self) -> &[String] {
        &self.0
    }

    pub fn shares_any(&self, other: &Self) -> bool {
        self.0.iter().any(|term| other.0.contains(term))
    }
}

impl Index {
    pub fn new<'a>(documents: impl IntoIterator<Item = Document<'a>>) -> Self {
        let mut vocabulary = Vocabulary::default();
        let fields = |document: Document<'a>| {
            let (first, rest) = opening(document.description);
            [document.name, first, rest, document.details].map(|text| vocabulary.read(text))
        };
        let documents: Vec<_> = documents.into_iter().map(fields).collect();
        let mean_lengths: [f32; 4] = std::array::from_fn(|field| {
            let lengths = documents.iter().map(|fields| fields[field].len()).filter(|length| *length > 0);
            lengths.clone().sum::<usize>() as f32 / lengths.count().max(1) as f32
        });

        let mut postings = vec![Vec::<Hit>::new(); vocabulary.stems.len()];
        for (document, fields) in documents.iter().enumerate() {
            for ((terms, weight), mean) in fields.iter().zip(FIELD_WEIGHTS).zip(mean_lengths) {
                let score = weight / (1.0 - LENGTH_PENALTY + LENGTH_PENALTY * terms.len() as f32 / mean);
                for term in terms {
                    match postings[*term].last_mut() {
                        Some(last) if last.document == document => last.score += score,
                        _ => postings[*term].push(Hit { document, score }),
                    }
                }
            }
        }
        let postings = postings.into_iter().map(|hits| Postings::new(hits, documents.len())).collect();
        Self { terms: vocabulary.terms, postings, names: documents.into_iter().map(|[name, ..]| name).collect() }
    }

    /// The best documents first, and among equals the earliest. One that matches nothing is never returned.
    pub fn search(&self, query: &Query, limit: usize) -> Vec<Hit> {
        let mut tallies = vec![Tally::default(); self.names.len()];
        let mut asked_for = vec![false; self.postings.len()];
        for term in query.terms() {
            for (reading, weight) in self.readings(term, query) {
                asked_for[reading] = true;
                for hit in &self.postings[reading].hits {
                    tallies[hit.document].offer(hit.score * weight);
                }
            }
            tallies.iter_mut().for_each(Tally::close_term);
        }
        // Meeting more of the task counts for more, and so does a name with nothing in it that wasn't asked for.
        let score = |(document, tally): (usize, &Tally)| {
            let name = &self.names[document];
            let name_met = name.iter().filter(|term| asked_for[**term]).count() as f32 / name.len().max(1) as f32;
            Hit { document, score: tally.total * tally.terms_met.sqrt() * (1.0 + name_met) }
        };
        let mut hits: Vec<_> = tallies.iter().enumerate().filter(|(_, tally)| tally.total > 0.0).map(score).collect();
        let order = |a: &Hit, b: &Hit| b.score.total_cmp(&a.score).then(a.document.cmp(&b.document));
        if hits.len() > limit {
            hits.select_nth_unstable_by(limit, order);
            hits.truncate(limit);
        }
        hits.sort_unstable_by(order);
        hits
    }

    /// The indexed terms that a term of the query may mean, each with its weight.
    fn readings<'a>(&'a self, term: &str, query: &'a Query) -> impl Iterator<Item = (usize, f32)> + use<'a> {
        let find = |term: &str| self.terms.get(term).map(|term| (*term, self.postings[*term].rarity));
        let own = find(term);
        // A rare synonym of a common word says no more than the word did.
        let most = own.map_or(f32::MAX, |(_, rarity)| rarity);
        let others = THESAURUS.synonyms(term).iter().filter(|other| !query.terms().contains(other));
        let synonyms = others.filter_map(move |other| find(other));
        synonyms.map(move |(term, rarity)| (term, SYNONYM_WEIGHT * rarity.min(most))).chain(own)
    }
}

impl Postings {
    fn new(mut hits: Vec<Hit>, documents: usize) -> Self {
        let holders = hits.len() as f32;
        hits.iter_mut().for_each(|hit| hit.score *= (SATURATION + 1.0) / (hit.score + SATURATION));
        Self { rarity: (1.0 + (documents as f32 - holders + 0.5) / (holders + 0.5)).ln(), hits }
    }
}

/// One document's score so far. A term counts once, by its best reading, however many synonyms the document holds.
#[derive(Clone, Default)]
struct Tally {
    total: f32,
    terms_met: f32,
    best_reading: f32,
}

impl Tally {
    fn offer(&mut self, score: f32) {
        self.best_reading = self.best_reading.max(score);
    }

    fn close_term(&mut self) {
        self.terms_met += f32::from(self.best_reading > 0.0);
        self.total += std::mem::take(&mut self.best_reading);
    }
}

impl Hit {
    /// The score to two places, which is all that it is good for.
    pub fn rounded(self) -> f64 {
        (f64::from(self.score) * 100.0).round() / 100.0
    }
}

/// Numbers terms, and stems each spelling only once.
#[derive(Default)]
struct Vocabulary<'a> {
    terms: FxHashMap<String, usize>,
    stems: Vec<String>,
    spellings: FxHashMap<Cow<'a, str>, usize>,
}

impl<'a> Vocabulary<'a> {
    fn read(&mut self, text: &'a str) -> Vec<usize> {
        let mut terms = Vec::new();
        let mut previous = None::<usize>;
        for word in words(text).take(MAX_FIELD_WORDS) {
            let current = self.spellings.get(&word).copied().unwrap_or_else(|| {
                let term = self.number(&stem(&word));
                self.spellings.insert(word.clone(), term);
                term
            });
            terms.extend((!is_stop_word(&word)).then_some(current));
            let phrase = previous.and_then(|first| THESAURUS.phrase(&self.stems[first], &self.stems[current]));
            terms.extend(phrase.map(|phrase| self.number(phrase)));
            previous = Some(current);
        }
        terms
    }

    fn number(&mut self, term: &str) -> usize {
        *self.terms.entry(term.into()).or_insert_with(|| {
            self.stems.push(term.into());
            self.stems.len() - 1
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(task: &str) -> Vec<&'static str> {
        let tools = [
            ("list_notes", "Lists the notes. Use delete_note to delete one."),
            ("delete_note", "Deletes a note."),
            ("erase_note", "Erases a note."),
            ("rollback", "Returns to an earlier version."),
        ];
        let index = Index::new(tools.map(|(name, description)| Document { name, description, details: "" }));
        index.search(&Query::new(task), 3).iter().map(|hit| tools[hit.document].0).collect()
    }

    #[test]
    fn a_name_beats_a_synonym_and_a_synonym_beats_a_mention() {
        assert_eq!(found("deleting"), ["delete_note", "erase_note", "list_notes"]);
    }

    #[test]
    fn a_phrase_finds_its_one_word_form() {
        assert_eq!(found("rolling back"), ["rollback"]);
    }

    #[test]
    fn unknown_words_and_parts_of_words_find_nothing() {
        assert!(found("the xyzzy of a denoted enlistment").is_empty());
    }
}
