//! Background work that has an owner, and can't end unnoticed.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use harness_proto::{Code, Error, Result};
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Backoff;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// A restarted task counts as failed until it has run this long.
const PROBATION: Duration = Duration::from_secs(10);

/// Each failure lasts as long as its task holds it.
static FAILURES: Mutex<Vec<Weak<Error>>> = Mutex::new(Vec::new());

/// Tasks that are stopped together, and waited for.
#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
    /// Runs a job until it ends or [`Self::stop`] drops it. Work that should never end takes one of the next two.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    /// Runs `work` on `state` for good, starting it again whenever it ends or panics.
    pub fn supervise<S, F>(&self, name: &'static str, state: &S, work: impl Fn(S) -> F + Send + 'static)
    where
        S: Clone + Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        self.spawn(restart_for_ever(name, state.clone(), work));
    }

    /// For work that can't be started twice. If it ends or panics, [`failed_tasks`] lists it from then on.
    pub fn watch(&self, name: &'static str, work: impl Future<Output = ()> + Send + 'static) {
        self.spawn(async move {
            let _failure = report(name, how_it_ends(work).await, "Restart harnessd.");
            std::future::pending().await
        });
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// One supervised task for each key of a set that changes. They are all aborted when this is dropped.
pub struct KeyedTasks<K> {
    name: &'static str,
    tasks: JoinSet<()>,
    running: BTreeMap<K, AbortHandle>,
}

impl<K: Ord> KeyedTasks<K> {
    pub fn new(name: &'static str) -> Self {
        Self { name, tasks: JoinSet::new(), running: BTreeMap::new() }
    }

    /// Aborts the tasks whose keys are not `wanted`, and starts `work` on the state of each key that is new.
    pub fn reconcile<S, F>(&mut self, wanted: impl Iterator<Item = (K, S)>, work: fn(S) -> F)
    where
        S: Clone + Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let wanted: BTreeMap<_, _> = wanted.collect();
        for (_, task) in self.running.extract_if(.., |key, _| !wanted.contains_key(key)) {
            task.abort();
        }
        for (key, state) in wanted {
            self.running.entry(key).or_insert_with(|| self.tasks.spawn(restart_for_ever(self.name, state, work)));
        }
        while self.tasks.try_join_next().is_some() {}
    }
}

/// The background tasks of this process that are not running as they should.
pub fn failed_tasks() -> Vec<Error> {
    FAILURES.lock().iter().filter_map(Weak::upgrade).map(Arc::unwrap_or_clone).collect()
}

async fn restart_for_ever<S: Clone, F: Future<Output = ()>>(name: &'static str, state: S, work: impl Fn(S) -> F) {
    let mut backoff = Backoff::new(FIRST_PAUSE, MAX_PAUSE);
    let mut failure = None;
    loop {
        let mut running = Box::pin(how_it_ends(work(state.clone())));
        let ending = match timeout(PROBATION, &mut running).await {
            Ok(ending) => ending,
            Err(_) => {
                failure = None;
                backoff.reset();
                running.await
            }
        };
        drop(failure.replace(report(name, ending, "It is being started again.")));
        sleep(backoff.next_pause()).await;
    }
}

async fn how_it_ends(work: impl Future<Output = ()>) -> &'static str {
    AssertUnwindSafe(work).catch_unwind().await.map_or("panicked", |()| "ended")
}

fn report(name: &str, ending: &str, remedy: &str) -> Arc<Error> {
    let message = format!("the background task for {name} {ending}");
    tracing::error!("{message}");
    let failure = Arc::new(Code::Internal.error(message, format!("{remedy} The daemon's log has the cause.")));
    let mut failures = FAILURES.lock();
    failures.retain(|failure| failure.strong_count() > 0);
    failures.push(Arc::downgrade(&failure));
    failure
}

/// Runs `work` to its end even if the caller goes away, for steps that must not be left half done.
pub async fn uncancellable<R: Send + 'static>(work: impl Future<Output = Result<R>> + Send + 'static) -> Result<R> {
    tokio::spawn(work).await.map_err(Error::internal)?
}

/// Gives up on `work` as soon as `refusal` has an error, and doesn't start it if it has one already.
pub async fn fail_early<R>(refusal: impl Future<Output = Error>, work: impl Future<Output = Result<R>>) -> Result<R> {
    tokio::select! {
        biased;
        error = refusal => Err(error),
        result = work => result,
    }
}

/// Runs them all at once, until one succeeds.
pub async fn first_ok<R>(tries: impl IntoIterator<Item = impl Future<Output = Result<R>>>) -> Option<R> {
    let mut tries: FuturesUnordered<_> = tries.into_iter().collect();
    while let Some(result) = tries.next().await {
        if result.is_ok() {
            return result.ok();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_or_ends_is_listed_and_if_possible_started_again() {
        let listed = || failed_tasks().into_iter().map(|failure| failure.to_string()).collect::<Vec<_>>();
        let (starts, mut started) = mpsc::unbounded_channel();
        let crash = |starts: mpsc::UnboundedSender<()>| async move {
            starts.send(()).unwrap();
            panic!("on purpose");
        };
        let tasks = Tasks::default();
        tasks.watch("once", async {});
        tasks.supervise("again", &starts, crash);
        for _ in 0..3 {
            started.recv().await.unwrap();
        }
        assert_eq!(listed(), ["the background task for once ended", "the background task for again panicked"]);
        tasks.stop().await;
        assert!(listed().is_empty());
    }
}
