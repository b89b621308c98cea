//! The files that make an agent's harness, and the differences between two of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use harness_proto::{Digest, RepoPath, keywords};
use serde::{Deserialize, Serialize};
use similar::Algorithm;
use similar::udiff::unified_diff;

pub const MAX_SURFACE_BYTES: usize = 256 << 10;

keywords! {
    Surface as "EvolveSurface", "surface" {
        Planner = "planner",
        ContextBuilder = "contextBuilder",
        Reviewer = "reviewer",
        RetryPolicy = "retryPolicy",
        ToolPolicy = "toolPolicy",
        MemoryPolicy = "memoryPolicy",
        ScorePolicy = "scorePolicy",
    }
}

/// The text of each surface that a project has.
#[derive(Clone, Debug, PartialEq)]
pub struct Harness {
    texts: BTreeMap<Surface, Arc<str>>,
    digest: Digest,
}

/// One surface's file, as it was and as a variant has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub path: RepoPath,
    pub before: Arc<str>,
    pub after: Arc<str>,
}

impl Harness {
    pub fn new(texts: BTreeMap<Surface, Arc<str>>) -> Self {
        let digest = digest_of(texts.iter().flat_map(|(surface, text)| [surface.to_string(), text.to_string()]));
        Self { texts, digest }
    }

    pub fn with(&self, changes: impl IntoIterator<Item = (Surface, Arc<str>)>) -> Self {
        Self::new(self.texts.clone().into_iter().chain(changes).collect())
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// Empty for a surface that the project lacks.
    pub fn text(&self, surface: Surface) -> Arc<str> {
        self.texts.get(&surface).cloned().unwrap_or_default()
    }

    pub fn texts(&self) -> impl Iterator<Item = (Surface, Arc<str>)> {
        self.texts.iter().map(|(surface, text)| (*surface, text.clone()))
    }

    /// This harness's text of each surface in which `other` differs.
    pub fn changed_from(&self, other: &Self) -> BTreeMap<Surface, Arc<str>> {
        self.texts().filter(|(surface, text)| other.text(*surface) != *text).collect()
    }

    pub fn bytes(&self) -> usize {
        self.texts.values().map(|text| text.len()).sum()
    }
}

impl Change {
    pub fn between(paths: &BTreeMap<Surface, RepoPath>, before: &Harness, after: &Harness) -> Vec<Self> {
        let change = |(&surface, path): (_, &RepoPath)| Self {
            path: path.clone(),
            before: before.text(surface),
            after: after.text(surface),
        };
        paths.iter().map(change).collect()
    }

    pub fn digest(changes: &[Self]) -> Digest {
        digest_of(changes.iter().flat_map(|change| [change.path.as_str(), &change.before, &change.after]))
    }

    /// The changes as a unified diff.
    pub fn diff(changes: &[Self]) -> String {
        let one = |Self { path, before, after }: &Self| {
            unified_diff(Algorithm::Myers, before, after, 3, Some((&format!("a/{path}"), &format!("b/{path}"))))
        };
        changes.iter().map(one).collect()
    }

    pub fn reversed(self) -> Self {
        Self { path: self.path, before: self.after, after: self.before }
    }
}

/// Each part is hashed by itself, so that moving a boundary changes the whole.
pub fn digest_of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Digest {
    Digest::of(parts.into_iter().flat_map(|part| Digest::of(part).0).collect::<Vec<_>>())
}
