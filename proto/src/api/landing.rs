//! Reading the landing queues.

use crate::board::landing::{Change, LandedItem, QueueId, QueueState};
use crate::board::work::Item;
use crate::ledger::evidence::Checks;
use crate::{Digest, RepoId, Text, Timestamp};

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
            pub running: usize,
            pub ready: usize,
            /// In a queue, or waiting to enter one.
            pub landing: usize,
            /// There is more than these lists hold.
            pub truncated: bool,
            pub stale: bool,
        }

        pub struct StuckItem {
            pub item: Item,
            pub change: Option<Change>,
            pub why: Stuck,
            /// That of its last attempt.
            pub note: Option<Text>,
        }

        #[derive(Copy, PartialEq)]
        pub enum Stuck {
            Review,
            Parked,
            /// Its predecessors landed in different clones, so no worker has them all.
            Split,
            /// Its work could not be pushed, and only its own clone can land it.
            Unpushed,
        }
    }
}
