//! `doctor`.

use harness_proto::{Class, Result};

use crate::cli::Context;
use crate::ops::doctor::{Diagnosis, Health, diagnose};
use crate::output::{Report, bad, dim, good, plain, strong, warning};

/// Returns the exit status.
pub async fn execute(cx: &Context) -> Result<u8> {
    let diagnosis = diagnose(cx).await;
    cx.output.show(&diagnosis, describe)?;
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
