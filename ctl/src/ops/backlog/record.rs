//! One record of another tracker. A format takes the fields that it understands, and the item keeps the rest.

use harness_proto::board::work::Priority;
use harness_proto::{Result, Timestamp};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::json::invalid;

#[derive(Default, Deserialize)]
pub struct Record(pub Map<String, Value>);

impl Record {
    pub fn from_value(value: Value) -> Option<Self> {
        if let Value::Object(fields) = value { Some(Self(fields)) } else { None }
    }

    /// The text of a field, which stays in the record.
    pub fn peek(&self, name: &str) -> Option<String> {
        self.0.get(name).and_then(scalar)
    }

    /// The same, in lower case and with `_` for a space or a hyphen, so that `In Progress` is `in_progress`.
    pub fn keyword(&self, name: &str) -> Option<String> {
        Some(self.peek(name)?.trim().to_lowercase().replace([' ', '-'], "_"))
    }

    pub fn is_set(&self, name: &str) -> bool {
        matches!(self.keyword(name).as_deref(), Some("true" | "1"))
    }

    pub fn text(&mut self, name: &str) -> Option<String> {
        self.peek(name).inspect(|_| drop(self.0.remove(name)))
    }

    pub fn title(&mut self) -> Result<String> {
        self.text("title").ok_or_else(|| invalid("it has no `title`"))
    }

    /// A list, one value in place of a list, or a list as GraphQL wraps it.
    pub fn list(&mut self, name: &str) -> Vec<Value> {
        match self.0.remove(name).unwrap_or_default() {
            Value::Null => Vec::new(),
            Value::Array(all) => all,
            Value::Object(page) if page.contains_key("nodes") => Self(page).list("nodes"),
            one => vec![one],
        }
    }

    pub fn records(&mut self, name: &str) -> impl Iterator<Item = Self> + use<> {
        self.list(name).into_iter().filter_map(Self::from_value)
    }

    /// A list of words, or of objects that have a name.
    pub fn names(&mut self, name: &str) -> Vec<String> {
        self.list(name).iter().filter_map(name_of).collect()
    }

    /// A number from 0 to 4, `P1`, or a word such as `high`. Any other stays in the record.
    pub fn priority(&mut self) -> Option<Priority> {
        let priority = match self.keyword("priority")?.as_str() {
            "critical" | "urgent" => "0",
            "high" => "1",
            "medium" | "normal" => "2",
            "low" => "3",
            number => whole(number.trim_start_matches('p')),
        }
        .parse();
        priority.ok().inspect(|_| drop(self.0.remove("priority")))
    }

    /// A day alone, or a time with no zone, is in UTC.
    pub fn time(&self, name: &str) -> Option<Timestamp> {
        let text = self.peek(name)?;
        ["", "Z", "T00:00Z"].iter().find_map(|rest| format!("{}{rest}", text.trim()).parse().ok())
    }

    /// The named fields as one text, each under its heading.
    pub fn sections(&mut self, sections: &[(&str, &str)]) -> String {
        let section = |(name, heading): &(&str, &str)| {
            let text = self.text(name)?;
            Some(if heading.is_empty() { text } else { format!("{heading}:\n{text}") })
        };
        sections.iter().filter_map(section).collect::<Vec<_>>().join("\n\n")
    }
}

/// A string that isn't blank, a number or a boolean, as text. `1.0` is 1.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => (!text.trim().is_empty()).then(|| text.clone()),
        Value::Number(number) => Some(whole(&number.to_string()).into()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// A scalar, or what a label, a user or a milestone is called.
pub fn name_of(value: &Value) -> Option<String> {
    scalar(value).or_else(|| ["login", "name", "title"].iter().find_map(|name| scalar(value.get(name)?)))
}

pub fn whole(number: &str) -> &str {
    number.strip_suffix(".0").unwrap_or(number)
}
