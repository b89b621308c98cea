//! Reading a text file, and replacing a file so that a reader or a crash finds the old one or the whole new one.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use harness_proto::decode_text;
use tempfile::{NamedTempFile, TempDir};

pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(decode_text(&fs::read(path)?)?.into_owned())
}

pub fn write_atomic(path: &Path, bytes: impl AsRef<[u8]>, mode: Mode) -> io::Result<()> {
    let mut draft = Draft::new(path, mode)?;
    draft.file().write_all(bytes.as_ref())?;
    draft.commit()
}

/// The permissions that a written file gets.
#[derive(Clone, Copy)]
pub enum Mode {
    /// For its owner alone.
    Private,
    /// Those of the file that it replaces, or for a new file these, less the umask.
    KeepOr(u32),
}

/// The next content of a file. Nothing of it is left if it is dropped before [`Draft::commit`].
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
    _folder: Option<TempDir>,
}

impl Draft {
    pub fn new(path: &Path, mode: Mode) -> io::Result<Self> {
        let (bits, old) = match mode {
            Mode::Private => (0o600, None),
            Mode::KeepOr(bits) => (bits, path.metadata().ok()),
        };
        let file = tempfile::Builder::new().permissions(Permissions::from_mode(bits)).tempfile_in(folder_of(path))?;
        if let Some(old) = old {
            file.as_file().set_permissions(old.permissions())?;
        }
        Ok(Self { file, path: path.into(), _folder: None })
    }

    /// A private draft in a folder that git ignores, since a rule that ignores `path` won't cover a draft's name.
    pub fn hidden_from_git(path: &Path) -> io::Result<Self> {
        let folder = tempfile::tempdir_in(folder_of(path))?;
        fs::write(folder.path().join(".gitignore"), "*\n")?;
        Ok(Self { file: NamedTempFile::new_in(&folder)?, path: path.into(), _folder: Some(folder) })
    }

    pub fn file(&mut self) -> &mut File {
        self.file.as_file_mut()
    }

    pub fn commit(self) -> io::Result<()> {
        self.finish(|file, path| file.persist(path))
    }

    /// Fails with `AlreadyExists` rather than replace a file.
    pub fn commit_new(self) -> io::Result<()> {
        self.finish(|file, path| file.persist_noclobber(path))
    }

    /// Atomic for readers, but a power cut may lose it. For files that are written too often to wait for the disk.
    pub fn commit_unsynced(self) -> io::Result<()> {
        Ok(self.file.persist(&self.path).map(drop)?)
    }

    fn finish(self, rename: fn(NamedTempFile, &Path) -> Result<File, tempfile::PersistError>) -> io::Result<()> {
        self.file.as_file().sync_all()?;
        rename(self.file, &self.path)?;
        File::open(folder_of(&self.path))?.sync_all()
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}
