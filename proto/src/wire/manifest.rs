//! What two nodes tell each other first, and the terms they then speak on.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Code, Result};

/// What this release speaks, best first.
const VERSIONS: [u32; 1] = [1];
const SUITES: [&str; 1] = ["ed25519-jcs-v1"];

/// The body of the signed `hello` that opens a connection, and of its answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub software: String,
    /// New at each start, so that a peer can drop its connections to the process before.
    pub boot: Uuid,
    pub versions: Vec<u32>,
    pub suites: Vec<String>,
}

/// A protocol version and a signing suite, both of which this release speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub(crate) version: u32,
    pub(crate) suite: &'static str,
}

impl Manifest {
    pub fn new(boot: Uuid) -> Self {
        Self {
            software: concat!("harnessd ", env!("CARGO_PKG_VERSION")).into(),
            boot,
            versions: VERSIONS.into(),
            suites: SUITES.map(String::from).into(),
        }
    }

    /// The best terms that this peer's manifest shares with ours.
    pub fn negotiate(&self) -> Result<Terms> {
        Terms::best_of(&self.versions, &self.suites)
    }
}

impl Terms {
    /// For what is signed outside a negotiation: a `hello`, and envelopes that enter the log.
    pub const BASE: Self = Self { version: VERSIONS[0], suite: SUITES[0] };

    pub(crate) fn best_of(versions: &[u32], suites: &[String]) -> Result<Self> {
        let refuse = |message| Code::IncompatiblePeer.error(message, "Upgrade the older of the two nodes.");
        let version = VERSIONS.into_iter().find(|ours| versions.contains(ours));
        let suite = SUITES.into_iter().find(|ours| suites.iter().any(|theirs| theirs == ours));
        Ok(Self {
            version: version
                .ok_or_else(|| refuse(format!("no common protocol version in {versions:?} and {VERSIONS:?}")))?,
            suite: suite.ok_or_else(|| refuse(format!("no common signing suite in {suites:?} and {SUITES:?}")))?,
        })
    }
}
