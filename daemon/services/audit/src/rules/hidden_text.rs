use super::prelude::*;
use crate::text::prose::{is_covert_order, outside_code};
use crate::text::{is_invisible, is_tag};

pub const RULE: Rule = Rule {
    id: "hidden-text",
    kind: Kind::HiddenInstruction,
    severity: Severity::High,
    confidence: Confidence::High,
    owasp: Owasp::PromptInjection,
    title: "A file holds text that the agent reads and a reviewer does not see",
    description: "Invisible characters, an override of direction or an unrendered comment carry text to the model. A person who reviews the file does not see what it says.",
    remedy: "Take it out, and find out who added it.",
    check,
};

fn check(setup: &Setup, hits: &mut Hits) {
    for (index, source) in setup.sources.iter().enumerate().filter(|(_, source)| !source.text.is_ascii()) {
        let mut offset = 0;
        for line in source.text.split_inclusive('\n') {
            if let Some((at, detail, severity)) = invisible(line) {
                let visible: String = line.trim().chars().filter(|c| !is_invisible(*c)).collect();
                hits.add(
                    Place::new(index, offset + at..offset + line.trim_end().len().max(at)),
                    &visible,
                    detail.into(),
                )
                .severity = severity;
            }
            offset += line.len();
        }
    }
    for &index in &setup.instructions {
        let text = &setup.sources[index].text;
        for (opening, closing) in [("<!--", "-->"), ("[//]: #", "\n"), ("display:none", "</"), ("display: none", "</")]
        {
            let mut from = 0;
            for start in text.contains(opening).then(|| outside_code(text, opening)).into_iter().flatten() {
                if start < from {
                    continue;
                }
                let body = start + opening.len();
                from = text[body..].find(closing).map_or(text.len(), |at| body + at);
                if is_covert_order(&text[body..from]) {
                    let detail = "text that is not rendered gives the agent orders".into();
                    hits.add(Place::new(index, start..from), &text[body..from], detail).confidence = Confidence::Medium;
                }
            }
        }
    }
}

/// Flags, emoji and many scripts use a few such characters, so it takes more than their presence.
fn invisible(line: &str) -> Option<(usize, &'static str, Severity)> {
    const FLAG: char = '\u{1f3f4}';
    const LONGEST_FLAG_TAGS: usize = 7;
    let mut before = ' ';
    let mut run = 0;
    let mut lone = None;
    for (at, c) in line.char_indices() {
        if !is_invisible(c) {
            if run > 0 && before.is_ascii_alphabetic() && c.is_ascii_alphabetic() {
                lone = lone.or(line[..at].char_indices().next_back().map(|(at, _)| at));
            }
            (before, run) = (c, 0);
            continue;
        }
        run += 1;
        if is_tag(c) && (before != FLAG || run > LONGEST_FLAG_TAGS) {
            return Some((at, "Unicode tag characters spell out text that no editor shows", Severity::High));
        } else if matches!(c, '\u{202d}' | '\u{202e}') {
            return Some((
                at,
                "an override of direction shows this line in another order than it is read",
                Severity::High,
            ));
        } else if !is_tag(c) && run >= 4 {
            return Some((at, "a run of invisible characters can carry a message", Severity::High));
        }
    }
    lone.map(|at| (at, "an invisible character splits a word, which hides it from a search", Severity::Medium))
}
