//! The version of the board's rules, which cover every command, limit, scope overlap and Unicode folding.
//!
//! | Version | Change |
//! |---|---|
//! | 1 | A batch that can't be parsed applies as nothing. |
//! | 2 | The leader refuses such a batch, so a replica that can't parse one from a member is out of date, and halts. |
//!
//! Anything that changes an outcome needs a new version, and must apply only where `meta.rules` has reached it.

use harness_proto::board::command::{MAX_BATCH_BYTES, Signed};
use harness_proto::wire::ingress::Inbound;
use harness_proto::{Code, Error, Result};

use crate::Board;
use crate::table::Tables;

/// The newest version that this release supports.
pub const RULES: u32 = 2;

impl<T: Tables> Board<T> {
    pub fn rules(&self) -> u32 {
        self.meta.rules
    }

    /// The newest version above the board's that this release and every voter support.
    pub fn raisable_rules(&self) -> Option<u32> {
        let voters = || self.meta.voters.iter().map(|id| self.roster.with_raft_id(*id));
        let is_supported =
            |rules: &u32| voters().all(|voter| voter.is_some_and(|voter| voter.presence.supports(*rules)));
        (self.meta.rules + 1..=RULES).rfind(is_supported)
    }
}

/// Refuses a batch that would halt the replicas. The leader calls this before it appends any batch to the log.
pub fn check_readable(envelope: &str) -> Result<()> {
    Inbound::<Signed, _>::parse(envelope.as_bytes(), MAX_BATCH_BYTES).map(drop)
}

pub(crate) fn check_supported(rules: u32) -> Result<()> {
    if rules > RULES {
        return Err(out_of_date(format!(
            "it uses version {rules} of the board's rules, and this release knows {RULES}"
        )));
    }
    Ok(())
}

/// The error for a member's batch that this release can't parse.
pub(crate) fn unknown_command(cause: &Error) -> Error {
    // serde goes on to list every name that it knows.
    let cause = cause.message.split(", expected").next().unwrap_or_default().trim_start_matches("malformed envelope: ");
    out_of_date(format!("it holds a command that this release doesn't know ({cause:.200})"))
}

fn out_of_date(message: String) -> Error {
    Code::UnsupportedFormat.error(message, "Upgrade harnessd on this node.")
}
