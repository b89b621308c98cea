//! The replica, as openraft's state machine. Building a snapshot costs a flush and no more.

use std::io;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use harness_proto::wire::raft::{LogEntry, LogPosition};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, Snapshot};
use parking_lot::Mutex;

use crate::consensus::{Convert, SnapshotData, Transfers, Types};
use crate::space::Replica;

#[derive(Clone)]
pub struct StateMachine {
    pub replica: Arc<Replica>,
    pub transfers: Transfers,
    /// openraft goes on with the entries that it had queued after it has shut down, when the replica may have another log.
    pub is_stopped: Arc<Mutex<bool>>,
}

impl StateMachine {
    async fn stored(&self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        let (position, pinned) = self.replica.pin().await;
        Ok(Snapshot { meta: position.into_raft(), snapshot: SnapshotData::Stored(pinned) })
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        // If the store were behind at a start, openraft would build a snapshot while it held the last, and deadlock.
        if self.replica.pin().await.0 != self.replica.position() {
            self.replica.flush().await.map_err(io::Error::other)?;
        }
        let position = self.replica.position().into_raft();
        Ok((position.last_log_id, position.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut is_following = false;
        while let Some((entry, responder)) = entries.try_next().await? {
            let applied = {
                let is_stopped = self.is_stopped.lock();
                if *is_stopped {
                    continue;
                }
                self.replica.apply(&LogEntry::from_raft(entry)).map_err(io::Error::other)?
            };
            // A new leader's blank entry has no responder either.
            is_following = applied.is_some() && responder.is_none();
            if let Some(responder) = responder {
                responder.send(applied);
            }
            self.replica.apply_backpressure().await.map_err(io::Error::other)?;
        }
        // Each append commits the entry before it. A follower that applied that at once would be busy just when its
        // leader waits for it, and entries cost less together than apart.
        if is_following {
            self.replica.rest().await;
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: SnapshotData) -> io::Result<()> {
        let (file, _) = snapshot.into_file().await.map_err(io::Error::other)?;
        self.replica.install(LogPosition::from_raft(meta.clone()), file).await.map_err(io::Error::other)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        Ok(Some(self.stored().await?).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        // The log is purged next. If that happened during each transfer, its receiver would need snapshots without end.
        self.transfers.ended().await;
        self.replica.flush().await.map_err(io::Error::other)?;
        self.stored().await
    }
}

#[cfg(test)]
mod tests {
    use harness_proto::SpaceId;
    use harness_proto::wire::raft::{EntryId, Payload};
    use harness_store::Store;
    use harness_store::disk::{Disk, FileSystem};
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;
    use crate::consensus::Log;

    struct OnDisk;

    impl StoreBuilder<Types, Log, StateMachine, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, Log, StateMachine), StorageError<Types>> {
            let dir = tempfile::tempdir().unwrap();
            let store = Store::open(&dir.path().join("store")).unwrap();
            let replica =
                Replica::open(SpaceId::default(), "a".parse().unwrap(), store, dir.path().into()).await.unwrap();
            harness_store::files::create_dir(&dir.path().join("wal")).unwrap();
            let wal = FileSystem.open_wal(&dir.path().join("wal")).unwrap();
            Ok((dir, Log(wal), StateMachine { replica, transfers: Default::default(), is_stopped: Arc::default() }))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_log_and_the_state_machine_pass_openrafts_storage_suite() {
        Suite::test_all(OnDisk).await.unwrap();
    }

    #[tokio::test]
    async fn entries_that_were_queued_at_a_stop_are_not_applied() {
        let (_dir, _, mut machine) = OnDisk.build().await.unwrap();
        for (index, is_stopped) in [(1, false), (2, true)] {
            *machine.is_stopped.lock() = is_stopped;
            let entry = LogEntry { id: EntryId { term: 1, leader: 1, index }, payload: Payload::Blank };
            machine.apply(futures_util::stream::iter([Ok((entry.into_raft(), None))])).await.unwrap();
            assert_eq!(machine.replica.position().index(), 1);
        }
    }
}
