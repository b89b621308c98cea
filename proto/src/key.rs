//! Node identity and Ed25519 signatures.

use std::fmt;
use std::str::FromStr;

use data_encoding::{BASE64URL_NOPAD, HEXLOWER};
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePrivateKey, EncodePrivateKey};
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};

use crate::{Code, Error, Result};

/// A node's first public key, written as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub [u8; 32]);

/// A node's private key. It has no `Debug`, so it can't reach a log by accident.
pub struct SecretKey(SigningKey);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Signature(pub [u8; 64]);

/// What a signature is for. One made for one purpose never verifies for another.
#[derive(Clone, Copy, Debug)]
pub enum Domain {
    Envelope,
    Receipt,
    /// A C2SP note is signed bare. Ours begin `harnessd/`, which no other domain does.
    Checkpoint,
    /// So is DSSE's encoding of a payload, which begins `DSSEv1`.
    Dsse,
    Bundle,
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
            Self::Ticket => b"harnessd ticket v1\n",
        };
        [prefix, message].concat()
    }
}

impl SecretKey {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        SigningKey::from_pkcs8_pem(pem).map(Self).map_err(|cause| {
            Code::InvalidConfig.error(
                format!("not an Ed25519 key in PKCS#8 PEM: {cause}"),
                "Put the node's key back, or restore the node from a backup.",
            )
        })
    }

    pub fn to_pem(&self) -> Result<String> {
        Ok(self.0.to_pkcs8_pem(LineEnding::LF).map_err(Error::internal)?.to_string())
    }

    pub fn to_der(&self) -> Result<Vec<u8>> {
        Ok(self.0.to_pkcs8_der().map_err(Error::internal)?.as_bytes().to_vec())
    }

    pub fn id(&self) -> NodeId {
        NodeId(self.0.verifying_key().to_bytes())
    }

    pub fn sign(&self, domain: Domain, message: &[u8]) -> Signature {
        Signature(self.0.sign(&domain.frame(message)).to_bytes())
    }
}

impl NodeId {
    /// Verifies strictly: the lax check accepts small-order keys, under which anything verifies.
    pub fn verify(&self, domain: Domain, message: &[u8], signature: &Signature) -> Result<()> {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        VerifyingKey::from_bytes(&self.0).and_then(|key| key.verify_strict(&domain.frame(message), &signature)).map_err(
            |_| {
                Code::BadSignature.error(
                    format!("the signature of node {} does not verify", self.short()),
                    "The content was changed after signing, or another key signed it.",
                )
            },
        )
    }

    /// Enough of the id to tell nodes apart in a table or a log.
    pub fn short(&self) -> String {
        HEXLOWER.encode(&self.0[..6])
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(&self.0))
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
        f.write_str(&BASE64URL_NOPAD.encode(&self.0))
    }
}

impl FromStr for Signature {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = BASE64URL_NOPAD.decode(text.as_bytes()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes
            .map(Self)
            .ok_or_else(|| Error::invalid("not a signature", "A signature is 64 bytes in unpadded base64url."))
    }
}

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
        assert!(NodeId(identity).verify(Domain::Envelope, b"anything", &Signature(signature)).is_err());
    }
}
