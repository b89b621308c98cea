//! Finds the OAuth provider of an account, from the metadata of RFC 9728, RFC 8414 and OpenID Connect.

use harness_proto::{Code, Error, Result, Span};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE};
use hyper::{HeaderMap, Method, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::account::{Account, Target, require_private};
use crate::http::{self, JSON, Url, is_loopback};

const MAX_ANSWER_BYTES: usize = 1 << 20;

/// A provider's metadata, under its standard names.
#[derive(Serialize, Deserialize)]
pub(super) struct Provider {
    pub issuer: Url,
    pub authorization_endpoint: Url,
    pub token_endpoint: Url,
    pub registration_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    pub device_authorization_endpoint: Option<Url>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
    code_challenge_methods_supported: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

/// Whom to ask, and for what.
pub(super) struct Discovered {
    pub provider: Provider,
    /// The audience of the token, as the server or the user spells it.
    pub resource: Option<String>,
    pub scopes: Vec<String>,
}

#[derive(Deserialize)]
struct ProtectedResource {
    resource: String,
    authorization_servers: Vec<Url>,
    scopes_supported: Option<Vec<String>>,
}

pub(super) async fn discover(account: &Account, timeout: Span) -> Result<Discovered> {
    let mut found = match &account.target {
        Target::Server(url) => of_server(url, timeout).await?,
        Target::Issuer { url, resource, endpoints } => {
            let provider = match endpoints.as_deref() {
                Some([authorization, token]) => Provider::at(url, authorization, token),
                None => Provider::published_by(url, timeout).await?.ok_or_else(|| {
                    let hint = "Check its url, or give its authorization_endpoint and token_endpoint.";
                    Code::InvalidConfig.error("the issuer publishes no OAuth metadata", hint)
                })?,
            };
            Discovered { provider, resource: resource.as_ref().map(Url::to_string), scopes: Vec::new() }
        }
    };
    let offered = |scope: &str| found.provider.scopes_supported.iter().flatten().find(|one| *one == scope).cloned();
    if found.scopes.is_empty() {
        found.scopes.extend(offered("openid"));
    }
    // Alone, this scope would replace the provider's default ones.
    if !found.scopes.is_empty() && found.scopes.iter().all(|scope| scope != "offline_access") {
        found.scopes.extend(offered("offline_access"));
    }
    if !account.client.scopes.is_empty() {
        found.scopes.clone_from(&account.client.scopes);
    }
    Ok(found)
}

async fn of_server(server: &Url, timeout: Span) -> Result<Discovered> {
    require_private(server, "its url")?;
    let challenge = challenge(server, timeout).await?;
    let named = parameter(&challenge, "resource_metadata").and_then(|text| Url::parse(text).ok());
    let usual =
        [server.path(), ""].map(|path| with_path(server, &format!("/.well-known/oauth-protected-resource{path}")));
    let places = named.map_or(usual.into(), |named| vec![named]);
    places.iter().try_for_each(|place| may_refer(server, place))?;
    let protected: Option<ProtectedResource> = first_document(&places, timeout).await?;
    // Otherwise one server could have us fetch it a token for another.
    if protected.as_ref().is_some_and(|protected| !covers(&protected.resource, server)) {
        return Err(untrusted("the server asks for a token that is meant for another address"));
    }
    // A server from before RFC 9728 is its own issuer.
    let issuer = protected.as_ref().and_then(|protected| protected.authorization_servers.first().cloned());
    let issuer = issuer.unwrap_or_else(|| with_path(server, ""));
    may_refer(server, &issuer)?;
    let provider = Provider::published_by(&issuer, timeout).await?.ok_or_else(|| {
        let hint = "If it takes a key, put that in its entry's headers. Or name its issuer in the node's file.";
        Code::InvalidConfig.error("the server offers no OAuth sign-in", hint)
    })?;
    if provider.code_challenge_methods_supported.is_none() {
        return Err(untrusted("the provider doesn't say that it supports PKCE"));
    }
    let (resource, supported) = protected.map(|protected| (protected.resource, protected.scopes_supported)).unzip();
    let asked = parameter(&challenge, "scope").map(|scopes| scopes.split_whitespace().map(Into::into).collect());
    Ok(Discovered { provider, resource, scopes: asked.or(supported.flatten()).unwrap_or_default() })
}

impl Provider {
    fn at(issuer: &Url, authorization: &Url, token: &Url) -> Self {
        Self {
            issuer: issuer.clone(),
            authorization_endpoint: authorization.clone(),
            token_endpoint: token.clone(),
            registration_endpoint: None,
            revocation_endpoint: None,
            device_authorization_endpoint: None,
            token_endpoint_auth_methods_supported: None,
            authorization_response_iss_parameter_supported: None,
            code_challenge_methods_supported: None,
            scopes_supported: None,
        }
    }

    async fn published_by(issuer: &Url, timeout: Span) -> Result<Option<Self>> {
        let path = issuer.path().trim_end_matches('/');
        let mut places = vec![
            with_path(issuer, &format!("/.well-known/oauth-authorization-server{path}")),
            with_path(issuer, &format!("/.well-known/openid-configuration{path}")),
            with_path(issuer, &format!("{path}/.well-known/openid-configuration")),
        ];
        places.dedup();
        let Some(provider) = first_document::<Self>(&places, timeout).await? else { return Ok(None) };
        if !provider.is_named(issuer.as_str()) {
            return Err(untrusted("the provider's metadata is another issuer's"));
        }
        if provider.code_challenge_methods_supported.as_ref().is_some_and(|all| all.iter().all(|one| one != "S256")) {
            return Err(untrusted("the provider doesn't support PKCE with S256"));
        }
        let optional =
            [&provider.registration_endpoint, &provider.revocation_endpoint, &provider.device_authorization_endpoint];
        let endpoints = [&provider.authorization_endpoint, &provider.token_endpoint];
        endpoints.into_iter().chain(optional.into_iter().flatten()).try_for_each(|url| may_refer(issuer, url))?;
        Ok(Some(provider))
    }

    pub fn is_named(&self, issuer: &str) -> bool {
        Url::parse(issuer)
            .is_ok_and(|other| other.as_str().trim_end_matches('/') == self.issuer.as_str().trim_end_matches('/'))
    }
}

/// One request of a sign-in, with its whole answer.
pub(super) async fn call(
    method: Method,
    url: &Url,
    headers: &HeaderMap,
    body: Bytes,
    timeout: Span,
) -> Result<Response<Vec<u8>>> {
    within(timeout, async {
        let (head, body) = http::send(method, url, headers, body).await?.into_parts();
        Ok(Response::from_parts(head, http::read(body, MAX_ANSWER_BYTES).await?.into()))
    })
    .await
}

async fn within<T>(timeout: Span, request: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || Code::Unreachable.error(format!("no answer came within {timeout}"), "Try again, or raise --timeout.");
    tokio::time::timeout(timeout.duration(), request).await.map_err(|_| late())?
}

/// What the server says to a caller with no token.
async fn challenge(server: &Url, timeout: Span) -> Result<String> {
    let accepted = HeaderValue::from_static("application/json, text/event-stream");
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, JSON), (ACCEPT, accepted)]);
    let ping = Bytes::from_static(br#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#);
    let answer = within(timeout, http::send(Method::POST, server, &headers, ping)).await?;
    let challenges = answer.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    Ok(challenges.collect::<Vec<_>>().join(", "))
}

fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let lowercase = challenge.to_ascii_lowercase();
    let (start, key) =
        lowercase.match_indices(&format!("{name}=")).find(|(at, _)| lowercase[..*at].ends_with([' ', ',']))?;
    let value = &challenge[start + key.len()..];
    value.strip_prefix('"').map_or_else(|| value.split([',', ' ']).next(), |quoted| quoted.split('"').next())
}

/// Many sites answer any path with a page, so what isn't such a document counts as absent.
async fn first_document<T: DeserializeOwned>(places: &[Url], timeout: Span) -> Result<Option<T>> {
    for place in places {
        let answer = call(Method::GET, place, &HeaderMap::from_iter([(ACCEPT, JSON)]), Bytes::new(), timeout).await?;
        if answer.status().is_server_error() {
            let message = format!("the request for OAuth metadata got HTTP {}", answer.status());
            return Err(Code::Unreachable.error(message, "Try again later."));
        }
        if let (true, Ok(document)) = (answer.status().is_success(), serde_json::from_slice(answer.body())) {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

fn with_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path.trim_end_matches('/'));
    url.set_query(None);
    url
}

fn covers(resource: &str, server: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|it| it.origin() == server.origin() && folder(server).starts_with(&folder(&it)))
}

fn may_refer(from: &Url, to: &Url) -> Result<()> {
    if is_loopback(to) && !is_loopback(from) {
        return Err(untrusted("the sign-in's metadata points at this machine"));
    }
    require_private(to, "an address in the sign-in's metadata")
}

fn untrusted(fault: &str) -> Error {
    Code::Denied.error(fault, "No sign-in was started. Check the address, or tell whoever runs it.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn a_challenge_is_read_with_or_without_quotes() {
        let challenge = r#"Bearer error_scope="no", Scope="a b",resource_metadata=https://x.example/m, realm=r"#;
        assert_eq!(parameter(challenge, "scope"), Some("a b"));
        assert_eq!(parameter(challenge, "resource_metadata"), Some("https://x.example/m"));
        assert_eq!(parameter(challenge, "error"), None);
    }

    #[test]
    fn a_resource_covers_only_its_own_origin_and_the_paths_below_it() {
        let server = url("https://x.example/team/mcp?key=1");
        for resource in ["https://x.example", "https://x.example/team/", "https://X.example:443/team/mcp"] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in ["https://y.example", "https://x.example/te", "https://x.example:8443", "http://x.example", ""]
        {
            assert!(!covers(resource, &server), "{resource}");
        }
    }

    #[test]
    fn metadata_leads_neither_to_plain_http_nor_from_outside_to_loopback() {
        let outside = url("https://x.example");
        assert!(may_refer(&outside, &url("https://y.example")).is_ok());
        for to in ["http://y.example", "https://localhost", "http://[::1]", "file:///a"] {
            assert!(may_refer(&outside, &url(to)).is_err(), "{to}");
        }
    }
}
