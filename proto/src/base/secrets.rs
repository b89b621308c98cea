//! Masks credentials in text, by their shape and by the values that are known to be secret.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex, RegexBuilder};
use serde::Serialize;
use serde_json::Value;

use crate::{Code, Error, Result};

pub const MASK: &str = "[masked]";
/// A shorter value, such as `true` or `1`, would mask ordinary words.
const MIN_KNOWN_BYTES: usize = 8;

/// `<` is [`START`]. In a shape with a group, that group is what is masked.
const SHAPES: &[&str] = &[
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\z)",
    // The rest of a key whose start was cut off.
    r"\A[A-Za-z0-9+/=\s]*-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----",
    r"<(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"<(?:gh[pousr]_|github_pat_|glpat-|npm_|hf_|pypi-|xox[abeprs]-|xapp-)[A-Za-z0-9_-]{20,}",
    r"<(?:sk-[A-Za-z0-9_-]{20,}|[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|AIza[A-Za-z0-9_-]{35})",
    r"<eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]+",
    r"<harness1[a-z2-7]{100,}|<harness_[0-9a-f]{64}",
    r#"://[^\s/:@"]*:([^\s/@"]+)@"#,
    r"(?i:\bbearer|authorization: *(?:basic|token)) +([A-Za-z0-9._~+/=-]{16,})",
    r#"(?i:(?:password|passwd|secret|token|(?:api|access|private|secret)[_-]?key(?:_base)?))["']?(?: *= *|: *)["']?([^\s"',;:][^\s"',;]{7,})"#,
];

/// Where a credential may start: at a word, or just after a colour code or an escaped newline, which go with it.
const START: &str = r"(?:\x1b\[[0-9;]*m|\\[nrt]|\b)";

static SECRET: LazyLock<Regex> = LazyLock::new(|| {
    let any = SHAPES.iter().map(|shape| format!("(?:{})", shape.replace('<', START))).collect::<Vec<_>>().join("|");
    RegexBuilder::new(&any).unicode(false).build().expect("the shapes are valid")
});

/// Refuses a value that has a credential in any of its text. Masking would change it behind its writer's back.
pub fn refuse_in(value: &impl Serialize) -> Result<()> {
    fn find<'a>(field: &'a str, value: &'a Value) -> Option<&'a str> {
        match value {
            Value::String(text) => {
                SECRET.captures_iter(text.as_bytes()).any(|found| is_likely(&found)).then_some(field)
            }
            Value::Array(all) => all.iter().find_map(|value| find(field, value)),
            Value::Object(fields) => fields.iter().find_map(|(field, value)| find(field, value)),
            _ => None,
        }
    }
    match find("text", &serde_json::to_value(value).map_err(Error::internal)?) {
        Some(field) => Err(Code::SecretFound.error(
            format!("`{field}` holds what looks like a key, a token or a password, and every member would get it"),
            "Nothing was sent. Take it out, or put a placeholder such as $TOKEN in its place.",
        )),
        None => Ok(()),
    }
}

/// Masking errs towards hiding, but people write about tokens and passwords, and must not be refused for it.
fn is_likely(found: &Captures) -> bool {
    let whole = found.get_match().as_bytes();
    let value = found.iter().flatten().last().map_or(whole, |value| value.as_bytes());
    let is_placeholder = value.first().is_some_and(|first| b"$<[{*%".contains(first))
        || ["password", "pass", "secret", "token"].iter().any(|word| value.eq_ignore_ascii_case(word.as_bytes()));
    // Names and paths come in short words.
    let is_random = |word: &[u8]| {
        let has = |kind: fn(&u8) -> bool| word.iter().any(kind);
        (word.len() >= 12 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic))
            || (word.len() >= 20 && word.iter().filter(|byte| byte.is_ascii_uppercase()).count() > word.len() / 4)
    };
    let has_random = value.split(|byte| !byte.is_ascii_alphanumeric()).any(is_random) && !value.contains(&b'(');
    !is_placeholder && (has_random || whole.starts_with(b"://"))
}

#[derive(Default)]
pub struct Masker {
    known: Vec<String>,
}

impl Masker {
    /// Also masks the values of the variables whose names say that they are secret.
    pub fn knowing(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let is_secret = |name: &str| {
            let ends = ["TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "PASSPHRASE", "KEY", "CREDENTIALS", "PAT"];
            let name = name.to_ascii_uppercase();
            name.rsplit('_').next().is_some_and(|last| ends.contains(&last) || last.ends_with("PASSWORD"))
                || ["SECRET", "_TOKEN_", "APIKEY", "API_KEY"].iter().any(|word| name.contains(word))
        };
        let values: Vec<_> =
            variables.into_iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value).collect();
        let mut known: Vec<_> = values.iter().flat_map(|value| value.lines()).map(String::from).collect();
        known.retain(|line| line.len() >= MIN_KNOWN_BYTES);
        // The longest first, so that a secret which holds another leaves nothing behind.
        known.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self { known }
    }

    /// A command's words, where a secret may also follow a flag such as `--password`.
    pub fn mask_words(&self, words: &[String]) -> Vec<String> {
        let names_secret = |word: &str| {
            let ends = ["password", "passwd", "passphrase", "token", "secret", "api-key", "secret-key"];
            word.starts_with("--") && ends.iter().any(|end| word.to_ascii_lowercase().ends_with(end))
        };
        let before = [""].into_iter().chain(words.iter().map(String::as_str));
        let hides = |flag, word: &str| names_secret(flag) && !word.starts_with('-');
        before.zip(words).map(|(flag, word)| if hides(flag, word) { MASK.into() } else { self.mask(word) }).collect()
    }

    pub fn mask(&self, text: &str) -> String {
        let text = self.known.iter().fold(text.to_owned(), |text, value| text.replace(value, MASK));
        let masked = SECRET.replace_all(text.as_bytes(), |found: &Captures| {
            let whole = found.get_match();
            let secret = found.iter().flatten().last().unwrap_or(whole);
            let bytes = text.as_bytes();
            [&bytes[whole.start()..secret.start()], MASK.as_bytes(), &bytes[secret.end()..whole.end()]].concat()
        });
        String::from_utf8_lossy(&masked).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_refused_and_talk_of_one_is_not() {
        let filler = "aB3".repeat(12);
        let starts = ["ghp_", "password=", "Bearer ", "-----BEGIN PRIVATE KEY-----\n"];
        let others = [format!("AKIA{}", "QZ".repeat(8)), "postgres://app:hunter2@db/x".into()];
        for secret in starts.map(|start| format!("{start}{filler}")).iter().chain(&others) {
            assert_eq!(refuse_in(secret).map_err(|error| error.code), Err(Code::SecretFound), "{secret}");
        }
        for talk in [
            "sk-1234-fix-login-redirect-loop",
            "hf_hub_download_utils_v2.py",
            "api_key = process.env.S3_API_KEY",
            "token: https://example.com/oauth2/token",
            "npm_package_devDependencies_typescript",
            "files that start with -----BEGIN PRIVATE KEY----- are skipped",
        ] {
            assert_eq!(refuse_in(&talk), Ok(()), "{talk}");
        }
    }

    #[test]
    fn credentials_are_masked_and_the_text_around_them_is_not() {
        let filler = "aB3".repeat(12);
        let variables = [("DB_PASSWORD", "correct horse"), ("HOME", "/home/somebody"), ("USE_TOKEN", "true")];
        let masker = Masker::knowing(variables.map(|(name, value)| (name.into(), value.into())));
        for (text, expected) in [
            (format!("use ghp_{filler} now"), "use [masked] now"),
            (format!("\x1b[32mghp_{filler}\x1b[0m"), "[masked]\x1b[0m"),
            (format!("SECRET_KEY_BASE={filler}"), "SECRET_KEY_BASE=[masked]"),
            (format!("key sk-ant-{filler}."), "key [masked]."),
            (format!("Authorization: Bearer {filler}"), "Authorization: Bearer [masked]"),
            (format!(r#"{{"api_key": "{filler}", "n": 1}}"#), r#"{"api_key": "[masked]", "n": 1}"#),
            ("postgres://app:hunter2@db/x".into(), "postgres://app:[masked]@db/x"),
            (format!("a\n-----BEGIN PRIVATE KEY-----\n{filler}\n-----END PRIVATE KEY-----\nb"), "a\n[masked]\nb"),
            (format!("{filler}\n-----END RSA PRIVATE KEY-----\nb"), "[masked]\nb"),
            ("say correct horse é".into(), "say [masked] é"),
        ] {
            assert_eq!(masker.mask(&text), expected);
        }
        let words = ["login", "--password", "hunter2", "--no-token", "-v"].map(String::from);
        assert_eq!(masker.mask_words(&words), ["login", "--password", MASK, "--no-token", "-v"]);
        for plain in ["/home/somebody true", "test token::refreshes ... ok", "task-list-of-many-long-words", "a:80/x@y"]
        {
            assert_eq!(masker.mask(plain), plain);
        }
    }
}
