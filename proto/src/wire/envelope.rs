//! Signing a message. [`crate::wire::ingress`] is the way back.
//!
//! A message is any value that serializes as `{TYPE: BODY}`, as an enum's variants do.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::board::member::Incarnation;
use crate::{Digest, Domain, Error, NodeId, Result, SecretKey, SpaceId, SpaceTime, canonical};

/// The layout of an envelope. It doesn't follow the protocol's version, since signed envelopes are stored for good.
pub(crate) const VERSION: u32 = 1;
pub(crate) const SUITE: &str = "ed25519-jcs-v1";

/// What the sender chooses about an envelope, besides its message.
#[derive(Clone, Copy, Debug)]
pub struct Metadata {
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
pub(crate) struct Header<Body> {
    pub version: u32,
    pub suite: String,
    pub id: Uuid,
    pub sender: NodeId,
    pub audience: Option<NodeId>,
    pub space: Option<SpaceId>,
    pub freshness: Freshness,
    #[serde(rename = "type")]
    pub kind: String,
    pub body: Body,
}

/// Signs `message` and returns the envelope's canonical text.
pub fn seal(key: &SecretKey, metadata: Metadata, message: &impl Serialize) -> Result<String> {
    let tagged = canonical::to_string(message)?;
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(&tagged).map_err(Error::internal)?;
    let Ok([(kind, body)]) = <[_; 1]>::try_from(Vec::from_iter(members)) else {
        return Err(Error::internal("a message must have one type and one body"));
    };
    seal_canonical(key, metadata, kind, body.get())
}

/// Signs a [`Signed::Batch`](crate::board::command::Signed) of requests that are canonical text already.
pub fn seal_batch(key: &SecretKey, metadata: Metadata, incarnation: Incarnation, requests: &[&str]) -> Result<String> {
    let incarnation = canonical::to_string(&incarnation)?;
    let body = format!(r#"{{"incarnation":{incarnation},"requests":[{}]}}"#, requests.join(","));
    seal_canonical(key, metadata, "board.batch".into(), &body)
}

fn seal_canonical(key: &SecretKey, metadata: Metadata, kind: String, body: &str) -> Result<String> {
    let Metadata { id, audience, space, freshness } = metadata;
    let header = Header {
        version: VERSION,
        suite: SUITE.into(),
        id,
        sender: key.id(),
        audience,
        space,
        freshness,
        kind,
        body: (),
    };
    let header = canonical::to_string(&header)?;
    // Only the audience comes before the body.
    let (before, after) = header.split_once(r#""body":null"#).ok_or_else(|| Error::internal("a header has no body"))?;
    let payload = [before, r#""body":"#, body, after].concat();
    let signature = key.sign(Domain::Envelope, payload.as_bytes()).to_string();
    Ok([r#"{"payload":"#, &payload, r#","signature":""#, &signature, r#""}"#].concat())
}
