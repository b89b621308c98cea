//! The requests that nodes send each other about a space, each with the type of its reply. See docs/protocol.md.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use crate::board::command::{Noted, Outcome};
use crate::board::member::{Applicant, Incarnation, Roster};
use crate::ledger::checkpoint::{Fork, LogId, Note};
use crate::ledger::evidence::Logs;
use crate::ledger::receipt::Leaf;
use crate::policy::Action;
use crate::wire::mail::DeadMail;
use crate::wire::raft;
use crate::{Digest, Fence, Name, NodeId, RaftId, Result, SpaceId, SpaceTime, Timestamp};

pub trait Request: Serialize {
    /// The envelope's `type`.
    const TYPE: &str;
    type Reply: DeserializeOwned;
}

/// A request in the form that [`seal`](super::envelope::seal) takes: `{TYPE: BODY}`.
pub struct Tagged<'a, R>(pub &'a R);

impl<R: Request> Serialize for Tagged<'_, R> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_variant("Message", 0, R::TYPE, self.0)
    }
}

/// Declares requests: the envelope's type, the action that policy must allow the sender, the body, and the reply.
macro_rules! requests {
    ($($(#[$doc:meta])* $type:literal $request:ident needs $action:ident {
        $($(#[$field_doc:meta])* $field:ident: $field_type:ty),* $(,)?
    } => $reply:ty;)+) => {
        /// Any request, as its receiver reads it.
        #[derive(Deserialize)]
        pub enum Message {
            $(#[serde(rename = $type)] $request($request),)+
        }

        /// The reply to the request of the same name.
        #[derive(Serialize)]
        #[serde(untagged)]
        pub enum Reply {
            $($request($reply),)+
        }

        impl Message {
            pub fn action(&self) -> Action {
                match self {
                    $(Self::$request(_) => Action::$action,)+
                }
            }
        }

        $($(#[$doc])*
        #[derive(Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct $request {
            $($(#[$field_doc])* pub $field: $field_type,)*
        }

        impl Request for $request {
            const TYPE: &str = $type;
            type Reply = $reply;
        })+
    };
}

requests! {
    /// Redeems a ticket. This and [`Apply`] are all that a stranger may send.
    "space.join" Join needs Join { secret: Uuid, applicant: Applicant } => Welcome;
    /// Asks to be let in with no ticket. An envelope that names no space means the node's current one.
    "space.apply" Apply needs Join { applicant: Applicant } => ApplyReply;
    /// Asks for a new Raft id, for a member that has lost its Raft log.
    "space.rejoin" Rejoin needs Sync {} => Roster;
    "space.roster" GetRoster needs Sync {} => Roster;
    /// Asks which members the node is connected to.
    "space.reach" GetConnected needs Sync {} => BTreeSet<NodeId>;
    "space.clock" GetClock needs Sync {} => Timestamp;
    "space.progress" GetProgress needs Sync {} => Progress;
    /// Each side says which incarnation it is in. A former member may ask too, since a recovery may have removed it.
    "space.incarnation" CompareIncarnations needs Sync { side: Side } => Side;

    /// Hands the leader the envelope of a signed batch.
    "board.propose" Propose needs Propose { to: Addressee, batch: String } => Proposed;
    "board.barrier" GetBarrier needs Sync { to: Addressee } => Barrier;

    /// Opens a standing stream. After the reply it carries [`raft::AppendRequest`]s, and their replies in order.
    "raft.append" Append needs Raft { to: Addressee, leader: RaftId } => Noted;
    "raft.prevote" PreVote needs Raft { to: Addressee, request: raft::VoteRequest } => raft::VoteReply;
    "raft.vote" Vote needs Raft { to: Addressee, request: raft::VoteRequest } => raft::VoteReply;
    "raft.transfer" Transfer needs Raft { to: Addressee, request: raft::TransferRequest } => Noted;
    "raft.snapshot" Snapshot needs Raft { to: Addressee, request: raft::SnapshotRequest } => raft::Vote;

    /// Asks how many leaves of each log the node has.
    "ledger.sizes" GetLogSizes needs Sync {} => BTreeMap<LogId, u64>;
    /// Leaves of a log from index `from`. The reply is how many of that log the node then has.
    "ledger.page" LogPage needs Sync {
        from: u64,
        receipts: Vec<Leaf>,
        checkpoint: Note,
        /// That the tree which these leaves end leads to `checkpoint`.
        proof: Vec<Digest>,
        /// The root before these leaves, and the proof that it leads to `checkpoint` too. If that is not
        /// the receiver's root, this shows that the fault is the writer's and no relay's.
        base: Option<(Digest, Vec<Digest>)>,
    } => u64;
    "ledger.heads" Checkpoints needs Sync { checkpoints: Vec<Note>, forks: Vec<Fork> } => Compared;
    /// Asks for the leaves of a log from index `from`, towards its tree of `size`.
    "ledger.leaves" GetLeaves needs Sync { log: LogId, from: u64, size: u64 } => Leaves;
    /// Asks for the output of a run on `node`, which is the receiver or a node that it is connected to.
    "ledger.output" GetOutput needs ReadReceipts { node: NodeId, receipt: Digest } => Logs;
    /// The same for a command that is still running, from byte `from`.
    "output.live" GetLiveOutput needs ReadOutput { node: NodeId, fence: Fence, from: u64 } => LiveOutput;

    /// A sealed parcel for `node`, which is the receiver or a node that it is connected to. The reply is sealed too.
    "mail.deliver" Deliver needs Sync { node: NodeId, parcel: String } => String;
    /// Asks what the node's agents sent that nobody will read.
    "mail.dead" GetDeadMail needs Oversee {} => DeadMail;
    /// The version of each node's list of agents that one side has, and sealed lists that the other lacks.
    "agents.swap" SyncAgents needs Sync { versions: BTreeMap<NodeId, u64>, rolls: Vec<String> } => SyncAgents;
}

/// One replica in one incarnation of a space. A node that has since got another Raft id doesn't answer for it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Addressee {
    pub incarnation: Incarnation,
    pub raft_id: RaftId,
}

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub name: Name,
    pub roster: Roster,
}

#[derive(Serialize, Deserialize)]
pub struct ApplyReply {
    pub space: SpaceId,
    pub name: Name,
    /// Given once the applicant is approved, and has named the space.
    pub roster: Option<Roster>,
}

/// How far a replica has got. Unlike a Raft index, a board's time outlives the loss of the log.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub incarnation: Incarnation,
    pub time: SpaceTime,
    /// The last Raft entry, for people to see the lag by.
    pub applied: Option<u64>,
    /// The id under which it takes part in Raft. It has none while its storage has failed or the space has halted.
    pub replica: Option<RaftId>,
    /// It has heard from a leader lately, or leads a majority.
    pub led: bool,
    /// The peers that it has lately found in other incarnations.
    pub apart: BTreeMap<NodeId, Side>,
}

/// Where a node stands, if its space has split.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Side {
    pub incarnation: Incarnation,
    /// It won't follow a later incarnation, because its own has a quorum or may have one.
    pub stays: bool,
}

/// What became of a batch that was handed to a leader.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proposed {
    Applied(Applied),
    /// The batch certainly didn't enter the log.
    Declined,
    /// The batch may yet be applied.
    Unknown,
}

/// What the board made of an entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Applied {
    /// The entry's, or 0 if the batch was refused before it entered the log.
    pub index: u64,
    pub time: SpaceTime,
    /// An outcome for each request of the batch, or why the batch applied as nothing.
    pub verdicts: Result<Vec<Outcome>>,
}

/// A replica that has applied `index` is up to date as of `time`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Barrier {
    pub index: u64,
    pub time: SpaceTime,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct LiveOutput {
    pub text: String,
    /// How many bytes before `text` are no longer kept.
    pub skipped: u64,
    pub next: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Leaves {
    pub leaves: Vec<Leaf>,
    /// From the tree that the leaves end to the tree that was asked about.
    pub proof: Vec<Digest>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Compared {
    /// The logs of which the node has too little to check the checkpoint yet.
    pub too_early: BTreeSet<LogId>,
    /// The node's own checkpoint of a board's log, at each size where its root differs from the sender's.
    pub differing: Vec<Note>,
}
