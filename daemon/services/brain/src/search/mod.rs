//! Ranking by BM25F, over stems and their synonyms. For tools, [`ToolIndex`] adds what a task means.

mod fit;
mod operations;
mod query;
mod thesaurus;
mod tools;
pub mod words;

use std::borrow::Cow;

pub use operations::{Meaning, OPERATIONS};
pub use query::Query;
use rustc_hash::FxHashMap;
use thesaurus::THESAURUS;
pub use tools::ToolIndex;
use words::{is_stop_word, opening, stem, words};

/// BM25's usual constants: how soon repeats stop counting, and how much a long field is marked down.
const SATURATION: f32 = 1.2;
const LENGTH_PENALTY: f32 = 0.75;
/// The weights of a name, an opening sentence, the rest of a description, and details.
const FIELD_WEIGHTS: [f32; 4] = [3.0, 1.5, 0.4, 0.4];
const SYNONYM_WEIGHT: f32 = 0.65;
/// Of a name, a number or a path in a task, which is more likely a tool's input than its subject.
const ARGUMENT_WEIGHT: f32 = 0.3;
/// Of a tool that changes something, when the task is a question, and when it just doesn't have the tool's verb.
const UNASKED_CHANGE_WEIGHTS: [f32; 2] = [0.45, 0.7];
/// The score from which a term counts as met in full. A word of a name reaches it, and a passing mention doesn't.
const FULL_SCORE: f32 = 1.3;
/// The rest of a very long text is not indexed.
const MAX_FIELD_WORDS: usize = 400;

#[derive(Default)]
pub struct Document<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub details: &'a str,
}

pub struct Index {
    terms: FxHashMap<String, usize>,
    postings: Vec<Postings>,
    /// The terms of each document's name.
    names: Vec<Vec<usize>>,
    openings: Vec<Vec<usize>>,
    /// The verb that each document begins with, if it changes something.
    changes: Vec<Option<usize>>,
}

/// The documents that hold one term.
struct Postings {
    rarity: f32,
    hits: Vec<Hit>,
}

struct Reading {
    term: usize,
    rarity: f32,
    /// 1 for the task's own word, and less for a synonym.
    closeness: f32,
}

#[derive(Clone, Copy)]
pub struct Hit {
    pub document: usize,
    pub score: f32,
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
        let changes = |[_, opening, ..]: &[Vec<usize>; 4]| {
            opening.first().copied().filter(|verb| THESAURUS.changes(&vocabulary.stems[*verb]))
        };
        let changes = documents.iter().map(changes).collect();
        let (names, openings) = documents.into_iter().map(|[name, opening, ..]| (name, opening)).unzip();
        Self { terms: vocabulary.terms, postings, names, openings, changes }
    }

    /// The best documents first, and among equals the earliest. One that matches nothing is never returned.
    pub fn search(&self, query: &Query, limit: usize) -> Vec<Hit> {
        let mut tallies = vec![Tally::default(); self.names.len()];
        let mut asked_for = vec![0.0_f32; self.postings.len()];
        for term in query.terms() {
            let importance = if query.is_argument(term) { ARGUMENT_WEIGHT } else { 1.0 };
            for Reading { term, rarity, closeness } in self.readings(term, query) {
                let weight = importance * closeness;
                asked_for[term] = asked_for[term].max(weight);
                for hit in &self.postings[term].hits {
                    tallies[hit.document].offer(hit.score * rarity * weight, hit.strength() * weight);
                }
            }
            tallies.iter_mut().for_each(Tally::close_term);
        }
        // Meeting more of the task counts for more, and so does a name with nothing in it that wasn't asked for.
        let score = |(document, tally): (usize, &Tally)| {
            let name = &self.names[document];
            let name_met = name.iter().map(|term| asked_for[*term]).sum::<f32>() / name.len().max(1) as f32;
            let mood = match self.changes[document] {
                Some(_) if query.is_question => UNASKED_CHANGE_WEIGHTS[0],
                Some(verb) if asked_for[verb] == 0.0 => UNASKED_CHANGE_WEIGHTS[1],
                _ => 1.0,
            };
            Hit { document, score: tally.total * tally.terms_met.sqrt() * (1.0 + name_met) * mood }
        };
        best_first(tallies.iter().enumerate().filter(|(_, tally)| tally.total > 0.0).map(score).collect(), limit)
    }

    fn hit(&self, term: usize, document: usize) -> Option<Hit> {
        let hits = &self.postings[term].hits;
        hits.binary_search_by_key(&document, |hit| hit.document).ok().map(|place| hits[place])
    }

    /// The indexed terms that a term of the query may mean.
    fn readings<'a>(&'a self, term: &str, query: &'a Query) -> impl Iterator<Item = Reading> + use<'a> {
        let find = |term: &str| self.terms.get(term).map(|term| (*term, self.postings[*term].rarity));
        let own = find(term);
        // A rare synonym of a common word says no more than the word did.
        let most = own.map_or(f32::MAX, |(_, rarity)| rarity);
        let others = THESAURUS.synonyms(term).iter().filter(|other| !query.terms().contains(other));
        let synonyms = others.filter_map(move |other| find(other));
        let own = own.map(|(term, rarity)| Reading { term, rarity, closeness: 1.0 });
        synonyms
            .map(move |(term, rarity)| Reading { term, rarity: rarity.min(most), closeness: SYNONYM_WEIGHT })
            .chain(own)
    }
}

fn best_first(mut hits: Vec<Hit>, limit: usize) -> Vec<Hit> {
    let order = |a: &Hit, b: &Hit| b.score.total_cmp(&a.score).then(a.document.cmp(&b.document));
    if hits.len() > limit {
        hits.select_nth_unstable_by(limit, order);
        hits.truncate(limit);
    }
    hits.sort_unstable_by(order);
    hits
}

/// BM25's inverse document frequency.
fn rarity(holders: usize, documents: usize) -> f32 {
    ((documents as f32 + 1.0) / (holders as f32 + 0.5)).ln()
}

impl Postings {
    fn new(mut hits: Vec<Hit>, documents: usize) -> Self {
        hits.iter_mut().for_each(|hit| hit.score *= (SATURATION + 1.0) / (hit.score + SATURATION));
        Self { rarity: rarity(hits.len(), documents), hits }
    }
}

/// One document's score so far. A term counts once, by its best reading, however many synonyms the document holds.
#[derive(Clone, Default)]
struct Tally {
    total: f32,
    terms_met: f32,
    /// Its score, and how fully it meets the term.
    best_reading: (f32, f32),
}

impl Tally {
    fn offer(&mut self, score: f32, strength: f32) {
        if score > self.best_reading.0 {
            self.best_reading = (score, strength);
        }
    }

    fn close_term(&mut self) {
        let (score, strength) = std::mem::take(&mut self.best_reading);
        self.total += score;
        self.terms_met += strength;
    }
}

impl Hit {
    /// Of a posting: from 0 to 1.
    fn strength(self) -> f32 {
        (self.score / FULL_SCORE).min(1.0)
    }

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
    fn a_verb_alone_does_not_make_a_tool_fit() {
        let index = Index::new([Document { name: "delete_note", description: "Deletes a note.", details: "" }]);
        let fits = |task| !index.suggest(&Query::new(task), 3).is_empty();
        assert!(fits("get rid of the note about Ada") && !fits("delete my bank account"));
    }

    #[test]
    fn a_question_is_not_answered_by_a_deletion() {
        assert_eq!(found("which notes did I delete?")[0], "list_notes");
    }

    #[test]
    fn unknown_words_and_parts_of_words_find_nothing() {
        assert!(found("the xyzzy of a denoted enlistment").is_empty());
    }
}
