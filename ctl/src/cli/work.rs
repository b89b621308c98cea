use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::{Args, Subcommand};
use harness_proto::api::{Export, Import, Items, ListItems, ShowItem};
use harness_proto::board::work::{
    AddItem, AddNote, CancelItem, EditItem, Item, ItemDetail, ItemState, Priority, ReopenItem, SetEdit,
};
use harness_proto::ledger::evidence::Checks;
use harness_proto::{Error, ItemId, Label, Name, Result, Text, Title};

use super::{read_input, text_or_stdin};
use crate::cli::examples;
use crate::ops::backlog;
use crate::ops::session::Session;
use crate::output::{Cell, Output, Report, bad, count, dim, good, list, more, plain, relative, strong, warning};

#[derive(Subcommand)]
pub enum Work {
    Add(Add),
    List(List),
    /// Show an item with its body, notes and earlier attempts
    #[command(after_help = examples!("harnessctl work show w-1"))]
    Show {
        id: ItemId,
    },
    Edit(Edit),
    /// Leave a note for whoever works on an item next
    #[command(after_help = examples!("harnessctl work note w-1 'The flaky test is in auth_spec'"))]
    Note {
        id: ItemId,
        /// The note, or - for standard input
        #[arg(allow_hyphen_values = true)]
        text: Text,
    },
    /// Take an item off the board, ending any lease on it
    #[command(after_help = examples!("harnessctl work cancel w-1 --reason 'duplicate of w-4'"))]
    Cancel {
        id: ItemId,
        /// Kept in the history
        #[arg(long, value_name = "TEXT")]
        reason: Option<Text>,
    },
    /// Put a done, cancelled or parked item back on the board
    #[command(after_help = examples!("harnessctl work reopen w-1"))]
    Reopen {
        id: ItemId,
    },
    /// Add the items of a JSON Lines file: our own export, or one from beads
    #[command(after_help = examples!("harnessctl work import backlog.jsonl", "bd export | harnessctl work import -"))]
    Import {
        /// The file, or - for standard input
        file: PathBuf,
        /// Let any repository's agents claim them, not just this one's
        #[arg(long)]
        any_repo: bool,
    },
    /// Print every item as JSON Lines
    #[command(after_help = examples!("harnessctl work export > backlog.jsonl"))]
    Export,
}

/// Put an item on the board
#[derive(Args)]
#[command(after_help = examples!("harnessctl work add 'Fix the login' --path src/auth --priority 1", "harnessctl work add 'Release' --id release --after w-1 --after w-2"))]
pub struct Add {
    title: Title,
    /// [default: w-1, w-2, ...]
    #[arg(long)]
    id: Option<ItemId>,
    #[command(flatten)]
    details: Details,
    /// A profile of .harness/project.toml that must pass, as it is defined now, before it is done; repeat for several
    #[arg(long, value_name = "PROFILE")]
    require: Vec<Name>,
    /// Let any repository's agents claim it, not just this one's
    #[arg(long, conflicts_with = "paths")]
    any_repo: bool,
}

/// Change an item. Labels, dependencies and paths are added to those it has
#[derive(Args)]
#[command(after_help = examples!("harnessctl work edit w-1 --priority 0 --label urgent", "harnessctl work edit release --remove-after w-2"))]
pub struct Edit {
    id: ItemId,
    /// A new title
    #[arg(long)]
    title: Option<Title>,
    #[command(flatten)]
    details: Details,
    /// Take a label off
    #[arg(long, value_name = "L")]
    remove_label: Vec<Label>,
    /// Stop waiting for an item
    #[arg(long, value_name = "ID")]
    remove_after: Vec<ItemId>,
    /// Take a path off
    #[arg(long, value_name = "P")]
    remove_path: Vec<String>,
    /// Stop needing a capability
    #[arg(long, value_name = "CAPABILITY")]
    remove_needs: Vec<Label>,
}

#[derive(Args)]
struct Details {
    /// What is to be done, or - for standard input
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    body: Option<Text>,
    /// From 0, the most urgent, to 4 [default: 2]
    #[arg(long, value_name = "0-4")]
    priority: Option<Priority>,
    /// Repeat for several
    #[arg(long = "label", value_name = "L")]
    labels: Vec<Label>,
    /// An item that must be done first; repeat for several
    #[arg(long, value_name = "ID")]
    after: Vec<ItemId>,
    /// A path or glob that its holder gets with it; repeat for several
    #[arg(long = "path", value_name = "P")]
    paths: Vec<String>,
    /// A capability that its holder's node must have, as in `peer list`; repeat for several
    #[arg(long, value_name = "CAPABILITY")]
    needs: Vec<Label>,
    /// Park it after this many failed or expired attempts [default: 3]
    #[arg(long, value_name = "N")]
    max_attempts: Option<NonZeroU32>,
}

/// List items: the open ones in the order that they are claimed, then the closed ones
#[derive(Args)]
#[command(after_help = examples!("harnessctl work list", "harnessctl work list --state parked"))]
pub struct List {
    /// ready, blocked, claimed, done, parked or cancelled
    #[arg(long, value_name = "S")]
    state: Option<ItemState>,
    /// Only those with this label
    #[arg(long, value_name = "L")]
    label: Option<Label>,
    /// Only those that this agent holds
    #[arg(long)]
    mine: bool,
    /// The most to list
    #[arg(long, default_value = "1000", value_name = "N")]
    limit: NonZeroUsize,
    /// Go on from the `next` of an earlier list
    #[arg(long)]
    cursor: Option<String>,
}

impl Work {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let (verb, item) = match self {
            Self::Add(add) => ("added", session.write(&add.request(session)?).await?),
            Self::Edit(edit) => ("edited", session.write(&edit.request(session)?).await?),
            Self::Note { id, text } => ("noted on", session.write(&AddNote { id, text: text_or_stdin(text)? }).await?),
            Self::Cancel { id, reason } => ("cancelled", session.write(&CancelItem { id, reason }).await?),
            Self::Reopen { id } => ("reopened", session.write(&ReopenItem { id }).await?),
            Self::List(list) => return list.execute(session).await,
            Self::Show { id } => return show(session, id).await,
            Self::Import { file, any_repo } => return import(session, file, any_repo).await,
            Self::Export => return export(session).await,
        };
        session.output.show(&item, |item| {
            Report::line([good(verb), strong(&item.id), plain(&item.title)])
                .fields([("waits for", list(&item.blocked_by))])
        })
    }
}

impl Add {
    fn request(self, session: &Session) -> Result<AddItem> {
        let Details { body, priority, labels, after, paths, needs, max_attempts } = self.details;
        let hold = if self.any_repo { session.hold(&[], &[])? } else { session.hold_here(&paths, &[])? };
        let checks = required_checks(session, &self.require)?;
        Ok(AddItem {
            id: self.id,
            title: self.title,
            body: body.map(text_or_stdin).transpose()?,
            priority: priority.unwrap_or_default(),
            labels: labels.into_iter().collect(),
            after: after.into_iter().collect(),
            repo: hold.repo,
            paths: hold.paths,
            needs: needs.into_iter().collect(),
            checks,
            max_attempts,
        })
    }
}

pub fn required_checks(session: &Session, names: &[Name]) -> Result<Checks> {
    if names.is_empty() { Ok(Checks::new()) } else { session.require_repo("a required check")?.project.checks(names) }
}

impl Edit {
    fn request(self, session: &Session) -> Result<EditItem> {
        let Details { body, priority, labels, after, paths, needs, max_attempts } = self.details;
        let sets = [
            labels.len(),
            after.len(),
            paths.len(),
            self.remove_label.len(),
            self.remove_after.len(),
            self.remove_path.len(),
            needs.len() + self.remove_needs.len(),
        ];
        if sets == [0; 7] && self.title.is_none() && body.is_none() && priority.is_none() && max_attempts.is_none() {
            return Err(Error::invalid(
                "there is nothing to change",
                "`harnessctl work edit --help` lists what can be.",
            ));
        }
        let (added, removed) = (session.hold(&paths, &[])?, session.hold(&self.remove_path, &[])?);
        Ok(EditItem {
            id: self.id,
            title: self.title,
            body: body.map(text_or_stdin).transpose()?,
            priority,
            max_attempts,
            labels: SetEdit { add: labels, remove: self.remove_label },
            after: SetEdit { add: after, remove: self.remove_after },
            paths: SetEdit { add: added.paths.into_iter().collect(), remove: removed.paths.into_iter().collect() },
            needs: SetEdit { add: needs, remove: self.remove_needs },
            repo: added.repo,
        })
    }
}

impl List {
    async fn execute(self, session: &Session) -> Result<()> {
        let mut all = Items { next: self.cursor, ..Items::default() };
        loop {
            let limit = Some(self.limit.get() - all.items.len());
            let page = session
                .client
                .read(&ListItems {
                    state: self.state,
                    label: self.label.clone(),
                    mine: self.mine,
                    limit,
                    cursor: all.next,
                })
                .await?;
            all.items.extend(page.items);
            (all.stale, all.next) = (all.stale || page.stale, page.next);
            if all.next.is_none() || all.items.len() >= self.limit.get() {
                break;
            }
        }
        session.output.warn_if_stale(all.stale);
        session.output.show(&all, |all| {
            if all.items.is_empty() {
                return Report::line([dim("No items. `harnessctl work add TITLE` adds one.")]);
            }
            let row = |item: &Item| {
                [
                    strong(&item.id),
                    state(item.state),
                    plain(item.priority),
                    list(&item.holder),
                    list(&item.labels),
                    plain(&item.title),
                ]
            };
            Report::default()
                .table(["ID", "STATE", "PRI", "HOLDER", "LABELS", "TITLE"], all.items.iter().map(row))
                .and(more(all.next.as_deref()))
        })
    }
}

async fn show(session: &Session, id: ItemId) -> Result<()> {
    let shown = session.client.read(&ShowItem { id }).await?;
    session.output.warn_if_stale(shown.stale);
    session.output.show(&shown, |shown| {
        let item = &shown.detail.item;
        let attempts = (item.attempts > 0)
            .then(|| format!("{} ({} of {} allowed failures)", item.attempts, item.failures, item.max_attempts));
        let facts = Report::line([strong(&item.id), plain(&item.title)]).fields([
            ("state", state(item.state)),
            (
                "holder",
                list(item.holder.iter().zip(item.fence).map(|(holder, fence)| format!("{holder}, fence {fence}"))),
            ),
            ("priority", plain(item.priority)),
            ("labels", list(&item.labels)),
            ("after", list(&item.after)),
            ("waits for", list(&item.blocked_by)),
            ("paths", list(&item.paths)),
            ("needs", list(&item.needs)),
            (
                "requires",
                list(
                    shown
                        .detail
                        .checks
                        .iter()
                        .map(|(name, command)| format!("{name} ({})", shell_words::join(command))),
                ),
            ),
            ("attempts", list(attempts)),
            ("added", plain(relative(item.created_at))),
        ]);
        facts.and(briefing(&shown.detail))
    })
}

/// What somebody who takes an item on should read.
pub fn briefing(detail: &ItemDetail) -> Report {
    let mut report = detail.body.iter().fold(Report::default(), |report, body| report.then([]).quote(body.as_str()));
    for note in &detail.notes {
        report = report.section(format_args!("Note by {}, {}", note.by, relative(note.at))).quote(note.text.as_str());
    }
    for attempt in &detail.history {
        report = report.section(format_args!(
            "Attempt by {}: {} {}",
            attempt.holder,
            attempt.outcome,
            relative(attempt.ended_at)
        ));
        report = report.fields([
            ("branch", list(&attempt.branch)),
            ("receipt", list(attempt.receipt)),
            ("note", list(&attempt.note)),
        ]);
    }
    report
}

pub fn state(state: ItemState) -> Cell {
    match state {
        ItemState::Ready => good(state),
        ItemState::Claimed => warning(state),
        ItemState::Parked => bad(state),
        ItemState::Blocked => plain(state),
        ItemState::Done | ItemState::Cancelled => dim(state),
    }
}

async fn import(session: &Session, file: PathBuf, any_repo: bool) -> Result<()> {
    let mut items = backlog::parse(&read_input(&file)?, session.repo.as_ref())?;
    if !any_repo && items.iter().any(|(_, item)| item.repo.is_none()) {
        let here = session.repo_id()?;
        for (_, item) in items.iter_mut().filter(|(_, item)| item.repo.is_none()) {
            item.repo.clone_from(&here);
        }
    }
    session.output.show(&session.client.long(&Import { items }).await?, |imported| {
        let skipped = (imported.skipped > 0).then(|| format!("({} already on the board)", imported.skipped));
        Report::line([good("imported"), plain(count(imported.added, "item")), list(skipped)])
    })
}

async fn export(session: &Session) -> Result<()> {
    let (mut cursor, mut stale) = (None, false);
    loop {
        let page = session.client.read(&Export { cursor, newest_first: false }).await?;
        for item in &page.items {
            if !(Output { json: true }).stream(item, |_| Report::default())? {
                return Ok(());
            }
        }
        (cursor, stale) = (page.next, stale || page.stale);
        if cursor.is_none() {
            Output { json: false }.warn_if_stale(stale);
            return Ok(());
        }
    }
}
