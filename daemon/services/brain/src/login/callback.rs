//! How the provider's code comes back: to a listener on loopback, or pasted.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use harness_proto::{Code, Error, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use oauth2::url::Host;
use oauth2::{AuthorizationCode, CsrfToken};
use tokio::net::{TcpListener, TcpStream};

use super::client::error_name;
use super::provider::Provider;
use crate::http::{Url, is_loopback, parse_url};

const DEFAULT_REDIRECT: &str = "http://127.0.0.1/callback";
/// Browsers open spare connections, and leave them idle.
const MAX_CONNECTIONS: usize = 16;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Listener {
    socket: TcpListener,
    pub url: Url,
}

/// What an answer must match to be the one for this sign-in.
#[derive(Clone, Copy)]
pub(super) struct Expected<'a> {
    pub state: &'a CsrfToken,
    pub provider: &'a Provider,
}

impl Listener {
    pub async fn bind(redirect_uri: Option<&str>) -> Result<Self> {
        let mut url = parse_url(redirect_uri.unwrap_or(DEFAULT_REDIRECT), "the redirect URI")?;
        if url.scheme() != "http" || !is_loopback(&url) {
            let hint = format!("Use one such as {DEFAULT_REDIRECT}.");
            return Err(Code::InvalidConfig.error("the redirect URI is not http on loopback", hint));
        }
        let address: IpAddr = match url.host() {
            Some(Host::Ipv4(address)) => address.into(),
            Some(Host::Ipv6(address)) => address.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        let socket = TcpListener::bind((address, url.port().unwrap_or(0))).await.map_err(|cause| {
            Code::AddressInUse.error(format!("can't listen at {url}: {cause}"), "End whatever has that port.")
        })?;
        let _ = url.set_port(Some(socket.local_addr().map_err(Error::internal)?.port()));
        Ok(Self { socket, url })
    }

    /// Any page or local user can call the listener, so a request without the state is turned away and the wait goes on.
    pub async fn code(&self, expected: Expected<'_>) -> Result<AuthorizationCode> {
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.socket.accept(), if connections.len() < MAX_CONNECTIONS => {
                    connections.push(self.serve(accepted.map_err(Error::internal)?.0, expected));
                }
                Some(served) = connections.next() => if let Some(outcome) = served {
                    return outcome;
                },
            }
        }
    }

    async fn serve(&self, stream: TcpStream, expected: Expected<'_>) -> Option<Result<AuthorizationCode>> {
        let outcome = std::cell::RefCell::new(None);
        let service = service_fn(|request| {
            let mut url = self.url.clone();
            url.set_query(request.uri().query());
            let answer = expected.answer_in(&url);
            let (status, text) = match &answer {
                Some(Ok(_)) => (StatusCode::OK, "harnessctl has the answer. You can close this page."),
                Some(Err(_)) => (StatusCode::FORBIDDEN, "The sign-in failed. The terminal says why."),
                None => (StatusCode::BAD_REQUEST, "This is not the sign-in that harnessctl is waiting for."),
            };
            outcome.replace(answer);
            let mut response = Response::new(text.to_owned());
            *response.status_mut() = status;
            std::future::ready(Ok::<_, Infallible>(response))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        let _ = tokio::time::timeout(CONNECTION_TIMEOUT, connection).await;
        outcome.take()
    }
}

impl Expected<'_> {
    /// The address that the browser ended at, or the code alone. PKCE binds a bare code to this sign-in.
    pub fn pasted(self, text: &str) -> Result<AuthorizationCode> {
        let text = text.trim().trim_matches(['"', '\'', '\u{feff}']);
        let hint = "Sign in again, and paste the whole address that the browser ends at.";
        if text.is_empty() {
            return Err(Error::invalid("nothing was pasted", hint));
        }
        let Some((_, query)) = text.split_once('?') else { return Ok(AuthorizationCode::new(text.into())) };
        // Browsers leave the scheme out of what they show.
        let url = Url::parse(&format!("{DEFAULT_REDIRECT}?{query}")).ok();
        let answer = url.and_then(|url| self.answer_in(&url));
        answer.unwrap_or_else(|| Err(Code::Denied.error("that address is not from this sign-in", hint)))
    }

    fn answer_in(self, url: &Url) -> Option<Result<AuthorizationCode>> {
        let field = |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
        if field("state")? != *self.state.secret() {
            return None;
        }
        // RFC 9207. Without this, one provider could pass the user on to another, and be sent that one's code.
        let must_name_itself = self.provider.authorization_response_iss_parameter_supported == Some(true);
        let is_from_provider = field("iss").map_or(!must_name_itself, |issuer| self.provider.is_named(&issuer));
        let refuse = |fault| Err(Code::Denied.error(fault, "Sign in again, and allow the access."));
        Some(match (field("error"), field("code")) {
            (Some(error), _) => refuse(format!("the provider refused: {}", error_name(&error))),
            _ if !is_from_provider => refuse("the answer is from another issuer".into()),
            (None, Some(code)) => Ok(AuthorizationCode::new(code)),
            (None, None) => refuse("the answer has no code".into()),
        })
    }
}
