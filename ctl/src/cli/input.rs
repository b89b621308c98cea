//! What a command reads: a file, or standard input for `-`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use harness_proto::{Error, Result, Text};
use harness_ruflo::MAX_DOCUMENT_BYTES;

pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    Ok(if path == "-" { Box::new(io::stdin().lock()) } else { Box::new(BufReader::new(File::open(path)?)) })
}

/// All of it, as UTF-8.
pub fn read_input(path: &Path) -> Result<String> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("can't read {}: {cause}", path.display()), "Give a readable file of UTF-8 text.")
    };
    let mut bytes = Vec::new();
    open(path).and_then(|mut source| source.read_to_end(&mut bytes)).map_err(|cause| unreadable(&cause))?;
    String::from_utf8(bytes).map_err(|cause| {
        let line = cause.as_bytes()[..cause.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        unreadable(&format_args!("line {line} is not valid UTF-8"))
    })
}

/// An argument itself, or standard input for `-`.
pub fn text_or_stdin(text: Text) -> Result<Text> {
    if text.as_str() == "-" {
        read_input("-".as_ref())?.trim_start_matches('\u{feff}').trim_end().parse()
    } else {
        Ok(text)
    }
}

/// A signed document, in UTF-8 or, as PowerShell writes it, in UTF-16 after a BOM.
pub fn read_document(path: &Path) -> Result<String> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::invalid(format!("can't read {}: {cause}", path.display()), "Give a readable file of JSON.")
    };
    let source = open(path).map_err(|cause| unreadable(&cause))?;
    let (limit, mut bytes) = (2 * MAX_DOCUMENT_BYTES, Vec::new());
    source.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|cause| unreadable(&cause))?;
    Error::at_most(limit, bytes.len(), "or more bytes")?;
    let unit: fn([u8; 2]) -> u16 = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes).map_err(|cause| unreadable(&cause)),
    };
    let (pairs, []) = bytes.as_chunks() else { return Err(unreadable(&"it is cut short")) };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<_, _>>().map_err(|cause| unreadable(&cause))
}
