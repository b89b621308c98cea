//! harnessctl as one provider's OAuth client: registering, and getting, renewing and revoking tokens.

use std::time::{Duration, SystemTime};

use harness_proto::{Code, Error, Result, Span, Timestamp};
use hyper::header::{ACCEPT, CONTENT_TYPE};
use hyper::{HeaderMap, Method};
use oauth2::basic::{BasicClient, BasicTokenResponse, BasicTokenType};
use oauth2::{
    AccessToken, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, DeviceAuthorizationUrl,
    EndpointNotSet, EndpointSet, ErrorResponse, HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier,
    RedirectUrl, RefreshToken, RequestTokenError, RevocationUrl, Scope, StandardDeviceAuthorizationResponse,
    StandardRevocableToken, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::account::ClientSettings;
use super::provider::{Discovered, Provider, call};
use crate::http::{JSON, Url};
use crate::search::words::clip;

const DEVICE_GRANT: &str = "urn:ietf:params:oauth:grant-type:device_code";
const MAX_LIFETIME: Duration = Span::days(3650).duration();

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Client {
    pub provider: Provider,
    id: ClientId,
    secret: Option<ClientSecret>,
    resource: Option<String>,
    scopes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Tokens {
    pub access: AccessToken,
    pub refresh: Option<RefreshToken>,
    pub expires_at: Option<Timestamp>,
    pub scopes: Vec<String>,
}

/// A request for a code, which the user takes to the provider.
pub(super) struct Authorization {
    pub url: Url,
    pub state: CsrfToken,
    verifier: PkceCodeVerifier,
    redirect: RedirectUrl,
}

#[derive(Deserialize)]
struct Registration {
    client_id: ClientId,
    client_secret: Option<ClientSecret>,
}

impl Client {
    /// Registers a client if the settings name none. With no `redirect`, it is one that polls as a device.
    pub async fn new(
        Discovered { provider, resource, scopes }: Discovered,
        settings: &ClientSettings,
        redirect: Option<&Url>,
        timeout: Span,
    ) -> Result<Self> {
        let Registration { client_id, client_secret } = match &settings.id {
            Some(id) => Registration {
                client_id: ClientId::new(id.clone()),
                client_secret: settings.secret.clone().map(ClientSecret::new),
            },
            None => register(&provider, redirect, timeout).await?,
        };
        Ok(Self { provider, id: client_id, secret: client_secret, resource, scopes })
    }

    pub fn authorization(&self, redirect: &Url) -> Authorization {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let redirect = RedirectUrl::from_url(redirect.clone());
        let client = self.library().set_auth_uri(AuthUrl::from_url(self.provider.authorization_endpoint.clone()));
        let client = client.set_redirect_uri(redirect.clone());
        let mut request =
            client.authorize_url(CsrfToken::new_random).set_pkce_challenge(challenge).add_scopes(self.scopes());
        if let Some(resource) = &self.resource {
            request = request.add_extra_param("resource", resource);
        }
        // OpenID Connect grants a refresh token only with this.
        if self.scopes.iter().any(|scope| scope == "offline_access") {
            request = request.add_extra_param("prompt", "consent");
        }
        let (url, state) = request.url();
        Authorization { url, state, verifier, redirect }
    }

    pub async fn redeem(&self, authorization: Authorization, code: AuthorizationCode, timeout: Span) -> Result<Tokens> {
        let client = self.library().set_redirect_uri(authorization.redirect);
        let mut request = client.exchange_code(code).set_pkce_verifier(authorization.verifier);
        if let Some(resource) = &self.resource {
            request = request.add_extra_param("resource", resource);
        }
        let answer = request.request_async(&|request| post(&self.provider.token_endpoint, request, timeout)).await;
        self.tokens(answer.map_err(failure)?)
    }

    /// `show` gets the page to open and the code to enter there.
    pub async fn poll(&self, endpoint: &Url, show: impl Fn(&str, &str), timeout: Span) -> Result<Tokens> {
        let client = self.library().set_device_authorization_url(DeviceAuthorizationUrl::from_url(endpoint.clone()));
        let mut request = client.exchange_device_code().add_scopes(self.scopes());
        if let Some(resource) = &self.resource {
            request = request.add_extra_param("resource", resource);
        }
        let device: StandardDeviceAuthorizationResponse =
            request.request_async(&|request| post(endpoint, request, timeout)).await.map_err(failure)?;
        show(device.verification_uri(), device.user_code().secret());
        let mut request = client.exchange_device_access_token(&device);
        if let Some(resource) = &self.resource {
            request = request.add_extra_param("resource", resource);
        }
        let pause = |asked: Duration| tokio::time::sleep(asked.clamp(Duration::from_secs(1), MAX_LIFETIME));
        let send = |request| post(&self.provider.token_endpoint, request, timeout);
        self.tokens(request.request_async(&send, pause, None).await.map_err(failure)?)
    }

    /// Fails with `denied` only if the provider has ended the sign-in.
    pub async fn refresh(&self, token: &RefreshToken, timeout: Span) -> Result<Tokens> {
        let client = self.library();
        let mut request = client.exchange_refresh_token(token);
        if let Some(resource) = &self.resource {
            request = request.add_extra_param("resource", resource);
        }
        let answer = request.request_async(&|request| post(&self.provider.token_endpoint, request, timeout)).await;
        let tokens = self.tokens(answer.map_err(failure)?)?;
        Ok(Tokens { refresh: tokens.refresh.or_else(|| Some(token.clone())), ..tokens })
    }

    pub async fn revoke(&self, endpoint: &Url, tokens: &Tokens, timeout: Span) -> Result<()> {
        // The library refuses plain http even on loopback. Discovery has checked the endpoint, and `post` uses that.
        let mut nominal = endpoint.clone();
        let _ = nominal.set_scheme("https");
        let client = self.library().set_revocation_url(RevocationUrl::from_url(nominal));
        let revoke = async |token: StandardRevocableToken| {
            let request = client.revoke_token(token).map_err(Error::internal)?;
            request.request_async(&|request| post(endpoint, request, timeout)).await.map_err(failure)
        };
        let Some(refresh) = &tokens.refresh else { return revoke((&tokens.access).into()).await };
        revoke(refresh.into()).await?;
        // RFC 7009 lets a provider refuse this one, which then lasts until it expires.
        let _ = revoke((&tokens.access).into()).await;
        Ok(())
    }

    fn library(&self) -> BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet> {
        let methods = self.provider.token_endpoint_auth_methods_supported.as_ref();
        let takes_basic = methods.is_none_or(|all| all.iter().any(|one| one == "client_secret_basic"));
        let client = BasicClient::new(self.id.clone())
            .set_token_uri(TokenUrl::from_url(self.provider.token_endpoint.clone()))
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody });
        self.secret.iter().cloned().fold(client, |client, secret| client.set_client_secret(secret))
    }

    fn scopes(&self) -> impl Iterator<Item = Scope> {
        self.scopes.iter().cloned().map(Scope::new)
    }

    fn tokens(&self, answer: BasicTokenResponse) -> Result<Tokens> {
        if *answer.token_type() != BasicTokenType::Bearer {
            let hint = "Only bearer tokens are supported.";
            return Err(Code::UnsupportedFormat.error("the provider issued another kind of token", hint));
        }
        let now = Timestamp::from(SystemTime::now());
        let granted = answer.scopes().map(|scopes| scopes.iter().map(|scope| scope.to_string()).collect());
        Ok(Tokens {
            access: answer.access_token().clone(),
            refresh: answer.refresh_token().cloned(),
            expires_at: answer.expires_in().map(|lifetime| now + Span::from(lifetime.min(MAX_LIFETIME))),
            scopes: granted.unwrap_or_else(|| self.scopes.clone()),
        })
    }
}

/// RFC 7591.
async fn register(provider: &Provider, redirect: Option<&Url>, timeout: Span) -> Result<Registration> {
    let hint = "Register a client with the provider, and give its id: as oauth.clientId in the server's entry, \
        or as client_id of an issuer in the node's file.";
    let endpoint = provider.registration_endpoint.as_ref();
    let endpoint = endpoint.ok_or_else(|| Code::InvalidConfig.error("the provider registers no clients", hint))?;
    let request = json!({
        "client_name": "harnessctl",
        "application_type": "native",
        "token_endpoint_auth_method": "none",
        "grant_types": [if redirect.is_some() { "authorization_code" } else { DEVICE_GRANT }, "refresh_token"],
        "response_types": Vec::from_iter(redirect.map(|_| "code")),
        "redirect_uris": Vec::from_iter(redirect),
    });
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, JSON), (ACCEPT, JSON)]);
    let answer = call(Method::POST, endpoint, &headers, request.to_string().into(), timeout).await?;
    serde_json::from_slice(answer.body())
        .map_err(|_| Code::Denied.error(format!("the provider registered no client (HTTP {})", answer.status()), hint))
}

async fn post(endpoint: &Url, request: HttpRequest, timeout: Span) -> Result<HttpResponse> {
    let (head, body) = request.into_parts();
    call(Method::POST, endpoint, &head.headers, body.into(), timeout).await
}

/// Keeps only a standard error's name. The rest of an answer may hold a token.
fn failure<T: ErrorResponse>(error: RequestTokenError<Error, T>) -> Error {
    const REFUSALS: [&str; 5] =
        ["invalid_grant", "invalid_client", "unauthorized_client", "access_denied", "expired_token"];
    match error {
        RequestTokenError::Request(error) => error,
        RequestTokenError::ServerResponse(answer) => {
            let answer: Value = json!(answer);
            let name = error_name(answer["error"].as_str().unwrap_or_default());
            if REFUSALS.contains(&name.as_str()) {
                Code::Denied.error(format!("the provider refused: {name}"), "Sign in again.")
            } else {
                Code::Unreachable.error(format!("the provider failed: {name}"), "Check the scopes, or try again later.")
            }
        }
        RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
            Code::Unreachable.error("the provider's answer is not OAuth", "Check its address, or try again later.")
        }
    }
}

pub(super) fn error_name(said: &str) -> String {
    clip(said.split(|c: char| !c.is_ascii_lowercase() && c != '_').next().unwrap_or_default(), 40)
}
