//! Adding, listing, importing and exporting items.

use std::num::NonZeroU32;

use clap::Args;
use harness_proto::api::{Export, Import, Items, ListItems};
use harness_proto::board::lease::Hold;
use harness_proto::board::work::{AddItem, Imported, Item, PortableItem, Priority};
use harness_proto::ledger::evidence::Checks;
use harness_proto::{ItemId, Label, Name, Result, Text, Title};

use crate::client::Client;
use crate::ops::backlog;
use crate::ops::session::Session;

// An item as a user describes it.
#[derive(Args)]
pub struct NewItem {
    pub title: Title,
    /// [default: w-1, w-2, ...]
    #[arg(long)]
    pub id: Option<ItemId>,
    #[command(flatten)]
    pub details: Details,
    /// A profile of .harness/project.toml that must pass, as it is defined now, before it is done; repeat for several
    #[arg(long, value_name = "PROFILE")]
    pub require: Vec<Name>,
    /// Let any repository's agents claim it, not just this one's
    #[arg(long, conflicts_with = "paths")]
    pub any_repo: bool,
}

// The parts of an item that can be given when it is added, and changed later.
#[derive(Args)]
pub struct Details {
    /// What is to be done, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub body: Option<Text>,
    /// From 0, the most urgent, to 4 [default: 2]
    #[arg(long, value_name = "0-4")]
    pub priority: Option<Priority>,
    /// Repeat for several
    #[arg(long = "label", value_name = "L")]
    pub labels: Vec<Label>,
    /// An item that must be done first; repeat for several
    #[arg(long, value_name = "ID")]
    pub after: Vec<ItemId>,
    /// A path or glob that its holder gets with it; repeat for several
    #[arg(long = "path", value_name = "P")]
    pub paths: Vec<String>,
    /// A capability that its holder's node must have, as in `peer list`; repeat for several
    #[arg(long, value_name = "CAPABILITY")]
    pub needs: Vec<Label>,
    /// Park it after this many failed or expired attempts [default: 3]
    #[arg(long, value_name = "N")]
    pub max_attempts: Option<NonZeroU32>,
}

/// The item keeps the commands of its required profiles as they are now.
pub async fn add(session: &Session, item: NewItem) -> Result<Box<Item>> {
    let Details { body, priority, labels, after, paths, needs, max_attempts } = item.details;
    let hold = if item.any_repo { Hold::default() } else { session.hold_in_repo(&paths, &[])? };
    let checks = match &item.require[..] {
        [] => Checks::new(),
        names => session.require_repo("a required check")?.project.checks(names)?,
    };
    let call = AddItem {
        id: item.id,
        title: item.title,
        body,
        priority: priority.unwrap_or_default(),
        labels: labels.into_iter().collect(),
        after: after.into_iter().collect(),
        repo: hold.repo,
        paths: hold.paths,
        needs: needs.into_iter().collect(),
        checks,
        max_attempts,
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
