//! Masks credentials in text: by their shape, by the name that they are given, and by values known to be secret.
//!
//! The search takes time in proportion to the text. It uses no regular expressions, since `harnessctl` would have to
//! relocate their tables at every start.

mod code;
mod named;
mod names;
mod shapes;
mod urls;

use std::ops::Range;

use serde::Serialize;
use serde_json::Value;

use self::names::Secrecy;
use crate::{Code, Error, Result};

pub const MASK: &str = "[masked]";
/// A shorter value, such as `true` or `1`, would mask ordinary words.
const MIN_KNOWN_BYTES: usize = 8;
/// The same, for a value with both letters and digits.
const MIN_MIXED_BYTES: usize = 6;
/// Stands for each byte of a colour code during the search.
const COLOUR: u8 = 0x1b;

/// A credential in a text.
struct Found {
    place: Range<usize>,
    /// Masking errs towards hiding, but people write about tokens and passwords, and must not be refused for it.
    is_certain: bool,
}

/// Refuses a value that has a credential in any of its text. Masking would change it behind its writer's back.
pub fn refuse_in(value: &impl Serialize) -> Result<()> {
    fn find<'a>(field: &'a str, value: &'a Value) -> Option<&'a str> {
        match value {
            Value::String(text) => search(&without_colours(text)).iter().any(|found| found.is_certain).then_some(field),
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

#[derive(Default)]
pub struct Masker {
    known: Vec<String>,
}

impl Masker {
    /// Also masks the values of the variables whose names say that they are secret, and the credentials within the
    /// others, such as the password in a database's URL.
    pub fn knowing(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut known = Vec::new();
        for (name, value) in variables {
            let is_secret = match Secrecy::of(&name.to_ascii_uppercase()) {
                Some(Secrecy::Password) => true,
                Some(_) => !is_path(value.as_bytes()),
                None => false,
            };
            let is_telling =
                |line: &&str| line.len() >= if is_mixed(line.as_bytes()) { MIN_MIXED_BYTES } else { MIN_KNOWN_BYTES };
            known.extend(value.lines().filter(|_| is_secret).filter(is_telling).map(String::from));
            if !value.contains('\n') {
                for inner in search(value.as_bytes()).into_iter().filter_map(|found| value.get(found.place)) {
                    let decoded = urls::percent_decoded(inner);
                    let spellings = [inner, &decoded].into_iter().filter(|inner| !may_be_placeholder(inner.as_bytes()));
                    known.extend(spellings.filter(is_telling).map(String::from));
                }
            }
        }
        known.dedup();
        Self { known }
    }

    /// A command's words, where a secret may be the word after a flag such as `--password`.
    pub fn mask_words(&self, words: &[String]) -> Vec<String> {
        let line: String = words.iter().flat_map(|word| ["\0", word]).collect();
        self.mask(&line).split('\0').skip(1).map(String::from).collect()
    }

    /// Whether a text is sure to hold a credential, by its own form or by a value that this masker knows to be random.
    pub fn finds_credential(&self, text: &str) -> bool {
        let is_known = |value: &String| looks_random(value.as_bytes()) && text.contains(value);
        search(text.as_bytes()).iter().any(|found| found.is_certain) || self.known.iter().any(is_known)
    }

    pub fn mask(&self, text: &str) -> String {
        let plain = without_colours(text);
        let mut places: Vec<_> = search(&plain).into_iter().map(|found| found.place).collect();
        for value in &self.known {
            let all = text.match_indices(value).map(|(start, _)| start..start + value.len());
            places.extend(all.filter(|place| !is_part_of_other_word(&plain, place)));
        }
        places.sort_by_key(|place| place.start);

        let mut masked = String::with_capacity(text.len());
        let mut done = 0;
        for place in places {
            if place.start >= done {
                masked.push_str(&text[done..text.floor_char_boundary(place.start).max(done)]);
                masked.push_str(MASK);
            }
            done = done.max(text.ceil_char_boundary(place.end));
        }
        masked + &text[done..]
    }
}

fn search(text: &[u8]) -> Vec<Found> {
    let mut found = shapes::search(text);
    found.extend(named::search(text));
    found
}

/// The text at its own length, so that a place in one is the same place in the other.
fn without_colours(text: &str) -> Vec<u8> {
    let mut plain = text.as_bytes().to_vec();
    for (start, _) in text.match_indices("\x1b[") {
        let last = end_of(&plain, start + 2, |byte| byte.is_ascii_digit() || byte == b';');
        if plain.get(last).is_some_and(u8::is_ascii_alphabetic) {
            plain[start..=last].fill(COLOUR);
        }
    }
    plain
}

/// A password that is a plain word or number, such as `postgres`, is also found in text that has nothing to do with it.
fn is_part_of_other_word(text: &[u8], place: &Range<usize>) -> bool {
    let value = &text[place.clone()];
    let is_plain = value.iter().all(u8::is_ascii_alphabetic) || value.iter().all(u8::is_ascii_digit);
    let after = &text[place.end..];
    let goes_on = after.first().is_some_and(|byte| is_word(*byte)) || after.starts_with(b"://");
    is_plain && value.len() < 16 && (goes_on || !starts_word(text, place.start))
}

/// Where the run of bytes that starts at `from` and that `belongs` accepts ends.
fn end_of(text: &[u8], from: usize, belongs: impl Fn(u8) -> bool) -> usize {
    from + text.iter().skip(from).take_while(|byte| belongs(**byte)).count()
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// A word also starts after an escaped newline or tab.
fn starts_word(text: &[u8], at: usize) -> bool {
    match text[..at] {
        [] | [.., b'\\', b'n' | b'r' | b't'] => true,
        [.., last] => !is_word(last),
    }
}

fn is_mixed(value: &[u8]) -> bool {
    value.iter().any(u8::is_ascii_digit) && value.iter().any(u8::is_ascii_alphabetic)
}

fn words(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| !byte.is_ascii_alphanumeric())
}

/// Names and paths come in short words.
fn looks_random(value: &[u8]) -> bool {
    words(value).any(is_random_word) && !value.contains(&b'(')
}

fn is_random_word(word: &[u8]) -> bool {
    (word.len() >= 12 && is_mixed(word)) || (word.len() >= 20 && capitals_in(word) > word.len() / 4)
}

fn capitals_in(value: &[u8]) -> usize {
    value.iter().filter(|byte| byte.is_ascii_uppercase()).count()
}

/// Slashes can cut a key in base64 into short words, but it has far more capitals than a path.
fn is_base64(value: &[u8]) -> bool {
    value.len() >= 20
        && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
        && capitals_in(value) > value.len() / 5
}

fn is_path(value: &[u8]) -> bool {
    let has_root = ["/", "~/", "./", "../"].iter().any(|start| value.starts_with(start.as_bytes()));
    has_root && !looks_random(value) && !is_base64(value)
}

/// Manuals show a key's form with a row of X.
fn is_crossed_out(value: &[u8]) -> bool {
    value.windows(8).any(|run| run == b"XXXXXXXX")
}

/// Whether a writer may have meant the value to stand for a secret.
fn may_be_placeholder(value: &[u8]) -> bool {
    value.first().is_some_and(|first| b"$<[{*%".contains(first)) || is_any_of(value, "password pass secret token")
}

/// Whether `word` is in a list with spaces between its entries, in either case.
fn is_any_of(word: &[u8], list: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| word.eq_ignore_ascii_case(entry.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_refused_and_talk_of_one_is_not() {
        let filler = "aB3".repeat(12);
        let starts = ["ghp_", "password=", "Bearer ", "Authorization: Basic ", "-----BEGIN PRIVATE KEY-----\n"];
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
            "try curl -u user:password with DB_PASS=example",
            "postgres://postgres:postgres@db/test amqp://app:dev1@localhost http://host:3000?to=a@b.org",
            "privateKey: Ed25519PrivateKey, token = self.oauth2AccessToken; f(secret=base64EncodedSecret)",
            "System, Version=4.0.0.0, PublicKeyToken=b77a5c561934e089",
            r#""jsonwebtoken": "github:a/b#4f2a9c81d7e03b65", "x/token": "v0.0.0-20240101-4f2a9c81d7e0""#,
            r#""secret": "sha512-Zm9v4f2a9c81d7e03b65Qx==", "resolved": "https://host:443/@a/b/-/b-1.0.tgz""#,
            "if pem.starts_with(\"-----BEGIN PRIVATE KEY-----\") { parse_with::<Ed25519PrivateKey> }",
            "GITHUB_TOKEN=ghp_XXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXX",
        ] {
            assert_eq!(refuse_in(&talk), Ok(()), "{talk}");
        }
    }

    /// What is between « and » must be masked, and nothing else.
    const SAMPLES: &str = r#"
        use «ghp_RANDOM» now, key «sk-ant-RANDOM». «eyJhbGciOiJI.eyJzdWIiOiIx.c2ln» "a\n«ghp_RANDOM»"
        STRIPE_KEY=«abc» DB_PASS=«123456» SECRET_KEY_BASE=«RANDOM» PGPASSWORD=«secret» psql
        export X_TOKEN="«two words»" MYSQL_PWD='«a"b»' GITHUB_TOKEN_RO=«x1» API_KEY2=«a;b&c»
        {"api_key": "«a\"b»", "n": 1, "clientSecret":"«é»", "db_pass": «123456»}
        "{\"password\":\"«hunter2»\",\"n\":1}" {'stripe_key' => '«abc»'} env["DB_PASS"] = "«abc»"
        password: «correct horse»
        - stripe_key: «abc» # comment
        spring.datasource.password = «hunter2»
        Server=db;Pwd=«hunter2»;Port=1 /x?access_token=«abc»&page=2 (PASS=«hunter2») KEY=«RANDOM»
        <password>«hunter2»</password> machine example.com login me password «hunter2»
        + curl -sS -u user:«password» -H 'X-Api-Key: «abc»' -H "Authorization: Basic «dTpw»" https://example.com
        curl --user='me:«two words»' -ume:«pw» -su me:«me»
        login --password «hunter2» --api-key=«abc» --token '«a b»' --no-token x --password-stdin y
        mysql -uroot -p«hunter2» db; sshpass -p «hunter2» ssh -p 22 host
        Authorization: «abc123»
        > Cookie: «a=1; b=2»
        {"Authorization": "Bearer «abc»"} bearer «RANDOM»
        postgres://app:«hun@ter2»@db/x https://x-access-token:«abc»@example.com/a
        say «correct horse» é «postgres» postgresql://db postgres://db postgres_fdw x«hunter7»x
        AWS_SECRET_ACCESS_KEY=«/JalrXUtnF/K7MDENG/bPxRfiCY/EXAMPLEKEY» SMTPPASS=«abc» MASTERKEY=«abc» rootpw=«abc»
        https://«RANDOM»@example.com/x https://«RANDOM:x-oauth-basic»@example.com postgres://u:«pa/ss9»@h/db
        https://hooks.slack.com/services/«T01/B02/RANDOM» stripe_key_live=«abc» db_password_billing=«hunter2»
        {"name":"DB_PASSWORD","value":"«hunter2»"},{"name":"PORT","value":"80"},{"value":"«abc»","key":"api_key"}
        {"Name": "db_password", "Type": "SecureString", "Value": "«abc»"} <add key="DbPassword" value="«abc»"/>
        db_password_prod: «hunter2»
        test_password: «hunter2»
        DB_PASS=«correct horse battery»
        JWT_SECRET=«two words» # comment
        PGPASSWORD=«abc» psql -h db
        password: «&anchor hunter2»
        const API_KEY: &str = "«abc»"; printed alone: «s3cr%40t-pw» «s3cr@t-pw»
        SyntaxError: Unexpected token: '}' and unexpected token: 'else'
        test_password: AssertionError: 1 != 2
        --- FAIL: TestRefreshToken: expected 3
        let api_key: Option<String> = None; fn f(token: &Token, secret: &'a [u8], api_key: ApiKey)
        password: Optional[str]
        pub password: Redacted,
        ssh://git@example.com/x http://host:8080/@a/b file://C:/a@b GIT_ASKPASS=helper hotkey=F5 token_kind=utf8str
        PASS: test_x
        --- PASS: TestLogin2 (0.00s)
        MONKEY=1 PWD=/home/x OLDPWD=/x tokens=120 KEY=name max_token=120 PASS=12 FAIL=0 bypass=on
        SSH_KEY=/home/x/.ssh/id TOKEN_FILE=a.txt PRIMARY_KEY=id sort_key: name USE_TOKEN=true
        DB_PASS= next DB_PASS=$DB_PASS X_TOKEN=${TOKEN} --token <TOKEN> password: ***
        test token::refreshes ... ok, test_missing_key: FAILED, src/token.rs:12:5 /home/somebody true
        error: unexpected token: foo
        HARNESS_TOKEN: the token is missing
        let token = lexer.next(); if password == other { f(token: String) }
        docker run -u 1000:1000 -u app:app -p 80:80 x; git push -u origin a:b; date -u +%H:%M
        task-list-of-many-long-words a:80/x@y "secrets": { "token": null }
    "#;

    #[test]
    fn credentials_are_masked_and_the_text_around_them_is_not() {
        let variables = [
            ("DB_PASSWORD", "correct horse"),
            ("PGPASSWORD", "postgres"),
            ("db_pass", "hunter7"),
            ("PWD", "/home/somebody"),
            ("USE_TOKEN", "true"),
            ("DATABASE_URL", "postgres://app:s3cr%40t-pw@db/x"),
        ];
        let masker = Masker::knowing(variables.map(|(name, value)| (name.into(), value.into())));
        let longer = [
            "\x1b[32m«ghp_RANDOM»\x1b[0m \x1b[1m\"db_pass\"\x1b[0m: \x1b[32m\"«abc»\"\x1b[0m",
            "a\n«-----BEGIN PRIVATE KEY-----\nRANDOM\n-----END PRIVATE KEY-----»\nb",
            "«RANDOM\n-----END RSA PRIVATE KEY-----»\nb",
            "- name: DB_PASSWORD\n  value: «two words»\n- name: X_TOKEN\n  valueFrom: {}\n- name: PORT\n  value: web",
            "db:\n  password: |\n    «one\n    two»\n  port: 1",
            "X_TOKEN=\"«one\ntwo»\"\nDB_PASS=«abc»\r\nnext",
        ];
        for sample in SAMPLES.lines().chain(longer) {
            let sample = sample.replace("RANDOM", &"aB3".repeat(12));
            let parts = || sample.split(['«', '»']).enumerate();
            let expected: String = parts().map(|(n, part)| if n % 2 == 1 { MASK } else { part }).collect();
            assert_eq!(masker.mask(&sample.replace(['«', '»'], "")), expected);
            assert_eq!(masker.mask(&expected), expected);
        }
    }

    #[test]
    fn a_secret_among_a_commands_words_is_masked_to_the_end_of_its_word() {
        for (words, expected) in [
            ("login|--password|a b|--no-token|-v|", "login|--password|[masked]|--no-token|-v|"),
            ("env|DB_PASS=a b|curl|-u|me:a b|x", "env|DB_PASS=[masked]|curl|-u|me:[masked]|x"),
            ("sh|-c|DB_PASS=a make test", "sh|-c|DB_PASS=[masked] make test"),
        ] {
            let words: Vec<_> = words.split('|').map(String::from).collect();
            assert_eq!(Masker::default().mask_words(&words).join("|"), expected);
        }
    }

    #[test]
    fn text_that_is_cut_anywhere_can_be_masked() {
        for line in SAMPLES.lines() {
            for (cut, _) in line.char_indices() {
                for part in [&line[..cut], &line[cut..]] {
                    let masked = Masker::default().mask(part);
                    assert!(masked == part || masked.contains(MASK), "{part}");
                }
            }
        }
    }
}
