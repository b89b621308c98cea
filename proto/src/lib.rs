//! Everything that crosses a harnessd boundary, and nothing that does I/O.
//!
//! Values are checked as they are parsed, so holding one of these types means it is well formed.
//!
//! ```
//! use harness_proto::{Digest, canonical};
//!
//! let text = canonical::to_string(&serde_json::json!({"b": 1, "a": [true]}))?;
//! assert_eq!(text, r#"{"a":[true],"b":1}"#);
//! assert!(Digest::of(text).to_string().starts_with("sha256:"));
//! # Ok::<(), harness_proto::Error>(())
//! ```

// From the bottom up: each module imports only those before it.
#[macro_use]
mod base;

pub mod crypto;

#[macro_use]
pub mod policy;

pub mod ledger;

pub mod board;

pub mod wire;

pub mod api;

pub use base::*;
pub use board::member::Agent;
pub use crypto::key::{Domain, NodeId, NodeIdPrefix, PublicKey, SecretKey, Signature};
pub use crypto::rotation::{Chain, Signer};
#[doc(hidden)]
pub use schemars;
pub use wire::replay::ReplayWindow;
