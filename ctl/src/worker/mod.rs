//! Runs commands under leases and records their receipts: once for `run`, and item after item for `worker`.

#[cfg(feature = "router")]
pub mod cascade;
pub mod pool;
pub mod run;
pub mod task;

/// A build without the router can make no cascade.
#[cfg(not(feature = "router"))]
pub mod cascade {
    use harness_proto::Result;

    use crate::ops::session::Session;
    use crate::process::Signals;
    use crate::worker::task::{RunResult, Task};

    pub enum Cascade {}

    impl Cascade {
        pub async fn attempt(&self, _: Task<'_>, _: &Session, _: &Signals) -> Result<RunResult> {
            match *self {}
        }
    }
}
