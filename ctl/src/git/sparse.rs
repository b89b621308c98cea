//! Files that a sparse checkout leaves out of the worktree. They are still the repository's, and the index has them.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use harness_config::Project;
use harness_config::files::{Draft, Mode};
use harness_proto::Result;

use super::{Checkout, Repo, bytes, text};

const CACHE_FILE: &str = "harness-project.json";

impl Checkout {
    /// The project file's text, if it is left out. A hook has no time to start git, so the answer is kept until the index changes.
    pub(super) fn project_left_out(&self) -> Result<Option<String>> {
        let index = self.may_be_sparse().then(|| self.git_dir.join("index").metadata().ok()).flatten();
        let Some(index) = index else { return Ok(None) };
        let stamp = (index.ino(), index.len(), index.mtime(), index.mtime_nsec());
        let cache = self.git_dir.join(CACHE_FILE);
        let cached =
            fs::read(&cache).ok().and_then(|bytes| serde_json::from_slice::<((u64, u64, i64, i64), _)>(&bytes).ok());
        if let Some((_, project)) = cached.filter(|(of_index, _)| *of_index == stamp) {
            return Ok(project);
        }
        let project = self.left_out(Project::PATH.as_ref())?;
        // A sandbox may make the git directory read-only, which costs only time.
        let _ = Draft::new(&cache, Mode::KeepOr(0o644)).and_then(|mut draft| {
            draft.file().write_all(&serde_json::to_vec(&(stamp, &project))?)?;
            draft.commit_unsynced()
        });
        Ok(project)
    }

    /// A bare repository has no index, and its folder's parent is no worktree.
    fn may_be_sparse(&self) -> bool {
        self.git_dir.join("info/sparse-checkout").exists() && self.root.join(".git").exists()
    }

    fn left_out(&self, file: &Path) -> Result<Option<String>> {
        let entry = text(self.git().args(["--literal-pathspecs", "ls-files", "-t", "--stage", "--"]).arg(file))?;
        let ["S", _mode, blob, ..] = entry.split(' ').collect::<Vec<_>>()[..] else { return Ok(None) };
        Ok(Some(String::from_utf8_lossy(&bytes(self.git().args(["cat-file", "blob", blob]))?).into()))
    }
}

impl Repo {
    pub fn may_be_sparse(&self) -> bool {
        self.checkout.may_be_sparse()
    }

    /// The text of the file at `path`, if it is one that the sparse checkout leaves out.
    pub fn left_out(&self, path: &Path) -> Result<Option<String>> {
        let file = path
            .strip_prefix(self.root())
            .ok()
            .filter(|_| self.checkout.may_be_sparse() && !path.starts_with(self.common_dir()));
        file.filter(|_| !path.exists()).map_or(Ok(None), |file| self.checkout.left_out(file))
    }

    /// Widens the sparse checkout to have the file at `path`.
    pub fn check_out(&self, path: &Path) -> Result<()> {
        let file = path.strip_prefix(self.root()).unwrap_or(path);
        let is_cone = text(self.checkout.git().args(["config", "--bool", "core.sparseCheckoutCone"]))
            .is_ok_and(|cone| cone == "true");
        let pattern = file.parent().filter(|_| is_cone).map_or_else(|| Path::new("/").join(file), Into::into);
        bytes(self.checkout.git().args(["sparse-checkout", "add"]).arg(pattern)).map(drop)
    }
}
