//! Where the values of a JSON, TOML or YAML file are in its text, so that one can change and the rest stay as written.

mod trees;
mod yaml;

use std::ops::Range;

use harness_proto::{RepoPath, bom_of, without_bom};

use crate::harness::MAX_SURFACE_BYTES;

const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Toml,
    Yaml,
    Prose,
    Code,
}

#[derive(Default)]
pub struct Outline {
    pub leaves: Vec<Leaf>,
    pub lists: Vec<List>,
}

pub struct Leaf {
    /// The keys that lead to the value. A list adds none.
    pub keys: Vec<String>,
    pub value: Scalar,
    /// `None` if it is written in a way that can't be replaced in place.
    pub span: Option<Range<usize>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Whole(i64),
    Decimal(f64),
    Switch(bool),
    Text(String),
}

pub struct List {
    pub keys: Vec<String>,
    pub items: Vec<Range<usize>>,
}

impl Format {
    pub fn of(path: &RepoPath) -> Self {
        let name = path.as_str().rsplit('/').next().unwrap_or_default().to_ascii_lowercase();
        match name.rsplit_once('.').map(|(_, extension)| extension) {
            Some("json" | "jsonc") => Self::Json,
            Some("toml") => Self::Toml,
            Some("yaml" | "yml") => Self::Yaml,
            Some("md" | "markdown" | "mdc" | "txt" | "prompt" | "cursorrules" | "clinerules") => Self::Prose,
            _ => Self::Code,
        }
    }

    /// Whether whatever read `old` could read `new`.
    pub fn accepts(self, old: &str, new: &str) -> Result<(), String> {
        if new.len() > MAX_SURFACE_BYTES || new.contains('\0') {
            return Err("it is too long, or not text".into());
        }
        let strictly = |text: &str| serde_json::from_str::<serde::de::IgnoredAny>(without_bom(text));
        if self == Self::Json && strictly(old).is_ok() {
            strictly(new).map_err(|cause| format!("it is not JSON: {cause}"))?;
        }
        // Any sentence is valid YAML, and any quoted one valid JSON.
        let has_keys = |outline: Outline| outline.leaves.iter().any(|leaf| !leaf.keys.is_empty());
        let outline = Outline::of(self, new)?;
        let is_bare = outline.leaves.len() == 1 && !has_keys(outline);
        if is_bare && Outline::of(self, old).is_ok_and(has_keys) { Err("it has no keys".into()) } else { Ok(()) }
    }
}

impl Outline {
    /// Empty for prose and code.
    pub fn of(format: Format, text: &str) -> Result<Self, String> {
        // Spaces in place of a BOM keep every offset. TOML's parser skips one itself, and YAML's goes by lines.
        let mut outline = Self::default();
        match format {
            Format::Json => outline.read_json(&(" ".repeat(bom_of(text).len()) + without_bom(text)))?,
            Format::Toml => outline.read_toml(text)?,
            Format::Yaml => outline.read_yaml(text)?,
            Format::Prose | Format::Code => {}
        }
        Ok(outline)
    }

    fn leaf(&mut self, keys: &[String], value: Scalar, span: Option<Range<usize>>) {
        self.leaves.push(Leaf { keys: keys.to_vec(), value, span });
    }

    /// A list is offered for change only if the place of every item is known.
    fn list(&mut self, keys: &[String], items: Option<Vec<Range<usize>>>) {
        self.lists.extend(items.map(|items| List { keys: keys.to_vec(), items }));
    }
}

impl Scalar {
    /// A number in plain decimal notation, or else text.
    fn number(written: &str) -> Self {
        let is_decimal = written.contains(['.', 'e', 'E']) && written.contains(|c: char| c.is_ascii_digit());
        match (written.parse(), written.parse::<f64>()) {
            (Ok(whole), _) => Self::Whole(whole),
            (_, Ok(decimal)) if is_decimal && decimal.is_finite() => Self::Decimal(decimal),
            _ => Self::Text(written.into()),
        }
    }
}

fn below(keys: &[String], key: &str) -> Result<Vec<String>, String> {
    if keys.len() == MAX_DEPTH {
        return Err(format!("it nests more than {MAX_DEPTH} deep"));
    }
    Ok(keys.iter().cloned().chain([format!("{key:.128}")]).collect())
}
