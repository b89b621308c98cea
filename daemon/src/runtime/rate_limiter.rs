//! A limit on a rate, which makes a caller that is over it wait its turn.

use std::time::Duration;

use harness_proto::{Code, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// A caller that would wait longer is refused.
const MAX_WAIT: Duration = Duration::from_secs(2);

pub struct RateLimiter {
    per_unit: Duration,
    /// How far ahead of its rate a caller that has been quiet may run.
    burst: Duration,
    /// When all that has been taken will have been earned.
    paid_at: Mutex<Instant>,
}

impl RateLimiter {
    pub fn new(per_unit: Duration, burst_units: u32) -> Self {
        Self { per_unit, burst: per_unit * burst_units, paid_at: Mutex::new(Instant::now()) }
    }

    pub fn per_second(units: u32) -> Self {
        Self::new(Duration::from_secs(1) / units, units)
    }

    pub async fn acquire(&self, units: u32) -> Result<()> {
        let over = || {
            Code::Overloaded.error("too many requests, or too large, in too short a time", "Slow down, and try again.")
        };
        match self.reserve(units, MAX_WAIT).ok_or_else(over)? {
            Duration::ZERO => {}
            wait => sleep(wait).await,
        }
        Ok(())
    }

    /// Takes one only if that needs no wait.
    pub fn try_acquire(&self) -> bool {
        self.reserve(1, Duration::ZERO).is_some()
    }

    pub fn refund(&self, units: u32) {
        let mut paid_at = self.paid_at.lock();
        *paid_at = paid_at.checked_sub(self.per_unit * units).unwrap_or(*paid_at);
    }

    fn reserve(&self, units: u32, longest: Duration) -> Option<Duration> {
        let (mut paid_at, now) = (self.paid_at.lock(), Instant::now());
        let next = (*paid_at).max(now) + self.per_unit * units;
        Some(next.saturating_duration_since(now + self.burst))
            .filter(|wait| *wait <= longest)
            .inspect(|_| *paid_at = next)
    }
}
