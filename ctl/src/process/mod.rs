//! Supervises a command: its processes, signals, terminal and output.

pub mod capture;
mod clock;
mod group;
mod job;
pub mod outlet;
mod signals;
mod terminal;
mod tree;
pub mod watchdog;

use std::time::Duration;

pub use clock::Uptime;
pub use group::Group;
pub use job::{Deadline, Exit, Job, LeaseState};
pub use signals::Signals;

/// Timers stand still while the machine sleeps, so deadlines are polled and not slept for.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
