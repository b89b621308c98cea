//! Reading the landing queues.

use crate::board::landing::{Change, LandedItem, QueueId, QueueState};
use crate::board::work::Item;
use crate::board::worker::{Pause, Worker};
use crate::ledger::evidence::Checks;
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
