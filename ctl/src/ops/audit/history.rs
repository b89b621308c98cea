//! Stores audits in the ledger, and compares them.

use std::path::{Path, PathBuf};

use harness_audit::api::{AuditFleet, CompareAudits, Fleet, RecordAudit, ShowAudit};
use harness_audit::history::{Audit, Direction, Summary, Trend};
use harness_audit::{Folder, Severity};
use harness_proto::ledger::ReceiptKind;
use harness_proto::{Digest, Error, Result};
use serde_json::json;

use super::{Outcome, open, read_saved, severity_alert, within};
use crate::git::Repo;
use crate::ops::session::Session;
use crate::text::count;

pub struct Comparison<'a> {
    pub dir: Option<&'a Path>,
    pub baseline: Side,
    pub current: Side,
    pub alert_on_worsening: bool,
    pub least_similarity: Option<f64>,
}

/// An audit to compare: a saved one, one in the ledger, or with neither the default.
pub struct Side {
    pub file: Option<PathBuf>,
    pub key: Option<String>,
}

/// Audits a folder, and returns the audit with its receipt. A dry run stores nothing and has no receipt.
pub async fn record(
    session: &Session,
    dir: Option<&Path>,
    dry_run: bool,
    fail_on: Option<Severity>,
) -> Result<((Audit, Option<Digest>), Outcome)> {
    let call = RecordAudit { audit: audit_now(dir)? };
    let key = if dry_run { None } else { Some(session.write(&call).await?.key) };
    let worst = call.audit.composite.worst;
    let mut data = json!(call.audit);
    data["worst"] = json!(worst);
    data["receipt"] = json!(key);
    data["persisted"] = json!(key.map(|key| json!({"ok": true, "namespace": ReceiptKind::Audit, "key": key})));
    let outcome = Outcome::new(&data, severity_alert(worst, fail_on))?;
    Ok(((call.audit, key), outcome))
}

pub async fn trend(session: &Session, comparison: Comparison<'_>) -> Result<(Trend, Outcome)> {
    let Comparison { dir, baseline, current, alert_on_worsening, least_similarity } = comparison;
    let floor = within(least_similarity, 1.0, "--alert-on-distance-below")?;
    let trend = if baseline.file.is_none() && current.file.is_none() {
        let has_keys = baseline.key.is_some() || current.key.is_some();
        let has_folder = dir.is_some() || (session.repo.is_some() && !has_keys);
        let repo = has_folder.then(|| subject(&open(dir)?)).transpose()?;
        session.client.read(&CompareAudits { baseline_key: baseline.key, current_key: current.key, repo }).await?
    } else {
        let missing =
            || Error::invalid("there is nothing to compare --current with", "Give --baseline or --baseline-key.");
        let (baseline, old) = baseline.load(session).await?.ok_or_else(missing)?;
        let (current, new) = match current.load(session).await? {
            Some(side) => side,
            None => audit_now(dir).map(|audit| (audit.summary(None, None), audit))?,
        };
        Trend::between((baseline, &old), (current, &new))
    };
    let delta = &trend.delta;
    let worse = (alert_on_worsening && delta.verdict == Direction::Worsened).then(|| {
        let came = count(delta.findings.introduced_count, "finding");
        match (delta.worst.baseline, delta.worst.current) {
            (was, is) if was == is => format!("{came} came, and the worst is still {is}"),
            (was, is) => format!("{came} came, and the worst went from {was} to {is}"),
        }
    });
    let similarity = delta.structural_distance.overall;
    let apart = floor
        .filter(|floor| similarity < *floor)
        .map(|floor| format!("the similarity is {similarity}, which is below {floor}"));
    Outcome::new(&trend, worse.into_iter().chain(apart)).map(|outcome| (trend, outcome))
}

pub async fn fleet(session: &Session, repo: Option<String>, alert_on_drift: bool) -> Result<(Fleet, Outcome)> {
    let fleet = session.client.read(&AuditFleet { repo }).await?;
    let drifted = (alert_on_drift && !fleet.drift.is_empty())
        .then(|| format!("the nodes differ in {}", count(fleet.drift.len(), "finding")));
    Outcome::new(&fleet, drifted).map(|outcome| (fleet, outcome))
}

impl Side {
    async fn load(self, session: &Session) -> Result<Option<(Summary, Audit)>> {
        if let Some(key) = self.key {
            return session.client.read(&ShowAudit { key }).await.map(|shown| Some((shown.summary, shown.audit)));
        }
        let Some(file) = self.file else { return Ok(None) };
        let audit: Audit = serde_json::from_value(read_saved(&file)?).map_err(|cause| {
            let hint = "Make one with `harnessctl audit record --json`.";
            Error::invalid(format!("{} is not an audit: {cause}", file.display()), hint)
        })?;
        Ok(Some((audit.summary(None, None), audit)))
    }
}

fn audit_now(dir: Option<&Path>) -> Result<Audit> {
    let folder = open(dir)?;
    let repo = subject(&folder)?;
    Audit::take(folder, repo)
}

/// The name under which a folder's audits are stored.
fn subject(folder: &Folder) -> Result<String> {
    let repo = Repo::containing(folder.root())?;
    let id = repo.as_ref().map(Repo::known_id).transpose()?.flatten();
    Ok(Audit::subject(folder, id.zip(repo.as_ref().map(Repo::root))))
}
