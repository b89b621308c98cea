//! The `[ruflo]` section. With none, the node speaks to no Ruflo node and takes no product action.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use harness_ruflo::product::{Action, Authority, Capability, IssuerKey, Tenant};
use harness_ruflo::{Claim, Endpoint, Mode, PeerId};
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ruflo {
    /// Turns the bridge on.
    pub listen: Option<SocketAddr>,
    pub endpoint: Option<Endpoint>,
    pub node_id: Option<PeerId>,
    pub signature_mode: Mode,
    pub authorization: Authorization,
    pub claims: BTreeSet<Claim>,
    pub product: Option<Product>,
}

/// What becomes of a message whose type its sender's trust or the node's claims don't cover.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Authorization {
    Enforce,
    /// It is logged, and let in.
    Observe,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Product {
    pub audience: Authority,
    pub tenant: Tenant,
    pub keys: Vec<IssuerKey>,
    /// What each issuer may ask for.
    #[serde(default)]
    pub allow: BTreeMap<Authority, BTreeSet<Action>>,
    #[serde(default)]
    pub capabilities: Vec<Capability>,
}

impl Default for Ruflo {
    fn default() -> Self {
        Self {
            listen: None,
            endpoint: None,
            node_id: None,
            signature_mode: Mode::PreferJcs,
            authorization: Authorization::Enforce,
            claims: [Claim::Connect, Claim::Read, Claim::Write].into(),
            product: None,
        }
    }
}
