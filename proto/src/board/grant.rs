//! Grants, which allow an agent to publish a release or promote a router. No role, lease or passing run does.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::Need;
use crate::policy::token::MadeWith;
use crate::{Recipient, Span, Timestamp, policy};

keywords! {
    Action as "GrantedAction", "action" {
        Publish = "publish",
        Promote = "promote",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub id: u64,
    pub action: Action,
    /// Both are `agent@node`.
    pub to: String,
    pub by: String,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AddGrant {
    pub action: Action,
    /// An agent with no node is one on the caller's.
    pub to: Recipient,
    pub ttl_ms: Span,
    /// The daemon fills this in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub token: Option<MadeWith>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RevokeGrant {
    pub id: u64,
}

needs! {
    RevokeGrant => Grant;
}

needs! {
    AddGrant: |call| Need::on(policy::Action::Grant, call.action);
}
