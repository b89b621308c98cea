//! Signing in by OAuth with PKCE, to a remote server or to an issuer. No token leaves this crate.

mod account;
mod callback;
mod client;
mod provider;
mod vault;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::SystemTime;

pub use account::Account;
pub(crate) use account::ClientSettings;
use callback::{Expected, Listener};
use client::{Client, Tokens};
use harness_config::issuers::Issuer;
use harness_proto::{Code, Error, Name, Result, Span, Timestamp, exact_words};
use oauth2::AccessToken;
use provider::Discovered;
use serde::Serialize;
use vault::{Session, Vault};

use crate::facts::Fact;
use crate::http::Url;

/// How long a person has to sign in.
const PATIENCE: Span = Span::seconds(600);
/// A token with less than this to live is renewed before it is used.
const RENEWAL_MARGIN: Span = Span::seconds(30);

pub struct Logins {
    vault: Vault,
    issuers: BTreeMap<Name, Issuer>,
}

/// How the provider's answer gets here.
#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Loopback,
    Paste,
    Device,
}

/// The person who signs in.
pub trait User {
    /// Has them open a page, and enter a code there if there is one.
    fn visit(&self, page: &str, code: Option<&str>);

    fn pasted_line(&self) -> impl Future<Output = Result<String>>;
}

exact_words! {
    /// Whether the provider offers something.
    Support, "support" { Available = "available", Unavailable = "unavailable" }
}

exact_words! {
    /// What became of the tokens at the provider.
    Revocation, "revocation" { Revoked = "revoked", Unavailable = "unavailable", Failed = "failed" }
}

/// A sign-in, without its secrets.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SignIn {
    pub name: String,
    /// Unknown while its token has expired and may yet be renewed.
    pub authorized: Fact,
    #[serde(flatten)]
    pub grant: Option<Grant>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub issuer: String,
    pub scopes: Vec<String>,
    pub expires_at: Option<Timestamp>,
    pub refresh: Support,
    pub device_polling: Support,
    pub revocation: Support,
}

#[derive(Serialize)]
pub struct SignOut {
    pub name: String,
    pub authorized: Fact,
    /// Null if there was no sign-in.
    pub revocation: Option<Revocation>,
    pub error: Option<Error>,
}

impl Logins {
    pub fn new(home: &Path, issuers: BTreeMap<Name, Issuer>) -> Self {
        Self { vault: Vault::in_home(home), issuers }
    }

    pub fn issuer(&self, name: &str) -> Option<Result<Account>> {
        let (_, issuer) = self.issuers.iter().find(|(known, _)| known.as_str() == name)?;
        Some(Account::of_issuer(name, issuer))
    }

    /// The account of a server: an issuer's if the node's file names one for its URL.
    pub(crate) fn of_server(&self, name: &str, url: Url, client: ClientSettings) -> Account {
        let own = Account::of_server(name, url, client);
        let named = self.issuer_accounts().find(|issuer| issuer.key() == own.key());
        named.map_or(own, |issuer| Account { name: name.into(), ..issuer })
    }

    pub fn issuer_views(&self, now: Timestamp) -> Vec<SignIn> {
        let view = |(name, issuer): (&Name, &Issuer)| match Account::of_issuer(name.as_str(), issuer) {
            Ok(account) => self.view(&account, now),
            Err(_) => SignIn { name: name.to_string(), authorized: Fact::No, grant: None },
        };
        self.issuers.iter().map(view).collect()
    }

    pub fn view(&self, account: &Account, now: Timestamp) -> SignIn {
        let name = account.name.clone();
        let Some(Session { client, tokens, .. }) = self.vault.read(account.key()) else {
            return SignIn { name, authorized: Fact::No, grant: None };
        };
        let support = |is_offered| if is_offered { Support::Available } else { Support::Unavailable };
        let is_live = tokens.lasts_past(now);
        let authorized = if !is_live && tokens.refresh.is_some() { Fact::Unknown } else { is_live.into() };
        let grant = Grant {
            issuer: client.provider.issuer.into(),
            scopes: tokens.scopes,
            expires_at: tokens.expires_at,
            refresh: support(tokens.refresh.is_some()),
            device_polling: support(client.provider.device_authorization_endpoint.is_some()),
            revocation: support(client.provider.revocation_endpoint.is_some()),
        };
        SignIn { name, authorized, grant: Some(grant) }
    }

    /// `timeout` bounds each request. An earlier sign-in stays until this one has succeeded.
    pub async fn sign_in(&self, account: &Account, flow: Flow, user: &impl User, timeout: Span) -> Result<()> {
        let found = provider::discover(account, timeout).await?;
        let granted = async {
            match flow {
                Flow::Device => by_device(found, &account.client, user, timeout).await,
                Flow::Loopback | Flow::Paste => by_code(found, &account.client, flow, user, timeout).await,
            }
        };
        let (client, tokens) = tokio::time::timeout(PATIENCE.duration(), granted).await.map_err(|_| {
            let hint = "Try again. If the browser is on another machine, add --paste.";
            Code::WaitTimeout.error(format!("the sign-in was not finished within {PATIENCE}"), hint)
        })??;
        self.vault.lock(account.key(), timeout).await?.write(&Session { name: account.name.clone(), client, tokens })
    }

    /// Deletes the tokens whatever the provider says. With no account, as when its entry has gone, it goes by the name.
    pub async fn sign_out(&self, name: &str, account: Result<Account>, timeout: Span) -> Result<SignOut> {
        let key = account.map(|account| account.key()).or_else(|error| self.vault.key_named(name).ok_or(error))?;
        let locked = self.vault.lock(key, timeout).await?;
        let session = locked.read();
        locked.remove()?;
        let mut ended = SignOut { name: name.into(), authorized: Fact::No, revocation: None, error: None };
        if let Some(Session { client, tokens, .. }) = session {
            ended.revocation = Some(Revocation::Unavailable);
            if let Some(endpoint) = &client.provider.revocation_endpoint {
                ended.error = client.revoke(endpoint, &tokens, timeout).await.err();
                ended.revocation = Some(if ended.error.is_some() { Revocation::Failed } else { Revocation::Revoked });
            }
        }
        Ok(ended)
    }

    /// Renews the issuers' tokens that have expired, and returns the failures.
    pub async fn renew_issuers(&self, timeout: Span) -> Vec<Error> {
        let mut failures = Vec::new();
        for account in self.issuer_accounts() {
            let renewed = self.token(&account, None, timeout).await;
            failures.extend(renewed.err().map(|error| error.context(&account.name)));
        }
        failures
    }

    /// The account's token, renewed if it has expired or is the one that was `refused`. `None` without a sign-in.
    pub(crate) async fn token(
        &self,
        account: &Account,
        refused: Option<&AccessToken>,
        timeout: Span,
    ) -> Result<Option<AccessToken>> {
        if self.vault.read(account.key()).is_none() {
            return Ok(None);
        }
        let locked = self.vault.lock(account.key(), timeout).await?;
        let Some(mut session) = locked.read() else { return Ok(None) };
        let is_refused = refused.is_some_and(|token| token.secret() == session.tokens.access.secret());
        let is_due = is_refused || !session.tokens.lasts_past(Timestamp::from(SystemTime::now()) + RENEWAL_MARGIN);
        if let Some(refresh) = session.tokens.refresh.as_ref().filter(|_| is_due) {
            session.tokens = match session.client.refresh(refresh, timeout).await {
                Ok(tokens) => tokens,
                Err(error) if error.code == Code::Denied => return locked.remove().map(|()| None),
                Err(error) => return Err(error.context("its sign-in could not be renewed")),
            };
            locked.write(&session)?;
        }
        Ok(Some(session.tokens.access))
    }

    fn issuer_accounts(&self) -> impl Iterator<Item = Account> {
        self.issuers.iter().filter_map(|(name, issuer)| Account::of_issuer(name.as_str(), issuer).ok())
    }
}

impl Tokens {
    fn lasts_past(&self, time: Timestamp) -> bool {
        self.expires_at.is_none_or(|end| time < end)
    }
}

async fn by_code(
    found: Discovered,
    settings: &ClientSettings,
    flow: Flow,
    user: &impl User,
    timeout: Span,
) -> Result<(Client, Tokens)> {
    let listener = Listener::bind(settings.redirect_uri.as_deref()).await?;
    let client = Client::new(found, settings, Some(&listener.url), timeout).await?;
    let authorization = client.authorization(&listener.url);
    user.visit(authorization.url.as_str(), None);
    let expected = Expected { state: &authorization.state, provider: &client.provider };
    let code = tokio::select! {
        code = listener.code(expected) => code?,
        line = async { user.pasted_line().await }, if flow == Flow::Paste => expected.pasted(&line?)?,
    };
    let tokens = client.redeem(authorization, code, timeout).await?;
    Ok((client, tokens))
}

async fn by_device(
    found: Discovered,
    settings: &ClientSettings,
    user: &impl User,
    timeout: Span,
) -> Result<(Client, Tokens)> {
    let endpoint = found.provider.device_authorization_endpoint.clone().ok_or_else(|| {
        Code::UnsupportedFormat.error("device polling is unavailable at this provider", "Use --paste instead.")
    })?;
    let client = Client::new(found, settings, None, timeout).await?;
    let tokens = client.poll(&endpoint, |page, code| user.visit(page, Some(code)), timeout).await?;
    Ok((client, tokens))
}
