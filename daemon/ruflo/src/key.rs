//! Ed25519 as Ruflo uses it: over the bare text, so a key must serve nothing else.

use std::fmt;
use std::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use ed25519_dalek::{Signer, SigningKey};
use harness_proto::{Error, Result, serde_as_text};

/// It has no `Debug`, so it can't reach a log by accident.
pub struct PrivateKey(SigningKey);

/// Written as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

impl PrivateKey {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(SigningKey::from_bytes(&seed))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key().to_bytes())
    }

    pub(crate) fn sign_hex(&self, text: &str) -> String {
        HEXLOWER.encode(&self.0.sign(text.as_bytes()).to_bytes())
    }
}

impl PublicKey {
    /// Stricter than Ruflo, which accepts small-order keys, under which anything verifies.
    pub(crate) fn signed(&self, text: &str, signature: &[u8; 64]) -> bool {
        harness_proto::crypto::ed25519::verify_strict(&self.0, text.as_bytes(), signature)
    }

    pub(crate) fn signed_hex(&self, text: &str, signature: Option<&str>) -> bool {
        signature.and_then(from_hex).is_some_and(|signature| self.signed(text, &signature))
    }
}

fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok()?.try_into().ok()
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = || Error::invalid("an Ed25519 public key is 64 hex digits", "Copy the whole key.");
        from_hex(text).map(Self).ok_or_else(refuse)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&HEXLOWER.encode(&self.0))
    }
}

serde_as_text!(PublicKey);
