//! What happened on a board, in the order that every replica agrees on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Fence, ItemId, Name, RepoId, RepoPath, Resource, Text, Timestamp};

keywords! {
    EventKind, "event kind" {
        Added = "added",
        Edited = "edited",
        Noted = "noted",
        /// The last thing that an item waited for is done.
        Unblocked = "unblocked",
        Parked = "parked",
        Cancelled = "cancelled",
        Reopened = "reopened",
        Claimed = "claimed",
        Locked = "locked",
        Extended = "extended",
        Offered = "offered",
        Released = "released",
        Done = "done",
        Failed = "failed",
        Expired = "expired",
        /// The process that a lease was tied to ended.
        Abandoned = "abandoned",
        /// A waiter never confirmed its grant.
        Lapsed = "lapsed",
        HandedOff = "handed-off",
        Stolen = "stolen",
        /// The space was recovered while the lease was live.
        Voided = "voided",
        Joined = "joined",
        Left = "left",
        Applied = "applied",
        Suspended = "suspended",
        Resumed = "resumed",
        Evicted = "evicted",
        Rotated = "rotated",
        Recovered = "recovered",
        Granted = "granted",
        Revoked = "revoked",
    }
}

impl EventKind {
    /// The kind of its receipt, for a change of ownership, membership or authority.
    pub fn receipt_kind(self) -> Option<&'static str> {
        Some(match self {
            Self::Claimed | Self::Locked => "claim",
            Self::Extended => "extend",
            Self::Released => "release",
            Self::Done => "done",
            Self::Failed => "fail",
            Self::Expired | Self::Abandoned | Self::Lapsed | Self::Voided => "expire",
            Self::HandedOff => "handoff",
            Self::Stolen => "steal",
            Self::Cancelled => "cancel",
            Self::Joined => "join",
            Self::Left => "leave",
            Self::Suspended => "suspend",
            Self::Resumed => "resume",
            Self::Evicted => "evict",
            Self::Rotated => "rotate",
            Self::Recovered => "recover",
            Self::Granted => "grant",
            Self::Revoked => "revoke",
            Self::Added | Self::Edited | Self::Noted | Self::Unblocked | Self::Parked | Self::Reopened => return None,
            Self::Offered | Self::Applied => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// One more than the event before. Give it to `watch --cursor` to get those after it.
    pub cursor: u64,
    pub at: Timestamp,
    pub kind: EventKind,
    #[serde(flatten)]
    pub subject: Subject,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Subject {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub item: Option<ItemId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<Fence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
    /// Who acted, if it wasn't the holder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repo: Option<RepoId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<RepoPath>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<Resource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Text>,
    /// The run receipts that a verdict rested on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Digest>,
}
