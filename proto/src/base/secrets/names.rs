//! What the name of a variable, a field, a header or a flag says about its value.

use super::is_any_of;

/// Every secret's name holds one of these, which spares most words a closer look.
const STEMS: [&str; 9] = ["pass", "pw", "secret", "token", "key", "cred", "auth", "pat", "cookie"];
/// A key with one of these before it is for finding things, or is public.
const PLAIN_KEYS: &str =
    "primary foreign sort cache partition public pub idempotency row object map lookup unique index group missing";
/// A name that ends with one of these is about a secret, and doesn't hold it.
const ABOUT: &str = "file path dir url uri endpoint name id arn count length len size type ttl limit min max budget usage \
    enabled required header prefix expiry expires timeout stdin rate format kind index version algorithm";
/// A name may end by saying which of several secrets it is, as `db_password_prod` does.
const QUALIFIERS: &str = "prod production live test dev development staging stage qa local ci sandbox old new current \
    previous primary secondary backup admin root ro rw value plain raw";
/// Words that only happen to end like `SMTPPASS` or `MASTERKEY`.
const LOOKALIKES: &str = "bypass compass encompass surpass trespass overpass underpass lowpass highpass bandpass \
    multipass subpass renderpass askpass getpass xpass oldpwd monkey donkey turkey hockey jockey whiskey hotkey valkey \
    subkey pkey fkey";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Secrecy {
    /// People choose it, so it may look like anything.
    Password,
    /// A key or a token.
    Key,
    /// `key` or `auth` alone, which usually names something else.
    MaybeKey,
    /// `pass` or `pwd` alone, which is usually a test's verdict or a folder.
    MaybePassword,
    /// A secret's name with more words after it, such as `token_owner` or `db_password_billing`.
    MaybeSecret,
    /// The header whose value is a scheme and a credential.
    Authorization,
    Cookie,
}

impl Secrecy {
    pub fn of(name: &str) -> Option<Self> {
        let lower = name.to_ascii_lowercase();
        STEMS.iter().any(|stem| lower.contains(stem)).then_some(())?;
        let words = words_of(name);
        if words.first().is_some_and(|first| is_any_of(first.as_bytes(), "no num max min has is")) {
            return None;
        }
        if let Some(secrecy) = Self::ending(&words) {
            return Some(secrecy);
        }
        let is_in = |word: &String, list| is_any_of(word.as_bytes(), list);
        words.last().filter(|last| !is_in(last, ABOUT))?;
        let mut earlier = (1..words.len()).rev().filter_map(|count| Some((Self::ending(&words[..count])?, count)));
        let (secrecy, count) = earlier.find(|(kind, _)| matches!(kind, Self::Password | Self::Key))?;
        let is_variable = !name.bytes().any(|byte| byte.is_ascii_lowercase());
        if is_variable || words[count..].iter().all(|word| is_in(word, QUALIFIERS)) {
            return Some(secrecy);
        }
        // With a dot, it is more likely a file.
        (!name.contains('.')).then_some(Self::MaybeSecret)
    }

    fn ending(words: &[String]) -> Option<Self> {
        let (last, before) = words.split_last()?;
        let ends_with = |ends: &str| ends.split(' ').any(|end| last.ends_with(end));
        Some(match (last.as_str(), before.last().map(String::as_str)) {
            ("authorization", _) => Self::Authorization,
            ("cookie", None | Some("set")) => Self::Cookie,
            _ if ends_with("password passwd passphrase") => Self::Password,
            _ if ends_with("secret token apikey accesskey secretkey privatekey credential credentials") => Self::Key,
            ("pass" | "pwd", None) => Self::MaybePassword,
            ("key" | "auth", None) => Self::MaybeKey,
            ("key", Some(kind)) if is_any_of(kind.as_bytes(), PLAIN_KEYS) => return None,
            ("key" | "auth" | "pat" | "creds", Some(_)) | ("base", Some("key")) => Self::Key,
            ("pass", Some(kind)) if is_any_of(kind.as_bytes(), "test tests should must first second proxy") => {
                Self::MaybeKey
            }
            ("pass" | "pwd" | "pw", Some(_)) => Self::Password,
            ("pw", None) => return None,
            _ if is_any_of(last.as_bytes(), LOOKALIKES) => return None,
            _ if ends_with("pass pwd pw") => Self::Password,
            _ if last.strip_suffix("key").is_some_and(|kind| !is_any_of(kind.as_bytes(), PLAIN_KEYS)) => Self::Key,
            _ => return None,
        })
    }
}

pub(super) fn is_test(name: &str) -> bool {
    let words = words_of(name);
    words.first().into_iter().chain(words.last()).any(|word| is_any_of(word.as_bytes(), "test tests"))
}

/// The words of a name in any of the usual styles, in lower case and without digits.
fn words_of(name: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut after_lower = false;
    for letter in name.chars() {
        if !letter.is_ascii_alphabetic() || (after_lower && letter.is_ascii_uppercase()) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| letter.is_ascii_alphabetic()) {
            word.push(letter.to_ascii_lowercase());
        }
        after_lower = letter.is_ascii_lowercase();
    }
    words.retain(|word| !word.is_empty());
    words
}
