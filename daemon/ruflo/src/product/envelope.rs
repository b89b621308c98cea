//! The form of an action envelope.

use std::fmt::Display;

use harness_proto::refusal::{Fault, Reason};
use harness_proto::{Digest, Result, Timestamp};
use serde_json::Value;

use super::fields::{self, Fields, is_token};
use super::{Action, Authority, Identity, Named, Privacy, Tenant};
use crate::json::utf16_len;

const VERSION: &str = "cognitum.action.v1";
const MAX_RESOURCES: usize = 32;

/// The fields that decisions rest on. The others are checked, and covered by the digest.
#[non_exhaustive]
pub struct Envelope {
    pub event_id: String,
    pub issuer: Authority,
    pub audience: Authority,
    pub subject: Identity,
    pub tenant: Tenant,
    pub action: Action,
    pub resources: Vec<String>,
    pub request_digest: Option<Digest>,
    pub content_digest: Option<Digest>,
    pub idempotency_key: Option<String>,
    pub capability_id: Option<String>,
    pub occurred_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub privacy: Privacy,
}

impl Envelope {
    pub(super) fn read(value: &Value) -> Result<Self> {
        fields::read(value, Reason::InvalidEnvelope, |fields| {
            fields.constant("schemaVersion", 64, VERSION);
            let event_id = fields.token("eventId");
            let [issuer, audience] = ["issuer", "audience"].map(|key| fields.word(key, 64, Fault::InvalidAuthority));
            let subject = fields.identity("subject");
            let tenant = fields.tenant("tenantRef");
            let action: Option<Action> = fields.word("action", 128, Fault::UnsupportedValue);
            let resources = resources(fields);
            let [request_digest, content_digest] =
                ["requestDigest", "contentDigest"].map(|key| fields.optional(key, Fields::digest));
            let [idempotency_key, capability_id, ..] =
                ["idempotencyKey", "capabilityId", "causationId", "validationReceiptId"]
                    .map(|key| fields.optional(key, Fields::token));
            fields.token("correlationId");
            fields.token("policyReceiptId");
            fields.optional("actor", Fields::identity);
            fields.optional("sequence", Fields::counter);

            let occurred_at = fields.time("occurredAt");
            let expires_at = fields.optional("expiresAt", Fields::time);
            fields.check("expiresAt", expires_at.is_none() || occurred_at < expires_at, Fault::UnsupportedValue);
            let privacy = fields.word("privacyClass", 2, Fault::UnsupportedValue);
            if action == Some(Action::RuViewSemanticPublish) {
                let semantic = privacy.is_none_or(|class| class >= Privacy::P2);
                fields.check("privacyClass", semantic, Fault::PrivacyCeilingExceeded);
            }
            for key in action.into_iter().flat_map(Action::obligations) {
                fields.value(key);
            }
            fields.object("authoritativeSource", |fields| source(fields, action, tenant.as_ref()));
            Some(Self {
                event_id: event_id?,
                issuer: issuer?,
                audience: audience?,
                subject: subject?,
                tenant: tenant?,
                action: action?,
                resources: resources?,
                request_digest,
                content_digest,
                idempotency_key,
                capability_id,
                occurred_at: occurred_at?,
                expires_at,
                privacy: privacy?,
            })
        })
    }

    /// What two envelopes share if they ask for the same thing to be done once.
    pub fn replay_key(&self) -> String {
        fn sized(part: impl Display) -> String {
            let part = part.to_string();
            format!("{}:{part}", utf16_len(&part))
        }
        fn pair(Named { namespace, id }: &Named<impl Display>) -> String {
            sized(sized(namespace) + &sized(id))
        }
        let once = self.idempotency_key.as_ref().unwrap_or(&self.event_id);
        [sized(self.issuer), pair(&self.tenant), pair(&self.subject), sized(self.action), sized(once)].concat()
    }
}

fn resources(fields: &mut Fields) -> Option<Vec<String>> {
    let listed = fields.value("resourceRefs")?.as_array().filter(|listed| (1..=MAX_RESOURCES).contains(&listed.len()));
    let mut resources = Vec::new();
    for (index, resource) in fields.expect("resourceRefs", listed, Fault::InvalidType)?.iter().enumerate() {
        let key = format!("resourceRefs[{index}]");
        let token = resource.as_str().filter(|text| text.len() <= 512 && is_token(text)).map(String::from);
        if let Some(token) = fields.expect(&key, token, Fault::InvalidFormat) {
            fields.check(&key, !resources.contains(&token), Fault::UnsupportedValue);
            resources.push(token);
        }
    }
    Some(resources)
}

/// The record that the action rests on must be its owner's, and the same tenant's.
fn source(fields: &mut Fields, action: Option<Action>, tenant: Option<&Tenant>) -> Option<()> {
    let is_name = |text: &str| {
        text.len() <= 64
            && text.starts_with(|c: char| c.is_ascii_lowercase())
            && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'))
    };
    let authority: Option<Authority> = fields.word("authority", 64, Fault::InvalidAuthority);
    let own_tenant = fields.tenant("tenantRef");
    let kind = fields.text("sourceType", 128, |text| text.split_once('/').filter(|(a, b)| is_name(a) && is_name(b)));
    fields.text("sourceId", 512, Some);
    fields.text("sourceVersion", 128, |text| is_token(text).then_some(()));
    fields.digest("sourceDigest");

    let authority = authority?;
    fields.check("sourceType", kind.is_none_or(|(owner, _)| owner == authority.as_str()), Fault::InvalidAuthority);
    fields.check(
        "authority",
        action.is_none_or(|action| action.owners().contains(&authority)),
        Fault::InvalidAuthority,
    );
    fields.check("tenantRef", own_tenant.as_ref()? == tenant?, Fault::TenantMismatch);
    Some(())
}
