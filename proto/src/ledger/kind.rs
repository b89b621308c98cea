//! What a receipt is a record of.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::{Error, EventKind, Name, Result};

macro_rules! kinds {
    (board { $($board:ident = $board_word:literal,)+ } node { $($node:ident = $node_word:literal,)+ }) => {
        #[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
        #[serde(from = "Name")]
        pub enum ReceiptKind {
            $($board,)+
            $($node,)+
            /// A kind that this release doesn't know. Such a receipt is still stored, relayed and verified.
            Other(Name),
        }

        impl ReceiptKind {
            /// The names of the kinds that this release knows.
            pub const KNOWN: &[&str] = &[$($node_word,)+ $($board_word,)+];

            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$board => $board_word,)+
                    $(Self::$node => $node_word,)+
                    Self::Other(name) => name.as_str(),
                }
            }

            /// Whether receipts of this kind come from the board's log, and from no node's.
            pub fn is_from_board(&self) -> bool {
                matches!(self, $(Self::$board)|+)
            }
        }

        impl From<Name> for ReceiptKind {
            fn from(name: Name) -> Self {
                match name.as_str() {
                    $($board_word => Self::$board,)+
                    $($node_word => Self::$node,)+
                    _ => Self::Other(name),
                }
            }
        }
    };
}

kinds! {
    board {
        Claim = "claim",
        Extend = "extend",
        Release = "release",
        Done = "done",
        HandIn = "hand-in",
        Approve = "approve",
        Reject = "reject",
        Fail = "fail",
        Expire = "expire",
        Handoff = "handoff",
        Steal = "steal",
        Cancel = "cancel",
        Join = "join",
        Leave = "leave",
        Suspend = "suspend",
        Resume = "resume",
        Evict = "evict",
        Rotate = "rotate",
        Recover = "recover",
        Grant = "grant",
        Revoke = "revoke",
    }
    node {
        Run = "run",
        Gate = "gate",
        Denial = "denial",
        ProductAction = "action",
        Audit = "audit",
        Evolve = "evolve",
        EvolveScore = "evolve-score",
        EvolveApply = "evolve-apply",
        EvolveRollback = "evolve-rollback",
        RouteOutcome = "route-outcome",
        RoutePromote = "route-promote",
        RouteRollback = "route-rollback",
    }
}

impl ReceiptKind {
    /// The kind of an event's receipt. Only a change of ownership, membership or authority gets one.
    pub fn of_event(event: EventKind) -> Option<Self> {
        use EventKind::*;
        Some(match event {
            Claimed | Locked => Self::Claim,
            Extended => Self::Extend,
            Released | Asked => Self::Release,
            Done => Self::Done,
            HandedIn => Self::HandIn,
            Approved => Self::Approve,
            Rejected => Self::Reject,
            Failed => Self::Fail,
            Expired | Abandoned | Lapsed | Voided => Self::Expire,
            HandedOff => Self::Handoff,
            Stolen => Self::Steal,
            Cancelled => Self::Cancel,
            Joined => Self::Join,
            Left => Self::Leave,
            Suspended => Self::Suspend,
            Resumed => Self::Resume,
            Evicted => Self::Evict,
            Rotated => Self::Rotate,
            Recovered => Self::Recover,
            Granted => Self::Grant,
            Revoked => Self::Revoke,
            Added | Edited | Noted | Unblocked | Parked | Reopened => return None,
            Answered | Paused | Unpaused | WorkerStopped => return None,
            Offered | Applied | Queued | InReview | Returned | Landed | QueueTrouble | QueueCleared => return None,
        })
    }
}

impl FromStr for ReceiptKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse::<Name>().map(Self::from)
    }
}

impl fmt::Display for ReceiptKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for ReceiptKind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// The set is open, so to a client it is any name.
impl JsonSchema for ReceiptKind {
    fn schema_name() -> Cow<'static, str> {
        Name::schema_name()
    }

    fn schema_id() -> Cow<'static, str> {
        Name::schema_id()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Name::json_schema(generator)
    }
}
