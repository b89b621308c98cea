//! Items of work, and the commands that shape them.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::board::landing::Change;
use crate::ledger::evidence::Checks;
use crate::policy::{Action, Guarded, Need};
use crate::secrets::refuse_in;
use crate::{
    CommitId, Digest, Dollars, Error, EventKind, Fence, ItemId, Label, Name, RepoId, RepoPath, Result, Scope, Text,
    Timestamp, Title,
};

keywords! {
    ItemState, "item state" {
        Ready = "ready",
        Blocked = "blocked",
        Claimed = "claimed",
        /// Its work is in the queue for the target branch.
        Landing = "landing",
        /// Its work waits for a person.
        Review = "review",
        /// An agent's question waits for a person's answer.
        Asking = "asking",
        /// It waits for its time, or for a file that another agent holds.
        Waiting = "waiting",
        Done = "done",
        Parked = "parked",
        Cancelled = "cancelled",
    }
}

/// From 0, the most urgent, to 4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "i64")]
pub struct Priority(u8);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub id: ItemId,
    pub title: Title,
    pub state: ItemState,
    pub priority: Priority,
    pub labels: BTreeSet<Label>,
    /// How many times it has been claimed.
    pub attempts: u32,
    /// How many attempts failed or expired since it was added or reopened.
    pub failures: u32,
    pub max_attempts: NonZeroU32,
    pub holder: Option<String>,
    pub fence: Option<Fence>,
    pub after: BTreeSet<ItemId>,
    pub blocked_by: BTreeSet<ItemId>,
    pub repo: Option<RepoId>,
    pub paths: Vec<RepoPath>,
    /// Capabilities that its holder's node must have.
    pub needs: BTreeSet<Label>,
    /// Checks that must pass before it is done.
    pub requires: Vec<Name>,
    /// Where it landed, or the commit that its holder ended on.
    #[serde(default)]
    pub commit: Option<CommitId>,
    /// It is not offered before this time.
    #[serde(default)]
    pub not_before: Option<Timestamp>,
    /// Of its attempts whose cost is known.
    #[serde(default)]
    pub cost_usd: Option<Dollars>,
    pub created_at: Timestamp,
}

/// An item with all that the next holder should know.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ItemDetail {
    #[serde(flatten)]
    pub item: Item,
    pub body: Option<Text>,
    /// The command of each required check.
    pub checks: Checks,
    pub notes: Vec<Note>,
    /// Attempts that have ended, oldest first.
    pub history: Vec<Attempt>,
    /// Its latest saved work.
    pub change: Option<Change>,
    /// The items of `after` that are done.
    pub predecessors: Vec<Predecessor>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Predecessor {
    pub id: ItemId,
    pub title: Title,
    pub commit: Option<CommitId>,
    /// What it changed, if it landed.
    pub files: Vec<RepoPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    pub by: Label,
    pub at: Timestamp,
    pub text: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    pub holder: String,
    pub fence: Fence,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub outcome: EventKind,
    pub note: Option<Text>,
    pub branch: Option<Label>,
    pub receipt: Option<Digest>,
    /// It counts as no failure: it expired in an outage, or its worker was at fault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub excused: bool,
    /// Its saved work, and the files that this changed.
    #[serde(default)]
    pub commit: Option<CommitId>,
    #[serde(default)]
    pub files: Vec<RepoPath>,
    /// Those of `files` that lie outside the paths that it held.
    #[serde(default)]
    pub also_changed: Vec<RepoPath>,
    #[serde(flatten)]
    pub summary: RunSummary,
}

/// What a worker knows of an attempt's command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RunSummary {
    /// Null if it is not known.
    pub cost_usd: Option<Dollars>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<TokenCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<Label>,
    /// The end of a failure's output, for callers that may read output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenCounts {
    /// Without those that were read from a cache.
    pub input: u64,
    pub cached: u64,
    pub output: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AddItem {
    /// The board numbers an item that has none.
    pub id: Option<ItemId>,
    pub title: Title,
    pub body: Option<Text>,
    #[serde(default)]
    pub priority: Priority,
    #[serde(default)]
    pub labels: BTreeSet<Label>,
    #[serde(default)]
    pub after: BTreeSet<ItemId>,
    pub repo: Option<RepoId>,
    #[serde(default)]
    pub paths: BTreeSet<Scope>,
    #[serde(default)]
    pub needs: BTreeSet<Label>,
    #[serde(default)]
    pub checks: Checks,
    pub max_attempts: Option<NonZeroU32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EditItem {
    pub id: ItemId,
    pub title: Option<Title>,
    pub body: Option<Text>,
    pub priority: Option<Priority>,
    pub max_attempts: Option<NonZeroU32>,
    #[serde(default)]
    pub labels: SetEdit<Label>,
    #[serde(default)]
    pub after: SetEdit<ItemId>,
    #[serde(default)]
    pub paths: SetEdit<Scope>,
    #[serde(default)]
    pub needs: SetEdit<Label>,
    /// The repository that `paths` are in.
    pub repo: Option<RepoId>,
    /// A time that has passed ends the wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SetEdit<T> {
    pub add: Vec<T>,
    pub remove: Vec<T>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddNote {
    pub id: ItemId,
    pub text: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelItem {
    pub id: ItemId,
    pub reason: Option<Text>,
    /// Whether it may end another agent's lease. The daemon fills this in, and the board checks it as it cancels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub steal: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReopenItem {
    pub id: ItemId,
    /// For whoever works on it next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<Text>,
}

/// A person says that an item is done.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloseItem {
    pub id: ItemId,
    pub commit: Option<CommitId>,
    pub note: Option<Text>,
}

/// Answers the question of an item that is `asking`, which is then offered again.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AnswerItem {
    pub id: ItemId,
    pub text: Text,
}

/// An item as it moves between boards: one line of `work export`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PortableItem {
    pub id: ItemId,
    pub title: Title,
    pub body: Option<Text>,
    /// Any state but `done`, `cancelled` and `parked` means open: dependencies and leases decide the rest.
    pub state: Option<ItemState>,
    #[serde(default)]
    pub priority: Priority,
    #[serde(default)]
    pub labels: BTreeSet<Label>,
    #[serde(default)]
    pub after: BTreeSet<ItemId>,
    pub repo: Option<RepoId>,
    #[serde(default)]
    pub paths: BTreeSet<Scope>,
    #[serde(default)]
    pub needs: BTreeSet<Label>,
    #[serde(default)]
    pub checks: Checks,
    pub max_attempts: Option<NonZeroU32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
    #[serde(default)]
    pub notes: Vec<Note>,
}

/// Adds the items whose ids are new. Each must follow those it depends on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportItems {
    pub items: Vec<PortableItem>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<ItemPart>,
}

/// An item that is too large for one command has its body and notes sent ahead. They show only once it is added.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ItemPart {
    pub id: ItemId,
    pub content: PartContent,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum PartContent {
    Body(Text),
    /// The notes that follow the first `after`.
    Notes {
        after: u32,
        notes: Vec<Note>,
    },
    /// The item itself is in `items`, and this is what went ahead of it.
    Sent {
        body: bool,
        notes: u32,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    pub added: usize,
    /// Already on the board, and left as they were.
    pub skipped: usize,
}

impl Imported {
    /// Adds what one more step of an import did, or says how far the import came.
    pub fn and(self, step: Result<Self>) -> Result<Self> {
        let step = step.map_err(|error| {
            let message = format!("the import stopped after {} items: {error}", self.added);
            error.code.error(message, "Import the file again. Items that are already there are skipped.")
        })?;
        Ok(Self { added: self.added + step.added, skipped: self.skipped + step.skipped })
    }
}

impl<T> Default for SetEdit<T> {
    fn default() -> Self {
        Self { add: Vec::new(), remove: Vec::new() }
    }
}

impl std::ops::Add for TokenCounts {
    type Output = Self;

    fn add(self, more: Self) -> Self {
        // Canonical JSON has no integer beyond 2^53.
        let sum = |a: u64, b: u64| a.saturating_add(b).min(1 << 50);
        Self {
            input: sum(self.input, more.input),
            cached: sum(self.cached, more.cached),
            output: sum(self.output, more.output),
        }
    }
}

impl Priority {
    /// Only such an item starts or lands while the target branch is red.
    pub const URGENT: Self = Self(0);
}

impl Default for Priority {
    fn default() -> Self {
        Self(2)
    }
}

impl TryFrom<i64> for Priority {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        number.to_string().parse()
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let priority = text.parse().ok().filter(|number| *number <= 4).map(Self);
        priority.ok_or_else(|| {
            Error::invalid(format!("{text} is not a priority from 0 to 4"), "0 is the most urgent, and 2 the default.")
        })
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// `cycle` starts and ends with the same item, and each comes after the next.
pub fn cycle_error(cycle: Vec<ItemId>) -> Error {
    let chain = cycle.iter().map(ItemId::as_str).collect::<Vec<_>>().join(" -> ");
    crate::Code::DependencyCycle
        .error(
            format!("the dependencies form a cycle: {chain}"),
            "Each of these would wait for the next. Remove one link.",
        )
        .with(|details| details.cycle = cycle)
}

needs! {
    AddItem: |call| Need::about(Action::AddWork, call.id.as_ref(), &call.paths);
    ImportItems: |call| Need::about(Action::AddWork, None, call.items.iter().flat_map(|item| &item.paths));
    EditItem: |call| Need::about(Action::EditWork, Some(&call.id), &call.paths.add);
    ReopenItem: |call| Need::about(Action::EditWork, Some(&call.id), []);
    AddNote: |call| Need::about(Action::NoteWork, Some(&call.id), []);
}

impl Guarded for CancelItem {
    fn need(&self) -> Need {
        Need::about(Action::CancelWork, Some(&self.id), [])
    }

    /// Ending another agent's claim is as grave as stealing it.
    fn needs(&self) -> Vec<Need> {
        let steal = (self.steal == Some(true)).then(|| Need { action: Action::Steal, ..self.need() });
        [self.need()].into_iter().chain(steal).collect()
    }
}

impl Guarded for CloseItem {
    fn need(&self) -> Need {
        Need::about(Action::Review, Some(&self.id), [])
    }

    fn check_text(&self) -> Result<()> {
        refuse_in(self)
    }
}

impl Guarded for AnswerItem {
    fn need(&self) -> Need {
        Need::about(Action::Review, Some(&self.id), [])
    }

    fn check_text(&self) -> Result<()> {
        refuse_in(self)
    }
}
