//! What nodes say to each other.

pub mod envelope;
pub mod frame;
pub mod ingress;
pub mod mail;
pub mod manifest;
pub mod message;
pub mod raft;
pub mod ruflo;
pub mod ticket;

pub(crate) mod replay;
