use std::io::ErrorKind;
use std::path::Path;

use harness_proto::{Code, Result, line_at};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;

/// Reads a TOML file, or gives `None` if there is none. An error names the file and the line.
pub(crate) fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let text = match std::fs::read_to_string(path) {
        Ok(text) => text,
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        Err(cause) => {
            return Err(Code::InvalidConfig
                .error(format!("can't read {}: {cause}", path.display()), "It must be a readable file in UTF-8."));
        }
    };
    parse(&text, path).map(Some)
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    toml::from_str(text).map_err(|cause| {
        let offset = cause.span().map_or(0, |span| span.start);
        let hint = match crate::router::unquoted_model(text, offset) {
            Some(name) => format!("Quote the model's name, as in [router.models.\"{name}\"]."),
            None => "docs/configuration.md lists the keys.".into(),
        };
        Code::InvalidConfig.error(cause.message(), hint).at_line(line_at(text, offset)).context(path.display())
    })
}

/// The schema of a file, in the JSON Schema draft that TOML editors read.
pub(crate) fn schema<T: JsonSchema>() -> Schema {
    SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator()
        .into_root_schema_for::<T>()
}
