//! Tells a literal credential from a reference to one, or from a placeholder.

use super::prose::CREDENTIAL_FILES;
use super::url::Url;
use super::{among, mentions};

/// How the tokens of well-known issuers begin.
const PREFIXES: &str = "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- npm_ hf_ pypi- xoxb- xoxp- xoxa- xoxc- xapp- sk- sk_live_
    sk_test_ rk_live_ AIza AKIA ASIA sbp_ sb_secret_ ntn_ figd_ lin_api_ tvly- pplx- ctx7sk- gsk_ xai- dop_v1_ sntrys_ sntryu_
    ATATT GOCSPX- fc- harness_";
/// Prefixes of digests and ids, which are as random as a token.
const NOT_TOKENS: &str = "sha pk phc id prj proj org team user acct app vs file run job build commit";
/// Addresses that need no other credential than the one in their path.
const SECRET_ADDRESSES: &str = "hooks.slack.com/|/api/webhooks/|api.telegram.org/bot|://mcp.|/mcp/";
const PLACEHOLDER_WORDS: &str = "your my here key token secret password pass passwd pwd api placeholder changeme change
    replace insert enter example sample dummy todo tbd redacted masked none null undefined true false optional required";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// The value has the form of a known issuer's token.
    Shape,
    /// The value is assigned to a name such as `API_KEY`.
    Name,
    /// As `Name`, but short or for a service on this machine, as a development password is.
    Weak,
}

/// The credentials in a value that has this key, or follows this flag.
pub fn in_value<'a>(name: &str, value: &'a str) -> Vec<(&'a str, Sign)> {
    let mut found = shaped(value);
    found.extend(named(name, value));
    for url in Url::all_in(value) {
        let password = url.user.and_then(|user| user.split_once(':')).map(|(_, password)| password);
        let sign = if url.is_remote() { Sign::Name } else { Sign::Weak };
        found.extend(password.filter(|password| is_literal(password)).map(|password| (password, sign)));
    }
    // `KEY=value`, `--token value`, `"key": "value"` and `Authorization: Bearer value`, anywhere in it.
    let mut name = "";
    for piece in value.split_inclusive(|c: char| c.is_whitespace() || "=:&?,;\"'".contains(c)) {
        let word = piece.trim_end_matches(|c: char| c.is_whitespace() || "=:&?,;\"'\\".contains(c));
        if word.is_empty() || among(&word.to_ascii_lowercase(), "bearer basic") {
            continue;
        }
        found.extend(named(name, word.trim_end_matches([')', '}'])).filter(|_| !word.starts_with('-')));
        found.extend(is_prefixed(word).then_some((word, Sign::Name)));
        let names_next = (word.starts_with("--") || piece.ends_with(['=', ':', '"'])) && !word.contains('$');
        name = if names_next { word } else { "" };
    }
    found.extend(passwords(value));
    found
}

/// A token of an issuer that we don't know still has the usual form: a short prefix, and a long random run.
fn is_prefixed(word: &str) -> bool {
    word.split_once('_').is_some_and(|(prefix, rest)| {
        (2..=8).contains(&prefix.len())
            && prefix.chars().all(|c| c.is_ascii_lowercase())
            && !among(prefix, NOT_TOKENS)
            && rest.len() >= 32
            && rest.chars().all(|c| c.is_ascii_alphanumeric())
            && rest.contains(|c: char| c.is_ascii_digit())
            && is_literal(word)
    })
}

/// The passwords that a command takes after a one-letter flag.
fn passwords(command: &str) -> impl Iterator<Item = (&str, Sign)> {
    let [curl, sshpass, mysql] = ["curl ", "sshpass ", "mysql"].map(|program| command.contains(program));
    let words =
        || command.split_whitespace().map(|word| word.trim_end_matches([')', '*', ':']).trim_matches(['"', '\'']));
    words().zip(words().skip(1)).filter_map(move |(before, word)| {
        let password = match before {
            "-u" | "--user" if curl => word.split_once(':')?.1,
            "-p" if sshpass && word.parse::<u16>().is_err() => word,
            _ => word.strip_prefix("-p").filter(|_| mysql)?,
        };
        named("password", password)
    })
}

/// The tokens of known issuers in any text, comments and prose included.
pub fn shaped(text: &str) -> Vec<(&str, Sign)> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-.".contains(c));
    let is_token = |word: &&str| {
        let is_jwt = word.starts_with("eyJ") && word.contains(".eyJ");
        let is_aws = word.len() == 20 && word.starts_with('A') && !word.contains(char::is_lowercase);
        (is_jwt || PREFIXES.split_ascii_whitespace().any(|prefix| word.starts_with(prefix)))
            && (is_aws || is_random(word))
            && is_literal(word)
    };
    let tokens = words.map(|word| word.trim_matches(['-', '.'])).filter(|word| word.len() >= 20).filter(is_token);
    let keys = text.split("PRIVATE KEY-----").skip(1).step_by(2).filter_map(|body| {
        let body = body.split("-----").next()?.trim();
        body.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c)).any(|run| run.len() >= 60).then_some(body)
    });
    let addresses = if mentions(text, SECRET_ADDRESSES) { text } else { "" }
        .split(|c: char| c.is_whitespace() || "\"'`()".contains(c));
    let in_paths =
        addresses.filter(|word| word.starts_with("http") && mentions(word, SECRET_ADDRESSES)).filter_map(|address| {
            let is_key = |run: &str| {
                run.len() >= 22
                    && run.contains(|c: char| c.is_ascii_digit())
                    && !run.chars().all(|c| c.is_ascii_hexdigit())
            };
            let mut steps = address.split(['?', '#']).next()?.split('/').skip(3);
            steps.find(|step| step.split(|c: char| !c.is_ascii_alphanumeric()).any(is_key) && is_literal(step))
        });
    tokens.chain(keys).chain(in_paths).map(|token| (token, Sign::Shape)).collect()
}

/// Whether a variable, a header or a flag of this name holds a credential.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut parts = name.rsplit(|c: char| !c.is_ascii_alphanumeric());
    let last = parts.next().unwrap_or_default();
    let ends =
        ["token", "secret", "password", "passwd", "passphrase", "apikey", "accesskey", "secretkey", "privatekey"];
    let is_secret = ends.iter().any(|end| last.ends_with(end))
        || among(last, "key pass pwd pat auth authorization cookie credential credentials bearer");
    is_secret && !mentions(&name, "public|publishable|env_key|sort|cache|project_key|project-key|primary|partition")
}

pub fn is_secret_file(word: &str) -> bool {
    let name = word.rsplit(['/', '@', '=']).next().unwrap_or(word);
    mentions(word, CREDENTIAL_FILES) || among(name, ".env .env.local .env.production .ssh .aws")
}

fn named<'a>(name: &str, value: &'a str) -> Option<(&'a str, Sign)> {
    // `API_KEY_PROD` is one too, but `API_KEY_ID` is not.
    let is_qualified = name.rsplit_once('_').is_some_and(|(start, last)| {
        is_secret_name(start)
            && !among(&last.to_ascii_lowercase(), "id name file path url arn hash var address mint contract")
    });
    if !(is_secret_name(name) || (is_qualified && is_random(value))) {
        return None;
    }
    let value = match value.trim().split_once(' ') {
        Some((scheme, rest)) if among(&scheme.to_ascii_lowercase(), "bearer basic token apikey") => rest.trim(),
        _ => value.trim(),
    };
    let is_file = value.starts_with(['/', '.', '~']) || mentions(value, "://|:\\|.json|.pem|.txt");
    if is_file || value.contains(' ') || !is_literal(value) {
        return None;
    }
    let is_password = mentions(&name.to_ascii_lowercase(), "pass|pwd");
    let is_mixed = value.contains(|c: char| c.is_ascii_digit()) && value.contains(char::is_alphabetic);
    match value.len() {
        _ if is_random(value) => Some((value, Sign::Name)),
        8.. if is_mixed && (is_password || value.len() >= 12) => Some((value, Sign::Name)),
        4.. if is_password => Some((value, Sign::Weak)),
        _ => None,
    }
}

/// Neither a reference to a variable nor something that is there to be replaced.
fn is_literal(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    let is_reference =
        value.starts_with(['$', '%', '<', '[', '{']) || mentions(&lower, "${|{env:|{{|$(|process.env|env.");
    let is_blanked = mentions(&lower, "xxxx|***|...|…|example|your_|your-|placeholder|1234567890");
    let is_variable = value.contains('_') && value.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    let mut words = lower.split(|c: char| !c.is_ascii_alphanumeric());
    let is_described =
        words.any(|word| among(word, PLACEHOLDER_WORDS) || word.starts_with("your")) && !is_random(value);
    !value.is_empty() && !is_reference && !is_blanked && !is_variable && !is_described
}

/// Names and sentences come in short words of few kinds of character.
fn is_random(value: &str) -> bool {
    let is_uuid = |text: &str| text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    let is_random = |word: &str| {
        let count = |kind: fn(&u8) -> bool| word.bytes().filter(kind).count();
        let digits = count(u8::is_ascii_digit);
        let upper = count(u8::is_ascii_uppercase);
        let lower = count(u8::is_ascii_lowercase);
        (word.len() >= 12 && digits > 0 && upper + lower > 0) || (word.len() >= 20 && upper.min(lower) > word.len() / 4)
    };
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
        || value.get(value.len().saturating_sub(36)..).is_some_and(is_uuid)
}
