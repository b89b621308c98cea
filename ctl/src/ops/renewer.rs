//! Keeps a lease renewed, and tracks how long it is certain to last.

use std::time::Duration;

use harness_proto::api::{Keep, Kept};
use harness_proto::{Code, Error, Fence, Span};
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
    latest: watch::Receiver<Renewal>,
    task: JoinHandle<()>,
}

#[derive(Clone)]
struct Renewal {
    deadline: Deadline,
    /// When the holder gave its verdict, if it has.
    concluded: Option<Uptime>,
    /// What ended the renewals.
    refusal: Option<Error>,
}

impl LeaseRenewer {
    pub fn start(client: &Client, granted: &Granted) -> Self {
        let fence = granted.lease.fence;
        let client = client.within(KEEP_TIMEOUT);
        let mut ttl = granted.lease.ttl_ms;
        let (sender, latest) =
            watch::channel(Renewal { deadline: deadline(granted.asked, ttl), concluded: None, refusal: None });
        let task = tokio::spawn(async move {
            loop {
                let keep = || async {
                    let asked = Uptime::now();
                    Ok((asked, client.read(&Keep { fence, ttl_ms: Some(ttl) }).await?))
                };
                match retry_until(None, is_outage, keep).await {
                    Ok((asked, Kept { waited_ms, ttl_ms, verdict_age_ms })) => {
                        ttl = ttl_ms;
                        let deadline = deadline(asked + waited_ms.duration(), ttl);
                        let concluded = verdict_age_ms.map(|age| Uptime::now() - age.duration());
                        sender.send_replace(Renewal { deadline, concluded, refusal: None });
                    }
                    Err(refusal) => return sender.send_modify(|latest| latest.refusal = Some(refusal)),
                }
            }
        });
        Self { fence, latest, task }
    }

    pub fn state(&self) -> (Deadline, LeaseState) {
        let Renewal { deadline, concluded, refusal } = self.latest.borrow().clone();
        let lost = |why: String| {
            LeaseState::Lost(
                Code::StaleFence.error(why, "Claim the work again.").with(|details| details.fence = Some(self.fence)),
            )
        };
        let state = match refusal {
            Some(end) if end.code == Code::StaleFence => LeaseState::Lost(end),
            Some(end) => lost(format!("fence {} can't be renewed: {end}", self.fence)),
            None if Uptime::now() >= deadline.stop => {
                lost(format!("fence {} was not renewed in time, and may have expired", self.fence))
            }
            None => concluded.map_or(LeaseState::Held, LeaseState::Concluded),
        };
        (deadline, state)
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
