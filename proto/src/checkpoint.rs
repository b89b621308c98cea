//! A node's signed statement of what its log holds, as a C2SP signed note.

use std::fmt;
use std::str::FromStr;

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::merkle::TreeHead;
use crate::{Code, Digest, Domain, Error, NodeId, Result, SecretKey, Signature, SpaceId};

/// One of a node's logs in a space. A node that may have forgotten entries starts a new one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogId {
    pub node: NodeId,
    pub serial: Uuid,
}

/// The text of a note. It says nothing until [`Checkpoint::verify`] has read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint(String);

impl Checkpoint {
    pub fn sign(key: &SecretKey, space: SpaceId, log: LogId, head: TreeHead) -> Self {
        let body = body(space, log, head);
        Self::assemble(&body, log.node, key.sign(Domain::Checkpoint, body.as_bytes()))
    }

    /// The tree head, if this is a checkpoint of `log` that its node signed.
    pub fn verify(&self, space: SpaceId, log: LogId) -> Result<TreeHead> {
        let refuse = || {
            Code::VerificationFailed
                .error(format!("not a checkpoint of log {log}"), "Fetch the log from another member.")
        };
        let (head, signature) = self.fields().ok_or_else(refuse)?;
        let body = body(space, log, head);
        if Self::assemble(&body, log.node, signature) != *self {
            return Err(refuse());
        }
        log.node.verify(Domain::Checkpoint, body.as_bytes(), &signature)?;
        Ok(head)
    }

    fn assemble(body: &str, signer: NodeId, signature: Signature) -> Self {
        let name = format!("harnessd/{signer}");
        // The key id of signed-note: the name, a newline, 1 for Ed25519, and the key.
        let key_id = Digest::of_parts([name.as_bytes(), b"\n\x01", &signer.0]);
        Self(format!("{body}\n\u{2014} {name} {}\n", BASE64.encode(&[&key_id.0[..4], &signature.0].concat())))
    }

    fn fields(&self) -> Option<(TreeHead, Signature)> {
        let mut lines = self.0.lines().skip(1);
        let size = lines.next()?.parse().ok()?;
        let root = Digest(BASE64.decode(lines.next()?.as_bytes()).ok()?.try_into().ok()?);
        let signature = BASE64.decode(lines.nth(1)?.rsplit(' ').next()?.as_bytes()).ok()?;
        Some((TreeHead { size, root }, Signature(*signature.last_chunk()?)))
    }
}

fn body(space: SpaceId, log: LogId, head: TreeHead) -> String {
    format!("harnessd/{space}/{log}\n{}\n{}\n", head.size, BASE64.encode(&head.root.0))
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.serial)
    }
}

impl FromStr for LogId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse =
            |(node, serial): (&str, &str)| Some(Self { node: node.parse().ok()?, serial: serial.parse().ok()? });
        text.split_once('/')
            .and_then(parse)
            .ok_or_else(|| Error::invalid(format!("{text:?} is not a log id"), "Write NODE_ID/UUID."))
    }
}

serde_as_text!(LogId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_holds_for_its_own_log_and_text_alone() {
        let key = SecretKey::from_seed([1; 32]);
        let (space, log) = (SpaceId::default(), LogId { node: key.id(), serial: Uuid::nil() });
        let head = TreeHead { size: 12, root: Digest::of("root") };
        let checkpoint = Checkpoint::sign(&key, space, log, head);
        assert_eq!(checkpoint.verify(space, log).unwrap(), head);
        assert!(checkpoint.verify(SpaceId(Uuid::max()), log).is_err());
        assert!(checkpoint.verify(space, LogId { serial: Uuid::max(), ..log }).is_err());
        assert!(Checkpoint(checkpoint.0.replace("\n12\n", "\n13\n")).verify(space, log).is_err());
        assert!(Checkpoint::sign(&SecretKey::from_seed([2; 32]), space, log, head).verify(space, log).is_err());
    }
}
