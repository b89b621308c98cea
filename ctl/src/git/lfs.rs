//! Git LFS.

use std::path::Path;

use harness_proto::Result;

use super::{Repo, bytes, text};

impl Repo {
    /// Whether Git LFS has been at work in this clone, which is when it installs its hooks.
    pub fn uses_lfs(&self) -> bool {
        let is_configured = || text(self.checkout.git().args(["config", "lfs.storage"])).is_ok();
        self.common_dir().join("lfs").is_dir() || is_configured()
    }

    /// Has Git LFS write its hooks into `folder`.
    pub fn write_lfs_hooks(&self, folder: &Path) -> Result<()> {
        let setting = format!("core.hooksPath={}", folder.display());
        bytes(self.checkout.git().args(["-c", &setting, "lfs", "update"])).map(drop)
    }
}
