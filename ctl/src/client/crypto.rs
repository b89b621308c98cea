//! TLS cryptography whose randomness comes straight from the system.
//!
//! aws-lc seeds its own generator from CPU jitter on first use. That takes tens of milliseconds, which every call of a
//! hook would pay. So the two parts of a client's handshake that need randomness are replaced.

use curve25519_dalek::MontgomeryPoint;
use curve25519_dalek::traits::IsIdentity;
use rustls::crypto::{
    ActiveKeyExchange, CryptoProvider, GetRandomFailed, SecureRandom, SharedSecret, SupportedKxGroup, aws_lc_rs,
};
use rustls::{Error, NamedGroup, PeerMisbehaved};

pub fn provider() -> CryptoProvider {
    CryptoProvider { kx_groups: vec![&X25519], secure_random: &SystemRandom, ..aws_lc_rs::default_provider() }
}

#[derive(Debug)]
struct SystemRandom;

#[derive(Debug)]
struct X25519;

struct KeyShare {
    secret: [u8; 32],
    public: MontgomeryPoint,
}

impl SecureRandom for SystemRandom {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        getrandom::fill(bytes).map_err(|_| GetRandomFailed)
    }
}

impl SupportedKxGroup for X25519 {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let mut secret = [0; 32];
        SystemRandom.fill(&mut secret)?;
        Ok(Box::new(KeyShare { secret, public: MontgomeryPoint::mul_base_clamped(secret) }))
    }

    fn name(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}

impl ActiveKeyExchange for KeyShare {
    fn complete(self: Box<Self>, theirs: &[u8]) -> Result<SharedSecret, Error> {
        let shared = theirs.try_into().ok().map(|point| MontgomeryPoint(point).mul_clamped(self.secret));
        // RFC 8446 has a secret of all zeros refused, since a point of small order forces it.
        let shared = shared.filter(|shared| !shared.is_identity()).ok_or(PeerMisbehaved::InvalidKeyShare)?;
        Ok(shared.as_bytes()[..].into())
    }

    fn pub_key(&self) -> &[u8] {
        self.public.as_bytes()
    }

    fn group(&self) -> NamedGroup {
        NamedGroup::X25519
    }
}
