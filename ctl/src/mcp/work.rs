use harness_proto::api::{ListItems, ListLeases, ShowItem};
use harness_proto::board::work::{AddItem, AddNote, Item};
use harness_proto::{Error, Name, Result};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::leases;
use super::reply::{clip, excerpt, lean, page};
use crate::cli::work::{briefing, required_checks};
use crate::ops::session::Session;

const TITLE_CHARS: usize = 160;

pub async fn find(session: &Session, arguments: &Arguments) -> Result<Value> {
    if let Some(id) = arguments.optional("id")? {
        let shown = session.client.read(&ShowItem { id }).await?;
        let Item { after, paths, needs, requires, .. } = &shown.detail.item;
        let mut reply = row(&shown.detail.item);
        (reply["after"], reply["paths"], reply["needs"]) = (json!(after), json!(paths), json!(needs));
        (reply["requires"], reply["stale"]) = (json!(requires), shown.stale.into());
        let start = arguments.optional("cursor")?.unwrap_or(0);
        excerpt(&mut reply, "briefing", &briefing(&shown.detail).unstyled(), start, "work_find");
        return Ok(lean(reply));
    }
    if arguments.flag("mine") {
        let own = session.client.read(&ListLeases { mine: true, cursor: arguments.optional("cursor")? }).await?;
        return page(async |size| {
            let shown = &own.leases[..size.min(own.leases.len())];
            let next = shown.last().filter(|_| own.leases.len() > size).map(|last| last.fence.to_string());
            let leases: Vec<_> = shown.iter().map(leases::summary).collect();
            Ok(json!({"agent": session.client.agent, "leases": leases, "stale": own.stale, "next": next}))
        })
        .await;
    }
    let (state, label, cursor) = (arguments.optional("state")?, arguments.optional("label")?, arguments.text("cursor"));
    let query = ListItems { state, label, cursor, ..ListItems::default() };
    page(async |size| {
        let mut listed = session.client.read(&ListItems { limit: Some(size), ..query.clone() }).await?;
        while listed.items.is_empty() && listed.next.is_some() {
            listed = session.client.read(&ListItems { limit: Some(size), cursor: listed.next, ..query.clone() }).await?;
        }
        Ok(json!({"items": listed.items.iter().map(row).collect::<Value>(), "stale": listed.stale, "next": listed.next}))
    })
    .await
}

pub async fn add(session: &Session, arguments: &Arguments) -> Result<Value> {
    let hold = session.hold_here(&arguments.texts("paths"), &[])?;
    let add = AddItem {
        id: arguments.optional("id")?,
        title: arguments.required("title")?,
        body: arguments.optional("body")?,
        priority: arguments.optional("priority")?.unwrap_or_default(),
        labels: arguments.several("labels")?,
        after: arguments.several("after")?,
        repo: hold.repo,
        paths: hold.paths,
        needs: arguments.several("needs")?,
        checks: required_checks(session, &arguments.several::<Name, Vec<_>>("require")?)?,
        max_attempts: None,
    };
    Ok(row(&*session.write(&add).await?))
}

pub async fn note(session: &Session, arguments: &Arguments) -> Result<Value> {
    let id = match arguments.optional("id")? {
        Some(id) => Some(id),
        None => leases::of_only_item(session).await?.and_then(|lease| lease.item),
    };
    let id = id.ok_or_else(|| Error::invalid("which item?", "Give `id`."))?;
    Ok(json!({"noted": session.write(&AddNote { id, text: arguments.required("text")? }).await?.id}))
}

fn row(item: &Item) -> Value {
    let Item { id, state, priority, labels, holder, blocked_by, .. } = item;
    let title = clip(item.title.as_str(), TITLE_CHARS);
    lean(
        json!({"id": id, "title": title, "state": state, "priority": priority, "labels": labels, "holder": holder, "blockedBy": blocked_by}),
    )
}
