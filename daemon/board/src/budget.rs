//! How much work a command may do. It is counted in steps and never timed, so every replica stops at the same point.
//!
//! A step is about one comparison of two characters. The numbers here, and every count of steps, are part of the rules.

use harness_proto::{Code, Error};

/// What any search for a conflict may take. Once an entry has taken this much, it starts no more costly work.
const FULL_STEPS: u64 = 400_000;
/// What a search may take that must not hold up others.
const QUICK_STEPS: u64 = 40_000;

/// A look-up in an ordered map.
pub(crate) const SEEK_STEPS: u64 = 40;
/// A record that is written.
pub(crate) const WRITE_STEPS: u64 = 1_000;

pub(crate) struct Budget {
    terms: Terms,
    spent: u64,
    /// Where the present search must stop.
    limit: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Terms {
    /// For rules 1, which had no budget.
    Unlimited,
    Full,
    Quick,
}

/// How many more steps than usual a search may take, under each of the terms.
pub(crate) struct Allowance {
    pub full: u64,
    pub quick: u64,
}

/// The search has stopped, and its answer is unknown.
#[derive(Debug)]
pub(crate) struct OverBudget;

impl Budget {
    pub fn new(terms: Terms) -> Self {
        let mut budget = Self { terms, spent: 0, limit: 0 };
        budget.begin_search(Allowance { full: 0, quick: 0 });
        budget
    }

    /// The requests of an entry share a budget. Those after a costly one must be quick, or come again.
    pub fn begin_request(&mut self) {
        if self.is_spent() {
            self.terms = Terms::Quick;
        }
    }

    pub fn keep_only_a_quarter(&mut self) {
        self.count(FULL_STEPS / 4 * 3);
    }

    pub fn begin_search(&mut self, allowance: Allowance) {
        self.limit = match self.terms {
            Terms::Unlimited => u64::MAX,
            Terms::Full => self.spent + FULL_STEPS + allowance.full,
            Terms::Quick => self.spent + QUICK_STEPS + allowance.quick,
        };
    }

    pub fn spend(&mut self, steps: u64) -> Result<(), OverBudget> {
        self.count(steps);
        if self.spent > self.limit { Err(OverBudget) } else { Ok(()) }
    }

    /// Counts work that can't be stopped halfway.
    pub fn count(&mut self, steps: u64) {
        self.spent = self.spent.saturating_add(steps);
    }

    pub fn is_spent(&self) -> bool {
        self.is_limited() && self.spent >= FULL_STEPS
    }

    pub fn is_limited(&self) -> bool {
        self.terms != Terms::Unlimited
    }

    pub fn is_quick(&self) -> bool {
        self.terms == Terms::Quick
    }

    /// The answer to a request whose search ran over.
    pub fn refusal(&self) -> Error {
        if self.is_quick() {
            return deferred();
        }
        Code::TooLarge.error(
            "comparing these paths with those that are held would take too long; nothing was changed",
            "Name fewer globs at once, or start each with a folder, as in src/parse/**/*.rs.",
        )
    }
}

pub(crate) fn deferred() -> Error {
    Code::Deferred.error("the board is still working through this request", "Send it again.")
}
