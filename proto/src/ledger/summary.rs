//! What a ledger needs of a receipt to file it, without its text.

use serde::Deserialize;

use crate::crypto::merkle::leaf_hash;
use crate::ledger::ReceiptKind;
use crate::ledger::receipt::Receipt;
use crate::{Digest, ItemId, NodeId, RepoPath, Timestamp, TreeId};

#[derive(Debug, PartialEq)]
pub struct Summary {
    pub id: Digest,
    pub leaf_hash: Digest,
    /// Of the text.
    pub bytes: u64,
    pub facets: Facets,
}

/// What a receipt is found by. It deserializes from one of the board's, at a fraction of a [`Receipt`]'s cost.
#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Facets {
    pub at: Timestamp,
    pub kind: ReceiptKind,
    pub node_id: NodeId,
    pub agent: Option<String>,
    pub item: Option<ItemId>,
    pub paths: Vec<RepoPath>,
    #[serde(rename = "landed")]
    tested: Option<Tested>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Tested {
    tree: TreeId,
}

impl Summary {
    pub fn new(text: &str, facets: Facets) -> Self {
        Self { id: Digest::of(text), leaf_hash: leaf_hash(text.as_bytes()), bytes: text.len() as u64, facets }
    }
}

impl Facets {
    pub fn tree(&self) -> Option<&TreeId> {
        self.tested.as_ref().map(|tested| &tested.tree)
    }
}

impl From<Receipt> for Facets {
    fn from(receipt: Receipt) -> Self {
        let tested = receipt.tree().map(|tree| Tested { tree: tree.clone() });
        let Receipt { at, kind, node_id, agent, item, change, .. } = receipt;
        Self { at, kind, node_id, agent, item, paths: change.map(|change| change.paths).unwrap_or_default(), tested }
    }
}
