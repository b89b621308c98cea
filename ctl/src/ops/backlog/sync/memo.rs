//! What an item remembers of its issue, in one of its kept fields, where every node finds it.

use std::collections::BTreeSet;

use harness_proto::board::backlog::Fields;
use harness_proto::board::work::{EditItem, ItemDetail};
use harness_proto::{Digest, Error, ItemId, Label, Result};
use serde::{Deserialize, Serialize};

use crate::ops::session::Session;

pub const MEMO_FIELD: &str = "sync";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Memo {
    /// The repository whose sync it belongs to, and the label that brought it in.
    pub repository: String,
    pub label: Label,
    /// Null for an issue of another repository.
    pub number: Option<u64>,
    pub phase: Phase,
    pub reopened_at: Option<String>,
    /// Of its title and body. Null while only its number is known.
    pub text: Option<Digest>,
    pub labels: BTreeSet<Label>,
    pub after: BTreeSet<ItemId>,
    pub parent: Option<ItemId>,
    /// Of the comment that was last written.
    pub comment: Option<Digest>,
    /// A new comment was sent, or was about to be, and GitHub's answer is not known.
    pub is_posting: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// It is open, and has the label or is a sub-issue of one that is wanted.
    Wanted,
    /// It is open and not for our agents, but one that is wanted waits for it.
    Awaited,
    Completed,
    /// It is not planned, or is gone, or no longer concerns us.
    Dropped,
}

impl Memo {
    pub fn of(detail: &ItemDetail) -> Option<Self> {
        let (_, text) = detail.fields.iter().find(|(name, _)| name.as_str() == MEMO_FIELD)?;
        serde_json::from_str(text.as_str()).ok()
    }

    pub fn among(&self, mut fields: Fields) -> Result<Fields> {
        fields.insert(MEMO_FIELD.parse()?, serde_json::to_string(self).map_err(Error::internal)?.parse()?);
        Ok(fields)
    }

    pub async fn save(&self, session: &Session, id: &ItemId, fields: Fields) -> Result<()> {
        let edit = EditItem { fields: Some(self.among(fields)?), ..EditItem::of(id.clone()) };
        session.client.write_retrying(&edit).await.map(drop)
    }
}
