//! Walks JSON of any size, and hands serde one small value at a time, with the line that it starts on.

use std::fs::File;
use std::io::{BufRead, BufReader};

use harness_import::spill::no_room;
use harness_proto::{Error, Result};
use serde::Deserialize;

use super::source::{MAX_RECORD_BYTES, Source};

pub struct Cursor<'a> {
    reader: BufReader<&'a File>,
    line: usize,
    value: Vec<u8>,
}

/// The text of one value.
pub struct Raw<'a> {
    pub line: usize,
    bytes: &'a [u8],
}

/// Visits the records of JSON Lines, of an array, or of several arrays, until `visit` returns false.
pub fn for_each_record(source: &Source, mut visit: impl FnMut(Raw) -> Result<bool>) -> Result<()> {
    let mut cursor = Cursor::new(source)?;
    let mut wants_more = true;
    let mut record = |cursor: &mut Cursor| {
        let raw = cursor.value()?;
        let line = raw.line;
        visit(raw).map_err(|error| error.at_line(line))
    };
    while wants_more && let Some(first) = cursor.peek()? {
        wants_more = if first == b'[' { cursor.elements(&mut record)? } else { record(&mut cursor)? };
        cursor.eat(b',')?;
    }
    Ok(())
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Source) -> Result<Self> {
        Ok(Self { reader: source.reader()?, line: 1, value: Vec::new() })
    }

    /// The next byte that is neither space nor part of a byte order mark, which files joined with `cat` have inside.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.reader.fill_buf().map_err(no_room)?.first().copied() {
                Some(b'\n') => self.line += 1,
                Some(b' ' | b'\t' | b'\r' | 0xef | 0xbb | 0xbf) => {}
                next => return Ok(next),
            }
            self.reader.consume(1);
        }
    }

    pub fn eat(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.peek()? == Some(byte);
        self.reader.consume(is_next.into());
        Ok(is_next)
    }

    /// Calls `element` before each element of an array, which it must consume. Stops if that returns false.
    pub fn elements(&mut self, element: impl FnMut(&mut Self) -> Result<bool>) -> Result<bool> {
        self.list(*b"[]", element)
    }

    /// The same for an object, with each member's name.
    pub fn members(&mut self, mut member: impl FnMut(&mut Self, String) -> Result<bool>) -> Result<bool> {
        self.list(*b"{}", |cursor| {
            let name = cursor.value()?.parse().map_err(|error| error.at_line(cursor.line))?;
            cursor.expect(b':')?;
            member(cursor, name)
        })
    }

    pub fn value(&mut self) -> Result<Raw<'_>> {
        self.peek()?;
        self.value.clear();
        let line = self.line;
        let mut extent = Extent::default();
        loop {
            let buffer = self.reader.fill_buf().map_err(no_room)?;
            let end = buffer.iter().position(|byte| extent.ends_before(*byte));
            let part = &buffer[..end.unwrap_or(buffer.len())];
            self.value.extend_from_slice(part);
            let (length, is_whole) = (part.len(), end.is_some() || part.is_empty());
            self.reader.consume(length);
            Error::at_most(MAX_RECORD_BYTES, self.value.len(), "or more bytes").map_err(|error| error.at_line(line))?;
            if is_whole {
                self.line += extent.lines;
                return Ok(Raw { line, bytes: &self.value });
            }
        }
    }

    fn list(&mut self, [open, close]: [u8; 2], mut entry: impl FnMut(&mut Self) -> Result<bool>) -> Result<bool> {
        self.expect(open)?;
        while !self.eat(close)? {
            if !entry(self)? {
                return Ok(false);
            }
            if !self.eat(b',')? {
                return self.expect(close).map(|()| true);
            }
        }
        Ok(true)
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.eat(byte)? {
            return Ok(());
        }
        Err(invalid(format!("not valid JSON: expected `{}`", char::from(byte))).at_line(self.line))
    }
}

/// Finds where a value ends. Whether it is valid is left to serde.
#[derive(Default)]
struct Extent {
    depth: usize,
    lines: usize,
    in_string: bool,
    is_escaped: bool,
    is_whole: bool,
}

impl Extent {
    fn ends_before(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.is_whole => return true,
            // A line that was cut short must not swallow the next.
            b'\n' if self.in_string => return true,
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = self.in_string,
            b'"' => {
                self.in_string = !self.in_string;
                self.is_whole = !self.in_string && self.depth == 0;
            }
            _ if self.in_string => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' | b',' | b'\n' if self.depth == 0 => return true,
            b'}' | b']' => {
                self.depth -= 1;
                self.is_whole = self.depth == 0;
            }
            b'\n' => self.lines += 1,
            _ => {}
        }
        false
    }
}

impl<'a> Raw<'a> {
    pub fn parse<T: Deserialize<'a>>(&self) -> Result<T> {
        serde_json::from_slice(self.bytes).map_err(|cause| {
            // The parser counts from the start of the value.
            let place = format!(" at line {} column {}", cause.line(), cause.column());
            let line = self.line + cause.line().saturating_sub(1);
            let what = cause.to_string().replace(&place, "");
            invalid(format!("not a JSON object: {what} at line {line}, column {}", cause.column()))
        })
    }
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::invalid(message, "Nothing was imported. docs/backlog.md gives the formats and their fields.")
}
