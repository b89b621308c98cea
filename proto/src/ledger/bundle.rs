//! Receipts as they leave a space: a bundle that is signed as a whole, or in-toto statements in DSSE envelopes.
//!
//! Both are JSON Lines, so that neither end holds more than a line in memory.

use std::collections::{BTreeMap, BTreeSet};

use data_encoding::BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ledger::checkpoint::{Checkpoint, LogId, Note};
use crate::ledger::receipt::{Leaf, Position, Receipt, ReceiptFilter};
use crate::ledger::retirement::Retirement;
use crate::{
    Code, Digest, Domain, Error, Hasher, Name, NodeId, NodeIdPrefix, Result, SecretKey, Signature, Signer, SpaceId,
    Timestamp, canonical,
};

pub const FORMAT: u32 = 1;
const IN_TOTO: &str = "application/vnd.in-toto+json";

/// A bundle is a heading, the checkpoints, the receipts and a seal.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Line {
    HarnessdBundle(Heading),
    Checkpoint(Note),
    Entry(Entry),
    /// The exporter's signature of the SHA-256 of all the lines before.
    Seal(Signature),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heading {
    pub format: u32,
    pub space: SpaceId,
    pub node: Name,
    pub node_id: NodeId,
    pub at: Timestamp,
    pub filter: ReceiptFilter,
    /// The exporter was catching up, or had no link to some member.
    pub incomplete: bool,
    /// The nodes that it knew to have signed two histories.
    pub forked: BTreeSet<NodeId>,
    /// The last rotation of each node that has had one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub retirements: BTreeMap<NodeId, Retirement>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub id: Digest,
    pub receipt: Value,
    pub signature: Option<Signature>,
    /// Null for a signed receipt that the exporter had no checkpoint over yet.
    pub position: Option<Position>,
    /// The RFC 6962 inclusion proof, towards the bundle's checkpoint of that log.
    pub proof: Vec<Digest>,
}

#[derive(Default)]
pub struct Writer(Hasher);

/// Reads a bundle a line at a time. Nothing is known to be good until [`Verifier::finish`] says so.
#[derive(Default)]
pub struct Verifier {
    hasher: Hasher,
    heading: Option<Heading>,
    checkpoints: BTreeMap<LogId, Checkpoint>,
    signers: BTreeMap<NodeId, Name>,
    /// The rotations in the heading, and those that the reader knows from elsewhere.
    retirements: Vec<(NodeId, Retirement)>,
    /// The keys that the heading's rotations prove their nodes to have had.
    keys: BTreeMap<NodeId, Signer>,
    receipts: u64,
    sealed: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verified {
    pub receipts: u64,
    pub space: SpaceId,
    pub exported_by: NodeId,
    pub exported_at: Timestamp,
    pub incomplete: bool,
    pub signers: BTreeMap<NodeId, Name>,
}

impl Writer {
    pub fn line(&mut self, line: &Line) -> Result<String> {
        let text = canonical::to_string(line)? + "\n";
        self.0.update(text.as_bytes());
        Ok(text)
    }

    pub fn seal(mut self, key: &SecretKey) -> Result<String> {
        let digest = std::mem::take(&mut self.0).finish();
        self.line(&Line::Seal(key.sign(Domain::Bundle, &digest.0)))
    }
}

impl Verifier {
    /// Also holds the bundle to these rotations, which one that a retired key has sealed would not mention.
    pub fn knowing(retirements: Vec<(NodeId, Retirement)>) -> Self {
        Self { retirements, ..Self::default() }
    }

    /// `bytes` includes the newline.
    pub fn read(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.ends_with(b"\r\n") || bytes.starts_with("\u{feff}".as_bytes()) {
            return Err(refuse("it was saved with CRLF line endings or a byte order mark, which its seal rules out"));
        }
        let text = str::from_utf8(bytes).ok().and_then(|text| text.strip_suffix('\n'));
        let value = canonical::parse(text.ok_or_else(|| refuse("it is cut short, or is not UTF-8"))?);
        let value = value.map_err(|cause| refuse(cause.to_string()))?;
        if value.get("payloadType").is_some() {
            return Err(Error::invalid("this is a DSSE export, not a bundle", "Check it with any DSSE verifier."));
        }
        let line = serde_json::from_value(value).map_err(|cause| refuse(format!("not a line of a bundle: {cause}")))?;
        match (line, &self.heading) {
            _ if self.sealed => return Err(refuse("something follows the seal")),
            (Line::HarnessdBundle(heading), None) if heading.format == FORMAT => {
                self.signers.insert(heading.node_id, heading.node.clone());
                self.retirements.retain(|(node, retirement)| retirement.verify(heading.space, *node).is_ok());
                for (node, retirement) in &heading.retirements {
                    self.keys.insert(
                        *node,
                        retirement.verify(heading.space, *node).map_err(|cause| refuse(cause.to_string()))?,
                    );
                    self.retirements.push((*node, retirement.clone()));
                }
                self.heading = Some(heading);
            }
            (Line::HarnessdBundle(_), _) | (_, None) => {
                return Err(refuse(format!("a bundle has one heading, of format {FORMAT}, and it comes first")));
            }
            (Line::Checkpoint(note), Some(heading)) => {
                let checkpoint = note.open(heading.space)?;
                if !checkpoint.signatures.contains_key(&heading.node_id) {
                    return Err(refuse("the exporter did not sign this checkpoint"));
                }
                if checkpoint
                    .log
                    .writer()
                    .is_some_and(|node| self.rotations_of(node).any(|one| !one.allows_held(&checkpoint)))
                {
                    return Err(Retirement::refusal(format_args!("the checkpoint of log {}", checkpoint.log)));
                }
                self.checkpoints.insert(checkpoint.log, checkpoint);
            }
            (Line::Entry(entry), Some(heading)) => self.check(heading.space, entry)?,
            (Line::Seal(signature), Some(heading)) => {
                let digest = std::mem::take(&mut self.hasher).finish();
                let sealed = heading.node_id.verify(Domain::Bundle, &digest.0, &signature);
                sealed.map_err(|_| refuse("the seal does not match: a line was changed, added, dropped or moved"))?;
                if heading.retirements.get(&heading.node_id).is_some_and(|own| own.retires(&signature)) {
                    return Err(Retirement::refusal("the bundle"));
                }
                self.sealed = true;
            }
        }
        self.hasher.update(bytes);
        Ok(())
    }

    /// The exporter, and the node of every signed receipt, must be `trusted`, by its id or by a key that it has rotated to.
    pub fn finish(self, trusted: &[NodeIdPrefix]) -> Result<Verified> {
        let trusted: BTreeSet<_> = trusted.iter().filter_map(|id| id.complete(self.signers.keys().copied())).collect();
        let heading = self.heading.filter(|_| self.sealed).ok_or_else(|| refuse("it ends before its seal"))?;
        let by_key =
            |id| self.keys.get(id).is_some_and(|keys| trusted.iter().any(|key| keys.descends_from(key.first_key())));
        let strangers = self.signers.iter().filter(|(id, _)| !trusted.contains(id) && !by_key(*id));
        if let Some(all) = strangers.map(|(id, name)| format!("{id} ({name})")).reduce(|all, one| all + ", " + &one) {
            return Err(Code::VerificationFailed.error(
                format!("it has signers that are not trusted: {all}"),
                "Give --trust each node id that you know from elsewhere, as from `harnessctl peer list`.",
            ));
        }
        if let Some(name) = heading.forked.iter().find_map(|id| self.signers.get(id)) {
            return Err(forked(name));
        }
        let Heading { space, node_id: exported_by, at: exported_at, incomplete, .. } = heading;
        Ok(Verified { receipts: self.receipts, space, exported_by, exported_at, incomplete, signers: self.signers })
    }

    fn rotations_of(&self, node: NodeId) -> impl Iterator<Item = &Retirement> {
        self.retirements.iter().filter(move |(id, _)| *id == node).map(|(_, retirement)| retirement)
    }

    fn check(&mut self, space: SpaceId, Entry { id, receipt, signature, position, proof }: Entry) -> Result<()> {
        let leaf = Leaf { text: canonical::to_string(&receipt)?, signature };
        if leaf.id() != id {
            return Err(refuse(format!("the content of receipt {id} has changed")));
        }
        let receipt = match position {
            Some(Position { log, index }) => {
                let head = self.checkpoints.get(&log).map(|checkpoint| checkpoint.head);
                if !head.is_some_and(|head| head.includes(index, leaf.text.as_bytes(), &proof)) {
                    return Err(refuse(format!("receipt {id} is not under a checkpoint of its log")));
                }
                leaf.verify(space, log.writer())?
            }
            None => leaf
                .clone()
                .signed()
                .ok_or_else(|| refuse(format!("nothing vouches for receipt {id}")))?
                .verify(space)?,
        };
        if let Some(signature) = &leaf.signature {
            if position.is_none() && self.rotations_of(receipt.node_id).any(|rotation| rotation.retires(signature)) {
                return Err(Retirement::refusal(format_args!("receipt {id}")));
            }
            self.signers.entry(receipt.node_id).or_insert(receipt.node);
        }
        self.receipts += 1;
        Ok(())
    }
}

/// One line: a DSSE envelope that `key` signs, around an in-toto statement of `leaf`.
pub fn dsse_line(key: &SecretKey, leaf: &Leaf) -> Result<String> {
    let value = canonical::parse(&leaf.text)?;
    let receipt = Receipt::deserialize(&value).map_err(Error::internal)?;
    let tree = receipt.tree().map(|tree| json!({"name": "source", "digest": {"gitTree": tree}}));
    let own = json!({"name": "receipt", "digest": {"sha256": leaf.id().hex()}});
    let statement = canonical::to_string(&json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": tree.into_iter().chain([own]).collect::<Vec<_>>(),
        "predicateType": "urn:harnessd:receipt:v1",
        "predicate": {"id": leaf.id(), "receipt": value, "signature": leaf.signature},
    }))?;
    let signed = format!("DSSEv1 {} {IN_TOTO} {} {statement}", IN_TOTO.len(), statement.len());
    let signature = key.sign(Domain::Dsse, signed.as_bytes());
    let envelope = json!({
        "payloadType": IN_TOTO,
        "payload": BASE64.encode(statement.as_bytes()),
        "signatures": [{"keyid": key.public(), "sig": BASE64.encode(&signature.0)}],
    });
    Ok(canonical::to_string(&envelope)? + "\n")
}

pub fn forked(node: &Name) -> Error {
    let message = format!("it has receipts of {node}, which has rewritten its history");
    Code::VerificationFailed.error(message, "Don't rely on those. Export the others with a filter, such as --node.")
}

fn refuse(fault: impl Into<String>) -> Error {
    Code::VerificationFailed.error(fault, "Don't rely on this bundle. Get the file again, byte for byte.")
}
