//! The one retry loop.

use std::time::Duration;

use harness_proto::{Code, Error, Result};
use tokio::time::{Instant, sleep};

/// The pause starts short, for a lease with a short TTL, and grows during a long outage.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_millis(200);

/// Whether the same call may succeed in a moment.
pub fn is_transient(error: &Error) -> bool {
    matches!(error.code, Code::NoDaemon | Code::NoQuorum | Code::OutcomeUnknown | Code::Overloaded)
}

/// Repeats `attempt` while it fails with an error that `should_retry` accepts. With no deadline it never gives up.
///
/// If any attempt had an unknown outcome, giving up returns that error, since its write may have taken effect.
pub async fn retry_until<T, F: Future<Output = Result<T>>>(
    deadline: Option<Instant>,
    should_retry: fn(&Error) -> bool,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut unknown_outcome = None;
    let mut first_failure = None;
    loop {
        let error = match attempt().await {
            Err(error) if should_retry(&error) => error,
            answer => return answer,
        };
        let pause = (first_failure.get_or_insert_with(Instant::now).elapsed() / 50).clamp(MIN_PAUSE, MAX_PAUSE);
        if deadline.is_some_and(|deadline| Instant::now() + pause >= deadline) {
            return Err(unknown_outcome.unwrap_or(error));
        }
        unknown_outcome = unknown_outcome.or((error.code == Code::OutcomeUnknown).then_some(error));
        sleep(pause).await;
    }
}
