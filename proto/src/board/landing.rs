//! Work on its way to the target branch. The board holds its states, order and commit ids, and git holds the code.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::evidence::NamedCheck;
use crate::ledger::receipt::SignedReceipt;
use crate::policy::{Action, Guarded, Need};
use crate::secrets::refuse_in;
use crate::{
    CommitId, Digest, Dollars, Error, Fence, ItemId, Label, Name, NodeId, RepoId, RepoPath, Resource, Result, Scope,
    Text, Timestamp, TreeId,
};

/// Beyond either of these, folders stand for the files in them.
pub const MAX_FILES: usize = 200;
pub const MAX_FILES_BYTES: usize = 16 * 1024;
pub const MAX_BATCH_ITEMS: usize = 128;
pub const MAX_BATCH_CHECKS: usize = 64;
const MAX_REASONS: usize = 16;
const TURN_PREFIX: &str = "landing:";

/// A repository's queue, or with `clone` that of one clone which pushes nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueId {
    pub repo: RepoId,
    pub clone: Option<Digest>,
}

/// What an attempt changed: the difference from `base` to `commit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SavedWork {
    pub queue: QueueId,
    pub base: CommitId,
    pub commit: CommitId,
    pub files: BTreeSet<Scope>,
    /// The one clone that has it, if it is on no remote.
    pub only_in: Option<Digest>,
    /// One of its commits holds what looks like a secret.
    pub has_secret: bool,
    /// Why a person must see it before it lands.
    pub review: Vec<Label>,
    /// The next attempt goes on from it.
    pub resume: bool,
}

/// An item's latest saved work, and how far it has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub work: SavedWork,
    /// Of the attempt that made it.
    pub fence: Fence,
    pub node: NodeId,
    /// It came from a guest, or with a token.
    pub is_untrusted: bool,
    /// The paths that the attempt held.
    pub held: BTreeSet<Scope>,
    /// The latest approval for this item. It counts only for work that makes the same change.
    pub approved: Option<Approval>,
    /// How often the queue has sent the item back.
    pub returns: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub base: CommitId,
    pub commit: CommitId,
    pub by: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct QueueState {
    pub queue: QueueId,
    pub candidate: Option<Candidate>,
    pub troubles: BTreeMap<TroubleKind, Trouble>,
}

/// A tested commit that the branch is being moved to. Until that is settled its items can't change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "LandingCandidate")]
pub struct Candidate {
    pub branch: Label,
    /// The tip that it was built on. Null if the branch is to be created.
    pub from: Option<CommitId>,
    pub commit: CommitId,
    pub tree: TreeId,
    pub items: Vec<CandidateItem>,
    pub checks: Vec<NamedCheck>,
    /// Their passing runs. The daemon fills this in, and every replica checks it.
    #[serde(default)]
    pub evidence: Vec<SignedReceipt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CandidateItem {
    pub id: ItemId,
    /// Of the attempt whose work it is.
    pub fence: Fence,
    /// Its last commit on the branch.
    pub commit: CommitId,
}

keywords! {
    TroubleKind, "kind of trouble" {
        /// The tip fails its checks. Only items of priority 0 start or land.
        RedBranch = "red-branch",
        PushRefused = "push-refused",
        /// The default branch can't be merged into the target.
        BranchConflict = "branch-conflict",
        BranchCheckedOut = "branch-checked-out",
        PullRequest = "pull-request",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Trouble {
    pub message: Text,
    pub hint: Text,
    /// The tip that it was found on.
    pub commit: Option<CommitId>,
}

/// One step by the holder of a queue's turn.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Land {
    pub fence: Fence,
    pub queue: QueueId,
    pub step: LandStep,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum LandStep {
    Propose(Candidate),
    /// The branch has the candidate, so its items are done.
    Confirm {
        commit: CommitId,
    },
    /// The branch doesn't have the candidate, and no push of it can still succeed.
    Withdraw {
        commit: CommitId,
    },
    /// The work conflicts with the tip or turns it red, and goes back to an agent.
    SendBack {
        item: ItemId,
        fence: Fence,
        note: Text,
        /// Those of its files that conflict. They become paths of the item.
        #[serde(default)]
        conflicts: BTreeSet<Scope>,
    },
    Review {
        item: ItemId,
        fence: Fence,
        reasons: Vec<Label>,
    },
    /// With no `trouble`, that kind has passed.
    Report {
        kind: TroubleKind,
        trouble: Option<Trouble>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApproveItem {
    pub id: ItemId,
    /// The commit that was reviewed, or the start of its id. Null for whichever is in review.
    pub commit: Option<CommitId>,
    /// The same for a stranger's text: the item's `unapproved.text`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RejectItem {
    pub id: ItemId,
    pub note: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LandedItem {
    pub item: ItemId,
    pub title: crate::Title,
    pub fence: Fence,
    pub queue: QueueId,
    pub branch: Label,
    pub commit: CommitId,
    pub files: Vec<RepoPath>,
    pub checks: Vec<Name>,
    /// The runs that proved them.
    pub evidence: Vec<Digest>,
    /// Of all its attempts whose cost is known.
    #[serde(rename = "costUsd")]
    pub cost_usd: Option<Dollars>,
    pub at: Timestamp,
}

impl QueueId {
    pub fn digest(&self) -> Digest {
        Digest::of(format!("{}\n{}", self.repo, self.clone.map(|clone| clone.hex()).unwrap_or_default()))
    }

    /// The resource whose lease is the turn to land.
    pub fn turn(&self) -> Result<Resource> {
        format!("{TURN_PREFIX}{:.16}", self.digest().hex()).parse()
    }

    pub fn is_turn(resource: &Resource) -> bool {
        resource.as_str().starts_with(TURN_PREFIX)
    }
}

impl QueueState {
    pub fn new(queue: QueueId) -> Self {
        Self { queue, candidate: None, troubles: BTreeMap::new() }
    }

    pub fn is_red(&self) -> bool {
        self.troubles.contains_key(&TroubleKind::RedBranch)
    }
}

impl SavedWork {
    pub fn check(&self) -> Result<()> {
        Error::at_most(MAX_FILES, self.files.len(), "changed files")?;
        let bytes = self.files.iter().map(|scope| scope.path().as_str().len()).sum();
        Error::at_most(MAX_FILES_BYTES, bytes, "bytes of changed files' names")?;
        check_reasons(&self.review)
    }

    pub fn paths(&self) -> Vec<RepoPath> {
        self.files.iter().map(|scope| scope.path().clone()).collect()
    }
}

pub fn check_reasons(reasons: &[Label]) -> Result<()> {
    Error::at_most(MAX_REASONS, reasons.len(), "reasons for a review")
}

impl Guarded for Land {
    fn need(&self) -> Need {
        Action::Land.into()
    }

    fn check_text(&self) -> Result<()> {
        match &self.step {
            LandStep::SendBack { note, .. } => refuse_in(note),
            LandStep::Report { trouble, .. } => refuse_in(trouble),
            _ => Ok(()),
        }
    }
}

impl Guarded for RejectItem {
    fn need(&self) -> Need {
        Need::about(Action::Review, Some(&self.id), [])
    }

    fn check_text(&self) -> Result<()> {
        refuse_in(self)
    }
}

needs! {
    ApproveItem: |call| Need::about(Action::Review, Some(&call.id), []);
}
