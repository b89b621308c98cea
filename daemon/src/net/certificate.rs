//! The node's key in a self-signed X.509 certificate, for HTTP clients, few of which take a raw public key.
//!
//! It names the node by a URI that holds its rotations, so that a client which pins an earlier key can accept it.

use std::sync::Arc;

use data_encoding::BASE64;
use harness_proto::{Digest, Error, PublicKey, Result, SecretKey};
use rcgen::{CertificateParams, DistinguishedName, DnType, SanType};
use rustls::sign::{CertifiedKey, Signer, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ServerConfig, SignatureScheme};

use super::tls::Credentials;

/// The name that a client which trusts the certificate itself checks it against.
const HOST: &str = "harnessd";

pub struct Certificate {
    pub key: PublicKey,
    pub pem: String,
    pub server: Arc<ServerConfig>,
}

/// The node's key, as rcgen needs it.
struct Issuer(PublicKey, Box<dyn Signer>);

impl Certificate {
    /// The same key always gives the same certificate, so a client can keep a copy.
    pub fn new(key: &SecretKey) -> Result<Self> {
        let credentials = Credentials::new(key)?;
        let private = credentials.key.key.clone();
        let signer = private.choose_scheme(&[SignatureScheme::ED25519]);
        let issuer = Issuer(key.public(), signer.ok_or_else(|| Error::internal("TLS can't sign with the node's key"))?);

        let mut params = CertificateParams::new([HOST.to_owned()]).map_err(Error::internal)?;
        params.subject_alt_names.push(SanType::URI(key.uri().try_into().map_err(Error::internal)?));
        params.serial_number = Some((key.rotations() as u64 + 1).into());
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, key.public().to_string());
        let certificate = params.self_signed(&issuer).map_err(Error::internal)?;

        let certified = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.der().clone()], private));
        let mut server = ServerConfig::builder_with_provider(credentials.provider)
            .with_protocol_versions(&[&TLS13])
            .map_err(Error::internal)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certified));
        server.send_tls13_tickets = 0;
        Ok(Self { key: key.public(), pem: certificate.pem(), server: Arc::new(server) })
    }

    /// The key as curl's `--pinnedpubkey` takes it.
    pub fn pin(&self) -> String {
        format!("sha256//{}", BASE64.encode(&Digest::of(self.key.to_spki()).0))
    }
}

impl rcgen::PublicKeyData for Issuer {
    fn der_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

impl rcgen::SigningKey for Issuer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.1.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
