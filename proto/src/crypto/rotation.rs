//! A node's keys over time. Its id is the first, and each signs the next.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use crate::crypto::key::{Domain, NodeId, PublicKey};
use crate::{Digest, Result};

pub const MAX_ROTATIONS: usize = 32;
/// The new key, and the signature of the one before.
const ROTATION_BYTES: usize = 32 + 64;
const MAX_REMEMBERED: usize = 256;

/// The way from a node's id to a later key. Every signature carries it, so none needs a roster to be verified.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Chain(Arc<[u8]>);

/// A node, and the keys that it has proved to have had up to the one that signed.
#[derive(Clone, Debug)]
pub struct Signer {
    pub id: NodeId,
    later_keys: Vec<PublicKey>,
}

impl Chain {
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let is_whole = bytes.len().is_multiple_of(ROTATION_BYTES) && bytes.len() <= MAX_ROTATIONS * ROTATION_BYTES;
        is_whole.then(|| Self(bytes.into()))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn rotations(&self) -> usize {
        self.0.len() / ROTATION_BYTES
    }

    /// The key that it leads to, if it is what it claims.
    pub(crate) fn claimed_key(&self, id: NodeId) -> PublicKey {
        self.links().last().map_or(id.first_key(), |(key, _)| key)
    }

    pub(crate) fn extended(&self, id: NodeId, next: PublicKey, sign: impl FnOnce(&[u8]) -> [u8; 64]) -> Option<Self> {
        Self::from_bytes(&[self.as_bytes(), &next.0, &sign(&statement(id, self.rotations(), next))].concat())
    }

    pub(crate) fn verify(&self, id: NodeId) -> Result<Signer> {
        // Verified chains are cached, or each of a node's envelopes would cost one more check for each rotation.
        thread_local!(static GOOD: RefCell<HashSet<Digest>> = RefCell::default());
        let digest = (!self.0.is_empty()).then(|| Digest::of_parts([&id.0, self.as_bytes()]));
        if let Some(digest) = digest.filter(|digest| !GOOD.with_borrow(|good| good.contains(digest))) {
            let mut current = id.first_key();
            for (number, (next, signature)) in self.links().enumerate() {
                current.verify(id, Domain::Rotation, &statement(id, number, next), signature)?;
                current = next;
            }
            GOOD.with_borrow_mut(|good| {
                if good.len() == MAX_REMEMBERED {
                    good.clear();
                }
                good.insert(digest);
            });
        }
        Ok(Signer { id, later_keys: self.links().map(|(key, _)| key).collect() })
    }

    fn links(&self) -> impl Iterator<Item = (PublicKey, &[u8; 64])> {
        self.0
            .chunks_exact(ROTATION_BYTES)
            .filter_map(|link| Some((PublicKey(*link.first_chunk()?), link.last_chunk()?)))
    }
}

impl Signer {
    pub fn key(&self) -> PublicKey {
        self.later_keys.last().copied().unwrap_or(self.id.first_key())
    }

    /// Whether it signed with `key` or with a successor of it. A thief's rival chain passes through neither.
    pub fn descends_from(&self, key: PublicKey) -> bool {
        key == self.id.first_key() || self.later_keys.contains(&key)
    }
}

fn statement(id: NodeId, number: usize, next: PublicKey) -> Vec<u8> {
    [&id.0[..], &(number as u64).to_be_bytes(), &next.0].concat()
}
