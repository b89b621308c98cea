//! Adding, listing and exporting items.

use std::num::NonZeroU32;

use clap::Args;
use harness_proto::api::{Added, Export, Items, ListItems};
use harness_proto::board::lease::Hold;
use harness_proto::board::work::{AddItem, Priority};
use harness_proto::{Error, ItemId, Label, Name, Result, Text, Title};
use serde::Serialize;

use crate::client::Client;
use crate::ops::session::Session;
use crate::ops::when::When;

// An item as a user describes it.
#[derive(Args)]
pub struct NewItem {
    pub title: Title,
    /// [default: w-1, w-2, ...]
    #[arg(long)]
    pub id: Option<ItemId>,
    #[command(flatten)]
    pub details: Details,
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
    /// Don't offer it before this time: 07:00, a date, a duration from now, or `now`
    #[arg(long, value_name = "WHEN")]
    pub not_before: Option<When>,
    /// A check of .harness/project.toml that its work must pass, as the check is defined now; repeat for several
    #[arg(long, value_name = "CHECK")]
    pub require: Vec<Name>,
    /// The item that it is part of, which is done when all its parts are
    #[arg(long, value_name = "ID")]
    pub parent: Option<ItemId>,
}

/// The item keeps the commands of its required profiles as they are now.
pub async fn add(session: &Session, item: NewItem) -> Result<Added> {
    let Details { body, priority, labels, after, paths, needs, max_attempts, not_before, require, parent } =
        item.details;
    let hold = if item.any_repo { Hold::default() } else { session.hold_in_repo(&paths, &[])? };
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
        checks: session.checks(&require)?,
        parent,
        max_attempts,
        not_before: not_before.map(|When(time)| time),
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
        all.total = page.total;
        all.stale |= page.stale;
        all.next = page.next;
        if all.next.is_none() || all.items.len() >= least {
            return Ok(all);
        }
    }
}

/// Passes the lines of every item to `write`, a page at a time, until that returns false.
/// Returns whether a whole export may be out of date.
pub async fn export(client: &Client, write: fn(&[u8]) -> Result<bool>) -> Result<bool> {
    // An item's notes are its last field.
    const LINE_END: &[u8] = b"]}\n";
    let mut ask = Export { cursor: None, newest_first: false, from_note: Some(0) };
    let mut stale = false;
    loop {
        let page = client.read(&ask).await?;
        let mut text = Vec::new();
        for item in &page.items {
            if text.is_empty() && ask.from_note != Some(0) {
                for note in &item.notes {
                    text.push(b',');
                    text.extend(to_json(note)?);
                }
                text.extend(LINE_END);
            } else {
                text.extend(to_json(item)?);
                text.push(b'\n');
            }
        }
        if !write(text.strip_suffix(LINE_END).filter(|_| page.next_note > 0).unwrap_or(&text))? {
            return Ok(false);
        }
        stale |= page.stale;
        if page.next.is_none() {
            return Ok(stale);
        }
        ask = Export { cursor: page.next, from_note: Some(page.next_note), ..ask };
    }
}

fn to_json(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).map_err(Error::internal)
}
