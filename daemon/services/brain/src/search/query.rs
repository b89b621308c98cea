//! A task's words, and what its form says: which words are mere input, and whether it asks a question.

use super::MAX_FIELD_WORDS;
use super::thesaurus::THESAURUS;
use super::words::{is_stop_word, stem, words};

/// A task that begins with one of these only wants to know something.
const QUESTION_WORDS: &str = "what which who whom whose when where why how is are was were did does has have any anyone \
                              show list find search look read print view display summarize";

pub struct Query {
    /// The distinct terms of a task, in order.
    terms: Vec<String>,
    /// Those that come only from names, numbers, paths and quotations.
    arguments: Vec<String>,
    pub(super) is_question: bool,
}

impl Query {
    pub fn new(text: &str) -> Self {
        let is_question = words(text).next().is_some_and(|first| QUESTION_WORDS.split(' ').any(|word| word == first));
        let mut query = Self { terms: Vec::new(), arguments: Vec::new(), is_question };
        let mut previous = String::new();
        let pieces = text.split(['"', '`', '“', '”']).enumerate().flat_map(|(part, text)| {
            let is_quoted = part % 2 == 1;
            text.split_whitespace().map(move |piece| (trim_piece(piece), is_quoted))
        });
        for (place, (piece, is_quoted)) in pieces.take(MAX_FIELD_WORDS).enumerate() {
            let kind = kind_of(piece);
            let is_input = is_quoted || kind.is_some() || piece.contains(|c: char| c.is_ascii_digit());
            for word in words(piece).take(MAX_FIELD_WORDS - query.terms.len().min(MAX_FIELD_WORDS)) {
                let current = stem(&word);
                let phrase = THESAURUS.phrase(&previous, &current);
                // The "get" of "get rid" doesn't mean what it does alone.
                query.terms.pop_if(|last| phrase.is_some() && *last == previous);
                let is_name =
                    place > 0 && piece.starts_with(char::is_uppercase) && THESAURUS.synonyms(&current).is_empty();
                // A question's first word, such as "who", says what kind of answer it wants.
                let own = Some(current.as_str())
                    .filter(|_| !is_stop_word(&word) || (place == 0 && !THESAURUS.synonyms(&current).is_empty()));
                own.into_iter()
                    .chain(phrase)
                    .for_each(|term| query.add(term, is_input || is_name || is_stop_word(term)));
                previous = current;
            }
            kind.into_iter().for_each(|kind| query.add(&stem(kind), false));
        }
        query
    }

    pub fn terms(&self) -> &[String] {
        &self.terms
    }

    pub fn shares_any(&self, other: &Self) -> bool {
        self.terms.iter().any(|term| other.terms.contains(term))
    }

    pub(super) fn is_argument(&self, term: &str) -> bool {
        self.arguments.iter().any(|argument| argument == term)
    }

    fn add(&mut self, term: &str, is_argument: bool) {
        if !is_argument {
            self.arguments.retain(|argument| argument != term);
        }
        if !self.terms.iter().any(|known| known == term) {
            self.terms.push(term.into());
            self.arguments.extend(is_argument.then(|| term.into()));
        }
    }
}

/// Takes off the punctuation of the sentence, and leaves that of a path or a name.
pub(super) fn trim_piece(piece: &str) -> &str {
    piece.trim_start_matches(['(', '\'', '"', '`']).trim_end_matches(|c| ",.;:!?)'\"`".contains(c))
}

/// What an address, a path or a hash stands for.
pub(super) fn kind_of(piece: &str) -> Option<&'static str> {
    let ending = piece.split('/').next()?.rsplit_once('.').map(|(_, ending)| ending);
    if !piece.contains(char::is_alphanumeric) {
        None
    } else if piece.contains('@') {
        Some("address")
    } else if piece.contains("://")
        || piece.starts_with("localhost")
        || matches!(ending, Some("com" | "org" | "net" | "io" | "dev"))
    {
        Some("url")
    } else if piece.starts_with('.')
        || piece
            .rsplit_once('.')
            .is_some_and(|(_, ending)| (2..=4).contains(&ending.len()) && ending.starts_with(char::is_alphabetic))
    {
        Some("file")
    } else if piece.starts_with(['/', '~']) || piece.ends_with('/') {
        Some("directory")
    } else if piece.len() >= 6
        && piece.bytes().all(|byte| byte.is_ascii_hexdigit())
        && piece.parse::<u64>().is_err()
        && piece.contains(|c: char| c.is_ascii_digit())
    {
        Some("revision")
    } else {
        None
    }
}
