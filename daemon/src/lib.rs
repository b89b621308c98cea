//! `harnessd`. docs/architecture.md describes its parts.

// From the bottom up: each module imports only those before it.
mod runtime;

mod net;

mod access;

mod consensus;

mod space;

mod ledger;

mod mail;

mod cluster;

mod bridge;

mod notify;

mod api;

mod services;

mod node;

pub use net::Network;
pub use net::tls::Credentials;
pub use node::{Machine, Node, main};
