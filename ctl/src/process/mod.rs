//! Supervises a command: its process group, signals, terminal and output.

pub mod capture;
mod clock;
mod job;
mod signals;
mod terminal;
pub mod watchdog;

use std::time::Duration;

pub use clock::Uptime;
pub use job::{Deadline, Exit, Job, LeaseState};
pub use signals::Signals;

/// Timers stand still while the machine sleeps, so deadlines are polled and not slept for.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
