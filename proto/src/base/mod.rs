//! Ids, text, time, errors and canonical JSON. The crate's root re-exports them.

#[macro_use]
mod macros;

pub mod canonical;
pub mod refusal;
pub mod secrets;

mod details;
mod digest;
mod dollars;
mod error;
mod ids;
mod scope;
mod states;
mod text;
mod time;

pub use details::{Details, Finding, Ruling};
pub use digest::{Digest, Hasher};
pub use dollars::Dollars;
pub use error::{Class, Code, Error, Result};
pub use ids::{Fence, MAX_MEMBERS, RaftId, Recipient, SpaceId, WaiterId};
#[doc(hidden)]
pub use macros::ParsedText;
pub use scope::{RepoPath, Scope};
pub use states::{EventKind, MemberState};
pub use text::{
    Address, CommitId, ItemId, Label, Name, RepoId, RequestId, Resource, Text, Title, TreeId, bom_of, decode_text,
    line_at, without_bom,
};
pub use time::{SpaceTime, Span, Timestamp};
