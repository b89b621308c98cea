//! Directories that survive a power cut, and errors that say whether a restart can help.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use harness_proto::{Code, Error, Result};
use rustix::io::Errno;

/// Why storage failed.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Disk space, a quota or descriptors ran out.
    NoRoom,
    /// A file or the disk itself is bad.
    Damage,
    Unknown,
}

/// Goes by the message, since openraft passes on only the text of a cause.
pub fn fault_of(failure: &Error) -> Fault {
    // sled writes an error's `Debug` form.
    let forms = |code| [format!("(os error {code})"), format!("Os {{ code: {code},")];
    let names = |errno: Errno| forms(errno.raw_os_error()).iter().any(|form| failure.message.contains(form));
    if [Errno::NOSPC, Errno::DQUOT, Errno::FBIG, Errno::MFILE, Errno::NFILE].into_iter().any(names) {
        Fault::NoRoom
    } else if failure.message.contains("is damaged") || names(Errno::IO) {
        Fault::Damage
    } else {
        Fault::Unknown
    }
}

/// A restart may cure a fault of the disk. It can't cure a damaged file, so that error gives the `remedy`.
pub fn failure(path: &Path, cause: &io::Error, remedy: &str) -> Error {
    match cause.kind() {
        ErrorKind::InvalidData | ErrorKind::InvalidInput | ErrorKind::UnexpectedEof => Code::StorageFailed
            .error(format!("{} is damaged: {cause}", path.display()), format!("{remedy} See docs/reliability.md.")),
        _ => Error::storage(format!("{}: {cause}", path.display())),
    }
}

pub(crate) fn damaged(fault: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, fault)
}

/// Syncs a file, or a directory's list of names.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path)
        .and_then(|file| file.sync_all())
        .map_err(|cause| Error::storage(format!("{}: {cause}", path.display())))
}

pub fn create_dir(path: &Path) -> Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::storage)?;
    sync(&path.join(".."))
}

pub fn remove_dir(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::storage(cause)),
        _ => Ok(()),
    }
}
