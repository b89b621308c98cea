//! A harness in MetaHarness's genome format, and as one policy text.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use harness_proto::{Error, Name, Result, without_bom};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::harness::MAX_SURFACE_BYTES;
use crate::{Harness, Surface, files};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Genome {
    pub components: BTreeMap<Surface, Arc<str>>,
}

/// What a run leaves standing: its champion if that was better, and otherwise the unchanged files.
#[derive(Serialize)]
pub struct Policy {
    pub variant: Name,
    pub promoted: bool,
    pub policy: String,
}

impl Genome {
    pub fn load(path: &Path) -> Result<Self> {
        let hint = "--seed takes a number, or a genome whose components are surfaces, such as reports/genome.json.";
        let text =
            files::read_text(path, 16 * MAX_SURFACE_BYTES).map_err(|error| error.code.error(&error.message, hint))?;
        let genome: Self = serde_json::from_str(&text)
            .map_err(|cause| Error::invalid(format!("{}: {cause}", path.display()), hint))?;
        Ok(genome)
    }
}

impl Policy {
    /// Each of `fills` is a placeholder's name, and what takes its place.
    pub(crate) fn render(harness: &Harness, fills: &[(&str, &str)]) -> String {
        let parts = harness.texts().map(|(_, text)| without_bom(&text).trim().to_owned());
        let whole = parts.collect::<Vec<_>>().join("\n\n") + "\n";
        fills.iter().fold(whole, |text, (name, value)| text.replace(&format!("{{{{{name}}}}}"), value))
    }
}
