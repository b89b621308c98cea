//! A limit on how many times something happens in a minute.

use std::time::Duration;

use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Quota {
    since: Option<Instant>,
    used: u32,
}

impl Quota {
    /// Uses one of this minute's `limit`, if any is left.
    pub fn take(&mut self, limit: u32) -> bool {
        if self.since.is_none_or(|since| since.elapsed() >= WINDOW) {
            *self = Self { since: Some(Instant::now()), used: 0 };
        }
        self.used = self.used.saturating_add(1);
        self.used <= limit
    }
}
