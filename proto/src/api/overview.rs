//! For the person who looks after a space.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::board::lease::Lease;
use crate::board::work::Item;
use crate::policy::Action;
use crate::{CommitId, EventKind, Fence, ItemId, Label, Name, RepoId, RepoPath, Span, Text, Timestamp};

shapes! {
    calls {
        /// Serves the dashboard on loopback, and makes a token for it that lasts at most until the daemon stops.
        pub struct OpenDashboard {
            /// The default is the port that it is on already, or else any.
            pub port: Option<u16>,
            pub ttl_ms: Span,
            #[serde(default)]
            pub read_only: bool,
            /// The root of a checkout. This link, and no other token, can read diffs and the target branch there.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub checkout: Option<PathBuf>,
        }

        /// What `work diff` shows in the checkout of a dashboard's link.
        pub struct ShowDiff {
            pub id: ItemId,
        }

        /// What `report` finds out from git, in the checkout of a dashboard's link.
        pub struct ShowBranch {}

        /// The rows to give of a list that is counted whole.
        #[derive(Copy)]
        pub struct Window {
            #[serde(default)]
            pub skip: usize,
            /// Up to 1,000.
            pub limit: usize,
        }

        /// Blocked items. Each follows one that it waits for, and those behind the same cause stand together.
        #[derive(Default)]
        #[serde(default)]
        pub struct ListBlocked {
            /// Only those that would go on waiting if this item were cancelled, which its parent would not.
            pub behind: Option<ItemId>,
            /// Only those that wait for a parked or a cancelled item, directly or through others.
            pub stranded: bool,
            pub window: Window,
        }

        /// Live leases, the newest first.
        #[derive(Default)]
        #[serde(default)]
        pub struct FindLeases {
            /// A part of the fence, the holder, the item's id, or a path or resource, in any case.
            pub search: Option<Text>,
            /// Only those whose holders have done nothing for this long. Workers and the queue watch their own.
            pub quiet_ms: Option<Span>,
            pub window: Window,
        }

        /// Who has held each path, resource and item since a time. The rows that were held last come first.
        pub struct GetTimeline {
            pub since: Timestamp,
            /// As for `leases/find`.
            pub search: Option<Text>,
            #[serde(default)]
            pub window: Window,
        }

        pub struct GetOverview {}

        /// The actions that policy allows the caller, before it looks at any item, path or target.
        pub struct ListRights {}

        /// What any agent of any connected member sent, and nobody will read.
        pub struct ListDeadMail {}
    }

    replies {
        pub struct Dashboard {
            /// Its fragment is the token.
            pub url: String,
            pub expires_at: Timestamp,
        }

        #[derive(Default)]
        pub struct Overview {
            #[serde(flatten)]
            pub tally: Tally,
            pub replicas: Vec<ReplicaLag>,
            /// By this node's clock.
            pub now: Timestamp,
        }

        pub struct Diff {
            pub item: ItemId,
            pub base: CommitId,
            pub commit: CommitId,
            pub files: Vec<RepoPath>,
            /// Why it waits for a person, if it does.
            pub review: Vec<Label>,
            pub diff: String,
            pub truncated: bool,
        }

        pub struct Branch {
            pub name: String,
            /// Null if the branch doesn't exist, or can't be read.
            pub commit: Option<CommitId>,
            /// Null if its checks have not been run on that commit, or there are none.
            pub green: Option<bool>,
        }

        #[derive(Default)]
        pub struct ShownBranch {
            /// Null if the link has no checkout.
            pub branch: Option<Branch>,
            /// The items that landed in the last day, and that a rewrite of the branch has taken away.
            pub dropped: Vec<ItemId>,
        }

        #[derive(Default)]
        pub struct Blocked {
            pub items: Vec<BlockedItem>,
            /// Each `cause` and `waitsFor` that is not among `items`.
            pub others: Vec<Item>,
            pub total: usize,
        }

        pub struct BlockedItem {
            pub item: Item,
            /// Up to 8 of the predecessors and the children that it waits for.
            pub waits_for: Vec<ItemId>,
            /// The item at the head of its chain.
            pub cause: ItemId,
        }

        #[derive(Default)]
        pub struct FoundLeases {
            pub leases: Vec<Lease>,
            pub total: usize,
        }

        #[derive(Default)]
        pub struct Timeline {
            pub rows: Vec<TimelineRow>,
            pub total: usize,
            /// The events that are kept don't reach back that far.
            pub truncated: bool,
        }

        pub struct TimelineRow {
            /// Of a path.
            pub repo: Option<RepoId>,
            pub name: String,
            /// The latest 100.
            pub tenures: Vec<Tenure>,
            pub total: usize,
        }

        pub struct Tenure {
            pub fence: Fence,
            pub holder: String,
            /// Null if it began before the timeline does.
            pub from: Option<Timestamp>,
            /// Both are null while it is held.
            pub to: Option<Timestamp>,
            pub outcome: Option<EventKind>,
            /// What it holds, if that only overlaps the row's path, as a folder does.
            pub through: Option<RepoPath>,
        }

        /// What is open on this node's copy of a board.
        #[derive(Default)]
        pub struct Tally {
            pub ready: usize,
            pub blocked: usize,
            pub claimed: usize,
            pub landing: usize,
            pub review: usize,
            pub asking: usize,
            pub waiting: usize,
            pub parked: usize,
            pub leases: usize,
        }

        pub struct ReplicaLag {
            pub node: Name,
            /// The Raft entries that it has applied, and how many fewer that is than the furthest member. Null if it didn't say.
            pub applied: Option<u64>,
            pub lag: Option<u64>,
        }

        pub struct Rights {
            pub actions: BTreeSet<Action>,
        }
    }
}

impl Window {
    pub fn cut<T>(self, rows: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        rows.into_iter().skip(self.skip).take(self.limit.min(super::MAX_PAGE))
    }
}

impl Default for Window {
    fn default() -> Self {
        Self { skip: 0, limit: super::MAX_PAGE }
    }
}
