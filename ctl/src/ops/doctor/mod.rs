//! Checks the node and the repository, and says how to fix what is wrong.

mod hosts;
mod landing;
mod node;
mod repo;

use harness_proto::Error;
use serde::Serialize;

use crate::ops::audit_summary::{DETAILS, Summary};
use crate::ops::session::Session;

#[derive(Serialize)]
pub struct Diagnosis {
    pub ok: bool,
    pub checks: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: String,
    pub status: Health,
    pub message: String,
    pub fix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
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

pub async fn diagnose(session: &Session) -> Diagnosis {
    let (mut checks, can_lease) = node::examine(&session.client).await;
    checks.extend(repo::examine(session, can_lease).await);
    checks.extend(landing::examine(session).await);
    checks.extend(session.repo.as_ref().and_then(|repo| Summary::of(repo.root())).map(|audit| {
        match audit.needs_attention() {
            true => Finding::warning("audit", audit.message, DETAILS),
            false => Finding::ok("audit", audit.message),
        }
    }));
    Diagnosis { ok: checks.iter().all(|finding| finding.status != Health::Failed), checks }
}
