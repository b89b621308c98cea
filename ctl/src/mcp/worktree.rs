//! The `cwd` argument, with which an agent works in another worktree than its server's.

use std::path::{Path, PathBuf};

use harness_proto::board::lease::Lease;
use harness_proto::{Error, Result};

use super::arguments::wrong;
use crate::git::Repo;
use crate::ops::guard::check_done;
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
///
/// An agent that its hooks have followed here from there has taken its work along.
pub fn check(session: &Session, cwd: Option<&Path>, lease: &Lease) -> Result<()> {
    let here = session.repo.as_ref().map(Repo::worktree_id);
    let is_elsewhere = lease.worktree.is_some_and(|id| Some(id) != here) && visited_under(session, lease).is_empty();
    if cwd.is_none() && lease.item.is_some() && is_elsewhere {
        return Err(Error::invalid("your item was claimed in another worktree", "Give `cwd`: where you did the work."));
    }
    Ok(())
}

/// As [`check`], and also refuses if the work changed another agent's files in a worktree that the agent has left.
pub async fn check_before_done(session: &Session, cwd: Option<&Path>, lease: &Lease) -> Result<()> {
    check(session, cwd, lease)?;
    let is_left =
        |repo: &Repo| lease.item.is_some() && session.repo.as_ref().is_some_and(|here| here.root() != repo.root());
    for left in visited_under(session, lease).into_iter().filter(is_left) {
        let checked = check_done(&session.client, &left, lease.base.clone()).await;
        checked.map_err(|error| error.context(format_args!("in {}", left.root().display())))?;
    }
    Ok(())
}

/// The worktrees that the agent has been in, from the one where it took `lease` on.
fn visited_under(session: &Session, lease: &Lease) -> Vec<Repo> {
    let existing = |root: &PathBuf| Repo::containing(root).ok()?.filter(|repo| repo.root() == root);
    session.visited.iter().filter_map(existing).skip_while(|repo| Some(repo.worktree_id()) != lease.worktree).collect()
}
