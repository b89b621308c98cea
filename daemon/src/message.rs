//! The questions that nodes ask each other about a space. docs/protocol.md lists their answers.

use harness_proto::board::member::{Applicant, Incarnation, Roster};
use harness_proto::policy::{Action, Guarded, Need};
use harness_proto::{Digest, Name, NodeId, RaftId, SpaceId, SpaceTime};
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use openraft::type_config::alias::{SnapshotMetaOf, VoteOf};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ledger::{Heads, Page, Wanted};
use crate::mail::Swap;
use crate::space::raft::Types;
use crate::store::dump::Summary;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum Message {
    /// The two questions that a stranger may ask.
    #[serde(rename = "space.join")]
    Join { secret: Uuid, applicant: Applicant },
    /// With no space, it is about the node's current one.
    #[serde(rename = "space.apply")]
    Apply { applicant: Applicant },
    /// From a member that has no Raft log any more.
    #[serde(rename = "space.rejoin")]
    Rejoin {},
    #[serde(rename = "space.roster")]
    Roster {},
    /// Which members are you connected to?
    #[serde(rename = "space.reach")]
    Reach {},
    /// What does your wall clock say?
    #[serde(rename = "space.clock")]
    Clock {},
    #[serde(rename = "space.progress")]
    Progress {},

    #[serde(rename = "board.propose")]
    Propose { to: Addressee, batch: String },
    #[serde(rename = "board.barrier")]
    Barrier { to: Addressee },

    #[serde(rename = "raft.append")]
    Append { to: Addressee, request: AppendEntriesRequest<Types> },
    #[serde(rename = "raft.prevote")]
    PreVote { to: Addressee, request: VoteRequest<Types> },
    #[serde(rename = "raft.vote")]
    Vote { to: Addressee, request: VoteRequest<Types> },
    #[serde(rename = "raft.transfer")]
    Transfer { to: Addressee, request: TransferLeaderRequest<Types> },
    /// The bytes that `dump` describes follow on the stream.
    #[serde(rename = "raft.snapshot")]
    Snapshot { to: Addressee, vote: VoteOf<Types>, meta: SnapshotMetaOf<Types>, dump: Summary },

    #[serde(rename = "ledger.sizes")]
    Sizes {},
    #[serde(rename = "ledger.page")]
    Page(Page),
    #[serde(rename = "ledger.heads")]
    Heads(Heads),
    #[serde(rename = "ledger.leaves")]
    Leaves(Wanted),
    /// The output of a run on `node`, which is the one asked or one that it is connected to.
    #[serde(rename = "ledger.output")]
    Output { node: NodeId, receipt: Digest },

    /// A sealed parcel for `node`, which is the one asked or one that it is connected to.
    #[serde(rename = "mail.deliver")]
    Deliver { node: NodeId, parcel: String },
    /// What did your agents send that nobody will read?
    #[serde(rename = "mail.dead")]
    DeadMail {},
    /// Sealed rolls of agents, and the versions that the asker has. The answer has any newer ones.
    #[serde(rename = "agents.swap")]
    Swap(Swap),
}

impl Guarded for Message {
    fn need(&self) -> Need {
        use Message::*;
        Need::from(match self {
            Join { .. } | Apply { .. } => Action::Join,
            Propose { .. } => Action::Propose,
            Append { .. } | PreVote { .. } | Vote { .. } | Transfer { .. } | Snapshot { .. } => Action::Raft,
            Rejoin {} | Roster {} | Reach {} | Clock {} | Barrier { .. } | Deliver { .. } | Swap(_) => Action::Sync,
            Progress {} | Sizes {} | Page(_) | Heads(_) | Leaves(_) => Action::Sync,
            Output { .. } => Action::ReadReceipts,
            DeadMail {} => Action::Oversee,
        })
    }
}

/// The answer to `space.apply`.
#[derive(Serialize, Deserialize)]
pub struct Decided {
    pub space: SpaceId,
    pub name: Name,
    /// Once the applicant is approved, and has named the space.
    pub roster: Option<Roster>,
}

/// One replica in one life of a space. A node that has since been reseated doesn't answer for it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Addressee {
    pub incarnation: Incarnation,
    pub raft_id: RaftId,
}

/// The answer to `space.join`.
#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub name: Name,
    pub roster: Roster,
}

/// The answer to `space.progress`. Unlike a Raft index, a board's time outlives the loss of the log.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub incarnation: Incarnation,
    pub time: SpaceTime,
    /// The last Raft entry, for people to see the lag by.
    pub applied: Option<u64>,
}
