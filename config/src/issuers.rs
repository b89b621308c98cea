//! The `[issuers.NAME]` sections.

use schemars::JsonSchema;
use serde::Deserialize;

/// An OAuth provider that `brain login NAME` signs in to.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    /// The issuer's identifier: an `https` address, or `http` on loopback.
    pub url: String,
    /// The public client that the provider knows harnessctl as. Default: one is registered at each sign-in.
    pub client_id: Option<String>,
    /// The scopes to ask for. Default: `openid` and `offline_access`, if the provider has them.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The URL of the MCP server that the token is for. Default: none, so the token is sent to no server.
    pub resource: Option<String>,
    /// Where the browser returns to, on loopback. With no port, any free one is used.
    /// Default: `http://127.0.0.1/callback`.
    pub redirect_uri: Option<String>,
    /// With `token_endpoint`, for a provider that publishes no metadata. Default: from its metadata.
    pub authorization_endpoint: Option<String>,
    /// With `authorization_endpoint`. Default: from the provider's metadata.
    pub token_endpoint: Option<String>,
}
