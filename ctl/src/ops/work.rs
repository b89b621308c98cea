//! Adding, listing, importing and exporting items.

use std::num::NonZeroU32;

use harness_proto::api::{Export, Import, Items, ListItems};
use harness_proto::board::work::{AddItem, Imported, Item, PortableItem, Priority};
use harness_proto::ledger::evidence::Checks;
use harness_proto::{ItemId, Label, Name, Result, Text, Title};

use crate::client::Client;
use crate::ops::backlog;
use crate::ops::session::Session;

/// An item as a user describes it.
pub struct NewItem {
    pub id: Option<ItemId>,
    pub title: Title,
    pub body: Option<Text>,
    pub priority: Option<Priority>,
    pub labels: Vec<Label>,
    pub after: Vec<ItemId>,
    /// Relative to the current folder.
    pub paths: Vec<String>,
    pub needs: Vec<Label>,
    /// Profiles of the project file. The item keeps their commands as they are now.
    pub require: Vec<Name>,
    pub max_attempts: Option<NonZeroU32>,
    /// Agents in any repository may claim it, and not only those in this one.
    pub any_repo: bool,
}

pub async fn add(session: &Session, item: NewItem) -> Result<Box<Item>> {
    let hold = if item.any_repo { session.hold(&[], &[])? } else { session.hold_in_repo(&item.paths, &[])? };
    let checks = match &item.require[..] {
        [] => Checks::new(),
        names => session.require_repo("a required check")?.project.checks(names)?,
    };
    let call = AddItem {
        id: item.id,
        title: item.title,
        body: item.body,
        priority: item.priority.unwrap_or_default(),
        labels: item.labels.into_iter().collect(),
        after: item.after.into_iter().collect(),
        repo: hold.repo,
        paths: hold.paths,
        needs: item.needs.into_iter().collect(),
        checks,
        max_attempts: item.max_attempts,
    };
    session.write(&call).await
}

/// Reads pages, which may be short or empty, until there are `least` items or no more. It returns at most `most`.
pub async fn list(client: &Client, query: &ListItems, least: usize, most: usize) -> Result<Items> {
    let mut all = Items { next: query.cursor.clone(), ..Items::default() };
    loop {
        let page =
            client.read(&ListItems { limit: Some(most - all.items.len()), cursor: all.next, ..query.clone() }).await?;
        all.items.extend(page.items);
        all.stale |= page.stale;
        all.next = page.next;
        if all.next.is_none() || all.items.len() >= least {
            return Ok(all);
        }
    }
}

/// Adds the items of a backlog. One that names no repository gets this one, unless `any_repo` is set.
pub async fn import(session: &Session, text: &str, any_repo: bool) -> Result<Imported> {
    let mut items = backlog::parse(text, session.repo.as_ref())?;
    if !any_repo && items.iter().any(|(_, item)| item.repo.is_none()) {
        let here = session.repo_id()?;
        for (_, item) in items.iter_mut().filter(|(_, item)| item.repo.is_none()) {
            item.repo.clone_from(&here);
        }
    }
    session.client.call_without_timeout(&Import { items }).await
}

/// Passes every item to `each` until that returns false. Returns whether a whole export may be out of date.
pub async fn export(client: &Client, each: fn(&PortableItem) -> Result<bool>) -> Result<bool> {
    let mut cursor = None;
    let mut stale = false;
    loop {
        let page = client.read(&Export { cursor, newest_first: false }).await?;
        for item in &page.items {
            if !each(item)? {
                return Ok(false);
            }
        }
        stale |= page.stale;
        cursor = page.next;
        if cursor.is_none() {
            return Ok(stale);
        }
    }
}
