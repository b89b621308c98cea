//! Turns a home or a backup of format 1 into format 2. The store's blocks are read as they are.
//!
//! Format 1 held the Raft library's own structs, in `raft-log`'s files and in each replica's position, and its backups
//! were the store's raw keys and values. A home is migrated in three steps, and a kill at any point repeats one safely:
//!
//! 1. Each Raft log is copied beside itself in the new format. The earlier release can still open the home.
//! 2. The home is marked as between formats, which the earlier release refuses.
//! 3. The copies replace the logs, one commit replaces the positions, and the home is marked as format 2.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use harness_board::table::{Bytes, Direction, Lookup, prefixed};
use harness_proto::board::command::Entry;
use harness_proto::wire::raft::{EntryId, LogEntry, LogPosition, Membership, Payload, Vote};
use harness_proto::{Error, RaftId, Result};
use raft_log::RaftLog;
use raft_log::codeq::{Decode, Encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::archive::{self, MAX_RECORD_BYTES};
use crate::data_dir::{DataDir, Format};
use crate::journal::JournalState;
use crate::log_files::{Contents, Frame};
use crate::{Changes, Store, files, wal_files};

const OLD_POSITIONS: &[u8] = b"position\0";
const CACHE_BYTES: usize = 2 << 20;

/// Brings a home to the current format, unless it is there already.
pub async fn migrate(dir: &DataDir, store: &Store) -> Result<()> {
    let old_positions = store.scan_bytes(prefixed(OLD_POSITIONS.into()), Direction::Ascending, usize::MAX)?;
    let format = match dir.format()? {
        Format::Current if old_positions.is_empty() => return Ok(()),
        // Data that `restore --force` had set aside was moved back by hand.
        Format::Current => Format::Earlier,
        format => format,
    };
    let mut replicas = Vec::new();
    for space in folders_in(&dir.raft())? {
        replicas.extend(folders_in(&space)?);
    }
    if format == Format::Earlier {
        for replica in &replicas {
            files::remove_dir(&replica.join("log.new"))?;
            if replica.join("log").exists() && !wal_files::is_wal_lost(replica)? {
                files::create_dir(&replica.join("log.new"))?;
                copy_log(replica).map_err(|cause| wal_files::failure(replica, &cause))?;
                files::sync(&replica.join("log.new"))?;
            }
        }
        dir.set_format(Format::Migrating)?;
    }
    for replica in &replicas {
        if replica.join("log.new").exists() {
            files::remove_dir(&replica.join("log"))?;
            fs::rename(replica.join("log.new"), replica.join("log")).map_err(Error::storage)?;
        }
        files::sync(replica)?;
    }
    let mut changes = Changes::new();
    for (old_key, old_value) in old_positions {
        mark_unstarted_log(dir, &old_key, &old_value)?;
        let (key, value) = convert_record(old_key.clone(), old_value)?;
        changes.extend([(old_key.into(), None), (key.into(), Some(value.into()))]);
    }
    store.commit(changes).await?;
    dir.set_format(Format::Current)?;
    tracing::info!("migrated the home from format 1 to format 2");
    Ok(())
}

/// Commits the body of a backup of format 1, in which each key and each value follows its length.
pub async fn load_backup(file: File, store: &Store) -> Result<()> {
    let read_field = |reader: &mut BufReader<File>| {
        let mut length = [0; 4];
        reader.read_exact(&mut length).map_err(Error::storage)?;
        let length = u32::from_be_bytes(length) as usize;
        Error::at_most(MAX_RECORD_BYTES as usize, length, "bytes in a record")?;
        let mut field = vec![0; length];
        reader.read_exact(&mut field).map(|()| field).map_err(Error::storage)
    };
    let read_record = move |reader: &mut _| convert_record(read_field(reader)?, read_field(reader)?);
    archive::load_records(BufReader::new(file), &store.view(Vec::new()), read_record).await
}

/// Format 1 left the folder of a new log empty until the node had started it. Any other empty one is a lost log.
fn mark_unstarted_log(dir: &DataDir, key: &[u8], position: &[u8]) -> Result<()> {
    let OldPosition { applied, .. } = serde_json::from_slice(position).map_err(Error::storage)?;
    let space = Uuid::from_slice(&key[OLD_POSITIONS.len()..]).map_err(Error::storage)?;
    let root = dir.raft().join(space.to_string());
    if applied.is_some_and(|id| id.leader_id.term > 0) || !root.exists() {
        return Ok(());
    }
    folders_in(&root)?
        .iter()
        .filter(|replica| !replica.join("log").exists())
        .try_for_each(|replica| wal_files::create_wal(replica))
}

fn folders_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let paths: io::Result<Vec<_>> = dir.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    Ok(paths.map_err(Error::storage)?.into_iter().filter(|path| path.is_dir()).collect())
}

fn convert_record(key: Bytes, value: Bytes) -> Result<(Bytes, Bytes)> {
    let Some(space) = key.strip_prefix(OLD_POSITIONS) else { return Ok((key, value)) };
    let OldPosition { generation, applied, membership } = serde_json::from_slice(&value).map_err(Error::storage)?;
    let position = LogPosition {
        applied: applied.map(Into::into),
        membership_entry: membership.log_id.map(Into::into),
        membership: membership.membership.into(),
    };
    Ok(([b"replica\0", space].concat(), json!({"generation": generation, "position": position}).to_string().into()))
}

/// The watermarks beside the log stay as they are, so a log that had lost synced entries is still refused.
fn copy_log(replica: &Path) -> io::Result<()> {
    let (old_dir, new_dir) = (replica.join("log"), replica.join("log.new"));
    let mut config = raft_log::Config::new(old_dir.to_str().ok_or_else(|| io::Error::other("the path is not UTF-8"))?);
    config.log_cache_capacity = Some(CACHE_BYTES);
    config.wal.read_buffer_size = Some(CACHE_BYTES);
    let old = RaftLog::<OldRecords>::open(Arc::new(config))?;
    let vote = old.log_state().vote().map(|Json(OldVote { leader_id, committed })| Vote {
        term: leader_id.term,
        leader: leader_id.node_id,
        won: *committed,
    });
    let purged = old.log_state().purged().map(|Json(id)| EntryId::from(*id));
    let mut new = Contents::read(&new_dir)?.resume(&new_dir)?;
    new.push(&Frame::State(JournalState { vote, purged, last: purged }))?;
    for record in old.read(0, u64::MAX) {
        let (Json(id), Json(payload)) = record?;
        let payload = match payload {
            OldPayload::Blank => Payload::Blank,
            OldPayload::Normal(entry) => Payload::Board(entry),
            OldPayload::Membership(membership) => Payload::Membership(membership.into()),
        };
        new.push(&Frame::Entry(LogEntry { id: id.into(), payload }))?;
    }
    new.sync().map(drop)
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct OldRecords;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Json<T>(T);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct OldLeader {
    term: u64,
    node_id: RaftId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct OldId {
    leader_id: OldLeader,
    index: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
struct OldVote {
    leader_id: OldLeader,
    committed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum OldPayload {
    Blank,
    Normal(Arc<Entry>),
    Membership(OldMembership),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OldMembership {
    configs: Vec<BTreeSet<RaftId>>,
    nodes: BTreeMap<RaftId, Value>,
}

#[derive(Deserialize)]
struct OldPosition {
    generation: Value,
    applied: Option<OldId>,
    membership: OldStoredMembership,
}

#[derive(Deserialize)]
struct OldStoredMembership {
    log_id: Option<OldId>,
    membership: OldMembership,
}

impl raft_log::Types for OldRecords {
    type LogId = Json<OldId>;
    type LogPayload = Json<OldPayload>;
    type Vote = Json<OldVote>;
    type Callback = std::sync::mpsc::SyncSender<io::Result<()>>;
    type UserData = ();

    fn log_index(id: &Self::LogId) -> u64 {
        id.0.index
    }

    /// Each entry is read once, so every one is counted as large enough to leave the cache.
    fn payload_size(_: &Self::LogPayload) -> u64 {
        1 << 20
    }
}

impl<T: Serialize> Encode for Json<T> {
    fn encode<W: io::Write>(&self, out: W) -> io::Result<usize> {
        serde_json::to_vec(&self.0)?.encode(out)
    }
}

impl<T: DeserializeOwned> Decode for Json<T> {
    fn decode<R: io::Read>(input: R) -> io::Result<Self> {
        serde_json::from_slice(&Vec::<u8>::decode(input)?).map(Self).map_err(files::damaged)
    }
}

impl From<OldId> for EntryId {
    fn from(OldId { leader_id, index }: OldId) -> Self {
        Self { term: leader_id.term, leader: leader_id.node_id, index }
    }
}

impl From<OldMembership> for Membership {
    fn from(OldMembership { configs, nodes }: OldMembership) -> Self {
        Self { voters: configs, replicas: nodes.into_keys().collect() }
    }
}

#[cfg(test)]
mod tests {
    use harness_config::Home;

    use super::*;

    #[tokio::test]
    async fn an_empty_log_is_new_only_if_its_replica_has_never_had_a_leader() {
        for (term, folder, is_lost) in [(0, "", false), (1, "", true), (1, "log", true)] {
            let home = tempfile::tempdir().unwrap();
            let dir = DataDir::open(&Home::locate(Some(home.path())).unwrap()).unwrap();
            dir.set_format(Format::Earlier).unwrap();
            let replica = dir.raft().join(Uuid::nil().to_string()).join("replica");
            fs::create_dir_all(replica.join(folder)).unwrap();
            let position = json!({
                "generation": Uuid::nil(),
                "applied": {"leader_id": {"term": term, "node_id": 1}, "index": 1},
                "membership": {"membership": {"configs": [], "nodes": {}}},
            });
            let key = [OLD_POSITIONS, Uuid::nil().as_bytes()].concat();
            let store = Store::open(&dir.store()).unwrap();
            store.shared.engine.write(&[(&key, Some(position.to_string().as_bytes()))]).unwrap();

            migrate(&dir, &store).await.unwrap();
            assert_eq!(wal_files::is_wal_lost(&replica).unwrap(), is_lost, "term {term}, with {folder:?}");
        }
    }
}
