//! RFC 8785 canonical JSON, less the numbers that two programs could read differently.
//!
//! `serde_json` writes the text, and each object's members are put in order as it closes. `serde_jcs` is the
//! reference: it writes the fractions here, and a property test holds the rest to it.

mod scan;

use std::cell::RefCell;
use std::io::{self, Write};
use std::ops::Range;

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};

pub use self::scan::check;
use crate::{Code, Error, Result};

/// Above this, neighbouring integers share one double, and so would share one signature.
pub const MAX_SAFE_INTEGER: u64 = (1 << 53) - 1;

pub fn to_string(value: &impl Serialize) -> Result<String> {
    let text = RefCell::new(Vec::with_capacity(1024));
    let canon = Canon { text: &text, members: Vec::with_capacity(32), objects: Vec::new(), spare: Vec::new() };
    value.serialize(&mut Serializer::with_formatter(Shared(&text), canon)).map_err(refuse)?;
    String::from_utf8(text.into_inner()).map_err(Error::internal)
}

/// Parses text that must already be canonical.
pub fn parse(text: &str) -> Result<Value> {
    let value: Value = serde_json::from_str(text).map_err(|cause| refuse(format!("not JSON: {cause}")))?;
    if to_string(&value)? == text { Ok(value) } else { Err(not_canonical()) }
}

fn not_canonical() -> Error {
    refuse("the JSON is not in canonical form")
}

fn refuse(fault: impl ToString) -> Error {
    Code::MalformedEnvelope.error(fault.to_string(), "Send RFC 8785 canonical JSON, with integers below 2^53.")
}

/// A formatter can only append to its writer, so it gets at the text this way.
struct Shared<'a>(&'a RefCell<Vec<u8>>);

struct Canon<'a> {
    text: &'a RefCell<Vec<u8>>,
    /// The members of all the objects that are open, and where in that list each object's members begin.
    members: Vec<Member>,
    objects: Vec<usize>,
    spare: Vec<u8>,
}

/// Places in the text. The key's includes its quotes.
struct Member {
    key: Range<usize>,
    end: usize,
}

impl Write for Shared<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.borrow_mut().write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

macro_rules! integers {
    ($($write:ident $type:ty),+) => {
        $(fn $write<W: ?Sized + Write>(&mut self, out: &mut W, number: $type) -> io::Result<()> {
            require_exact(number as f64, true)?;
            CompactFormatter.$write(out, number)
        })+
    };
}

impl Formatter for Canon<'_> {
    integers!(write_i64 i64, write_u64 u64, write_i128 i128, write_u128 u128);

    fn write_f32<W: ?Sized + Write>(&mut self, out: &mut W, number: f32) -> io::Result<()> {
        self.write_f64(out, number.into())
    }

    fn write_f64<W: ?Sized + Write>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        // From 1e21 on, a number is written with an exponent and nobody takes it for an exact integer.
        require_exact(number, number.abs() < 1e21)?;
        Ok(serde_jcs::to_writer(out, &number)?)
    }

    fn write_raw_fragment<W: ?Sized + Write>(&mut self, out: &mut W, fragment: &str) -> io::Result<()> {
        out.write_all(to_string(&serde_json::from_str::<Value>(fragment)?).map_err(io::Error::other)?.as_bytes())
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.objects.push(self.members.len());
        out.write_all(b"{")
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        CompactFormatter.begin_object_key(out, first)?;
        let at = self.text.borrow().len();
        self.members.push(Member { key: at..at, end: at });
        Ok(())
    }

    fn end_object_key<W: ?Sized + Write>(&mut self, _: &mut W) -> io::Result<()> {
        self.members.last_mut().into_iter().for_each(|member| member.key.end = self.text.borrow().len());
        Ok(())
    }

    fn end_object_value<W: ?Sized + Write>(&mut self, _: &mut W) -> io::Result<()> {
        self.members.last_mut().into_iter().for_each(|member| member.end = self.text.borrow().len());
        Ok(())
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        let first = self.objects.pop().unwrap_or_default();
        sort(&mut self.members[first..], &mut self.text.borrow_mut(), &mut self.spare)?;
        self.members.truncate(first);
        out.write_all(b"}")
    }
}

fn require_exact(number: f64, looks_whole: bool) -> io::Result<()> {
    if number == 0.0 && number.is_sign_negative() {
        return Err(io::Error::other("negative zero has no canonical form of its own"));
    }
    if looks_whole && number.abs() > MAX_SAFE_INTEGER as f64 {
        return Err(io::Error::other(format!("an integer near {number} is beyond 2^53")));
    }
    Ok(())
}

/// Puts `members`, which end `text`, in the order of their keys' UTF-16 units.
fn sort(members: &mut [Member], text: &mut Vec<u8>, spare: &mut Vec<u8>) -> io::Result<()> {
    let [Member { key: Range { start, .. }, .. }, _, ..] = *members else { return Ok(()) };
    let key = |member: &Member| &text[member.key.start + 1..member.key.end - 1];
    if members.iter().map(key).all(sorts_as_bytes) {
        if members.is_sorted_by(|a, b| key(a).iter().lt(key(b))) {
            return Ok(());
        }
        members.sort_unstable_by(|a, b| key(a).iter().cmp(key(b)));
    } else {
        members.sort_by_cached_key(|member| utf16_units(&text[member.key.clone()]));
    }
    if members.array_windows().any(|[a, b]| key(a) == key(b)) {
        return Err(io::Error::other("a key is given twice"));
    }
    spare.clear();
    spare.extend_from_slice(&text[start..]);
    text.truncate(start);
    for member in members {
        text.extend_from_slice(&spare[member.key.start - start..member.end - start]);
        text.push(b',');
    }
    text.pop();
    Ok(())
}

/// Bytes sort as UTF-16 units do, except in escapes and from U+E000 on.
fn sorts_as_bytes(key: &[u8]) -> bool {
    key.iter().fold(true, |plain, byte| plain & (*byte != b'\\') & (*byte < 0xee))
}

fn utf16_units(quoted: &[u8]) -> Vec<u16> {
    serde_json::from_slice::<String>(quoted).unwrap_or_default().encode_utf16().collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn json() -> impl Strategy<Value = Value> {
        let any_text = prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter);
        // Keys that start with each other, and have characters on both sides of the quote.
        let close = prop::collection::vec(prop::sample::select(&[' ', '!', '#', 'a', 'é']), 0..3);
        let text = move || prop_oneof![any_text.clone(), close.clone().prop_map(String::from_iter)];
        let safe = MAX_SAFE_INTEGER as i64;
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            (-safe..=safe).prop_map(Value::from),
            prop::num::f64::NORMAL
                .prop_filter("unsafe integer", |f| !(9e15..1e21).contains(&f.abs()))
                .prop_map(Value::from),
            text().prop_map(Value::from),
        ];
        leaf.prop_recursive(3, 32, 6, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..6).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_serde_jcs(value in json()) {
            let text = to_string(&value).unwrap();
            prop_assert_eq!(&text, &serde_jcs::to_string(&value).unwrap());
            prop_assert!(parse(&text).is_ok() && check(&text).is_ok());
            let plain = value.to_string();
            prop_assert_eq!(check(&plain).is_ok(), plain == text);
        }

        #[test]
        fn the_scan_and_the_parser_agree_on_changed_text(value in json(), at: prop::sample::Index) {
            let text = to_string(&value).unwrap();
            let (before, after) = text.split_at(text.floor_char_boundary(at.index(text.len())));
            let pieces = r#"" \ \/ \u000a \u001f \u001F \u007f \u0041 , : { } [ ] - + . 0 9 e E null"#;
            for piece in pieces.split(' ').chain(["", " ", "\n", "\u{7f}", "\u{e000}", "\u{10000}"]) {
                for after in [after, &after[after.ceil_char_boundary(1)..], ""] {
                    let changed = [before, piece, after].concat();
                    prop_assert_eq!(check(&changed).is_ok(), parse(&changed).is_ok(), "{}", changed);
                }
            }
        }
    }

    #[test]
    fn ambiguous_text_is_refused() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let deep = nested(128);
        let texts =
            [r#"{"a":1,"a":1}"#, r#"{"b":1,"a":1}"#, r#""\ud800""#, "-0", "9007199254740992", "-9007199254740993"];
        let reserved = r#"[{"$serde_json::private::RawValue":"1"}]"#;
        for text in
            texts.into_iter().chain([reserved, "100000000000000000000", "1.0", " 1", "1 ", r#"{"\n":1,"\n":1}"#, &deep])
        {
            let codes = [parse(text).map(drop), check(text)].map(|result| result.unwrap_err().code);
            assert_eq!(codes, [Code::MalformedEnvelope; 2], "{text}");
        }
        for text in ["9007199254740991", &nested(127)] {
            assert!(parse(text).is_ok() && check(text).is_ok(), "{text}");
        }
    }
}
