//! What a user can do, as typed functions that neither parse arguments nor print.
//!
//! Each rule that runs on the caller's side stands here once, for the CLI, the MCP server and the hook. A command that
//! is only one API call needs no function here: it passes the call's type to [`session::Session::write`] or to the client.
//!
//! A parameter type that the command line fills as it is derives `clap::Args`, so its fields' comments are help text.
//! The type's own comment is a plain one, since a doc comment would replace the help of each command that takes it.

pub mod activity;
pub mod agent_name;
#[cfg(feature = "audit")]
pub mod audit;
pub mod audit_summary;
pub mod backlog;
#[cfg(feature = "brain")]
pub mod brain;
pub mod build_inputs;
pub mod degraded;
pub mod doctor;
pub mod events;
pub mod evolve;
pub mod gate;
mod gh;
pub mod guard;
pub mod hand_in;
pub mod hook_calls;
pub mod input;
pub mod landing;
mod last_known;
pub mod leases;
pub mod logs;
pub mod mail;
pub mod node;
pub mod receipts;
pub mod renewer;
#[cfg(feature = "router")]
pub mod route;
pub mod session;
pub mod setup;
pub mod when;
pub mod work;

use harness_proto::{Span, Timestamp};

pub fn now() -> Timestamp {
    std::time::SystemTime::now().into()
}

/// The time that was `span` before now.
pub fn ago(span: Span) -> Timestamp {
    now() - span
}
