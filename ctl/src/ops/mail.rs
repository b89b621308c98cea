//! Reading and waiting for mail.

use harness_proto::api::{Inbox, ReadInbox, Received};
use harness_proto::wire::mail::MessageId;
use harness_proto::{Error, Result, Span};
use tokio::time::{Instant, sleep_until};

use crate::client::{Client, is_transient, retry_until};

/// How long one request waits for mail.
const LONG_POLL: Span = Span::seconds(30);

/// The first page that has a message, or an empty one once `wait` is over. It waits out a restart of the daemon.
pub async fn read_inbox(client: &Client, call: ReadInbox, wait: Span) -> Result<Inbox> {
    let deadline = Instant::now() + wait.duration();
    let mut inbox = client.read(&call).await?;
    let call = ReadInbox { wait: true, ..call };
    let poll =
        || async { client.within(Span::from(deadline - Instant::now()).clamp(Span(10), LONG_POLL)).read(&call).await };
    while inbox.messages.is_empty() && Instant::now() < deadline {
        match retry_until(Some(deadline), is_transient, poll).await {
            // A wait that runs out while the daemon is away ends like any other, with no message.
            Err(error) if is_transient(&error) && Instant::now() < deadline => sleep_until(deadline).await,
            answer => inbox = answer?,
        }
    }
    Ok(inbox)
}

pub async fn read_message(client: &Client, id: MessageId) -> Result<Received> {
    let found = client.read(&ReadInbox { id: Some(id), ..ReadInbox::default() }).await?.messages.pop();
    found.ok_or_else(|| Error::internal("the daemon gave no message"))
}
