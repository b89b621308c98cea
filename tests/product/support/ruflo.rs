//! A stand-in for a Ruflo node, on loopback.

use std::net::{TcpListener, TcpStream};
use std::time::SystemTime;

use harness_proto::Timestamp;
use harness_proto::wire::ruflo::{MessageType, Signing};
use harness_ruflo::frame::Draft;
use harness_ruflo::manifest::Profile;
use harness_ruflo::{Endpoint, PeerId, PrivateKey};
use serde_json::Value;
use tokio_tungstenite::tungstenite::{self, Message};

use super::{Ctl, Node, PATIENCE, text, wait_for};

pub const BRIDGE: &str = "[ruflo]\nlisten = '127.0.0.1:0'\n";

pub struct Remote {
    pub id: PeerId,
    pub key: PrivateKey,
    pub endpoint: Endpoint,
    pub lists_jcs: bool,
    listener: TcpListener,
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

pub fn write(node: &Node, name: &str, content: impl AsRef<[u8]>) {
    std::fs::write(node.dir().join(name), content).unwrap();
}

/// Sends frames on one connection, and returns once the bridge has dealt with them all.
pub fn transmit(node: &Node, frames: impl IntoIterator<Item = impl Into<Message>>) {
    let address = text(&ctl!(node, "ruflo list").ok()["listen"]);
    let stream = TcpStream::connect(&address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut socket, _) = tungstenite::client(format!("ws://{address}/"), stream).unwrap();
    // The bridge hangs up on a frame that is too long.
    let _ = frames.into_iter().try_for_each(|frame| socket.send(frame.into())).and_then(|()| socket.close(None));
    while socket.read().is_ok() {}
}

/// The reason for which the bridge refuses a frame, if it does.
pub fn refusal(node: &Node, wire: &str) -> Option<String> {
    let counts = || ctl!(node, "ruflo list").ok()["refused"].as_object().unwrap().clone();
    let before = counts();
    transmit(node, [wire]);
    counts().into_iter().find(|(reason, count)| before.get(reason) != Some(count)).map(|(reason, _)| reason)
}

impl Remote {
    pub fn new(id: &str, seed: u8) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let endpoint = format!("ws://{}", listener.local_addr().unwrap()).parse().unwrap();
        Self { id: id.parse().unwrap(), key: PrivateKey::from_seed([seed; 32]), endpoint, lists_jcs: true, listener }
    }

    pub fn listing_jcs(self, lists_jcs: bool) -> Self {
        Self { lists_jcs, ..self }
    }

    pub fn manifest(&self) -> Value {
        let (node_id, endpoint, lists_jcs) = (&self.id, &self.endpoint, self.lists_jcs);
        Profile { node_id, endpoint, lists_jcs, max_sessions: 1, at: now() }.sign(&self.key).unwrap()
    }

    pub fn join(&self, node: &Node, flags: &str) -> Ctl {
        ctl!(node, "ruflo join {} --manifest - {flags}", self.endpoint).input(&self.manifest().to_string())
    }

    pub fn frame(&self, target: &str, kind: MessageType, body: Value, signing: Signing) -> String {
        self.frame_at(target, kind, body, signing, now())
    }

    pub fn frame_at(&self, target: &str, kind: MessageType, body: Value, signing: Signing, at: Timestamp) -> String {
        let (id, target) = (&uuid::Uuid::new_v4().to_string(), &target.parse().unwrap());
        Draft { id, kind, source: &self.id, target, body, at }.sign(&self.key, signing).unwrap()
    }

    /// The next frame that is sent here. Connections that a stopped sender left behind are passed over.
    pub fn receive(&self) -> String {
        wait_for("a frame comes", || {
            let (stream, _) = self.listener.accept().ok()?;
            stream.set_nonblocking(false).and_then(|()| stream.set_read_timeout(Some(PATIENCE))).unwrap();
            let mut socket = tungstenite::accept(stream).ok()?;
            let frame = socket.read().ok()?.to_string();
            while socket.read().is_ok() {}
            Some(frame)
        })
    }
}
