//! The replica, as openraft's state machine.
//!
//! A snapshot is simply what the store holds, so building one costs a flush and no more. It becomes
//! a file only when a peer needs it.

use std::fs::File;
use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use harness_proto::Result;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, Snapshot, SnapshotMeta};

use super::Types;
use super::network::Transfers;
use crate::space::replica::{Pinned, Replica};
use crate::store::dump::Summary;

#[derive(Clone)]
pub struct Machine {
    pub replica: Arc<Replica>,
    pub transfers: Transfers,
}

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

impl Machine {
    async fn stored(&self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        let (position, pinned) = self.replica.pin().await;
        let meta = SnapshotMeta { last_log_id: position.applied, last_membership: position.membership };
        Ok(Snapshot { meta, snapshot: SnapshotData::Stored(pinned) })
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let position = self.replica.position();
        Ok((position.applied, position.membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let applied = self.replica.apply(&entry).map_err(io::Error::other)?;
            if let Some(responder) = responder {
                responder.send(applied);
            }
            self.replica.keep_pace().await.map_err(io::Error::other)?;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: SnapshotData) -> io::Result<()> {
        let (file, _) = snapshot.into_file().await.map_err(io::Error::other)?;
        self.replica.install(meta.last_log_id, meta.last_membership.clone(), file).await.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        Ok(Some(self.stored().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        // The log is purged next. A member that finds the entries after its snapshot gone needs another, without end.
        self.transfers.ended().await;
        self.replica.flush().await.map_err(io::Error::other)?;
        self.stored().await
    }
}
