//! Append-only files of packed blocks. sled says which block is where, and how much of each file is in use.
//!
//! A record is a CRC-32 of the rest, and then the block's name and its bytes, each after its length.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use harness_board::table::Bytes;
use serde::{Deserialize, Serialize};

use crate::block::{push_field, take_field};
use crate::files::damaged;

const FILE_BYTES: u64 = 4 << 20;
const BUFFER_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Location {
    segment: u64,
    offset: u64,
    length: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    length: u64,
    /// The bytes of the records that sled still points to.
    live: u64,
}

/// The writer's side. Only the last segment grows.
pub struct Segments {
    dir: PathBuf,
    usage: BTreeMap<u64, Usage>,
    /// The last segment, while it has records that aren't synced.
    unsynced: Option<BufWriter<File>>,
    changed: BTreeSet<u64>,
    /// These can't be deleted until the commit that emptied them is durable.
    emptied: Vec<u64>,
}

impl Segments {
    /// Drops what a commit that was cut short has left. Checks the last segment whole, and the others' lengths.
    pub fn open(dir: &Path, usage: BTreeMap<u64, Usage>) -> io::Result<Self> {
        let mut lengths = BTreeMap::new();
        for entry in dir.read_dir()? {
            let entry = entry?;
            match entry.file_name().to_str().and_then(|name| name.parse().ok()) {
                Some(number) if usage.contains_key(&number) => drop(lengths.insert(number, entry.metadata()?.len())),
                Some(_) => fs::remove_file(entry.path())?,
                None => {}
            }
        }
        if let Some((number, _)) = usage.iter().find(|(number, usage)| lengths.get(*number) < Some(&usage.length)) {
            return Err(damaged(format!("segment {number} is missing or cut short")));
        }
        let segments = Self { dir: dir.into(), usage, unsynced: None, changed: BTreeSet::new(), emptied: Vec::new() };
        if let Some((&number, usage)) = segments.usage.last_key_value() {
            File::options().write(true).open(path_of(dir, number))?.set_len(usage.length)?;
            for_each(dir, number, |_, _, _| Ok(()))?;
        }
        Ok(segments)
    }

    pub fn append(&mut self, name: &[u8], packed: &[u8]) -> io::Result<Location> {
        let segment = match self.usage.last_key_value() {
            Some((&last, usage)) if usage.length < FILE_BYTES => last,
            last => self.begin(last.map_or(0, |(last, _)| last + 1))?,
        };
        let file = match &mut self.unsynced {
            Some(file) => file,
            none => {
                let file = File::options().append(true).open(path_of(&self.dir, segment))?;
                none.insert(BufWriter::with_capacity(BUFFER_BYTES, file))
            }
        };
        let mut fields = Vec::with_capacity(8 + name.len() + packed.len());
        [name, packed].into_iter().for_each(|field| push_field(&mut fields, field));
        file.write_all(&crc32fast::hash(&fields).to_be_bytes())?;
        file.write_all(&fields)?;

        let usage = self.usage.entry(segment).or_default();
        let location = Location { segment, offset: usage.length, length: 4 + fields.len() as u64 };
        usage.length += location.length;
        usage.live += location.length;
        self.changed.insert(segment);
        Ok(location)
    }

    /// Notes that nothing points to a record any more.
    pub fn release(&mut self, Location { segment, length, .. }: Location) {
        self.usage.entry(segment).and_modify(|usage| usage.live = usage.live.saturating_sub(length));
        self.changed.insert(segment);
    }

    /// Makes the new records durable, and returns each usage that has changed. `None` is for a segment that is gone.
    pub fn sync(&mut self) -> io::Result<Vec<(u64, Option<Usage>)>> {
        self.sync_last()?;
        let changed = std::mem::take(&mut self.changed);
        Ok(changed.into_iter().map(|number| (number, self.usage.get(&number).copied())).collect())
    }

    /// A finished segment that is mostly garbage.
    pub fn sparse(&self) -> Option<u64> {
        self.usage.iter().rev().skip(1).find(|(_, usage)| 2 * usage.live < usage.length).map(|(number, _)| *number)
    }

    /// Gives up a segment whose live records have all been appended again.
    pub fn retire(&mut self, number: u64) {
        self.usage.remove(&number);
        self.changed.insert(number);
        self.emptied.push(number);
    }

    pub fn delete_retired(&mut self) -> io::Result<()> {
        self.emptied.drain(..).try_for_each(|number| fs::remove_file(path_of(&self.dir, number)))
    }

    fn begin(&mut self, number: u64) -> io::Result<u64> {
        self.sync_last()?;
        File::create(path_of(&self.dir, number))?;
        File::open(&self.dir)?.sync_all().map(|()| number)
    }

    fn sync_last(&mut self) -> io::Result<()> {
        self.unsynced.take().map_or(Ok(()), |file| file.into_inner()?.sync_data())
    }
}

/// The packed block of one record. The file is opened each time, since there may be more segments than descriptors.
pub fn read(dir: &Path, Location { segment, offset, length }: Location) -> io::Result<Bytes> {
    let mut record = vec![0; length as usize];
    match File::open(path_of(dir, segment)) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Err(damaged(format!("segment {segment} is missing"))),
        file => file?.read_exact_at(&mut record, offset),
    }?;
    take_record(&mut &record[..], segment).map(|(_, packed)| packed.into())
}

/// Shows `visit` each record of a segment: its location, its name and its packed block.
pub fn for_each(
    dir: &Path,
    segment: u64,
    mut visit: impl FnMut(Location, &[u8], &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let bytes = fs::read(path_of(dir, segment))?;
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        let before = rest.len();
        let (name, packed) = take_record(&mut rest, segment)?;
        let (offset, length) = ((bytes.len() - before) as u64, (before - rest.len()) as u64);
        visit(Location { segment, offset, length }, name, packed)?;
    }
    Ok(())
}

fn take_record<'a>(bytes: &mut &'a [u8], segment: u64) -> io::Result<(&'a [u8], &'a [u8])> {
    let mut take = || {
        let check = u32::from_be_bytes(*bytes.split_off(..4)?.as_array()?);
        let fields = *bytes;
        let record = (take_field(bytes)?, take_field(bytes)?);
        (crc32fast::hash(&fields[..fields.len() - bytes.len()]) == check).then_some(record)
    };
    take().ok_or_else(|| damaged(format!("a record of segment {segment} fails its check")))
}

fn path_of(dir: &Path, segment: u64) -> PathBuf {
    dir.join(format!("{segment:08}"))
}
