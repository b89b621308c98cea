//! Reads a closed object field by field, and gathers all that is wrong with it.

use std::str::FromStr;

use harness_proto::refusal::{Fault, Issue, Reason};
use harness_proto::{Digest, Result, Timestamp};
use serde_json::{Map, Value};

use super::{Identity, Named, Tenant};
use crate::json::utf16_len;

const MAX_ISSUES: usize = 32;

/// Each reader gives `None`, and notes an issue, for a field that is missing or wrong.
pub struct Fields<'a> {
    members: &'a Map<String, Value>,
    path: String,
    /// A field that no reader has asked for by the end is reported as unknown.
    asked: Vec<&'static str>,
    issues: Vec<Issue>,
}

/// What `reader` makes of `value`, or a refusal for `reason` that lists the issues.
pub fn read<'a, T>(value: &'a Value, reason: Reason, reader: impl FnOnce(&mut Fields<'a>) -> Option<T>) -> Result<T> {
    let (found, issues) = object(value, "$".into(), reader);
    found.filter(|_| issues.is_empty()).ok_or_else(|| {
        let faults: Vec<_> = issues.iter().map(|issue| format!("{} ({})", issue.path, issue.code)).collect();
        let error =
            reason.error(format!("it breaks the format at {}", faults.join(", ")), "Have its issuer correct it.");
        error.with(|details| details.issues = issues)
    })
}

fn object<'a, T>(
    value: &'a Value,
    path: String,
    reader: impl FnOnce(&mut Fields<'a>) -> Option<T>,
) -> (Option<T>, Vec<Issue>) {
    let Some(members) = value.as_object() else { return (None, vec![Issue { path, code: Fault::InvalidType }]) };
    let mut fields = Fields { members, path, asked: Vec::new(), issues: Vec::new() };
    let found = reader(&mut fields);
    for key in members.keys() {
        fields.check(key, fields.asked.contains(&key.as_str()), Fault::UnknownField);
    }
    fields.issues.truncate(MAX_ISSUES);
    (found, fields.issues)
}

pub fn is_token(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._:/@+-".contains(c))
}

impl<'a> Fields<'a> {
    pub fn check(&mut self, key: &str, holds: bool, fault: Fault) {
        if !holds && self.issues.len() < MAX_ISSUES {
            self.issues.push(Issue { path: format!("{}.{key:.64}", self.path), code: fault });
        }
    }

    pub fn expect<T>(&mut self, key: &str, found: Option<T>, fault: Fault) -> Option<T> {
        self.check(key, found.is_some(), fault);
        found
    }

    pub fn value(&mut self, key: &'static str) -> Option<&'a Value> {
        self.asked.push(key);
        self.expect(key, self.members.get(key), Fault::Missing)
    }

    pub fn optional<T>(
        &mut self,
        key: &'static str,
        reader: impl FnOnce(&mut Self, &'static str) -> Option<T>,
    ) -> Option<T> {
        if self.members.contains_key(key) { reader(self, key) } else { None }
    }

    pub fn object<T>(&mut self, key: &'static str, reader: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.asked.push(key);
        let (found, issues) =
            object(self.members.get(key).unwrap_or(&Value::Null), format!("{}.{key}", self.path), reader);
        self.issues.extend(issues);
        found
    }

    /// A string of 1 to `max` UTF-16 units, with no ASCII controls, that `parse` takes.
    pub fn text<T>(&mut self, key: &'static str, max: usize, parse: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let text = self.value(key)?.as_str();
        let text = self.expect(key, text, Fault::InvalidType)?;
        let plain = (1..=max).contains(&utf16_len(text)) && !text.contains(|c: char| c.is_ascii_control());
        self.expect(key, parse(text).filter(|_| plain), Fault::InvalidFormat)
    }

    pub fn word<T: FromStr>(&mut self, key: &'static str, max: usize, fault: Fault) -> Option<T> {
        let word = self.text(key, max, Some)?;
        self.expect(key, word.parse().ok(), fault)
    }

    pub fn constant(&mut self, key: &'static str, max: usize, wanted: &str) {
        let found = self.text(key, max, Some);
        self.check(key, found.is_none_or(|found| found == wanted), Fault::UnsupportedValue);
    }

    pub fn token(&mut self, key: &'static str) -> Option<String> {
        self.text(key, 256, |text| is_token(text).then(|| text.into()))
    }

    pub fn digest(&mut self, key: &'static str) -> Option<Digest> {
        self.text(key, 71, |text| text.parse().ok())
    }

    /// Reads a time, and accepts only its canonical spelling.
    pub fn time(&mut self, key: &'static str) -> Option<Timestamp> {
        self.text(key, 24, |text| text.parse().ok().filter(|time: &Timestamp| time.to_string() == text))
    }

    pub fn counter(&mut self, key: &'static str) -> Option<&'a str> {
        let decimal =
            |text: &&str| text.bytes().all(|b| b.is_ascii_digit()) && (*text == "0" || !text.starts_with('0'));
        self.text(key, 40, |text| Some(text).filter(decimal))
    }

    pub fn flag(&mut self, key: &'static str) -> Option<bool> {
        let flag = self.value(key)?.as_bool();
        self.expect(key, flag, Fault::InvalidType)
    }

    /// Reads a number from zero to `max`.
    pub fn number(&mut self, key: &'static str, max: f64) -> Option<f64> {
        let number = self.value(key)?.as_f64().filter(|number| (0.0..=max).contains(number));
        self.expect(key, number, Fault::InvalidFormat)
    }

    pub fn identity(&mut self, key: &'static str) -> Option<Identity> {
        self.named(key, 512)
    }

    pub fn tenant(&mut self, key: &'static str) -> Option<Tenant> {
        self.named(key, 256)
    }

    fn named<Namespace: FromStr>(&mut self, key: &'static str, max: usize) -> Option<Named<Namespace>> {
        self.object(key, |fields| {
            let namespace = fields.word("namespace", 64, Fault::NamespaceRequired);
            let id = fields.text("id", max, Some);
            Some(Named { namespace: namespace?, id: id?.into() })
        })
    }
}
