//! Keeps a lease renewed, and tracks how long it is certain to last.

use std::time::Duration;

use harness_proto::api::{Keep, Kept};
use harness_proto::{Code, Error, EventKind, Fence, Span};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::client::{Client, retry_until};
use crate::ops::hand_in::is_outage;
use crate::ops::leases::Granted;
use crate::process::{Deadline, LeaseState, Uptime};

const MAX_MARGIN: Duration = Duration::from_secs(5);
/// Longer than the daemon ever holds a `keep` open.
const KEEP_TIMEOUT: Span = Span::seconds(45);

/// Renews a lease until it is dropped.
pub struct LeaseRenewer {
    fence: Fence,
    /// The current deadline, and the refusal that ended the renewals, if there was one.
    latest: watch::Receiver<(Deadline, Option<Error>)>,
    task: JoinHandle<()>,
}

impl LeaseRenewer {
    pub fn start(client: &Client, granted: &Granted) -> Self {
        let fence = granted.lease.fence;
        let client = client.within(KEEP_TIMEOUT);
        let mut ttl = granted.lease.ttl_ms;
        let (sender, latest) = watch::channel((deadline(granted.asked, ttl), None));
        let task = tokio::spawn(async move {
            loop {
                let keep = || async {
                    let asked = Uptime::now();
                    Ok((asked, client.read(&Keep { fence, ttl_ms: Some(ttl) }).await?))
                };
                match retry_until(None, is_outage, keep).await {
                    Ok((asked, Kept { waited_ms, ttl_ms })) => {
                        ttl = ttl_ms;
                        sender.send_replace((deadline(asked + waited_ms.duration(), ttl), None));
                    }
                    Err(refusal) => return sender.send_modify(|(_, end)| *end = Some(refusal)),
                }
            }
        });
        Self { fence, latest, task }
    }

    pub fn state(&self) -> (Deadline, LeaseState) {
        let (deadline, end) = self.latest.borrow().clone();
        let lost = |why: String| {
            LeaseState::Lost(
                Code::StaleFence.error(why, "Claim the work again.").with(|details| details.fence = Some(self.fence)),
            )
        };
        let state = match end {
            Some(end) if Self::ended_by_holder(&end) => LeaseState::Ended(end),
            Some(end) if end.code == Code::StaleFence => LeaseState::Lost(end),
            Some(end) => lost(format!("fence {} can't be renewed: {end}", self.fence)),
            None if Uptime::now() >= deadline.stop => {
                lost(format!("fence {} was not renewed in time, and may have expired", self.fence))
            }
            None => LeaseState::Held,
        };
        (deadline, state)
    }

    fn ended_by_holder(error: &Error) -> bool {
        matches!(error.details.ended, Some(EventKind::Done | EventKind::Failed))
    }
}

impl Drop for LeaseRenewer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// `asked` is from before the granting or renewing request was first sent.
fn deadline(asked: Uptime, ttl: Span) -> Deadline {
    let margin = (ttl.duration() / 5).min(MAX_MARGIN);
    Deadline { stop: asked + (ttl.duration() - margin), kill: asked + (ttl.duration() - margin / 2) }
}
