//! The clock that lease deadlines are measured on.

use std::ops::{Add, Sub};
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

/// These clocks go on counting while the machine sleeps, as a lease does on the nodes that stay awake.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

/// A time on a clock that every process of this machine shares and that nobody can set.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uptime {
    pub(super) millis: u64,
}

impl Uptime {
    pub fn now() -> Self {
        let time = clock_gettime(CLOCK).expect("every supported system has this clock");
        Self { millis: Duration::from(time).as_millis() as u64 }
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { millis: self.millis.saturating_add(duration.as_millis() as u64) }
    }
}

impl Sub<Duration> for Uptime {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self { millis: self.millis.saturating_sub(duration.as_millis() as u64) }
    }
}
