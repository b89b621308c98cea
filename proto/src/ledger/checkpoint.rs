//! Signed statements of what a log holds, as C2SP signed notes, and the evidence that two of them disagree.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::str::FromStr;

use data_encoding::{BASE64, BASE64URL_NOPAD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::crypto::merkle::TreeHead;
use crate::{Chain, Code, Digest, Domain, Error, MAX_MEMBERS, NodeId, Result, SecretKey, Signature, SpaceId};

/// Every member's, and the 16 of others that C2SP has every reader accept.
const MAX_SIGNATURES: usize = MAX_MEMBERS + 16;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogId {
    /// What the board did in one incarnation. Every replica derives it for itself.
    Board(Uuid),
    /// One of a node's own. A node that may have forgotten entries starts a new one.
    Node(NodeId, Uuid),
}

/// The text of a checkpoint. It says nothing until [`Note::open`] has read it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SignedNote")]
pub struct Note(String);

/// A log at one size, and the nodes that say so.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    pub space: SpaceId,
    pub log: LogId,
    pub head: TreeHead,
    pub signatures: BTreeMap<NodeId, Signature>,
}

/// Two checkpoints by a log's own node that no one history could give.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fork {
    pub smaller: Note,
    pub larger: Note,
    /// The root that the larger tree had at the smaller one's size, and the consistency proof of that.
    pub root: Digest,
    pub proof: Vec<Digest>,
}

impl LogId {
    pub fn writer(self) -> Option<NodeId> {
        match self {
            Self::Board(_) => None,
            Self::Node(node, _) => Some(node),
        }
    }
}

impl Checkpoint {
    pub fn unsigned(space: SpaceId, log: LogId, head: TreeHead) -> Self {
        Self { space, log, head, signatures: BTreeMap::new() }
    }

    pub fn signed_by(mut self, key: &SecretKey) -> Self {
        self.signatures.insert(key.id(), key.sign(Domain::Checkpoint, self.body().as_bytes()));
        self
    }

    pub fn check(&self, signer: NodeId, signature: &Signature) -> Result<()> {
        signer
            .verify(Domain::Checkpoint, self.body().as_bytes(), signature)
            .map(drop)
            .map_err(|cause| refuse(cause.to_string()))
    }

    /// Keeps the writer's signature alone.
    pub fn without_witnesses(mut self) -> Self {
        self.signatures.retain(|signer, _| Some(*signer) == self.log.writer());
        self
    }

    pub fn note(&self) -> Note {
        let mut text = self.body() + "\n";
        for (signer, signature) in &self.signatures {
            // The chain goes in the name, so that the rest is a plain signature by one key.
            let chain = BASE64URL_NOPAD.encode(signature.1.as_bytes());
            let name = format!("harnessd/{signer}{}{chain}", if chain.is_empty() { "" } else { "/" });
            let key_id = key_id(&name, *signer, &signature.1);
            let _ = writeln!(text, "\u{2014} {name} {}", BASE64.encode(&[&key_id[..], &signature.0].concat()));
        }
        Note(text)
    }

    fn body(&self) -> String {
        format!("harnessd/{}/{}\n{}\n{}\n", self.space, self.log, self.head.size, BASE64.encode(&self.head.root.0))
    }
}

impl Note {
    /// The checkpoint, if it is of `space`, every node's signature on it is good, and its log's writer made one.
    ///
    /// Signatures by keys that are no node's, such as an outside witness's, are ignored, as C2SP requires.
    pub fn open(&self, space: SpaceId) -> Result<Checkpoint> {
        let (mut checkpoint, lines) =
            self.parse(space).ok_or_else(|| refuse("not a checkpoint of this space".into()))?;
        for (signer, chain, bytes) in lines.iter().filter_map(SignatureLine::by_node) {
            let bytes = bytes.try_into().map_err(|_| refuse("a signature has the wrong length".into()))?;
            let signature = Signature(bytes, chain);
            checkpoint.check(signer, &signature)?;
            checkpoint.signatures.insert(signer, signature);
        }
        let signatures = &checkpoint.signatures;
        if signatures.is_empty() || checkpoint.log.writer().is_some_and(|writer| !signatures.contains_key(&writer)) {
            return Err(refuse(format!("the checkpoint of log {} lacks its writer's signature", checkpoint.log)));
        }
        Ok(checkpoint)
    }

    fn parse(&self, space: SpaceId) -> Option<(Checkpoint, Vec<SignatureLine<'_>>)> {
        let mut lines = self.0.lines();
        let log = lines.next()?.splitn(3, '/').nth(2)?.parse().ok()?;
        let size = lines.next()?.parse().ok()?;
        let root = Digest(BASE64.decode(lines.next()?.as_bytes()).ok()?.try_into().ok()?);
        let checkpoint = Checkpoint::unsigned(space, log, TreeHead { size, root });
        let signatures = self.0.strip_prefix(&checkpoint.body())?.strip_prefix('\n')?.strip_suffix('\n')?;
        let lines = signatures.split('\n').take(MAX_SIGNATURES + 1).map(SignatureLine::parse);
        Some((checkpoint, lines.collect::<Option<Vec<_>>>().filter(|lines| lines.len() <= MAX_SIGNATURES)?))
    }
}

/// A well-formed signature of a note, by any key.
struct SignatureLine<'a> {
    name: &'a str,
    /// The key id, then the signature.
    bytes: Vec<u8>,
}

impl<'a> SignatureLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (name, encoded) = line.strip_prefix("\u{2014} ")?.split_once(' ')?;
        let is_name = !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c < ' ' || c == '+');
        let bytes = BASE64.decode(encoded.as_bytes()).ok()?;
        (is_name && bytes.len() > 4).then_some(Self { name, bytes })
    }

    /// The signer and the signature, if both the name and the key id are those of a node's key.
    fn by_node(&self) -> Option<(NodeId, Chain, &[u8])> {
        let signer = self.name.strip_prefix("harnessd/")?;
        let (signer, chain) = signer.split_once('/').unwrap_or((signer, ""));
        let signer = signer.parse().ok()?;
        let chain = Chain::from_bytes(&BASE64URL_NOPAD.decode(chain.as_bytes()).ok()?)?;
        let signature = self.bytes.strip_prefix(&key_id(self.name, signer, &chain))?;
        Some((signer, chain, signature))
    }
}

/// The key id of signed-note: the start of a hash of the name, a newline, 1 for Ed25519, and the key.
fn key_id(name: &str, signer: NodeId, chain: &Chain) -> [u8; 4] {
    let [a, b, c, d, ..] = Digest::of_parts([name.as_bytes(), b"\n\x01", &chain.claimed_key(signer).0]).0;
    [a, b, c, d]
}

impl Fork {
    /// The node that this convicts, and the checkpoint that it went back on. Only its own key can make such evidence.
    pub fn verify(&self, space: SpaceId) -> Result<(NodeId, Checkpoint)> {
        let (smaller, larger) = (self.smaller.open(space)?, self.larger.open(space)?);
        let proved = smaller.log == larger.log
            && smaller.head.size > 0
            && self.root != smaller.head.root
            && larger.head.extends(&TreeHead { root: self.root, ..smaller.head }, &self.proof);
        let writer = smaller.log.writer().filter(|_| proved);
        writer
            .map(|writer| (writer, smaller))
            .ok_or_else(|| Code::VerificationFailed.error("that is no evidence of a fork", "It accuses nobody."))
    }
}

fn refuse(fault: String) -> Error {
    Code::VerificationFailed.error(fault, "Fetch the log from another member.")
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Board(incarnation) => write!(f, "board/{incarnation}"),
            Self::Node(node, serial) => write!(f, "{node}/{serial}"),
        }
    }
}

impl FromStr for LogId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = |(writer, serial): (&str, &str)| match writer {
            "board" => Some(Self::Board(serial.parse().ok()?)),
            node => Some(Self::Node(node.parse().ok()?, serial.parse().ok()?)),
        };
        text.split_once('/')
            .and_then(parse)
            .ok_or_else(|| Error::invalid(format!("{text:?} is not a log id"), "Write NODE_ID/UUID or board/UUID."))
    }
}

serde_as_text!(LogId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_holds_for_its_own_space_text_and_writer_alone() {
        let [writer, witness] = [1, 2].map(|seed| SecretKey::from_seed([seed; 32]));
        let (space, log) = (SpaceId::default(), LogId::Node(writer.id(), Uuid::nil()));
        let unsigned = Checkpoint::unsigned(space, log, TreeHead { size: 12, root: Digest::of("root") });
        let checkpoint = unsigned.clone().signed_by(&writer).signed_by(&witness);
        let note = checkpoint.note();
        assert_eq!(note.open(space).unwrap(), checkpoint);
        assert!(note.open(SpaceId(Uuid::max())).is_err());
        assert!(Note(note.0.replace("\n12\n", "\n13\n")).open(space).is_err());
        assert!(unsigned.note().open(space).is_err() && unsigned.signed_by(&witness).note().open(space).is_err());
    }
}
