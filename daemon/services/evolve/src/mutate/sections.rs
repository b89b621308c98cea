//! Markdown's sections: each heading, with all up to the next that is as high.

use std::ops::Range;

use harness_proto::without_bom;

use super::{Edit, Splice};

const MAX_SECTIONS: usize = 1000;

struct Heading<'a> {
    start: usize,
    level: usize,
    title: &'a str,
}

/// Drops a section, or moves it above the one before. A lone top heading is the title, and stays.
pub fn edits(text: &str) -> Vec<Edit> {
    let headings = headings(text);
    let mut edits = Vec::new();
    let span = |index: usize| {
        let next = headings[index + 1..].iter().find(|later| later.level <= headings[index].level);
        headings[index].start..next.map_or(text.len(), |next| next.start)
    };
    // Blank lines stay where they are, so a last section with no line end can move too.
    let trimmed = |span: Range<usize>| span.start..span.start + text[span].trim_end().len();
    for (index, Heading { level, title, .. }) in headings.iter().enumerate() {
        if index == 0 && span(0).end == text.len() {
            continue;
        }
        edits.push(Edit::structural(format!("drop \"{title:.60}\""), Splice::Replace(span(index), String::new())));
        let before = headings[..index].iter().rposition(|earlier| earlier.level <= *level);
        if let Some(before) = before.filter(|before| headings[*before].level == *level) {
            let swap = Splice::Swap(trimmed(span(before)), trimmed(span(index)));
            edits.push(Edit::structural(format!("move \"{title:.60}\" up"), swap));
        }
    }
    edits
}

/// The headings that are outside front matter and fenced code.
fn headings(text: &str) -> Vec<Heading<'_>> {
    let body = without_bom(text);
    let mut start = text.len() - body.len();
    let mut closing = None;
    let mut found = Vec::new();
    for (number, line) in body.split_inclusive('\n').enumerate() {
        let bare = line.trim();
        let run = |mark| &bare[..bare.len() - bare.trim_start_matches(mark).len()];
        let level = run('#').len();
        match closing {
            Some(fence) if bare.starts_with(fence) => closing = None,
            Some(_) => {}
            None if number == 0 && bare == "---" => closing = Some(bare),
            None if line.starts_with('#') && level <= 6 && bare[level..].starts_with([' ', '\t']) => {
                found.push(Heading { start, level, title: bare[level..].trim() });
            }
            None => closing = [run('`'), run('~')].into_iter().find(|fence| fence.len() >= 3),
        }
        start += line.len();
    }
    found.truncate(MAX_SECTIONS);
    found
}
