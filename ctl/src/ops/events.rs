//! Following the board's events.

use harness_proto::api::ListEvents;
use harness_proto::board::event::Event;
use harness_proto::{Code, Result};

use crate::client::{Client, is_transient, retry_until};

/// The cursor of the newest event. Take it before looking at the board, so that no change in between is missed.
pub async fn latest_cursor(client: &Client) -> Result<u64> {
    Ok(client.read(&ListEvents { cursor: None }).await?.cursor)
}

/// Returns once an event after `cursor` is `wanted`, or may have been among those that are no longer kept.
pub async fn wait_for(client: &Client, mut cursor: u64, wanted: &dyn Fn(&Event) -> bool) -> Result<()> {
    loop {
        match client.read(&ListEvents { cursor: Some(cursor) }).await {
            Ok(page) if !page.events.iter().any(wanted) => cursor = page.cursor,
            Err(error) if error.code != Code::CursorExpired => return Err(error),
            _ => return Ok(()),
        }
    }
}

/// Passes each event after `cursor`, or from now on, to `each` until that returns false.
pub async fn follow(client: &Client, cursor: Option<u64>, each: &mut dyn FnMut(&Event) -> Result<bool>) -> Result<()> {
    // This first call fails if there is no daemon. Later ones wait for it to return.
    let mut cursor = cursor.unwrap_or(latest_cursor(client).await?);
    loop {
        let call = ListEvents { cursor: Some(cursor) };
        let page = retry_until(None, is_transient, || client.read(&call)).await?;
        for event in &page.events {
            if !each(event)? {
                return Ok(());
            }
        }
        cursor = page.cursor;
    }
}
