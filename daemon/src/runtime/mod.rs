//! What every part needs from the process: tasks, descriptors, the clock, randomness, rate limits and the log.

pub mod descriptors;
pub mod logging;

mod backoff;
mod rate_limiter;
mod slow_lane;
mod tasks;

use std::time::SystemTime;

pub use backoff::Backoff;
use harness_proto::{Error, Result, Timestamp};
pub use harness_store::threads::{block_in_place, blocking};
pub use rate_limiter::RateLimiter;
pub use slow_lane::SlowLane;
pub use tasks::{KeyedTasks, Tasks, fail_early, failed_tasks, first_ok, uncancellable};

pub fn wall_clock() -> Timestamp {
    SystemTime::now().into()
}

pub fn random_seed() -> Result<[u8; 32]> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map(|()| seed).map_err(Error::internal)
}
