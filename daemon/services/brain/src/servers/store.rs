//! Approvals and probes, kept in the node's home where no repository can write them.
//!
//! Each is a file of its own, named by the digest of a launch, so concurrent commands need no lock.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use harness_config::files::{Mode, write_atomic};
use harness_proto::{Digest, Error, Result};

use super::probe::Probe;
use crate::files::{Reader, is_absent, unwritable};

const APPROVAL: &str = "approved";
const PROBE: &str = "json";
const MAX_PROBE_BYTES: u64 = 32 << 20;

pub(super) struct Store(PathBuf);

impl Store {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("brain"))
    }

    pub fn is_approved(&self, launch: Digest) -> bool {
        self.path(launch, APPROVAL).is_file()
    }

    pub fn approve(&self, launch: Digest) -> Result<()> {
        self.write(&self.path(launch, APPROVAL), b"")
    }

    /// Drops the approval, and what was learnt under it.
    pub fn forget(&self, launch: Digest) -> Result<()> {
        [APPROVAL, PROBE].into_iter().try_for_each(|kind| match fs::remove_file(self.path(launch, kind)) {
            Err(cause) if !is_absent(&cause) => Err(unwritable(&self.0, &cause)),
            _ => Ok(()),
        })
    }

    pub fn probe(&self, launch: Digest, reader: &mut Reader) -> Option<Probe> {
        let path = self.path(launch, PROBE);
        let read = serde_json::from_str(&reader.head(&path, MAX_PROBE_BYTES)?);
        read.map_err(|_| reader.report(&path, "this saved probe is damaged, and the next one will replace it")).ok()
    }

    pub fn keep(&self, launch: Digest, probe: &Probe) -> Result<()> {
        self.write(&self.path(launch, PROBE), &serde_json::to_vec(probe).map_err(Error::internal)?)
    }

    fn path(&self, launch: Digest, kind: &str) -> PathBuf {
        self.0.join(launch.hex()).with_extension(kind)
    }

    fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        created.and_then(|()| write_atomic(path, bytes, Mode::Private)).map_err(|cause| unwritable(&self.0, &cause))
    }
}
