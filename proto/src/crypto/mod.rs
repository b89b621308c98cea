//! Node keys, signatures and Merkle trees.

pub mod ed25519;
pub mod merkle;

pub(crate) mod key;
pub(crate) mod rotation;
