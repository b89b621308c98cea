//! TLS 1.3 with raw public keys (RFC 7250): each end is its node key, and there is no authority.

use std::sync::Arc;

use harness_proto::{Error, PublicKey, Result, SecretKey};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};

const ALPN: &[u8] = b"harnessd";

/// A node's key, as TLS needs it.
pub struct Credentials {
    pub(super) provider: Arc<CryptoProvider>,
    pub(super) key: Arc<CertifiedKey>,
}

impl Credentials {
    pub fn new(key: &SecretKey) -> Result<Self> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let signer = provider
            .key_provider
            .load_private_key(PrivatePkcs8KeyDer::from(key.to_der()?).into())
            .map_err(Error::internal)?;
        let public = CertificateDer::from(key.public().to_spki());
        Ok(Self { provider, key: Arc::new(CertifiedKey::new(vec![public], signer)) })
    }

    /// Lets in any client that proves a key. What that key may do is decided message by message.
    pub fn server(&self) -> Result<quinn::ServerConfig> {
        let mut tls = rustls::ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(Error::internal)?
            .with_client_cert_verifier(self.verifier())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.key.clone())));
        tls.alpn_protocols = vec![ALPN.into()];
        tls.send_tls13_tickets = 0;
        Ok(quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).map_err(Error::internal)?)))
    }

    /// Talks to any key. Whose it is comes out in the `hello`, since a node's key may have rotated.
    pub fn client(&self) -> Result<quinn::ClientConfig> {
        let mut tls = rustls::ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(Error::internal)?
            .dangerous()
            .with_custom_certificate_verifier(self.verifier())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.key.clone())));
        tls.alpn_protocols = vec![ALPN.into()];
        tls.resumption = Resumption::disabled();
        Ok(quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(Error::internal)?)))
    }

    fn verifier(&self) -> Arc<KeyVerifier> {
        Arc::new(KeyVerifier { provider: self.provider.clone() })
    }
}

/// The key that the other end proved in the handshake.
pub fn peer_of(connection: &quinn::Connection) -> Option<PublicKey> {
    PublicKey::from_spki(connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?.first()?)
}

type Verdict<T> = Result<T, rustls::Error>;

#[derive(Debug)]
struct KeyVerifier {
    provider: Arc<CryptoProvider>,
}

impl KeyVerifier {
    fn check_key(&self, spki: &[u8]) -> Verdict<()> {
        PublicKey::from_spki(spki).map(drop).ok_or(CertificateError::BadEncoding.into())
    }
}

/// rustls asks the same of both ends through two traits.
macro_rules! handshake_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signed: &DigitallySignedStruct,
        ) -> Verdict<HandshakeSignatureValid> {
            verify_tls13_signature_with_raw_key(
                message,
                &key.as_ref().into(),
                signed,
                &self.provider.signature_verification_algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for KeyVerifier {
    fn verify_server_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verdict<ServerCertVerified> {
        self.check_key(key).map(|()| ServerCertVerified::assertion())
    }

    handshake_methods!();
}

impl ClientCertVerifier for KeyVerifier {
    fn verify_client_cert(
        &self,
        key: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Verdict<ClientCertVerified> {
        self.check_key(key).map(|()| ClientCertVerified::assertion())
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    handshake_methods!();
}
