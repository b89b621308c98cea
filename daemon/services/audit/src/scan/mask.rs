//! Keeps every credential that was found out of all that is shown or stored.

use std::collections::BTreeSet;
use std::ops::Range;

use aho_corasick::AhoCorasick;
use harness_proto::secrets::MASK;
use harness_proto::{Error, Result};

use crate::finding::Snippet;
use crate::read::Place;
use crate::setup::Setup;
use crate::text::{credential, is_invisible};

/// Stands for each byte of a secret, so that places in the text stay where they were.
const BLANK: char = '\0';
const MAX_TEXT_CHARS: usize = 300;
const SNIPPET_BYTES: usize = 100;
const CONTEXT_BYTES: usize = 40;
/// A shorter secret, such as the password `postgres`, is as likely to be a word of a name.
const MIN_NAMED_BYTES: usize = 12;

pub struct Mask(Option<AhoCorasick>);

impl Mask {
    pub fn of(setup: &Setup) -> Result<Self> {
        let mut secrets = BTreeSet::new();
        for setting in &setup.strings {
            let written = &setup.sources[setting.place.source].text[setting.place.start..setting.place.end];
            for (secret, _) in credential::in_value(&setting.name, &setting.text) {
                // A secret with escapes is spelt differently in the file than in its parsed value.
                secrets.extend([secret, if written.contains(secret) { secret } else { written }]);
            }
        }
        secrets
            .extend(setup.sources.iter().flat_map(|source| credential::shaped(&source.text)).map(|(secret, _)| secret));
        for run in setup.runs() {
            let flags = [""].into_iter().chain(run.command.words.iter().map(String::as_str));
            let words =
                flags.zip(&run.command.words).map(|(flag, word)| (if flag.starts_with('-') { flag } else { "" }, word));
            secrets.extend(words.flat_map(|(flag, word)| credential::in_value(flag, word)).map(|(secret, _)| secret));
        }
        (!secrets.is_empty()).then(|| AhoCorasick::new(secrets)).transpose().map(Self).map_err(Error::internal)
    }

    /// The same length as `text`.
    pub fn blank(&self, text: &str) -> String {
        self.blank_from(text, 0)
    }

    pub fn text(&self, text: &str) -> String {
        let shown = shown(&blank_own(&self.blank(text)));
        format!("{shown:.MAX_TEXT_CHARS$}{}", shown.chars().nth(MAX_TEXT_CHARS).map_or("", |_| "…"))
    }

    pub fn name(&self, name: &str) -> String {
        shown(&self.blank_from(name, MIN_NAMED_BYTES))
    }

    fn blank_from(&self, text: &str, min_bytes: usize) -> String {
        let found = self.0.iter().flat_map(|secrets| secrets.find_overlapping_iter(text));
        blank(text, found.map(|found| found.range()).filter(|range| range.len() >= min_bytes))
    }
}

/// What a fingerprint is made from: no secret, for a hash of one can be guessed at, and no layout.
pub fn plain_subject(subject: &str) -> String {
    shown(&blank_own(&subject.split_whitespace().collect::<Vec<_>>().join(" ")))
}

pub fn snippet(blanked: &str, line: Range<usize>, place: Place) -> Snippet {
    let start = place.start.min(line.end);
    let end = place.end.min(line.end).min(start + SNIPPET_BYTES);
    // Wider than what is shown, so that a cut doesn't part a secret from its name.
    let from = blanked.floor_char_boundary(start.saturating_sub(1024)).max(line.start);
    let near = blank_own(&blanked[from..blanked.floor_char_boundary(end + 1024).min(line.end)]);
    let cuts = [start.saturating_sub(CONTEXT_BYTES).max(from), start, end, end + CONTEXT_BYTES];
    let [first, start, end, last] = cuts.map(|at| near.floor_char_boundary(at - from));
    let more = |is_cut| if is_cut { "…" } else { "" };
    Snippet {
        before: format!("{}{}", more(from + first > line.start), shown(&near[first..start]).trim_start()),
        text: shown(&near[start..end]),
        after: format!("{}{}", shown(near[end..last].trim_start_matches(BLANK)), more(from + last < line.end)),
    }
}

/// Blanks what looks like a credential in this text alone, such as one in a comment.
fn blank_own(text: &str) -> String {
    let start = |secret: &str| secret.as_ptr().addr() - text.as_ptr().addr();
    blank(
        text,
        credential::in_value("", text).into_iter().map(|(secret, _)| start(secret)..start(secret) + secret.len()),
    )
}

fn blank(text: &str, ranges: impl Iterator<Item = Range<usize>>) -> String {
    let mut bytes = text.as_bytes().to_vec();
    ranges.for_each(|range| bytes[range].fill(BLANK as u8));
    String::from_utf8_lossy(&bytes).into()
}

/// With a mark for each blank, and the number of each character that can't be seen.
fn shown(blanked: &str) -> String {
    let mut shown = String::new();
    let mut before = ' ';
    for c in blanked.chars() {
        match c {
            BLANK if before == BLANK => {}
            BLANK => shown += MASK,
            '\t' | '\r' | '\n' => shown.push(' '),
            _ if c.is_control() || is_invisible(c) => shown += &format!("<U+{:04X}>", u32::from(c)),
            _ => shown.push(c),
        }
        before = c;
    }
    shown
}
