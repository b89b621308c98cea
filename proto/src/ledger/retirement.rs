//! What a node's earlier keys still vouch for, once it has rotated.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::crypto::merkle::TreeHead;
use crate::ledger::checkpoint::{Checkpoint, LogId};
use crate::ledger::receipt::SignedReceipt;
use crate::{Code, Domain, Error, NodeId, Result, SecretKey, Signature, Signer, SpaceId, canonical};

pub const MAX_LOGS_PER_NODE: usize = 256;

/// A node's logs in one space as they were when it rotated, signed with its new key. The earlier keys vouch for no more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retirement {
    pub logs: BTreeMap<LogId, TreeHead>,
    pub signature: Signature,
}

impl Retirement {
    pub fn sign(space: SpaceId, logs: BTreeMap<LogId, TreeHead>, key: &SecretKey) -> Result<Self> {
        Ok(Self { signature: key.sign(Domain::Retirement, statement(space, &logs)?.as_bytes()), logs })
    }

    pub fn verify(&self, space: SpaceId, node: NodeId) -> Result<Signer> {
        node.verify(Domain::Retirement, statement(space, &self.logs)?.as_bytes(), &self.signature)
    }

    /// Whether a good signature of this node's is by an earlier key, or by one that a thief has made from such a key.
    pub fn retires(&self, signature: &Signature) -> bool {
        !signature.1.as_bytes().starts_with(self.signature.1.as_bytes())
    }

    /// Whether a checkpoint of one of this node's logs is by a key in force, or is that log's last before the rotation.
    pub fn admits(&self, checkpoint: &Checkpoint) -> bool {
        let signature = checkpoint.log.writer().and_then(|writer| checkpoint.signatures.get(&writer));
        signature.is_some_and(|signature| !self.retires(signature))
            || self.logs.get(&checkpoint.log) == Some(&checkpoint.head)
    }

    /// Like [`Self::admits`], for a checkpoint that was taken before the rotation was known, and so may be an earlier one.
    pub fn allows_held(&self, checkpoint: &Checkpoint) -> bool {
        self.admits(checkpoint) || self.logs.get(&checkpoint.log).is_some_and(|last| checkpoint.head.size < last.size)
    }

    /// Whether a good receipt of this node's is by a key in force, or proves that it was made before the rotation.
    pub fn covers(&self, receipt: &SignedReceipt) -> bool {
        !self.retires(&receipt.signature)
            || receipt.inclusion.as_ref().is_some_and(|inclusion| {
                let last = self.logs.get(&inclusion.position.log);
                last.is_some_and(|last| {
                    last.includes(inclusion.position.index, receipt.text.as_bytes(), &inclusion.proof)
                })
            })
    }

    pub fn refusal(what: impl std::fmt::Display) -> Error {
        Code::VerificationFailed.error(
            format!("{what} was signed with a key that its node has retired, and is not from before that rotation"),
            "Don't rely on it. Somebody else has that key, or a backup from before the rotation was restored.",
        )
    }
}

fn statement(space: SpaceId, logs: &BTreeMap<LogId, TreeHead>) -> Result<String> {
    canonical::to_string(&(space, logs))
}
