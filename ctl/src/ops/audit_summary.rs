//! The audit's result in one line, for `setup` and `doctor`.

use std::path::Path;

use harness_config::hosts::audit::Severity;
use serde::Serialize;

pub const DETAILS: &str = "Run `harnessctl audit scan`.";

#[derive(Serialize)]
pub struct Summary {
    /// `None` if the scan could not be made.
    pub worst: Option<Severity>,
    pub message: String,
}

impl Summary {
    #[cfg(feature = "audit")]
    pub fn of(root: &Path) -> Option<Self> {
        Some(match super::audit::inspect(Some(root), &harness_audit::Options::default()) {
            Ok(harness_audit::Inspection { scan, .. }) => {
                let message = format!("{} in {}", scan.counts, crate::text::count(scan.files_scanned, "file"));
                Self { worst: Some(scan.worst), message }
            }
            Err(error) => Self { worst: None, message: error.message.clone() },
        })
    }

    /// A build without the auditor has no result to give.
    #[cfg(not(feature = "audit"))]
    pub fn of(_: &Path) -> Option<Self> {
        None
    }

    pub fn needs_attention(&self) -> bool {
        self.worst.is_none_or(|worst| worst >= Severity::Medium)
    }
}
