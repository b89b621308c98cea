//! What happened on a board, in the order that every replica agrees on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::board::worker::StopReason;
use crate::ledger::evidence::Landed;
use crate::{Digest, EventKind, Fence, ItemId, Name, RepoId, RepoPath, Resource, Text, Timestamp};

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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub landed: Option<Landed>,
    /// Why a worker stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stop: Option<StopReason>,
}

impl Event {
    /// Whether it adds to what `report` lists under `needsYou`.
    pub fn needs_a_person(&self) -> bool {
        use EventKind::{Asked, InReview, Parked, QueueTrouble};
        matches!(self.kind, Asked | InReview | Parked | QueueTrouble)
            || self.subject.stop.is_some_and(StopReason::needs_a_person)
    }
}
