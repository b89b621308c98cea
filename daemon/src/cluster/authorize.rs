//! Asking the policy about a request in a space, and recording a denial in that space's ledger.

use harness_proto::Result;
use tokio::task::JoinHandle;

use super::Space;
use crate::access::{AccessRequest, Policy};

#[must_use]
pub struct Authorization {
    result: Result<()>,
    recording: Option<JoinHandle<()>>,
}

pub fn authorize(policy: &Policy, space: Option<&Space>, request: &AccessRequest) -> Authorization {
    let (result, denial) = policy.check(space.map(|space| &space.name), request);
    Authorization {
        result,
        recording: space.zip(denial).and_then(|(space, denial)| space.ledger.record_denial(denial)),
    }
}

impl Authorization {
    /// The result at once, while any receipt is written in the background.
    pub fn now(self) -> Result<()> {
        self.result
    }

    /// The result, once any receipt of it can be found.
    pub async fn recorded(self) -> Result<()> {
        if let Some(recording) = self.recording {
            let _ = recording.await;
        }
        self.result
    }
}
