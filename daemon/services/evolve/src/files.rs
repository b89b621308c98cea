//! Bounded reads and whole writes of a repository's files.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use harness_config::files::{Draft, Mode};
use harness_proto::{Code, Error, RepoPath, Result, decode_text};

use crate::harness::MAX_SURFACE_BYTES;

pub fn read_text(path: &Path, max_bytes: usize) -> Result<String> {
    Ok(decode_text(&read_bytes(path, max_bytes)?).map_err(unreadable(path))?.into())
}

/// A surface keeps its BOM, so that a variant differs from it only where it was edited.
pub fn read_surface(path: &Path) -> Result<String> {
    String::from_utf8(read_bytes(path, MAX_SURFACE_BYTES)?).map_err(io::Error::other).map_err(unreadable(path))
}

fn read_bytes(path: &Path, max_bytes: usize) -> Result<Vec<u8>> {
    // Opening a pipe would wait for ever.
    if !path.metadata().map_err(unreadable(path))?.is_file() {
        return Err(unreadable(path)(io::Error::other("it is not a plain file")));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(unreadable(path))?;
    if bytes.len() > max_bytes {
        return Err(Code::TooLarge.error(format!("{} is over {max_bytes} bytes", path.display()), "Make it smaller."));
    }
    Ok(bytes)
}

/// A path below `root` with no link on the way, so that writing to it can't land elsewhere.
pub fn inside(root: &Path, path: &RepoPath) -> Result<PathBuf> {
    let whole = root.join(path.as_str());
    match whole.ancestors().take_while(|step| *step != root).find(|step| step.is_symlink()) {
        Some(link) => Err(Code::InvalidConfig
            .error(format!("{} is a symbolic link", link.display()), "Name the file itself, inside the repository.")),
        None => Ok(whole),
    }
}

/// Writes atomically, and makes the folder if it is missing. A search writes hundreds of files, so none is synced.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut draft = Draft::new(path, Mode::KeepOr(0o644))?;
        draft.file().write_all(text.as_bytes())?;
        draft.commit_unsynced()
    };
    write().map_err(unwritable(path))
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let code = if cause.kind() == ErrorKind::NotFound { Code::NotFound } else { Code::InvalidConfig };
        code.error(format!("can't read {}: {cause}", path.display()), "It must be a readable file of UTF-8 text.")
    }
}

pub fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        Code::StorageFailed
            .error(format!("can't write {}: {cause}", path.display()), "Check the disk's space and the permissions.")
    }
}
