//! Product actions: signed requests, from a closed list, between Ruflo's sister products.
//!
//! [`Verifier::verify`] needs no state. [`Verified::authorize`] follows, and then the caller reserves the replay key.

mod envelope;
mod fields;
mod observation;
mod vocabulary;

use std::collections::{BTreeMap, BTreeSet};

use data_encoding::BASE64URL_NOPAD;
pub use envelope::Envelope;
use harness_proto::refusal::Reason;
use harness_proto::{Digest, Error, Result, Timestamp, canonical, without_bom};
pub use observation::{Observation, ObservationType};
use serde::Deserialize;
use serde_json::value::RawValue;
pub use vocabulary::{Action, Authority, Identity, IdentityNamespace, Named, Privacy, Tenant, TenantNamespace};

use crate::json::Json;
use crate::{MAX_AGE, MAX_AHEAD, MAX_DOCUMENT_BYTES, PublicKey};

const ALGORITHM: &str = "Ed25519";

pub struct Verifier<'a> {
    pub audience: Authority,
    pub tenant: &'a Tenant,
    pub keys: &'a [IssuerKey],
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IssuerKey {
    pub issuer: Authority,
    pub key_id: String,
    pub public_key: PublicKey,
}

/// What a `capabilityId` allows. An id is no secret, so it is bound to its issuer.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Capability {
    pub id: String,
    pub issuer: Authority,
    pub actions: BTreeSet<Action>,
    pub subject: Option<Identity>,
    /// Whole references, or prefixes that end in `*`. They are compared as text.
    pub resources: Option<Vec<String>>,
    pub expires_at: Option<Timestamp>,
}

/// An action that is well formed, addressed to us, fresh, and signed by a trusted key.
#[non_exhaustive]
pub struct Verified {
    pub envelope: Envelope,
    pub digest: Digest,
}

/// A verified action that the policy allows. It has not yet been checked for a replay.
#[non_exhaustive]
pub struct Authorized {
    pub replay_key: String,
    pub digest: Digest,
}

impl Verifier<'_> {
    pub fn verify(&self, wire: &str, now: Timestamp) -> Result<Verified> {
        let wrapper = Json::parse(wire).map_err(|fault| unreadable(wire, fault))?.to_value();
        let (value, key_id, signature) = fields::read(&wrapper, Reason::MalformedSignedEnvelope, |fields| {
            fields.constant("algorithm", 16, ALGORITHM);
            let key_id = fields.token("keyId");
            let signature: Option<[u8; 64]> =
                fields.text("signature", 128, |text| BASE64URL_NOPAD.decode(text.as_bytes()).ok()?.try_into().ok());
            Some((fields.value("envelope")?, key_id?, signature?))
        })?;
        let envelope = Envelope::read(value)?;
        self.check_address(&envelope)?;
        check_time(&envelope, now)?;

        let issuer = envelope.issuer;
        let key = self.keys.iter().find(|key| key.issuer == issuer && key.key_id == key_id).ok_or_else(|| {
            Reason::KeyNotFound
                .error(format!("no key {key_id} of {issuer} is trusted"), "Add the key, if you trust it.")
        })?;
        let signed = canonical::to_string(value)?;
        if !key.public_key.signed(&signed, &signature) {
            let hint = "The envelope was changed after signing, or another key signed it.";
            return Err(Reason::SignatureInvalid.error(format!("the signature of {issuer} does not verify"), hint));
        }
        Ok(Verified { envelope, digest: Digest::of(signed) })
    }

    fn check_address(&self, Envelope { audience, tenant, .. }: &Envelope) -> Result<()> {
        let hint = "Send it to the service that it names.";
        if *audience != self.audience {
            return Err(Reason::AudienceMismatch.error(format!("it is for {audience}, not {}", self.audience), hint));
        }
        if tenant != self.tenant {
            return Err(
                Reason::TenantMismatch.error(format!("it is for the tenant {tenant}, not {}", self.tenant), hint)
            );
        }
        Ok(())
    }
}

impl Verified {
    /// `policy` says whether the action is allowed. If it can't tell, the action is refused.
    pub fn authorize(
        &self,
        policy: impl FnOnce(&Envelope) -> Result<bool>,
        capabilities: &[Capability],
        now: Timestamp,
    ) -> Result<Authorized> {
        let envelope = &self.envelope;
        let Envelope { issuer, action, .. } = &self.envelope;
        let failed = |cause: Error| Reason::VerificationError.error(format!("the policy failed: {cause}"), &cause.hint);
        if !policy(envelope).map_err(failed)? {
            let message = format!("this node's policy doesn't let {issuer} ask for {action}");
            return Err(Reason::PolicyDenied.error(message, "Allow it under [ruflo.product.allow], if it should."));
        }
        // An action that needs a capability can't have come this far without naming one.
        if let Some(id) = &envelope.capability_id
            && !capabilities.iter().any(|capability| capability.id == *id && capability.covers(envelope, now))
        {
            let message = format!("no capability {id} is in force for this issuer, action, subject and resources");
            return Err(Reason::CapabilityDenied.error(message, "Check [[ruflo.product.capabilities]]."));
        }
        Ok(Authorized { replay_key: envelope.replay_key(), digest: self.digest })
    }
}

impl Authorized {
    /// The refusal, when the replay key is already reserved for the envelope with the digest `first`.
    pub fn repeats(&self, first: Digest) -> Error {
        if first == self.digest {
            return Reason::ReplayDetected.error("this envelope was already accepted", "Don't act on it again.");
        }
        let message = format!("its idempotency key or event id was already used for the envelope {first}");
        Reason::IdempotencyConflict.error(message, "Use a new key for a new action.")
    }
}

impl Capability {
    fn covers(&self, envelope: &Envelope, now: Timestamp) -> bool {
        let listed = |patterns: &[String], resource: &String| {
            patterns.iter().any(|p| p.strip_suffix('*').map_or(p == resource, |prefix| resource.starts_with(prefix)))
        };
        self.issuer == envelope.issuer
            && self.actions.contains(&envelope.action)
            && self.subject.as_ref().is_none_or(|subject| *subject == envelope.subject)
            && self
                .resources
                .as_ref()
                .is_none_or(|ours| envelope.resources.iter().all(|resource| listed(ours, resource)))
            && self.expires_at.is_none_or(|end| now < end)
    }
}

fn check_time(&Envelope { occurred_at, expires_at, .. }: &Envelope, now: Timestamp) -> Result<()> {
    let end = expires_at.unwrap_or(occurred_at + MAX_AGE);
    let (reason, message) = if occurred_at > now + MAX_AHEAD {
        (Reason::NotYetValid, format!("it is dated {occurred_at}, ahead of {now}"))
    } else if now.since(occurred_at) > MAX_AGE {
        (Reason::Stale, format!("it is dated {occurred_at}, over {MAX_AGE} before {now}"))
    } else if end <= now {
        (Reason::Expired, format!("it expired at {end}"))
    } else {
        return Ok(());
    };
    Err(reason.error(message, "Compare the clocks, and have its issuer sign a new one."))
}

/// A lone surrogate or a repeated key inside the envelope is the envelope's fault, not the wrapper's.
fn unreadable(wire: &str, fault: String) -> Error {
    let parts: Option<BTreeMap<String, &RawValue>> =
        (wire.len() <= MAX_DOCUMENT_BYTES).then(|| serde_json::from_str(without_bom(wire)).ok()).flatten();
    let inside = parts.is_some_and(|parts| parts.get("envelope").is_some_and(|raw| Json::parse(raw.get()).is_err()));
    let reason = if inside { Reason::InvalidEnvelope } else { Reason::MalformedSignedEnvelope };
    reason.error(fault, "Give the JSON that its issuer signed.")
}
