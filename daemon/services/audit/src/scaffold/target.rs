//! The folder that a new harness goes in. It appears whole, or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use harness_proto::{Error, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::Files;

/// A place where nothing is, outside the repositories that it was checked against.
pub struct Target(PathBuf);

impl Target {
    /// `repositories` have no links in their paths.
    pub fn new(path: &Path, repositories: &[&Path]) -> Result<Self> {
        let refuse = |fault: String| Error::invalid(format!("{} {fault}", path.display()), "Choose another --target.");
        let whole = std::path::absolute(path).map_err(|cause| refuse(format!("can't be used: {cause}")))?;
        let whole: PathBuf = whole.components().collect();
        let existing = whole.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(&whole);
        let rest = whole.strip_prefix(existing).map_err(Error::internal)?;
        if rest == "" {
            return Err(refuse("already exists".into()));
        }
        let real = existing.canonicalize().ok().filter(|real| real.is_dir());
        let real = real.filter(|_| rest.components().all(|part| matches!(part, Component::Normal(_))));
        let real = real.ok_or_else(|| refuse("goes through something that is not a folder".into()))?.join(rest);
        match repositories.iter().find(|repository| real.starts_with(repository)) {
            Some(repository) => Err(refuse(format!("is inside the repository {}", repository.display()))),
            None => Ok(Self(real)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn write(&self, files: &Files) -> Result<()> {
        self.try_write(files).map_err(|cause| {
            Error::invalid(format!("can't write {}: {cause}", self.0.display()), "Choose another --target.")
        })
    }

    fn try_write(&self, files: &Files) -> io::Result<()> {
        let parent = self.0.parent().unwrap_or(&self.0);
        fs::create_dir_all(parent)?;
        let scratch = tempfile::Builder::new().prefix(".harness-draft-").tempdir_in(parent)?;
        let draft = scratch.path().join("harness");
        for (path, file) in &files.0 {
            let path = draft.join(path);
            fs::create_dir_all(path.parent().unwrap_or(&draft))?;
            let mode = if file.is_executable { 0o777 } else { 0o666 };
            let mut written = File::options().write(true).create_new(true).mode(mode).open(path)?;
            written.write_all(&file.bytes)?;
            written.sync_all()?;
        }
        // A plain rename would replace an empty folder that has appeared since the check.
        renameat_with(CWD, &draft, CWD, &self.0, RenameFlags::NOREPLACE)?;
        File::open(parent)?.sync_all()
    }
}
