//! Typed records in an ordered byte store that the caller provides.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::{Bound, ControlFlow};

use harness_proto::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub type Bytes = Vec<u8>;
pub type Range = (Bound<Bytes>, Bound<Bytes>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

/// The key of a record of type `V`, or a prefix of several. Keys sort as their parts do.
pub struct Key<V> {
    bytes: Bytes,
    value: PhantomData<fn() -> V>,
}

impl<V> Key<V> {
    /// The prefix of every key.
    pub fn root() -> Self {
        Self { bytes: Vec::with_capacity(128), value: PhantomData }
    }

    pub fn table(name: &str) -> Self {
        Self::root().text(name)
    }

    /// Adds a part that holds no NUL.
    pub fn text(self, part: &str) -> Self {
        self.raw(part.as_bytes()).raw(&[0])
    }

    pub fn number(self, part: u64) -> Self {
        self.raw(&part.to_be_bytes())
    }

    /// Adds a part of fixed length, or a last part.
    pub fn raw(mut self, part: &[u8]) -> Self {
        self.bytes.extend_from_slice(part);
        self
    }

    pub fn into_bytes(self) -> Bytes {
        self.bytes
    }

    /// All the keys that start with this one.
    pub fn all(self) -> Scan<V> {
        Scan { range: prefixed(self.bytes), direction: Direction::Ascending, value: PhantomData }
    }
}

/// The range of the keys that start with `prefix`.
pub fn prefixed(prefix: Bytes) -> Range {
    let end =
        prefix.iter().rposition(|byte| *byte < u8::MAX).map(|last| [&prefix[..last], &[prefix[last] + 1]].concat());
    (Bound::Included(prefix), end.map_or(Bound::Unbounded, Bound::Excluded))
}

/// A run of records, and the direction to read it in.
pub struct Scan<V> {
    range: Range,
    direction: Direction,
    value: PhantomData<fn() -> V>,
}

impl<V> Scan<V> {
    pub fn descending(self) -> Self {
        Self { direction: Direction::Descending, ..self }
    }

    /// Starts after `key`, in the scan's direction.
    pub fn after(self, key: Key<V>) -> Self {
        self.resume(Bound::Excluded(key.bytes))
    }

    pub fn starting_at(self, key: Key<V>) -> Self {
        self.resume(Bound::Included(key.bytes))
    }

    fn resume(mut self, bound: Bound<Bytes>) -> Self {
        match self.direction {
            Direction::Ascending => self.range.0 = bound,
            Direction::Descending => self.range.1 = bound,
        }
        self
    }
}

pub trait Lookup {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>>;

    /// The first `limit` pairs of `range`.
    fn scan_bytes(&self, range: Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>>;

    fn get<V: DeserializeOwned>(&self, key: &Key<V>) -> Result<Option<V>> {
        self.get_bytes(&key.bytes)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// For a record that another record refers to.
    fn require<V: DeserializeOwned>(&self, key: &Key<V>) -> Result<V> {
        self.get(key)?.ok_or_else(|| Error::storage(format!("the record {} is missing", key.bytes.escape_ascii())))
    }

    fn list<V: DeserializeOwned>(&self, scan: Scan<V>, limit: usize) -> Result<Vec<V>> {
        self.scan_bytes(scan.range, scan.direction, limit)?.iter().map(|(_, bytes)| decode(bytes)).collect()
    }

    /// Visits a scan of any length, a page at a time, until `visit` breaks off.
    fn walk<V: DeserializeOwned>(
        &self,
        scan: Scan<V>,
        mut visit: impl FnMut(V) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.walk_bytes(scan, |_, bytes| visit(decode(bytes)?))
    }

    fn walk_bytes<V>(
        &self,
        mut scan: Scan<V>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        loop {
            let mut page = self.scan_bytes(scan.range.clone(), scan.direction, 128)?;
            for (key, bytes) in &page {
                if visit(key, bytes)?.is_break() {
                    return Ok(());
                }
            }
            let Some((last, _)) = page.pop() else { return Ok(()) };
            scan = scan.resume(Bound::Excluded(last));
        }
    }

    fn for_each<V: DeserializeOwned>(&self, scan: Scan<V>, mut visit: impl FnMut(V) -> Result<()>) -> Result<()> {
        self.walk(scan, |value| visit(value).map(ControlFlow::Continue))
    }
}

/// Tables that can be changed. A change is visible at once; making it durable is up to the owner.
pub trait Tables: Lookup {
    /// `None` deletes.
    fn set_bytes(&mut self, key: Bytes, value: Option<Bytes>);

    fn put<V: Serialize>(&mut self, key: Key<V>, value: &V) -> Result<()> {
        self.set_bytes(key.bytes, Some(serde_json::to_vec(value).map_err(Error::storage)?));
        Ok(())
    }

    fn delete<V>(&mut self, key: Key<V>) {
        self.set_bytes(key.bytes, None);
    }

    fn delete_all<V>(&mut self, scan: Scan<V>) -> Result<()> {
        for (key, _) in self.scan_bytes(scan.range, scan.direction, usize::MAX)? {
            self.set_bytes(key, None);
        }
        Ok(())
    }
}

/// The pairs of `map` in `range`, which may be empty or inside out.
pub fn in_range<'a, K: Borrow<[u8]> + Ord, V>(
    map: &'a BTreeMap<K, V>,
    (start, end): &Range,
    direction: Direction,
) -> Box<dyn Iterator<Item = (&'a K, &'a V)> + 'a> {
    let range = (start.as_ref().map(Vec::as_slice), end.as_ref().map(Vec::as_slice));
    use Bound::{Excluded, Included};
    match (range, direction) {
        ((Included(start), Included(end)), _) if start > end => Box::new(std::iter::empty()),
        ((Included(start) | Excluded(start), Excluded(end)) | (Excluded(start), Included(end)), _) if start >= end => {
            Box::new(std::iter::empty())
        }
        (_, Direction::Ascending) => Box::new(map.range::<[u8], _>(range)),
        (_, Direction::Descending) => Box::new(map.range::<[u8], _>(range).rev()),
    }
}

fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V> {
    serde_json::from_slice(bytes).map_err(|cause| Error::storage(format!("a record is damaged: {cause}")))
}
