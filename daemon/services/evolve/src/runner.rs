//! What a search needs of the place where its trials run: a local sandbox, or other nodes.

use harness_proto::{Digest, Result, Span};

use crate::{Harness, Outcome, TaskId};

/// One variant on one task.
pub struct Trial {
    pub harness: Harness,
    pub task: TaskId,
}

pub trait Runner {
    /// Gives `done` each outcome as it comes, with its variant's digest. `limit` is for each command.
    fn run(
        &self,
        trials: &[Trial],
        limit: Span,
        done: impl FnMut(Digest, Outcome) -> Result<()>,
    ) -> impl Future<Output = Result<()>>;
}
