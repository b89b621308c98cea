//! The blocks that were read last, unpacked, each with the range of keys that it answers for.
//!
//! Most lookups are for a key near the one before, and many are for a key that isn't there, such as a new request id.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use harness_board::table::Bytes;

use crate::block::Block;

const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct BlockCache {
    /// By the start of each range, with its end unless that is the last block's.
    blocks: BTreeMap<Bytes, (Arc<Block>, Option<Bytes>)>,
    bytes: usize,
}

impl BlockCache {
    /// The block that `key` would be in.
    pub fn find(&self, key: &[u8]) -> Option<Arc<Block>> {
        let (_, (block, end)) = self.blocks.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back()?;
        end.as_ref().is_none_or(|end| key < end.as_slice()).then(|| block.clone())
    }

    /// A full cache is emptied, which costs a few reads and needs no record of use.
    pub fn insert(&mut self, start: Bytes, end: Option<Bytes>, block: Arc<Block>) {
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += block.bytes();
        self.blocks.insert(start, (block, end));
    }

    pub fn remove(&mut self, start: &[u8]) {
        self.bytes -= self.blocks.remove(start).map_or(0, |(block, _)| block.bytes());
    }
}
