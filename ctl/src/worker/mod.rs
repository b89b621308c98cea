//! Runs commands under leases and records their receipts: once for `run`, and item after item for `worker`, which also lands their work.

mod attempt;
mod brief;
#[cfg(feature = "router")]
pub mod cascade;
mod checks;
pub mod execute;
mod lander;
mod leftovers;
pub mod pool;
pub mod run;
mod saving;
pub mod task;
mod worktree;
