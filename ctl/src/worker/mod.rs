//! Runs commands under leases and records their receipts: once for `run`, and item after item for `worker`, which also lands their work.

mod attempt;
mod backoff;
mod brief;
#[cfg(feature = "router")]
pub mod cascade;
mod checks;
pub mod execute;
pub mod job;
mod lander;
mod leftovers;
mod monitor;
pub mod pool;
pub mod run;
mod saving;
pub mod settings;
mod silence;
mod spending;
pub mod task;
mod worktree;
