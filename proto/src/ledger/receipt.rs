//! Records of what happened, each named by the SHA-256 of its canonical JSON.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ledger::ReceiptKind;
use crate::ledger::checkpoint::LogId;
use crate::ledger::evidence::{Decision, Landed, Run};
use crate::policy::Denial;
use crate::refusal::Reason;
use crate::{
    Code, Digest, Domain, Error, EventKind, Fence, ItemId, Name, NodeId, Recipient, RepoId, RepoPath, Resource, Result,
    Scope, SecretKey, Signature, SpaceId, Text, Timestamp, TreeId, canonical,
};

pub const MAX_RECEIPT_BYTES: usize = 192 * 1024;

/// What every receipt says. Fields and kinds that this release doesn't know stay in the text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub version: u32,
    pub kind: ReceiptKind,
    pub space: SpaceId,
    /// The signer, or in the board's log the node concerned, by its name at the time.
    pub node: Name,
    pub node_id: NodeId,
    /// `agent@node`.
    pub agent: Option<String>,
    /// The id of the token whose bearer reported this. The node vouches only that it was told so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_id: Option<String>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landed: Option<Landed>,
}

/// A receipt's account of a product action. It names what was asked only once the signature has verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProductDecision {
    /// Of the canonical envelope, or if that didn't verify, of the text that was submitted.
    pub envelope_digest: Digest,
    /// Null if it was accepted.
    pub refusal: Option<Reason>,
    pub product_action: Option<String>,
    pub issuer: Option<String>,
    pub event_id: Option<String>,
    pub observation_digest: Option<Digest>,
    /// How many refusals before this one got no receipt, because they came too fast.
    pub unrecorded: u64,
}

shapes! {
    calls {
        /// A receipt must meet all of these.
        #[derive(Default)]
        #[serde(default)]
        pub struct ReceiptFilter {
            pub kind: Option<ReceiptKind>,
            /// A node's name, or a unique prefix of its id.
            pub node: Option<String>,
            pub by: Option<Recipient>,
            pub item: Option<ItemId>,
            /// A tree id, or a unique prefix of one.
            pub tree: Option<TreeId>,
            /// Leases that overlap it, in `repo` if that is given.
            pub path: Option<Scope>,
            pub repo: Option<RepoId>,
            pub since: Option<Timestamp>,
        }
    }

    replies {
        #[derive(Copy, PartialEq)]
        pub struct Position {
            pub log: LogId,
            pub index: u64,
        }
    }
}

/// A receipt's canonical text and its node's signature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignedReceipt {
    pub text: String,
    pub signature: Signature,
    /// For a signature by a key that is now retired, the proof that the receipt is from before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub inclusion: Option<Box<Inclusion>>,
}

/// An RFC 6962 inclusion proof, towards the head that a log had at its node's last rotation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inclusion {
    pub position: Position,
    pub proof: Vec<Digest>,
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
    pub fn new(kind: ReceiptKind, space: SpaceId, (node_id, node): (NodeId, Name), at: Timestamp) -> Self {
        Self {
            version: 1,
            kind,
            space,
            node,
            node_id,
            at,
            agent: None,
            token_id: None,
            item: None,
            fence: None,
            run: None,
            change: None,
            gate: None,
            denial: None,
            product: None,
            report: None,
        }
    }

    pub fn sign(&self, key: &SecretKey) -> Result<SignedReceipt> {
        let text = canonical::to_string(self)?;
        Error::at_most(MAX_RECEIPT_BYTES, text.len(), "bytes in a receipt")?;
        Ok(SignedReceipt { signature: key.sign(Domain::Receipt, text.as_bytes()), text, inclusion: None })
    }

    /// The tree that a run started on, that a gate judged, or that an item landed in.
    pub fn tree(&self) -> Option<&TreeId> {
        let ran_on = self.run.as_ref().and_then(|run| Some(&run.source.as_ref()?.tree));
        let landed = self.change.as_ref().and_then(|change| Some(&change.landed.as_ref()?.tree));
        ran_on.or(self.gate.as_ref().map(|gate| &gate.files.tree)).or(landed)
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
        if receipt.change.is_some() || receipt.kind.is_from_board() {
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
        Some(SignedReceipt { text: self.text, signature: self.signature?, inclusion: None })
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
    fn from(SignedReceipt { text, signature, .. }: SignedReceipt) -> Self {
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
