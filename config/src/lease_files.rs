//! Where a node leaves a copy of each space's leases and a note of its policy, for the guards to read when it doesn't answer.

use std::io;
use std::path::{Path, PathBuf};

use harness_proto::{Name, NodeId, SpaceId};
use serde::{Deserialize, Serialize};

use crate::files::{Mode, read_text, write_atomic};

#[derive(Clone)]
pub struct LeaseFiles(pub(crate) PathBuf);

/// What a reader needs in order to find the right file, and its own leases in it.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct LeaseIndex {
    pub node: NodeId,
    pub current: Option<SpaceId>,
    pub spaces: Vec<(SpaceId, Name)>,
}

/// An enforced rule of the policy that may forbid an edit.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct EditRule {
    pub name: String,
    /// It forbids only folded paths that start with one of these. `None` if it may forbid any.
    pub starts: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct EditRules {
    rules: Vec<EditRule>,
}

impl LeaseFiles {
    pub fn dir(&self) -> &Path {
        &self.0
    }

    pub fn of(&self, space: SpaceId) -> PathBuf {
        self.0.join(space.to_string())
    }

    /// A file that exists while the node hears no leader of the space, so that its copy may be out of date.
    pub fn cut_off_mark(&self, space: SpaceId) -> PathBuf {
        self.0.join(format!("{space}.cut-off"))
    }

    pub fn read_index(&self) -> io::Result<LeaseIndex> {
        toml::from_str(&read_text(&self.0.join("index.toml"))?).map_err(io::Error::other)
    }

    pub fn write_index(&self, index: &LeaseIndex) -> io::Result<()> {
        if self.read_index().is_ok_and(|written| written == *index) {
            return Ok(());
        }
        write_atomic(&self.0.join("index.toml"), toml::to_string(index).map_err(io::Error::other)?, Mode::Private)
    }

    pub fn read_edit_rules(&self) -> io::Result<Vec<EditRule>> {
        match read_text(&self.0.join("edit-rules.toml")) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            text => toml::from_str(&text?).map(|EditRules { rules }| rules).map_err(io::Error::other),
        }
    }

    pub fn write_edit_rules(&self, rules: &[EditRule]) -> io::Result<()> {
        if self.read_edit_rules().is_ok_and(|written| written == rules) {
            return Ok(());
        }
        let text = toml::to_string(&EditRules { rules: rules.into() }).map_err(io::Error::other)?;
        write_atomic(&self.0.join("edit-rules.toml"), text, Mode::Private)
    }
}

impl EditRule {
    pub fn may_forbid(&self, folded_path: &str) -> bool {
        self.starts.as_ref().is_none_or(|starts| starts.iter().any(|start| folded_path.starts_with(start)))
    }
}

impl LeaseIndex {
    /// The space with this name or prefix of an id, or else the current one.
    pub fn find(&self, wanted: Option<&Name>) -> Option<SpaceId> {
        let Some(wanted) = wanted.map(Name::as_str) else { return self.current };
        let named = self.spaces.iter().find(|(_, name)| name.as_str().eq_ignore_ascii_case(wanted));
        named.or_else(|| self.spaces.iter().find(|(id, _)| id.to_string().starts_with(wanted))).map(|(id, _)| *id)
    }
}
