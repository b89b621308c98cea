//! What a sign-in is for: a remote server, or an issuer that the node's file names.

use harness_config::issuers::Issuer;
use harness_proto::{Code, Digest, Result};

use crate::http::{Url, is_loopback, parse_url};

pub struct Account {
    pub(super) name: String,
    pub(super) target: Target,
    pub(super) client: ClientSettings,
}

pub(super) enum Target {
    /// The server says who issues its tokens.
    Server(Url),
    Issuer {
        url: Url,
        resource: Option<Url>,
        endpoints: Option<Box<[Url; 2]>>,
    },
}

/// What a user has arranged with the provider. It has no `Debug`, because of the secret.
#[derive(Default)]
pub(crate) struct ClientSettings {
    pub id: Option<String>,
    pub secret: Option<String>,
    pub scopes: Vec<String>,
    pub redirect_uri: Option<String>,
}

impl Account {
    pub(crate) fn of_server(name: &str, url: Url, client: ClientSettings) -> Self {
        Self { name: name.into(), target: Target::Server(url), client }
    }

    pub(super) fn of_issuer(name: &str, issuer: &Issuer) -> Result<Self> {
        let address = |text: &str, key: &str| {
            let what = format!("issuers.{name}.{key}");
            let url = parse_url(text, &what)?;
            require_private(&url, &what).map(|()| url)
        };
        let endpoints = match (&issuer.authorization_endpoint, &issuer.token_endpoint) {
            (Some(authorization), Some(token)) => {
                Some(Box::new([address(authorization, "authorization_endpoint")?, address(token, "token_endpoint")?]))
            }
            (None, None) => None,
            _ => {
                let hint = "Give both authorization_endpoint and token_endpoint, or neither.";
                return Err(Code::InvalidConfig.error(format!("issuers.{name} has only one of its endpoints"), hint));
            }
        };
        let resource = issuer.resource.as_deref().map(|text| address(text, "resource")).transpose()?;
        let client = ClientSettings {
            id: issuer.client_id.clone(),
            secret: None,
            scopes: issuer.scopes.clone(),
            redirect_uri: issuer.redirect_uri.clone(),
        };
        let target = Target::Issuer { url: address(&issuer.url, "url")?, resource, endpoints };
        Ok(Self { name: name.into(), target, client })
    }

    /// Where its tokens are kept. A server's are kept by its whole URL, so no other server can be given them.
    pub(super) fn key(&self) -> Digest {
        match &self.target {
            Target::Server(url) | Target::Issuer { resource: Some(url), .. } => Digest::of(url.as_str()),
            Target::Issuer { url, .. } => Digest::of(format!("issuer {} {url}", self.name)),
        }
    }
}

/// Refuses an address at which a code or a token could be overheard.
pub(super) fn require_private(url: &Url, what: &str) -> Result<()> {
    if url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url)) {
        return Ok(());
    }
    Err(Code::InvalidConfig.error(format!("{what} is not https"), "A sign-in needs https, except on loopback."))
}
