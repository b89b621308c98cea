//! Reaching a node over TCP. The token says which key the node must prove before it is shown the token.

use std::io;
use std::sync::Arc;

use harness_proto::policy::token::Bearer;
use harness_proto::{Address, Code, Error, PublicKey, Result};
use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use webpki::EndEntityCert;

pub type Stream = Either<Box<TlsStream<TcpStream>>, TcpStream>;

/// Uses TLS on loopback too, where a tunnel may lead anywhere, and another user may have taken the port.
pub async fn connect(address: &Address, token: Option<&Bearer>) -> Result<Stream> {
    let unreachable = |cause: io::Error| {
        Code::NoDaemon.error(format!("can't connect to {address}: {cause}"), "Start harnessd there with --api-listen.")
    };
    let stream = TcpStream::connect(address.as_str()).await.map_err(unreachable)?;
    let ip = stream.set_nodelay(true).and_then(|()| stream.peer_addr()).map_err(unreachable)?.ip();
    let Some(pinned) = token.ok_or_else(Bearer::refused)?.node_key else {
        let refusal = || {
            Code::Denied.error(
                format!("this token is from 0.1.0 and names no key to check {address} by, so it was not sent"),
                "Make a new one with `harnessctl token create` on that node.",
            )
        };
        return ip.to_canonical().is_loopback().then_some(Either::Right(stream)).ok_or_else(refusal);
    };
    match connector(pinned)?.connect(ServerName::from(ip), stream).await {
        Ok(stream) => Ok(Either::Left(Box::new(stream))),
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => Err(Code::Denied.error(
            format!("{address} did not prove that it is the node that made this token, so the token was not sent"),
            "Check HARNESS_API. It must lead to that node's --api-listen, through nothing that ends TLS.",
        )),
        Err(cause) => Err(unreachable(cause)),
    }
}

fn connector(pinned: PublicKey) -> Result<TlsConnector> {
    let provider = super::crypto::provider();
    let verifier = PinnedKey { pinned, algorithms: provider.signature_verification_algorithms };
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&TLS13])
        .map_err(Error::internal)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

/// Accepts a certificate of the pinned key, or of one that the node has rotated to from it.
#[derive(Debug)]
struct PinnedKey {
    pinned: PublicKey,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedKey {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let certificate = EndEntityCert::try_from(der).map_err(|_| CertificateError::BadEncoding)?;
        let key = PublicKey::from_spki(&certificate.subject_public_key_info());
        match key.zip(certificate.valid_uri_names().next()) {
            Some((key, uri)) if key.succeeds(self.pinned, uri) => Ok(ServerCertVerified::assertion()),
            _ => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }
}
