//! What two nodes tell each other first, and what they say if they can't talk.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::wire::envelope::SUITE;
use crate::{Code, Error};

/// The one version of the protocol that this release speaks.
const PROTOCOL: u32 = 2;

/// The body of the signed `hello` that opens a connection, and of its answer. Every release must be able to read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub software: String,
    /// New at each start, so that a peer can drop its connections to the process before.
    pub boot: Uuid,
    pub versions: Vec<u32>,
    pub suites: Vec<String>,
}

/// Why two nodes can't talk, worded for the user of each.
pub struct Mismatch {
    pub here: Error,
    pub there: Error,
}

impl Manifest {
    pub fn new(boot: Uuid) -> Self {
        let software = concat!("harnessd ", env!("CARGO_PKG_VERSION")).into();
        Self { software, boot, versions: vec![PROTOCOL], suites: vec![SUITE.into()] }
    }

    /// Checks a peer's manifest.
    pub fn check(&self) -> Result<(), Mismatch> {
        if !self.versions.contains(&PROTOCOL) {
            let theirs = self.versions.iter().copied().max().unwrap_or(0);
            return Err(Mismatch { here: upgrade_needed(PROTOCOL, theirs), there: upgrade_needed(theirs, PROTOCOL) });
        }
        if !self.suites.iter().any(|suite| suite == SUITE) {
            let message = format!("one node signs with {SUITE}, and the other with {:?}", self.suites);
            let error = Code::IncompatiblePeer.error(message, "Run the same release on both.");
            return Err(Mismatch { here: error.clone(), there: error });
        }
        Ok(())
    }
}

/// A peer's refusal of our `hello`. A node of protocol 1 lists both versions, its own last, and says no more.
pub fn explain_refusal(refusal: Error) -> Error {
    if refusal.message.ends_with(" and [1]") { upgrade_needed(PROTOCOL, 1) } else { refusal }
}

/// The message names the node to upgrade, since a log line leaves the hint out.
fn upgrade_needed(this: u32, other: u32) -> Error {
    let older = if this < other { "this node" } else { "the other node" };
    Code::IncompatiblePeer.error(
        format!("{older} must be upgraded: this one speaks protocol {this}, and the other protocol {other}"),
        format!("Install the newer release on {older}, and restart it. CHANGELOG.md has the steps."),
    )
}
