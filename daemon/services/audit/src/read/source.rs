//! A file's text, and its lines.

use std::ops::Range;

pub struct Source {
    /// Relative to the audited folder.
    pub path: String,
    pub text: String,
    line_starts: Vec<usize>,
}

impl Source {
    pub fn new(path: String, text: String) -> Self {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Self { path, text, line_starts }
    }

    /// Counted from 1.
    pub fn line_at(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    /// The bytes of a line, without its ending. Line 0 is empty.
    pub fn line(&self, number: usize) -> Range<usize> {
        let Some(&start) = number.checked_sub(1).and_then(|index| self.line_starts.get(index)) else { return 0..0 };
        let end = self.line_starts.get(number).copied().unwrap_or(self.text.len());
        start..start + self.text[start..end].trim_end_matches(['\r', '\n']).len()
    }
}
