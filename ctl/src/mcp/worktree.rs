//! The `cwd` argument, with which an agent works in another worktree than its server's.

use std::path::Path;

use harness_proto::board::lease::Lease;
use harness_proto::{Error, Result};

use super::arguments::wrong;
use crate::git::Repo;
use crate::ops::session::Session;

/// The session moved to `cwd`, which must be in the same clone. Its agent and space stay.
pub fn enter(session: &Session, cwd: Option<&Path>) -> Result<Session> {
    let mut moved = session.clone();
    if let Some(cwd) = cwd {
        let own = session.require_repo("`cwd`")?;
        let there = Repo::containing(&own.root().join(cwd))?.filter(|there| there.common_dir() == own.common_dir());
        moved.repo = Some(there.ok_or_else(|| wrong("cwd", "it is in no worktree of this repository"))?);
    }
    Ok(moved)
}

/// Refuses a call with no `cwd` about an item that was claimed elsewhere, since it would judge the wrong files.
pub fn check(session: &Session, cwd: Option<&Path>, lease: &Lease) -> Result<()> {
    let here = session.repo.as_ref().map(Repo::worktree_id);
    if cwd.is_none() && lease.item.is_some() && lease.worktree.is_some_and(|id| Some(id) != here) {
        return Err(Error::invalid("your item was claimed in another worktree", "Give `cwd`: where you did the work."));
    }
    Ok(())
}
