//! Finds receipts by any mix of facets, newest first, without reading those that don't match.
//!
//! A facet's stamps are kept in blocks, each under the key of its oldest.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Bound;
use std::str::FromStr;

use harness_board::Pattern;
use harness_board::table::{Bytes, Direction, Key, Lookup, Range, Tables, prefixed};
use harness_proto::ledger::summary::Facets;
use harness_proto::{Digest, Error, ItemId, NodeId, Result, Scope, Timestamp, TreeId};
use serde::{Deserialize, Serialize};

use super::tables;

const BLOCK_STAMPS: usize = 32;
/// How many keys are read at once.
const FIRST_READ: usize = 1;
const LARGEST_READ: usize = 64;

pub enum Facet<'a> {
    Any,
    Kind(&'a str),
    Node(NodeId),
    /// An agent's name, without its node.
    Agent(&'a str),
    Item(&'a ItemId),
    Tree(&'a TreeId),
    /// Leases with a scope whose fixed part is this folded folder, and those with one further down.
    At(&'a str),
    Below(&'a str),
}

/// A receipt's time, and its number in the order of filing here. It is the same in every facet's index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stamp(pub u64, pub u64);

/// New entries of the indexes, gathered so that a commit reads and writes each block once.
#[derive(Default)]
pub struct Additions(BTreeMap<Bytes, Vec<Stamp>>);

/// The receipts that have at least one facet of each term.
pub struct Matches<'a, L> {
    tables: &'a L,
    terms: Vec<Vec<Postings>>,
    /// The newest that has not been ruled out or returned.
    pub candidate: Stamp,
    oldest: Stamp,
}

pub enum Step {
    Hit(Stamp),
    Miss,
    End,
}

/// A cursor over one facet's index, which reads further ahead each time.
struct Postings {
    prefix: Bytes,
    /// Whether each value is a block of stamps. If not, each key is one stamp.
    in_blocks: bool,
    /// Newest last.
    ahead: Vec<Stamp>,
    /// How many to read next, or `None` at its end.
    next_read: Option<usize>,
}

impl Facet<'_> {
    fn prefix(&self) -> Bytes {
        let index = Key::<()>::table("index");
        // The hash is cut short: a collision only costs reading a receipt that is then ruled out.
        let hashed = |index: Key<()>, text: &str| index.raw(&Digest::of(text).0[..12]);
        let key = match self {
            Self::Any => return tables::places().into_bytes(),
            Self::Kind(kind) => index.text("kind").text(kind),
            Self::Node(node) => index.text("node").raw(&node.0),
            Self::Agent(name) => index.text("agent").text(name),
            Self::Item(item) => index.text("item").text(item.as_str()),
            Self::Tree(tree) => index.text("tree").text(tree.as_str()),
            Self::At(folder) => hashed(index.text("at"), folder),
            Self::Below(folder) => hashed(index.text("below"), folder),
        };
        key.into_bytes()
    }
}

/// Each folder on the way to a scope's fixed part, folded, from the root's empty name down.
pub fn folders(scope: &Scope) -> Vec<String> {
    let start = Pattern::new(scope).fixed_start();
    [0].into_iter().chain(start.match_indices('/').map(|(at, _)| at + 1)).map(|end| start[..end].into()).collect()
}

impl Additions {
    pub fn add(&mut self, stamp: Stamp, facets: Facets) {
        for prefix in prefixes_of(facets) {
            let stamps = self.0.entry(prefix).or_default();
            // Two of a receipt's paths may be in one folder.
            if stamps.last() != Some(&stamp) {
                stamps.push(stamp);
            }
        }
    }

    pub fn write(self, tables: &mut impl Tables) -> Result<()> {
        self.0.into_iter().try_for_each(|(prefix, stamps)| post(tables, &prefix, stamps))
    }
}

fn prefixes_of(facets: Facets) -> Vec<Bytes> {
    let single = [
        Some(Facet::Kind(facets.kind.as_str())),
        Some(Facet::Node(facets.node_id)),
        facets.agent.as_ref().and_then(|agent| agent.split('@').next()).map(Facet::Agent),
        facets.item.as_ref().map(Facet::Item),
        facets.tree().map(Facet::Tree),
    ];
    let mut prefixes: Vec<_> = single.iter().flatten().map(Facet::prefix).collect();
    for path in facets.paths {
        let mut folders = folders(&Scope::Pattern(path));
        prefixes.extend(folders.pop().map(|folder| Facet::At(&folder).prefix()));
        prefixes.extend(folders.iter().map(|folder| Facet::Below(folder).prefix()));
    }
    prefixes
}

fn post(tables: &mut impl Tables, prefix: &[u8], mut stamps: Vec<Stamp>) -> Result<()> {
    stamps.sort();
    while let Some(newest) = stamps.last() {
        let block = tables.scan_bytes(up_to(prefix, *newest), Direction::Descending, 1)?.pop();
        let mut merged: Vec<_> = block.iter().flat_map(|(_, value)| unpack(value)).collect();
        let added = stamps.split_off(stamps.partition_point(|stamp| Some(stamp) < merged.first()));
        // Most come in order of time, and leave the blocks before them full.
        let in_order = merged.last() < added.first();
        if in_order && merged.len() == BLOCK_STAMPS {
            merged.clear();
        }
        merged.extend(added);
        merged.sort();
        let size = if in_order { BLOCK_STAMPS } else { merged.len().div_ceil(merged.len().div_ceil(BLOCK_STAMPS)) };
        for block in merged.chunks(size) {
            let packed = block.iter().flat_map(|stamp| stamp.to_bytes()).collect();
            tables.set_bytes([prefix, &block[0].to_bytes()].concat(), Some(packed));
        }
    }
    Ok(())
}

fn up_to(prefix: &[u8], stamp: Stamp) -> Range {
    (Bound::Included(prefix.into()), Bound::Included([prefix, &stamp.to_bytes()].concat()))
}

fn unpack(bytes: &[u8]) -> impl Iterator<Item = Stamp> {
    bytes.as_chunks().0.iter().map(Stamp::from_bytes)
}

/// The one indexed tree whose id starts with `typed`, or `typed` itself if none does.
pub fn whole_tree_id(tables: &impl Lookup, typed: &TreeId) -> Result<TreeId> {
    let mut start = Facet::Tree(typed).prefix();
    start.pop();
    let id_at = |direction| -> Result<Option<TreeId>> {
        let found = tables.scan_bytes(prefixed(start.clone()), direction, 1)?.pop();
        let id = found
            .and_then(|(key, _)| Some(key[start.len() - typed.as_str().len()..].split(|b| *b == 0).next()?.to_vec()));
        id.map(|id| String::from_utf8_lossy(&id).parse()).transpose()
    };
    match (id_at(Direction::Ascending)?, id_at(Direction::Descending)?) {
        (Some(first), last) if last.as_ref() == Some(&first) || first == *typed => Ok(first),
        (Some(_), _) => Err(Error::invalid(format!("several trees start with {typed}"), "Give more of the id.")),
        (None, _) => Ok(typed.clone()),
    }
}

impl<'a, L: Lookup> Matches<'a, L> {
    pub fn new(tables: &'a L, mut terms: Vec<Vec<Facet>>, start: Option<Stamp>, since: Option<Timestamp>) -> Self {
        if terms.is_empty() {
            terms.push(vec![Facet::Any]);
        }
        let postings = |facet: &Facet| Postings {
            prefix: facet.prefix(),
            in_blocks: !matches!(facet, Facet::Any),
            ahead: Vec::new(),
            next_read: Some(FIRST_READ),
        };
        Self {
            tables,
            terms: terms.iter().map(|term| term.iter().map(postings).collect()).collect(),
            candidate: start.unwrap_or(Stamp(u64::MAX, u64::MAX)),
            oldest: Stamp(since.unwrap_or_default().millis(), 0),
        }
    }

    /// Each term in turn jumps to its newest entry that the others haven't ruled out.
    pub fn step(&mut self) -> Result<Step> {
        let mut first = None;
        for term in &mut self.terms {
            let mut newest = None;
            for postings in term {
                newest = newest.max(postings.seek(self.tables, self.candidate)?);
            }
            let Some(newest) = newest.filter(|newest| *newest >= self.oldest) else { return Ok(Step::End) };
            self.candidate = newest;
            first.get_or_insert(newest);
        }
        let Some(hit) = first.filter(|first| *first == self.candidate) else { return Ok(Step::Miss) };
        // Filing numbers start at 1.
        self.candidate.1 = hit.1.saturating_sub(1);
        Ok(Step::Hit(hit))
    }
}

impl Postings {
    /// The newest entry that is not after `stamp`.
    fn seek(&mut self, tables: &impl Lookup, stamp: Stamp) -> Result<Option<Stamp>> {
        self.ahead.truncate(self.ahead.partition_point(|entry| *entry <= stamp));
        if let Some(count) = self.next_read.filter(|_| self.ahead.is_empty()) {
            let pairs = tables.scan_bytes(up_to(&self.prefix, stamp), Direction::Descending, count)?;
            self.next_read = (pairs.len() == count).then_some((count * 2).min(LARGEST_READ));
            let packed =
                pairs.iter().rev().map(|(key, value)| if self.in_blocks { value } else { &key[self.prefix.len()..] });
            self.ahead = packed.flat_map(unpack).filter(|entry| *entry <= stamp).collect();
        }
        Ok(self.ahead.last().copied())
    }
}

impl Stamp {
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.0) << 64 | u128::from(self.1)).to_be_bytes()
    }

    pub fn from_bytes(bytes: &[u8; 16]) -> Self {
        let both = u128::from_be_bytes(*bytes);
        Self((both >> 64) as u64, both as u64)
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl FromStr for Stamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(millis, number): (&str, &str)| Some(Self(millis.parse().ok()?, number.parse().ok()?));
        let refuse =
            || Error::invalid("that is not a cursor of `receipts list`", "Pass the `next` of the page before.");
        text.split_once('.').and_then(parse).ok_or_else(refuse)
    }
}

#[cfg(test)]
mod tests {
    use harness_store::Store;

    use super::*;

    #[test]
    fn stamps_that_come_in_any_order_are_found_newest_first() {
        let dir = tempfile::tempdir().unwrap();
        let mut tables = Store::open(dir.path()).unwrap().stage();
        let mut stamps: Vec<_> = (1..1000).map(|n| Stamp(if n % 3 == 0 { n * 7919 % 500 } else { n / 2 }, n)).collect();
        stamps.chunks(7).for_each(|some| post(&mut tables, &Facet::Kind("run").prefix(), some.into()).unwrap());
        stamps.sort();
        let mut matches = Matches::new(&tables, vec![vec![Facet::Kind("run")]], None, None);
        while let Step::Hit(found) = matches.step().unwrap() {
            assert!(stamps.pop() == Some(found), "{found} is out of place");
        }
        assert_eq!(stamps.len(), 0);
    }
}
