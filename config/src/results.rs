//! Commands' results, kept on disk until the node has taken them. Whoever is handing one in holds its file's lock.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use harness_proto::api::SavedResult;
use harness_proto::{Error, Result};

use crate::files::{Draft, Mode};

const EXTENSION: &str = "json";

/// Dropping this leaves the result for another process to hand in.
pub struct ResultFile {
    path: PathBuf,
    _lock: File,
}

impl ResultFile {
    pub fn save(folder: &Path, result: &SavedResult) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let path = folder.join(format!("{}.{EXTENSION}", result.request_id));
        let mut draft = Draft::new(&path, Mode::Private)?;
        let lock = draft.file().try_clone()?;
        lock.lock()?;
        draft.file().write_all(&serde_json::to_vec(result)?)?;
        draft.commit()?;
        Ok(Self { path, _lock: lock })
    }

    /// The results in `folder`, oldest first.
    pub fn list(folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|found| found == EXTENSION)).collect();
        paths.sort();
        paths
    }

    /// Takes over a result that nobody is handing in. One that is damaged is renamed, so that it is reported once.
    pub fn adopt(path: &Path) -> Result<Option<(Self, SavedResult)>> {
        // Its owner may have delivered it between our opening the file and getting the lock.
        let is_free = |file: &File| file.try_lock().is_ok() && file.metadata().is_ok_and(|found| found.nlink() > 0);
        let Some(file) = File::open(path).ok().filter(is_free) else { return Ok(None) };
        match serde_json::from_reader(BufReader::new(&file)) {
            Ok(result) => Ok(Some((Self { path: path.into(), _lock: file }, result))),
            Err(cause) => {
                let _ = fs::rename(path, path.with_extension("damaged"));
                Err(Error::invalid(format!("{} is damaged: {cause}", path.display()), "Run its command again."))
            }
        }
    }

    pub fn remove(self) {
        // A file that stays is handed in again, which changes nothing.
        let _ = fs::remove_file(&self.path);
    }
}
