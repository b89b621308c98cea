//! Tokens, for callers that the daemon's user doesn't vouch for.

use std::collections::BTreeSet;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::{Action, Group};
use crate::{Code, Digest, Error, Name, PublicKey, Result, SpaceId, Span, Timestamp};

pub const MAX_TOKEN_TTL: Span = Span::days(365);
const PREFIX: &str = "harness_";

/// The text that a caller shows: a secret, its node's key, and the agent that it acts as. It has no `Debug` and no `Display`.
#[derive(Clone)]
pub struct Bearer {
    secret: String,
    /// The key that the node had when it made the token. One from 0.1.0 has none.
    pub node_key: Option<PublicKey>,
    pub agent: Name,
}

/// All that a node keeps of a token, besides its hash.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    /// The start of its hash.
    pub id: String,
    pub agent: Name,
    pub space: SpaceId,
    pub actions: BTreeSet<Action>,
    pub expires_at: Timestamp,
    /// The tokens that it was made from, the first first. It goes when any of them does.
    pub made_from: Vec<String>,
}

/// The token that a ticket or a grant was made with. It ends when that does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct MadeWith {
    pub id: String,
    pub expires_at: Timestamp,
}

/// A node tells the board that these tokens of its own are revoked, which ends their tickets and grants.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EndTokens {
    pub ids: BTreeSet<String>,
}

shapes! {
    calls {
        /// For the calling agent, in the call's space.
        pub struct CreateToken {
            /// The default is those of the caller's token, or else all that read and work.
            pub actions: Option<BTreeSet<Action>>,
            /// The default is a day, or less if the caller's token ends sooner.
            pub ttl_ms: Option<Span>,
        }

        pub struct ListTokens {}

        pub struct RevokeToken {
            /// Its id, or a unique prefix of it.
            pub id: String,
        }
    }

    replies {
        pub struct Created {
            /// Shown this once.
            pub token: String,
            #[serde(flatten)]
            pub terms: Token,
        }

        pub struct Tokens {
            pub tokens: Vec<Token>,
            /// After a revocation: the space had no quorum, so their tickets and grants end once it has.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            pub unconfirmed: bool,
        }
    }
}

impl Token {
    /// Reading the output of runs comes with any action that does work.
    pub fn allows(&self, action: Action) -> bool {
        let works = |held: &Action| held.group() == Group::Work && *held != Action::Tokens;
        self.actions.contains(&action) || (action == Action::ReadOutput && self.actions.iter().any(works))
    }
}

impl MadeWith {
    /// When something ends that is asked to last until `wanted`.
    pub fn cap(token: Option<&Self>, wanted: Timestamp) -> Timestamp {
        token.map_or(wanted, |token| wanted.min(token.expires_at))
    }
}

impl Bearer {
    pub fn new(seed: [u8; 32], node_key: PublicKey, agent: Name) -> Self {
        Self { secret: Digest(seed).hex(), node_key: Some(node_key), agent }
    }

    pub fn reveal(&self) -> String {
        let node_key = self.node_key.map(|key| key.to_string()).unwrap_or_default();
        format!("{PREFIX}{}{node_key}.{}", self.secret, self.agent)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.reveal())
    }

    /// The refusal is the same whatever is wrong with the token.
    pub fn refused() -> Error {
        Code::Denied
            .error("the token is missing, unknown, expired or revoked", "Get one from `harnessctl token create`.")
    }
}

impl FromStr for Bearer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (hex, agent) = text.trim().strip_prefix(PREFIX)?.split_once('.')?;
            let (secret, node_key) = hex.split_at_checked(64)?;
            let node_key = if node_key.is_empty() { None } else { Some(node_key.parse().ok()?) };
            let bearer = Self { secret: secret.into(), node_key, agent: agent.parse().ok()? };
            secret.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(bearer)
        };
        parse().ok_or_else(Self::refused)
    }
}

needs! {
    CreateToken, ListTokens, RevokeToken => Tokens;
    EndTokens => Sync;
}
