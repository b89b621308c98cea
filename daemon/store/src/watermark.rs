//! How far a log is known to have been synced, kept outside it.
//!
//! A log's reader can't tell a tail that was lost to damage from one that was never written. The mark is
//! raised only after a sync and needs none of its own, since a power cut can only leave it too low.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use parking_lot::Mutex;

pub struct Watermark {
    file: File,
    /// What was last written, if anything has been since the file was opened.
    written: Mutex<Option<u64>>,
}

impl Watermark {
    /// Refuses a log that now ends at `found`, if it once went further.
    pub fn open(path: &Path, found: u64) -> io::Result<Self> {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let fault = match bytes.as_chunks() {
            ([], []) => None,
            ([mark, check], []) if u64::from_be_bytes(*mark) == !u64::from_be_bytes(*check) => {
                let mark = u64::from_be_bytes(*mark);
                (mark > found).then(|| format!("it has lost writes that {} says were synced", path.display()))
            }
            _ => Some(format!("{} can't be read", path.display())),
        };
        if let Some(fault) = fault {
            return Err(io::Error::new(io::ErrorKind::InvalidData, fault));
        }
        let mark = Self { file, written: Mutex::default() };
        if bytes.is_empty() {
            mark.lower(0)?;
        }
        Ok(mark)
    }

    pub fn raise(&self, to: u64) -> io::Result<()> {
        let mut written = self.written.lock();
        if *written != Some(to) {
            self.file.write_all_at([to.to_be_bytes(), (!to).to_be_bytes()].as_flattened(), 0)?;
            *written = Some(to);
        }
        Ok(())
    }

    /// Call this before the log is truncated.
    pub fn lower(&self, to: u64) -> io::Result<()> {
        self.raise(to).and_then(|()| self.file.sync_data())
    }
}
