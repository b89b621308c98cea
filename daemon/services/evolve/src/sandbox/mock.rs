//! A made-up score, for trying a search's settings at no cost. It says nothing about the files.

use crate::harness::digest_of;
use crate::{Harness, TaskId, stats};

/// Each line has a hidden worth, and each task a difficulty, both drawn from their hashes.
pub fn score(harness: &Harness, task: &TaskId) -> f64 {
    let draw = |text: &str| f64::from(digest_of([text]).0[0]) / 255.0;
    let worth = stats::mean(harness.texts().map(|(_, text)| stats::mean(text.lines().map(draw))));
    0.8 * worth + 0.2 * draw(task.as_str())
}
