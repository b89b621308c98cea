//! Credentials in URLs.

use std::ops::Range;

use super::{Found, end_of, is_any_of, is_word, looks_random, may_be_placeholder, words};

/// How far past a slash the `@` after a password is looked for.
const MAX_PASSWORD_BYTES: usize = 128;
/// A shorter token in place of a user may be meant for the public, as the key in a Sentry DSN is.
const MIN_CERTAIN_TOKEN_BYTES: usize = 40;
/// Whoever knows the rest of such a URL can post to it.
const WEBHOOKS: [&str; 6] = [
    "hooks.slack.com/services/",
    "hooks.slack.com/workflows/",
    "hooks.slack.com/triggers/",
    "discord.com/api/webhooks/",
    "discordapp.com/api/webhooks/",
    "webhook.office.com/webhookb2/",
];
const SAMPLE_PASSWORDS: &str =
    "pw pwd passwd p b bar baz test guest admin root example changeme postgres mysql xxx xxxx";

/// The secret part of the `user:password@` that follows the `://` at `colon`.
pub(super) fn user_info(text: &[u8], colon: usize) -> Option<Found> {
    text[colon..].starts_with(b"://").then_some(())?;
    let start = colon + 3;
    let authority = &text[start..end_of(text, start, |byte| is_in_url(byte) && byte != b'/')];
    let user = &authority[..authority.iter().position(|byte| b":@".contains(byte))?];
    let password_start = start + user.len() + 1;
    let Some(end) = authority.iter().rposition(|byte| *byte == b'@').map(|at| start + at) else {
        let place = password_with_slash(text, user, password_start)?;
        return Some(Found { is_certain: false, place });
    };
    let password = text.get(password_start..end).filter(|_| authority[user.len()] == b':').unwrap_or_default();
    if looks_random(user) && (password.is_empty() || is_any_of(password, "x x-oauth-basic")) {
        return Some(Found { is_certain: user.len() >= MIN_CERTAIN_TOKEN_BYTES, place: start..end });
    }
    let host = &text[end + 1..start + authority.len()];
    let is_certain = !may_be_placeholder(password)
        && !password.iter().any(|byte| b"{?'".contains(byte))
        && (looks_random(password) || !is_sample(user, password, host));
    (!password.is_empty()).then_some(Found { is_certain, place: password_start..end })
}

pub(super) fn webhook(text: &[u8], at: usize) -> Option<Range<usize>> {
    let start = at + WEBHOOKS.iter().find(|start| text[at..].starts_with(start.as_bytes()))?.len();
    let end = end_of(text, start, |byte| is_word(byte) || b"/-@".contains(&byte));
    (end - start >= 16).then_some(start..end)
}

/// A password as the program that reads the URL has it.
pub(super) fn percent_decoded(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.get(..2).and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(part.bytes().skip(2))),
            None => bytes.extend([b'%'].into_iter().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

/// A slash should be escaped in a password, and often isn't. What follows a host's colon is a port instead.
fn password_with_slash(text: &[u8], user: &[u8], start: usize) -> Option<Range<usize>> {
    let near = &text[start..text.len().min(start + MAX_PASSWORD_BYTES)];
    let length = near.iter().take_while(|byte| is_in_url(**byte)).position(|byte| *byte == b'@')?;
    let is_port_or_drive = match near.split(|byte| *byte == b'/').next()? {
        [] => user.len() == 1,
        port => port.iter().all(u8::is_ascii_digit) || may_be_placeholder(port) || is_any_of(port, "port"),
    };
    (!is_port_or_drive && !user.starts_with(b"[")).then_some(start..start + length)
}

/// Tests, manuals and development set-ups are full of these.
fn is_sample(user: &[u8], password: &[u8], host: &[u8]) -> bool {
    password == user
        || is_any_of(password, SAMPLE_PASSWORDS)
        || password.to_ascii_lowercase().ends_with(b"password")
        || host.starts_with(b"127.0.0.1")
        || words(host).any(|word| is_any_of(word, "localhost"))
}

fn is_in_url(byte: u8) -> bool {
    byte > b' ' && byte != b'"'
}
