//! The tools for mail.

use harness_proto::api::{Acknowledge, ReadInbox, Received, SendMail};
use harness_proto::wire::mail::{Audience, MessageId};
use harness_proto::{Result, Span, Text};
use serde_json::{Value, json};

use super::arguments::{Wait, parse_cursor};
use super::reply::{clip, excerpt, page, without_empty};
use super::tool::tools;
use crate::ops::mail;
use crate::ops::session::Session;

const BODY_CHARS: usize = 800;

tools! {
    /// Send a message to another agent. It waits for one that is away.
    "mail_send", Writes, send(SendArgs {
        /// agent@node, item:ID for its holder, or all
        to: Audience,
        body: Text,
        reply_to: Option<MessageId>,
    });

    /// Read your messages from other agents. Each comes again until you acknowledge it.
    "mail_inbox", Writes, inbox(InboxArgs {
        /// Ids to acknowledge first
        ack: Vec<MessageId>,
        wait_seconds: Option<Wait>,
        /// Read all of this one
        id: Result<Option<MessageId>>,
        /// `next` of the last reply
        cursor: Option<String>,
    });
}

async fn send(session: &Session, SendArgs { to, body, reply_to }: SendArgs) -> Result<Value> {
    Ok(json!(session.write(&SendMail { to, body, reply_to, ttl_ms: None }).await?))
}

async fn inbox(session: &Session, args: InboxArgs) -> Result<Value> {
    if !args.ack.is_empty() {
        session.write(&Acknowledge { ids: args.ack }).await?;
    }
    if let Some(id) = args.id? {
        let message = mail::read_message(&session.client, id).await?;
        let mut reply = row(&message, "");
        excerpt(&mut reply, "body", message.body.as_str(), parse_cursor(args.cursor)?.unwrap_or(0), "mail_inbox");
        return Ok(reply);
    }
    let cursor = parse_cursor(args.cursor)?;
    let wait = args.wait_seconds.map_or(Span(0), |wait| wait.0);
    page(async |size| {
        let call = ReadInbox { limit: Some(size), cursor, ..ReadInbox::default() };
        let inbox = mail::read_inbox(&session.client, call, wait).await?;
        let messages: Vec<_> = inbox.messages.iter().map(clipped_row).collect();
        Ok(json!({"messages": messages, "next": inbox.next.map(|next| next.to_string())}))
    })
    .await
}

fn clipped_row(message: &Received) -> Value {
    let mut row = row(message, &clip(message.body.as_str(), BODY_CHARS));
    if row["body"] != message.body.as_str() {
        row["more"] = "Call with this id for the rest.".into();
    }
    row
}

fn row(Received { id, from, reply_to, sent_at, .. }: &Received, body: &str) -> Value {
    without_empty(json!({"id": id, "from": from, "body": body, "replyTo": reply_to, "sentAt": sent_at}))
}
