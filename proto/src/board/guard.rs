//! The question that is asked wherever work lands: may this agent change these files?

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::board::lease::Hold;
use crate::policy::{Action, Need};
use crate::{Code, Digest, Error, EventKind, Fence, ItemId, Recipient, RepoId, RepoPath, Text, Timestamp};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Inspect {
    pub landing: GuardPoint,
    pub repo: Option<RepoId>,
    /// Files, spelt as they are. None is a glob.
    pub paths: Vec<RepoPath>,
    /// The lease that the work was done under, which must be current.
    pub fence: Option<Fence>,
    /// An edit needs a lease, and no answer comes from a copy of the board that may be out of date.
    #[serde(default)]
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum GuardPoint {
    Edit,
    /// A commit, or a push as its sender sees it.
    Commit,
    /// `worktree` may also hold other agents' work in progress.
    Done {
        worktree: Digest,
    },
    /// A push as a server sees it. It is the work of the fence's holder, or else of `pusher`.
    Receive {
        pusher: Option<Recipient>,
    },
}

/// A lease that ended without its holder's word, and that the holder may think it still has.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    pub fence: Fence,
    pub item: Option<ItemId>,
    pub hold: Hold,
    pub ended: EventKind,
    pub by: Option<String>,
    pub reason: Option<Text>,
    pub at: Timestamp,
}

/// The agent knows that it has lost this lease, or with none that it has lost any.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcknowledgeLoss {
    pub fence: Option<Fence>,
}

impl Loss {
    pub fn error(&self) -> Error {
        let Self { fence, item, ended, .. } = self;
        let on = item.as_ref().map(|item| format!(" on {item}")).unwrap_or_default();
        let by = self.by.as_ref().map(|agent| format!(" by {agent}")).unwrap_or_default();
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason:.200})")).unwrap_or_default();
        let hint =
            format!("Stop this work. Take it again if it is still wanted, or let it go: `harnessctl release {fence}`.");
        Code::StaleFence
            .error(format!("your lease{on}, fence {fence}, was lost: {ended}{by}{reason}"), hint)
            .with(|details| (details.fence, details.item, details.ended) = (Some(*fence), item.clone(), Some(*ended)))
    }
}

needs! {
    AcknowledgeLoss => Keep;
}

needs! {
    Inspect: |call| Need { paths: call.paths.iter().map(ToString::to_string).collect(), ..Action::Edit.into() };
}
