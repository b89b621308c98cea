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

mod calibrate;
mod catalog;
mod choose;
mod curve;
mod escalation;
mod format;
mod goal;
mod learn;
mod policy;
mod query;
mod rule;
mod shadow;
mod sweep;
mod units;

pub use calibrate::{Calibration, Strategy};
pub use catalog::{Catalog, Estimate, Estimates, Model};
pub use choose::{Choice, Retry};
pub use curve::{Kept, Point};
pub use format::{FORMAT, check_format};
pub use goal::Goal;
pub use learn::{Fit, Method, Progress, Router};
pub use policy::{PickMethod, Policy, RoutedBy, Wish};
pub use query::{Embedding, Query};
pub use rows::{MAX_MODELS, MAX_ROWS};
pub use shadow::ShadowQueue;
pub use units::{Fraction, Millis, Usd, Weight};
