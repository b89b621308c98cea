//! Git LFS.

use std::path::{Path, PathBuf};

use harness_proto::Result;

use super::{Repo, bytes, text};

impl Repo {
    /// Whether Git LFS has been at work in this clone, which is when it installs its hooks.
    pub fn uses_lfs(&self) -> bool {
        let is_configured = || text(self.checkout.git().args(["config", "lfs.storage"])).is_ok();
        self.common_dir().join("lfs").is_dir() || is_configured()
    }

    /// Where this clone keeps the content that a line of a pointer file names.
    pub fn lfs_content(&self, line: &str) -> Option<PathBuf> {
        let id = line.trim_end().strip_prefix("oid sha256:")?;
        (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(())?;
        let storage = text(self.checkout.git().args(["config", "lfs.storage"])).unwrap_or("lfs".into());
        Some(self.common_dir().join(storage).join("objects").join(&id[..2]).join(&id[2..4]).join(id))
    }

    /// Has Git LFS write its hooks into `folder`.
    pub fn write_lfs_hooks(&self, folder: &Path) -> Result<()> {
        let setting = format!("core.hooksPath={}", folder.display());
        bytes(self.checkout.git().args(["-c", &setting, "lfs", "update"])).map(drop)
    }
}
