//! Asks whether a set of files has passed its checks.

use harness_proto::api::{Call, Gate};
use harness_proto::{Name, Result};

use crate::ops::session::Session;

/// Judges `revision`, or the working files. With no `profiles`, it requires all that the project has.
pub async fn check(
    session: &Session,
    profiles: Vec<Name>,
    revision: Option<&str>,
    publish: bool,
) -> Result<<Gate as Call>::Reply> {
    let repo = session.require_repo("`gate`")?;
    let (files, commit) = repo.files(revision)?;
    // A commit is judged by its own project file, so that an uncommitted edit can't weaken its checks.
    let committed = revision.and(commit.as_deref()).map(|commit| repo.project_at(commit)).transpose()?;
    let project = match committed {
        Some(own) if own.is_some() || publish => own.unwrap_or_default(),
        _ => repo.project.clone(),
    };
    let profiles = if profiles.is_empty() { project.profiles.keys().cloned().collect() } else { profiles };
    session.client.read(&Gate { files, commit, checks: project.checks(&profiles)?, publish }).await
}
