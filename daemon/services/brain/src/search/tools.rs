//! Ranks tools by the operations that a task asks for, and by the words that it shares with them.

use std::cell::OnceCell;

use super::operations::{Meaning, OPERATIONS};
use super::thesaurus::THESAURUS;
use super::{Document, Hit, Index, Query, Reading, best_first, rarity};

/// How many tools are taken from a search by words.
const CANDIDATES: usize = 20;
/// What a perfect match of words is worth, on the scale of [`Meaning::likeness`].
const WORDS_WEIGHT: f32 = 0.3;
/// Words count for less where the examples know the tool, and would have found it.
const FAMILIAR_DISCOUNT: f32 = 0.55;
/// The score by words that counts as half of a perfect match, as a share of the rarity of a word that only one tool has.
const HALF_SCORE: f32 = 0.75;
/// Nothing fits if the best tool scores less than this, or less than this share of an operation that no tool offers.
const MIN_SCORE: f32 = 0.06;
const MIN_SHARE_OF_UNOFFERED: f32 = 0.5;

/// How well a word of an operation's name is met in a tool's opening sentence, and further on. In its name, fully.
const IN_OPENING: f32 = 0.7;
const IN_PASSING: f32 = 0.2;
/// Tools differ in their verbs, such as "get" and "read", and some have none.
const OTHER_VERB: f32 = 0.5;
const NO_VERB: f32 = 0.3;
const MIN_COVER: f32 = 0.2;

pub struct ToolIndex {
    pub words: Index,
    offers: OnceCell<Offers>,
}

/// Which tool offers which operation, each with a score from 0 to 1.
struct Offers {
    by_operation: Vec<Vec<Hit>>,
    /// Each tool's best score, which says how well the examples know it.
    familiarity: Vec<f32>,
}

impl ToolIndex {
    pub fn new<'a>(tools: impl IntoIterator<Item = Document<'a>>) -> Self {
        Self { words: Index::new(tools), offers: OnceCell::new() }
    }

    /// The best first, with scores in hundredths. Gives nothing if no tool fits the task.
    pub fn suggest(&self, query: &Query, meanings: &[Meaning], limit: usize) -> Vec<Hit> {
        let Offers { by_operation, familiarity } = self.offers.get_or_init(|| self.find_offers());
        let mut scores = vec![0.0_f32; self.words.names.len()];
        let mut unoffered = 0.0_f32;
        for Meaning { operation, likeness } in meanings {
            let offers = &by_operation[*operation];
            let best = offers.iter().map(|offer| offer.score).fold(0.0, f32::max);
            unoffered = unoffered.max(likeness * (1.0 - best.sqrt()));
            let weight = likeness * (likeness / meanings[0].likeness).powi(2);
            for Hit { document, score } in offers {
                scores[*document] = scores[*document].max(weight * score);
            }
        }
        let by_words = self.words.search(query, CANDIDATES);
        let trust = (1.0 + 2.0 * self.words.best_share_met(query, &by_words).min(1.0)) / 3.0;
        let half = HALF_SCORE * rarity(1, scores.len());
        for Hit { document, score } in &by_words {
            let weight = WORDS_WEIGHT * (1.0 - FAMILIAR_DISCOUNT * familiarity[*document].powi(2));
            scores[*document] += weight * trust * score / (by_words[0].score + half);
        }

        if scores.iter().all(|score| *score < MIN_SCORE.max(MIN_SHARE_OF_UNOFFERED * unoffered)) {
            return Vec::new();
        }
        let related = scores.into_iter().enumerate().filter(|(_, score)| *score >= MIN_SCORE / 10.0);
        best_first(related.map(|(document, score)| Hit { document, score: 100.0 * score }).collect(), limit)
    }

    fn find_offers(&self) -> Offers {
        let by_operation = Vec::from_iter((0..OPERATIONS.count()).map(|operation| self.offers_of(operation)));
        let mut familiarity = vec![0.0_f32; self.words.names.len()];
        for Hit { document, score } in by_operation.iter().flatten() {
            familiarity[*document] = familiarity[*document].max(*score);
        }
        Offers { by_operation, familiarity }
    }

    /// A tool comes once for each name of the operation that it meets.
    fn offers_of(&self, operation: usize) -> Vec<Hit> {
        let mut offers = Vec::new();
        for name in OPERATIONS.names(operation).map(Query::new) {
            let subjects = name.terms().iter().filter(|term| !THESAURUS.is_generic(term));
            let holders = subjects
                .map(|term| self.words.terms.get(term).map_or(&[][..], |term| &self.words.postings[*term].hits));
            let candidates =
                holders.min_by_key(|hits| hits.len()).unwrap_or_default().iter().map(|&Hit { document, .. }| {
                    let cover = self.cover(&name, document);
                    (document, cover, cover * (1.0 + self.focus(&name, document)))
                });
            let candidates: Vec<_> = candidates.filter(|(_, cover, _)| *cover > MIN_COVER).collect();
            let best = candidates.iter().map(|(.., fit)| *fit).fold(0.0, f32::max);
            let offer = |(document, cover, fit)| Hit { document, score: cover * fit / best };
            offers.extend(candidates.into_iter().map(offer));
        }
        offers
    }

    /// How much of an operation's name a tool meets, from 0 to 1. It must have every word but the verb.
    fn cover(&self, name: &Query, document: usize) -> f32 {
        let place_weight = |term: usize| match self.words.hit(term, document) {
            None => 0.0,
            Some(_) if self.words.names[document].contains(&term) => 1.0,
            Some(_) if self.words.openings[document].contains(&term) => IN_OPENING,
            Some(_) => IN_PASSING,
        };
        let has_own_verb =
            self.words.openings[document].first().is_some_and(|verb| self.words.names[document].contains(verb));
        let met = name.terms().iter().map(|term| {
            let least = if THESAURUS.is_generic(term) && !has_own_verb { NO_VERB } else { 0.0 };
            self.readings(term, name).map(|(term, closeness)| closeness * place_weight(term)).fold(least, f32::max)
        });
        met.product::<f32>().powf((name.terms().len() as f32).sqrt().recip())
    }

    /// How much of a tool's name is in the operation's, from 0 to 1.
    fn focus(&self, name: &Query, document: usize) -> f32 {
        let (mut met, mut whole) = (0.0, f32::EPSILON);
        for own in &self.words.names[document] {
            let readings = name.terms().iter().flat_map(|term| self.readings(term, name));
            let closeness =
                readings.filter(|(term, _)| term == own).map(|(_, closeness)| closeness).fold(0.0, f32::max);
            met += self.words.postings[*own].rarity * closeness;
            whole += self.words.postings[*own].rarity;
        }
        met / whole
    }

    /// Only a verb may stand for another. The thesaurus's other synonyms are too loose to say what a tool is.
    fn readings<'a>(&'a self, term: &str, name: &'a Query) -> impl Iterator<Item = (usize, f32)> + use<'a> {
        let is_verb = THESAURUS.is_generic(term);
        self.words.readings(term, name).filter_map(move |Reading { term, closeness, .. }| match closeness == 1.0 {
            true => Some((term, 1.0)),
            false => is_verb.then_some((term, OTHER_VERB)),
        })
    }
}
