//! Tells whether text is canonical in one pass, without building or copying it. Every envelope is read this way.

use super::{not_canonical, parse, refuse, sorts_as_bytes, utf16_units};
use crate::Result;

/// As deep as `serde_json` reads.
const MAX_DEPTH: usize = 127;
/// An integer this long is below 2^53.
const SAFE_DIGITS: usize = 15;
/// `serde_json` reads an object that starts with this as the JSON in its value.
const RESERVED_KEY: &[u8] = br#""$serde_json::private::RawValue""#;

/// Accepts the same texts as [`parse`].
pub fn check(text: &str) -> Result<()> {
    let mut scan = Scan { rest: text.as_bytes() };
    scan.value(0)?;
    if scan.rest.is_empty() { Ok(()) } else { Err(not_canonical()) }
}

struct Scan<'a> {
    rest: &'a [u8],
}

impl<'a> Scan<'a> {
    fn value(&mut self, depth: usize) -> Result<()> {
        match self.rest.first() {
            Some(b'{' | b'[') if depth == MAX_DEPTH => Err(refuse("the JSON is nested too deeply")),
            Some(b'{') => self.object(depth + 1),
            Some(b'[') => self.list(b"]", |scan| scan.value(depth + 1)),
            Some(b'"') => self.string().map(drop),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ if self.skip(b"null") || self.skip(b"false") || self.skip(b"true") => Ok(()),
            _ => Err(not_canonical()),
        }
    }

    fn object(&mut self, depth: usize) -> Result<()> {
        let mut last = None;
        self.list(b"}", |scan| {
            let key = scan.string()?;
            match last.replace(key) {
                None if key == RESERVED_KEY => Err(refuse("an object starts with a reserved key")),
                Some(last) if !comes_before(last, key) => Err(refuse("a key is out of order, or given twice")),
                _ if scan.skip(b":") => scan.value(depth),
                _ => Err(not_canonical()),
            }
        })
    }

    /// Reads from an opening bracket to `close`, with commas between the elements.
    fn list(&mut self, close: &[u8; 1], mut element: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.take(1);
        let mut is_first = true;
        while !self.skip(close) {
            if !std::mem::take(&mut is_first) && !self.skip(b",") {
                return Err(not_canonical());
            }
            element(self)?;
        }
        Ok(())
    }

    /// Returns the string with its quotes. Only a quote, a backslash and a control character are escaped.
    fn string(&mut self) -> Result<&'a [u8]> {
        let mut inside = self.rest.strip_prefix(b"\"").ok_or_else(not_canonical)?;
        loop {
            inside = match inside {
                [b'"', after @ ..] => return Ok(self.take(self.rest.len() - after.len())),
                [b' '..=b'[' | b']'.., after @ ..] => after,
                [b'\\', b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't', after @ ..] => after,
                // The others below U+0010 have the short escapes above.
                [b'\\', b'u', b'0', b'0', b'0', b'0'..=b'7' | b'b' | b'e' | b'f', after @ ..] => after,
                [b'\\', b'u', b'0', b'0', b'1', b'0'..=b'9' | b'a'..=b'f', after @ ..] => after,
                _ => return Err(not_canonical()),
            };
        }
    }

    fn number(&mut self) -> Result<()> {
        let is_part = |byte: &&u8| matches!(byte, b'0'..=b'9' | b'-' | b'+' | b'.' | b'e');
        match self.take(self.rest.iter().take_while(is_part).count()) {
            b"0" => Ok(()),
            [b'1'..=b'9', more @ ..] if more.len() < SAFE_DIGITS && more.iter().all(u8::is_ascii_digit) => Ok(()),
            number => parse(&String::from_utf8_lossy(number)).map(drop),
        }
    }

    fn skip<const N: usize>(&mut self, expected: &[u8; N]) -> bool {
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        self.rest.split_off(..length).unwrap_or_default()
    }
}

/// Both keys have their quotes.
fn comes_before(first: &[u8], second: &[u8]) -> bool {
    let [bare_first, bare_second] = [first, second].map(|key| &key[1..key.len() - 1]);
    if sorts_as_bytes(bare_first) && sorts_as_bytes(bare_second) {
        bare_first.iter().lt(bare_second)
    } else {
        utf16_units(first) < utf16_units(second)
    }
}
