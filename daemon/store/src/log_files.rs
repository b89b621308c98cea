//! The files of a Raft log. Each starts with the log's state, so those before it can be deleted once they are purged.
//!
//! A frame is four bytes of length, a CRC-32, and its content in postcard's format. Frames go into space that already
//! holds zeros, since a sync that must also record a longer file takes a second write to the disk.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use harness_proto::wire::raft::{EntryId, LogEntry};
use serde::{Deserialize, Serialize};

use crate::files::damaged;
use crate::journal::JournalState;

pub const EXTENSION: &str = "wal";
const FILE_BYTES: u64 = 4 << 20;
/// A file grows by this much at a time.
const STEP_BYTES: u64 = 256 << 10;
const PAGE_BYTES: usize = 4096;
const HEADER_BYTES: usize = 8;

#[derive(Serialize, Deserialize)]
pub enum Frame {
    Entry(LogEntry),
    /// Replaces the state, and deletes the entries that are outside the new one.
    State(JournalState),
}

/// Where an entry is.
#[derive(Clone, Copy)]
pub struct Place {
    pub id: EntryId,
    file: u64,
    offset: u64,
    length: usize,
}

/// What a folder was found to hold. Nothing in it has been changed yet.
#[derive(Default)]
pub struct Contents {
    pub state: JournalState,
    pub places: BTreeMap<u64, Place>,
    files: VecDeque<Extent>,
    /// The whole frames of the last file.
    tail: Vec<u8>,
    /// Files from before a gap in the numbers, whose deletion a power cut has undone.
    leftovers: Vec<u64>,
}

/// The writer's side. Only the last file grows.
pub struct Appender {
    dir: PathBuf,
    state: JournalState,
    earlier: VecDeque<Extent>,
    last: Extent,
    file: File,
    /// Frames that go at `length`.
    buffer: Vec<u8>,
    length: u64,
    allocated: u64,
}

#[derive(Clone, Copy, Default)]
struct Extent {
    number: u64,
    /// No entry in the file has an index this high.
    end: u64,
}

impl Contents {
    /// The last file ends at its first bad frame, which may be a write that a power cut tore.
    pub fn read(dir: &Path) -> io::Result<Self> {
        let numbers = numbers_in(dir)?;
        let follows_gap = |number: &&u64| number.checked_sub(1).is_none_or(|before| !numbers.contains(&before));
        let first = numbers.iter().rfind(follows_gap).copied().unwrap_or_default();
        let mut found = Self { leftovers: numbers.range(..first).copied().collect(), ..Self::default() };
        // The entries below this index were in files that are gone.
        let mut deleted_end = if first == 0 { 0 } else { u64::MAX };
        for &number in numbers.range(first..) {
            let mut bytes = fs::read(path_of(dir, number))?;
            let (mut extent, mut offset) = (Extent { number, end: 0 }, 0);
            while let Some((frame, length)) = decode(&bytes[offset..])? {
                match frame {
                    Frame::State(state) if offset > 0 || number == first || state == found.state => {
                        deleted_end = deleted_end.min(state.end());
                        found.state = state;
                        state.trim(&mut found.places);
                    }
                    Frame::Entry(LogEntry { id, .. }) if offset > 0 && found.state.is_followed_by(id) => {
                        found.state.last = Some(id);
                        found.places.insert(id.index, Place { id, file: number, offset: offset as u64, length });
                        extent.end = extent.end.max(id.index + 1);
                    }
                    _ => return Err(damaged(format!("file {number} doesn't go on from what is before it"))),
                }
                offset += length;
            }
            found.files.push_back(extent);
            bytes.truncate(offset);
            found.tail = bytes;
        }
        if deleted_end > found.state.start() {
            return Err(damaged(format!("entries from before file {first} are missing")));
        }
        Ok(found)
    }

    /// Makes what was found durable, and drops what follows it.
    pub fn resume(&self, dir: &Path) -> io::Result<Appender> {
        self.leftovers.iter().try_for_each(|number| fs::remove_file(path_of(dir, *number)))?;
        let mut earlier = self.files.clone();
        let last = earlier.pop_back().unwrap_or_default();
        let file = open_to_write(dir, last.number)?;
        // Whole frames may lie beyond a torn one, and must not come back once that is overwritten.
        let (state, length) = (self.state, self.tail.len() as u64);
        file.set_len(length)?;
        // After a sync has failed, Linux may keep frames in its cache as if they were on the disk.
        file.write_all_at(&self.tail, 0)?;
        file.sync_all()?;
        let mut appender =
            Appender { dir: dir.into(), state, earlier, last, file, buffer: Vec::new(), length, allocated: length };
        if length == 0 {
            appender.encode(&Frame::State(state))?;
        }
        Ok(appender)
    }
}

impl Appender {
    pub fn state(&self) -> JournalState {
        self.state
    }

    /// Returns an entry's place, where it can be read after the next [`Self::sync`].
    pub fn push(&mut self, frame: &Frame) -> io::Result<Option<Place>> {
        if self.next_offset() >= FILE_BYTES {
            self.begin_file()?;
        }
        let offset = self.next_offset();
        let length = self.encode(frame)?;
        match *frame {
            Frame::State(state) => {
                self.state = state;
                Ok(None)
            }
            Frame::Entry(LogEntry { id, .. }) => {
                self.state.last = Some(id);
                self.last.end = self.last.end.max(id.index + 1);
                Ok(Some(Place { id, file: self.last.number, offset, length }))
            }
        }
    }

    /// Returns the state that would now survive a power cut.
    pub fn sync(&mut self) -> io::Result<JournalState> {
        self.file.write_all_at(&self.buffer, self.length)?;
        self.length = self.next_offset();
        self.buffer.clear();
        self.buffer.shrink_to(STEP_BYTES as usize);
        if self.length > self.allocated {
            self.allocated = self.length.next_multiple_of(STEP_BYTES);
            // A page at a time, or the kernel caches them in large units, which each later sync must go through.
            for offset in (self.length..self.allocated).step_by(PAGE_BYTES) {
                self.file.write_all_at(&[0; PAGE_BYTES], offset)?;
            }
        }
        self.file.sync_data()?;
        let is_purged = |file: &mut Extent| file.end <= self.state.start();
        while let Some(purged) = self.earlier.pop_front_if(is_purged) {
            fs::remove_file(path_of(&self.dir, purged.number))?;
        }
        Ok(self.state)
    }

    fn begin_file(&mut self) -> io::Result<()> {
        self.sync()?;
        let next = Extent { number: self.last.number + 1, end: 0 };
        self.file = open_to_write(&self.dir, next.number)?;
        self.earlier.push_back(std::mem::replace(&mut self.last, next));
        (self.length, self.allocated) = (0, 0);
        self.encode(&Frame::State(self.state)).map(drop)
    }

    fn next_offset(&self) -> u64 {
        self.length + self.buffer.len() as u64
    }

    /// Returns the frame's length.
    fn encode(&mut self, frame: &Frame) -> io::Result<usize> {
        let content = postcard::to_allocvec(frame).map_err(io::Error::other)?;
        self.buffer.extend((content.len() as u32).to_be_bytes());
        self.buffer.extend(crc32fast::hash(&content).to_be_bytes());
        self.buffer.extend(&content);
        Ok(HEADER_BYTES + content.len())
    }
}

impl Place {
    /// The file is opened each time, since old entries are needed only at a start and for a member that is behind.
    pub fn read(&self, dir: &Path) -> io::Result<LogEntry> {
        let mut bytes = vec![0; self.length];
        File::open(path_of(dir, self.file))?.read_exact_at(&mut bytes, self.offset)?;
        match decode(&bytes)? {
            Some((Frame::Entry(entry), _)) if entry.id == self.id => Ok(entry),
            _ => Err(damaged(format!("entry {} of the Raft log is damaged", self.id.index))),
        }
    }
}

/// The frame that `bytes` start with and its length, unless they start with zeros or it fails its check.
fn decode(bytes: &[u8]) -> io::Result<Option<(Frame, usize)>> {
    let checked = || {
        let (length, rest) = bytes.split_first_chunk()?;
        let (check, rest) = rest.split_first_chunk()?;
        let content = rest.get(..u32::from_be_bytes(*length) as usize)?;
        (!content.is_empty() && crc32fast::hash(content) == u32::from_be_bytes(*check)).then_some(content)
    };
    let Some(content) = checked() else { return Ok(None) };
    let frame = postcard::from_bytes(content).map_err(|cause| damaged(cause.to_string()))?;
    Ok(Some((frame, HEADER_BYTES + content.len())))
}

fn numbers_in(dir: &Path) -> io::Result<BTreeSet<u64>> {
    let mut numbers = BTreeSet::new();
    for entry in dir.read_dir()? {
        let path = entry?.path();
        if path.extension() == Some(EXTENSION.as_ref()) {
            let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            numbers.insert(number.ok_or_else(|| damaged(format!("{} is not of this log", path.display())))?);
        }
    }
    Ok(numbers)
}

fn open_to_write(dir: &Path, number: u64) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path_of(dir, number))?;
    File::open(dir)?.sync_all().map(|()| file)
}

fn path_of(dir: &Path, number: u64) -> PathBuf {
    dir.join(format!("{number:08}.{EXTENSION}"))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use harness_proto::board::command::Entry;
    use harness_proto::wire::raft::Payload;

    use super::*;

    fn id(index: u64) -> EntryId {
        EntryId { term: 1, leader: 1, index }
    }

    fn append(appender: &mut Appender, indexes: std::ops::Range<u64>, bytes: u64) -> Vec<Place> {
        let batch = Some("x".repeat(bytes as usize));
        let entry = Arc::new(Entry { rules: 1, time: Default::default(), wall: Default::default(), batch });
        let frame = |index| Frame::Entry(LogEntry { id: id(index), payload: Payload::Board(entry.clone()) });
        let places = indexes.flat_map(|index| appender.push(&frame(index)).unwrap()).collect();
        appender.sync().unwrap();
        places
    }

    fn open(dir: &Path) -> Appender {
        Contents::read(dir).unwrap().resume(dir).unwrap()
    }

    fn indexes(dir: &Path) -> io::Result<Vec<u64>> {
        Contents::read(dir)?.places.values().map(|place| Ok(place.read(dir)?.id.index)).collect()
    }

    /// Two entries in each.
    fn three_files() -> (tempfile::TempDir, Appender) {
        let dir = tempfile::tempdir().unwrap();
        let mut appender = open(dir.path());
        append(&mut appender, 0..6, FILE_BYTES / 2);
        (dir, appender)
    }

    fn zero(dir: &Path, place: Place) {
        open_to_write(dir, place.file).unwrap().write_all_at(&[0; HEADER_BYTES], place.offset).unwrap();
    }

    #[test]
    fn small_appends_leave_the_length_of_the_file_alone() {
        let dir = tempfile::tempdir().unwrap();
        let mut appender = open(dir.path());
        let mut length_after = |index| {
            append(&mut appender, index..index + 1, 1000);
            path_of(dir.path(), 0).metadata().unwrap().len()
        };
        assert_eq!(BTreeSet::from_iter((0..20).map(&mut length_after)).len(), 1);
    }

    #[test]
    fn what_lay_beyond_a_torn_write_never_comes_back() {
        let dir = tempfile::tempdir().unwrap();
        let places = append(&mut open(dir.path()), 0..3, 100);
        zero(dir.path(), places[1]);
        append(&mut open(dir.path()), 1..2, 100);
        assert_eq!(indexes(dir.path()).unwrap(), [0, 1]);
    }

    /// As after a failed sync, when only the kernel's cache had the frames.
    #[test]
    fn frames_that_were_read_but_are_not_on_the_disk_are_written_again() {
        let dir = tempfile::tempdir().unwrap();
        let places = append(&mut open(dir.path()), 0..3, 100);
        let found = Contents::read(dir.path()).unwrap();
        zero(dir.path(), places[1]);
        found.resume(dir.path()).unwrap();
        assert_eq!(indexes(dir.path()).unwrap(), [0, 1, 2]);
    }

    #[test]
    fn a_file_that_was_begun_and_never_written_is_used() {
        let (dir, _) = three_files();
        File::create(path_of(dir.path(), 3)).unwrap();
        append(&mut open(dir.path()), 6..7, 100);
        assert_eq!(indexes(dir.path()).unwrap(), Vec::from_iter(0..7));
    }

    #[test]
    fn a_purge_deletes_only_the_files_that_are_done_with_and_a_power_cut_may_bring_one_back() {
        let (dir, mut appender) = three_files();
        let first = fs::read(path_of(dir.path(), 0)).unwrap();
        for (purged, files) in [(2, vec![1, 2, 3]), (3, vec![2, 3])] {
            appender.push(&Frame::State(JournalState { purged: Some(id(purged)), ..appender.state })).unwrap();
            appender.sync().unwrap();
            assert_eq!(Vec::from_iter(numbers_in(dir.path()).unwrap()), files);
        }
        fs::write(path_of(dir.path(), 0), first).unwrap();
        assert_eq!(indexes(dir.path()).unwrap(), [4, 5]);
        open(dir.path());
        assert!(!path_of(dir.path(), 0).exists());
    }

    #[test]
    fn a_loss_before_the_last_file_is_damage() {
        let losses: [fn(&Path); 4] = [
            |dir| fs::remove_file(path_of(dir, 0)).unwrap(),
            |dir| fs::remove_file(path_of(dir, 1)).unwrap(),
            |dir| fs::write(path_of(dir, 1), "").unwrap(),
            |dir| zero(dir, Contents::read(dir).unwrap().places[&3]),
        ];
        for lose in losses {
            let (dir, _) = three_files();
            lose(dir.path());
            assert_eq!(indexes(dir.path()).unwrap_err().kind(), io::ErrorKind::InvalidData);
        }
    }
}
