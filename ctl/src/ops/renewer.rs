//! The holder's own account of how long its lease is certain to last.

use std::time::Duration;

use harness_proto::api::{Keep, Kept};
use harness_proto::{Code, Error, EventKind, Fence, Span};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::client::{Client, is_transient};
use crate::ops::acquire::Granted;
use crate::process::Moment;

const MAX_MARGIN: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(50);
/// Longer than the daemon ever holds a `keep` open.
const KEEP_TIMEOUT: Span = Span::seconds(45);

/// Keeps a lease renewed for as long as it lives.
pub struct Tenure {
    fence: Fence,
    news: watch::Receiver<(Deadline, Option<Error>)>,
    keeper: JoinHandle<()>,
}

/// Both come before the lease can expire.
#[derive(Clone, Copy)]
pub struct Deadline {
    stop: Moment,
    pub kill: Moment,
}

pub enum Standing {
    Held,
    /// Its holder gave a verdict.
    Ended(Error),
    Lost(Error),
}

impl Deadline {
    /// `asked` is from before the granting or renewing request was first sent.
    fn after(asked: Moment, ttl: Span) -> Self {
        let margin = (ttl.duration() / 5).min(MAX_MARGIN);
        Self { stop: asked + (ttl.duration() - margin), kill: asked + (ttl.duration() - margin / 2) }
    }
}

impl Tenure {
    pub fn keep(client: Client, granted: &Granted) -> Self {
        let (fence, client) = (granted.lease.fence, client.within(KEEP_TIMEOUT));
        let (sender, news) = watch::channel((Deadline::after(granted.asked, granted.lease.ttl_ms), None));
        let mut counted_on = granted.lease.ttl_ms;
        let keeper = tokio::spawn(async move {
            loop {
                let called = Moment::now();
                match client.read(&Keep { fence, ttl_ms: Some(counted_on) }).await {
                    Ok(Kept { waited_ms, ttl_ms }) => {
                        counted_on = ttl_ms;
                        sender.send_replace((Deadline::after(called + waited_ms.duration(), ttl_ms), None));
                    }
                    Err(error) if is_transient(&error) || error.code == Code::StorageFailed => {
                        tokio::time::sleep(RETRY).await
                    }
                    Err(refusal) => return sender.send_modify(|(_, end)| *end = Some(refusal)),
                }
            }
        });
        Self { fence, news, keeper }
    }

    pub fn look(&mut self) -> (Deadline, Standing) {
        let (deadline, end) = self.news.borrow().clone();
        let lost = |why: String| {
            Standing::Lost(
                Code::StaleFence.error(why, "Claim the work again.").with(|details| details.fence = Some(self.fence)),
            )
        };
        let standing = match end {
            Some(end) if Self::ended_by_holder(&end) => Standing::Ended(end),
            Some(end) if end.code == Code::StaleFence => Standing::Lost(end),
            Some(end) => lost(format!("fence {} can't be renewed: {end}", self.fence)),
            None if Moment::now() >= deadline.stop => {
                lost(format!("fence {} was not renewed in time, and may have expired", self.fence))
            }
            None => Standing::Held,
        };
        (deadline, standing)
    }

    pub fn ended_by_holder(error: &Error) -> bool {
        matches!(error.details.ended, Some(EventKind::Done | EventKind::Failed))
    }
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}
