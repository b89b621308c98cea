//! Runs commands under leases and records their receipts: once for `run`, and item after item for `worker`.

#[cfg(feature = "router")]
pub mod cascade;
pub mod pool;
pub mod run;
pub mod task;
