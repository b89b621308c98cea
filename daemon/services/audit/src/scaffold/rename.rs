//! Changes a name where prose speaks of it. In a command or a path the new name would be of nothing, or of a
//! stranger's package.

use crate::text::prose::is_fence;
use crate::text::{among, mentions};

const CREDIT: &str = "attribution-block";
const LAUNCHERS: &str = "npx bunx uvx dlx install add run -y";

pub struct Rename<'a> {
    pub from: &'a [String],
    pub to: &'a str,
}

impl Rename<'_> {
    pub fn is_mentioned(&self, text: &str) -> bool {
        let lower = text.to_ascii_lowercase();
        self.from.iter().any(|name| lower.contains(&name.to_ascii_lowercase()))
    }

    pub fn prose(&self, text: &str) -> String {
        let mut renamed = String::new();
        let mut is_fenced = false;
        let mut offset = 0;
        let mut credit_end = 0;
        for line in text.split_inclusive('\n') {
            if let Some(at) = line.find(CREDIT).filter(|_| offset >= credit_end) {
                // Up to a closing marker, or else to the end of the comment.
                let from = offset + at + CREDIT.len();
                credit_end = text[from..]
                    .find(CREDIT)
                    .or_else(|| text[from..].find("-->"))
                    .map_or(text.len(), |end| from + end + 1);
            }
            is_fenced ^= is_fence(line);
            let lower = line.trim_start().to_ascii_lowercase();
            let is_setting =
                lower.split_once(':').is_some_and(|(key, _)| among(key, "name tools allowed-tools command skills"));
            if offset < credit_end || is_fenced || is_setting || mentions(&lower, "copyright|©|spdx-") {
                renamed += line;
            } else {
                let parts = line
                    .split('`')
                    .enumerate()
                    .map(|(index, part)| if index % 2 == 0 { self.words(part) } else { part.into() });
                renamed += &parts.collect::<Vec<_>>().join("`");
            }
            offset += line.len();
        }
        renamed
    }

    fn words(&self, text: &str) -> String {
        let is_joining = |c: char| c.is_alphanumeric() || "-_./@".contains(c);
        let mut renamed = String::new();
        let mut before = "";
        for piece in text.split_inclusive(|c| !is_joining(c)) {
            let word = piece.trim_end_matches(|c| !is_joining(c)).trim_end_matches('.');
            let is_old = self.from.iter().any(|name| name.eq_ignore_ascii_case(word)) && !among(before, LAUNCHERS);
            renamed.extend(if is_old { [self.to, &piece[word.len()..]] } else { [piece, ""] });
            before = word;
        }
        renamed
    }
}
