//! Documents that another program signed travel as text, so that no parser of ours tidies them first.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use serde_json::Value;

use crate::refusal::Reason;
use crate::wire::ruflo::{MessageType, PeerState, Signing, Trust};
use crate::{Digest, Name, SpaceId, Timestamp};

shapes! {
    calls {
        #[derive(Default)]
        #[serde(default)]
        pub struct RufloManifest {
            /// Leave JCS out, for a Ruflo that fails to send to peers that list it.
            pub legacy: bool,
        }

        pub struct RufloJoin {
            pub endpoint: String,
            /// Without one the peer is only listed: nothing goes to it or comes from it.
            pub manifest: Option<String>,
            pub name: Option<Name>,
            pub trust: Option<Trust>,
            /// The agent of this node who gets its messages. The default is the caller.
            pub to: Option<Name>,
        }

        pub struct RufloList {}

        pub struct RufloSetState {
            pub peer: Name,
            pub state: PeerState,
        }

        pub struct RufloRemove {
            pub peer: Name,
        }

        pub struct RufloSend {
            pub peer: Name,
            pub r#type: MessageType,
            #[serde(default)]
            pub payload: Value,
        }

        pub struct SubmitAction {
            pub signed: String,
            /// What a `ruview.semantic.publish` publishes.
            pub observation: Option<String>,
        }
    }

    replies {
        pub struct RufloPeer {
            /// Its address in mail is `NAME@ruflo`.
            pub name: Name,
            pub node_id: String,
            pub endpoint: String,
            pub public_key: Option<String>,
            pub trust: Trust,
            pub state: PeerState,
            /// How we sign for it, if we can.
            pub signing: Option<Signing>,
            pub space: SpaceId,
            pub to: Name,
            /// These two count from the daemon's start.
            pub accepted: u64,
            pub last_seen: Option<Timestamp>,
        }

        pub struct RufloPeers {
            pub node_id: String,
            pub listen: SocketAddr,
            pub peers: Vec<RufloPeer>,
            /// Frames refused since the daemon started, from anybody.
            pub refused: BTreeMap<Reason, u64>,
        }

        pub struct RufloSent {
            pub id: String,
            pub signing: Signing,
        }

        pub struct AcceptedAction {
            pub action: String,
            pub issuer: String,
            pub event_id: String,
            pub canonical_digest: Digest,
            pub replay_key: String,
            pub receipt: Digest,
        }
    }
}
