//! Finds what is risky in an agent's set-up, without running any of it.
//!
//! A [`Folder`] is read once, into an [`Inspection`]. Every report is a view of that, so no two can disagree.
//!
//! ```
//! use harness_audit::{Folder, Inspection, Options, Severity};
//!
//! let repo = tempfile::tempdir()?;
//! std::fs::write(repo.path().join("opencode.json"), r#"{"permission": "allow"}"#)?;
//! let inspection = Inspection::of(Folder::open(repo.path())?, &Options::default())?;
//! assert_eq!(inspection.scan.worst, Severity::High);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod api;
pub mod assess;
pub mod history;
pub mod sarif;
pub mod sbom;
pub mod scaffold;
pub mod witness;

mod collect;
mod finding;
mod inventory;
mod json;
mod read;
mod rules;
mod scan;
mod setup;
mod text;

pub use finding::{Confidence, Counts, Finding, Severity, Snippet};
pub use json::pretty;
pub use read::Folder;
pub use scan::{Baseline, Inspection, Options, Scan};
