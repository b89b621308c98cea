//! The `[audit]` section: the repositories that the daemon audits by itself.

use std::path::PathBuf;

use harness_proto::{Error, Result, Span};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Section")]
pub struct Audit {
    pub repos: Vec<PathBuf>,
    pub every: Span,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Section {
    /// The absolute paths of up to 64 repositories that the daemon audits by itself. Default: none.
    #[serde(default)]
    repos: Vec<PathBuf>,
    /// How often it does. Default: `1d`.
    every: Option<String>,
}

impl Audit {
    const MAX_REPOS: usize = 64;
    const MIN_PERIOD: Span = Span::seconds(1);
}

impl Default for Audit {
    fn default() -> Self {
        Self { repos: Vec::new(), every: Span::days(1) }
    }
}

impl TryFrom<Section> for Audit {
    type Error = Error;

    fn try_from(Section { repos, every }: Section) -> Result<Self> {
        Error::at_most(Self::MAX_REPOS, repos.len(), "repositories to audit")?;
        if let Some(path) = repos.iter().find(|path| path.is_relative()) {
            return Err(Error::invalid(
                format!("`repos` takes absolute paths, and {path:?} is not one"),
                "Write it in full.",
            ));
        }
        match every.map_or(Ok(Self::default().every), |text| text.parse())? {
            every if every < Self::MIN_PERIOD => {
                Err(Error::invalid(format!("`every` is at least {}", Self::MIN_PERIOD), "Raise it."))
            }
            every => Ok(Self { repos, every }),
        }
    }
}
