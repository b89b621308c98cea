//! Handing in a command's result: its receipt, and the verdict on its lease.

use serde::{Deserialize, Serialize};

use super::RecordRun;
use crate::board::landing::SavedWork;
use crate::board::lease::{AttemptOutcome, Grounds, Verdict};
use crate::board::work::{ItemState, RunSummary};
use crate::ledger::evidence::Files;
use crate::policy::{Action, Guarded, Need};
use crate::{CommitId, Digest, Fence, ItemId, Label, Name, RepoId, RepoPath, RequestId, Result, Text};

shapes! {
    calls {
        /// The receipt is filed whatever becomes of the verdict. A repeat with the same request id changes nothing.
        #[derive(Default)]
        #[serde(default)]
        pub struct HandIn {
            /// Null if no command ran.
            pub run: Option<RecordRun>,
            /// Null if the command had no lease that ends with it.
            pub conclusion: Option<Conclusion>,
        }

        /// A `done` that lacks a check, or that changed a held file, fails the attempt. If the lease has expired, any
        /// verdict but `fail` takes back the failure that the expiry counted.
        pub struct Conclusion {
            pub fence: Fence,
            pub item: Option<ItemId>,
            pub verdict: Verdict,
            pub grounds: Grounds,
            pub note: Option<Text>,
            pub branch: Option<Label>,
            pub files: Option<Files>,
            pub changes: Option<Changes>,
            pub commit: Option<CommitId>,
            /// It is kept with the attempt even if the lease has ended.
            pub work: Option<SavedWork>,
            /// So is this.
            pub summary: Option<RunSummary>,
        }

        /// The files that the work changed.
        pub struct Changes {
            pub repo: Option<RepoId>,
            /// The digest of the worktree's path.
            pub worktree: Digest,
            pub paths: Vec<RepoPath>,
        }
    }

    replies {
        #[derive(Default)]
        pub struct HandedIn {
            pub receipt: Option<Digest>,
            /// What the item is now. Null if this is a repeat, or there is no item.
            pub state: Option<ItemState>,
            pub outcome: Option<AttemptOutcome>,
        }
    }
}

/// A [`HandIn`] and its headers, as they are kept on disk until the node has answered.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedResult {
    pub request_id: RequestId,
    pub agent: Name,
    pub space: Option<Name>,
    pub call: HandIn,
}

/// Policy is asked about the verdict only once the receipt is filed.
impl Guarded for HandIn {
    fn need(&self) -> Need {
        self.run.as_ref().map_or(Action::Finish.into(), Guarded::need)
    }

    fn check_text(&self) -> Result<()> {
        self.run.iter().try_for_each(Guarded::check_text)
    }
}
