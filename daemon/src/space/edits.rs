//! The files that this node's agents have lately set out to edit under their leases.
//!
//! In a worktree that two agents share, this is all that tells one's changes from the other's.

use std::collections::BTreeSet;

use harness_proto::{Fence, RepoPath};
use parking_lot::Mutex;

/// Past this limit, the edits of the oldest leases are forgotten.
const MAX_KEPT: usize = 20_000;

#[derive(Default)]
pub struct Edits(Mutex<BTreeSet<(Fence, RepoPath)>>);

impl Edits {
    pub fn note(&self, edits: Vec<(Fence, RepoPath)>) {
        let mut kept = self.0.lock();
        kept.extend(edits);
        while kept.len() > MAX_KEPT {
            kept.pop_first();
        }
    }

    pub fn has(&self, fence: Fence, path: &RepoPath) -> bool {
        self.0.lock().contains(&(fence, path.clone()))
    }
}
