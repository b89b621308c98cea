//! What openraft needs from us, but for the state machine: its types and settings, a log, snapshots and a network.

mod convert;
mod log;
mod pipeline;
mod snapshot;
mod transport;

use std::fmt;
use std::sync::Arc;

pub use convert::Convert;
use harness_proto::board::command::Entry;
use harness_proto::wire::message::Applied;
use harness_proto::wire::raft::MAX_APPEND_ENTRIES;
use harness_proto::{Error, Result, Span};
pub use log::Log;
use openraft::{EmptyNode, SnapshotPolicy};
pub use pipeline::MAX_APPENDS_IN_FLIGHT;
pub use snapshot::{Pinned, ReplicaRecord, SnapshotData};
pub use transport::{Transfers, Transport};

openraft::declare_raft_types!(pub Types: D = BoardEntry, R = Option<Applied>, Node = EmptyNode);

#[derive(Clone, Debug)]
pub struct BoardEntry(pub Arc<Entry>);

impl fmt::Display for BoardEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "entry at {}", self.0.time.0)
    }
}

pub fn config(Span(heartbeat_ms): Span, log_entries: u64) -> Result<openraft::Config> {
    let config = openraft::Config {
        heartbeat_interval: heartbeat_ms,
        // A follower first waits out the leader's lease, which is as long as the longer of these.
        election_timeout_min: heartbeat_ms * 5 / 3,
        election_timeout_max: heartbeat_ms * 7 / 3,
        broadcast_submitted_on_append: Some(true),
        max_payload_entries: MAX_APPEND_ENTRIES as u64,
        enable_pre_vote: Some(true),
        // A leader's space clock belongs to one term and one process.
        enable_leader_restore: Some(false),
        // Any member can say that it lacks an entry that it had confirmed. Without this, openraft takes that for a bug of its own.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::LogsSinceLast(log_entries),
        max_in_snapshot_log_to_keep: log_entries,
        replication_lag_threshold: 4 * log_entries,
        backoff: Some("20ms 40ms ...250ms".into()),
        ..Default::default()
    };
    config.validate().map_err(Error::internal)
}
