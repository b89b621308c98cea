//! Reads a call's arguments into its tool's struct.
//!
//! Some hosts send every value as a string, so each value is first converted to the kind that its tool declares.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use harness_proto::board::work::Priority;
use harness_proto::wire::mail::{Audience, MessageId};
use harness_proto::{Error, Fence, ItemId, Label, Name, Recipient, Resource, Result, Span, Text, Title};
use serde_json::{Map, Value, json};

const MAX_WAIT: Span = Span::seconds(3000);

/// One property of a tool's input schema.
pub struct Parameter {
    /// In snake case. The schema has it in camel case.
    pub field: &'static str,
    pub kind: Kind,
    pub required: bool,
    pub about: &'static str,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Texts,
    Number,
    Decimal,
    Flag,
    OneOf(&'static [&'static str]),
}

/// A call's arguments: all known to its tool, each of its declared kind, and no required one missing.
pub struct Arguments(pub Map<String, Value>);

/// The type of a field of a tool's struct, which also gives the field's schema.
///
/// A bare [`Scalar`] is required. A field that only some uses of its tool read is a `Result`, so that a bad value
/// fails only those.
pub trait Field: Sized {
    const KIND: Kind;
    const REQUIRED: bool = false;
    fn read(name: &str, value: Option<&Value>) -> Result<Self>;
}

/// A type that is one JSON string or number.
pub trait Scalar: Sized {
    const KIND: Kind;
    fn parse(text: &str) -> Result<Self, String>;
}

pub struct Seconds(pub Span);

/// How long a call may wait, in seconds.
pub struct Wait(pub Span);

impl Arguments {
    pub fn check(tool: &str, parameters: &[Parameter], given: Map<String, Value>) -> Result<Self> {
        let names: Vec<_> = parameters.iter().map(Parameter::name).collect();
        let mut values = Map::new();
        // Models often send null or an empty string for what they mean to leave out.
        for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null() && value != "") {
            let index = names.iter().position(|known| *known == name).ok_or_else(|| {
                Error::invalid(format!("{tool} has no argument `{name}`"), format!("It takes {}.", names.join(", ")))
            })?;
            let value =
                coerce(parameters[index].kind, value).map_err(|kind| wrong(&name, format!("it must be {kind}")))?;
            values.insert(name, value);
        }
        match parameters.iter().zip(&names).find(|(parameter, name)| parameter.required && !values.contains_key(*name))
        {
            Some((_, missing)) => Err(wrong(missing, "it is missing")),
            None => Ok(Self(values)),
        }
    }

    pub fn get<T: Field>(&self, field: &str) -> Result<T> {
        let name = camel_case(field);
        T::read(&name, self.0.get(&name))
    }
}

impl Parameter {
    pub fn name(&self) -> String {
        camel_case(self.field)
    }

    pub fn schema(&self) -> Value {
        let mut schema = match self.kind {
            Kind::Text => json!({"type": "string"}),
            Kind::Texts => json!({"type": "array", "items": {"type": "string"}}),
            Kind::Number => json!({"type": "integer"}),
            Kind::Decimal => json!({"type": "number"}),
            Kind::Flag => json!({"type": "boolean"}),
            Kind::OneOf(words) => json!({"type": "string", "enum": words}),
        };
        if !self.about.is_empty() {
            schema["description"] = self.about.trim().into();
        }
        schema
    }
}

impl<T: Scalar> Field for T {
    const KIND: Kind = <T as Scalar>::KIND;
    const REQUIRED: bool = true;

    fn read(name: &str, value: Option<&Value>) -> Result<Self> {
        let value = value.ok_or_else(|| wrong(name, "it is missing"))?;
        T::parse(&as_text(value)).map_err(|fault| wrong(name, fault))
    }
}

impl<T: Scalar> Field for Option<T> {
    const KIND: Kind = <T as Scalar>::KIND;

    fn read(name: &str, value: Option<&Value>) -> Result<Self> {
        value.map(|value| T::read(name, Some(value))).transpose()
    }
}

impl<T: Scalar> Field for Vec<T> {
    const KIND: Kind = Kind::Texts;

    fn read(name: &str, value: Option<&Value>) -> Result<Self> {
        value.and_then(Value::as_array).into_iter().flatten().map(|value| T::read(name, Some(value))).collect()
    }
}

impl Field for bool {
    const KIND: Kind = Kind::Flag;

    fn read(_: &str, value: Option<&Value>) -> Result<Self> {
        Ok(value.is_some_and(|value| value == true))
    }
}

impl Field for Option<bool> {
    const KIND: Kind = Kind::Flag;

    fn read(_: &str, value: Option<&Value>) -> Result<Self> {
        Ok(value.and_then(Value::as_bool))
    }
}

impl<T: Field> Field for Result<T> {
    const KIND: Kind = T::KIND;
    const REQUIRED: bool = T::REQUIRED;

    fn read(name: &str, value: Option<&Value>) -> Result<Self> {
        Ok(T::read(name, value))
    }
}

/// Implements [`Scalar`] with `FromStr`, or with the parser that is given.
macro_rules! scalar {
    ($kind:expr => $($type:ty),+) => {
        $(scalar!($kind => $type: str::parse::<$type>);)+
    };
    ($kind:expr => $type:ty: $parse:expr) => {
        impl $crate::mcp::arguments::Scalar for $type {
            const KIND: $crate::mcp::arguments::Kind = $kind;

            fn parse(text: &str) -> Result<Self, String> {
                $parse(text).map_err(|fault| fault.to_string())
            }
        }
    };
}
pub(super) use scalar;

scalar!(Kind::Text => String, PathBuf, ItemId, Label, Name, Resource, Text, Title, Span, Recipient, Audience, MessageId);
scalar!(Kind::Number => u16, u64, usize, Fence, Priority);
scalar!(Kind::Decimal => f64);
scalar!(Kind::Number => Seconds: |text| u32::from_str(text).map(|seconds| Self(Span::seconds(seconds.into()))));
scalar!(Kind::Number => Wait: |text| match Seconds::parse(text)? {
    Seconds(wait) if wait > MAX_WAIT => Err(format!("the longest wait is {MAX_WAIT}")),
    Seconds(wait) => Ok(Self(wait)),
});

/// A cursor is text in every schema, and what it counts depends on what is being read.
pub fn parse_cursor<T: FromStr<Err: Display>>(cursor: Option<String>) -> Result<Option<T>> {
    cursor.map(|text| text.parse().map_err(|fault| wrong("cursor", fault))).transpose()
}

pub fn wrong(name: &str, fault: impl Display) -> Error {
    Error::invalid(format!("`{name}`: {fault}"), format!("Correct `{name}`, and call again."))
}

fn camel_case(field: &str) -> String {
    let mut words = field.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |name, word| name + &word[..1].to_ascii_uppercase() + &word[1..])
}

/// Converts a value to `kind`. The error says what it should have been.
fn coerce(kind: Kind, value: Value) -> Result<Value, String> {
    let is_scalar = |value: &Value| !value.is_array() && !value.is_object() && !value.is_null();
    let unquoted = || value.as_str().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone());
    match kind {
        // A host may have parsed a body that looked like JSON.
        Kind::Text => Ok(as_text(&value).into()),
        Kind::Number => {
            let whole = |number: &f64| number.fract() == 0.0 && *number >= 0.0;
            unquoted().as_f64().filter(whole).map(|number| (number as u64).into()).ok_or("a whole number".into())
        }
        Kind::Decimal => unquoted().as_f64().map(Into::into).ok_or("a number".into()),
        Kind::Flag => {
            as_text(&value).to_ascii_lowercase().parse::<bool>().map(Into::into).map_err(|_| "true or false".into())
        }
        Kind::OneOf(words) => (words.iter().find(|word| word.eq_ignore_ascii_case(&as_text(&value))))
            .map(|word| (*word).into())
            .ok_or_else(|| format!("one of {}", words.join(", "))),
        Kind::Texts => match unquoted() {
            // A string is read as a list only if that is a list of strings, since `[404]` may be a folder's name.
            Value::Array(all) if all.iter().all(if value.is_array() { is_scalar } else { Value::is_string }) => {
                Ok(all.into())
            }
            _ if is_scalar(&value) => Ok(vec![value].into()),
            _ => Err("a list of strings".into()),
        },
    }
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}
