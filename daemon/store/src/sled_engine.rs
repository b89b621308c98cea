//! Blocks of pairs, found through sled. This is the only module that names it.
//!
//! sled holds the small blocks, and the location of each other in the append-only [`segments`]. A segment is synced
//! before sled hears of it, so sled's batch is what makes a commit whole.
//!
//! sled's `flush` alone doesn't survive a power cut. It does with these guards: one writer that follows each flush with
//! `fdatasync`, a log in parts of 8 MiB, and small values, since a page above a quarter of a part goes to a file that
//! sled never syncs.

use std::fs::{self, File};
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use harness_board::table::{Bytes, Direction, Range};
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use sled::IVec;

use crate::Change;
use crate::block::{self, Block, take_field};
use crate::block_cache::BlockCache;
use crate::disk::Engine;
use crate::files::damaged;
use crate::segments::{self, Location, Segments};
use crate::watermark::Watermark;

const LOG_PART_BYTES: usize = 8 << 20;
const CACHE_BYTES: u64 = 2 << 20;
const MAX_INLINE_BYTES: usize = 768;

/// The prefix of a block's name. The rest sorts after all keys of the block before, and not after this block's first.
const BLOCKS: u8 = 0;
/// The prefix of the further chunks of a [`Content::Chunked`] block.
const CHUNKS: u8 = 1;
const COMMITS: [u8; 1] = [2];
const SEGMENTS: u8 = 3;

pub struct SledEngine {
    db: sled::Db,
    file: File,
    segments_dir: PathBuf,
    segments: Mutex<Segments>,
    cache: Mutex<BlockCache>,
    /// Keeps readers out of a half-applied batch.
    applying: RwLock<()>,
    /// Detects lost commits, since sled treats damage as the end of its log and silently opens an older state.
    commits: Watermark,
}

/// A block's name, and its encoded [`Content`].
type Head = (IVec, IVec);

#[derive(Serialize, Deserialize)]
enum Content<'a> {
    /// As format 1 stored it: the last key after its length, whose first byte is this variant's 0, and then the block.
    Chunked,
    Inline(&'a [u8]),
    InSegment(Location),
}

/// One atomic step, while it is prepared.
#[derive(Default)]
struct Draft {
    batch: sled::Batch,
    /// The names of the blocks whose pairs or ranges change.
    outdated: Vec<IVec>,
}

impl SledEngine {
    pub fn open(dir: &Path) -> io::Result<Self> {
        remove_unfinished_snapshots(dir)?;
        let config = sled::Config::new().path(dir).segment_size(LOG_PART_BYTES).cache_capacity(CACHE_BYTES);
        let db = config.flush_every_ms(None).open()?;
        db.flush()?;
        let segments_dir = dir.join("segments");
        fs::create_dir_all(&segments_dir)?;
        for path in [&dir.join("db"), &dir.join("conf"), dir, &dir.join("..")] {
            File::open(path)?.sync_all()?;
        }
        // This goes first, or an older state would take the newer segments for leftovers.
        let commits = Watermark::open(&dir.join("synced"), count_commits(&db)?)?;
        let usage = db.scan_prefix([SEGMENTS]).values().map(|usage| decode(&usage?)).collect::<io::Result<_>>()?;
        Ok(Self {
            file: File::open(dir.join("db"))?,
            segments: Segments::open(&segments_dir, usage)?.into(),
            cache: Mutex::default(),
            applying: RwLock::default(),
            db,
            segments_dir,
            commits,
        })
    }
}

impl Engine for SledEngine {
    fn get(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let _whole = self.applying.read();
        if let Some(block) = self.cache.lock().find(key) {
            return Ok(block.get(key).map(Into::into));
        }
        let Some(head) = self.head_for(key)? else { return Ok(None) };
        let (block, end) = (self.read(&head)?, self.end_of_block_for(key)?);
        let value = block.get(key).map(Into::into);
        self.cache.lock().insert(head.0[1..].into(), end, block);
        Ok(value)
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
            end.map_or(Bound::Excluded(vec![CHUNKS]), |end| Bound::Included(name_of(end))),
        ));

        let mut found = Vec::new();
        while found.len() < limit
            && let Some(head) = if is_ascending { heads.next() } else { heads.next_back() }.transpose()?
        {
            let block = self.read(&head)?;
            let mut pairs = block.pairs().filter(|pair| RangeBounds::<[u8]>::contains(&range, pair.key));
            let in_order = std::iter::from_fn(|| if is_ascending { pairs.next() } else { pairs.next_back() });
            found.extend(in_order.take(limit - found.len()).map(|pair| (pair.key.into(), pair.value.into())));
            if !is_ascending && head.0[1..] <= *start {
                break;
            }
        }
        Ok(found)
    }

    fn write(&self, mut changes: &[Change]) -> io::Result<()> {
        let segments = &mut *self.segments.lock();
        while let Some(sparse) = segments.sparse() {
            self.compact(sparse, segments)?;
        }
        let mut draft = Draft::default();
        while let Some((key, _)) = changes.first() {
            let end = if changes.len() > 1 { self.end_of_block_for(key)? } else { None };
            let count = changes.partition_point(|(key, _)| end.as_ref().is_none_or(|end| *key < end.as_slice()));
            let (of_block, rest) = changes.split_at(count);
            self.rewrite(self.head_for(key)?, of_block, segments, &mut draft)?;
            changes = rest;
        }
        self.apply(draft, segments)
    }

    /// It blocks, since the writer has a thread of its own.
    fn sync(&self) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async {
            self.db.flush()?;
            self.file.sync_data()?;
            self.commits.raise(count_commits(&self.db)?)?;
            self.segments.lock().delete_retired()
        })
    }
}

impl SledEngine {
    fn rewrite(
        &self,
        mut head: Option<Head>,
        changes: &[Change],
        segments: &mut Segments,
        draft: &mut Draft,
    ) -> io::Result<()> {
        let mut old = head.as_ref().map_or_else(|| Ok(Arc::default()), |head| self.read(head))?;
        let Some((first, _)) = changes.iter().find(|(key, value)| value.is_some() || old.get(key).is_some()) else {
            return Ok(());
        };
        draft.outdated.extend(head.as_ref().map(|(name, _)| name.clone()));
        if old.is_full_before(first) {
            (head, old) = Default::default();
        }
        if let Some((name, content)) = &head {
            draft.batch.remove(name);
            match decode(content)? {
                Content::Chunked => self.chunks_of(name)?.into_iter().for_each(|(key, _)| draft.batch.remove(key)),
                Content::Inline(_) => {}
                Content::InSegment(location) => segments.release(location),
            }
        }
        let mut name = head.map(|(name, _)| name.to_vec());
        for run in block::runs(&old.with(changes)) {
            let name = name.take().unwrap_or_else(|| name_of(run[0].key));
            let packed = Block::pack(run);
            let content = match packed.len() {
                ..=MAX_INLINE_BYTES => Content::Inline(&packed),
                _ => Content::InSegment(segments.append(&name, &packed)?),
            };
            draft.batch.insert(name, encode(&content)?);
        }
        Ok(())
    }

    /// Moves a segment's live blocks to the last one, still packed.
    fn compact(&self, segment: u64, segments: &mut Segments) -> io::Result<()> {
        let mut draft = Draft::default();
        segments::for_each(&self.segments_dir, segment, |location, name, packed| {
            if let Some(content) = self.db.get(name)?
                && matches!(decode(&content)?, Content::InSegment(current) if current == location)
            {
                draft.batch.insert(name, encode(&Content::InSegment(segments.append(name, packed)?))?);
            }
            Ok(())
        })?;
        segments.retire(segment);
        self.apply(draft, segments)
    }

    fn apply(&self, Draft { mut batch, outdated }: Draft, segments: &mut Segments) -> io::Result<()> {
        for (number, usage) in segments.sync()? {
            let key = [&[SEGMENTS][..], &number.to_be_bytes()].concat();
            match usage {
                Some(usage) => batch.insert(key, encode(&(number, usage))?),
                None => batch.remove(key),
            }
        }
        batch.insert(&COMMITS, &(count_commits(&self.db)? + 1).to_be_bytes());
        let _alone = self.applying.write();
        let mut cache = self.cache.lock();
        outdated.iter().for_each(|name| cache.remove(&name[1..]));
        Ok(self.db.apply_batch(batch)?)
    }

    /// The head of the block that `key` would be in.
    fn head_for(&self, key: &[u8]) -> io::Result<Option<Head>> {
        Ok(self.db.range(..=name_of(key)).next_back().transpose()?)
    }

    /// The first key past that block's range, unless it is the last block.
    fn end_of_block_for(&self, key: &[u8]) -> io::Result<Option<Bytes>> {
        let next = self.db.get_gt(name_of(key))?;
        Ok(next.and_then(|(name, _)| name.strip_prefix(&[BLOCKS]).map(Into::into)))
    }

    fn read(&self, (name, content): &Head) -> io::Result<Arc<Block>> {
        if let Some(block) = self.cache.lock().find(&name[1..]) {
            return Ok(block);
        }
        let block = match decode(content)? {
            Content::Inline(packed) => Block::unpack(packed),
            Content::InSegment(location) => Block::unpack(&segments::read(&self.segments_dir, location)?),
            Content::Chunked => {
                let mut whole = content.to_vec();
                self.chunks_of(name)?.iter().for_each(|(_, chunk)| whole.extend_from_slice(chunk));
                let mut packed = &whole[..];
                take_field(&mut packed).and_then(|_| Block::unpack(packed))
            }
        };
        block.map(Arc::new).ok_or_else(|| damaged("a block can't be read"))
    }

    fn chunks_of(&self, name: &[u8]) -> io::Result<Vec<(Bytes, IVec)>> {
        let keys = (0_u32..).map(|index| [&[CHUNKS], name, &index.to_be_bytes()].concat());
        keys.map_while(|key| self.db.get(&key).transpose().map(|chunk| Ok((key, chunk?)))).collect()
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

fn encode(value: &impl Serialize) -> io::Result<Bytes> {
    postcard::to_allocvec(value).map_err(io::Error::other)
}

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|cause| damaged(cause.to_string()))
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

    fn write(engine: &SledEngine, changes: BTreeMap<Bytes, Option<Bytes>>) {
        engine.write(&Vec::from_iter(changes.iter().map(|(key, value)| (&key[..], value.as_deref())))).unwrap();
    }

    fn all(engine: &SledEngine) -> Vec<(Bytes, Bytes)> {
        engine.scan((Bound::Unbounded, Bound::Unbounded), Direction::Ascending, usize::MAX).unwrap()
    }

    fn segment_files(dir: &Path) -> Vec<PathBuf> {
        let mut files: Vec<_> = dir.join("segments").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        files.sort();
        files
    }

    /// sled's own threads let go of its lock a little after it is dropped, so each start has a copy of the files.
    fn reopened(dir: &Path) -> (tempfile::TempDir, io::Result<SledEngine>) {
        let copy = tempfile::tempdir().unwrap();
        let mut cp = std::process::Command::new("cp");
        assert!(cp.arg("-R").arg(dir.join(".")).arg(copy.path()).status().unwrap().success());
        let engine = SledEngine::open(copy.path());
        (copy, engine)
    }

    #[tokio::test]
    async fn garbage_is_collected_and_what_is_live_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let engine = SledEngine::open(dir.path()).unwrap();
        let noise = noise(1 << 20);
        let mut model = BTreeMap::new();
        for round in 0..40_u8 {
            let kept = (vec![0, round], noise[round.into()..20_000].to_vec());
            let replaced = (vec![1], noise[round.into()..].to_vec());
            model.extend([kept.clone(), replaced.clone()]);
            write(&engine, [kept, replaced].into_iter().map(|(key, value)| (key, Some(value))).collect());
            engine.sync().await.unwrap();
            assert!(segment_files(dir.path()).len() <= 3, "round {round}");
        }
        let (_copy, again) = reopened(dir.path());
        assert!(all(&again.unwrap()).into_iter().eq(model));
        assert_eq!(dir.path().join("blobs").read_dir().unwrap().count(), 0, "sled never syncs a blob");
    }

    #[tokio::test]
    async fn a_commit_that_never_reached_sled_is_dropped_and_damage_is_not() {
        let dir = tempfile::tempdir().unwrap();
        let engine = SledEngine::open(dir.path()).unwrap();
        let value = noise(3 << 20);
        write(&engine, (0..3).map(|key| (vec![key], Some(value.clone()))).collect());
        engine.sync().await.unwrap();
        for _ in 0..2 {
            engine.segments.lock().append(b"torn", &value).unwrap();
        }
        assert_eq!(segment_files(dir.path()).len(), 3);

        let (copy, again) = reopened(dir.path());
        let again = again.unwrap();
        assert_eq!(segment_files(copy.path()).len(), 2);
        write(&again, [(vec![3], Some(value.clone()))].into());
        assert!(all(&again).into_iter().eq((0..4).map(|key| (vec![key], value.clone()))));

        let first = &segment_files(dir.path())[0];
        let mut bytes = fs::read(first).unwrap();
        bytes[1000] ^= 1;
        fs::write(first, &bytes).unwrap();
        assert_eq!(engine.get(&[0]).unwrap_err().kind(), io::ErrorKind::InvalidData);
        fs::write(first, &bytes[..1000]).unwrap();
        assert_eq!(reopened(dir.path()).1.err().unwrap().kind(), io::ErrorKind::InvalidData);
    }

    #[test]
    fn a_long_block_of_format_1_is_read_and_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let engine = SledEngine::open(dir.path()).unwrap();
        let value = noise(70_000);
        let mut whole = vec![0, 0, 0, 1, b'k'];
        whole.extend(Block::pack(&Block::default().with(&[(b"k", Some(&value))])));
        let keys = [&b"\0k"[..], b"\x01\0k\0\0\0\0", b"\x01\0k\0\0\0\x01"];
        for (key, chunk) in keys.into_iter().zip(whole.chunks(32 << 10)) {
            engine.db.insert(key, chunk).unwrap();
        }
        assert!(engine.get(b"k").unwrap() == Some(value));
        write(&engine, [(b"k".into(), None)].into());
        assert_eq!(engine.db.len(), 1, "only the count of commits outlives the value");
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
            let changes: BTreeMap<_, _> = keys.map(|key| (key, value.clone())).collect();
            write(&engine, changes.clone());
            for (key, value) in changes {
                model.remove(&key);
                model.extend(value.map(|value| (key, value)));
            }

            for key in (0..20).map(|n| key(low * 3 + n * 35)) {
                assert!(engine.get(&key).unwrap().as_ref() == model.get(&key), "step {step}");
            }
            let bound = |n| [Bound::Included(key(n)), Bound::Excluded(key(n)), Bound::Unbounded][n % 3].clone();
            let range = (bound(low * 2), bound(high * 2 + 1));
            for direction in [Direction::Ascending, Direction::Descending] {
                let expected = in_range(&model, &range, direction).take(limit).map(|(k, v)| (k.clone(), v.clone()));
                assert!(engine.scan(range.clone(), direction, limit).unwrap().into_iter().eq(expected), "step {step}");
            }
        }
    }
}
