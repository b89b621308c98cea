//! Credentials that are told by what comes before them: `NAME=value`, a field of JSON or YAML, a header or a flag.
//!
//! A NUL stands before each word of a command.

use std::ops::Range;

use super::names::{Secrecy, is_test};
use super::{
    COLOUR, Found, MASK, code, end_of, is_any_of, is_base64, is_crossed_out, is_mixed, is_path, is_word, looks_random,
    may_be_placeholder,
};

const MAX_NAME_BYTES: usize = 128;
/// A longer value is always masked and then skipped, so that no text is searched over and over.
const MAX_HARMLESS_BYTES: usize = 256;
const SWITCHES: &str = "true false null nil none undefined yes no on off";
/// What follows the name of a test, or of a field in source code.
const VERDICTS_AND_TYPES: &str = "ok pass passed fail failed skipped error string str &str bool";
/// Only a value under one of these names is sure enough to refuse a text for.
const CERTAIN_NAMES: &str =
    "password passwd secret token apikey accesskey privatekey secretkey secretkeybase authorization";

const DECLARATIONS: &str = "let mut pub const static var val private public protected readonly";
/// What a parser says of a token in source code.
const PARSER_COMPLAINTS: &str = "unexpected expected unrecognized illegal";

/// How a value is tied to its name.
#[derive(Clone, Copy, PartialEq)]
enum Tie {
    Equals,
    /// With spaces around it, as in source code.
    SpacedEquals,
    Colon,
    /// A flag, and the next word.
    Space,
    /// An element of XML.
    Tag,
}

/// A program that takes a password after a flag which means something else to others.
#[derive(Clone, Copy, PartialEq)]
enum Program {
    Curl,
    Mysql,
    Redis,
    /// Takes it as the word after `-p`.
    DashP,
    /// A line of a `.netrc` file.
    Netrc,
}

struct Value {
    place: Range<usize>,
    is_quoted: bool,
}

pub(super) fn search(text: &[u8]) -> Vec<Found> {
    let mut all = Vec::new();
    // The last program on this line whose flags are known.
    let mut program = None;
    // Where a `value` field starts, and the name that a field beside it gives it.
    let mut pair: Option<(usize, &[u8])> = None;
    let mut at = 0;
    while let Some(byte) = text.get(at) {
        let end = end_of(text, at, is_in_name);
        if end == at {
            if b"\n;|".contains(byte) && !text[..at].ends_with(b"\\") {
                program = None;
            }
            // The letter of an escaped newline is no part of the next name.
            at += if matches!(text[at..], [b'\\', b'n' | b'r' | b't', ..]) { 2 } else { 1 };
            continue;
        }
        // Most text is prose, whose words are tied to no value.
        if program.is_none() && *byte != b'-' && matches!(text[end..], [b' ', next, ..] if next.is_ascii_alphanumeric())
        {
            program = Program::named(&text[at..end]);
            at = end + 1;
            continue;
        }
        let word = Word { text, place: at..end };
        if pair.is_none_or(|(field, _)| field < at) {
            pair = word.name_and_value();
        }
        let name = pair.filter(|(field, _)| *field == at).map_or(word.bytes(), |(_, name)| name);
        let found =
            word.program_password(program).or_else(|| word.user_password(program)).or_else(|| word.named_value(name));
        program = match (program, Program::named(word.bytes())) {
            // What follows sshpass's password is another program, with a `-p` of its own.
            (Some(Program::DashP), _) if word.bytes() == b"-p" => None,
            (Some(Program::Netrc), _) | (_, None) => program,
            (_, named) => named,
        };
        at = found.as_ref().map_or(end, |found| found.place.end);
        all.extend(found);
    }
    all
}

impl Program {
    fn named(word: &[u8]) -> Option<Self> {
        match word {
            b"curl" => Some(Self::Curl),
            b"mysql" | b"mysqldump" | b"mysqladmin" | b"mariadb" => Some(Self::Mysql),
            b"redis-cli" => Some(Self::Redis),
            b"sshpass" | b"login" | b"mongo" | b"mongosh" => Some(Self::DashP),
            b"machine" => Some(Self::Netrc),
            _ => None,
        }
    }
}

struct Word<'a> {
    text: &'a [u8],
    place: Range<usize>,
}

impl<'a> Word<'a> {
    fn bytes(&self) -> &'a [u8] {
        &self.text[self.place.clone()]
    }

    fn program_password(&self, program: Option<Program>) -> Option<Found> {
        let start = match (program?, self.bytes()) {
            (Program::Mysql, [b'-', b'p', ..]) => self.place.start + 2,
            (Program::DashP, b"-p") | (Program::Redis, b"-a") | (Program::Netrc, b"password") => self.next_word()?,
            _ => return None,
        };
        self.unless_placeholder(self.value_at(start).place)
    }

    /// `-u user:password`.
    fn user_password(&self, program: Option<Program>) -> Option<Found> {
        let is_curl = program == Some(Program::Curl);
        let start = match self.bytes() {
            b"--user" | b"--proxy-user" | b"--auth" if self.text.get(self.place.end) == Some(&b'=') => {
                self.place.end + 1
            }
            b"-u" | b"--user" | b"--proxy-user" | b"--auth" => self.next_word()?,
            [b'-', b'u', ..] if is_curl => self.place.start + 2,
            [b'-', b'U'] | [b'-', b'a'..=b'z' | b'A'..=b'Z', .., b'u'] if is_curl => self.next_word()?,
            _ => return None,
        };
        let name = start + usize::from(matches!(self.text.get(start), Some(b'"' | b'\'')));
        let colon = end_of(self.text, name, |byte| is_in_name(byte) || b"@${}".contains(&byte));
        (self.text.get(colon) == Some(&b':')).then_some(())?;
        let place = colon + 1..self.value_at(start).place.end;
        let password = self.text.get(place.clone())?;
        // Other programs take a user and a group, or a host and a folder.
        let is_other =
            password == &self.text[name..colon] || password.iter().all(u8::is_ascii_digit) || is_path(password);
        self.unless_placeholder(place).filter(|_| is_curl || !is_other || password.len() > MAX_HARMLESS_BYTES)
    }

    /// From either field of `{"name": "DB_PASSWORD", "value": …}`: where the `value` field starts, and the name.
    fn name_and_value(&self) -> Option<(usize, &'a [u8])> {
        let is_name = |word: &Self| is_any_of(word.bytes(), "name key");
        let is_value = |word: &Self| word.bytes().eq_ignore_ascii_case(b"value");
        (self.place.len() <= 5 && (is_name(self) || is_value(self))).then_some(())?;
        let near = &self.text[..self.text.len().min(self.place.end + 2 * MAX_HARMLESS_BYTES)];
        let own = Self { text: near, place: self.place.clone() };
        let other = std::iter::successors(own.next_field(), Self::next_field)
            .take(3)
            .find(|word| is_name(word) || is_value(word))
            .filter(|other| is_name(other) != is_name(&own))?;
        let (name, value) = if is_name(&own) { (own, other) } else { (other, own) };
        Some((value.place.start, &near[name.value_at(name.tie()?.1).place]))
    }

    /// The field after this one in the same object.
    fn next_field(&self) -> Option<Self> {
        let end = self.value_at(self.tie()?.1).place.end;
        let start = end_of(self.text, end, |byte| byte <= b' ' || b"\\\"',".contains(&byte));
        self.text.get(start).filter(|first| first.is_ascii_alphabetic())?;
        Some(Self { text: self.text, place: start..end_of(self.text, start, is_in_name) })
    }

    fn named_value(&self, name: &[u8]) -> Option<Found> {
        let (mut tie, start) = self.tie()?;
        let name = str::from_utf8(name).ok().filter(|name| name.len() <= MAX_NAME_BYTES)?;
        let secrecy = Secrecy::of(name)?;
        let mut value = self.value_at(start);
        if tie == Tie::Colon && value.place.len() <= MAX_HARMLESS_BYTES {
            if self.is_diagnostic(name, &value) {
                return None;
            }
            if self.is_type(&value) {
                (tie, value) = (Tie::SpacedEquals, self.initial_string(start)?);
            }
        }
        let is_field = tie == Tie::Colon && !value.is_quoted;
        let first = &self.text[value.place.clone()];
        match secrecy {
            _ if tie == Tie::Tag => value.place.end = end_of(self.text, start, |byte| byte >= b' ' && byte != b'<'),
            Secrecy::Authorization => value.place = self.after_scheme(&value),
            Secrecy::Cookie if is_field && first.contains(&b'=') => value.place.end = self.end_of_header(start),
            Secrecy::Cookie if !value.is_quoted && first.len() <= MAX_HARMLESS_BYTES => return None,
            _ if is_field && is_any_of(first, "| |- > >-") => return self.unless_placeholder(self.yaml_block(start)?),
            Secrecy::Password if is_field && self.starts_line() && !first.is_empty() => {
                value.place.end = end_of(self.text, start, |byte| byte >= b' ');
            }
            Secrecy::Password | Secrecy::Key if tie == Tie::Equals && self.may_set_phrase(secrecy, &value) => {
                value.place.end = self.end_of_phrase(value.place.end);
            }
            _ => {}
        }
        if value.place.len() <= MAX_HARMLESS_BYTES && self.is_harmless(secrecy, tie, &value) {
            return None;
        }
        let found = self.unless_placeholder(value.place.clone())?;
        Some(Found { is_certain: self.is_certain(name, tie, &value), ..found })
    }

    fn is_certain(&self, name: &str, tie: Tie, Value { place, is_quoted }: &Value) -> bool {
        let value = &self.text[place.clone()];
        let first = &value[..end_of(value, 0, |byte| byte > b' ' && !b"\"',;".contains(&byte))];
        let squeezed = name.replace(['_', '-'], "").to_ascii_lowercase();
        let is_argument = self.text.get(place.end).is_some_and(|next| b",)}".contains(next));
        let may_be_code = tie != Tie::Equals || *is_quoted || is_argument || first.contains(&b'.');
        let is_random = looks_random(first) && !(may_be_code && code::is_identifier(first));
        !matches!(tie, Tie::Space | Tie::Tag)
            && CERTAIN_NAMES.split(' ').any(|certain| squeezed.ends_with(certain))
            && !squeezed.contains("public")
            && !may_be_placeholder(first)
            && !is_crossed_out(first)
            && !code::is_package_reference(first)
            && (is_random || (first.contains(&b'/') && is_base64(first) && is_mixed(first)))
    }

    /// Whether this is a parser's or a test's message, which names no secret.
    fn is_diagnostic(&self, name: &str, Value { place, is_quoted }: &Value) -> bool {
        let value = &self.text[place.clone()];
        let is_sentence = value.iter().all(|byte| byte.is_ascii_alphabetic() || *byte == b':')
            && matches!(self.text[place.end..], [b' ', b'!'..=b'~', ..]);
        let is_punctuation = value.len() <= 3 && !value.is_empty() && *is_quoted && !value.iter().copied().any(is_word);
        let is_syntax = name.eq_ignore_ascii_case("token")
            && (is_punctuation || (is_any_of(self.word_before(), PARSER_COMPLAINTS) && !looks_random(value)));
        is_syntax || (!is_quoted && (code::is_exception(value) || (is_sentence && is_test(name))))
    }

    fn is_type(&self, Value { place, is_quoted }: &Value) -> bool {
        let value = &self.text[place.clone()];
        let is_declared = is_any_of(self.word_before(), DECLARATIONS)
            && value.first().is_some_and(u8::is_ascii_uppercase)
            && value.iter().all(u8::is_ascii_alphabetic)
            && matches!(self.text[place.end..], [b',' | b';' | b')', ..] | [b' ', b'=', ..]);
        !is_quoted && (is_declared || code::is_type(value, self.text.get(place.end)))
    }

    /// The string in `TYPE = "string"`.
    fn initial_string(&self, type_start: usize) -> Option<Value> {
        let rest = self.text[type_start..].iter().take(MAX_NAME_BYTES);
        let sign = type_start + rest.take_while(|byte| !b"\n,;)".contains(byte)).position(|byte| *byte == b'=')?;
        let start = end_of(self.text, sign + 1, is_blank);
        matches!(self.text.get(start), Some(b'"' | b'\'')).then(|| self.value_at(start))
    }

    /// A line of `env` or of a `.env` file has no quotes around a value with spaces.
    fn may_set_phrase(&self, secrecy: Secrecy, value: &Value) -> bool {
        let is_chosen = secrecy == Secrecy::Password || self.bytes().to_ascii_lowercase().ends_with(b"secret");
        is_chosen
            && !value.is_quoted
            && !self.bytes().starts_with(b"-")
            && self.starts_line()
            && self.unless_placeholder(value.place.clone()).is_some()
    }

    /// The phrase ends at a comment or another variable. A flag shows that the words are a command instead.
    fn end_of_phrase(&self, first_end: usize) -> usize {
        let mut end = first_end;
        while self.text.get(end) == Some(&b' ') {
            let start = end_of(self.text, end, |byte| byte == b' ');
            let word = &self.text[start..end_of(self.text, start, |byte| byte > b' ')];
            match word {
                [b'-', b'-' | b'a'..=b'z' | b'A'..=b'Z', ..] => return first_end,
                [] | [b'#'] => break,
                _ if word.get(end_of(word, 0, is_in_name)) == Some(&b'=') => break,
                _ => end = start + word.len(),
            }
        }
        end
    }

    /// The word that one space parts from this one.
    fn word_before(&self) -> &'a [u8] {
        let before = self.text[..self.place.start].strip_suffix(b" ").unwrap_or_default();
        &before[before.len() - before.iter().rev().take_while(|byte| is_word(**byte)).count()..]
    }

    /// What ties this word to a value, and where that value starts.
    fn tie(&self) -> Option<(Tie, usize)> {
        let text = self.text;
        let closed = end_of(text, self.place.end, |byte| byte == COLOUR || b"\\\"']".contains(&byte));
        let sign = end_of(text, closed, is_blank);
        let (tie, length) = match text[sign..] {
            [b'=', b'=', ..] | [b':', b':', ..] | [b':', b'/', b'/', ..] => return None,
            [b'=', b'>', ..] | [b':', b'=', ..] => (Tie::SpacedEquals, 2),
            [b'=', ..] if sign == closed => return Some((Tie::Equals, end_of(text, sign + 1, |byte| byte == COLOUR))),
            [b'=', ..] => (Tie::SpacedEquals, 1),
            [b':', ..] if !self.is_in_url() => (Tie::Colon, 1),
            [b'>', ..] if self.opens_element(sign + 1) => return Some((Tie::Tag, sign + 1)),
            _ if self.bytes().starts_with(b"-") => return Some((Tie::Space, self.next_word()?)),
            _ => return None,
        };
        Some((tie, end_of(text, sign + length, is_blank)))
    }

    fn is_harmless(&self, secrecy: Secrecy, tie: Tie, Value { place, is_quoted }: &Value) -> bool {
        let value = &self.text[place.clone()];
        let is_number = value.iter().all(|byte| byte.is_ascii_digit() || b":.".contains(byte));
        let is_call = value.ends_with(b"(") || (tie == Tie::SpacedEquals && value.contains(&b'('));
        let is_code = !is_quoted && tie != Tie::Equals && (is_call || is_any_of(value, VERDICTS_AND_TYPES));
        let is_short_word = !is_quoted && value.len() < 8 && value.iter().all(u8::is_ascii_alphabetic);
        let goes_on = matches!(self.text[place.end..], [b' ', b'a'..=b'z', ..]);
        let is_alone = self.bytes().iter().all(u8::is_ascii_lowercase);
        let is_prose = is_short_word
            && match tie {
                Tie::Colon => goes_on || (is_alone && secrecy == Secrecy::Key && !self.starts_line()),
                Tie::Space => goes_on && secrecy != Secrecy::Password,
                _ => false,
            };
        let is_other = match secrecy {
            Secrecy::Password | Secrecy::Authorization | Secrecy::Cookie => false,
            Secrecy::Key => (is_number && value.len() < 6) || is_path(value),
            Secrecy::MaybeKey => !looks_random(value) || is_path(value),
            Secrecy::MaybeSecret => value.len() < 6 || !is_mixed(value) || is_path(value) || value.contains(&b'('),
            Secrecy::MaybePassword => {
                let is_verdict = tie == Tie::Colon && !is_quoted && !(is_alone && is_mixed(value));
                is_verdict || (is_number && value.len() < 6) || value.starts_with(b"/")
            }
        };
        is_any_of(value, SWITCHES) || is_code || is_prose || is_other
    }

    fn unless_placeholder(&self, place: Range<usize>) -> Option<Found> {
        let value = &self.text[place.clone()];
        let is_placeholder = match value {
            [] | [b'$', b'{' | b'(', ..] | [b'<', .., b'>'] | [b'{' | b'[' | b'('] | [b'{', b'{' | b'"', ..] => true,
            [b'$', name @ ..] => name.iter().all(|byte| byte.is_ascii_uppercase() || *byte == b'_'),
            _ => value.iter().all(|byte| b"*.".contains(byte)) || value == MASK.as_bytes(),
        };
        (!is_placeholder || value.len() > MAX_HARMLESS_BYTES).then_some(Found { place, is_certain: false })
    }

    /// Where the word after this one starts, unless that is a flag.
    fn next_word(&self) -> Option<usize> {
        let start = end_of(self.text, self.place.end, |byte| is_blank(byte) || byte == 0);
        (start > self.place.end && self.text.get(start) != Some(&b'-')).then_some(start)
    }

    fn value_at(&self, start: usize) -> Value {
        let text = self.text;
        let in_line = |byte| !b"\0\r\n".contains(&byte);
        let quote = match text[start..] {
            _ if self.fills_command_word(start) => {
                return Value { place: start..end_of(text, start, |byte| byte != 0), is_quoted: true };
            }
            [b'"' | b'\'', ..] => &text[start..=start],
            [b'\\', b'"', ..] => &text[start..start + 2],
            _ => return Value { place: start..self.end_of_bare(start), is_quoted: false },
        };
        let start = start + quote.len();
        let mut end = start;
        while text.get(end).is_some_and(|byte| *byte != 0) && !text[end..].starts_with(quote) {
            end += if text[end] == b'\\' && quote != b"'" { 2 } else { 1 };
        }
        let is_closed = text.get(end).is_some_and(|byte| *byte != 0);
        Value { place: start..if is_closed { end } else { end_of(text, start, in_line) }, is_quoted: true }
    }

    /// Whether the value is the rest of one of a command's words, and not part of a script after `-c`.
    fn fills_command_word(&self, start: usize) -> bool {
        let (before, between) = (&self.text[..self.place.start], self.text.get(self.place.end..start));
        let is_script =
            before.strip_suffix(b"c\0").is_some_and(|flag| flag.iter().rev().take(3).any(|byte| *byte == b'-'));
        before.ends_with(b"\0") && !is_script && matches!(between, None | Some([] | [0 | b'=']))
    }

    /// A password may hold punctuation, so that ends a value only where something else clearly starts.
    fn end_of_bare(&self, start: usize) -> usize {
        let text = self.text;
        let is_end = |at: usize| match text[at..] {
            [b']', ..] if text[..=at].ends_with(MASK.as_bytes()) => false,
            [b',' | b';' | b'&', ..] if at > start => {
                let name_end = end_of(text, at + 1, is_in_name);
                name_end == at + 1 || text.get(name_end) == Some(&b'=')
            }
            [b'"' | b'\'' | b'`' | b')' | b']' | b'}', ..] => text.get(at + 1).is_none_or(|next| !is_word(*next)),
            [b'\\', b'"', ..] => true,
            _ => text[at] <= b' ',
        };
        (start..text.len()).find(|at| is_end(*at)).unwrap_or(text.len())
    }

    fn end_of_header(&self, start: usize) -> usize {
        end_of(self.text, start, |byte| byte >= b' ' && !b"\"'".contains(&byte))
    }

    fn after_scheme(&self, Value { place, is_quoted }: &Value) -> Range<usize> {
        let scheme = place.start..end_of(self.text, place.start, |byte| byte > b' ').min(place.end);
        if !is_any_of(
            &self.text[scheme.clone()],
            "basic bearer token digest negotiate ntlm apikey bot aws4-hmac-sha256",
        ) {
            return place.clone();
        }
        let start = end_of(self.text, scheme.end, is_blank);
        start..if *is_quoted { place.end.max(start) } else { self.end_of_bare(start) }
    }

    /// The lines below that are indented further than this name.
    fn yaml_block(&self, sign: usize) -> Option<Range<usize>> {
        let text = self.text;
        let depth = text[..self.place.start].iter().rev().take_while(|byte| b" -".contains(byte)).count();
        let mut end = end_of(text, sign, |byte| b"|>-\r".contains(&byte));
        let start = end_of(text, end + 1, |byte| byte == b' ');
        while text.get(end) == Some(&b'\n') && end_of(text, end + 1, |byte| byte == b' ') > end + 1 + depth {
            end = end_of(text, end + 1, |byte| byte != b'\n');
        }
        (start < end).then_some(start..end)
    }

    fn opens_element(&self, content: usize) -> bool {
        let end = || end_of(self.text, content, |byte| byte != b'<');
        self.text[..self.place.start].ends_with(b"<") && self.text[end()..].starts_with(b"</")
    }

    fn starts_line(&self) -> bool {
        let mut before = self.text[..self.place.start].iter().rev();
        before.find(|byte| !is_blank(**byte) && **byte != b'-').is_none_or(|byte| *byte == b'\n')
    }

    /// A URL's password is found by its shape, which leaves the host readable.
    fn is_in_url(&self) -> bool {
        self.text[..self.place.start].ends_with(b"://")
    }
}

fn is_in_name(byte: u8) -> bool {
    is_word(byte) || b"-.".contains(&byte)
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | COLOUR)
}
