//! The `[ruflo]` section. With none, the node speaks to no Ruflo node and takes no product action.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use harness_ruflo::product::{Action, Authority, Capability, IssuerKey, Tenant};
use harness_ruflo::{Claim, Endpoint, Mode, PeerId};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Ruflo {
    /// The TCP address. Setting it turns the bridge on.
    pub listen: Option<SocketAddr>,
    /// What our manifest tells peers to dial. Needed when listening on all interfaces. Default: `ws://` and `listen`.
    #[schemars(with = "Option<String>")]
    pub endpoint: Option<Endpoint>,
    /// Our `nodeId`, which every frame must be addressed to. Default: the node's name.
    #[schemars(with = "Option<String>")]
    pub node_id: Option<PeerId>,
    /// `require-jcs` refuses legacy frames both ways. `legacy` never signs with JCS. Default: `prefer-jcs`.
    #[schemars(with = "String")]
    pub signature_mode: Mode,
    /// `observe` lets in every known type, whatever a peer's trust and claims. Default: `enforce`.
    pub authorization: Authorization,
    /// What any peer may do. Default: `federation:connect`, `federation:read` and `federation:write`.
    #[schemars(with = "Vec<String>")]
    pub claims: BTreeSet<Claim>,
    /// Whose product actions to accept: `audience`, `tenant`, `keys`, `allow` and `capabilities`. Default: nobody's.
    #[schemars(with = "Option<BTreeMap<String, serde_json::Value>>")]
    pub product: Option<Product>,
}

/// What becomes of a message whose type its sender's trust or the node's claims don't cover.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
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
