//! Sign-ins on disk: a file each, which only its owner can read.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use harness_config::files::{Mode, write_atomic};
use harness_proto::{Code, Digest, Error, Result, Span};
use serde::{Deserialize, Serialize};

use super::client::{Client, Tokens};
use crate::files::{is_absent, unwritable};

const LOCK_RETRY: Duration = Duration::from_millis(20);

pub(super) struct Vault(PathBuf);

#[derive(Serialize, Deserialize)]
pub(super) struct Session {
    /// What the user called it, by which it can be ended once its entry has gone.
    pub name: String,
    pub client: Client,
    pub tokens: Tokens,
}

/// The sole right to change one sign-in. A provider that sees a refresh token twice ends the sign-in.
pub(super) struct Locked<'a> {
    vault: &'a Vault,
    path: PathBuf,
    _lock: File,
}

impl Vault {
    pub fn in_home(home: &Path) -> Self {
        Self(home.join("logins"))
    }

    /// A damaged file is no sign-in, and the next one replaces it.
    pub fn read(&self, key: Digest) -> Option<Session> {
        read(&self.path(key))
    }

    pub fn key_named(&self, name: &str) -> Option<Digest> {
        let mut keys = self.0.read_dir().ok()?.flatten().filter_map(|file| {
            format!("{}{}", Digest::PREFIX, file.file_name().to_str()?.strip_suffix(".json")?).parse::<Digest>().ok()
        });
        keys.find(|key| self.read(*key).is_some_and(|session| session.name == name))
    }

    pub async fn lock(&self, key: Digest, timeout: Span) -> Result<Locked<'_>> {
        let path = self.path(key);
        let mut options = File::options();
        options.create(true).append(true).mode(0o600);
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        let lock = created.and_then(|()| options.open(path.with_extension("lock")));
        let lock = lock.map_err(|cause| unwritable(&self.0, &cause))?;
        let started = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Locked { vault: self, path, _lock: lock }),
                Err(TryLockError::Error(cause)) => return Err(unwritable(&self.0, &cause)),
                Err(TryLockError::WouldBlock) if started.elapsed() > timeout.duration() => {
                    return Err(Code::WaitTimeout.error("another command is changing this sign-in", "Try again."));
                }
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_RETRY).await,
            }
        }
    }

    fn path(&self, key: Digest) -> PathBuf {
        self.0.join(key.hex()).with_extension("json")
    }
}

impl Locked<'_> {
    pub fn read(&self) -> Option<Session> {
        read(&self.path)
    }

    pub fn write(&self, session: &Session) -> Result<()> {
        let bytes = serde_json::to_vec(session).map_err(Error::internal)?;
        write_atomic(&self.path, bytes, Mode::Private).map_err(|cause| unwritable(&self.vault.0, &cause))
    }

    pub fn remove(&self) -> Result<()> {
        match fs::remove_file(&self.path) {
            Err(cause) if !is_absent(&cause) => Err(unwritable(&self.vault.0, &cause)),
            _ => Ok(()),
        }
    }
}

fn read(path: &Path) -> Option<Session> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
