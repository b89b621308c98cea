//! Trained routers in the store.

use std::ops::ControlFlow;

use harness_board::table::{Key, Lookup, Tables, prefixed};
use harness_proto::{Code, Digest, Result};
use harness_router::Router;
use harness_router::api::Version;
use harness_store::View;

/// Each chunk is its own commit, so that the board's commits are not held up.
const CHUNK_BYTES: usize = 512 << 10;

pub struct Artifacts(pub View);

fn versions() -> Key<Version> {
    Key::table("version")
}

fn chunks(version: u64) -> Key<()> {
    Key::table("artifact").number(version)
}

impl Artifacts {
    pub async fn save(&self, version: &Version, bytes: &[u8]) -> Result<()> {
        // A crash may have left some under this number.
        self.delete(version.version).await?;
        for (index, chunk) in (0..).zip(bytes.chunks(CHUNK_BYTES)) {
            let mut changes = self.0.stage();
            changes.set_bytes(chunks(version.version).number(index).into_bytes(), Some(chunk.into()));
            changes.commit().await?;
        }
        let mut changes = self.0.stage();
        changes.put(versions().number(version.version), version)?;
        changes.commit().await
    }

    /// `None` if it is damaged. One that a newer release wrote is an error, since that release can still use it.
    pub fn load(&self, number: u64) -> Result<Option<(Version, Router)>> {
        let stored = self.0.get_bytes(&versions().number(number).into_bytes())?;
        let version = stored.and_then(|stored| serde_json::from_slice::<Version>(&stored).ok());
        let mut bytes = Vec::new();
        self.0.walk_bytes(chunks(number).all(), |_, chunk| {
            bytes.extend_from_slice(chunk);
            Ok(ControlFlow::Continue(()))
        })?;
        let Some(version) = version.filter(|version| version.digest == Digest::of(&bytes)) else { return Ok(None) };
        match Router::from_bytes(&bytes) {
            Ok(router) => Ok(Some((version, router))),
            Err(error) if error.code == Code::UnsupportedFormat => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Deletes each router up to number `last` that is not `kept`, whether or not it can be read.
    pub async fn prune(&self, last: u64, kept: &[u64]) -> Result<()> {
        for version in (1..=last).filter(|version| !kept.contains(version)) {
            if self.0.get_bytes(&versions().number(version).into_bytes())?.is_some() {
                self.delete(version).await?;
            }
        }
        Ok(())
    }

    async fn delete(&self, version: u64) -> Result<()> {
        self.0.clear(prefixed(chunks(version).into_bytes())).await?;
        self.0.clear(prefixed(versions().number(version).into_bytes())).await
    }
}
