//! `evolve apply` and `evolve rollback`.

use std::path::Path;

use harness_evolve::api::{Apply, Rollback};
use harness_evolve::{Applied, Change, Store};
use harness_proto::{Code, Digest, Name, RepoPath, Result};
use serde::Serialize;

use super::describe;
use crate::cli::receipts::short;
use crate::ops::session::Session;
use crate::output::{Report, dim, good, list, strong};

pub const RECORD_IT: &str =
    "To get a receipt, run `harnessctl up` and repeat the run's command with --resume, which costs nothing.";

#[derive(Serialize)]
struct Changed {
    champion: Name,
    files: Vec<RepoPath>,
    diff: String,
    /// The files were written.
    written: bool,
    receipt: Option<Digest>,
}

pub async fn apply(session: &Session, root: &Path, dry_run: bool) -> Result<()> {
    let report = Store::reading(root).report()?;
    let (store, champion) = (Store::lock(root)?, report.champion.id.clone());
    let changes = store.changes(&report, &champion)?;
    if dry_run {
        let lead = if report.improved { "would apply" } else { "would not apply, for want of a gain," };
        return show(session, lead, champion, &changes, false, None);
    }
    let run = report.receipt.ok_or_else(|| Code::EvidenceMissing.error("the last run has no receipt", RECORD_IT))?;
    if report.improved {
        store.check_unchanged(&changes)?;
    }
    let receipt = session.write(&Apply { run, change: Change::digest(&changes) }).await?.receipt;
    store.apply(Applied { run, champion: champion.clone(), changes: changes.clone() })?;
    show(session, "applied", champion, &changes, true, Some(receipt))
}

/// Needs neither a grant nor a daemon, since the way back must always be open.
pub async fn roll_back(session: &Session, root: &Path) -> Result<()> {
    let Applied { run, champion, changes } = Store::roll_back(root)?;
    let recorded = session.write(&Rollback { run }).await;
    let recorded = recorded.inspect_err(|error| session.output.warn(format_args!("this has no receipt: {error}")));
    show(session, "rolled back", champion, &changes, true, recorded.ok().map(|recorded| recorded.receipt))
}

fn show(
    session: &Session,
    lead: &str,
    champion: Name,
    changes: &[Change],
    written: bool,
    receipt: Option<Digest>,
) -> Result<()> {
    let files =
        changes.iter().filter(|change| change.before != change.after).map(|change| change.path.clone()).collect();
    session.output.show(&Changed { champion, files, diff: Change::diff(changes), written, receipt }, |changed| {
        let lead = if written { good(lead) } else { dim(lead) };
        let receipt = list(receipt.map(|id| format!("- receipt {}", short(id))));
        describe::diff(&changed.diff).and(Report::line([lead, strong(&changed.champion), receipt]))
    })
}
