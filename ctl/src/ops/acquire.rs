//! Getting a lease, and waiting in line for one.

use harness_proto::api::{AwaitTurn, Turn};
use harness_proto::board::lease::{Acquire, Acquired, Lease, LeaseRef, Renew, Withdraw};
use harness_proto::{Code, Error, Result, Span, WaiterId};
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::{Client, is_transient, new_request_id};
use crate::ops::session::Session;
use crate::output::{Report, dim};
use crate::process::Moment;

/// A lease, and the moment from which its TTL can safely be counted.
pub struct Granted {
    pub lease: Box<Lease>,
    pub asked: Moment,
}

pub async fn acquire(session: &Session, ask: Acquire, wait: Option<Span>) -> Result<Granted> {
    let wait = wait.unwrap_or_default();
    let ask = Acquire { wait: wait > Span(0), worktree: session.worktree(), ..ask };
    let deadline = Instant::now() + wait.duration();
    let mut asked = Moment::now();
    let mut answer = session.write(&ask).await?;
    let granted = loop {
        let (waiter, behind) = match answer {
            Acquired::Granted(lease) => break Granted { lease, asked },
            Acquired::Queued { waiter, behind } => (waiter, behind),
        };
        if !session.output.json {
            session.output.aside(&Report::line([dim(format_args!("waiting: {behind}"))]));
        }
        let turn = timeout_at(deadline, await_offer(&session.client, waiter)).await.unwrap_or(Ok(None))?;
        if let Some(granted) = turn.map(|fence| renew(&session.client, LeaseRef::Fence(fence))) {
            match granted.await {
                Err(lapsed) if lapsed.code == Code::StaleFence => {}
                confirmed => break confirmed?,
            }
        }
        if Instant::now() >= deadline {
            // If this fails, the place lapses by itself.
            let _ = session.client.within(Span::seconds(1)).write(&Withdraw { waiter }, &new_request_id()).await;
            return Err(timed_out(wait, &behind));
        }
        // The place was lost, to a sleep or an outage. Join the back of the line.
        asked = Moment::now();
        answer = session.client.insist(&ask).await?;
    };
    for warning in &granted.lease.warnings {
        session.output.warn(warning);
    }
    Ok(granted)
}

/// Only a renewal tells a holder how long a lease has left.
pub async fn renew(client: &Client, lease: LeaseRef) -> Result<Granted> {
    let asked = Moment::now();
    Ok(Granted { lease: client.insist(&Renew { lease, ttl_ms: None }).await?, asked })
}

/// `None` if the place in the queue was lost.
async fn await_offer(client: &Client, waiter: WaiterId) -> Result<Option<harness_proto::Fence>> {
    loop {
        match client.within(Span::seconds(10)).read(&AwaitTurn { waiter }).await {
            Ok(Turn::Waiting) => {}
            Ok(Turn::Offered(fence)) => return Ok(Some(fence)),
            Ok(Turn::Lapsed) => return Ok(None),
            Err(error) if is_transient(&error) => sleep(Span(100).duration()).await,
            Err(refusal) => return Err(refusal),
        }
    }
}

fn timed_out(wait: Span, behind: &Error) -> Error {
    Code::WaitTimeout
        .error(
            format!("gave up after waiting {wait}; at first, {behind}"),
            "Wait longer, or see `harnessctl leases` for who is in the way.",
        )
        .with(|details| *details = behind.details.clone())
}
