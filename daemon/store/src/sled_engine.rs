//! Blocks in sled. This is the only module that names it.
//!
//! sled's `flush` alone doesn't survive a power cut. It does with these guards: one writer that
//! follows each flush with `fdatasync`, 8 MiB segments, and no value over 32 KiB, since a page
//! above a quarter of a segment goes to a file that sled never syncs.

use std::fs::{self, File};
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;

use futures_util::future::BoxFuture;
use harness_board::table::{Bytes, Direction, Range};
use parking_lot::RwLock;
use sled::{Batch, IVec};

use super::Changes;
use super::block::{self, Block};
use crate::disk::Engine;
use crate::watermark::Watermark;

const SEGMENT_BYTES: usize = 8 << 20;
const CACHE_BYTES: u64 = 8 << 20;
const CHUNK_BYTES: usize = 32 << 10;

/// The prefix of a block's key in sled. The rest sorts after all keys of the block before, and not after this block's first.
const BLOCKS: u8 = 0;
/// The prefix of the further chunks of a block whose first chunk is full.
const OVERFLOW: u8 = 1;
const COMMITS: [u8; 1] = [2];

pub struct SledEngine {
    db: sled::Db,
    file: File,
    /// Keeps readers out of a half-applied batch.
    applying: RwLock<()>,
    /// Detects lost commits, since sled treats damage as the end of its log and silently opens an older state.
    commits: Watermark,
}

/// A block's key in sled, and its first chunk.
type Head = (IVec, IVec);

impl SledEngine {
    pub fn open(dir: &Path) -> io::Result<Self> {
        remove_unfinished_snapshots(dir)?;
        let config =
            sled::Config::new().path(dir).segment_size(SEGMENT_BYTES).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let db = config.open()?;
        db.flush()?;
        for path in [&dir.join("db"), &dir.join("conf"), dir, &dir.join("..")] {
            File::open(path)?.sync_all()?;
        }
        let commits = Watermark::open(&dir.join("synced"), count_commits(&db)?)?;
        Ok(Self { db, file: File::open(dir.join("db"))?, applying: RwLock::default(), commits })
    }
}

impl Engine for SledEngine {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let _whole = self.applying.read();
        let Some(head) = self.head_for(key)?.filter(|(_, first)| !Block::ends_before(first, key)) else {
            return Ok(None);
        };
        Ok(self.read(&head)?.0.pairs().find(|pair| pair.key == key).map(|pair| pair.value.into()))
    }

    fn scan(&self, range: Range, direction: Direction, limit: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        let _whole = self.applying.read();
        let range = (range.0.as_ref().map(Vec::as_slice), range.1.as_ref().map(Vec::as_slice));
        let [start, end] = [range.0, range.1].map(|bound| match bound {
            Bound::Included(key) | Bound::Excluded(key) => Some(key),
            Bound::Unbounded => None,
        });
        let start = start.unwrap_or_default();
        let is_ascending = direction == Direction::Ascending;
        let first = if is_ascending { self.head_for(start)? } else { None };
        let first = first.map_or(vec![BLOCKS], |(name, _)| name.to_vec());
        let mut heads = self.db.range((
            Bound::Included(first),
            end.map_or(Bound::Excluded(vec![OVERFLOW]), |end| Bound::Included(name_of(end))),
        ));

        let mut found = Vec::new();
        while found.len() < limit
            && let Some(head) = if is_ascending { heads.next() } else { heads.next_back() }.transpose()?
        {
            if !Block::ends_before(&head.1, start) {
                let (block, _) = self.read(&head)?;
                let mut pairs: Vec<_> =
                    block.pairs().filter(|pair| RangeBounds::<[u8]>::contains(&range, pair.key)).collect();
                if !is_ascending {
                    pairs.reverse();
                }
                found.extend(pairs.iter().take(limit - found.len()).map(|pair| (pair.key.into(), pair.value.into())));
            }
            if !is_ascending && head.0[1..] <= *start {
                break;
            }
        }
        Ok(found)
    }

    fn write(&self, changes: &Changes) -> io::Result<()> {
        let mut batch = Batch::default();
        let changes = Vec::from_iter(changes);
        let number = count_commits(&self.db)? + 1;
        let mut rest = &changes[..];
        while let Some((key, _)) = rest.first() {
            let head = self.head_for(key)?;
            let next = if rest.len() > 1 { self.db.get_gt(name_of(key))? } else { None };
            let count = rest.partition_point(|(key, _)| {
                next.as_ref().is_none_or(|(next, _)| (BLOCKS, &key[..]) < (next[0], &next[1..]))
            });
            self.rewrite(head, &rest[..count], &mut batch)?;
            rest = &rest[count..];
        }
        batch.insert(&COMMITS, &number.to_be_bytes());
        let _alone = self.applying.write();
        Ok(self.db.apply_batch(batch)?)
    }

    /// It blocks, since the writer has a thread of its own.
    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async {
            self.db.flush()?;
            self.file.sync_data()?;
            self.commits.raise(count_commits(&self.db)?)
        })
    }
}

impl SledEngine {
    fn rewrite(&self, head: Option<Head>, changes: &[(&Bytes, &Option<Bytes>)], batch: &mut Batch) -> io::Result<()> {
        let mut old = Block::default();
        if let Some(head) = &head {
            let overflow;
            (old, overflow) = self.read(head)?;
            (0..overflow).for_each(|index| batch.remove(overflow_of(&head.0, index)));
            batch.remove(&head.0);
        }
        let mut name = head.map(|(name, _)| name.to_vec());
        for run in block::runs(&old.with(changes)) {
            let name = name.take().unwrap_or_else(|| name_of(run[0].key));
            let packed = Block::pack(run);
            let (first, rest) = packed.split_at(packed.len().min(CHUNK_BYTES));
            (0..)
                .zip(rest.chunks(CHUNK_BYTES))
                .for_each(|(index, chunk)| batch.insert(overflow_of(&name, index), chunk));
            batch.insert(name, first);
        }
        Ok(())
    }

    /// The head of the block that `key` would be in.
    fn head_for(&self, key: &[u8]) -> io::Result<Option<Head>> {
        Ok(self.db.range(..=name_of(key)).next_back().transpose()?)
    }

    /// The block, and how many chunks of it overflowed.
    fn read(&self, (name, first): &Head) -> io::Result<(Block, u32)> {
        let mut packed = std::borrow::Cow::Borrowed(&first[..]);
        let mut overflow = 0;
        while first.len() == CHUNK_BYTES
            && let Some(chunk) = self.db.get(overflow_of(name, overflow))?
        {
            packed.to_mut().extend_from_slice(&chunk);
            overflow += 1;
        }
        Ok((Block::unpack(&packed).ok_or_else(|| damaged("a block can't be read"))?, overflow))
    }
}

/// A start that a kill or a full disk cut short leaves an unfinished snapshot file, and sled would take it for the newest and refuse to open.
fn remove_unfinished_snapshots(dir: &Path) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    for entry in dir.read_dir()? {
        let path = entry?.path();
        if path.extension().is_some_and(|kind| kind == "generating") {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

fn count_commits(db: &sled::Db) -> io::Result<u64> {
    let Some(count) = db.get(COMMITS)? else { return Ok(0) };
    count.as_array().copied().map(u64::from_be_bytes).ok_or_else(|| damaged("the count of commits can't be read"))
}

fn name_of(key: &[u8]) -> Bytes {
    [&[BLOCKS], key].concat()
}

fn overflow_of(name: &[u8], index: u32) -> Bytes {
    [&[OVERFLOW], name, &index.to_be_bytes()].concat()
}

fn damaged(fault: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, fault)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use harness_board::table::in_range;
    use harness_proto::Digest;

    use super::*;

    fn noise(length: usize) -> Bytes {
        (0_u32..).flat_map(|n| Digest::of(n.to_be_bytes()).0).take(length).collect()
    }

    #[tokio::test]
    async fn long_values_are_whole_and_never_reach_an_unsynced_blob() {
        let dir = tempfile::tempdir().unwrap();
        let engine = SledEngine::open(dir.path()).unwrap();
        for value in [600_000, CHUNK_BYTES + 1, CHUNK_BYTES - 200, 0].map(noise) {
            engine.write(&(0..20).map(|key| (vec![key], Some(value.clone()))).collect()).unwrap();
            engine.sync().await.unwrap();
            let all = engine.scan((Bound::Unbounded, Bound::Unbounded), Direction::Descending, 100).unwrap();
            assert!(all.len() == 20 && all.iter().all(|(_, found)| *found == value), "{}", value.len());
            assert_eq!(dir.path().join("blobs").read_dir().unwrap().count(), 0);
        }
        engine.write(&(0..20).map(|key| (vec![key], None)).collect()).unwrap();
        assert_eq!(engine.db.len(), 1, "only the count of commits outlives the values");
    }

    #[test]
    fn blocks_that_are_split_and_emptied_agree_with_a_plain_map() {
        let dir = tempfile::tempdir().unwrap();
        let engine = SledEngine::open(dir.path()).unwrap();
        let mut model = BTreeMap::new();
        let noise = noise(70_000);
        for step in 0..600_u32 {
            let [action, first, count, stride, size, low, high, limit, ..] =
                Digest::of(step.to_be_bytes()).0.map(usize::from);
            let key = |n: usize| (n % 700).to_string().into_bytes();
            let value = (action % 3 > 0).then(|| noise[..if size < 4 { 70_000 } else { size }].to_vec());
            let keys = (0..count / if size < 4 { 100 } else { 2 }).map(|n| key(first * 3 + n * (1 + stride % 3)));
            let changes: Changes = keys.map(|key| (key, value.clone())).collect();
            engine.write(&changes).unwrap();
            for (key, value) in changes {
                model.remove(&key);
                model.extend(value.map(|value| (key, value)));
            }

            assert_eq!(engine.get(&key(low * 3)).unwrap().as_ref(), model.get(&key(low * 3)), "step {step}");
            let bound = |n| [Bound::Included(key(n)), Bound::Excluded(key(n)), Bound::Unbounded][n % 3].clone();
            let range = (bound(low * 2), bound(high * 2 + 1));
            for direction in [Direction::Ascending, Direction::Descending] {
                let expected = in_range(&model, &range, direction).take(limit).map(|(k, v)| (k.clone(), v.clone()));
                assert!(engine.scan(range.clone(), direction, limit).unwrap().into_iter().eq(expected), "step {step}");
            }
        }
    }
}
