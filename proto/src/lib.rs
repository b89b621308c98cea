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

#[macro_use]
mod macros;

pub mod api;
pub mod bundle;
pub mod canonical;
pub mod checkpoint;
pub mod command;
pub mod envelope;
pub mod event;
pub mod evidence;
pub mod frame;
pub mod grant;
pub mod guard;
pub mod ingress;
pub mod lease;
pub mod mail;
pub mod manifest;
pub mod member;
pub mod merkle;
pub mod policy;
pub mod receipt;
pub mod ruflo;
pub mod secrets;
pub mod ticket;
pub mod token;
pub mod work;

mod digest;
mod error;
mod ids;
mod key;
mod lineage;
mod replay;
mod scope;
mod text;
mod time;

#[doc(hidden)]
pub use schemars;

pub use digest::{Digest, Hasher};
pub use error::{Class, Code, Details, Error, Result};
pub use ids::{Agent, Fence, RaftId, SpaceId, WaiterId};
pub use key::{Domain, NodeId, PublicKey, SecretKey, Signature};
pub use lineage::{Chain, Signer};
pub use replay::ReplayWindow;
pub use scope::{RepoPath, Scope};
pub use text::{Address, CommitId, ItemId, Label, Name, RepoId, RequestId, Resource, Text, Title, TreeId, line_at};
pub use time::{SpaceTime, Span, Timestamp};
