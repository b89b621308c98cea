//! A snapshot is what the store holds of a board. It becomes a file only when a peer needs it.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, Write};
use std::path::{Path, PathBuf};

use futures_util::stream;
use harness_proto::wire::raft::{Checksum, LogPosition};
use harness_proto::{Code, Error, Result};
use harness_store::{View, archive, schema};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::OwnedRwLockReadGuard;
use tokio_util::io::StreamReader;
use uuid::Uuid;

use crate::net::unreachable;
use crate::runtime::blocking;

const CHUNK_BYTES: u64 = 256 << 10;

pub enum SnapshotData {
    Stored(Pinned),
    Received(File, Checksum),
}

impl SnapshotData {
    /// Saves what a peer sends to a nameless file in `scratch`, and checks it against what the peer signed.
    pub async fn receive(body: impl AsyncRead + Unpin, promised: Checksum, scratch: &Path) -> Result<Self> {
        let mut file = tempfile::tempfile_in(scratch).map_err(Error::storage)?;
        let mut body = body.take(promised.bytes);
        loop {
            let mut chunk = Vec::new();
            if (&mut body).take(CHUNK_BYTES).read_to_end(&mut chunk).await.map_err(unreachable)? == 0 {
                break;
            }
            file = blocking(move || file.write_all(&chunk).map(|()| file).map_err(Error::storage)).await?;
        }
        blocking(move || {
            if file.rewind().and_then(|()| archive::checksum(&mut file)).map_err(Error::storage)? != promised {
                let message = "the snapshot is not the one that was signed";
                return Err(Code::VerificationFailed.error(message, "Send it again."));
            }
            Ok(Self::Received(file, promised))
        })
        .await
    }

    pub async fn into_file(self) -> Result<(File, Checksum)> {
        match self {
            Self::Stored(pinned) => blocking(move || pinned.archive()).await,
            Self::Received(file, checksum) => Ok((file, checksum)),
        }
    }
}

/// Reads through [`blocking`], since `tokio::fs` would take a thread even in a simulation.
pub(super) fn reader_of(file: File) -> impl AsyncRead + Send + Unpin {
    let read_chunk = |file: File| {
        let mut chunk = Vec::new();
        let length = Read::take(&file, CHUNK_BYTES).read_to_end(&mut chunk).map_err(Error::storage)?;
        Ok((length > 0).then(|| (Cursor::new(chunk), file)))
    };
    let next = move |file| async move { blocking(move || read_chunk(file)).await.map_err(io::Error::other) };
    StreamReader::new(Box::pin(stream::try_unfold(file, next)))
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
