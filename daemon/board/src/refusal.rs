//! Why a request for a lease is refused, and what it could wait for.

use harness_proto::{Code, Error, Fence, WaiterId};
use serde::{Deserialize, Serialize};

/// Why a lease can't be granted now.
pub(crate) struct Refusal {
    pub error: Error,
    /// What to wait for, if waiting could turn this into a grant.
    pub behind: Option<Obstacle>,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { behind: (error.code == Code::Blocked).then_some(Obstacle::Dependencies), error }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// One thing that stops a request. There may be others, but no try can succeed until this one has gone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Obstacle {
    Lease(Fence),
    Waiter(WaiterId),
    /// Its item comes after others.
    Dependencies,
    /// It wants the next item, and has found none.
    NoItem,
}
