//! Slow synchronous work, kept away from the threads that serve Raft.
//!
//! A runtime of one thread is a simulation's. It does the work in place, since another thread would make its order of
//! events depend on the machine.

use harness_proto::{Error, Result};
use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work` on a thread that may block.
pub async fn blocking<R: Send + 'static>(work: impl FnOnce() -> Result<R> + Send + 'static) -> Result<R> {
    if has_threads() { tokio::task::spawn_blocking(work).await.map_err(Error::internal)? } else { work() }
}

/// Runs `work` on this thread, and moves its other tasks to another meanwhile.
pub fn block_in_place<R>(work: impl FnOnce() -> R) -> R {
    if has_threads() { tokio::task::block_in_place(work) } else { work() }
}

fn has_threads() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread
}
