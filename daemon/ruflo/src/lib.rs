//! Ruflo's signed formats. Nothing here does I/O or reads a clock: callers bring keys, the time and replay stores.
//!
//! Each check returns the type that the next one needs, and a refusal carries the format's own reason.
//!
//! ```
//! use harness_proto::wire::ruflo::{MessageType, Signing};
//! use harness_ruflo::frame::{Draft, Frame};
//! use harness_ruflo::{Mode, PrivateKey};
//!
//! let (key, now) = (PrivateKey::from_seed([7; 32]), "2026-08-01T10:00:00Z".parse()?);
//! let (source, target) = ("a".parse()?, "b".parse()?);
//! let draft = Draft { id: "1", kind: MessageType::Heartbeat, source: &source, target: &target, body: 5.into(), at: now };
//! let wire = draft.sign(&key, Signing::Jcs)?;
//! let message = Frame::parse(&wire)?.verify(&key.public(), Mode::RequireJcs)?.addressed_to(&target, now)?;
//! assert_eq!(message.body, Some(5.into()));
//! # Ok::<(), harness_proto::Error>(())
//! ```

pub mod frame;
pub mod manifest;
pub mod product;

mod endpoint;
mod json;
mod key;
mod policy;

pub use endpoint::{Endpoint, PeerId};
pub use json::MAX_DOCUMENT_BYTES;
pub use key::{PrivateKey, PublicKey};
pub use policy::{Claim, JCS_PROTOCOL, MAX_AGE, MAX_AHEAD, Mode, permits};
