//! Whether a document can do a task at all. The best of a ranking may share only a verb with it, or a word by chance.

use super::thesaurus::THESAURUS;
use super::{Hit, Index, Query, Reading};

/// How much of a task, by weight, a document must meet.
const MIN_SHARE: f32 = 0.2;
/// The further words of a long task are mostly its story.
const MAX_TASK_WEIGHT: f32 = 3.0;
/// A mention in passing is no sign that a document is about the subject.
const MIN_SUBJECT_STRENGTH: f32 = 0.5;
/// One of this many best documents must fit.
const CANDIDATES: usize = 3;

/// What a term of a task says about its subject.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// A verb such as "create", which most tools and most tasks have.
    Generic,
    /// A name, a number or a path, which is more likely the tool's input than its subject.
    Argument,
    /// Neither a document nor the thesaurus has it.
    Unknown,
    Subject,
}

impl Role {
    fn weight(self) -> f32 {
        match self {
            Self::Argument => 0.1,
            Self::Generic => 0.4,
            Self::Unknown => 0.5,
            Self::Subject => 1.0,
        }
    }
}

impl Index {
    /// Like [`Self::search`], but gives nothing if none of the best documents fits the task.
    pub fn suggest(&self, query: &Query, limit: usize) -> Vec<Hit> {
        let hits = self.search(query, limit);
        if self.best_share_met(query, &hits) >= MIN_SHARE { hits } else { Vec::new() }
    }

    pub(super) fn best_share_met(&self, query: &Query, hits: &[Hit]) -> f32 {
        hits.iter().take(CANDIDATES).map(|hit| self.share_met(query, hit.document)).fold(0.0, f32::max)
    }

    fn share_met(&self, query: &Query, document: usize) -> f32 {
        let terms: Vec<_> =
            query.terms().iter().map(|term| (self.role(term, query), self.strength(term, query, document))).collect();
        let has_subject = terms.iter().any(|(role, _)| matches!(role, Role::Subject | Role::Unknown));
        if has_subject
            && !terms.iter().any(|(role, strength)| *role == Role::Subject && *strength >= MIN_SUBJECT_STRENGTH)
        {
            return 0.0;
        }
        let met: f32 = terms.iter().map(|(role, strength)| role.weight() * strength).sum();
        met / terms.iter().map(|(role, _)| role.weight()).sum::<f32>().min(MAX_TASK_WEIGHT)
    }

    fn role(&self, term: &str, query: &Query) -> Role {
        if THESAURUS.is_generic(term) {
            Role::Generic
        } else if query.is_argument(term) {
            Role::Argument
        } else if self.readings(term, query).next().is_some() || !THESAURUS.synonyms(term).is_empty() {
            Role::Subject
        } else {
            Role::Unknown
        }
    }

    /// From 0 to 1.
    fn strength(&self, term: &str, query: &Query, document: usize) -> f32 {
        let in_document = |reading: Reading| Some(self.hit(reading.term, document)?.strength() * reading.closeness);
        self.readings(term, query).filter_map(in_document).fold(0.0, f32::max)
    }
}
