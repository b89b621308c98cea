//! `work`: the items on the board.

use crate::cli::backlog::{Import, Tracker};
use crate::ops::backlog::sync::MEMO_FIELD;
use crate::output::dim;
use harness_proto::board::backlog::ChildProgress;
use harness_proto::{Digest, Name};
use std::num::NonZeroUsize;

use clap::{Args, Subcommand};
use harness_proto::api::{ListItems, ShowItem};
use harness_proto::board::landing::{ApproveItem, RejectItem};
use harness_proto::board::work::{AddNote, CancelItem, CloseItem, EditItem, Item, ItemState, SetEdit};
use harness_proto::{CommitId, Error, ItemId, Label, Result, Text, Title};

use super::reopen::Reopen;
use crate::cli::{Context, examples};
use crate::ops::input::text_or_stdin;
use crate::ops::landing::review;
use crate::ops::when;
use crate::ops::work::{self, Details, NewItem};
use crate::output::{
    Output, Report, briefing, good, item_state, list, more, plain, print_exactly, relative, strong, table_or, warning,
};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Work {
    /// Put an item on the board
    #[command(after_help = examples!("harnessctl work add 'Fix the login' --path src/auth --priority 1", "harnessctl work add 'Release' --id release --after w-1 --after w-2"))]
    Add(NewItem),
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
    /// Say that an item is done, as when you did it yourself. It ends any lease on it, and needs no check
    #[command(after_help = examples!("harnessctl work close w-1 --commit 3f2a9c1 --note 'Fixed by hand'"))]
    Close {
        id: ItemId,
        /// The commit that did it
        #[arg(long, value_name = "SHA")]
        commit: Option<CommitId>,
        /// Kept with the item, or - for standard input
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        note: Option<Text>,
    },
    Reopen(Reopen),
    /// Show what an item's latest attempt changed, and why it waits for you if it does
    #[command(after_help = examples!("harnessctl work diff w-1"))]
    Diff {
        id: ItemId,
    },
    /// Let the work that is in review land, or let agents start on an issue that an outsider wrote
    #[command(after_help = examples!("harnessctl work approve w-1 --commit 3f2a9c1"))]
    Approve {
        id: ItemId,
        /// Refuse unless this is the commit in review
        #[arg(long, value_name = "SHA")]
        commit: Option<CommitId>,
        /// Refuse unless this is the digest of the text in review, as `work show` gives it
        #[arg(long, value_name = "DIGEST", conflicts_with = "commit")]
        text: Option<Digest>,
    },
    /// Send work that has not landed back to an agent, with a note. An outsider's issue that waits for approval is cancelled
    #[command(after_help = examples!("harnessctl work reject w-1 --note 'Leave the tests as they are'"))]
    Reject {
        id: ItemId,
        /// What to do differently, or - for standard input
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        note: Text,
    },
    Import(Import),
    /// Keep the board in step with another tracker
    #[command(subcommand, after_help = examples!("harnessctl work sync github --label agent"))]
    Sync(Tracker),
    /// Print every item as JSON Lines
    #[command(after_help = examples!("harnessctl work export > backlog.jsonl"))]
    Export,
}

/// Change an item. Labels, dependencies, paths and checks are added to those it has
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
    /// Stop requiring a check
    #[arg(long, value_name = "CHECK")]
    remove_require: Vec<Name>,
    /// Make it part of no other item
    #[arg(long, conflicts_with = "parent")]
    remove_parent: bool,
}

/// List items: the open ones in the order that they are claimed, then the closed ones
#[derive(Args)]
#[command(after_help = examples!("harnessctl work list", "harnessctl work list --state parked", "harnessctl work list --search 'login timeout'"))]
pub struct List {
    /// ready, blocked, claimed, landing, review, asking, waiting, done, parked or cancelled
    #[arg(long, value_name = "S")]
    state: Option<ItemState>,
    /// Only those with this label
    #[arg(long, value_name = "L")]
    label: Option<Label>,
    /// Only those that have each of these words in their id, title, labels, body or notes
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    search: Option<Text>,
    /// Only the children of this item
    #[arg(long, value_name = "ID")]
    parent: Option<ItemId>,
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
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let (verb, item) = match self {
            Self::Add(item) => return add(cx, item).await,
            Self::Edit(edit) => ("edited", cx.write(&edit.request(cx)?).await?),
            Self::Note { id, text } => ("noted on", cx.write(&AddNote { id, text: text_or_stdin(text)? }).await?),
            Self::Cancel { id, reason } => ("cancelled", cx.write(&CancelItem { id, reason, steal: None }).await?),
            Self::Close { id, commit, note } => {
                ("closed", cx.write(&CloseItem { id, commit, note: note.map(text_or_stdin).transpose()? }).await?)
            }
            Self::Reopen(reopen) => return reopen.execute(cx).await,
            Self::Approve { id, commit, text } => ("approved", cx.write(&ApproveItem { id, commit, text }).await?),
            Self::Reject { id, note } => ("rejected", cx.write(&RejectItem { id, note: text_or_stdin(note)? }).await?),
            Self::Diff { id } => return diff(cx, id).await,
            Self::List(list) => return list.execute(cx).await,
            Self::Show { id } => return show(cx, id).await,
            Self::Import(import) => return import.execute(cx).await,
            Self::Sync(tracker) => return tracker.execute(cx).await,
            Self::Export => return export(cx).await,
        };
        cx.output.show(&item, |item| changed(verb, item))
    }
}

impl Edit {
    fn request(self, cx: &Context) -> Result<EditItem> {
        let Details { body, priority, labels, after, paths, needs, max_attempts, not_before, require, parent } =
            self.details;
        let added = cx.hold(&paths, &[])?;
        let removed = cx.hold(&self.remove_path, &[])?;
        let edit = EditItem {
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
            not_before: not_before.map(|when| when.0),
            parent,
            remove_parent: self.remove_parent,
            checks: cx.checks(&require)?,
            remove_checks: self.remove_require,
            fields: None,
            stranger: None,
        };
        if edit.changes_nothing() {
            return Err(Error::invalid(
                "there is nothing to change",
                "`harnessctl work edit --help` lists what can be.",
            ));
        }
        Ok(edit)
    }
}

impl List {
    async fn execute(self, cx: &Context) -> Result<()> {
        let Self { state, label, search, parent, mine, limit, cursor } = self;
        let query = ListItems { state, label, search, parent, mine, cursor, limit: None, skip: None };
        let all = work::list(&cx.client, &query, limit.get(), limit.get()).await?;
        cx.output.warn_if_stale(all.stale);
        cx.output.show(&all, |all| {
            let row = |item: &Item| {
                [
                    strong(&item.id),
                    item_state(item.state),
                    plain(item.priority),
                    list(&item.holder),
                    list(&item.labels),
                    plain(
                        item.progress
                            .iter()
                            .fold(item.title.to_string(), |title, it| format!("{title} ({})", progress(it))),
                    ),
                ]
            };
            let total = all.total.filter(|total| *total > all.items.len() || (*total > 0 && query.search.is_some()));
            let total = total.map(|total| Report::line([dim(format_args!("{} of {total}", all.items.len()))]));
            table_or(
                if query.search.is_some() {
                    "No items match."
                } else {
                    "No items. `harnessctl work add TITLE` adds one."
                },
                ["ID", "STATE", "PRI", "HOLDER", "LABELS", "TITLE"],
                all.items.iter().map(row),
            )
            .and(total.unwrap_or_default())
            .and(more(all.next.as_deref()))
        })
    }
}

async fn add(cx: &Context, mut item: NewItem) -> Result<()> {
    item.details.body = item.details.body.map(text_or_stdin).transpose()?;
    let added = work::add(cx, item).await?;
    added.duplicate_of.iter().for_each(|other| cx.warn(format_args!("{other} is open, and has the same title")));
    cx.output.show(&added, |added| changed("added", &added.item))
}

fn changed(verb: &str, item: &Item) -> Report {
    Report::line([good(verb), strong(&item.id), plain(&item.title)]).fields([("waits for", list(&item.blocked_by))])
}

fn progress(ChildProgress { done, total, incomplete }: &ChildProgress) -> String {
    format!("{done}/{total} done{}", if *incomplete { ", and an import has more" } else { "" })
}

async fn show(cx: &Context, id: ItemId) -> Result<()> {
    let shown = cx.client.read(&ShowItem { id }).await?;
    cx.output.warn_if_stale(shown.stale);
    cx.output.show(&shown, |shown| {
        let item = &shown.detail.item;
        let attempts = (item.attempts > 0)
            .then(|| format!("{} ({} of {} allowed failures)", item.attempts, item.failures, item.max_attempts));
        let holder = item.holder.iter().zip(item.fence).map(|(holder, fence)| format!("{holder}, fence {fence}"));
        let checks =
            shown.detail.checks.iter().map(|(name, command)| format!("{name} ({})", shell_words::join(command)));
        let facts = Report::line([strong(&item.id), plain(&item.title)]).fields([
            ("state", item_state(item.state)),
            ("because", list(&item.parked_because)),
            ("text by", list(item.unapproved.iter().map(|it| format!("{}, and not approved: {}", it.by, it.text)))),
            ("children", list(item.progress.iter().map(progress))),
            ("parent", list(&item.parent)),
            ("holder", list(holder)),
            ("commit", list(&item.commit)),
            (
                "needs review",
                list(
                    shown
                        .detail
                        .change
                        .iter()
                        .filter(|_| item.state == ItemState::Review)
                        .flat_map(|change| &change.work.review),
                ),
            ),
            ("priority", plain(item.priority)),
            ("labels", list(&item.labels)),
            ("after", list(&item.after)),
            ("waits for", list(&item.blocked_by)),
            ("not before", list(item.not_before.map(when::local))),
            ("paths", list(&item.paths)),
            ("needs", list(&item.needs)),
            ("requires", list(checks)),
            ("attempts", list(attempts)),
            ("cost", list(item.cost_usd)),
            ("added", plain(relative(item.created_at))),
        ]);
        let kept = shown.detail.fields.iter().filter(|(name, _)| name.as_str() != MEMO_FIELD);
        facts.fields(kept.map(|(name, value)| (name.as_str(), plain(value)))).and(briefing(&shown.detail))
    })
}

async fn diff(cx: &Context, id: ItemId) -> Result<()> {
    cx.output.show(&review::diff(cx, id).await?, |diff| {
        let heading = Report::line([strong(&diff.item), plain("at commit"), plain(&diff.commit)]);
        let heading =
            diff.review.iter().fold(heading, |report, reason| report.then([warning("needs review:"), plain(reason)]));
        let cut = diff.truncated.then(|| {
            Report::line([warning(format_args!("The rest is cut: `git diff {} {}`", diff.base, diff.commit))])
        });
        heading.then([]).and(Report::verbatim(&diff.diff)).and(cut.unwrap_or_default())
    })
}

async fn export(cx: &Context) -> Result<()> {
    let stale = work::export(&cx.client, print_exactly).await?;
    // The items are always JSON, but they have no field that says this.
    Output { json: false }.warn_if_stale(stale);
    Ok(())
}
