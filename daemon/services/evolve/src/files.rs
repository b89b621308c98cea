//! Bounded reads and whole writes of a repository's files.

use std::fs;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use harness_proto::{Code, Error, RepoPath, Result};

pub const BOM: char = '\u{feff}';

pub fn read(path: &Path, max_bytes: usize) -> Result<String> {
    let unreadable = |cause: io::Error| {
        let code = if cause.kind() == ErrorKind::NotFound { Code::NotFound } else { Code::InvalidConfig };
        code.error(format!("can't read {}: {cause}", path.display()), "It must be a readable file of UTF-8 text.")
    };
    // Opening a pipe would wait for ever.
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Err(unreadable(io::Error::other("it is not a plain file")));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    if bytes.len() > max_bytes {
        return Err(Code::TooLarge.error(format!("{} is over {max_bytes} bytes", path.display()), "Make it smaller."));
    }
    String::from_utf8(bytes).map_err(|cause| unreadable(io::Error::other(cause)))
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

/// A reader sees the old file or the new one, which keeps the old one's permissions.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let write = || {
        let folder = path.parent().ok_or(ErrorKind::InvalidInput)?;
        fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        let mode = path.metadata().map_or(0o644, |old| old.permissions().mode());
        draft.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        draft.persist(path).map(drop).map_err(|failed| failed.error)
    };
    write().map_err(unwritable(path))
}

pub fn unwritable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| {
        Code::StorageFailed
            .error(format!("can't write {}: {cause}", path.display()), "Check the disk's space and the permissions.")
    }
}
