//! A tool as the brain keeps it, and how one is read from a `tools/list` result.

use harness_proto::{Code, Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::facts::Facts;
use crate::search::Document;
use crate::search::words::{clip, opening};

pub(crate) const MAX_TOOLS: usize = 10_000;
const MAX_NAME_BYTES: usize = 256;
const MAX_TEXT_BYTES: usize = 4096;
const MAX_SUMMARY_BYTES: usize = 160;

/// An MCP tool, or one of our own commands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// Its title, and the names, descriptions and choices of its arguments.
    pub(crate) details: String,
    pub(crate) hints: Hints,
    /// The configured server that listed it.
    #[serde(skip)]
    pub server: Option<String>,
    #[serde(skip, default = "Facts::listed")]
    pub facts: Facts,
}

/// What a server says of its own tool.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Hints {
    pub read_only: bool,
    pub destructive: bool,
}

impl Tool {
    pub fn new(name: &str, description: &str) -> Self {
        let description = description[..description.floor_char_boundary(MAX_TEXT_BYTES)].into();
        Self { name: name.into(), description, facts: Facts::listed(), ..Self::default() }
    }

    /// Reads a saved `tools/list` result: the array, the result, or the whole JSON-RPC response.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        let saved: Value =
            serde_json::from_str(text).map_err(|cause| not_a_list(format!("it is not JSON: {cause}")))?;
        let result = saved.get("result").unwrap_or(&saved);
        match result.get("tools").unwrap_or(result).as_array() {
            Some(entries) => Self::from_entries(entries),
            None if saved.get("error").is_some() => Err(not_a_list("it is an error response")),
            None => Err(not_a_list("it holds no array of tools")),
        }
    }

    pub fn from_entries(entries: &[Value]) -> Result<Vec<Self>> {
        Error::at_most(MAX_TOOLS, entries.len(), "tools")?;
        let read =
            |(index, entry)| Self::from_entry(entry).map_err(|error| error.context(format_args!("tool {index}")));
        (1..).zip(entries).map(read).collect()
    }

    pub(crate) fn summary(&self) -> String {
        summary(&self.description)
    }

    pub(crate) fn document(&self) -> Document<'_> {
        Document { name: &self.name, description: &self.description, details: &self.details }
    }

    fn from_entry(entry: &Value) -> Result<Self> {
        let name = entry["name"].as_str().filter(|name| !name.trim().is_empty());
        let name = name.ok_or_else(|| not_a_list("it has no name"))?;
        if name.len() > MAX_NAME_BYTES {
            return Err(Code::TooLarge.error(format!("its name is over {MAX_NAME_BYTES} bytes"), "Shorten it."));
        }
        let annotations = &entry["annotations"];
        let mut details: Vec<_> = entry["title"].as_str().or(annotations["title"].as_str()).into_iter().collect();
        for (argument, schema) in entry["inputSchema"]["properties"].as_object().into_iter().flatten() {
            let choices = schema["enum"].as_array().into_iter().flatten();
            details.push(argument);
            details.extend(choices.chain([&schema["description"]]).filter_map(Value::as_str));
        }
        let read_only = annotations["readOnlyHint"] == true;
        Ok(Self {
            details: clip(&details.join(" "), MAX_TEXT_BYTES),
            // The protocol gives the second hint no meaning beside the first.
            hints: Hints { read_only, destructive: !read_only && annotations["destructiveHint"] == true },
            ..Self::new(name, entry["description"].as_str().unwrap_or_default())
        })
    }
}

/// The opening of a description, short enough for a table.
pub(crate) fn summary(description: &str) -> String {
    clip(opening(description).0, MAX_SUMMARY_BYTES)
}

fn not_a_list(fault: impl Into<String>) -> Error {
    Error::invalid(
        fault,
        r#"Give the result of an MCP tools/list call: {"tools": [{"name": ..., "description": ...}]}."#,
    )
}
