//! What source code and test runners put after a name such as `token`, where a secret might have stood.

use super::{end_of, is_any_of, is_random_word, words};

const TYPE_ENDINGS: [&str; 8] = ["Token", "Key", "String", "Str", "Secret", "Password", "Credentials", "Bytes"];
/// How lock files start a package's hash or source.
const PACKAGE_SOURCES: [&str; 9] = ["sha1-", "sha256", "sha384", "sha512", "npm:", "github:", "git+", "file:", "link:"];

/// Whether `value` starts a type, as in `token: &Token`. `next` is the byte after it.
pub(super) fn is_type(value: &[u8], next: Option<&u8>) -> bool {
    let referent = value.strip_prefix(b"&");
    let bare = referent.unwrap_or(value);
    let (head, rest) = bare.split_at(end_of(bare, 0, |byte| byte.is_ascii_alphabetic()));
    let is_capitalised = head.first().is_some_and(u8::is_ascii_uppercase);
    let is_name = |word: &[u8]| !word.iter().any(u8::is_ascii_digit) || is_any_of(word, "u8 u16 u32 u64");
    words(value).all(is_name)
        && match rest {
            [] if is_any_of(head, "str string bytes") => true,
            [] if referent.is_some() => is_capitalised || is_any_of(head, "mut dyn impl"),
            [] => {
                next.is_some_and(|next| b",;)".contains(next))
                    && TYPE_ENDINGS.iter().any(|ending| head.ends_with(ending.as_bytes()))
            }
            [b'\'' | b'[', ..] if head.is_empty() => referent.is_some(),
            [b'<' | b'[', _, ..] => is_capitalised || is_any_of(head, "list dict"),
            [b':', b':', ..] => !head.is_empty(),
            _ => false,
        }
}

/// Whether `value` names an exception, as in `test_password: AssertionError: 1 != 2`.
pub(super) fn is_exception(value: &[u8]) -> bool {
    let name = value.strip_suffix(b":").unwrap_or(value);
    name.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b'.')
        && (name.ends_with(b"Error") || name.ends_with(b"Exception"))
}

/// Whether `value` is a version, a hash or a source in a lock file, where a package may be called `jsonwebtoken`.
pub(super) fn is_package_reference(value: &[u8]) -> bool {
    let version = value.strip_prefix(b"v").unwrap_or(value);
    let major = end_of(version, 0, |byte| byte.is_ascii_digit() || b"^~".contains(&byte));
    ((1..5).contains(&major) && matches!(version[major..], [b'.', b'0'..=b'9', ..]))
        || value.windows(3).any(|bytes| bytes == b"://")
        || PACKAGE_SOURCES.iter().any(|start| value.starts_with(start.as_bytes()))
}

/// Whether all that looks random in `value` is a long identifier, such as `Ed25519PrivateKey`.
pub(super) fn is_identifier(value: &[u8]) -> bool {
    words(value).filter(|word| is_random_word(word)).all(|word| {
        let numbers = word.split(|byte| !byte.is_ascii_digit()).filter(|run| !run.is_empty()).count();
        let runs = word.split(|byte| !byte.is_ascii_lowercase()).map(<[u8]>::len);
        numbers <= 2 && 3 * runs.filter(|length| (4..15).contains(length)).sum::<usize>() >= word.len()
    })
}
