//! A copy of just the records that a guard reads, as lines of changes. `harnessctl` makes a board of them when the
//! node doesn't answer, and so judges a change by the very rules that the node would.
//!
//! A line is the index of a Raft entry, and then after each tab a key in hex, a space and the value, or no value to delete it.

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use harness_proto::board::guard::Inspect;
use harness_proto::{Result, SpaceId};

use crate::table::{Bytes, Direction, Lookup, Range, Tables, in_range, prefixed};
use crate::{Board, Inspector, Reader, Shared};

/// Holds the clocks, which change with every entry and matter only beside a change to the others.
const META: &[u8] = b"meta\0";
/// The prefixes of the keys that are copied.
pub const GUARDED: &[&[u8]] = &[b"lease\0", b"lost\0", b"renewal\0", b"roster\0", META];

#[derive(Default)]
pub struct LeaseJournal {
    records: BTreeMap<Bytes, Bytes>,
    /// The entry of the last line.
    pub index: u64,
    /// How much of the text was whole lines.
    pub length: usize,
}

/// A board that nothing else uses.
struct Loaded(Board<LeaseJournal>);

impl LeaseJournal {
    /// Reads up to the first line that is cut off or damaged.
    pub fn parse(text: &[u8]) -> Self {
        let mut journal = Self::default();
        for line in text.split_inclusive(|byte| *byte == b'\n') {
            let Some((index, changes)) = parse_line(line) else { break };
            changes.into_iter().for_each(|(key, value)| journal.set_bytes(key, value));
            journal.index = index;
            journal.length += line.len();
        }
        journal
    }

    /// The records as they are in a board's own tables.
    pub fn copy_of(tables: &impl Lookup, index: u64) -> Result<Self> {
        let mut records = BTreeMap::new();
        for prefix in GUARDED {
            records.extend(tables.scan_bytes(prefixed(prefix.to_vec()), Direction::Ascending, usize::MAX)?);
        }
        Ok(Self { records, index, length: 0 })
    }

    /// Refuses the changes that the board would.
    pub fn inspect(self, space: SpaceId, ask: &Inspect, inspector: &Inspector) -> Result<()> {
        Reader::new(Loaded(Board::load(space, self)?)).inspect(ask, inspector).map(drop)
    }

    /// One line with all the records.
    pub fn to_line(&self) -> Bytes {
        line(self.index, self.records.iter().map(|(key, value)| (key, Some(value))))
    }

    /// The line for what one entry changed, unless that means nothing to a guard.
    pub fn line_of<B: AsRef<[u8]>>(index: u64, changes: &BTreeMap<B, Option<B>>) -> Option<Bytes> {
        let matters = changes.keys().any(|key| key.as_ref() != META);
        matters.then(|| line(index, changes.iter().map(|(key, value)| (key, value.as_ref()))))
    }
}

fn line<B: AsRef<[u8]>>(index: u64, changes: impl Iterator<Item = (B, Option<B>)>) -> Bytes {
    let mut line = index.to_string().into_bytes();
    for (key, value) in changes {
        line.push(b'\t');
        line.extend(HEXLOWER.encode(key.as_ref()).as_bytes());
        line.push(b' ');
        line.extend(value.as_ref().map_or(&[][..], B::as_ref));
    }
    line.push(b'\n');
    line
}

type Change = (Bytes, Option<Bytes>);

fn parse_line(line: &[u8]) -> Option<(u64, Vec<Change>)> {
    // A power cut can leave zeros in the middle of a file that was never synced.
    let line = str::from_utf8(line).ok()?.strip_suffix('\n').filter(|line| !line.contains('\0'))?;
    let change = |field: &str| {
        let (key, value) = field.split_once(' ')?;
        Some((HEXLOWER.decode(key.as_bytes()).ok()?, (!value.is_empty()).then(|| value.into())))
    };
    let mut fields = line.split('\t');
    Some((fields.next()?.parse().ok()?, fields.map(change).collect::<Option<_>>()?))
}

impl Lookup for LeaseJournal {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.records.get(key).cloned())
    }

    fn scan_bytes(&self, range: Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let found = in_range(&self.records, &range, direction).take(limit);
        Ok(found.map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

impl Tables for LeaseJournal {
    fn set_bytes(&mut self, key: Bytes, value: Option<Bytes>) {
        match value {
            Some(value) => self.records.insert(key, value),
            None => self.records.remove(&key),
        };
    }
}

impl Lookup for Loaded {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.0.tables().get_bytes(key)
    }

    fn scan_bytes(&self, range: Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        self.0.tables().scan_bytes(range, direction, limit)
    }
}

impl Shared for Loaded {
    type Tables = LeaseJournal;

    fn with_board<R>(&self, read: impl FnOnce(&Board<LeaseJournal>) -> R) -> R {
        read(&self.0)
    }
}
