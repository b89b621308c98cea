//! Signing and sending: an agent's mail from its durable queue, and single messages at once.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use harness_proto::api::{RufloSend, RufloSent};
use harness_proto::wire::mail::{Audience, MessageId};
use harness_proto::wire::ruflo::{MessageType, Signing};
use harness_proto::{Agent, Error, Result, SpaceId, Text, canonical};
use harness_ruflo::frame::Draft;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::debug;

use super::peers::Peer;
use super::{Bridge, socket};
use crate::cluster::Space;
use crate::mail::bridged::RUFLO;
use crate::runtime::{Backoff, wall_clock};

/// Mail goes as the one Ruflo type that asks nothing of its recipient.
const MAIL: MessageType = MessageType::ContextShare;
const RETRY: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(10);

impl Bridge {
    /// The peer that `NAME@ruflo` means, or `None` for any other audience.
    pub fn addressee(&self, space: SpaceId, audience: &Audience) -> Option<Result<Agent>> {
        let Audience::Agent(wanted) = audience else { return None };
        wanted.node.as_ref().filter(|node| node.as_str().eq_ignore_ascii_case(RUFLO))?;
        Some(self.peer(space, &wanted.agent).and_then(|peer| self.signing(&peer, MAIL).map(|_| peer.correspondent())))
    }

    /// Sends a message once, with no queue. A caller's retry has the same `id`, so that the peer can drop it.
    pub async fn send(
        &self,
        space: SpaceId,
        id: MessageId,
        RufloSend { peer, r#type, payload }: RufloSend,
    ) -> Result<RufloSent> {
        Error::at_most(Text::MAX_BYTES, canonical::to_string(&payload)?.len(), "bytes in a payload")?;
        let signing = self.transmit(&self.peer(space, &peer)?, id.as_str(), r#type, payload).await?;
        Ok(RufloSent { id: id.to_string(), signing })
    }

    /// Keeps a delivery loop for each peer that can be written to. Any change to the peers starts them all afresh.
    pub(super) async fn deliver_all(self: Arc<Self>) {
        let mut peers = self.peers.subscribe();
        loop {
            let current = peers.borrow_and_update().clone();
            let deliveries =
                current.values().filter(|peer| self.signing(peer, MAIL).is_ok()).map(|peer| self.serve(peer));
            // A letter whose delivery is cancelled here is sent again under the same id.
            tokio::select! {
                _ = peers.changed() => {}
                () = async { join_all(deliveries).await; std::future::pending().await } => {}
            }
        }
    }

    async fn serve(&self, peer: &Peer) {
        let mut backoff = Backoff::new(RETRY, MAX_PAUSE);
        while let Some(space) = self.spaces.get(peer.space) {
            match self.deliver(peer, &space).await {
                Ok(()) => backoff.reset(),
                Err(error) => {
                    debug!(peer = %peer.name, %error, "can't deliver mail to a Ruflo peer yet");
                    sleep(backoff.next_pause()).await;
                }
            }
        }
    }

    async fn deliver(&self, peer: &Peer, space: &Space) -> Result<()> {
        let node = peer.correspondent().node;
        let letter = space.mail.next_bridged(node).await?;
        if letter.has_expired {
            return space.mail.settle_bridged(node, letter, Some("it expired before it was delivered".into())).await;
        }
        let body = json!({"from": format!("{}@{}", letter.from, space.me()?.name), "text": letter.body});
        self.transmit(peer, letter.id.as_str(), MAIL, body).await?;
        space.mail.settle_bridged(node, letter, None).await
    }

    async fn transmit(&self, peer: &Peer, id: &str, kind: MessageType, body: Value) -> Result<Signing> {
        let signing = self.signing(peer, kind)?;
        let draft = Draft { id, kind, source: &self.node_id, target: &peer.id, body, at: wall_clock() };
        socket::send(&peer.endpoint, draft.sign(&self.key, signing)?).await.map(|()| signing)
    }

    fn signing(&self, peer: &Peer, kind: MessageType) -> Result<Signing> {
        peer.active_key()?;
        self.settings.signature_mode.negotiate(peer.lists_jcs, kind)
    }
}
