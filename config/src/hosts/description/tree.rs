//! A settings file, in JSON or TOML, as a tree in which each value knows its place.

use std::ops::Range;
use std::rc::Rc;

use jsonc_parser::ParseOptions;

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Json,
    /// With comments, but no trailing commas.
    CommentedJson,
    /// With comments and trailing commas.
    Jsonc,
    Toml,
}

#[derive(Clone)]
pub struct Node {
    pub value: Value,
    /// Includes the value's key, if it has one.
    pub place: Place,
    /// The keys that lead to it, joined by dots. Lists add nothing, so reordering a list changes no path.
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

/// A range of bytes in one of the files that the auditor has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The index of the file.
    pub source: usize,
    pub start: usize,
    pub end: usize,
}

impl Place {
    pub fn new(source: usize, Range { start, end }: Range<usize>) -> Self {
        Self { source, start, end }
    }
}

impl Node {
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

    /// A string, or a boolean as `true` or `false`.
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

impl Dialect {
    /// The JSON parser is lax by default, and hosts are not.
    pub fn json_options(self) -> ParseOptions {
        ParseOptions {
            allow_comments: self != Self::Json,
            allow_trailing_commas: self == Self::Jsonc,
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        }
    }
}
