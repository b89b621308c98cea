//! Why a frame or a product action from Ruflo was refused. These reasons stand in an error where our own codes would.

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Code, Error};

exact_words! {
    /// Why something of Ruflo's was refused, spelt as its format spells it.
    #[derive(JsonSchema)]
    Reason, "reason" {
        MissingMetadata = "MISSING_METADATA",
        PeerUnknown = "PEER_UNKNOWN",
        PeerSuspended = "PEER_SUSPENDED",
        PeerEvicted = "PEER_EVICTED",
        InvalidPayload = "INVALID_PAYLOAD",
        InvalidSignature = "INVALID_SIGNATURE",
        LegacyTypeRejected = "LEGACY_SIGNATURE_TYPE_REJECTED",
        AuthorizationDenied = "AUTHORIZATION_DENIED",
        ProtocolUnsupported = "PEER_SIGNATURE_PROTOCOL_UNSUPPORTED",
        ProtocolUnsupportedForMessage = "PEER_SIGNATURE_PROTOCOL_UNSUPPORTED_FOR_MESSAGE",
        /// This and the next three are for checks that Ruflo doesn't make.
        TargetMismatch = "TARGET_MISMATCH",
        StaleFrame = "STALE",
        FutureFrame = "NOT_YET_VALID",
        ReplayedFrame = "REPLAY_DETECTED",

        InvalidManifest = "invalid-manifest",
        ManifestSignature = "invalid-signature",
        EndpointMismatch = "endpoint-mismatch",

        MalformedSignedEnvelope = "malformed_signed_envelope",
        InvalidEnvelope = "invalid_envelope",
        AudienceMismatch = "audience_mismatch",
        TenantMismatch = "tenant_mismatch",
        NotYetValid = "not_yet_valid",
        Stale = "stale",
        Expired = "expired",
        KeyNotFound = "key_not_found",
        SignatureInvalid = "signature_invalid",
        PolicyDenied = "policy_denied",
        CapabilityDenied = "capability_denied",
        ReplayDetected = "replay_detected",
        IdempotencyConflict = "idempotency_conflict",
        VerificationError = "verification_error",
        InvalidObservation = "invalid_observation",
    }
}

exact_words! {
    /// What is wrong with one field of a product action or an observation.
    #[derive(JsonSchema)]
    Fault, "fault" {
        Missing = "missing",
        UnknownField = "unknown_field",
        InvalidType = "invalid_type",
        InvalidFormat = "invalid_format",
        UnsupportedValue = "unsupported_value",
        InvalidAuthority = "invalid_authority",
        NamespaceRequired = "identity_namespace_required",
        TenantMismatch = "tenant_mismatch",
        PrivacyCeilingExceeded = "privacy_ceiling_exceeded",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Issue {
    /// Such as `$.subject.id`.
    pub path: String,
    pub code: Fault,
}

impl Reason {
    pub fn error(self, message: impl Into<String>, hint: impl Into<String>) -> Error {
        Code::Ruflo(self).error(message, hint)
    }

    pub fn of(error: &Error) -> Option<Self> {
        if let Code::Ruflo(reason) = error.code { Some(reason) } else { None }
    }
}

// A reason stands where one of our own codes would. `Code`'s derived functions handle the rest.
impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Ruflo(reason) => reason.serialize(serializer),
            own => Self::serialize(own, serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let word = String::deserialize(deserializer)?;
        word.parse().map(Self::Ruflo).or_else(|_| Self::deserialize(word.into_deserializer()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn reasons_and_our_own_codes_share_one_field() {
        for code in Reason::ALL.iter().copied().map(Code::Ruflo).chain([Code::GateFailed, Code::Replayed]) {
            assert!(json!(code).is_string());
            assert_eq!(from_value::<Code>(json!(code)).unwrap(), code);
        }
        assert_eq!(from_value::<Code>(json!("from-a-newer-release")).unwrap(), Code::Internal);
    }
}
