//! Leases, and the commands that take, keep, pass on and end them.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::board::landing::{QueueId, SavedWork};
use crate::board::work::{ItemState, RunSummary};
use crate::ledger::evidence::Files;
use crate::ledger::receipt::SignedReceipt;
use crate::policy::{Action, Guarded, Need};
use crate::secrets::refuse_in;
use crate::{
    CommitId, Digest, Error, Fence, ItemId, Label, Name, Recipient, RepoId, RepoPath, Resource, Result, Scope, Span,
    Text, Timestamp, Title, WaiterId,
};

pub const DEFAULT_TTL: Span = Span::seconds(15 * 60);

/// The most items that a claim may name to pass over.
pub const MAX_SKIPPED: usize = 1024;

/// A waiter that isn't kept for this long loses its place, and any grant that it hasn't confirmed.
pub const WAITER_TTL: Span = Span::seconds(3);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub fence: Fence,
    /// `agent@node`.
    pub holder: String,
    pub item: Option<ItemId>,
    pub title: Option<Title>,
    /// Which attempt at the item this is.
    pub attempt: Option<u32>,
    /// The item has a body, notes or earlier attempts that its holder should read.
    pub has_briefing: bool,
    /// Checks that must pass before its item is done.
    pub requires: Vec<Name>,
    pub repo: Option<RepoId>,
    pub paths: Vec<RepoPath>,
    pub resources: BTreeSet<Resource>,
    pub shared: bool,
    pub ttl_ms: Span,
    /// An estimate: space time decides.
    pub expires_at: Timestamp,
    /// How long since the holder itself did anything with this lease.
    pub quiet_ms: Span,
    pub pid: Option<u32>,
    /// The commit that its holder's worktree was on when it was granted.
    pub base: Option<CommitId>,
    /// The digest of that worktree's path.
    pub worktree: Option<Digest>,
    pub offered_to: Option<Recipient>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supervisor: Option<Supervisor>,
    /// The verdict that its holder has given, and that waits for the supervisor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

/// What runs the holder's command, and ends its lease. The holder's own `done` or `fail` waits for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Supervisor {
    /// It runs in a folder of the user's, and nothing lands.
    InPlace,
    /// The same, as one of a worker's jobs.
    Worker,
    /// It has a worktree of its own, and its work goes to this queue.
    Worktree(QueueId),
}

/// What a supervisor's verdict rests on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Grounds {
    /// How the command ended, which the holder's own verdict outranks.
    Exit,
    /// The supervisor's own look at the work.
    Checks,
}

/// Paths and resources, held together or not at all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hold {
    /// The caller's repository, which `paths` are in.
    pub repo: Option<RepoId>,
    pub paths: BTreeSet<Scope>,
    pub resources: BTreeSet<Resource>,
}

/// Where on its node a holder works.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Worktree {
    /// The digest of its path.
    pub id: Digest,
    pub branch: Option<Label>,
    pub commit: Option<CommitId>,
    /// Refuse a second writer here, where otherwise we warn.
    #[serde(default)]
    pub sole: bool,
}

/// A process on the holder's node, which a lease lives as long as.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Process {
    pub pid: u32,
    /// Filled in by the daemon, to tell the process from a later one with the same pid.
    #[serde(default)]
    pub started: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Target {
    Item {
        id: ItemId,
        /// Add it first if the id is new.
        #[serde(default)]
        create: bool,
    },
    /// The best ready item of the caller's repository, or of none.
    Next {
        label: Option<Label>,
        /// Take other repositories' items too.
        #[serde(default)]
        any_repo: bool,
        /// Items to pass over. Such a claim can't wait.
        #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
        skip: BTreeSet<ItemId>,
    },
    /// A lease of the caller's, which is extended and keeps its fence.
    Lease { fence: Fence },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Acquire {
    /// `None` for a lock.
    pub target: Option<Target>,
    pub hold: Hold,
    pub shared: bool,
    pub ttl_ms: Option<Span>,
    /// Join the queue rather than be refused.
    pub wait: bool,
    pub worktree: Option<Worktree>,
    pub process: Option<Process>,
    /// Renew it while its holder has an `attend` call open, as an MCP server does.
    #[serde(default)]
    pub attended: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub supervisor: Option<Supervisor>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Acquired {
    Granted(Box<Lease>),
    /// `behind` is the refusal that a caller who didn't wait would have had.
    Queued {
        waiter: WaiterId,
        behind: Error,
    },
}

/// A lease by its fence, or whichever lease is on an item.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a fence or an item id")]
pub enum LeaseRef {
    Fence(Fence),
    Item(ItemId),
}

/// Restarts a lease's time, and confirms one that was waited for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Renew {
    pub lease: LeaseRef,
    pub ttl_ms: Option<Span>,
}

/// Adds to a lease, keeping its fence.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Extend {
    pub fence: Fence,
    pub hold: Hold,
    pub worktree: Option<Worktree>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    Release,
    Done,
    Fail,
    /// The note is a question for a person.
    Ask,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Finish {
    pub lease: LeaseRef,
    pub verdict: Verdict,
    pub note: Option<Text>,
    pub branch: Option<Label>,
    /// Travels in the Raft log, so that it survives whatever the verdict survives.
    pub receipt: Option<SignedReceipt>,
    /// What is handed in, for an item with required checks.
    pub files: Option<Files>,
    /// Their passing runs. The daemon fills this in, and every replica checks it.
    #[serde(default)]
    pub evidence: Vec<SignedReceipt>,
    /// The commit that work which doesn't land ended on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// With this, `done` puts the work in its queue, and the item is done when that has landed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<SavedWork>,
    /// Set by the lease's supervisor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grounds: Option<Grounds>,
    /// The daemon fills this in.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_token: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Box<RunSummary>>,
    /// The daemon fills this in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub refused: Option<Box<Refused>>,
}

/// What an attempt was last refused, and the lease that was in its way.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refused {
    pub hold: Hold,
    pub behind: Fence,
}

impl Hold {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.resources.is_empty()
    }

    fn need(&self, action: Action, item: Option<&ItemId>) -> Need {
        let resources = self.resources.iter().map(ToString::to_string).collect();
        Need { resources, ..Need::about(action, item, &self.paths) }
    }
}

impl LeaseRef {
    pub fn names(&self, lease: &Lease) -> bool {
        match self {
            Self::Fence(fence) => lease.fence == *fence,
            Self::Item(id) => lease.item.as_ref() == Some(id),
        }
    }
}

impl Finish {
    pub fn new(lease: LeaseRef, verdict: Verdict) -> Self {
        Self {
            lease,
            verdict,
            note: None,
            branch: None,
            receipt: None,
            files: None,
            evidence: Vec::new(),
            commit: None,
            work: None,
            grounds: None,
            by_token: false,
            summary: None,
            refused: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finished {
    pub fence: Fence,
    pub item: Option<ItemId>,
    /// What the item is now.
    pub state: Option<ItemState>,
    /// The required checks that have also failed on these files. The daemon fills this in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flaky: Vec<Name>,
    /// The verdict is stored. It takes effect when the command that runs under this lease has ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pending: bool,
    /// How an attempt ended, for its supervisor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<AttemptOutcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AttemptOutcome {
    /// The work is done, or handed in.
    Succeeded,
    /// By its exit status, a limit or a check.
    Failed,
    /// The agent itself ran `fail`.
    GaveUp,
    Released,
    Asked,
    /// It was refused a file that another agent held, and the item will be claimed with that file.
    WantedFile,
}

/// Adds what an agent could not say in time to one of its attempts that has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AmendAttempt {
    pub item: ItemId,
    pub fence: Fence,
    pub receipt: Option<Digest>,
    /// If the lease expired, the work was not at fault, so take back the failure.
    pub excuse: bool,
    pub work: Option<SavedWork>,
    pub by_token: bool,
    pub summary: Option<RunSummary>,
}

/// Takes back the failure of one of the caller's attempts, because its worker was at fault.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExcuseAttempt {
    pub item: ItemId,
    pub fence: Fence,
}

/// Offers a lease. It stays with its holder until the recipient accepts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Handoff {
    pub fence: Fence,
    pub to: Recipient,
    pub note: Option<Text>,
}

/// Moves a lease to the caller under a new fence.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TakeOver {
    pub fence: Fence,
    /// With a reason this is a steal. Without one it accepts a handoff.
    pub reason: Option<Text>,
    pub ttl_ms: Option<Span>,
    pub worktree: Option<Worktree>,
    pub process: Option<Process>,
    /// Renew it while its holder has an `attend` call open, as an MCP server does.
    #[serde(default)]
    pub attended: bool,
}

/// Leaves the queue, giving back any grant that was not confirmed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Withdraw {
    pub waiter: WaiterId,
}

/// A node's one command for all the holders and waiters that it watches over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeepAlive {
    pub renew: BTreeSet<Fence>,
    pub waiters: BTreeSet<WaiterId>,
    /// Leases whose process has ended.
    pub abandon: BTreeSet<Fence>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptAlive {
    /// Those of `renew` that are no longer current.
    pub lost: BTreeSet<Fence>,
}

needs! {
    Renew, Withdraw, KeepAlive => Keep;
}

needs! {
    AmendAttempt: |call| Need::about(Action::Finish, Some(&call.item), []);
    ExcuseAttempt: |call| Need::about(Action::Finish, Some(&call.item), []);
    Extend: |call| call.hold.need(Action::Lock, None);
    Handoff: |call| Need::on(Action::Handoff, &call.to);
    TakeOver: |call| if call.reason.is_some() { Action::Steal } else { Action::Handoff }.into();
}

impl Guarded for Acquire {
    fn need(&self) -> Need {
        match &self.target {
            None | Some(Target::Lease { .. }) => self.hold.need(Action::Lock, None),
            Some(Target::Item { id, .. }) => self.hold.need(Action::Claim, Some(id)),
            Some(Target::Next { .. }) => self.hold.need(Action::Claim, None),
        }
    }

    fn needs(&self) -> Vec<Need> {
        let claim = self.need();
        let creates = matches!(self.target, Some(Target::Item { create: true, .. }));
        let locks = claim.action == Action::Claim && !self.hold.is_empty();
        let more = [creates.then_some(Action::AddWork), locks.then_some(Action::Lock)].into_iter().flatten();
        [claim.action].into_iter().chain(more).map(|action| Need { action, ..claim.clone() }).collect()
    }
}

impl Guarded for Finish {
    fn need(&self) -> Need {
        Need::about(Action::Finish, if let LeaseRef::Item(id) = &self.lease { Some(id) } else { None }, [])
    }

    /// The receipts are left out, since they were checked when they were recorded.
    fn check_text(&self) -> Result<()> {
        refuse_in(&serde_json::json!({"note": self.note, "branch": self.branch, "summary": self.summary}))
    }
}
