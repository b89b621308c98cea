//! RuView observations. Only four kinds of summary may leave a sensor, and never its raw data.

use harness_proto::refusal::{Fault, Reason};
use harness_proto::{Digest, Error, Result, Timestamp, canonical, exact_words};
use serde::Serialize;

use super::fields::{self, Fields};
use super::{Action, Envelope, Privacy, Tenant, TenantNamespace};
use crate::json::{Json, utf16_len};

const VERSION: &str = "ruview.semantic-observation.v1";
const VITAL_STATES: [&str; 4] = ["normal", "attention", "critical", "unknown"];

exact_words! {
    ObservationType, "observation type" {
        Occupancy = "occupancy.state",
        Presence = "presence.state",
        Motion = "motion.state",
        Vital = "vital.summary",
    }
}

/// An observation of a registered kind, without the observed data.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Observation {
    pub observation_type: ObservationType,
    pub space_ref: Tenant,
    pub privacy_class: Privacy,
    pub expires_at: Timestamp,
    pub canonical_digest: Digest,
}

impl Observation {
    pub fn parse(text: &str) -> Result<Self> {
        let value = Json::parse(text).map_err(refuse)?.to_value();
        let canonical_digest = Digest::of(canonical::to_string(&value).map_err(refuse)?);
        fields::read(&value, Reason::InvalidObservation, |fields| {
            fields.constant("schemaVersion", 64, VERSION);
            let space = fields.tenant("spaceRef");
            let in_ruview = space.as_ref().is_none_or(|space| space.namespace == TenantNamespace::RuViewSpace);
            fields.check("spaceRef.namespace", in_ruview, Fault::NamespaceRequired);
            let kind: Option<ObservationType> = fields.word("observationType", 128, Fault::UnsupportedValue);
            let privacy = fields.word("privacyClass", 2, Fault::PrivacyCeilingExceeded);
            if let Some(kind) = kind {
                let fits = privacy.is_none_or(|class| class == kind.privacy());
                fields.check("privacyClass", fits, Fault::PrivacyCeilingExceeded);
                fields.object("value", |fields| kind.read_value(fields));
            } else {
                fields.value("value");
            }
            fields.number("confidence", 1.0);
            fields.optional("uncertainty", |fields, key| fields.number(key, 1.0));
            fields.flag("abstained");
            fields.digest("modelDigest");
            fields.optional("calibrationDigest", Fields::digest);
            fields.optional("hardwareRef", Fields::token);
            fields.counter("sequence");
            let observed_at = fields.time("observedAt");
            let expires_at = fields.time("expiresAt")?;
            fields.check("expiresAt", observed_at < Some(expires_at), Fault::UnsupportedValue);
            Some(Self {
                observation_type: kind?,
                space_ref: space?,
                privacy_class: privacy?,
                expires_at,
                canonical_digest,
            })
        })
    }

    /// An observation has no signature, so it counts only as what a signed envelope publishes.
    pub fn published_by(self, envelope: &Envelope, now: Timestamp) -> Result<Self> {
        let other_space =
            envelope.tenant.namespace == TenantNamespace::RuViewSpace && envelope.tenant != self.space_ref;
        let faults = [
            (envelope.action != Action::RuViewSemanticPublish, "only ruview.semantic.publish carries one"),
            (
                envelope.content_digest.or(envelope.request_digest) != Some(self.canonical_digest),
                "the envelope's contentDigest, or else its requestDigest, is not the digest of it",
            ),
            (envelope.privacy != self.privacy_class, "its privacy class is not the envelope's"),
            (other_space, "it is of another RuView space than the envelope's"),
            (self.expires_at <= now, "it has expired"),
        ];
        faults.into_iter().find(|(applies, _)| *applies).map_or(Ok(self), |(_, fault)| Err(refuse(fault)))
    }
}

impl ObservationType {
    fn privacy(self) -> Privacy {
        if self == Self::Vital { Privacy::P3 } else { Privacy::P2 }
    }

    fn read_value(self, fields: &mut Fields) -> Option<bool> {
        match self {
            Self::Occupancy => {
                fields.optional("zone", |fields, key| words(fields, key, 64));
                fields.optional("peopleEstimate", |fields, key| fields.number(key, 10_000.0));
                fields.flag("occupied")
            }
            Self::Presence => {
                fields.optional("zone", |fields, key| words(fields, key, 64));
                fields.flag("present")
            }
            Self::Motion => {
                fields.optional("intensity", |fields, key| fields.number(key, 1.0));
                fields.flag("active")
            }
            Self::Vital => {
                let state = words(fields, "state", 256);
                fields.check("state", state.is_none_or(|state| VITAL_STATES.contains(&state)), Fault::UnsupportedValue);
                fields.optional(
                    "label",
                    |fields, key| if fields.value(key)?.is_null() { None } else { words(fields, key, 128) },
                );
                fields.flag("anomaly")
            }
        }
    }
}

/// A short string that is not encoded data.
fn words<'a>(fields: &mut Fields<'a>, key: &'static str, max: usize) -> Option<&'a str> {
    let text = fields.value(key)?.as_str();
    if text.is_some_and(looks_encoded) {
        return fields.expect(key, None, Fault::PrivacyCeilingExceeded);
    }
    fields.expect(key, text.filter(|text| utf16_len(text) <= max), Fault::InvalidType)
}

fn looks_encoded(text: &str) -> bool {
    let made_of = |text: &str, extra: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || extra.contains(c));
    let lower = text.to_ascii_lowercase();
    let unpadded = text.trim_end_matches('=');
    let is_data_url =
        lower.split_once(',').is_some_and(|(head, _)| head.starts_with("data:") && head.ends_with(";base64"));
    let is_padded = text.len().is_multiple_of(4) && text.len() - unpadded.len() <= 2;
    is_data_url
        || (unpadded.len() >= 28 && is_padded && made_of(unpadded, "+/"))
        || (text.len() >= 32 && made_of(text, "_-"))
}

fn refuse(fault: impl std::fmt::Display) -> Error {
    Reason::InvalidObservation.error(format!("the observation is refused: {fault}"), "Have its sender correct it.")
}
