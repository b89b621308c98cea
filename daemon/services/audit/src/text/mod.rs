//! Making sense of the strings in a set-up: commands, packages, URLs, patterns, credentials and prose.
//!
//! None of it uses regular expressions, since compiling them would take longer than a whole scan.

pub mod credential;
pub mod package;
pub mod power;
pub mod prose;
pub mod shell;
pub mod url;

/// A longer pattern matches nothing, which bounds the work.
const MAX_PATTERN_BYTES: usize = 256;

/// Lists are single strings, which unlike tables of them cost nothing when the program loads.
pub fn among(word: &str, list: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == word)
}

/// Whether the text holds any of the phrases, which `|` separates.
pub fn mentions(text: &str, phrases: &str) -> bool {
    phrases.split('|').any(|phrase| text.contains(phrase))
}

/// Matches as hosts do in their permissions: `*` is any text, and `?` any one character.
pub fn fits(pattern: &str, text: &str) -> bool {
    if pattern.len() > MAX_PATTERN_BYTES {
        return false;
    }
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    let (mut p, mut t, mut star) = (0, 0, None);
    while t < text.len() {
        match (pattern.get(p), star) {
            (Some(b'*'), _) => (p, star) = (p + 1, Some((p + 1, t))),
            (Some(byte), _) if *byte == text[t] || *byte == b'?' => (p, t) = (p + 1, t + 1),
            (_, Some((after, taken))) => (p, t, star) = (after, taken + 1, Some((after, taken + 1))),
            _ => return false,
        }
    }
    pattern[p..].iter().all(|byte| *byte == b'*')
}

/// Whether a pattern of paths takes in this file of the project.
pub fn covers(pattern: &str, file: &str) -> bool {
    let from_root = pattern.trim_start_matches("./").trim_start_matches('/');
    fits(from_root, file) || fits(&from_root.replace("**/", ""), file)
}

/// Whether the path is the whole disk or a whole home directory.
pub fn is_home_or_root(path: &str) -> bool {
    let plain = path.replace('\\', "/").to_ascii_lowercase();
    let parts: Vec<_> = plain.split('/').filter(|part| !matches!(*part, "" | "*" | "**" | "?")).collect();
    let (is_absolute, parts) = match &parts[..] {
        [drive, rest @ ..] if drive.len() == 2 && drive.ends_with(':') => (true, rest),
        all => (plain.starts_with('/'), all),
    };
    match parts {
        [] | ["root"] | ["home" | "users"] | ["home" | "users", _] => is_absolute,
        [home] => among(home, "~ $home ${home} ${userhome} ${env:home} {env:home} %userprofile%"),
        _ => false,
    }
}
