//! `doctor`.

use harness_proto::{Class, Result};

use crate::ops::doctor::{Diagnosis, Health, diagnose};
use crate::ops::session::Session;
use crate::output::{Report, bad, dim, good, plain, strong, warning};

/// Returns the exit status.
pub async fn execute(session: &Session) -> Result<u8> {
    let diagnosis = diagnose(session).await;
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
