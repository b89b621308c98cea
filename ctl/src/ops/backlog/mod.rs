//! Takes a backlog from where it lives: a file or a folder in one of [`formats`], or GitHub's issues.
//!
//! A format turns its records into [`draft::Draft`]s, or into items. A [`plan::Plan`] collects those on disk, and only
//! when all have passed does it add them to the board, in steps.

mod draft;
mod formats;
mod json;
mod plan;
mod record;
mod source;
mod summary;
pub mod sync;

use std::path::Path;

use harness_proto::Result;

use self::formats::Backlog;
use self::plan::Plan;
pub use self::summary::{Entry, Remark, Summary};
use crate::ops::session::Session;

/// An item that names no repository gets this one, unless `any_repo` is set.
pub async fn import(session: &Session, path: &Path, any_repo: bool, dry_run: bool) -> Result<Summary> {
    let backlog = Backlog::open(path)?;
    let repo = if any_repo { None } else { session.repo_id()? };
    let mut plan = Plan::new(session, backlog.format(), repo)?;
    backlog.read(session, &mut plan)?;
    plan.carry_out(dry_run).await
}
