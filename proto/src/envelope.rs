//! Signing a message. [`crate::ingress`] is the way back.
//!
//! A message is any value that serializes as `{TYPE: BODY}`, as an enum's variants do.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::manifest::Terms;
use crate::{Digest, Domain, Error, NodeId, Result, SecretKey, SpaceId, SpaceTime, canonical};

pub(crate) const OPENING: &str = r#"{"payload":"#;
pub(crate) const BEFORE_SIGNATURE: &str = r#","signature":"#;

/// What the sender chooses about an envelope, besides its message.
#[derive(Clone, Copy, Debug)]
pub struct Postmark {
    pub terms: Terms,
    /// A reply repeats the id of its request.
    pub id: Uuid,
    /// `None` addresses every member of the space.
    pub audience: Option<NodeId>,
    pub space: Option<SpaceId>,
    pub freshness: Freshness,
}

/// Why an envelope can't be used twice.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Freshness {
    /// Good once, on the connection whose TLS exporter gives `channel`.
    Live { channel: Digest, counter: u64 },
    /// Good while the space still remembers the requests made since `seen`.
    Stored { seen: SpaceTime },
    /// Any member may pass it on. Its content carries the ids or the version that make a repeat harmless.
    Relayed {},
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Header {
    pub version: u32,
    pub suite: String,
    pub id: Uuid,
    pub sender: NodeId,
    pub audience: Option<NodeId>,
    pub space: Option<SpaceId>,
    pub freshness: Freshness,
}

/// Signs `message` and returns the envelope's canonical text.
pub fn seal(key: &SecretKey, postmark: Postmark, message: &impl Serialize) -> Result<String> {
    let Postmark { terms, id, audience, space, freshness } = postmark;
    let header =
        Header { version: terms.version, suite: terms.suite.into(), id, sender: key.id(), audience, space, freshness };
    let tagged = match serde_json::to_value(message).map_err(Error::internal)? {
        Value::Object(tagged) if tagged.len() == 1 => tagged.into_iter().next(),
        _ => None,
    };
    let (kind, body) = tagged.ok_or_else(|| Error::internal("a message must have one type and one body"))?;

    let mut payload = serde_json::to_value(header).map_err(Error::internal)?;
    payload["type"] = kind.into();
    payload["body"] = body;
    let payload = canonical::render(&payload)?;
    let signature = key.sign(Domain::Envelope, payload.as_bytes());
    Ok(format!(r#"{OPENING}{payload}{BEFORE_SIGNATURE}"{signature}"}}"#))
}
