//! Records of what happened, each named by the SHA-256 of its canonical JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::event::EventKind;
use crate::evidence::{Decision, Run};
use crate::policy::Denial;
use crate::ruflo::ProductDecision;
use crate::{
    Code, Digest, Domain, Error, Fence, ItemId, Name, NodeId, RepoId, RepoPath, Resource, Result, SecretKey, Signature,
    SpaceId, Text, Timestamp, TreeId, canonical,
};

pub const MAX_RECEIPT_BYTES: usize = 192 * 1024;

/// What every receipt says. Fields and kinds that this release doesn't know stay in the text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub version: u32,
    pub kind: Name,
    pub space: SpaceId,
    /// The signer, or in the board's log the node concerned, by its name at the time.
    pub node: Name,
    pub node_id: NodeId,
    /// `agent@node`.
    pub agent: Option<String>,
    pub at: Timestamp,
    pub item: Option<ItemId>,
    pub fence: Option<Fence>,
    #[serde(flatten)]
    pub run: Option<Run>,
    #[serde(flatten)]
    pub change: Option<Change>,
    #[serde(flatten)]
    pub gate: Option<Decision>,
    #[serde(flatten)]
    pub denial: Option<Denial>,
    #[serde(flatten)]
    pub product: Option<ProductDecision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
}

/// What a service found or decided. Every node stores and relays it, and only that service reads its `data`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub summary: Text,
    data: serde_json::Value,
}

/// A change of ownership or membership, in the board's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub event: EventKind,
    /// The event's cursor, which orders the changes of one instant.
    pub cursor: u64,
    pub holder: Option<String>,
    pub repo: Option<RepoId>,
    pub paths: Vec<RepoPath>,
    pub resources: Vec<Resource>,
    pub reason: Option<Text>,
    /// The run receipts that a verdict rested on.
    pub evidence: Vec<Digest>,
}

/// A receipt's canonical text and its node's signature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignedReceipt {
    pub text: String,
    pub signature: Signature,
}

/// A receipt of any log. The board's have no signature of their own: checkpoints vouch for them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leaf {
    pub text: String,
    pub signature: Option<Signature>,
}

impl Receipt {
    /// A receipt with only what they all have.
    pub fn new(kind: Name, space: SpaceId, (node_id, node): (NodeId, Name), at: Timestamp) -> Self {
        let (agent, item, fence, run, change, gate, denial, product, report) = Default::default();
        Self {
            version: 1,
            kind,
            space,
            node,
            node_id,
            agent,
            at,
            item,
            fence,
            run,
            change,
            gate,
            denial,
            product,
            report,
        }
    }

    pub fn sign(&self, key: &SecretKey) -> Result<SignedReceipt> {
        let text = canonical::to_string(self)?;
        Error::at_most(MAX_RECEIPT_BYTES, text.len(), "bytes in a receipt")?;
        Ok(SignedReceipt { signature: key.sign(Domain::Receipt, text.as_bytes()), text })
    }

    /// The tree that a run started on, or that a gate judged.
    pub fn tree(&self) -> Option<&TreeId> {
        let ran_on = self.run.as_ref().and_then(|run| Some(&run.source.as_ref()?.tree));
        ran_on.or(self.gate.as_ref().map(|gate| &gate.files.tree))
    }

    /// Whether receipts of this kind come from the board's log, and from no node's.
    pub fn is_boards(kind: &Name) -> bool {
        EventKind::ALL.iter().any(|event| event.receipt_kind() == Some(kind.as_str()))
    }
}

impl Report {
    pub fn new(summary: &str, data: &impl Serialize) -> Result<Self> {
        Ok(Self { summary: summary.parse()?, data: serde_json::to_value(data).map_err(Error::internal)? })
    }

    /// `None` for a shape that this release doesn't know, which any member may have signed.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        T::deserialize(&self.data).ok()
    }
}

impl SignedReceipt {
    pub fn id(&self) -> Digest {
        Digest::of(&self.text)
    }

    /// The receipt, if it is canonical, belongs to `space`, and was signed by the node it names.
    pub fn verify(&self, space: SpaceId) -> Result<Receipt> {
        Error::at_most(MAX_RECEIPT_BYTES, self.text.len(), "bytes in a receipt")?;
        let receipt = read(&self.text, space)?;
        let signed = receipt.node_id.verify(Domain::Receipt, self.text.as_bytes(), &self.signature);
        signed.map_err(|cause| refuse(&self.text, cause))?;
        if receipt.change.is_some() || Receipt::is_boards(&receipt.kind) {
            return Err(refuse(&self.text, "a node can't speak for the board"));
        }
        Ok(receipt)
    }
}

impl Leaf {
    pub fn id(&self) -> Digest {
        Digest::of(&self.text)
    }

    pub fn signed(self) -> Option<SignedReceipt> {
        Some(SignedReceipt { text: self.text, signature: self.signature? })
    }

    /// The receipt, if it is fit for the log of `writer`, or with none for the board's.
    pub fn verify(&self, space: SpaceId, writer: Option<NodeId>) -> Result<Receipt> {
        let receipt = match self.clone().signed() {
            Some(signed) => signed.verify(space)?,
            None => read(&self.text, space)?,
        };
        if self.signature.as_ref().map(|_| receipt.node_id) != writer || (writer.is_none() && receipt.change.is_none())
        {
            return Err(refuse(&self.text, "it was not made by the writer of the log that it is in"));
        }
        Ok(receipt)
    }
}

impl From<SignedReceipt> for Leaf {
    fn from(SignedReceipt { text, signature }: SignedReceipt) -> Self {
        Self { text, signature: Some(signature) }
    }
}

fn read(text: &str, space: SpaceId) -> Result<Receipt> {
    canonical::check(text).map_err(|cause| refuse(text, cause))?;
    let receipt: Receipt = serde_json::from_str(text).map_err(|cause| refuse(text, cause))?;
    if receipt.space == space { Ok(receipt) } else { Err(refuse(text, "it belongs to another space")) }
}

fn refuse(text: &str, fault: impl std::fmt::Display) -> Error {
    Code::VerificationFailed.error(format!("receipt {}: {fault}", Digest::of(text)), "Don't rely on this receipt.")
}
