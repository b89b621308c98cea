//! The file beside an attempt's worktree that says whose it is. Its lock is held for as long as its worker lives.

use std::path::{Path, PathBuf};

use harness_proto::board::landing::SavedWork;
use harness_proto::{CommitId, Fence, ItemId, Name};
use serde::{Deserialize, Serialize};

use crate::git::Repo;

pub const FILE_NAME: &str = "attempt.json";
/// The root of the worktree of the attempt that a process belongs to.
pub const WORKTREE_VARIABLE: &str = "HARNESS_WORKTREE";

#[derive(Clone, Serialize, Deserialize)]
pub struct AttemptRecord {
    pub agent: Name,
    pub space: Option<Name>,
    pub item: ItemId,
    pub fence: Fence,
    /// The target's tip when the attempt began.
    pub start: CommitId,
    pub target: String,
    /// Once this is set, the worktree has nothing that would be missed.
    pub saved: Option<SavedWork>,
}

impl AttemptRecord {
    pub fn beside(worktree: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(worktree.parent()?.join(FILE_NAME)).ok()?).ok()
    }

    pub fn of(repo: &Repo) -> Option<Self> {
        Self::beside(repo.root()).filter(|_| repo.git_dir() != repo.common_dir())
    }

    /// The attempt that this process belongs to, and its worktree. A host may pass on none of our variables.
    pub fn current() -> Option<(Self, Repo)> {
        let folder = std::env::var_os(WORKTREE_VARIABLE).map(PathBuf::from).or_else(|| std::env::current_dir().ok())?;
        let (record, root) = folder.ancestors().find_map(|root| Some((Self::beside(root)?, root)))?;
        Some((record, Repo::worktree_at(root, Default::default()).ok()?))
    }
}
