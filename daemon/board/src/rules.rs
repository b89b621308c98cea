//! The version of the board's rules, which cover every command, limit, scope overlap and Unicode folding.
//!
//! | Version | Change |
//! |---|---|
//! | 1 | A batch that can't be parsed applies as nothing. |
//! | 2 | The leader refuses such a batch, so a replica that can't parse one from a member is out of date, and halts. |
//! | | Work has a budget, globs have limits, and a write wakes only the waiters that it can affect. |
//! | | `overloaded` isn't remembered, `cancel` says whether it may steal, and old losses and carried receipts are deleted. |
//! | | A guest's run proves a check only for that guest's own work, and a blocked item can't be done. |
//! | | Items have parents, kept fields and text that waits for approval, and their checks can be edited. |
//! | | Items wait for a time, a file or an answer. Workers report themselves, and can be paused. A deadlock is broken. |
//! | | The reason for a cancel is kept as a note. A lease that is taken from a `run` lasts at least the default TTL. |
//!
//! Anything that changes an outcome needs a new version, and must apply only where `meta.rules` has reached it.

use harness_proto::{Code, Error, Result};

use crate::Board;
use crate::budget::{Budget, Terms};
use crate::table::Tables;

/// The newest version that this release supports.
pub const RULES: u32 = 2;

impl<T: Tables> Board<T> {
    pub fn rules(&self) -> u32 {
        self.meta.rules
    }

    pub(crate) fn has_budgets(&self) -> bool {
        self.meta.rules >= 2
    }

    pub(crate) fn new_budget(&self) -> Budget {
        Budget::new(if self.has_budgets() { Terms::Full } else { Terms::Unlimited })
    }

    pub(crate) fn raise_rules(&mut self, rules: u32) -> Result<()> {
        let had_budgets = self.has_budgets();
        self.meta.rules = self.meta.rules.max(rules);
        if self.has_budgets() && !had_budgets {
            // Replicas left 0.1.0 at different entries, so they differ in these, which now decide what work costs.
            self.restore_set_aside();
            self.restart_waiters()?;
        }
        Ok(())
    }

    /// The newest version above the board's that this release and every voter support.
    pub fn raisable_rules(&self) -> Option<u32> {
        let voters = || self.meta.voters.iter().map(|id| self.roster.with_raft_id(*id));
        let is_supported =
            |rules: &u32| voters().all(|voter| voter.is_some_and(|voter| voter.presence.supports(*rules)));
        (self.meta.rules + 1..=RULES).rfind(is_supported)
    }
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
