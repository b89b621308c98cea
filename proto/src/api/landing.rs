//! Reading the landing queues.

use super::Window;
use crate::board::landing::{Change, LandedItem, QueueId, QueueState};
use crate::board::work::Item;
use crate::board::worker::{Pause, Worker};
use crate::ledger::evidence::{Checks, Landed};
use crate::{Digest, Dollars, ItemId, RepoId, Text, Timestamp};

shapes! {
    calls {
        /// What a lander of this node could take now, in order.
        pub struct ListQueue {
            pub queue: QueueId,
            /// The lander's clone, which may have work that is on no remote.
            pub clone: Digest,
        }

        pub struct GetReport {
            /// Null for every repository.
            pub repo: Option<RepoId>,
            pub since: Timestamp,
            /// Gives only these rows of `stuck`, `queued` and `finished`, which then stands in for `landed`.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub window: Option<Window>,
        }
    }

    replies {
        pub struct Queue {
            pub state: QueueState,
            pub items: Vec<QueuedItem>,
        }

        pub struct QueuedItem {
            pub item: Item,
            pub change: Change,
            pub checks: Checks,
        }

        #[derive(Default)]
        pub struct BoardReport {
            /// Newest first.
            pub landed: Vec<LandedItem>,
            /// The items that wait for a person.
            pub stuck: Vec<StuckItem>,
            pub stuck_total: usize,
            /// With a `window`: the items that became done since then and still are, landed or not, newest first.
            pub finished: Vec<FinishedItem>,
            pub finished_total: usize,
            /// The items that `landing` counts, in the order that they land in.
            pub queued: Vec<Item>,
            pub queues: Vec<QueueState>,
            pub workers: Vec<Worker>,
            pub paused: Option<Pause>,
            /// What each item's attempts have cost since then, the dearest first.
            pub costs: Vec<ItemCost>,
            /// Their sum. Null if no run's cost is known.
            pub cost_usd: Option<Dollars>,
            /// How many runs are in no sum, since their cost is not known.
            pub unpriced_runs: usize,
            pub running: usize,
            pub ready: usize,
            /// In a queue, or waiting to enter one.
            pub landing: usize,
            /// There is more than these lists hold.
            pub truncated: bool,
            pub stale: bool,
        }

        pub struct FinishedItem {
            pub item: Item,
            pub at: Timestamp,
            /// Its holder, or the person who closed it.
            pub by: Option<String>,
            pub note: Option<Text>,
            pub landed: Option<Landed>,
            /// The runs that its verdict rested on.
            pub evidence: Vec<Digest>,
        }

        pub struct ItemCost {
            pub item: ItemId,
            pub cost_usd: Dollars,
        }

        pub struct StuckItem {
            pub item: Item,
            pub change: Option<Change>,
            pub why: Stuck,
            /// That of its last attempt, which may be a question.
            pub note: Option<Text>,
        }

        #[derive(Copy, PartialEq)]
        pub enum Stuck {
            Question,
            Review,
            /// A stranger wrote its text.
            Unapproved,
            Parked,
            /// Its predecessors landed in different clones, so no worker has them all.
            Split,
            /// Its work could not be pushed, and only its own clone can land it.
            Unpushed,
        }
    }
}
