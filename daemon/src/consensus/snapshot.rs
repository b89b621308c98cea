//! A snapshot is what the store holds of a board. It becomes a file only when a peer needs it.

use std::fs::File;
use std::path::PathBuf;

use harness_proto::Result;
use harness_store::View;
use harness_store::dump::{self, Summary};
use openraft::type_config::alias::{LogIdOf, StoredMembershipOf};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedRwLockReadGuard;
use uuid::Uuid;

use super::Types;
use crate::runtime::blocking;

pub enum SnapshotData {
    Stored(Pinned),
    Received(File, Summary),
}

impl SnapshotData {
    pub async fn into_file(self) -> Result<(File, Summary)> {
        match self {
            Self::Stored(pinned) => pinned.dump().await,
            Self::Received(file, summary) => Ok((file, summary)),
        }
    }
}

/// Which tables are the board, and how much of the log they hold.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// A snapshot is loaded under a new generation, so that a crash leaves the old one whole.
    pub generation: Uuid,
    pub applied: Option<LogIdOf<Types>>,
    pub membership: StoredMembershipOf<Types>,
}

/// The stored tables, held still.
pub struct Pinned {
    pub tables: View,
    pub scratch: PathBuf,
    pub _guard: OwnedRwLockReadGuard<Position>,
}

impl Pinned {
    pub async fn dump(self) -> Result<(File, Summary)> {
        blocking(move || {
            let pinned = self;
            dump::write(&pinned.tables, &pinned.scratch)
        })
        .await
    }
}

impl Position {
    pub fn index(&self) -> u64 {
        self.applied.map_or(0, |id| id.index)
    }
}
