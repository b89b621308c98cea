//! A call's arguments. Some hosts send every value as a string, so each is read as the kind that its tool declares.

use std::str::FromStr;

use harness_proto::board::lease::Lease;
use harness_proto::{Error, Result, Span};
use serde_json::{Map, Value};

use super::tools::{Kind, Tool, ToolSet};
use crate::git::Repo;
use crate::ops::session::Session;

const MAX_WAIT: Span = Span::seconds(3000);

pub struct Arguments {
    pub tool: &'static Tool,
    pub set: ToolSet,
    /// Each of its declared kind.
    pub values: Map<String, Value>,
}

impl Arguments {
    pub fn new(tool: &'static Tool, set: ToolSet, given: Map<String, Value>) -> Result<Self> {
        let mut values = Map::new();
        // Models often send null or an empty string for what they mean to leave out.
        for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null() && value != "") {
            let parameter = tool.parameters.iter().find(|parameter| parameter.name == name).ok_or_else(|| {
                let known: Vec<_> = tool.parameters.iter().map(|parameter| parameter.name).collect();
                Error::invalid(
                    format!("{} has no argument `{name}`", tool.name),
                    format!("It takes {}.", known.join(", ")),
                )
            })?;
            let read = read(parameter.kind, value).map_err(|wanted| wrong(&name, format!("it must be {wanted}")))?;
            values.insert(name, read);
        }
        match tool.parameters.iter().find(|parameter| parameter.required && !values.contains_key(parameter.name)) {
            Some(missing) => Err(wrong(missing.name, "it is missing")),
            None => Ok(Self { tool, set, values }),
        }
    }

    /// Moves a session to `cwd`, which must be in its own clone. Its agent and space stay.
    pub fn place(&self, mut session: Session) -> Result<Session> {
        let Some(folder) = self.text("cwd") else { return Ok(session) };
        let own = session.require_repo("`cwd`")?;
        let there = Repo::containing(&own.root().join(folder))?.filter(|there| there.common_dir() == own.common_dir());
        session.repo = Some(there.ok_or_else(|| wrong("cwd", "it is in no worktree of this repository"))?);
        Ok(session)
    }

    /// A call that leaves `cwd` out must not judge the untouched files of the server's own worktree.
    pub fn check_place(&self, session: &Session, lease: &Lease) -> Result<()> {
        let here = session.repo.as_ref().map(Repo::worktree_id);
        if self.text("cwd").is_none() && lease.item.is_some() && lease.worktree.is_some_and(|id| Some(id) != here) {
            return Err(Error::invalid(
                "your item was claimed in another worktree",
                "Give `cwd`: where you did the work.",
            ));
        }
        Ok(())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.values.get(name).map(plain)
    }

    pub fn texts(&self, name: &str) -> Vec<String> {
        self.values.get(name).and_then(Value::as_array).into_iter().flatten().map(plain).collect()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(|value| value == true)
    }

    pub fn optional<T: FromStr<Err: ToString>>(&self, name: &str) -> Result<Option<T>> {
        self.text(name).map(|text| parse(name, &text)).transpose()
    }

    pub fn required<T: FromStr<Err: ToString>>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| wrong(name, "it is missing"))
    }

    pub fn several<T: FromStr<Err: ToString>, All: FromIterator<T>>(&self, name: &str) -> Result<All> {
        self.texts(name).iter().map(|text| parse(name, text)).collect()
    }

    pub fn seconds(&self, name: &str) -> Result<Option<Span>> {
        Ok(self.optional::<u32>(name)?.map(|seconds| Span::seconds(seconds.into())))
    }

    pub fn wait(&self) -> Result<Span> {
        match self.seconds("waitSeconds")?.unwrap_or_default() {
            wait if wait > MAX_WAIT => Err(wrong("waitSeconds", format!("the longest wait is {MAX_WAIT}"))),
            wait => Ok(wait),
        }
    }
}

/// The value as `kind`, or what it should have been.
fn read(kind: Kind, value: Value) -> Result<Value, String> {
    let is_scalar = |value: &Value| !value.is_array() && !value.is_object() && !value.is_null();
    let unquoted = || value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone());
    match kind {
        // A host may have parsed a body that looked like JSON.
        Kind::Text => Ok(plain(&value).into()),
        Kind::Number => {
            let whole = |number: &f64| number.fract() == 0.0 && *number >= 0.0;
            unquoted().as_f64().filter(whole).map(|number| (number as u64).into()).ok_or("a whole number".into())
        }
        Kind::Decimal => unquoted().as_f64().map(Into::into).ok_or("a number".into()),
        Kind::Flag => {
            plain(&value).to_ascii_lowercase().parse::<bool>().map(Into::into).map_err(|_| "true or false".into())
        }
        Kind::OneOf(words) => (words.iter().find(|word| word.eq_ignore_ascii_case(&plain(&value))))
            .map(|word| (*word).into())
            .ok_or_else(|| format!("one of {}", words.join(", "))),
        Kind::Texts => match unquoted() {
            // In a string, only an array of strings is one: `[404]` is a folder's name.
            Value::Array(all) if all.iter().all(if value.is_array() { is_scalar } else { Value::is_string }) => {
                Ok(all.into())
            }
            _ if is_scalar(&value) => Ok(vec![value].into()),
            _ => Err("a list of strings".into()),
        },
    }
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

fn parse<T: FromStr<Err: ToString>>(name: &str, text: &str) -> Result<T> {
    text.parse().map_err(|cause: T::Err| wrong(name, cause.to_string()))
}

fn wrong(name: &str, fault: impl std::fmt::Display) -> Error {
    Error::invalid(format!("`{name}`: {fault}"), format!("Correct `{name}`, and call again."))
}
