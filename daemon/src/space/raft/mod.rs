//! What openraft needs from us: its types, a log, a state machine and a network.

mod machine;
mod network;
mod wal;

use std::fmt;
use std::sync::Arc;

use harness_board::Verdicts;
use harness_config::Settings;
use harness_proto::board::command::Entry;
use harness_proto::{Error, Result, SpaceTime};
pub use machine::{Machine, SnapshotData};
pub use network::Route;
use openraft::{EmptyNode, SnapshotPolicy};
use serde::{Deserialize, Serialize};
pub use wal::Wal;

openraft::declare_raft_types!(pub Types: D = Payload, R = Option<Applied>, Node = EmptyNode);

pub type Raft = openraft::Raft<Types, Machine>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Payload(pub Arc<Entry>);

/// What the board made of an entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Applied {
    pub time: SpaceTime,
    pub verdicts: Verdicts,
}

impl fmt::Display for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry at {}", self.0.time.0)
    }
}

pub fn config(settings: &Settings) -> Result<openraft::Config> {
    let (heartbeat_ms, log_entries) = (settings.heartbeat.0, u64::from(settings.log_entries.get()));
    let config = openraft::Config {
        heartbeat_interval: heartbeat_ms,
        // A follower first waits out the leader's lease, which is as long as the longer of these.
        election_timeout_min: heartbeat_ms * 5 / 3,
        election_timeout_max: heartbeat_ms * 7 / 3,
        enable_pre_vote: Some(true),
        // A leader's space clock belongs to one term and one process.
        enable_leader_restore: Some(false),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(log_entries),
        max_in_snapshot_log_to_keep: log_entries,
        replication_lag_threshold: 4 * log_entries,
        backoff: "20ms 40ms ...250ms".into(),
        ..Default::default()
    };
    config.validate().map_err(Error::internal)
}

#[cfg(test)]
mod tests {
    use harness_proto::SpaceId;
    use openraft::storage::RaftLogStorage;
    use openraft::testing::log::{StoreBuilder, Suite};
    use openraft::{StorageError, Vote};
    use tempfile::TempDir;

    use super::*;
    use crate::space::replica::Replica;
    use crate::store::Store;

    struct OnDisk;

    impl StoreBuilder<Types, Wal, Machine, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, Wal, Machine), StorageError<Types>> {
            let dir = tempfile::tempdir().unwrap();
            let store = Store::open(&dir.path().join("store")).unwrap();
            let replica = Replica::open(SpaceId::default(), store, dir.path().into()).await.unwrap();
            crate::files::create_dir(&dir.path().join("wal")).unwrap();
            let wal = Wal::open(&dir.path().join("wal")).unwrap();
            Ok((dir, wal, Machine { replica, transfers: Default::default() }))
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
