//! For the person who looks after a space.

use std::collections::BTreeSet;

use crate::policy::Action;
use crate::{Name, Span, Timestamp};

shapes! {
    calls {
        /// Serves the dashboard on loopback, and makes a token for it that lasts at most until the daemon stops.
        pub struct OpenDashboard {
            /// The default is the port that it is on already, or else any.
            pub port: Option<u16>,
            pub ttl_ms: Span,
            #[serde(default)]
            pub read_only: bool,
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
