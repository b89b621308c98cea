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
    /// The latest, and the latest that was another's.
    last_light: Mutex<[Option<LightWork<Caller>>; 2]>,
}

struct LightWork<Caller> {
    at: Instant,
    by: Option<Caller>,
}

/// The lane is taken until this is dropped.
pub struct Turn<'a> {
    rested_at: MutexGuard<'a, Instant>,
    began: Instant,
    _place: OwnedMutexGuard<()>,
}

impl<Caller: Ord + Clone> SlowLane<Caller> {
    pub fn note_light_work(&self) {
        self.note(None);
    }

    /// The caller's own heavy work doesn't rest for this. An import would otherwise rest for each of its lookups.
    pub fn note_light_work_of(&self, caller: Caller) {
        self.note(Some(caller));
    }

    fn note(&self, caller: Option<Caller>) {
        let [latest, other] = &mut *self.last_light.lock();
        if let Some(earlier) = latest.take().filter(|work| work.by != caller) {
            *other = Some(earlier);
        }
        *latest = Some(LightWork { at: Instant::now(), by: caller });
    }

    pub async fn enter(&self, caller: Caller) -> Turn<'_> {
        let place = self.line_of(caller.clone()).lock_owned().await;
        let rested_at = self.rested_at.lock().await;
        let matters = |work: &LightWork<_>| work.at.elapsed() < MAX_REST && work.by.as_ref() != Some(&caller);
        if self.last_light.lock().iter().flatten().any(matters) {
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn heavy_work_rests_only_for_the_light_work_of_others() {
        for (light, rests) in [(["importer", "importer"], false), (["other", "importer"], true)] {
            let lane = SlowLane { rested_at: Turnstile::new(Instant::now() + 1000 * MAX_REST), ..SlowLane::default() };
            light.into_iter().for_each(|caller| lane.note_light_work_of(caller));
            assert_eq!(lane.enter("importer").now_or_never().is_none(), rests);
        }
    }
}
