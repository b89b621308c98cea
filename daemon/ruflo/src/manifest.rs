//! A node's self-signed description. It proves possession of a key, and nothing about who holds it.

use harness_proto::refusal::Reason;
use harness_proto::{Error, Result, Timestamp, canonical};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::json::Json;
use crate::{Endpoint, JCS_PROTOCOL, PeerId, PrivateKey, PublicKey};

/// A manifest whose signature has verified.
#[non_exhaustive]
pub struct Manifest {
    pub node_id: PeerId,
    pub public_key: PublicKey,
    pub endpoint: String,
    pub lists_jcs: bool,
}

/// What a node says of itself.
pub struct Profile<'a> {
    pub node_id: &'a PeerId,
    pub endpoint: &'a Endpoint,
    pub lists_jcs: bool,
    pub max_sessions: usize,
    pub at: Timestamp,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fields {
    node_id: PeerId,
    endpoint: String,
    capabilities: Capabilities,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Capabilities {
    supported_protocols: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Top,
    Nested,
    /// Ruflo stops sorting at the first array.
    InArray,
}

impl Manifest {
    pub fn verify(text: &str) -> Result<Self> {
        let json = Json::parse(text).map_err(invalid)?;
        let value = json.to_value();
        let signed = signed_text(&json, Place::Top)?;
        let key = value["publicKey"].as_str().and_then(|key| key.parse::<PublicKey>().ok());
        let public_key = key.filter(|key| key.signed_hex(&signed, value["signature"].as_str()));
        let public_key = public_key.ok_or_else(|| forged("the manifest's signature does not verify"))?;
        let Fields { node_id, endpoint, capabilities } =
            serde_json::from_value(value).map_err(|cause| invalid(format!("{:.200}", cause.to_string())))?;
        let lists_jcs = capabilities.supported_protocols.iter().any(|protocol| protocol == JCS_PROTOCOL);
        Ok(Self { node_id, public_key, endpoint, lists_jcs })
    }

    pub fn at(self, endpoint: &Endpoint) -> Result<Self> {
        if self.endpoint != endpoint.as_str() {
            let message = format!("the manifest is for {:.256}, not {endpoint}", self.endpoint);
            return Err(Reason::EndpointMismatch.error(message, "Give the endpoint exactly as the manifest has it."));
        }
        Ok(self)
    }
}

impl Profile<'_> {
    pub fn sign(&self, key: &PrivateKey) -> Result<Value> {
        let protocols: Vec<_> = ["websocket"].into_iter().chain(self.lists_jcs.then_some(JCS_PROTOCOL)).collect();
        let mut manifest = json!({
            "nodeId": self.node_id,
            "publicKey": key.public(),
            "endpoint": self.endpoint,
            "capabilities": {
                "agentTypes": [], "maxConcurrentSessions": self.max_sessions,
                "supportedProtocols": protocols, "complianceModes": [],
            },
            "version": env!("CARGO_PKG_VERSION"),
            "timestamp": self.at,
        });
        // For these fields, Ruflo's form is RFC 8785's.
        manifest["signature"] = key.sign_hex(&canonical::to_string(&manifest)?).into();
        Ok(manifest)
    }
}

/// What JavaScript prints after sorting each object's keys: those that are array indices still come first.
fn signed_text(json: &Json, place: Place) -> Result<String> {
    let joined = |parts: Result<Vec<String>>| parts.map(|parts| parts.join(","));
    match json {
        Json::Scalar(value) => canonical::to_string(value).map_err(invalid),
        Json::Array(elements) => {
            Ok(format!("[{}]", joined(elements.iter().map(|element| signed_text(element, Place::InArray)).collect())?))
        }
        Json::Object(members) => {
            let mut kept: Vec<_> = members.iter().collect();
            if place != Place::InArray {
                kept.retain(|(key, _)| key != "signature");
                kept.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
            }
            if place == Place::Nested && kept.len() < members.len() {
                return Err(forged("the manifest has a nested key named signature, which is never signed"));
            }
            kept.sort_by_key(|(key, _)| {
                key.parse().ok().filter(|index: &u32| index.to_string() == *key).unwrap_or(u32::MAX)
            });
            let inside = if place == Place::Top { Place::Nested } else { place };
            let member = |(key, member): &(String, Json)| {
                Ok(format!("{}:{}", Value::from(key.as_str()), signed_text(member, inside)?))
            };
            Ok(format!("{{{}}}", joined(kept.into_iter().map(member).collect())?))
        }
    }
}

fn forged(message: &str) -> Error {
    Reason::ManifestSignature.error(message, "Get the manifest again from that node's operator.")
}

fn invalid(fault: impl std::fmt::Display) -> Error {
    Reason::InvalidManifest
        .error(format!("that is not a Ruflo manifest: {fault}"), "Give the JSON that the node signed.")
}
