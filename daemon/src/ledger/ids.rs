//! Finds receipts by id.
//!
//! Ids come in no order. In one table, each would rewrite a different part of all that was ever stored, and leave
//! garbage faster than sled collects it. So they are filed in generations, of which only the last is written.

use std::ops::{Bound, RangeInclusive};

use harness_board::table::{Direction, Key, Lookup, Tables};
use harness_proto::{Digest, Error, Result, Timestamp};

use super::index::Stamp;
use super::tables;

const GENERATION: u64 = 16_384;

fn key(generation: u64, id: &Digest) -> Key<Stamp> {
    Key::table("id").number(generation).raw(&id.0)
}

/// A node's receipt can come twice. Its time tells in one read whether it has.
pub fn signed(at: Timestamp, id: Digest) -> Key<Stamp> {
    Key::table("signed").number(at.millis()).raw(&id.0)
}

pub fn add(tables: &mut impl Tables, id: Digest, stamp: Stamp) -> Result<()> {
    tables.put(key(stamp.1 / GENERATION, &id), &stamp)
}

/// Up to `limit` receipts whose ids are in a range.
pub fn find(tables: &impl Lookup, ids: RangeInclusive<Digest>, limit: usize) -> Result<Vec<Stamp>> {
    let (filed, mut found) = (tables.get(&tables::counters())?.unwrap_or_default().filed, Vec::new());
    for generation in (0..=filed / GENERATION).rev() {
        let bound = |id| Bound::Included(key(generation, id).into_bytes());
        let range = (bound(ids.start()), bound(ids.end()));
        for (_, stamp) in tables.scan_bytes(range, Direction::Ascending, limit - found.len())? {
            found.push(serde_json::from_slice(&stamp).map_err(Error::storage)?);
        }
        if found.len() == limit {
            break;
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use harness_store::Store;

    use super::*;
    use crate::ledger::tables::Counters;

    #[tokio::test]
    async fn ids_are_found_in_every_generation() {
        let dir = tempfile::tempdir().unwrap();
        let store = crate::space::leaves::view(Default::default(), &Store::open(dir.path()).unwrap());
        let (mut staged, filed) = (store.stage(), 3 * GENERATION);
        for (byte, number) in [(1, 1), (2, GENERATION - 1), (3, GENERATION), (4, filed)] {
            add(&mut staged, Digest([byte; 32]), Stamp(0, number)).unwrap();
        }
        staged.put(tables::counters(), &Counters { filed, ..Counters::default() }).unwrap();
        staged.commit().await.unwrap();

        let numbers = |low, high, limit| -> Vec<_> {
            let found = find(&store, Digest([low; 32])..=Digest([high; 32]), limit).unwrap();
            found.iter().map(|stamp| stamp.1).collect()
        };
        assert_eq!(numbers(1, 1, 2), [1]);
        assert_eq!(numbers(2, 3, 2), [GENERATION, GENERATION - 1]);
        assert_eq!(numbers(0, 9, 3), [filed, GENERATION, 1]);
        assert!(numbers(5, 9, 2).is_empty());
    }
}
