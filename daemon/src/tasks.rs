//! Background work that has an owner.

use std::time::SystemTime;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use harness_proto::{Error, Result, Timestamp};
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

/// Runs slow synchronous work away from the threads that serve Raft.
pub async fn blocking<R: Send + 'static>(work: impl FnOnce() -> Result<R> + Send + 'static) -> Result<R> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// Runs `work` to its end even if the caller goes away, for steps that must not be left half done.
pub async fn to_the_end<R: Send + 'static>(work: impl Future<Output = Result<R>> + Send + 'static) -> Result<R> {
    tokio::spawn(work).await.map_err(Error::internal)?
}

/// Gives up on `work` as soon as `refusal` has an error, and doesn't start it if it has one already.
pub async fn unless<R>(refusal: impl Future<Output = Error>, work: impl Future<Output = Result<R>>) -> Result<R> {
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

pub fn wall_clock() -> Timestamp {
    SystemTime::now().into()
}
