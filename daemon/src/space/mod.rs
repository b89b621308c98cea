//! One space's board on this node: the replica, its Raft group, and the renewal of leases and waiters.

pub mod leaves;

mod client;
mod edits;
mod group;
mod lease_file;
mod live_output;
mod refusals;
mod renewer;
mod replica;
mod state_machine;
mod topics;
mod unfiled;
mod verified;

pub use client::{BoardClient, Caller};
pub use edits::Edits;
pub use group::{RaftGroup, no_quorum};
pub use live_output::LiveOutputs;
pub use refusals::Refusals;
pub use renewer::LeaseRenewer;
pub use replica::Replica;
pub use unfiled::Run;
