//! What a node stores about its own place in a space.

use std::path::PathBuf;

use harness_board::table::{Key, Lookup, Tables};
use harness_proto::board::member::{Incarnation, Roster};
use harness_proto::{Name, RaftId, Result, SpaceId};
use harness_store::{Batch, DataDir, Store};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalMembership {
    pub space: SpaceId,
    pub name: Name,
    /// The newest that this node has seen, from its own replica or from a peer.
    pub roster: Roster,
    /// `None` when the node can't vouch for its Raft log, until a peer gives it a new id.
    pub raft_id: Option<RaftId>,
    /// The serial of the receipt log that this node writes.
    pub log: Uuid,
    /// The node has left, and what it still stores of the space is to be deleted.
    pub left: bool,
    /// Later incarnations that this node won't follow, since its own had a quorum after they began.
    #[serde(default)]
    pub outlived: Vec<Incarnation>,
}

impl LocalMembership {
    pub fn new(space: SpaceId, name: Name) -> Self {
        Self {
            space,
            name,
            roster: Roster::default(),
            raft_id: None,
            log: Uuid::now_v7(),
            left: false,
            outlived: Vec::new(),
        }
    }

    pub fn key(space: SpaceId) -> Key<Self> {
        Key::table("seat").raw(space.0.as_bytes())
    }

    pub fn load_all(store: &Store) -> Result<Vec<Self>> {
        store.list(Key::table("seat").all(), usize::MAX)
    }

    /// The changes that store this membership.
    pub fn saving(&self, store: &Store) -> Result<Batch> {
        let mut changes = store.stage();
        changes.put(Self::key(self.space), self)?;
        Ok(changes.into_batch())
    }

    /// Holds the Raft log of each membership that this node has had in the space.
    pub fn raft_root(&self, dir: &DataDir) -> PathBuf {
        dir.raft().join(self.space.to_string())
    }

    pub fn raft_dir(&self, dir: &DataDir) -> Option<PathBuf> {
        self.raft_id.map(|raft_id| self.raft_root(dir).join(format!("{}-{raft_id}", self.roster.incarnation.id)))
    }
}
