//! Heavy work takes turns, and while there is light work it rests after each, so that light work seldom waits for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Mutex as Turnstile, MutexGuard, OwnedMutexGuard};
use tokio::time::{Instant, sleep_until};

/// This leaves heavy work a tenth of the time.
const REST_FOR_EACH_UNIT_OF_WORK: u32 = 9;
const MAX_REST: Duration = Duration::from_millis(200);

pub struct SlowLane<Caller> {
    /// Each caller has only one place in the line, so that one with many requests doesn't keep the others waiting.
    callers: Mutex<BTreeMap<Caller, Weak<Turnstile<()>>>>,
    rested_at: Turnstile<Instant>,
    last_light: Mutex<Option<Instant>>,
}

/// The lane is taken until this is dropped.
pub struct Turn<'a> {
    rested_at: MutexGuard<'a, Instant>,
    began: Instant,
    _place: OwnedMutexGuard<()>,
}

impl<Caller: Ord> SlowLane<Caller> {
    pub fn note_light_work(&self) {
        *self.last_light.lock() = Some(Instant::now());
    }

    pub async fn enter(&self, caller: Caller) -> Turn<'_> {
        let place = self.line_of(caller).lock_owned().await;
        let rested_at = self.rested_at.lock().await;
        if self.last_light.lock().is_some_and(|seen| seen.elapsed() < MAX_REST) {
            sleep_until(*rested_at).await;
        }
        Turn { rested_at, began: Instant::now(), _place: place }
    }

    fn line_of(&self, caller: Caller) -> Arc<Turnstile<()>> {
        let mut callers = self.callers.lock();
        callers.retain(|_, line| line.strong_count() > 0);
        let line = callers.get(&caller).and_then(Weak::upgrade).unwrap_or_default();
        callers.insert(caller, Arc::downgrade(&line));
        line
    }
}

impl<Caller> Default for SlowLane<Caller> {
    fn default() -> Self {
        Self { callers: Mutex::default(), rested_at: Turnstile::new(Instant::now()), last_light: Mutex::default() }
    }
}

impl Turn<'_> {
    /// For one slice of a longer search, which others need too and which is short enough as it is.
    pub fn end_without_rest(mut self) {
        self.began = Instant::now();
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.rested_at = Instant::now() + (self.began.elapsed() * REST_FOR_EACH_UNIT_OF_WORK).min(MAX_REST);
    }
}
