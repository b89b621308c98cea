//! RFC 6962 Merkle trees, over whatever stores the hashes of their complete subtrees.

use serde::{Deserialize, Serialize};

use crate::{Digest, Result};

/// The complete subtree of `2^level` leaves that starts at leaf `index << level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subtree {
    pub level: u32,
    pub index: u64,
}

/// A tree at one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct TreeHead {
    pub size: u64,
    pub root: Digest,
}

/// The right edge of a tree: all that is needed to extend it and to know its root.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Frontier {
    size: u64,
    /// One hash for each set bit of `size`, largest subtree first.
    peaks: Vec<Digest>,
}

impl Frontier {
    pub fn load(size: u64, stored: &impl Fn(Subtree) -> Result<Digest>) -> Result<Self> {
        Ok(Self { size, peaks: peaks(0, size, stored)? })
    }

    /// Appends a leaf, and returns the subtrees that it completes.
    pub fn push(&mut self, leaf: &[u8]) -> Vec<(Subtree, Digest)> {
        self.push_hash(leaf_hash(leaf))
    }

    /// Like [`Self::push`], for a leaf whose hash is known.
    pub fn push_hash(&mut self, mut hash: Digest) -> Vec<(Subtree, Digest)> {
        let mut subtree = Subtree { level: 0, index: self.size };
        let mut completed = vec![(subtree, hash)];
        while subtree.index % 2 == 1
            && let Some(left) = self.peaks.pop()
        {
            subtree = Subtree { level: subtree.level + 1, index: subtree.index / 2 };
            hash = parent(left, hash);
            completed.push((subtree, hash));
        }
        self.peaks.push(hash);
        self.size += 1;
        completed
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn head(&self) -> TreeHead {
        TreeHead { size: self.size, root: fold(&self.peaks) }
    }
}

/// The hashes that prove that the tree of `new` leaves extends the tree of `old`.
pub fn consistency_proof(old: u64, new: u64, stored: &impl Fn(Subtree) -> Result<Digest>) -> Result<Vec<Digest>> {
    let mut proof = Vec::new();
    if old == 0 || old >= new {
        return Ok(proof);
    }
    let (mut start, mut end) = (0, new);
    while end != old {
        let middle = start + (1 << (end - start - 1).ilog2());
        if old <= middle {
            proof.push(fold(&peaks(middle, end, stored)?));
            end = middle;
        } else {
            proof.push(fold(&peaks(start, middle, stored)?));
            start = middle;
        }
    }
    if start != 0 {
        proof.push(fold(&peaks(start, end, stored)?));
    }
    proof.reverse();
    Ok(proof)
}

/// The hashes that prove that leaf `index` is in the tree of `size` leaves.
pub fn inclusion_proof(index: u64, size: u64, stored: &impl Fn(Subtree) -> Result<Digest>) -> Result<Vec<Digest>> {
    siblings(index, size).into_iter().map(|(start, end)| Ok(fold(&peaks(start, end, stored)?))).collect()
}

/// The leaves under each sibling on the way up from leaf `index`.
fn siblings(index: u64, size: u64) -> Vec<(u64, u64)> {
    let mut start = 0;
    let mut end = size;
    let mut found = Vec::new();
    while end - start > 1 {
        let middle = start + (1 << (end - start - 1).ilog2());
        if index < middle {
            found.push((middle, std::mem::replace(&mut end, middle)));
        } else {
            found.push((std::mem::replace(&mut start, middle), middle));
        }
    }
    found.reverse();
    found
}

impl TreeHead {
    /// Whether `proof` shows that `leaf` is this tree's leaf `index`.
    pub fn includes(&self, index: u64, leaf: &[u8], proof: &[Digest]) -> bool {
        let siblings = siblings(index, self.size);
        let climb = |hash, ((start, _), sibling): (&(u64, u64), &Digest)| {
            if *start > index { parent(hash, *sibling) } else { parent(*sibling, hash) }
        };
        index < self.size
            && siblings.len() == proof.len()
            && siblings.iter().zip(proof).fold(leaf_hash(leaf), climb) == self.root
    }

    /// Whether `proof` shows that this tree starts with all the leaves of `old`.
    pub fn extends(&self, old: &TreeHead, proof: &[Digest]) -> bool {
        match old.size {
            0 => proof.is_empty(),
            size if size > self.size => false,
            _ => rebuild(0, self.size, old, proof) == Some((old.root, self.root)),
        }
    }
}

/// The hashes of leaves `start..old.size` and `start..end`, as the proof has them.
fn rebuild(start: u64, end: u64, old: &TreeHead, proof: &[Digest]) -> Option<(Digest, Digest)> {
    if end == old.size {
        return match (start, proof) {
            (0, []) => Some((old.root, old.root)),
            (1.., [hash]) => Some((*hash, *hash)),
            _ => None,
        };
    }
    let (&sibling, rest) = proof.split_last()?;
    let middle = start + (1 << (end - start - 1).ilog2());
    if old.size <= middle {
        rebuild(start, middle, old, rest).map(|(before, after)| (before, parent(after, sibling)))
    } else {
        rebuild(middle, end, old, rest).map(|(before, after)| (parent(sibling, before), parent(sibling, after)))
    }
}

fn peaks(mut start: u64, end: u64, stored: &impl Fn(Subtree) -> Result<Digest>) -> Result<Vec<Digest>> {
    let mut peaks = Vec::new();
    while start < end {
        let level = (end - start).ilog2();
        peaks.push(stored(Subtree { level, index: start >> level })?);
        start += 1 << level;
    }
    Ok(peaks)
}

fn fold(peaks: &[Digest]) -> Digest {
    peaks.iter().copied().rev().reduce(|right, left| parent(left, right)).unwrap_or_else(|| Digest::of([]))
}

pub(crate) fn leaf_hash(leaf: &[u8]) -> Digest {
    Digest::of_parts([&[0][..], leaf])
}

fn parent(left: Digest, right: Digest) -> Digest {
    Digest::of_parts([&[1][..], &left.0, &right.0])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The definition in RFC 6962, section 2.1.
    fn root_by_definition(leaves: &[u8]) -> Digest {
        match leaves {
            [] => Digest::of([]),
            [leaf] => Digest::of([0, *leaf]),
            _ => {
                let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
                Digest::of([&[1][..], &root_by_definition(left).0, &root_by_definition(right).0].concat())
            }
        }
    }

    #[test]
    fn every_pair_of_sizes_is_proved_and_no_other_history() {
        let leaves: Vec<u8> = (0..40).collect();
        let (mut frontier, mut hashes) = (Frontier::default(), BTreeMap::new());
        let mut heads = vec![frontier.head()];
        for leaf in &leaves {
            hashes.extend(frontier.push(&[*leaf]));
            heads.push(frontier.head());
        }
        let stored = |subtree| Ok(hashes[&subtree]);
        for new in &heads {
            assert_eq!(new.root, root_by_definition(&leaves[..new.size as usize]));
            assert_eq!(Frontier::load(new.size, &stored).unwrap().head(), *new);
            for old in heads.iter().take(new.size as usize + 1).skip(1) {
                let proof = consistency_proof(old.size, new.size, &stored).unwrap();
                let (forged, last) = (Digest::of("forged"), old.size - 1);
                let path = inclusion_proof(last, new.size, &stored).unwrap();
                assert!(new.includes(last, &[last as u8], &path));
                assert!(!new.includes(last, &[99], &path) && !new.includes(last ^ 1, &[last as u8], &path));
                assert!(new.extends(old, &proof));
                assert!(!new.extends(&TreeHead { root: forged, ..*old }, &proof));
                assert!(!TreeHead { root: forged, ..*new }.extends(old, &proof));
                assert!(!new.extends(old, &[&proof[..], &[forged]].concat()));
            }
        }
        // The example of section 2.1.3: from three leaves to seven, the proof is c, d, g and l.
        let expected = [2..3, 3..4, 0..2, 4..7].map(|range| root_by_definition(&leaves[range]));
        assert_eq!(consistency_proof(3, 7, &stored).unwrap(), expected);
        // And the audit path of leaf 3 is c, g and l.
        assert_eq!(inclusion_proof(3, 7, &stored).unwrap(), [expected[0], expected[2], expected[3]]);
    }
}
