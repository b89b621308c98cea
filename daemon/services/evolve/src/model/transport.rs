//! One HTTP request, sent directly or through the proxy that the environment names. No redirect is followed.

use std::net::IpAddr;

use harness_proto::{Code, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::http::request::Builder;
use hyper::{Response, Uri, rt};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tower_service::Service;

const MAX_REPLY_BYTES: usize = 4 << 20;

pub type Fault = Box<dyn std::error::Error + Send + Sync>;

pub struct Transport {
    uri: Uri,
    proxy: Option<Intercept>,
}

impl Transport {
    pub fn new(uri: Uri, has_key: bool) -> Result<Self> {
        // Another machine's proxy can't reach our loopback, and none may be shown a key in the clear.
        let is_fit = |proxy: &Intercept| !is_loopback(&uri) || (is_loopback(proxy.uri()) && (is_tls(&uri) || !has_key));
        let proxy = Matcher::from_env().intercept(&uri).filter(is_fit);
        let scheme = proxy.as_ref().and_then(|proxy| proxy.uri().scheme_str());
        if let Some(scheme) = scheme.filter(|scheme| !scheme.starts_with("http")) {
            let hint = "Name an HTTP proxy in HTTPS_PROXY or HTTP_PROXY, or add the endpoint's host to NO_PROXY.";
            return Err(Code::InvalidConfig.error(format!("a {scheme} proxy can't be used for the endpoint"), hint));
        }
        Ok(Self { uri, proxy })
    }

    /// For messages. It omits the query and the proxy's password.
    pub fn address(&self) -> String {
        let whole = self.uri.to_string();
        let own = whole.split('?').next().unwrap_or_default();
        self.proxy.as_ref().map_or(own.into(), |proxy| format!("{own} (through the proxy {})", proxy.uri()))
    }

    pub async fn send(&self, request: Builder, body: String) -> Result<Response<Bytes>, Fault> {
        let uri = self.uri.clone();
        let request = request.header(HOST, uri.authority().map_or("", |authority| authority.as_str()));
        let path = uri.path_and_query().map_or("/", |path| path.as_str()).to_owned();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        let mut direct = with_tls(tcp, self.proxy.as_ref().map_or(&uri, Intercept::uri))?;
        match &self.proxy {
            None => exchange(direct.call(uri).await?, request.uri(path), body).await,
            Some(proxy) if is_tls(&uri) => {
                let tunnel = Tunnel::new(proxy.uri().clone(), direct);
                let tunnel = proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth);
                exchange(with_tls(tunnel, &uri)?.call(uri).await?, request.uri(path), body).await
            }
            Some(proxy) => {
                let signed =
                    proxy.basic_auth().into_iter().fold(request, |it, auth| it.header(PROXY_AUTHORIZATION, auth));
                exchange(direct.call(proxy.uri().clone()).await?, signed.uri(uri), body).await
            }
        }
    }
}

pub fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

pub fn is_tls(uri: &Uri) -> bool {
    uri.scheme_str() == Some("https")
}

fn with_tls<C>(connector: C, to: &Uri) -> Result<HttpsConnector<C>, Fault> {
    // `with_native_roots` would fail on a machine that has none, even for an `http` endpoint.
    let mut roots = rustls::RootCertStore::empty();
    if is_tls(to) {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(connector))
}

async fn exchange(
    stream: impl rt::Read + rt::Write + Unpin + Send + 'static,
    request: Builder,
    body: String,
) -> Result<Response<Bytes>, Fault> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    // It ends once the sender and the reply's body have been dropped.
    tokio::spawn(connection);
    let (head, body) = sender.send_request(request.body(Full::<Bytes>::from(body))?).await?.into_parts();
    Ok(Response::from_parts(head, Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes()))
}

/// The client's own errors name only the step that failed.
pub fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    // `io::Error::source` skips the error that it wraps.
    let inner = match error.downcast_ref::<std::io::Error>() {
        Some(io) => io.get_ref().map(|wrapped| wrapped as _),
        None => error.source(),
    };
    inner.map_or(error, root_cause)
}

/// A retry won't mend a certificate, or teach a server TLS.
pub fn is_tls_failure(fault: &Fault) -> bool {
    let cause = root_cause(&**fault).downcast_ref();
    matches!(cause, Some(rustls::Error::InvalidCertificate(_) | rustls::Error::InvalidMessage(_)))
}
