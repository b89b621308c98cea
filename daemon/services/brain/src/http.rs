//! Requests to servers and OAuth providers. None is redirected to another origin, so a secret goes only where it was sent.

use std::error::Error as StdError;
use std::sync::LazyLock;

use harness_proto::{Code, Error, Result};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{HeaderValue, LOCATION, USER_AGENT};
use hyper::{HeaderMap, Method, Request, Response, Uri};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioExecutor;
use oauth2::url::Host;
pub use oauth2::url::Url;
use rustls::{ClientConfig, RootCertStore};

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
const MAX_REDIRECTS: usize = 3;

static ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// `what` names the address in an error, which never quotes it.
pub fn parse_url(text: &str, what: &str) -> Result<Url> {
    let refuse = |fault| {
        let hint = "Give an https:// or http:// address, with its host in ASCII and no user name or password.";
        Code::InvalidConfig.error(format!("{what} {fault}"), hint)
    };
    let mut url = Url::parse(text.trim()).map_err(|_| refuse("is not a URL"))?;
    if !["http", "https"].contains(&url.scheme()) {
        return Err(refuse("is neither https nor http"));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(refuse("holds a credential"));
    }
    url.set_fragment(None);
    Ok(url)
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// The caller bounds the wait.
pub async fn send(method: Method, url: &Url, headers: &HeaderMap, body: Bytes) -> Result<Response<Incoming>> {
    let mut url = url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::new(Full::new(body.clone()));
        *request.method_mut() = method.clone();
        *request.headers_mut() = headers.clone();
        let program = HeaderValue::from_static(concat!("harnessctl/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().entry(USER_AGENT).or_insert(program);
        let response = send_once(&url, request).await.map_err(|cause| unreachable(&*cause))?;
        if !response.status().is_redirection() {
            return Ok(response);
        }
        let next = response.headers().get(LOCATION).and_then(|location| url.join(location.to_str().ok()?).ok());
        url = next.filter(|next| next.origin() == url.origin()).ok_or_else(|| {
            let hint = "Give the address that it redirects to, if you trust that one.";
            Code::Unreachable.error("it redirects to another origin", hint)
        })?;
    }
    Err(Code::Unreachable.error(format!("it redirects more than {MAX_REDIRECTS} times"), "Check its address."))
}

pub async fn read(body: Incoming, max_bytes: usize) -> Result<Bytes> {
    let collected = Limited::new(body, max_bytes).collect().await;
    collected.map(|whole| whole.to_bytes()).map_err(|cause| unreachable(&*cause))
}

async fn send_once(
    url: &Url,
    mut request: Request<Full<Bytes>>,
) -> Result<Response<Incoming>, Box<dyn StdError + Send + Sync>> {
    let uri: Uri = url.as_str().parse()?;
    let is_tls = url.scheme() == "https";
    let proxy = Matcher::from_env().intercept(&uri).filter(|_| is_tls && !is_loopback(url));
    *request.uri_mut() = uri;
    let tls = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(if is_tls { ROOTS.clone() } else { RootCertStore::empty() })
        .with_no_client_auth();
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
    let client = Client::builder(TokioExecutor::new());
    let response = match proxy {
        None => client.build(connector.build()).request(request),
        Some(proxy) => {
            let tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
            let tunnel = proxy.basic_auth().into_iter().cloned().fold(tunnel, Tunnel::with_auth);
            client.build(connector.wrap_connector(tunnel)).request(request)
        }
    };
    Ok(response.await?)
}

/// Gives the innermost cause, since the client's own errors name only the step that failed.
fn unreachable(error: &(dyn StdError + 'static)) -> Error {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    let hint = "Check its address and the network. SSL_CERT_FILE can name a certificate to trust.";
    Code::Unreachable.error(format!("the request failed: {cause}"), hint)
}
