//! What a command reads: a file, or standard input for `-`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use harness_proto::{Error, Result, Text, decode_text};
use harness_ruflo::MAX_DOCUMENT_BYTES;

pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    Ok(if path == "-" { Box::new(io::stdin().lock()) } else { Box::new(BufReader::new(File::open(path)?)) })
}

/// Reads one byte more than `limit` at most, so that the caller can tell an input that is too long.
pub fn read_bytes(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)?.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_input(path: &Path) -> Result<String> {
    let text = read_bytes(path, usize::MAX).and_then(|bytes| Ok(decode_text(&bytes)?.into_owned()));
    text.map_err(|cause| unreadable(path, cause, "Give a readable file of UTF-8 text."))
}

/// The argument itself, or standard input for `-`.
pub fn text_or_stdin(text: Text) -> Result<Text> {
    if text.as_str() == "-" { read_input("-".as_ref())?.trim_end().parse() } else { Ok(text) }
}

/// One of Ruflo's signed documents.
pub fn read_document(path: &Path) -> Result<String> {
    // In UTF-16, as PowerShell writes it, a document is twice as long.
    const LIMIT: usize = 2 * MAX_DOCUMENT_BYTES;
    let unreadable = |cause| unreadable(path, cause, "Give a readable file of JSON.");
    let bytes = read_bytes(path, LIMIT).map_err(unreadable)?;
    Error::at_most(LIMIT, bytes.len(), "or more bytes")?;
    Ok(decode_text(&bytes).map_err(unreadable)?.into_owned())
}

fn unreadable(path: &Path, cause: io::Error, hint: &str) -> Error {
    Error::invalid(format!("can't read {}: {cause}", path.display()), hint)
}
