//! Reads a backlog in JSON Lines: our own export, lines written by hand, or a beads export.

mod beads;

use std::collections::HashMap;

use harness_proto::work::PortableItem;
use harness_proto::{Digest, Error, Result, canonical};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

type Object = Map<String, Value>;

/// Each item with the number of its line, which every error names.
pub fn parse(text: &str) -> Result<Vec<(usize, PortableItem)>> {
    let mut objects = Vec::new();
    for (line, text) in (1..).zip(text.lines()) {
        let text = text.trim_start_matches('\u{feff}').trim();
        if !text.is_empty() {
            let not_json = |cause: serde_json::Error| {
                invalid(format!("not a JSON object: {}", without_position(&cause))).at_line(line)
            };
            objects.push((line, serde_json::from_str::<Object>(text).map_err(not_json)?));
        }
    }
    if objects.iter().any(|(_, object)| beads::recognizes(object)) {
        return beads::convert(objects);
    }
    let mut repeats = HashMap::new();
    let item = |(line, object)| {
        Ok((line, with_id(object, &mut repeats).and_then(typed).map_err(|error| error.at_line(line))?))
    };
    objects.into_iter().map(item).collect()
}

/// An item with no id gets one from its title, so that importing the file again finds it there.
fn with_id(mut object: Object, repeats: &mut HashMap<String, u32>) -> Result<Object> {
    object.retain(|_, value| !value.is_null());
    if let (None, Some(title)) = (object.get("id"), object.get("title")) {
        let hash = Digest::of(canonical::render(title)?).hex()[..10].to_owned();
        let repeat = repeats.entry(hash.clone()).and_modify(|count| *count += 1).or_insert(1);
        object
            .insert("id".into(), if *repeat == 1 { format!("i-{hash}") } else { format!("i-{hash}-{repeat}") }.into());
    }
    Ok(object)
}

fn typed<T: DeserializeOwned>(object: Object) -> Result<T> {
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
