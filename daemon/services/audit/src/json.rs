use harness_proto::{Error, Result};
use serde::Serialize;

/// Indented JSON with a final newline, as we write it to files.
pub fn pretty(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map(|text| text + "\n").map_err(Error::internal)
}
