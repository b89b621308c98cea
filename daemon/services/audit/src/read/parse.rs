//! Parses JSON and TOML into the tree that the hosts read, within limits of size and depth.

use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

use harness_config::hosts::tree::{Dialect, Node, Place, Value};
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ast};
use toml::de::{DeTable, DeValue};

const MAX_VALUES: usize = 20_000;
const MAX_DEPTH: usize = 64;
/// Paths are only for messages, so a node whose path would be longer keeps its parent's.
const MAX_PATH_BYTES: usize = 200;

/// Where reading stopped, and why. It never quotes the file.
pub type Fault = (usize, String);

pub fn parse(text: &str, source: usize, dialect: Dialect) -> Result<Node, Fault> {
    let mut builder = Builder { source, values: 0 };
    let path = Rc::from("");
    if dialect == Dialect::Toml {
        let table = DeTable::parse(text).map_err(|cause| {
            (cause.span().map_or(0, |span| span.start), format!("it is not valid TOML: {}", cause.message()))
        })?;
        return builder.toml(&DeValue::Table(table.into_inner()), 0..0, path, 0);
    }
    let options = dialect.json_options();
    let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options).map_err(|cause| {
        (cause.range().start, format!("it is not valid JSON: {}", cause.kind().to_string().to_lowercase()))
    })?;
    match &parsed.value {
        Some(root @ ast::Value::Object(_)) => builder.json(root, root.start(), path, 0),
        None if dialect == Dialect::Jsonc => Ok(builder.node(Value::Map(Vec::new()), 0..0, path)),
        _ => Err((0, "it does not hold a JSON object".into())),
    }
}

struct Builder {
    source: usize,
    values: usize,
}

impl Builder {
    fn json(&mut self, value: &ast::Value, start: usize, path: Rc<str>, depth: usize) -> Result<Node, Fault> {
        self.check_limits(start, depth)?;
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
                let mut seen = BTreeSet::new();
                let mut entries = Vec::new();
                for entry in object.properties.iter().rev().filter(|entry| seen.insert(entry.name.as_str())) {
                    let key = entry.name.as_str();
                    entries
                        .push((key.into(), self.json(&entry.value, entry.start(), child_path(&path, key), depth + 1)?));
                }
                entries.reverse();
                Value::Map(entries)
            }
        };
        Ok(self.node(built, start..value.end(), path))
    }

    fn toml(&mut self, value: &DeValue, span: Range<usize>, path: Rc<str>, depth: usize) -> Result<Node, Fault> {
        self.check_limits(span.start, depth)?;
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
                    Ok((key.to_string(), self.toml(value.get_ref(), span, child_path(&path, key), depth + 1)?))
                });
                Value::Map(entries.collect::<Result<_, Fault>>()?)
            }
            // No rule asks about a number or a date in TOML.
            _ => Value::Null,
        };
        Ok(self.node(built, span, path))
    }

    fn check_limits(&mut self, at: usize, depth: usize) -> Result<(), Fault> {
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

fn child_path(path: &Rc<str>, key: &str) -> Rc<str> {
    match path.len() {
        length if length + key.len() > MAX_PATH_BYTES => path.clone(),
        0 => key.into(),
        _ => format!("{path}.{key}").into(),
    }
}
