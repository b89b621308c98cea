//! Puts a search's champion in place, and undoes that.

use std::path::Path;

use harness_evolve::api::{Apply, Rollback};
use harness_evolve::{Applied, Change, Store};
use harness_proto::{Code, Digest, Name, RepoPath, Result};
use serde::Serialize;

use crate::ops::session::Session;

pub const NO_RECEIPT_HINT: &str =
    "To get a receipt, run `harnessctl up` and repeat the run's command with --resume, which costs nothing.";

#[derive(Serialize)]
pub struct Changed {
    #[serde(skip)]
    pub action: Action,
    pub champion: Name,
    files: Vec<RepoPath>,
    pub diff: String,
    /// The files were written.
    written: bool,
    pub receipt: Option<Digest>,
}

#[derive(Clone, Copy)]
pub enum Action {
    DryRun { improved: bool },
    Applied,
    RolledBack,
}

pub async fn apply(session: &Session, root: &Path, dry_run: bool) -> Result<Changed> {
    let report = Store::reading(root).report()?;
    let store = Store::lock(root)?;
    let champion = report.champion.id.clone();
    let changes = store.changes(&report, &champion)?;
    if dry_run {
        return Ok(Changed::new(Action::DryRun { improved: report.improved }, champion, &changes, None));
    }
    let run =
        report.receipt.ok_or_else(|| Code::EvidenceMissing.error("the last run has no receipt", NO_RECEIPT_HINT))?;
    if report.improved {
        store.check_unchanged(&changes)?;
    }
    let receipt = session.write(&Apply { run, change: Change::digest(&changes) }).await?.receipt;
    store.apply(Applied { run, champion: champion.clone(), changes: changes.clone() })?;
    Ok(Changed::new(Action::Applied, champion, &changes, Some(receipt)))
}

/// Needs neither a grant nor a daemon, so that an apply can always be undone.
pub async fn roll_back(session: &Session, root: &Path) -> Result<Changed> {
    let Applied { run, champion, changes } = Store::roll_back(root)?;
    let recorded = session.write(&Rollback { run }).await;
    let recorded = recorded.inspect_err(|error| session.warn(format_args!("this has no receipt: {error}")));
    Ok(Changed::new(Action::RolledBack, champion, &changes, recorded.ok().map(|recorded| recorded.receipt)))
}

impl Changed {
    fn new(action: Action, champion: Name, changes: &[Change], receipt: Option<Digest>) -> Self {
        let files =
            changes.iter().filter(|change| change.before != change.after).map(|change| change.path.clone()).collect();
        let written = !matches!(action, Action::DryRun { .. });
        Self { action, champion, files, diff: Change::diff(changes), written, receipt }
    }
}
