//! `harnessctl doctor`.

mod node;
mod repo;

use harness_proto::{Class, Error, Result};
use serde::Serialize;

use crate::output::{Report, bad, dim, good, plain, strong, warning};
use crate::session::Session;

#[derive(Serialize)]
struct Diagnosis {
    ok: bool,
    checks: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    check: String,
    status: Health,
    message: String,
    fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    Ok,
    Warning,
    Failed,
}

impl Finding {
    fn ok(check: &str, message: impl Into<String>) -> Self {
        Self { check: check.into(), status: Health::Ok, message: message.into(), fix: None }
    }

    fn warning(check: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Health::Warning, fix: Some(fix.into()), ..Self::ok(check, message) }
    }

    fn failed(check: &str, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Health::Failed, ..Self::warning(check, message, fix) }
    }

    fn of(check: &str, error: &Error) -> Self {
        Self::failed(check, &error.message, &error.hint)
    }
}

/// Returns the exit status.
pub async fn execute(session: &Session) -> Result<u8> {
    let (mut checks, can_lease) = node::examine(&session.client).await;
    checks.extend(repo::examine(session, can_lease).await);
    let diagnosis = Diagnosis { ok: checks.iter().all(|finding| finding.status != Health::Failed), checks };
    session.output.show(&diagnosis, describe)?;
    Ok(if diagnosis.ok { 0 } else { Class::CheckFailed as u8 })
}

fn describe(diagnosis: &Diagnosis) -> Report {
    let rows = diagnosis.checks.iter().flat_map(|finding| {
        let status = match finding.status {
            Health::Ok => good("ok"),
            Health::Warning => warning("warning"),
            Health::Failed => bad("failed"),
        };
        let fix = finding.fix.iter().map(|fix| [plain(""), plain(""), dim(fix)]);
        [[status, strong(&finding.check), plain(&finding.message)]].into_iter().chain(fix)
    });
    Report::default().table(["STATUS", "CHECK", "FINDING"], rows)
}
