//! Work on its way to the target branch: where that is, saving work for it, and what a person must see first.

pub mod catch_up;
pub mod change;
pub mod pull_request;
pub mod record;
pub mod report;
pub mod review;
pub mod secrets;
pub mod target;
pub mod trailer;

use harness_proto::{Label, Result, Text};

use crate::process::capture::masker;

const MAX_NOTE_BYTES: usize = 8 * 1024;
const FILES_NAMED: usize = 8;
/// The user's diff drivers and attributes must not hide any of a change.
const PLAIN_DIFF: [&str; 5] =
    ["--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=none", "--submodule=short"];
const PIECE_BYTES: usize = 1 << 20;

/// Text for the board, with secrets masked.
pub fn note(text: &str) -> Result<Text> {
    let masked = masker().mask(text);
    masked[..masked.floor_char_boundary(MAX_NOTE_BYTES)].parse()
}

/// One line of text for the board.
pub fn label(text: &str) -> Result<Label> {
    let line = masker().mask(text).replace(char::is_control, " ");
    line[..line.floor_char_boundary(Label::MAX_BYTES)].trim().parse()
}

/// The first few files, and how many more there are.
pub fn name_files(files: &[impl AsRef<[u8]>]) -> String {
    let mut named: Vec<_> = files.iter().take(FILES_NAMED).map(|file| String::from_utf8_lossy(file.as_ref())).collect();
    named.extend((files.len() > FILES_NAMED).then(|| format!("and {} more", files.len() - FILES_NAMED).into()));
    named.join(", ")
}
