//! From a frame to a letter: sender, signature, target, time, policy, replay and rate, in that order.

use std::sync::Arc;

use harness_config::ruflo::Authorization;
use harness_proto::policy::{Action, Need};
use harness_proto::refusal::Reason;
use harness_proto::wire::mail;
use harness_proto::wire::ruflo::{MessageType, Signing};
use harness_proto::{Digest, Result, Span, Text, Timestamp, canonical};
use harness_ruflo::frame::{Frame, Message};
use tracing::{debug, info};

use super::Bridge;
use super::peers::Peer;
use super::quota::Quota;
use super::replay_cache::Mark;
use crate::access::AccessRequest;
use crate::cluster::{Space, authorize};
use crate::runtime::{uncancellable, wall_clock};

const MESSAGES_PER_MINUTE: u32 = 120;
/// A frame is remembered far longer than it is fresh, so that a stepped clock can't let a replay in.
const JCS_REMEMBERED: Span = Span::days(1);
/// A legacy frame's date isn't signed, so its id is all that tells a replay.
const LEGACY_REMEMBERED: Span = Span::days(90);
/// A heartbeat's letter expires soon, so that nobody has to acknowledge an old one.
const HEARTBEAT_TTL: Span = Span::seconds(300);

#[derive(Default)]
pub struct Traffic {
    pub accepted: u64,
    pub last_seen: Option<Timestamp>,
    quota: Quota,
}

impl Bridge {
    /// Says whether the frame was accepted. Ruflo expects no answer, so a refusal is only counted.
    pub(super) async fn receive(self: &Arc<Self>, wire: &[u8]) -> bool {
        let Err(error) = self.clone().admit(wire).await else { return true };
        debug!(error = ?error.message, "refused a Ruflo frame");
        // Ruflo counts its limits as policy too.
        *self.refused.lock().entry(Reason::of(&error).unwrap_or(Reason::AuthorizationDenied)).or_default() += 1;
        false
    }

    async fn admit(self: Arc<Self>, wire: &[u8]) -> Result<()> {
        let text = str::from_utf8(wire).map_err(|_| Reason::InvalidPayload.error("it is not UTF-8", "Send JSON."))?;
        let frame = Frame::parse(text)?;
        let peer = self.peers.borrow().get(frame.source()).cloned();
        let (peer, space) = peer
            .and_then(|peer| self.spaces.get(peer.space).map(|space| (peer, space)))
            .ok_or_else(|| frame.unknown_source())?;
        let key = peer.active_key()?;
        let message = frame.verify(&key, self.settings.signature_mode)?.addressed_to(&self.node_id, wall_clock())?;
        self.authorize_inbound(&peer, message.kind, &space)?;
        let mark = Mark::new(&key.to_string(), &message.id);
        uncancellable(async move { self.accept(&peer, &space, mark, message).await }).await
    }

    /// Ruflo's own rules come first, and then this node's policy.
    fn authorize_inbound(&self, peer: &Peer, kind: MessageType, space: &Space) -> Result<()> {
        let settings = &self.settings;
        match harness_ruflo::permits(kind, peer.trust, &settings.claims) {
            Err(denial) if settings.authorization == Authorization::Observe => {
                debug!(peer = %peer.name, space = %space.name, %denial, "enforcing would refuse this Ruflo message");
            }
            decision => decision?,
        }
        let request = AccessRequest::of_outsider(format!("{}@ruflo", peer.name), Need::on(Action::RufloMessage, kind));
        authorize(&self.policy, Some(space), &request).now()
    }

    async fn accept(&self, peer: &Peer, space: &Space, mark: Mark, message: Message) -> Result<()> {
        let _deciding = self.deciding.lock().await;
        if self.peers.borrow().get(&peer.id) != Some(peer) {
            return Err(Reason::AuthorizationDenied.error("the peer's terms changed meanwhile", "Send it again."));
        }
        if self.seen.get(mark)?.is_some() {
            return Err(Reason::ReplayedFrame.error("that frame was already accepted", "Give each frame a new id."));
        }
        // Counted only now, so that neither forgeries nor replays can use up a peer's share.
        if !self.traffic.lock().entry(peer.id.clone()).or_default().quota.take(MESSAGES_PER_MINUTE) {
            let message = format!("{} has sent over {MESSAGES_PER_MINUTE} messages in a minute", peer.name);
            return Err(Reason::AuthorizationDenied.error(message, "Send fewer."));
        }

        // The mail knows a repeat by this id, so a crash before the mark neither loses nor doubles the letter.
        let request = Digest::of(&message.id).hex().parse()?;
        let ttl = if message.kind == MessageType::Heartbeat { HEARTBEAT_TTL } else { mail::DEFAULT_MAIL_TTL };
        space.mail.take_bridged(peer.correspondent(), request, peer.to.clone(), letter(&message)?, ttl).await?;
        let remembered = if message.signing == Signing::Legacy { LEGACY_REMEMBERED } else { JCS_REMEMBERED };
        self.seen.reserve(mark, (), wall_clock() + remembered).await?;

        let mut traffic = self.traffic.lock();
        let traffic = traffic.entry(peer.id.clone()).or_default();
        traffic.accepted += 1;
        if traffic.last_seen.replace(wall_clock()).is_none() {
            info!(peer = %peer.name, "heard from a Ruflo peer");
        }
        Ok(())
    }
}

fn letter(Message { kind, body, .. }: &Message) -> Result<Text> {
    match body {
        Some(body) => format!("{kind}: {}", canonical::to_string(body)?).parse(),
        None => format!("{kind} (legacy signature: its body is unsigned, and left out)").parse(),
    }
}
