//! A snapshot is what the store holds of a board. It becomes a file only when a peer needs it.

use std::fs::File;
use std::path::PathBuf;

use harness_proto::Result;
use harness_proto::wire::raft::{Checksum, LogPosition};
use harness_store::{View, archive, schema};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedRwLockReadGuard;
use uuid::Uuid;

use crate::runtime::blocking;

pub enum SnapshotData {
    Stored(Pinned),
    Received(File, Checksum),
}

impl SnapshotData {
    pub async fn into_file(self) -> Result<(File, Checksum)> {
        match self {
            Self::Stored(pinned) => blocking(move || pinned.archive()).await,
            Self::Received(file, checksum) => Ok((file, checksum)),
        }
    }
}

/// Which tables are the board, and how much of the log they hold.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ReplicaRecord {
    /// A snapshot is loaded under a new generation, so that a crash leaves the old one whole.
    pub generation: Uuid,
    pub position: LogPosition,
}

/// The board's stored tables, which don't change while this exists.
pub struct Pinned {
    pub tables: View,
    pub scratch: PathBuf,
    pub _guard: OwnedRwLockReadGuard<ReplicaRecord>,
}

impl Pinned {
    fn archive(self) -> Result<(File, Checksum)> {
        archive::write(&self.tables, schema::BOARD, &self.scratch)
    }
}
