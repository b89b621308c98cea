//! Who may do what: the policy, and the tokens of callers that the daemon's user doesn't vouch for.

mod denials;
mod edit_rules;
mod paths;
mod policy;
mod rules;
mod tokens;

pub use policy::{AccessRequest, Decision, Policy, Principal};
pub use tokens::{Lifetime, LiveToken, Tokens};
