use std::collections::BTreeMap;
use std::path::Path;

use harness_proto::{Name, RepoId, Result};
use serde::Deserialize;

/// A repository's `.harness/project.toml`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    /// The repository's id, in place of its root commit.
    pub repo: Option<RepoId>,
    pub space: Option<Name>,
    pub strict: bool,
    /// Refuse a second writer in one worktree, where otherwise we warn.
    pub worktree_per_writer: bool,
    pub profiles: BTreeMap<Name, Profile>,
}

/// A named check.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub command: Vec<String>,
}

impl Project {
    pub const PATH: &str = ".harness/project.toml";

    /// The settings of the worktree at `root`, or the defaults if it has no such file.
    pub fn load(root: &Path) -> Result<Self> {
        Ok(crate::file::read(&root.join(Self::PATH))?.unwrap_or_default())
    }
}
