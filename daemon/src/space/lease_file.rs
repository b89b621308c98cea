//! The file from which the guards learn a space's leases when the daemon doesn't answer.
//!
//! Each entry that changes a lease appends one line before it is answered, so the file is current after a SIGKILL.
//! It is never synced: the Raft log is the record, and each start brings the file up to date.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use harness_board::{GUARDED, LeaseJournal};
use harness_config::files::{Draft, Mode};
use harness_store::Staged;
use parking_lot::Mutex;

/// The file is compacted once it is this much more than twice its last compacted size.
const SLACK_BYTES: usize = 256 << 10;

pub struct LeaseFile {
    path: PathBuf,
    /// `None` after a failed write, until the file is written afresh.
    open: Mutex<Option<Open>>,
}

struct Open {
    file: File,
    /// The last entry that the file has.
    index: u64,
    length: usize,
    compacted_length: usize,
    /// Counts the times that the file was written afresh.
    edition: u64,
}

impl LeaseFile {
    /// `tables` are the board as of entry `index`. After a crash the file may be ahead of them, and is then kept.
    pub fn open(path: PathBuf, tables: &mut Staged, index: u64) -> Self {
        let found = LeaseJournal::parse(&fs::read(&path).unwrap_or_default());
        let file = Self { path, open: Mutex::default() };
        if found.index > index {
            tables.tap(GUARDED);
            file.replace(Ok(found));
        } else {
            file.rewrite(tables, index);
        }
        file
    }

    /// For a board that has changed other than by an entry.
    pub fn rewrite(&self, tables: &mut Staged, index: u64) {
        tables.tap(GUARDED);
        self.replace(LeaseJournal::copy_of(tables, index).map_err(io::Error::other));
    }

    /// Adds what entry `index` has changed.
    pub fn append(&self, tables: &mut Staged, index: u64) {
        let Some(line) = LeaseJournal::line_of(index, &tables.take_tapped()) else { return };
        let mut guard = self.open.lock();
        let Some(open) = guard.as_mut().filter(|open| index > open.index) else { return };
        open.index = index;
        open.length += line.len();
        if let Err(cause) = open.file.write_all(&line) {
            tracing::warn!(%cause, "the guards' copy of the leases is out of date");
            *guard = None;
        }
    }

    /// The file's content, if it has entries after `index`.
    pub fn newer_than(&self, index: u64) -> Option<LeaseJournal> {
        self.open.lock().as_ref().filter(|open| open.index > index)?;
        Some(LeaseJournal::parse(&fs::read(&self.path).ok()?))
    }

    pub fn is_out_of_date(&self) -> bool {
        self.open.lock().is_none()
    }

    /// Folds the lines into one if there are many. Appends wait only while the lines since are copied.
    pub fn compact(&self) -> io::Result<()> {
        let is_long = |open: &&Open| open.length > 2 * open.compacted_length + SLACK_BYTES;
        let Some(edition) = self.open.lock().as_ref().filter(is_long).map(|open| open.edition) else { return Ok(()) };
        let mut old = File::open(&self.path)?;
        let mut text = Vec::new();
        old.read_to_end(&mut text)?;
        let journal = LeaseJournal::parse(&text);
        let line = journal.to_line();
        let mut draft = Draft::new(&self.path, Mode::Private)?;
        draft.file().write_all(&line)?;
        // ext4 would otherwise start writing it out at the rename, while appends wait.
        draft.file().sync_data()?;

        let mut guard = self.open.lock();
        let Some(open) = guard.as_mut().filter(|open| open.edition == edition) else { return Ok(()) };
        old.seek(SeekFrom::Start(journal.length as u64))?;
        let length = line.len() + io::copy(&mut old, draft.file())? as usize;
        let file = draft.file().try_clone()?;
        draft.commit_unsynced()?;
        *open = Open { file, length, compacted_length: line.len(), ..*open };
        Ok(())
    }

    fn replace(&self, journal: io::Result<LeaseJournal>) {
        let mut open = self.open.lock();
        let edition = open.as_ref().map_or(0, |open| open.edition + 1);
        let written = journal.and_then(|journal| {
            let line = journal.to_line();
            let mut draft = Draft::new(&self.path, Mode::Private)?;
            draft.file().write_all(&line)?;
            let file = draft.file().try_clone()?;
            draft.commit_unsynced()?;
            Ok(Open { file, index: journal.index, length: line.len(), compacted_length: line.len(), edition })
        });
        *open = written.inspect_err(|cause| tracing::debug!(%cause, "can't write the guards' copy of the leases")).ok();
    }
}
