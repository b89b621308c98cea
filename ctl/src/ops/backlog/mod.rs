//! Reads a backlog in JSON Lines: our own export, lines written by hand, or a beads export.

mod beads;

use std::collections::HashMap;

use harness_proto::board::work::PortableItem;
use harness_proto::{Digest, Error, Result, canonical, without_bom};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::git::Repo;

type Object = Map<String, Value>;

/// Fields that we have and beads doesn't, which reading a file as a beads export would lose.
const OWN_FIELDS: [&str; 7] = ["body", "state", "after", "paths", "needs", "checks", "maxAttempts"];

/// Returns each item with its line number, which every error names.
/// The paths of an item that names no repository are from the root of `repo`.
pub fn parse(text: &str, repo: Option<&Repo>) -> Result<Vec<(usize, PortableItem)>> {
    let mut objects = Vec::new();
    for (line, text) in (1..).zip(text.lines()) {
        // Files that were joined with `cat` may each have begun with a byte order mark.
        let text = without_bom(text).trim();
        if !text.is_empty() {
            let not_json = |cause: serde_json::Error| {
                invalid(format!("not a JSON object: {}", without_position(&cause))).at_line(line)
            };
            objects.push((line, serde_json::from_str::<Object>(text).map_err(not_json)?));
        }
    }
    if let Some((beads_line, theirs)) = first_with(&objects, &beads::OWN_FIELDS) {
        if let Some((line, ours)) = first_with(&objects, &OWN_FIELDS) {
            let message =
                format!("`{ours}` is one of our fields, but `{theirs}` on line {beads_line} is one of beads'");
            return Err(invalid(message).at_line(line));
        }
        return beads::convert(objects);
    }
    let mut repeats = HashMap::new();
    let item = |(line, object)| {
        let item = with_id(object, &mut repeats).and_then(|object| with_scopes(object, repo)).and_then(deserialize);
        Ok((line, item.map_err(|error| error.at_line(line))?))
    };
    objects.into_iter().map(item).collect()
}

fn first_with<'a>(objects: &[(usize, Object)], fields: &[&'a str]) -> Option<(usize, &'a str)> {
    objects.iter().find_map(|(line, object)| Some((*line, *fields.iter().find(|field| object.contains_key(**field))?)))
}

/// An item with no id gets one from its title and body, so that importing the file again finds it there.
fn with_id(mut object: Object, repeats: &mut HashMap<String, u32>) -> Result<Object> {
    object.retain(|_, value| !value.is_null());
    if let (None, Some(title)) = (object.get("id"), object.get("title")) {
        let body = object.get("body").or(object.get("description"));
        let hash = Digest::of(canonical::to_string(&(title, body))?).hex()[..10].to_owned();
        let repeat = repeats.entry(hash.clone()).and_modify(|count| *count += 1).or_insert(1);
        object
            .insert("id".into(), if *repeat == 1 { format!("i-{hash}") } else { format!("i-{hash}-{repeat}") }.into());
    }
    Ok(object)
}

/// Reads paths that were written by hand as `--path` would.
fn with_scopes(mut object: Object, repo: Option<&Repo>) -> Result<Object> {
    let Some(repo) = repo.filter(|_| !object.contains_key("repo")) else { return Ok(object) };
    for path in object.get_mut("paths").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(typed) = path.as_str() {
            *path = serde_json::json!(repo.scope_from(repo.root(), typed)?);
        }
    }
    Ok(object)
}

fn deserialize<T: DeserializeOwned>(object: Object) -> Result<T> {
    serde_path_to_error::deserialize(Value::Object(object))
        .map_err(|cause| invalid(cause.to_string().trim_start_matches(".: ")))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::invalid(message, "Nothing was imported. Each line is one JSON object; docs/work.md gives the fields.")
}

/// Each line is parsed alone, so the parser's own "line 1" would mislead.
fn without_position(cause: &serde_json::Error) -> String {
    cause.to_string().replace(" at line 1 column ", " at column ")
}
