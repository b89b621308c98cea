//! Background work that has an owner.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use harness_proto::{Error, Result};
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Tasks that are stopped together, and waited for.
#[derive(Clone, Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stop: CancellationToken,
}

impl Tasks {
    /// Runs `work` until it ends or [`Self::stop`] drops it.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tracker.spawn(self.stop.clone().run_until_cancelled_owned(work));
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// One task for each key of a set that changes. They are all aborted when this is dropped.
pub struct KeyedTasks<K> {
    tasks: JoinSet<()>,
    running: BTreeMap<K, AbortHandle>,
}

impl<K: Ord> KeyedTasks<K> {
    pub fn new() -> Self {
        Self { tasks: JoinSet::new(), running: BTreeMap::new() }
    }

    /// Aborts the tasks whose keys are not `wanted`, and starts one for each key that is new.
    pub fn reconcile<V, F>(&mut self, wanted: impl Iterator<Item = (K, V)>, start: impl Fn(V) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let wanted: BTreeMap<_, _> = wanted.collect();
        for (_, task) in self.running.extract_if(.., |key, _| !wanted.contains_key(key)) {
            task.abort();
        }
        for (key, value) in wanted {
            self.running.entry(key).or_insert_with(|| self.tasks.spawn(start(value)));
        }
        while self.tasks.try_join_next().is_some() {}
    }
}

/// Runs slow synchronous work away from the threads that serve Raft.
pub async fn blocking<R: Send + 'static>(work: impl FnOnce() -> Result<R> + Send + 'static) -> Result<R> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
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
