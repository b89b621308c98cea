//! Parts of the store, and changes to them that are visible before they are committed.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use bytes::{Bytes as Shared, BytesMut};
use harness_board::table::{Bytes, Direction, Key, Lookup, Range, Tables, in_range, prefixed};
use harness_proto::{Error, Result};
use serde::Serialize;

use super::{Batch, Changes, Store};

const MIN_ARENA_BYTES: usize = 512;
const MAX_ARENA_BYTES: usize = 32 << 10;

/// The committed keys under one prefix.
#[derive(Clone)]
pub struct View {
    store: Store,
    prefix: Bytes,
}

/// A view with changes on top.
pub struct Staged {
    base: View,
    /// The changes of the commit that is under way, which may not be readable in the store yet.
    committing: Arc<Changes>,
    pending: Changes,
    pending_bytes: usize,
    /// Changes to keys with these prefixes are also kept in `tapped`.
    taps: &'static [&'static [u8]],
    tapped: Changes,
    /// Keys and values are cut from this. Thousands of small allocations that are freed together would cost far more.
    arena: BytesMut,
    /// Where a record is encoded, to learn its size.
    scratch: Bytes,
}

impl View {
    pub(super) fn new(store: Store, prefix: Bytes) -> Self {
        Self { store, prefix }
    }

    pub fn stage(&self) -> Staged {
        Staged {
            base: self.clone(),
            committing: Arc::default(),
            pending: Changes::new(),
            pending_bytes: 0,
            taps: &[],
            tapped: Changes::new(),
            arena: BytesMut::new(),
            scratch: Bytes::new(),
        }
    }

    /// Deletes the keys in `range`, in commits of bounded size.
    pub async fn clear(&self, mut range: Range) -> Result<()> {
        loop {
            let page = self.scan_bytes(range.clone(), Direction::Ascending, 2048)?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            range.0 = Bound::Excluded(last.clone());
            self.store
                .commit(page.iter().map(|(key, _)| (self.full_key(key).into(), None)).collect::<Changes>())
                .await?;
        }
    }

    pub async fn erase(&self) -> Result<()> {
        self.clear(prefixed(Vec::new())).await
    }

    /// Commits one record.
    pub async fn save<V: Serialize>(&self, key: Key<V>, value: &V) -> Result<()> {
        let mut changes = self.stage();
        changes.put(key, value)?;
        changes.commit().await
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn full_key(&self, key: &[u8]) -> Bytes {
        [&self.prefix, key].concat()
    }
}

impl Lookup for View {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
        self.store.get_bytes(&self.full_key(key))
    }

    fn scan_bytes(&self, (start, end): Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        let (first, last) = prefixed(self.prefix.clone());
        let inside = |bound: Bound<Bytes>, edge| {
            if bound == Bound::Unbounded { edge } else { bound.map(|key| self.full_key(&key)) }
        };
        let mut pairs = self.store.scan_bytes((inside(start, first), inside(end, last)), direction, limit)?;
        for (key, _) in &mut pairs {
            key.drain(..self.prefix.len());
        }
        Ok(pairs)
    }
}

impl Staged {
    pub fn base(&self) -> &View {
        &self.base
    }

    /// Starts collecting the changes to keys with any of these prefixes.
    pub fn tap(&mut self, prefixes: &'static [&'static [u8]]) {
        self.taps = prefixes;
        self.tapped.clear();
    }

    pub fn take_tapped(&mut self) -> Changes {
        std::mem::take(&mut self.tapped)
    }

    /// Roughly how much has been changed since the last commit began.
    pub fn pending_bytes(&self) -> usize {
        self.pending_bytes
    }

    /// A copy that is enough for one scan, which can then be made while this goes on changing.
    pub fn excerpt(&self, range: &Range, direction: Direction, limit: usize) -> Self {
        let mut written = 0;
        let needed = in_range(&self.pending, range, direction).take_while(|(_, change)| {
            written += usize::from(change.is_some());
            written <= limit
        });
        let pending = needed.map(|(key, change)| (key.clone(), change.clone())).collect();
        Self { committing: self.committing.clone(), pending, ..self.base.stage() }
    }

    /// Takes the changes for a commit. They stay visible here until [`Self::committed`].
    pub fn begin_commit(&mut self) -> Batch {
        // Left over if the last commit was abandoned.
        let mut changes = Arc::unwrap_or_clone(std::mem::take(&mut self.committing));
        changes.append(&mut self.pending);
        self.committing = Arc::new(changes);
        self.pending_bytes = 0;
        Batch::under(self.base.prefix.clone(), self.committing.clone())
    }

    pub fn committed(&mut self) {
        self.committing = Arc::default();
    }

    pub fn into_batch(mut self) -> Batch {
        self.begin_commit()
    }

    pub async fn commit(self) -> Result<()> {
        self.base.store.clone().commit(self.into_batch()).await
    }

    fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        let (key, value) = (self.keep(key), value.map(|value| self.keep(value)));
        if self.taps.iter().any(|prefix| key.starts_with(prefix)) {
            self.tapped.insert(key.clone(), value.clone());
        }
        self.pending.insert(key, value);
    }

    fn keep(&mut self, bytes: &[u8]) -> Shared {
        self.pending_bytes += bytes.len();
        if self.arena.capacity() < bytes.len() {
            let size = self.pending_bytes.clamp(MIN_ARENA_BYTES, MAX_ARENA_BYTES);
            self.arena = BytesMut::with_capacity(size.max(bytes.len()));
        }
        self.arena.extend_from_slice(bytes);
        self.arena.split().freeze()
    }
}

impl Lookup for Staged {
    fn get_bytes(&self, key: &[u8]) -> Result<Option<Bytes>> {
        match self.pending.get(key).or_else(|| self.committing.get(key)) {
            Some(change) => Ok(change.as_deref().map(Into::into)),
            None => self.base.get_bytes(key),
        }
    }

    fn scan_bytes(&self, range: Range, direction: Direction, limit: usize) -> Result<Vec<(Bytes, Bytes)>> {
        scan_through(&self.pending, range, direction, limit, |range, limit| {
            scan_through(&self.committing, range, direction, limit, |range, limit| {
                self.base.scan_bytes(range, direction, limit)
            })
        })
    }
}

impl Tables for Staged {
    fn set_bytes(&mut self, key: Bytes, value: Option<Bytes>) {
        self.set(&key, value.as_deref());
    }

    fn put<V: Serialize>(&mut self, key: Key<V>, value: &V) -> Result<()> {
        let mut encoded = std::mem::take(&mut self.scratch);
        encoded.clear();
        serde_json::to_writer(&mut encoded, value).map_err(Error::storage)?;
        self.set(&key.into_bytes(), Some(&encoded));
        self.scratch = encoded;
        Ok(())
    }
}

/// The first `limit` pairs of `range`, in what `below` holds once `changes` are made to it.
pub(crate) fn scan_through(
    changes: &Changes,
    mut range: Range,
    direction: Direction,
    limit: usize,
    below: impl Fn(Range, usize) -> Result<Vec<(Bytes, Bytes)>>,
) -> Result<Vec<(Bytes, Bytes)>> {
    let mut found = Vec::new();
    while found.len() < limit {
        let wanted = limit - found.len();
        let page = below(range.clone(), wanted)?;
        // A full page says nothing of what lies past its last key.
        let edge = page.last().filter(|_| page.len() == wanted).map(|(key, _)| key.clone());
        let mut window = range.clone();
        match (edge.clone(), direction) {
            (Some(edge), Direction::Ascending) => {
                (window.1, range.0) = (Bound::Included(edge.clone()), Bound::Excluded(edge))
            }
            (Some(edge), Direction::Descending) => {
                (window.0, range.1) = (Bound::Included(edge.clone()), Bound::Excluded(edge))
            }
            (None, _) => {}
        }

        let mut merged: BTreeMap<_, _> = page.into_iter().map(|(key, value)| (key, Some(value))).collect();
        let mut written = 0;
        for (key, change) in in_range(changes, &window, direction) {
            merged.insert(key.to_vec(), change.as_deref().map(Into::into));
            written += usize::from(change.is_some());
            if written == wanted {
                break;
            }
        }
        let live = merged.into_iter().filter_map(|(key, value)| Some((key, value?)));
        match direction {
            Direction::Ascending => found.extend(live.take(wanted)),
            Direction::Descending => found.extend(live.rev().take(wanted)),
        }
        if edge.is_none() {
            break;
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use harness_proto::Digest;

    use super::*;

    #[tokio::test]
    async fn staged_scans_agree_with_a_plain_map_at_every_stage_of_a_commit() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path()).unwrap();
        let neighbours = ["router\0format\0", "router\0lineup\0"];
        store.commit(Changes::from(neighbours.map(|key| (key.into(), Some("0".into()))))).await.unwrap();
        let mut staged = store.view(b"router\0id\0".into()).stage();
        let mut model = BTreeMap::new();
        for step in 0..2000_u32 {
            let [key, action, low, high, limit, ..] = Digest::of(step.to_be_bytes()).0.map(|byte| byte % 40);
            match action {
                0 => drop(staged.begin_commit()),
                1 => {
                    store.commit(staged.begin_commit()).await.unwrap();
                    staged.committed();
                }
                2..20 => drop((staged.set_bytes(vec![key], None), model.remove(&vec![key]))),
                _ => drop((staged.set_bytes(vec![key], Some(vec![action])), model.insert(vec![key], vec![action]))),
            }
            let end = if high > 30 { Bound::Unbounded } else { Bound::Excluded(vec![high]) };
            let (range, limit) = ((Bound::Excluded(vec![low / 2]), end), usize::from(limit / 4));
            for direction in [Direction::Ascending, Direction::Descending] {
                let expected: Vec<_> =
                    in_range(&model, &range, direction).take(limit).map(|(k, v)| (k.clone(), v.clone())).collect();
                for tables in [&staged, &staged.excerpt(&range, direction, limit)] {
                    assert_eq!(tables.scan_bytes(range.clone(), direction, limit).unwrap(), expected, "step {step}");
                }
            }
        }
    }
}
