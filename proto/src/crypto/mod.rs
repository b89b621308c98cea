//! Node keys, signatures and Merkle trees.

pub mod merkle;

pub(crate) mod key;
pub(crate) mod rotation;
