use harness_proto::api::{Acknowledge, ReadInbox, Received, SendMail};
use harness_proto::wire::mail::MessageId;
use harness_proto::{Error, Result};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::reply::{clip, excerpt, lean, page};
use crate::cli::mail::await_mail;
use crate::ops::session::Session;

const BODY_CHARS: usize = 800;

pub async fn send(session: &Session, arguments: &Arguments) -> Result<Value> {
    let (to, body, reply_to) = (arguments.required("to")?, arguments.required("body")?, arguments.optional("replyTo")?);
    Ok(json!(session.write(&SendMail { to, body, reply_to, ttl_ms: None }).await?))
}

pub async fn inbox(session: &Session, arguments: &Arguments) -> Result<Value> {
    let (ids, wait): (Vec<MessageId>, _) = (arguments.several("ack")?, arguments.wait()?);
    if !ids.is_empty() {
        session.write(&Acknowledge { ids }).await?;
    }
    if let id @ Some(_) = arguments.optional("id")? {
        let found = session.client.read(&ReadInbox { id, ..ReadInbox::default() }).await?.messages.pop();
        let message = found.ok_or_else(|| Error::internal("the daemon gave no message"))?;
        let mut reply = row(&message, "");
        excerpt(&mut reply, "body", message.body.as_str(), arguments.optional("cursor")?.unwrap_or(0), "mail_inbox");
        return Ok(reply);
    }
    let cursor = arguments.optional("cursor")?;
    page(async |size| {
        let inbox = await_mail(&session.client, ReadInbox { limit: Some(size), cursor, ..ReadInbox::default() }, wait).await?;
        let brief = |message: &Received| {
            let mut row = row(message, &clip(message.body.as_str(), BODY_CHARS));
            if row["body"] != message.body.as_str() {
                row["more"] = "Call with this id for the rest.".into();
            }
            row
        };
        Ok(json!({"messages": inbox.messages.iter().map(brief).collect::<Value>(), "next": inbox.next.map(|next| next.to_string())}))
    })
    .await
}

fn row(Received { id, from, reply_to, sent_at, .. }: &Received, body: &str) -> Value {
    lean(json!({"id": id, "from": from, "body": body, "replyTo": reply_to, "sentAt": sent_at}))
}
