//! Items of work, and the commands that shape them.

use crate::board::backlog::{ChildProgress, Fields, Unapproved};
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

pub const MAX_LABELS: usize = 32;
pub const MAX_DEPENDENCIES: usize = 256;
pub const MAX_NOTES: usize = 500;
pub const MAX_REASON_BYTES: usize = 1024;

keywords! {
    ItemState, "item state" {
        Ready = "ready",
        Blocked = "blocked",
        Claimed = "claimed",
        /// Its work is in the queue for the target branch.
        Landing = "landing",
        /// Its work waits for a person, or its text does, because a stranger wrote that.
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
    #[serde(default)]
    pub parent: Option<ItemId>,
    /// Of its children, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<ChildProgress>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unapproved: Option<Unapproved>,
    /// Why an import parked it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked_because: Option<Text>,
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
    #[serde(default)]
    pub fields: Fields,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ItemId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ItemId>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remove_parent: bool,
    /// Checks to require, or to give another command. Changing checks takes the right to review.
    #[serde(default, skip_serializing_if = "Checks::is_empty")]
    pub checks: Checks,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remove_checks: Vec<Name>,
    /// Replaces them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fields: Option<Fields>,
    /// Who wrote the new title and body, if a person must approve those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stranger: Option<Label>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// Whether it may end another agent's lease. With none, it does if the caller may steal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<ItemId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parked_because: Option<Text>,
    /// Who wrote its title and body, if a person must approve those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stranger: Option<Label>,
    #[serde(default, skip_serializing_if = "Fields::is_empty")]
    pub fields: Fields,
    #[serde(default)]
    pub notes: Vec<Note>,
}

/// Adds the items whose ids are new. Each must follow its parent and those it depends on.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportItems {
    pub items: Vec<PortableItem>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<ItemPart>,
    /// Parents whose children are still to come. If the step adds any item, they are neither offered nor closed until `complete`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub awaiting: BTreeSet<ItemId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub complete: BTreeSet<ItemId>,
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
#[serde(rename_all = "camelCase")]
pub struct Imported {
    pub added: usize,
    /// Already on the board, and left as they were.
    pub skipped: usize,
    /// Those that were added as parked. Each has its `parkedBecause`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_back: Vec<ItemId>,
}

impl ItemState {
    pub fn is_closed(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled)
    }
}

impl EditItem {
    /// An edit that changes nothing yet.
    pub fn of(id: ItemId) -> Self {
        Self {
            id,
            title: None,
            body: None,
            priority: None,
            max_attempts: None,
            labels: SetEdit::default(),
            after: SetEdit::default(),
            paths: SetEdit::default(),
            needs: SetEdit::default(),
            repo: None,
            not_before: None,
            parent: None,
            remove_parent: false,
            checks: Checks::new(),
            remove_checks: Vec::new(),
            fields: None,
            stranger: None,
        }
    }

    pub fn changes_nothing(&self) -> bool {
        *self == Self { repo: self.repo.clone(), ..Self::of(self.id.clone()) }
    }

    pub fn changes_checks(&self) -> bool {
        !self.checks.is_empty() || !self.remove_checks.is_empty()
    }
}

impl PortableItem {
    pub fn new(id: ItemId, title: Title) -> Self {
        Self {
            id,
            title,
            body: None,
            state: None,
            priority: Priority::default(),
            labels: BTreeSet::new(),
            after: BTreeSet::new(),
            repo: None,
            paths: BTreeSet::new(),
            needs: BTreeSet::new(),
            checks: Checks::new(),
            max_attempts: None,
            not_before: None,
            parent: None,
            parked_because: None,
            stranger: None,
            fields: Fields::new(),
            notes: Vec::new(),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.state.is_some_and(ItemState::is_closed)
    }

    /// Adds to the reasons, if it is parked already.
    pub fn park(&mut self, why: &str) {
        let reasons = self.parked_because.iter().map(Text::as_str).chain([why]).collect::<Vec<_>>().join("; ");
        self.parked_because = reasons[..reasons.floor_char_boundary(MAX_REASON_BYTES)].parse().ok();
        self.state = Some(ItemState::Parked);
    }
}

impl Imported {
    /// Says how far an import came.
    pub fn stopped(added: usize, error: Error) -> Error {
        let message = format!("the import stopped after {added} items: {error}");
        error.code.error(message, "Import the file again. Items that are already there are skipped.")
    }
}

impl<T: Clone + Ord> SetEdit<T> {
    pub fn between(before: &BTreeSet<T>, now: &BTreeSet<T>) -> Self {
        Self { add: now.difference(before).cloned().collect(), remove: before.difference(now).cloned().collect() }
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
    ReopenItem: |call| Need::about(Action::EditWork, Some(&call.id), []);
    AddNote: |call| Need::about(Action::NoteWork, Some(&call.id), []);
}

impl Guarded for EditItem {
    fn need(&self) -> Need {
        Need::about(Action::EditWork, Some(&self.id), &self.paths.add)
    }

    /// An agent must not choose what its own work is held to.
    fn needs(&self) -> Vec<Need> {
        let review = self.changes_checks().then(|| Need::about(Action::Review, Some(&self.id), []));
        [self.need()].into_iter().chain(review).collect()
    }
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
