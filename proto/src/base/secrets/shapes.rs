//! Credentials that can be told by their own form, wherever they stand.

use std::ops::Range;

use super::code::is_identifier;
use super::{Found, end_of, is_crossed_out, is_word, looks_random, starts_word, urls};

/// The prefixes of a kind of key, the bytes that follow, and the least number of those.
type Shape = (&'static [&'static str], fn(u8) -> bool, usize);

const SHAPES: [Shape; 7] = [
    (&["AKIA", "ASIA"], |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit(), 16),
    (&["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "npm_", "hf_", "pypi-"], is_url_safe, 20),
    (&["xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-", "xapp-", "sk-"], is_url_safe, 20),
    (&["sk_live_", "sk_test_", "rk_live_", "rk_test_"], |byte| byte.is_ascii_alphanumeric(), 16),
    (&["AIza"], is_url_safe, 35),
    (&["harness1"], |byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7'), 100),
    (&["harness_"], |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'), 64),
];
const SHORTEST_KEY: usize = 20;
const BEARER: &[u8] = b"bearer ";

pub(super) fn search(text: &[u8]) -> Vec<Found> {
    let mut all = Vec::from_iter(rest_of_private_key(text).map(|place| found(text, place)));
    let mut at = 0;
    while let Some(byte) = text.get(at) {
        // Most text is prose, whose words are too short to be keys.
        if starts_word(text, at)
            && let Some(length) = plain_word(&text[at..])
        {
            at += length + 1;
            continue;
        }
        let next = match byte {
            b'-' => private_key(text, at).map(|place| Found { is_certain: has_key_body(&text[place.clone()]), place }),
            b'.' => web_token(text, at).map(|place| found(text, place)),
            b':' => urls::user_info(text, at).map(|Found { place, is_certain }| {
                let is_key = prefixed_key(text, place.start).is_some_and(|key| found(text, key).is_certain);
                Found { place, is_certain: is_certain || is_key }
            }),
            _ if byte.is_ascii_alphabetic() && starts_word(text, at) => prefixed_key(text, at)
                .or_else(|| bearer(text, at))
                .or_else(|| urls::webhook(text, at))
                .map(|place| found(text, place)),
            _ => None,
        };
        at = next.as_ref().map_or(at + 1, |found| found.place.end);
        all.extend(next);
    }
    all
}

/// The length of the word that `text` starts with, if a space follows it and it can begin no credential.
fn plain_word(text: &[u8]) -> Option<usize> {
    let length = text.iter().take(SHORTEST_KEY).position(|byte| !byte.is_ascii_alphanumeric())?;
    let is_scheme = text[length.saturating_sub(BEARER.len() - 1)..].get(..BEARER.len()).is_some_and(is_bearer);
    (text[length] == b' ' && !is_scheme).then_some(length)
}

fn is_bearer(word: &[u8]) -> bool {
    word.eq_ignore_ascii_case(BEARER)
}

fn found(text: &[u8], place: Range<usize>) -> Found {
    let value = &text[place.clone()];
    Found { is_certain: looks_random(value) && !is_crossed_out(value), place }
}

fn is_url_safe(byte: u8) -> bool {
    is_word(byte) || byte == b'-'
}

fn prefixed_key(text: &[u8], at: usize) -> Option<Range<usize>> {
    SHAPES.iter().find_map(|(prefixes, belongs, least)| {
        let is_here = |prefix: &&&str| prefix.as_bytes()[0] == text[at] && text[at..].starts_with(prefix.as_bytes());
        let start = at + prefixes.iter().find(is_here)?.len();
        let end = end_of(text, start, belongs);
        (end - start >= *least).then_some(at..end)
    })
}

fn bearer(text: &[u8], at: usize) -> Option<Range<usize>> {
    text.get(at..at + BEARER.len()).filter(|word| is_bearer(word))?;
    let start = end_of(text, at + BEARER.len(), |byte| byte == b' ');
    let end = end_of(text, start, |byte| is_url_safe(byte) || b".~+/=".contains(&byte));
    (end - start >= 16).then_some(start..end)
}

/// A JWT, from the dot after its header.
fn web_token(text: &[u8], dot: usize) -> Option<Range<usize>> {
    text[dot..].starts_with(b".eyJ").then_some(())?;
    let word = dot - text[..dot].iter().rev().take_while(|byte| is_url_safe(**byte)).count();
    let start = (word..dot.saturating_sub(10)).find(|at| text[*at..].starts_with(b"eyJ") && starts_word(text, *at))?;
    let claims_end = end_of(text, dot + 1, is_url_safe);
    let is_whole = claims_end - dot > 11 && text.get(claims_end) == Some(&b'.');
    is_whole.then(|| start..end_of(text, claims_end + 1, is_url_safe))
}

/// To its last line, or to the end of a text that was cut off.
fn private_key(text: &[u8], at: usize) -> Option<Range<usize>> {
    let body = marker_end(text, at, "-----BEGIN ")?;
    Some(at..(body..text.len()).find_map(|at| marker_end(text, at, "-----END ")).unwrap_or(text.len()))
}

/// Code that reads keys has their first line too, but no base64 soon after it.
fn has_key_body(key: &[u8]) -> bool {
    let mut runs = key[..key.len().min(256)].split(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte));
    runs.any(|run| run.len() >= 20 && looks_random(run) && !is_identifier(run))
}

/// The rest of a key whose start was cut off.
fn rest_of_private_key(text: &[u8]) -> Option<Range<usize>> {
    let in_body = |byte: u8| byte.is_ascii_alphanumeric() || byte.is_ascii_whitespace() || b"+/=".contains(&byte);
    Some(0..marker_end(text, end_of(text, 0, in_body), "-----END ")?)
}

fn marker_end(text: &[u8], at: usize, opening: &str) -> Option<usize> {
    let start = text[at..].starts_with(opening.as_bytes()).then_some(at + opening.len())?;
    let end = end_of(text, start, |byte| byte.is_ascii_uppercase() || byte == b' ');
    let is_private = text[start..end].windows(11).any(|words| words == b"PRIVATE KEY");
    (is_private && text[end..].starts_with(b"-----")).then_some(end + 5)
}
