//! What a Ruflo node is called, and where it listens.

use std::fmt;
use std::str::FromStr;

use harness_proto::{Address, Error, Result, serde_as_text};

const MAX_BYTES: usize = 256;

/// A Ruflo `nodeId`. A node chooses its own, so it means something only beside a pinned key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeerId(String);

/// A WebSocket endpoint, which keeps its spelling because manifests are matched on that.
#[derive(Clone, PartialEq)]
pub struct Endpoint {
    text: String,
    address: Address,
    path: String,
}

impl PeerId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Endpoint {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn url(&self) -> String {
        format!("ws://{}/{}", self.address, self.path)
    }
}

impl FromStr for PeerId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.is_empty() || text.len() > MAX_BYTES || text.contains(char::is_control) {
            let message = format!("a Ruflo node id is 1 to {MAX_BYTES} bytes, with no control characters");
            return Err(Error::invalid(message, "Give the nodeId of the node's manifest."));
        }
        Ok(Self(text.into()))
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let hint = "Write ws://HOST:PORT. The bridge has no TLS, so use a tunnel on a network that you don't trust.";
        let refuse = || Error::invalid(format!("\"{text:.64}\" is not a plain WebSocket endpoint"), hint);
        // Ruflo would send to wss:// in the clear.
        let (scheme, rest) = text.split_once("://").unwrap_or(("ws", text));
        if !["ws", "http"].contains(&scheme) || text.len() > MAX_BYTES || !text.bytes().all(|b| b.is_ascii_graphic()) {
            return Err(refuse());
        }
        let (address, path) = rest.split_once('/').unwrap_or((rest, ""));
        Ok(Self { address: address.parse().map_err(|_| refuse())?, path: path.into(), text: text.into() })
    }
}

impl fmt::Display for PeerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

serde_as_text!(PeerId);
serde_as_text!(Endpoint);
