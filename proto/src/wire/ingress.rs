//! The one order in which an envelope is let in.
//!
//! Size, syntax, signature, audience and freshness, membership, authorization, then the replay mark.
//! Each step takes the type that the one before returns, and only the last hands over the message,
//! so a handler can't skip one and a refused envelope marks nothing.

use std::ops::RangeInclusive;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde::de::value::{MapAccessDeserializer, MapDeserializer};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::wire::envelope::{Freshness, Header, SUITE, VERSION};
use crate::{
    Code, Digest, Domain, Error, NodeId, PublicKey, ReplayWindow, Result, Signature, Signer, SpaceId, SpaceTime,
    canonical,
};

/// An envelope on its way in, holding a message `M`, that has come as far as `Step`.
pub struct Inbound<M, Step> {
    header: Header<()>,
    message: M,
    step: Step,
}

pub struct Parsed<'a> {
    payload: &'a str,
    signature: Signature,
}
pub struct Signed(Signer);
pub struct Fresh<Kind>(Kind, Signer);
pub struct Admitted<Kind, Standing>(Kind, Standing);
pub struct Authorized<Kind, Standing>(Kind, Standing);

/// Bound to a connection, with this counter.
pub struct Live(u64);
/// Marked by the commit of its effect.
pub struct Stored;

/// A message that passed every step, with what the membership step learned of its sender.
pub struct Accepted<M, Standing> {
    pub standing: Standing,
    pub message: M,
}

/// One end of an authenticated connection.
#[derive(Clone, Copy, Debug)]
pub struct Channel {
    pub local: NodeId,
    pub remote: NodeId,
    /// The key that the far end proved in the handshake.
    pub remote_key: PublicKey,
    /// From the TLS exporter: the same at both ends, and on no other connection.
    pub binding: Digest,
}

pub fn check_size(bytes: usize, limit_bytes: usize) -> Result<()> {
    if bytes > limit_bytes {
        let message = format!("the frame is {bytes} bytes, and the limit is {limit_bytes}");
        return Err(Code::TooLarge.error(message, "Send less in one message."));
    }
    Ok(())
}

impl<'a, M: DeserializeOwned> Inbound<M, Parsed<'a>> {
    pub fn parse(bytes: &'a [u8], limit_bytes: usize) -> Result<Self> {
        check_size(bytes.len(), limit_bytes)?;
        let text = str::from_utf8(bytes).map_err(malformed)?;
        canonical::check(text)?;
        // Canonical text has its members in order. If it has any others, one of these two parts is not JSON.
        let members = text.strip_prefix(r#"{"payload":"#).and_then(|members| members.strip_suffix('}'));
        let (payload, signature) = members
            .and_then(|members| members.rsplit_once(r#","signature":"#))
            .ok_or_else(|| malformed("it is not a payload and a signature"))?;
        let signature = serde_json::from_str(signature).map_err(malformed)?;
        let Header::<&RawValue> { version, suite, id, sender, audience, space, freshness, kind, body } =
            read_object(payload)?;
        let tagged = MapAccessDeserializer::new(MapDeserializer::new(std::iter::once((kind.as_str(), body))));
        let message = M::deserialize(tagged).map_err(malformed)?;
        let header = Header { version, suite, id, sender, audience, space, freshness, kind, body: () };
        Ok(Self { header, message, step: Parsed { payload, signature } })
    }

    /// The message, for the limits on its size. Nobody is known to have sent it.
    pub fn unverified(&self) -> &M {
        &self.message
    }

    pub fn verify(self) -> Result<Inbound<M, Signed>> {
        if self.header.version != VERSION || self.header.suite != SUITE {
            let message = format!("this release reads only envelopes of version {VERSION} and the suite {SUITE}");
            return Err(Code::IncompatiblePeer.error(message, "Upgrade the older of the two nodes."));
        }
        let signer = self.header.sender.verify(Domain::Envelope, self.step.payload.as_bytes(), &self.step.signature)?;
        Ok(self.advance(|_| Signed(signer)))
    }
}

impl<M> Inbound<M, Signed> {
    /// Requires the envelope to have been made by the far end of `channel`, for this end.
    pub fn live_on(self, channel: &Channel) -> Result<Inbound<M, Fresh<Live>>> {
        if self.header.audience != Some(channel.local) || self.header.sender != channel.remote {
            return Err(misaddressed("is not from this connection's peer to this node"));
        }
        self.opening(channel)
    }

    /// Like [`Self::live_on`], for a connection's first envelopes, when each end knows the other's key but not its node.
    pub fn opening(self, channel: &Channel) -> Result<Inbound<M, Fresh<Live>>> {
        if self.step.0.key() != channel.remote_key {
            return Err(misaddressed("is not signed with this connection's key"));
        }
        match self.header.freshness {
            Freshness::Live { channel: binding, counter } if binding == channel.binding => {
                Ok(self.advance(|Signed(signer)| Fresh(Live(counter), signer)))
            }
            _ => {
                Err(Code::Replayed.error("the envelope was signed for another connection", "Sign each message afresh."))
            }
        }
    }

    /// Requires the envelope to be for all of `space`, and signed within the `remembered` time.
    pub fn stored_in(self, space: SpaceId, remembered: RangeInclusive<SpaceTime>) -> Result<Inbound<M, Fresh<Stored>>> {
        if self.header.audience.is_some() || self.header.space != Some(space) {
            return Err(misaddressed("is not addressed to this space"));
        }
        match self.header.freshness {
            Freshness::Stored { seen } if remembered.contains(&seen) => {
                Ok(self.advance(|Signed(signer)| Fresh(Stored, signer)))
            }
            _ => {
                Err(Code::Replayed
                    .error("the envelope is older than the space's memory of requests", "Sign it afresh."))
            }
        }
    }

    /// Requires the envelope to be for `audience` in `space`, whichever member brought it.
    pub fn relayed_to(self, space: SpaceId, audience: Option<NodeId>) -> Result<Inbound<M, Fresh<Stored>>> {
        let Header { audience: to, space: within, freshness, .. } = self.header;
        if to != audience || within != Some(space) || !matches!(freshness, Freshness::Relayed {}) {
            return Err(misaddressed("was not made to be relayed here"));
        }
        Ok(self.advance(|Signed(signer)| Fresh(Stored, signer)))
    }
}

impl<M, Kind> Inbound<M, Fresh<Kind>> {
    /// `look_up` says what the sender is in the envelope's space, or refuses it.
    pub fn admit<Standing>(
        self,
        look_up: impl FnOnce(&Signer, Option<SpaceId>) -> Result<Standing>,
    ) -> Result<Inbound<M, Admitted<Kind, Standing>>> {
        let standing = look_up(&self.step.1, self.header.space)?;
        Ok(self.advance(|Fresh(kind, _)| Admitted(kind, standing)))
    }
}

impl<M, Kind, Standing> Inbound<M, Admitted<Kind, Standing>> {
    pub fn authorize(
        self,
        decide: impl FnOnce(&Standing, &M) -> Result<()>,
    ) -> Result<Inbound<M, Authorized<Kind, Standing>>> {
        decide(&self.step.1, &self.message)?;
        Ok(self.advance(|Admitted(kind, standing)| Authorized(kind, standing)))
    }
}

impl<M, Standing> Inbound<M, Authorized<Live, Standing>> {
    pub fn mark(self, window: &mut ReplayWindow) -> Result<Accepted<M, Standing>> {
        let Authorized(Live(counter), standing) = self.step;
        window.mark(counter)?;
        Ok(Accepted { standing, message: self.message })
    }
}

impl<M, Standing> Inbound<M, Authorized<Stored, Standing>> {
    /// The mark of a stored envelope is its request or message ids, which go in one commit with their effects.
    pub fn into_commit(self) -> Accepted<M, Standing> {
        Accepted { standing: self.step.1, message: self.message }
    }
}

impl<M, Step> Inbound<M, Step> {
    /// The id that a reply repeats.
    pub fn id(&self) -> Uuid {
        self.header.id
    }

    fn advance<Next>(self, next: impl FnOnce(Step) -> Next) -> Inbound<M, Next> {
        Inbound { header: self.header, message: self.message, step: next(self.step) }
    }
}

/// serde would also fill a struct from an array.
fn read_object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    if text.starts_with('{') { serde_json::from_str(text).map_err(malformed) } else { Err(malformed("not an object")) }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Code::MalformedEnvelope.error(format!("malformed envelope: {cause}"), "docs/protocol.md gives the format.")
}

fn misaddressed(fault: &str) -> Error {
    Code::WrongAudience.error(format!("the envelope {fault}"), "An envelope can't be passed on to another audience.")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::SecretKey;
    use crate::wire::envelope::{Metadata, seal};

    fn sealed() -> (String, Channel) {
        let key = SecretKey::from_seed([1; 32]);
        let channel =
            Channel { local: NodeId([2; 32]), remote: key.id(), remote_key: key.public(), binding: Digest::of("tls") };
        let metadata = Metadata {
            id: Uuid::from_u128(7),
            audience: Some(channel.local),
            space: Some(SpaceId::default()),
            freshness: Freshness::Live { channel: channel.binding, counter: 1 },
        };
        (seal(&key, metadata, &json!({"note": {"deep": [1, {"a": 0, "signature": "x"}]}})).unwrap(), channel)
    }

    fn receive(bytes: &[u8], channel: &Channel, allow: bool, window: &mut ReplayWindow) -> Result<Value> {
        let admitted = Inbound::parse(bytes, 4096)?.verify()?.live_on(channel)?.admit(|_, _| Ok(()))?;
        let authorized = admitted.authorize(|_, _| if allow { Ok(()) } else { Err(Code::Denied.error("", "")) })?;
        Ok(authorized.mark(window)?.message)
    }

    #[test]
    fn no_changed_byte_gets_in_and_no_refusal_marks() {
        let (text, channel) = sealed();
        let mut window = ReplayWindow::default();
        for index in 0..text.len() {
            let mut changed = text.clone().into_bytes();
            changed[index] ^= 1;
            assert!(receive(&changed, &channel, true, &mut window).is_err(), "byte {index}");
        }
        assert_eq!(receive(text.as_bytes(), &channel, false, &mut window).unwrap_err().code, Code::Denied);
        assert_eq!(receive(text.as_bytes(), &channel, true, &mut window).unwrap()["note"]["deep"][0], 1);
        assert_eq!(receive(text.as_bytes(), &channel, true, &mut window).unwrap_err().code, Code::Replayed);
    }

    #[test]
    fn an_envelope_with_another_member_is_malformed() {
        let (text, _) = sealed();
        for key in ["a", "r", "z"] {
            let mut envelope: Value = serde_json::from_str(&text).unwrap();
            envelope[key] = json!({"a": 0, "signature": envelope["signature"]});
            let changed = canonical::to_string(&envelope).unwrap();
            let refusal = Inbound::<Value, _>::parse(changed.as_bytes(), 4096).err().unwrap();
            assert_eq!(refusal.code, Code::MalformedEnvelope, "{key}");
        }
    }

    #[test]
    fn an_envelope_is_good_on_one_connection() {
        let (text, channel) = sealed();
        let code = |channel| receive(text.as_bytes(), &channel, true, &mut ReplayWindow::default()).unwrap_err().code;
        assert_eq!(code(Channel { binding: Digest::of("other"), ..channel }), Code::Replayed);
        assert_eq!(code(Channel { local: NodeId([3; 32]), ..channel }), Code::WrongAudience);
        assert_eq!(code(Channel { remote: NodeId([3; 32]), ..channel }), Code::WrongAudience);
    }
}
