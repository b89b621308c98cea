//! The replica, as openraft's state machine. Building a snapshot costs a flush and no more.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, Snapshot, SnapshotMeta};

use crate::consensus::{SnapshotData, Transfers, Types};
use crate::space::Replica;

#[derive(Clone)]
pub struct StateMachine {
    pub replica: Arc<Replica>,
    pub transfers: Transfers,
}

impl StateMachine {
    async fn stored(&self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        let (position, pinned) = self.replica.pin().await;
        let meta = SnapshotMeta { last_log_id: position.applied, last_membership: position.membership };
        Ok(Snapshot { meta, snapshot: SnapshotData::Stored(pinned) })
    }
}

impl RaftStateMachine<Types> for StateMachine {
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
            self.replica.apply_backpressure().await.map_err(io::Error::other)?;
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

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        // The log is purged next. A member that finds the entries after its snapshot gone needs another, without end.
        self.transfers.ended().await;
        self.replica.flush().await.map_err(io::Error::other)?;
        self.stored().await
    }
}

#[cfg(test)]
mod tests {
    use harness_proto::SpaceId;
    use harness_store::Store;
    use openraft::storage::RaftLogStorage;
    use openraft::testing::log::{StoreBuilder, Suite};
    use openraft::{StorageError, Vote};
    use tempfile::TempDir;

    use super::*;
    use crate::consensus::Wal;

    struct OnDisk;

    impl StoreBuilder<Types, Wal, StateMachine, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, Wal, StateMachine), StorageError<Types>> {
            let dir = tempfile::tempdir().unwrap();
            let store = Store::open(&dir.path().join("store")).unwrap();
            let replica = Replica::open(SpaceId::default(), store, dir.path().into()).await.unwrap();
            harness_store::files::create_dir(&dir.path().join("wal")).unwrap();
            let wal = Wal::open(&dir.path().join("wal")).unwrap();
            Ok((dir, wal, StateMachine { replica, transfers: Default::default() }))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_log_and_the_state_machine_pass_openrafts_storage_suite() {
        Suite::test_all(OnDisk).await.unwrap();
    }

    #[tokio::test]
    async fn a_log_that_has_lost_its_last_vote_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let mut wal = Wal::open(dir.path()).unwrap();
        wal.save_vote(&Vote::new(3, 1)).await.unwrap();
        let mut files = dir.path().join("log").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let file = files.find(|file| file.extension().is_some_and(|kind| kind == "wal")).unwrap();
        let before = std::fs::read(&file).unwrap();
        wal.save_vote(&Vote::new(3, 2)).await.unwrap();
        drop(wal);
        std::fs::write(file, before).unwrap();
        let error = Wal::open(dir.path()).err().unwrap();
        assert!(error.message.contains("is damaged"), "{error}");
    }
}
