//! Finds receipts by id.
//!
//! Ids come in no order, so in one sorted table each would rewrite a different block. Instead they are listed as they
//! come, and each generation of them is sorted once, into a table of its own.

use std::collections::BTreeSet;
use std::ops::{Bound, ControlFlow, RangeInclusive};

use harness_board::table::{Direction, Key, Lookup, Tables};
use harness_proto::{Digest, Error, Result, Timestamp};

use super::index::Stamp;
use super::tables;

const GENERATION: u64 = 16_384;

fn key(generation: u64, id: &Digest) -> Key<Stamp> {
    Key::table("id").number(generation).raw(&id.0)
}

/// Each commit's ids and stamps, under the number of its first.
fn recent() -> Key<()> {
    Key::table("recent-ids")
}

/// A node's receipt can come twice. Its time tells in one read whether it has.
pub fn signed(at: Timestamp, id: Digest) -> Key<Stamp> {
    Key::table("signed").number(at.millis()).raw(&id.0)
}

/// `added` is in the order of filing.
pub fn add(tables: &mut impl Tables, added: &[(Digest, Stamp)]) -> Result<()> {
    let Some(((_, first), (_, last))) = added.first().zip(added.last()) else { return Ok(()) };
    let mut packed = Vec::new();
    for (id, stamp) in added {
        packed.extend(id.0);
        packed.extend(stamp.to_bytes());
    }
    tables.set_bytes(recent().number(first.1).into_bytes(), Some(packed));
    if (first.1 - 1) / GENERATION == last.1 / GENERATION {
        return Ok(());
    }
    let mut all = read_recent(tables, |_| true)?;
    all.sort_unstable();
    all.iter().try_for_each(|(id, stamp)| tables.put(key(stamp.1 / GENERATION, id), stamp))?;
    tables.delete_all(recent().all())
}

/// Up to `limit` receipts whose ids are in a range.
pub fn find(tables: &impl Lookup, ids: RangeInclusive<Digest>, limit: usize) -> Result<Vec<Stamp>> {
    // The list goes first, so that ids which are sorted meanwhile are found twice and not missed.
    let mut found: BTreeSet<_> =
        read_recent(tables, |id| ids.contains(id))?.into_iter().map(|(_, stamp)| stamp).collect();
    let filed = tables.get(&tables::counters())?.unwrap_or_default().filed;
    let mut generations = (0..=filed / GENERATION).rev();
    while found.len() < limit
        && let Some(generation) = generations.next()
    {
        let bound = |id| Bound::Included(key(generation, id).into_bytes());
        for (_, stamp) in tables.scan_bytes((bound(ids.start()), bound(ids.end())), Direction::Ascending, limit)? {
            found.insert(serde_json::from_slice(&stamp).map_err(Error::storage)?);
        }
    }
    Ok(found.into_iter().rev().take(limit).collect())
}

fn read_recent(tables: &impl Lookup, is_wanted: impl Fn(&Digest) -> bool) -> Result<Vec<(Digest, Stamp)>> {
    let unpack = |both: &[u8; 48]| Some((Digest(*both.first_chunk()?), Stamp::from_bytes(both.last_chunk()?)));
    let mut found = Vec::new();
    tables.walk_bytes(recent().all(), |_, packed| {
        found.extend(packed.as_chunks().0.iter().filter_map(unpack).filter(|(id, _)| is_wanted(id)));
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(found)
}

#[cfg(test)]
mod tests {
    use harness_store::Store;

    use super::*;
    use crate::ledger::tables::Counters;

    #[tokio::test]
    async fn ids_are_found_in_every_generation_and_before_they_are_sorted() {
        let dir = tempfile::tempdir().unwrap();
        let store = crate::space::leaves::view(Default::default(), &Store::open(dir.path()).unwrap());
        let (mut staged, filed) = (store.stage(), 3 * GENERATION + 1);
        for (byte, number) in [(1, 1), (2, GENERATION - 1), (3, GENERATION), (4, filed - 1), (5, filed)] {
            add(&mut staged, &[(Digest([byte; 32]), Stamp(0, number))]).unwrap();
        }
        staged.put(tables::counters(), &Counters { filed, ..Counters::default() }).unwrap();
        staged.commit().await.unwrap();

        let numbers = |low, high, limit| -> Vec<_> {
            let found = find(&store, Digest([low; 32])..=Digest([high; 32]), limit).unwrap();
            found.iter().map(|stamp| stamp.1).collect()
        };
        assert_eq!(numbers(1, 1, 2), [1]);
        assert_eq!(numbers(2, 3, 2), [GENERATION, GENERATION - 1]);
        assert_eq!(numbers(0, 9, 3), [filed, filed - 1, GENERATION]);
        assert!(numbers(6, 9, 2).is_empty());
        assert_eq!(read_recent(&store, |_| true).unwrap().len(), 1);
    }
}
