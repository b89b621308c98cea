use crate::board::member::{Measure, Role};
use crate::policy::{Need, Via};
use crate::{Name, NodeId, PublicKey, Recipient};

shapes! {
    calls {
        pub struct GovernPeer {
            /// A name, a unique prefix of an id, or the fingerprint of a pending node.
            pub node: String,
            pub measure: Measure,
            /// For an approval. The default is peer.
            pub role: Option<Role>,
        }

        pub struct RotateKey {}

        pub struct ReloadPolicy {}

        pub struct Explain {
            /// The default is the calling agent.
            pub principal: Option<Recipient>,
            pub via: Option<Via>,
            pub need: Need,
        }

        /// Asks whether the agent may call an MCP tool.
        pub struct UseTool {
            pub tool: Name,
        }
    }

    replies {
        pub struct Rotated {
            pub id: NodeId,
            pub key: PublicKey,
            pub rotations: usize,
            /// The spaces that had no quorum, and accept the old key until they have.
            pub unconfirmed: Vec<Name>,
        }

        /// The user's own rules.
        pub struct PolicySummary {
            pub file: String,
            pub enforced: Vec<String>,
            pub observed: Vec<String>,
        }

        pub struct Explained {
            pub principal: String,
            pub role: String,
            #[serde(flatten)]
            pub verdict: Verdict,
            /// What the observed rules would make of it, if that is something else.
            pub observed: Option<Verdict>,
        }

        #[schemars(rename = "PolicyVerdict")]
        pub struct Verdict {
            pub allowed: bool,
            /// Those that decided it. With none, no rule permits it.
            pub rules: Vec<String>,
            /// The path or resource that was refused.
            pub about: Option<String>,
        }
    }
}
