//! Federation frames: [`Frame`] is parsed, [`Verified`] is signed, and [`Message`] is for us and fresh.

use harness_proto::refusal::Reason;
use harness_proto::wire::ruflo::{MessageType, Signing};
use harness_proto::{Error, Result, Timestamp, canonical};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::json::Json;
use crate::policy::legacy_carries;
use crate::{MAX_AGE, MAX_AHEAD, Mode, PeerId, PrivateKey, PublicKey};

/// A frame's only fields. Legacy signing keeps these keys, at every depth, and no others.
const FIELDS: [&str; 4] = ["id", "metadata", "payload", "type"];
const MAX_ID_BYTES: usize = 256;

pub struct Frame {
    source: PeerId,
    value: Value,
}

pub struct Verified {
    target: PeerId,
    message: Message,
}

#[non_exhaustive]
pub struct Message {
    pub id: String,
    pub kind: MessageType,
    pub source: PeerId,
    pub signing: Signing,
    /// Legacy signing doesn't cover this time, so it can't be trusted there.
    pub sent_at: Timestamp,
    /// `None` under legacy signing, which doesn't cover it.
    pub body: Option<Value>,
}

/// A frame to be sent.
pub struct Draft<'a> {
    /// Unique to this message, so it is the nonce too.
    pub id: &'a str,
    pub kind: MessageType,
    pub source: &'a PeerId,
    pub target: &'a PeerId,
    pub body: Value,
    pub at: Timestamp,
}

#[derive(Deserialize)]
struct Outer {
    id: String,
    r#type: MessageType,
    metadata: Route,
    payload: Inner,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Route {
    source_node_id: PeerId,
    target_node_id: PeerId,
    session_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Inner {
    envelope_id: String,
    message_type: MessageType,
    #[serde(flatten)]
    route: Route,
    timestamp: Timestamp,
    #[serde(default)]
    payload: Value,
}

impl Frame {
    pub fn parse(wire: &str) -> Result<Self> {
        let value = Json::parse(wire).map_err(invalid)?.to_value();
        let source = value["metadata"]["sourceNodeId"].as_str().and_then(|source| source.parse().ok());
        let anonymous = || Reason::MissingMetadata.error("the frame names no sender", "Set metadata.sourceNodeId.");
        Ok(Self { source: source.ok_or_else(anonymous)?, value })
    }

    /// The sender that the frame claims, whose key it must be checked with.
    pub fn source(&self) -> &PeerId {
        &self.source
    }

    pub fn unknown_source(&self) -> Error {
        let message = format!("the frame is from {}, whose manifest is not known", self.source);
        Reason::PeerUnknown.error(message, "Use the signed manifest of that node.")
    }

    /// The frame's label alone chooses the check, so a failure never falls back.
    pub fn verify(self, key: &PublicKey, mode: Mode) -> Result<Verified> {
        let Self { source, mut value } = self;
        let signing = match value["metadata"].get("signatureVersion") {
            None if mode == Mode::RequireJcs => return Err(invalid("it has a legacy signature, and JCS is required")),
            None => Signing::Legacy,
            Some(label) if label == Signing::Jcs.as_str() => Signing::Jcs,
            Some(_) => return Err(invalid("its signatureVersion is not jcs-v1")),
        };
        let complete = FIELDS.iter().all(|field| value.get(field).is_some());
        if !complete || value.as_object().is_some_and(|fields| fields.len() > FIELDS.len()) {
            return Err(invalid("its fields must be id, type, payload and metadata, as no others are signed"));
        }
        let signature = value.get_mut("metadata").and_then(|metadata| metadata.as_object_mut()?.remove("signature"));
        if !key.signed_hex(&signed_text(&value, signing)?, signature.as_ref().and_then(Value::as_str)) {
            let hint = "The frame was changed after signing, or another key signed it.";
            return Err(Reason::InvalidSignature.error(format!("the signature of {source} does not verify"), hint));
        }
        let kind = value["type"].as_str().and_then(|kind| kind.parse().ok());
        if signing == Signing::Legacy && !kind.is_some_and(legacy_carries) {
            let message = "legacy signing carries only heartbeat and status-broadcast";
            return Err(Reason::LegacyTypeRejected.error(message, "Sign it with jcs-v1."));
        }

        let Outer { id, r#type: kind, metadata, payload: inner } =
            serde_json::from_value(value).map_err(|cause| invalid(format!("{:.200}", cause.to_string())))?;
        if (&inner.envelope_id, inner.message_type, &inner.route) != (&id, kind, &metadata) {
            return Err(invalid("its envelope and its outer fields disagree"));
        }
        if id.is_empty() || id.len() > MAX_ID_BYTES {
            return Err(invalid(format!("its id must be 1 to {MAX_ID_BYTES} bytes")));
        }
        let body = (signing == Signing::Jcs).then_some(inner.payload);
        let message = Message { id, kind, source, signing, sent_at: inner.timestamp, body };
        Ok(Verified { target: metadata.target_node_id, message })
    }
}

impl Verified {
    pub fn addressed_to(self, node: &PeerId, now: Timestamp) -> Result<Message> {
        let Self { target, message } = self;
        let hint = "Compare the two nodes' clocks, and send a new frame.";
        if target != *node {
            let message = format!("the frame is for {target}, not {node}");
            return Err(Reason::TargetMismatch.error(message, "Send it to the node that it names."));
        }
        if message.sent_at > now + MAX_AHEAD {
            return Err(
                Reason::FutureFrame.error(format!("the frame is dated {}, ahead of {now}", message.sent_at), hint)
            );
        }
        if now.since(message.sent_at) > MAX_AGE {
            let message = format!("the frame is dated {}, over {MAX_AGE} before {now}", message.sent_at);
            return Err(Reason::StaleFrame.error(message, hint));
        }
        Ok(message)
    }
}

impl Draft<'_> {
    /// The text for the wire. [`Mode::negotiate`] gives the signing.
    pub fn sign(self, key: &PrivateKey, signing: Signing) -> Result<String> {
        let Self { id, kind, source, target, body, at } = self;
        // Ruflo's wire has no handshake, so the two nodes' ids are the only name for a session.
        let session = format!("{source}:{target}");
        let mut frame = json!({
            "id": id,
            "type": kind,
            "metadata": {"sourceNodeId": source, "targetNodeId": target, "sessionId": session},
            "payload": {
                "envelopeId": id, "sourceNodeId": source, "targetNodeId": target, "sessionId": session,
                "messageType": kind, "payload": body, "timestamp": at, "nonce": id, "hmacSignature": "",
                "piiScanResult": {
                    "scanned": false, "piiFound": false, "detections": [], "actionsApplied": [], "scanDurationMs": 0,
                },
            },
        });
        if signing == Signing::Jcs {
            frame["metadata"]["signatureVersion"] = signing.as_str().into();
        }
        frame["metadata"]["signature"] = key.sign_hex(&signed_text(&frame, signing)?).into();
        Ok(frame.to_string())
    }
}

fn signed_text(frame: &Value, signing: Signing) -> Result<String> {
    let text = match signing {
        Signing::Jcs if has_huge_number(frame) => return Err(invalid("it holds an integer beyond 2^53")),
        Signing::Jcs => canonical::to_string(frame),
        Signing::Legacy => canonical::to_string(&legacy_part(frame)),
    };
    text.map_err(invalid)
}

/// Our own canonical form lets 1e21 and above through, and Ruflo's doesn't.
fn has_huge_number(value: &Value) -> bool {
    match value {
        Value::Array(elements) => elements.iter().any(has_huge_number),
        Value::Object(members) => members.values().any(has_huge_number),
        scalar => scalar.as_f64().is_some_and(|number| number.abs() > canonical::MAX_SAFE_INTEGER as f64),
    }
}

fn legacy_part(value: &Value) -> Value {
    match value {
        Value::Array(elements) => elements.iter().map(legacy_part).collect(),
        Value::Object(members) => {
            FIELDS.iter().filter_map(|key| Some((*key, legacy_part(members.get(*key)?)))).collect()
        }
        scalar => scalar.clone(),
    }
}

fn invalid(fault: impl std::fmt::Display) -> Error {
    Reason::InvalidPayload.error(format!("the frame is refused: {fault}"), "docs/ruflo.md says what a frame must be.")
}
