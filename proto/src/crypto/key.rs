//! Node identity and Ed25519 signatures.

use std::fmt;
use std::str::FromStr;

use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use ed25519_dalek::{Signer as _, SigningKey};

use crate::crypto::ed25519::verify_strict;
use crate::crypto::rotation::{Chain, MAX_ROTATIONS, Signer};
use crate::{Code, Error, Result};

/// Starts the line of a key file that holds the node's id and its chain of rotations.
const LINEAGE: &str = "harnessd-lineage ";

const URI_SCHEME: &str = "harnessd:";
/// The DER that comes before the 32 bytes of an Ed25519 SubjectPublicKeyInfo.
const SPKI_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

/// A node's first public key, written as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub [u8; 32]);

/// A node's private key. It has no `Debug`, so it can't reach a log by accident.
pub struct SecretKey {
    key: SigningKey,
    id: NodeId,
    chain: Chain,
}

/// Any of a node's keys, written as its id is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PublicKey(pub [u8; 32]);

#[derive(Clone, PartialEq, Eq)]
pub struct Signature(pub [u8; 64], pub Chain);

/// What a signature is for. One made for one purpose never verifies for another.
#[derive(Clone, Copy, Debug)]
pub enum Domain {
    Envelope,
    Receipt,
    /// A C2SP note is signed bare. Ours begin `harnessd/`, which no other domain does.
    Checkpoint,
    /// DSSE's encoding of a payload is signed bare too. It begins `DSSEv1`.
    Dsse,
    Bundle,
    Rotation,
    Retirement,
    /// Never sent: the source of a ticket's secret.
    Ticket,
}

impl Domain {
    fn frame(self, message: &[u8]) -> Vec<u8> {
        let prefix: &[u8] = match self {
            Self::Envelope => b"harnessd envelope v1\n",
            Self::Receipt => b"harnessd receipt v1\n",
            Self::Checkpoint | Self::Dsse => b"",
            Self::Bundle => b"harnessd bundle v1\n",
            Self::Rotation => b"harnessd rotation v1\n",
            Self::Retirement => b"harnessd retirement v1\n",
            Self::Ticket => b"harnessd ticket v1\n",
        };
        [prefix, message].concat()
    }
}

impl SecretKey {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self::first(SigningKey::from_bytes(&seed))
    }

    fn first(key: SigningKey) -> Self {
        Self { id: NodeId(key.verifying_key().to_bytes()), key, chain: Chain::default() }
    }

    /// The same node's next key.
    pub fn rotated(&self, seed: [u8; 32]) -> Result<Self> {
        let next = Self::from_seed(seed);
        let chain = self.chain.extended(self.id, next.public(), |statement| self.sign(Domain::Rotation, statement).0);
        let chain = chain.ok_or_else(|| {
            Code::TooLarge
                .error(format!("a node's key rotates at most {MAX_ROTATIONS} times"), "Join again as a new node.")
        })?;
        Ok(Self { id: self.id, chain, ..next })
    }

    pub fn from_pem(text: &str) -> Result<Self> {
        let refuse = |fault: &dyn fmt::Display| {
            Code::InvalidConfig.error(
                format!("not a node's Ed25519 key in PKCS#8 PEM: {fault}"),
                "Put the node's key back, or restore the node from a backup.",
            )
        };
        let (lineage, pem) = text.strip_prefix(LINEAGE).and_then(|rest| rest.split_once('\n')).unwrap_or(("", text));
        let own = Self::first(SigningKey::from_pkcs8_pem(pem).map_err(|cause| refuse(&cause))?);
        let Some((id, chain)) = lineage.trim_end().split_once(' ') else { return Ok(own) };
        let id = id.parse()?;
        let chain = BASE64URL_NOPAD.decode(chain.as_bytes()).ok().and_then(|bytes| Chain::from_bytes(&bytes));
        let chain = chain.filter(|chain| chain.verify(id).is_ok_and(|signer| signer.key() == own.public()));
        Ok(Self { id, chain: chain.ok_or_else(|| refuse(&"its lineage does not lead to it"))?, ..own })
    }

    pub fn to_pem(&self) -> Result<String> {
        let pem = self.key.to_pkcs8_pem(LineEnding::LF).map_err(Error::internal)?.to_string();
        let lineage = || format!("{LINEAGE}{} {}\n", self.id, BASE64URL_NOPAD.encode(self.chain.as_bytes()));
        Ok(if self.rotations() == 0 { pem } else { lineage() + &pem })
    }

    pub fn to_der(&self) -> Result<Vec<u8>> {
        Ok(self.key.to_pkcs8_der().map_err(Error::internal)?.as_bytes().to_vec())
    }

    pub fn id(&self) -> NodeId {
        self.id
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.key.verifying_key().to_bytes())
    }

    /// The node's id and its rotations, as the URI that names it in a certificate.
    pub fn uri(&self) -> String {
        format!("{URI_SCHEME}{}/{}", self.id, BASE64URL_NOPAD.encode(self.chain.as_bytes()))
    }

    pub fn rotations(&self) -> usize {
        self.chain.rotations()
    }

    pub fn sign(&self, domain: Domain, message: &[u8]) -> Signature {
        Signature(self.key.sign(&domain.frame(message)).to_bytes(), self.chain.clone())
    }
}

impl PublicKey {
    pub fn from_spki(der: &[u8]) -> Option<Self> {
        Some(Self(der.strip_prefix(SPKI_PREFIX)?.try_into().ok()?))
    }

    pub fn to_spki(self) -> Vec<u8> {
        [SPKI_PREFIX, &self.0].concat()
    }

    /// Whether the rotations in `uri`, from [`SecretKey::uri`], end at this key and pass through `pinned`.
    pub fn succeeds(self, pinned: Self, uri: &str) -> bool {
        let signer = || {
            let (id, chain) = uri.strip_prefix(URI_SCHEME)?.split_once('/')?;
            Chain::from_bytes(&BASE64URL_NOPAD.decode(chain.as_bytes()).ok()?)?.verify(id.parse().ok()?).ok()
        };
        signer().is_some_and(|signer| signer.key() == self && signer.descends_from(pinned))
    }

    pub(crate) fn verify(&self, owner: NodeId, domain: Domain, message: &[u8], signature: &[u8; 64]) -> Result<()> {
        if verify_strict(&self.0, &domain.frame(message), signature) {
            return Ok(());
        }
        Err(Code::BadSignature.error(
            format!("the signature of node {} does not verify", owner.short()),
            "The content was changed after signing, or another key signed it.",
        ))
    }
}

impl NodeId {
    /// Any key that the node ever had will do. Whoever needs its present one asks the [`Signer`].
    pub fn verify(&self, domain: Domain, message: &[u8], Signature(bytes, chain): &Signature) -> Result<Signer> {
        let signer = chain.verify(*self)?;
        signer.key().verify(*self, domain, message, bytes).map(|()| signer)
    }

    pub fn first_key(&self) -> PublicKey {
        PublicKey(self.0)
    }

    /// Enough of the id to tell nodes apart in a table or a log.
    pub fn short(&self) -> String {
        HEXLOWER.encode(&self.0[..6])
    }

    pub fn prefix(&self) -> NodeIdPrefix {
        NodeIdPrefix(self.0[..NodeIdPrefix::MIN_BYTES].into())
    }
}

/// All of a node's id, or so much of its start that nobody can make another key to match.
#[derive(Clone, Debug)]
pub struct NodeIdPrefix(Box<[u8]>);

impl NodeIdPrefix {
    const MIN_BYTES: usize = 12;

    /// The id that it spells out, or else the first of `known` that starts with it.
    pub fn complete(&self, mut known: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        self.0[..].try_into().ok().map(NodeId).or_else(|| known.find(|id| id.0.starts_with(&self.0)))
    }
}

impl fmt::Display for NodeIdPrefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(&self.0))
    }
}

impl FromStr for NodeIdPrefix {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = HEXLOWER.decode(text.to_ascii_lowercase().as_bytes()).ok();
        bytes.filter(|bytes| (Self::MIN_BYTES..=32).contains(&bytes.len())).map(|bytes| Self(bytes.into())).ok_or_else(
            || {
                let message =
                    format!("{text:?} is not 24 or more hex digits of a node's id, as `harnessctl peer list` prints");
                Error::invalid(message, "Fewer digits could be forged.")
            },
        )
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HEXLOWER.encode_mut_str(&self.0, &mut [0; 64]))
    }
}

impl FromStr for NodeId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = HEXLOWER.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes
            .map(Self)
            .ok_or_else(|| Error::invalid(format!("{text:?} is not a node id"), "A node id is 64 hex digits."))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64URL_NOPAD.encode(&[&self.0, self.1.as_bytes()].concat()))
    }
}

impl FromStr for Signature {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = BASE64URL_NOPAD.decode(text.as_bytes()).unwrap_or_default();
        let parts = bytes.split_first_chunk().and_then(|(own, chain)| Some(Self(*own, Chain::from_bytes(chain)?)));
        parts.ok_or_else(|| {
            Error::invalid("not a signature", "A signature is 64 bytes and any rotations, in unpadded base64url.")
        })
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        NodeId(self.0).fmt(f)
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(|NodeId(bytes)| Self(bytes))
    }
}

serde_as_text!(PublicKey);
serde_as_text!(NodeId);
serde_as_text!(Signature);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_for_one_key_message_and_domain() {
        let key = SecretKey::from_seed([1; 32]);
        let signature = key.sign(Domain::Envelope, b"x");
        assert!(key.id().verify(Domain::Envelope, b"x", &signature).is_ok());
        assert!(key.id().verify(Domain::Envelope, b"y", &signature).is_err());
        assert!(key.id().verify(Domain::Receipt, b"x", &signature).is_err());
        assert!(SecretKey::from_seed([2; 32]).id().verify(Domain::Envelope, b"x", &signature).is_err());
    }

    #[test]
    fn a_small_order_key_verifies_nothing() {
        let (mut identity, mut signature) = ([0; 32], [0; 64]);
        (identity[0], signature[0]) = (1, 1);
        assert!(
            NodeId(identity).verify(Domain::Envelope, b"anything", &Signature(signature, Chain::default())).is_err()
        );
    }

    #[test]
    fn a_later_key_signs_for_its_node_only_with_an_unbroken_chain() {
        let first = SecretKey::from_seed([1; 32]);
        let (second, rival) = (first.rotated([2; 32]).unwrap(), first.rotated([4; 32]).unwrap());
        let third = SecretKey::from_pem(&second.rotated([3; 32]).unwrap().to_pem().unwrap()).unwrap();
        let signer =
            |key: &SecretKey| first.id().verify(Domain::Envelope, b"x", &key.sign(Domain::Envelope, b"x")).unwrap();
        assert_eq!(
            [&first, &rival, &second, &third].map(|key| signer(key).descends_from(second.public())),
            [false, false, true, true]
        );

        let Signature(bytes, chain) = third.sign(Domain::Envelope, b"x");
        for at in 0..chain.as_bytes().len() {
            let mut changed = chain.as_bytes().to_vec();
            changed[at] ^= 1;
            assert!(
                first
                    .id()
                    .verify(Domain::Envelope, b"x", &Signature(bytes, Chain::from_bytes(&changed).unwrap()))
                    .is_err()
            );
        }
    }
}
