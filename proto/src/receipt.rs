//! Signed records of what happened, each named by the SHA-256 of its canonical JSON.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    Code, Digest, Domain, Error, Fence, ItemId, Name, NodeId, RepoId, Result, SecretKey, Signature, SpaceId, Timestamp,
    canonical,
};

pub const MAX_RECEIPT_BYTES: usize = 192 * 1024;

/// What every receipt says. Fields and kinds that this release doesn't know stay in the signed text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub version: u32,
    pub kind: Name,
    pub space: SpaceId,
    /// The signer's name at the time.
    pub node: Name,
    pub node_id: NodeId,
    /// `agent@node`.
    pub agent: String,
    pub at: Timestamp,
    pub item: Option<ItemId>,
    pub fence: Option<Fence>,
    /// Present in a receipt of kind `run`.
    #[serde(flatten)]
    pub run: Option<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// Tells apart two runs that are otherwise alike.
    pub run_id: Uuid,
    pub command: Vec<String>,
    /// 128 plus the signal's number for a command that a signal ended.
    pub exit_code: u8,
    /// The command was stopped because its lease was lost.
    pub lease_lost: bool,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    /// The working files when the command started and when it ended; null outside a repository.
    pub source: Option<Source>,
    pub source_after: Option<Source>,
}

/// The state of a repository's working files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub repo: Option<RepoId>,
    pub commit: Option<String>,
    /// What `git add -A && git write-tree` would give.
    pub tree: String,
    pub clean: bool,
    pub source_state_id: Digest,
}

/// A receipt's canonical text and its node's signature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignedReceipt {
    pub text: String,
    pub signature: Signature,
}

impl Receipt {
    pub const VERSION: u32 = 1;

    pub fn sign(&self, key: &SecretKey) -> Result<SignedReceipt> {
        let text = canonical::to_string(self)?;
        Error::at_most(MAX_RECEIPT_BYTES, text.len(), "bytes in a receipt")?;
        Ok(SignedReceipt { signature: key.sign(Domain::Receipt, text.as_bytes()), text })
    }
}

impl SignedReceipt {
    pub fn id(&self) -> Digest {
        Digest::of(&self.text)
    }

    /// The receipt, if it is canonical, belongs to `space`, and was signed by the node it names.
    pub fn verify(&self, space: SpaceId) -> Result<Receipt> {
        Error::at_most(MAX_RECEIPT_BYTES, self.text.len(), "bytes in a receipt")?;
        let refuse = |fault: String| {
            Code::VerificationFailed.error(format!("receipt {}: {fault}", self.id()), "Don't rely on this receipt.")
        };
        let value = canonical::parse(&self.text).map_err(|cause| refuse(cause.to_string()))?;
        let receipt: Receipt = serde_json::from_value(value).map_err(|cause| refuse(cause.to_string()))?;
        receipt
            .node_id
            .verify(Domain::Receipt, self.text.as_bytes(), &self.signature)
            .map_err(|cause| refuse(cause.to_string()))?;
        if receipt.space != space {
            return Err(refuse("it belongs to another space".into()));
        }
        Ok(receipt)
    }
}
