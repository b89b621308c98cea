//! The only way in to the audited folder. It follows no link out, and opens nothing but regular files.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use harness_config::files::{Mode, write_atomic};
use harness_config::hosts::AgentHost;
use harness_proto::{Code, Error, Result, Timestamp, without_bom};

pub const MAX_FILE_BYTES: u64 = 1024 * 1024;
const MAX_FILES_BELOW: usize = 10_000;

pub struct Folder {
    root: PathBuf,
    newest: Cell<Timestamp>,
}

pub(crate) struct Entry {
    pub name: String,
    /// A folder itself, and not a link to one.
    pub is_folder: bool,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let refuse = |code: Code, cause: io::Error| {
            code.error(format!("can't read the folder {}: {cause}", path.display()), "Name a repository's folder.")
        };
        let root = path.canonicalize().map_err(|cause| refuse(Code::NotFound, cause))?;
        fs::read_dir(&root).map_err(|cause| refuse(Code::InvalidRequest, cause))?;
        Ok(Self { root, newest: Cell::default() })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn name(&self) -> String {
        self.root.file_name().map_or("root".into(), |name| name.to_string_lossy().into())
    }

    /// The latest modification time among the files read. Reports use it as their date, so that they are reproducible.
    pub(crate) fn last_modified(&self) -> Timestamp {
        self.newest.get()
    }

    /// Where a path really is, or `None` if nothing is there.
    pub(crate) fn resolve(&self, path: &str) -> io::Result<Option<PathBuf>> {
        let path = self.root.join(path);
        if let Err(cause) = path.symlink_metadata() {
            let is_absent = matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory);
            return if is_absent { Ok(None) } else { Err(cause) };
        }
        let real = path.canonicalize()?;
        match real.starts_with(&self.root) {
            true => Ok(Some(real)),
            false => Err(io::Error::other("a link leads out of the repository, and was not followed")),
        }
    }

    pub(crate) fn file(&self, path: &str) -> io::Result<Option<File>> {
        let Some(real) = self.resolve(path)? else { return Ok(None) };
        let found = real.metadata()?;
        // Opening a named pipe would wait for ever.
        if !found.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        self.newest.set(self.newest.get().max(found.modified()?.into()));
        File::open(real).map(Some)
    }

    pub(crate) fn bytes(&self, path: &str, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
        let Some(file) = self.file(path)? else { return Ok(None) };
        let mut bytes = Vec::new();
        if file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
            return Err(io::Error::new(ErrorKind::FileTooLarge, format!("it is over the limit of {max_bytes} bytes")));
        }
        Ok(Some(bytes))
    }

    pub(crate) fn text(&self, path: &str, max_bytes: u64) -> io::Result<Option<String>> {
        let Some(bytes) = self.bytes(path, max_bytes)? else { return Ok(None) };
        if bytes.starts_with(&[0xff, 0xfe]) || bytes.starts_with(&[0xfe, 0xff]) {
            return Err(io::Error::other("it is in UTF-16, and hosts read UTF-8"));
        }
        // Hosts replace invalid bytes and read on, so a stray byte must not hide a file from us either.
        Ok(Some(without_bom(&String::from_utf8_lossy(&bytes)).into()))
    }

    pub(crate) fn is_file(&self, path: &str) -> bool {
        self.resolve(path).is_ok_and(|real| real.is_some_and(|real| real.is_file()))
    }

    /// The words of a script's `#!` line.
    pub(crate) fn interpreters(&self, path: &str) -> Vec<String> {
        let mut start = Vec::new();
        let is_read = self.file(path).ok().flatten().is_some_and(|file| file.take(128).read_to_end(&mut start).is_ok());
        let start = String::from_utf8_lossy(&start);
        let line = without_bom(&start).lines().next().and_then(|line| line.strip_prefix("#!")).filter(|_| is_read);
        line.unwrap_or_default().split_whitespace().map(Into::into).collect()
    }

    /// Replaces a file of `.harness` in one step, and returns where it is.
    pub(crate) fn write_own(&self, name: &str, text: &str) -> Result<PathBuf> {
        let write = || {
            let folder = self.resolve(".harness")?.unwrap_or_else(|| self.root.join(".harness"));
            fs::create_dir_all(&folder)?;
            write_atomic(&folder.join(name), text, Mode::KeepOr(0o666)).map(|()| folder.join(name))
        };
        write().map_err(|cause| Error::invalid(format!("can't write .harness/{name}: {cause}"), "Check the folder."))
    }

    /// A folder's entries, in order of name. A path that is not a folder has none.
    pub(crate) fn list(&self, path: &str) -> io::Result<Vec<Entry>> {
        let Some(real) = self.resolve(path)?.filter(|real| real.is_dir()) else { return Ok(Vec::new()) };
        let entry = |entry: fs::DirEntry| {
            Ok(Entry { name: entry.file_name().to_string_lossy().into(), is_folder: entry.file_type()?.is_dir() })
        };
        let mut entries = fs::read_dir(real)?.map(|found| entry(found?)).collect::<io::Result<Vec<_>>>()?;
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    /// The files at or below a path, through links that stay inside. What can't be entered is listed as a file, so
    /// that reading it tells why.
    pub(crate) fn files(&self, path: &str) -> io::Result<Vec<String>> {
        let mut files = Vec::new();
        let mut waiting = vec![path.to_owned()];
        let mut entered = BTreeSet::new();
        while let Some(path) = waiting.pop() {
            match self.resolve(&path) {
                Ok(None) => {}
                _ if AgentHost::having(|host| &host.layout.worktrees).any(|(_, folder)| path.ends_with(folder)) => {}
                Ok(Some(real)) if real.is_dir() => {
                    let entries = if entered.insert(real) { self.list(&path)? } else { Vec::new() };
                    let wanted =
                        |entry: &Entry| !matches!(&*entry.name, ".git" | "node_modules" | "__pycache__" | ".DS_Store");
                    waiting.extend(entries.into_iter().filter(wanted).map(|entry| format!("{path}/{}", entry.name)));
                }
                _ => files.push(path),
            }
            if files.len() + entered.len() > MAX_FILES_BELOW {
                return Err(io::Error::other(format!("it holds more than the limit of {MAX_FILES_BELOW} files")));
            }
        }
        files.sort();
        Ok(files)
    }

    /// The error for a command that can't continue without this file.
    pub(crate) fn refusal(path: &str, cause: io::Error) -> Error {
        let code = if cause.kind() == ErrorKind::FileTooLarge { Code::TooLarge } else { Code::InvalidRequest };
        code.error(format!("can't read {path}: {cause}"), "Mend or remove it, and try again.")
    }
}
