//! Raft's requests.

use harness_proto::requests;
use harness_proto::wire::message::Addressee;
use harness_store::dump::Summary;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotMetaOf, VoteOf};

use super::Types;

requests! {
    "raft.append" Append { to: Addressee, request: AppendEntriesRequest<Types> } => AppendEntriesResponse<Types>;
    "raft.prevote" PreVote { to: Addressee, request: VoteRequest<Types> } => VoteResponse<Types>;
    "raft.vote" Vote { to: Addressee, request: VoteRequest<Types> } => VoteResponse<Types>;
    "raft.transfer" Transfer { to: Addressee, request: TransferLeaderRequest<Types> } => TransferLeaderResponse<Types>;
    /// The bytes that `dump` describes follow on the stream.
    "raft.snapshot" Snapshot { to: Addressee, vote: VoteOf<Types>, meta: SnapshotMetaOf<Types>, dump: Summary } => SnapshotResponse<Types>;
}
