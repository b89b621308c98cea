//! JSON and TOML as one kind of tree, in which each value knows its place.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};
use toml::de::{DeTable, DeValue};

use super::Place;

const MAX_VALUES: usize = 20_000;
const MAX_DEPTH: usize = 64;
/// Paths are for messages, and a longer one is left at its parent's.
const MAX_PATH_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Json,
    /// With comments, but no trailing commas.
    CommentedJson,
    Jsonc,
    Toml,
}

#[derive(Clone)]
pub struct Node {
    pub value: Value,
    /// With its key, if it has one.
    pub place: Place,
    /// The keys that lead to it, joined by dots. Lists add nothing, so it outlasts their reordering.
    pub path: Rc<str>,
}

#[derive(Clone)]
pub enum Value {
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// Where reading stopped, and why. It never quotes the file.
pub type Fault = (usize, String);

impl Node {
    pub fn parse(text: &str, source: usize, dialect: Dialect) -> Result<Self, Fault> {
        let (mut builder, path) = (Builder { source, values: 0 }, Rc::from(""));
        if dialect == Dialect::Toml {
            let table = DeTable::parse(text).map_err(|cause| {
                (cause.span().map_or(0, |span| span.start), format!("it is not valid TOML: {}", cause.message()))
            })?;
            return builder.toml(&DeValue::Table(table.into_inner()), 0..0, path, 0);
        }
        let options = ParseOptions {
            allow_comments: dialect != Dialect::Json,
            allow_trailing_commas: dialect == Dialect::Jsonc,
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        };
        let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(|cause| {
            (cause.range().start, format!("it is not valid JSON: {}", cause.kind().to_string().to_lowercase()))
        })?;
        match &parsed.value {
            Some(root @ ast::Value::Object(_)) => builder.json(root, root.start(), path, 0),
            None if dialect == Dialect::Jsonc => Ok(builder.node(Value::Map(Vec::new()), 0..0, path)),
            _ => Err((0, "it does not hold a JSON object".into())),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().find(|(name, _)| *name == key).map(|(_, node)| node)
    }

    /// The values at paths such as `a/*/b c`: `/` goes down, `*` is any key or element, and a space is "or".
    pub fn select(&self, paths: &str) -> Vec<&Self> {
        let follow = |path: &str| {
            path.split('/').fold(vec![self], |nodes, step| match step {
                "*" => nodes.into_iter().flat_map(Self::children).collect(),
                key => nodes.into_iter().filter_map(|node| node.get(key)).collect(),
            })
        };
        paths.split(' ').flat_map(follow).collect()
    }

    /// The strings at those paths, alone or in lists.
    pub fn texts(&self, paths: &str) -> Vec<(&str, &Self)> {
        let nodes = self.select(paths).into_iter().flat_map(|node| node.elements().iter().chain([node]));
        nodes.filter_map(|node| Some((node.text()?, node))).collect()
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = if let Value::Map(entries) = &self.value { &entries[..] } else { &[] };
        entries.iter().map(|(key, node)| (key.as_str(), node))
    }

    pub fn elements(&self) -> &[Self] {
        if let Value::List(elements) = &self.value { elements } else { &[] }
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.entries().map(|(_, node)| node).chain(self.elements())
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value { Some(text) } else { None }
    }

    /// A string or a switch, as a word.
    pub fn word(&self) -> Option<&str> {
        match self.value {
            Value::Bool(on) => Some(if on { "true" } else { "false" }),
            _ => self.text(),
        }
    }

    pub fn has(&self, key: &str, word: &str) -> bool {
        self.get(key).and_then(Self::word) == Some(word)
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }
}

struct Builder {
    source: usize,
    values: usize,
}

impl Builder {
    fn json(&mut self, value: &ast::Value, start: usize, path: Rc<str>, depth: usize) -> Result<Node, Fault> {
        self.admit(start, depth)?;
        let built = match value {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::BooleanLit(literal) => Value::Bool(literal.value),
            ast::Value::NumberLit(literal) => literal.value.parse().map_or(Value::Null, Value::Number),
            ast::Value::StringLit(literal) => Value::Text(literal.value.to_string()),
            ast::Value::Array(list) => {
                let element = |element: &ast::Value| self.json(element, element.start(), path.clone(), depth + 1);
                Value::List(list.elements.iter().map(element).collect::<Result<_, _>>()?)
            }
            ast::Value::Object(object) => {
                // Of two entries with one key, hosts take the last.
                let (mut seen, mut entries) = (BTreeSet::new(), Vec::new());
                for entry in object.properties.iter().rev().filter(|entry| seen.insert(entry.name.as_str())) {
                    let key = entry.name.as_str();
                    entries.push((key.into(), self.json(&entry.value, entry.start(), below(&path, key), depth + 1)?));
                }
                entries.reverse();
                Value::Map(entries)
            }
        };
        Ok(self.node(built, start..value.end(), path))
    }

    fn toml(&mut self, value: &DeValue, span: Range<usize>, path: Rc<str>, depth: usize) -> Result<Node, Fault> {
        self.admit(span.start, depth)?;
        let built = match value {
            DeValue::Boolean(on) => Value::Bool(*on),
            DeValue::String(text) => Value::Text(text.to_string()),
            DeValue::Array(list) => {
                let elements = list.iter().map(|next| self.toml(next.get_ref(), next.span(), path.clone(), depth + 1));
                Value::List(elements.collect::<Result<_, _>>()?)
            }
            DeValue::Table(table) => {
                let entries = table.iter().map(|(key, value)| {
                    let span = key.span().start.min(value.span().start)..key.span().end.max(value.span().end);
                    let key = key.get_ref();
                    Ok((key.to_string(), self.toml(value.get_ref(), span, below(&path, key), depth + 1)?))
                });
                Value::Map(entries.collect::<Result<_, Fault>>()?)
            }
            // No rule asks about a number or a date in TOML.
            _ => Value::Null,
        };
        Ok(self.node(built, span, path))
    }

    fn admit(&mut self, at: usize, depth: usize) -> Result<(), Fault> {
        self.values += 1;
        match self.values <= MAX_VALUES && depth <= MAX_DEPTH {
            true => Ok(()),
            false => Err((at, format!("it is over the limit of {MAX_VALUES} values, or of {MAX_DEPTH} levels"))),
        }
    }

    fn node(&self, value: Value, span: Range<usize>, path: Rc<str>) -> Node {
        Node { value, place: Place::new(self.source, span), path }
    }
}

fn below(path: &Rc<str>, key: &str) -> Rc<str> {
    match path.len() {
        length if length + key.len() > MAX_PATH_BYTES => path.clone(),
        0 => key.into(),
        _ => format!("{path}.{key}").into(),
    }
}
