//! A backlog's text in UTF-8, which can be read more than once without being held in memory.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use harness_import::spill::no_room;
use harness_proto::{Error, Result, without_bom};

use crate::ops::input;

/// The longest line that beads takes.
pub const MAX_RECORD_BYTES: usize = 64 << 20;

/// A copy, since standard input can be read only once, and a tracker may rewrite its file meanwhile.
pub struct Source(File);

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let mut copy = tempfile::tempfile().map_err(no_room)?;
        let decoded = |bytes| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let unreadable = |cause| {
            Error::invalid(format!("can't read {}: {cause}", path.display()), "Give a readable file or folder.")
        };
        let mut text = BufReader::with_capacity(64 << 10, decoded(input::open(path).map_err(unreadable)?));
        while let piece @ [_, ..] = text.fill_buf().map_err(unreadable)? {
            copy.write_all(piece).map_err(no_room)?;
            let length = piece.len();
            text.consume(length);
        }
        Ok(Self(copy))
    }

    /// Starts again from the top, which also moves any earlier reader.
    pub fn reader(&self) -> Result<BufReader<&File>> {
        (&self.0).rewind().map_err(no_room)?;
        Ok(BufReader::with_capacity(64 << 10, &self.0))
    }

    /// Gives `visit` each line's number and its text, without the line's end.
    pub fn for_each_line(&self, mut visit: impl FnMut(usize, &str) -> Result<()>) -> Result<()> {
        let mut reader = self.reader()?;
        let mut bytes = Vec::new();
        for line in 1.. {
            bytes.clear();
            if (&mut reader).take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut bytes).map_err(no_room)? == 0 {
                break;
            }
            let not_text = |_| Error::invalid("it is not valid UTF-8", "Save the file as UTF-8.");
            Error::at_most(MAX_RECORD_BYTES, bytes.len(), "or more bytes")
                .and_then(|()| str::from_utf8(&bytes).map_err(not_text))
                .and_then(|text| text.trim_end().split('\r').try_for_each(|text| visit(line, without_bom(text))))
                .map_err(|error| if error.details.line.is_some() { error } else { error.at_line(line) })?;
        }
        Ok(())
    }
}
