//! Conversions between openraft's types and ours, which are the ones that are sent and stored.

use harness_proto::wire::raft as ours;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest, VoteResponse};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{EmptyNode, EntryPayload, LogId, Membership, SnapshotMeta, StoredMembership, Vote};

use super::{BoardEntry, Types};

/// Implemented by each of our types, with the type of openraft's that it stands for.
pub trait Convert {
    type Theirs;

    fn from_raft(theirs: Self::Theirs) -> Self;
    fn into_raft(self) -> Self::Theirs;
}

impl<T: Convert> Convert for Option<T> {
    type Theirs = Option<T::Theirs>;

    fn from_raft(theirs: Self::Theirs) -> Self {
        theirs.map(T::from_raft)
    }

    fn into_raft(self) -> Self::Theirs {
        self.map(T::into_raft)
    }
}

/// Each row gives our type and openraft's, then the conversion from openraft's and the one back.
macro_rules! conversions {
    ($($ours:ident <=> $theirs:ty { |$raft:ident| $from:expr, |$own:ident| $into:expr $(,)? })+) => {$(
        impl Convert for ours::$ours {
            type Theirs = $theirs;

            fn from_raft($raft: $theirs) -> Self {
                $from
            }

            fn into_raft(self) -> $theirs {
                let $own = self;
                $into
            }
        }
    )+};
}

conversions! {
    Vote <=> VoteOf<Types> {
        |vote| Self { term: vote.leader_id.term, leader: vote.leader_id.node_id, won: vote.committed },
        |vote| Vote { leader_id: LeaderId { term: vote.term, node_id: vote.leader }, committed: vote.won },
    }
    EntryId <=> LogIdOf<Types> {
        |id| Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index },
        |id| LogId::new(LeaderId { term: id.term, node_id: id.leader }, id.index),
    }
    Membership <=> Membership<u64, EmptyNode> {
        |all| Self { voters: all.get_joint_config().clone(), replicas: all.nodes().map(|(id, _)| *id).collect() },
        |all| Membership::new_with_defaults(all.voters, all.replicas),
    }
    LogEntry <=> EntryOf<Types> {
        |entry| Self {
            id: from(entry.log_id),
            payload: match entry.payload {
                EntryPayload::Blank => ours::Payload::Blank,
                EntryPayload::Normal(BoardEntry(entry)) => ours::Payload::Board(entry),
                EntryPayload::Membership(membership) => ours::Payload::Membership(from(membership)),
            },
        },
        |entry| EntryOf::<Types> {
            log_id: entry.id.into_raft(),
            payload: match entry.payload {
                ours::Payload::Blank => EntryPayload::Blank,
                ours::Payload::Board(entry) => EntryPayload::Normal(BoardEntry(entry)),
                ours::Payload::Membership(membership) => EntryPayload::Membership(membership.into_raft()),
            },
        },
    }
    LogPosition <=> SnapshotMetaOf<Types> {
        |meta| Self {
            applied: from(meta.last_log_id),
            membership: from(meta.last_membership.membership().clone()),
            membership_entry: from(*meta.last_membership.log_id()),
        },
        |at| SnapshotMeta {
            last_log_id: at.applied.into_raft(),
            last_membership: StoredMembership::new(at.membership_entry.into_raft(), at.membership.into_raft()),
        },
    }
    AppendRequest <=> AppendEntriesRequest<Types> {
        |request| Self {
            vote: from(request.vote),
            previous: from(request.prev_log_id),
            entries: request.entries.into_iter().map(from).collect(),
            committed: from(request.leader_commit),
        },
        |request| AppendEntriesRequest {
            vote: request.vote.into_raft(),
            prev_log_id: request.previous.into_raft(),
            entries: request.entries.into_iter().map(Convert::into_raft).collect(),
            leader_commit: request.committed.into_raft(),
        },
    }
    VoteRequest <=> VoteRequest<Types> {
        |ask| Self { vote: from(ask.vote), last: from(ask.last_log_id), transfer_from: from(ask.leadership_transfer_from) },
        |ask| VoteRequest {
            vote: ask.vote.into_raft(),
            last_log_id: ask.last.into_raft(),
            leadership_transfer_from: ask.transfer_from.into_raft(),
        },
    }
    VoteReply <=> VoteResponse<Types> {
        |reply| Self { vote: from(reply.vote), last: from(reply.last_log_id), granted: reply.vote_granted },
        |reply| VoteResponse::new(reply.vote.into_raft(), reply.last.into_raft(), reply.granted),
    }
    TransferRequest <=> TransferLeaderRequest<Types> {
        |ask| Self { vote: from(*ask.from_leader()), successor: *ask.to_node_id(), last: from(ask.last_log_id().copied()) },
        |ask| TransferLeaderRequest::new(ask.vote.into_raft(), ask.successor, ask.last.into_raft()),
    }
}

pub(super) fn from<T: Convert>(theirs: T::Theirs) -> T {
    T::from_raft(theirs)
}
