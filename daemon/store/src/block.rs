//! Neighbouring pairs, compressed into one value, since sled's time and memory go by the key.

use harness_board::table::Bytes;

use crate::Change;

const MAX_PAIRS: usize = 128;
const MAX_BYTES: usize = 16 << 10;
/// The limit for a block with a value that was overwritten. Such values tend to change again, which rewrites the block.
const MAX_HOT_BYTES: usize = 2 << 10;

#[derive(Default)]
pub struct Block {
    /// Keys and values in turn, in order, each after its length.
    plain: Bytes,
    /// Where each pair starts there.
    starts: Vec<usize>,
}

#[derive(Default)]
pub struct Pair<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    replaced: bool,
}

impl Block {
    pub fn pack(pairs: &[Pair]) -> Bytes {
        let mut plain = Vec::with_capacity(pairs.iter().map(Pair::bytes).sum());
        pairs.iter().flat_map(|pair| [pair.key, pair.value]).for_each(|field| push_field(&mut plain, field));
        lz4_flex::compress_prepend_size(&plain)
    }

    pub fn unpack(packed: &[u8]) -> Option<Self> {
        let plain = lz4_flex::decompress_size_prepended(packed).ok()?;
        let mut starts = Vec::with_capacity(MAX_PAIRS);
        let mut rest = &plain[..];
        while !rest.is_empty() {
            starts.push(plain.len() - rest.len());
            Pair::take(&mut rest)?;
        }
        Some(Self { plain, starts })
    }

    pub fn bytes(&self) -> usize {
        self.plain.len()
    }

    pub fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let index = self.starts.binary_search_by_key(&key, |start| self.pair_at(*start).key).ok()?;
        Some(self.pair_at(self.starts[index]).value)
    }

    pub fn pairs(&self) -> impl DoubleEndedIterator<Item = Pair<'_>> {
        self.starts.iter().map(|start| self.pair_at(*start))
    }

    /// Whether `key` and those after it had better start a block of their own than have this one written again.
    pub fn is_full_before(&self, key: &[u8]) -> bool {
        (2 * self.starts.len() >= MAX_PAIRS || 2 * self.bytes() >= MAX_BYTES)
            && self.pairs().next_back().is_some_and(|last| last.key < key)
    }

    /// The block's pairs once `changes`, which are in order, are made.
    pub fn with<'a>(&'a self, changes: &[Change<'a>]) -> Vec<Pair<'a>> {
        let mut old = self.pairs().peekable();
        let mut merged = Vec::with_capacity(self.starts.len() + changes.len());
        for &(key, value) in changes {
            merged.extend(std::iter::from_fn(|| old.next_if(|pair| pair.key < key)));
            let replaced = old.next_if(|pair| pair.key == key).is_some();
            merged.extend(value.map(|value| Pair { key, value, replaced }));
        }
        merged.extend(old);
        merged
    }

    fn pair_at(&self, start: usize) -> Pair<'_> {
        Pair::take(&mut &self.plain[start..]).unwrap_or_default()
    }
}

impl<'a> Pair<'a> {
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(Self { key: take_field(bytes)?, value: take_field(bytes)?, replaced: false })
    }

    fn bytes(&self) -> usize {
        8 + self.key.len() + self.value.len()
    }
}

/// Cuts pairs into the runs that each make a block.
pub fn runs<'a>(mut pairs: &'a [Pair<'a>]) -> impl Iterator<Item = &'a [Pair<'a>]> {
    // The runs are of even length, or keys that arrive in random order would leave many blocks of one pair.
    let most = pairs.len().div_ceil(pairs.len().div_ceil(MAX_PAIRS).max(1));
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let mut limit = MAX_BYTES;
        let fits = |pair: &&Pair| {
            bytes += pair.bytes();
            limit = if pair.replaced { MAX_HOT_BYTES } else { limit };
            bytes <= limit
        };
        let count = pairs.iter().take(most).take_while(fits).count();
        pairs.split_off(..count.max(1))
    })
}

pub fn push_field(out: &mut Bytes, field: &[u8]) {
    out.extend((field.len() as u32).to_be_bytes());
    out.extend(field);
}

pub fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(*bytes.split_off(..4)?.as_array()?);
    bytes.split_off(..length as usize)
}
