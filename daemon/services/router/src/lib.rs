//! Picks the cheapest model that does the job, and judges a new router on what was observed.
//!
//! Nothing here does I/O or reads a clock, and all chance comes from a seed that the caller gives.
//!
//! ```
//! use harness_router::{Catalog, Method, Query, Router, rows};
//!
//! let file = r#"{"prompt": "Fix a typo", "outcomes": {"small": {"quality": 1, "cost_usd": 0.01}}}"#;
//! let router = Router::train(rows::examples(file, &Catalog::default())?, Method::Blend, &|_| {})?;
//! let estimates = router.predict(&Query::new("Fix another typo", None)?);
//! assert!(estimates[&"small".parse()?].quality > Some(0.5));
//! # Ok::<(), harness_proto::Error>(())
//! ```

pub mod api;
pub mod eval;
pub mod gate;
pub mod log;
pub mod report;
pub mod rows;

mod choose;
mod learn;
mod query;
mod rule;
mod shadow;
mod units;

pub use choose::{Choice, Estimate, Estimates, Goal, Policy, Retry, RoutedBy};
pub use learn::{Fit, MAX_MODELS, MAX_ROWS, Method, Progress, Router};
pub use query::{Embedding, Query};
pub use rule::Catalog;
pub use shadow::ShadowQueue;
pub use units::{Fraction, Millis, Usd, Weight};

/// A model's name, as its user's own commands know it.
pub type Model = harness_proto::Label;

/// The layout of artifacts, decisions and shared outcomes, and the meaning of the hashes in them.
pub const FORMAT: u32 = 1;

/// Refuses a record that a newer release wrote.
pub fn check_format(format: u32, what: &str) -> harness_proto::Result<()> {
    if format == FORMAT {
        return Ok(());
    }
    let message = format!("{what} has format {format}, and this release knows format {FORMAT}");
    Err(harness_proto::Code::UnsupportedFormat.error(message, "Run the newer harnessd that wrote it."))
}
