//! Audits that are kept: one record, the change between two, and the differences between nodes.

mod fleet;
mod record;
mod trend;

pub use fleet::{Drift, drift};
pub use record::{Audit, Summary};
pub use trend::{Changes, Direction, Trend};
