//! The commands that store audits in the ledger, and read them back.

use std::path::Path;
use std::time::SystemTime;

use harness_audit::Folder;
use harness_audit::api::{AuditFleet, CompareAudits, ListAudits, RecordAudit, ShowAudit};
use harness_audit::history::{Audit, Direction, Summary, Trend};
use harness_proto::ledger::ReceiptKind;
use harness_proto::{Error, Result, Timestamp};
use serde_json::json;

use super::flags::{self, Place};
use super::inspect::{saved, within};
use super::{Answer, describe};
use crate::git::Repo;
use crate::ops::session::Session;
use crate::output::count;

pub async fn record(flags: &flags::Record, session: &Session) -> Result<Answer> {
    let call = RecordAudit { audit: take(&flags.place)? };
    let key = if flags.dry_run { None } else { Some(session.write(&call).await?.key) };
    let worst = call.audit.composite.worst;
    let mut answer = Answer::new(&call.audit, describe::record(&call.audit, key))?;
    answer.data["worst"] = json!(worst);
    answer.data["receipt"] = json!(key);
    answer.data["persisted"] = json!(key.map(|key| json!({"ok": true, "namespace": ReceiptKind::Audit, "key": key})));
    Ok(answer.alert([flags.alert_on_worst.and_then(|threshold| threshold.reached_by(worst))]))
}

pub async fn list(flags: &flags::List, session: &Session) -> Result<Answer> {
    let since = flags.since.map(|span| Timestamp::from(SystemTime::now()) - span);
    let call = ListAudits { repo: flags.repo.clone(), node: flags.node.clone(), since, limit: flags.limit };
    let audits = session.client.read(&call).await?;
    Answer::new(&audits, describe::list(&audits))
}

pub async fn trend(flags: &flags::Trend, session: &Session) -> Result<Answer> {
    let floor = within(flags.alert_on_distance_below, 1.0, "--alert-on-distance-below")?;
    let trend = if flags.baseline.is_none() && flags.current.is_none() {
        let has_keys = flags.baseline_key.is_some() || flags.current_key.is_some();
        let repo = match (flags.place.given(), &session.repo) {
            (Some(_), _) => Some(subject(&flags.place.open()?)?),
            (None, Some(_)) if !has_keys => Some(subject(&flags.place.open()?)?),
            (None, _) => None,
        };
        let (baseline_key, current_key) = (flags.baseline_key.clone(), flags.current_key.clone());
        session.client.read(&CompareAudits { baseline_key, current_key, repo }).await?
    } else {
        let missing =
            || Error::invalid("there is nothing to compare --current with", "Give --baseline or --baseline-key.");
        let (baseline, old) =
            side(flags.baseline.as_deref(), &flags.baseline_key, session).await?.ok_or_else(missing)?;
        let (current, new) = match side(flags.current.as_deref(), &flags.current_key, session).await? {
            Some(side) => side,
            None => take(&flags.place).map(|audit| (audit.summary(None, None), audit))?,
        };
        Trend::between((baseline, &old), (current, &new))
    };
    let (delta, likeness) = (&trend.delta, trend.delta.structural_distance.overall);
    let worse = (flags.alert_on_worsening && delta.verdict == Direction::Worsened).then(|| {
        let came = count(delta.findings.introduced_count, "finding");
        match (delta.worst.baseline, delta.worst.current) {
            (was, is) if was == is => format!("{came} came, and the worst is still {is}"),
            (was, is) => format!("{came} came, and the worst went from {was} to {is}"),
        }
    });
    let apart = floor
        .filter(|floor| likeness < *floor)
        .map(|floor| format!("the similarity is {likeness}, which is below {floor}"));
    Ok(Answer::new(&trend, describe::trend(&trend))?.alert([worse, apart]))
}

pub async fn fleet(flags: &flags::Fleet, session: &Session) -> Result<Answer> {
    let fleet = session.client.read(&AuditFleet { repo: flags.repo.clone() }).await?;
    let drifted = (flags.alert_on_drift && !fleet.drift.is_empty())
        .then(|| format!("the nodes differ in {}", count(fleet.drift.len(), "finding")));
    Ok(Answer::new(&fleet, describe::fleet(&fleet))?.alert([drifted]))
}

fn take(place: &Place) -> Result<Audit> {
    let folder = place.open()?;
    let repo = subject(&folder)?;
    Audit::take(folder, repo)
}

fn subject(folder: &Folder) -> Result<String> {
    let repo = Repo::containing(folder.root())?;
    let id = repo.as_ref().map(Repo::known_id).transpose()?.flatten();
    Ok(Audit::subject(folder, id.zip(repo.as_ref().map(Repo::root))))
}

async fn side(file: Option<&Path>, key: &Option<String>, session: &Session) -> Result<Option<(Summary, Audit)>> {
    if let Some(key) = key.clone() {
        return session.client.read(&ShowAudit { key }).await.map(|shown| Some((shown.summary, shown.audit)));
    }
    let Some(file) = file else { return Ok(None) };
    let audit: Audit = serde_json::from_value(saved(file)?).map_err(|cause| {
        Error::invalid(
            format!("{} is not an audit: {cause}", file.display()),
            "Make one with `harnessctl audit record --json`.",
        )
    })?;
    Ok(Some((audit.summary(None, None), audit)))
}
