//! Neighbouring pairs, compressed into one value.
//!
//! sled's time and memory go by the key, and its start reads every byte written since the last one.

use harness_board::table::Bytes;

const MAX_PAIRS: usize = 32;
const MAX_BYTES: usize = 16 << 10;
/// The limit for a block with a value that was overwritten. Such values tend to change again, which rewrites the block.
const MAX_HOT_BYTES: usize = 1 << 10;

/// Keys and values in turn, in order, each after its length.
#[derive(Default)]
pub struct Block(Bytes);

pub struct Pair<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    replaced: bool,
}

impl Block {
    /// The last key goes first and uncompressed, so that looking up a key past the end needs no decompression.
    pub fn pack(pairs: &[Pair]) -> Bytes {
        let mut plain = Vec::with_capacity(pairs.iter().map(Pair::bytes).sum());
        let mut packed = Vec::new();
        pairs.iter().flat_map(|pair| [pair.key, pair.value]).for_each(|field| push_field(&mut plain, field));
        push_field(&mut packed, pairs.last().map_or(&[], |pair| pair.key));
        packed.extend(lz4_flex::compress_prepend_size(&plain));
        packed
    }

    pub fn unpack(mut packed: &[u8]) -> Option<Self> {
        take_field(&mut packed)?;
        lz4_flex::decompress_size_prepended(packed).ok().map(Self)
    }

    pub fn ends_before(mut packed: &[u8], key: &[u8]) -> bool {
        take_field(&mut packed).is_some_and(|last| last < key)
    }

    pub fn pairs(&self) -> impl Iterator<Item = Pair<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            Some(Pair { key: take_field(&mut rest)?, value: take_field(&mut rest)?, replaced: false })
        })
    }

    /// The block's pairs once `changes`, which are in order, are made.
    pub fn with<'a>(&'a self, changes: &[(&'a Bytes, &'a Option<Bytes>)]) -> Vec<Pair<'a>> {
        let mut old = self.pairs().peekable();
        let mut merged = Vec::new();
        for (key, value) in changes {
            merged.extend(std::iter::from_fn(|| old.next_if(|pair| pair.key < key.as_slice())));
            let replaced = old.next_if(|pair| pair.key == key.as_slice()).is_some();
            merged.extend(value.as_ref().map(|value| Pair { key, value, replaced }));
        }
        merged.extend(old);
        merged
    }
}

impl Pair<'_> {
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

fn push_field(out: &mut Bytes, field: &[u8]) {
    out.extend((field.len() as u32).to_be_bytes());
    out.extend(field);
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(*bytes.split_off(..4)?.as_array()?);
    bytes.split_off(..length as usize)
}
