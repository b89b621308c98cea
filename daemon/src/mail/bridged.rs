//! Mail to and from Ruflo nodes. Each is one correspondent, `NAME@ruflo`, with a queue and an account of its own.

use std::sync::Arc;

use harness_board::table::{Lookup, Tables};
use harness_proto::board::member::Roster;
use harness_proto::wire::mail::{Audience, MailState, MessageId};
use harness_proto::{Agent, Code, Digest, Name, NodeId, Recipient, RequestId, Result, Span, Text};

use super::delivery::Delivery;
use super::tables::{self, Content, Letter, Outgoing, Queued};
use super::{Mail, inbox, quota};
use crate::runtime::wall_clock;

/// The node's part of a Ruflo peer's address.
pub const RUFLO: &str = "ruflo";
/// The prefix of a Ruflo peer's made-up node id. No key with this prefix can be found, so no member can pose as one.
const PSEUDO_ID_PREFIX: [u8; 16] = [0; 16];

/// The first letter in a peer's queue.
pub struct Waiting {
    serial: u64,
    pub id: MessageId,
    pub from: Name,
    pub body: Text,
    pub has_expired: bool,
}

/// `identity` must tell this peer from any other that has had its name.
pub fn correspondent(name: Name, identity: &str) -> Agent {
    let mut id = Digest::of(identity).0;
    id[..PSEUDO_ID_PREFIX.len()].copy_from_slice(&PSEUDO_ID_PREFIX);
    Agent { node: NodeId(id), name }
}

pub(super) fn is_bridged(node: NodeId) -> bool {
    node.0.starts_with(&PSEUDO_ID_PREFIX)
}

pub(super) fn node_name(roster: &Roster, node: NodeId) -> String {
    if is_bridged(node) { RUFLO.into() } else { roster.name_of(node) }
}

impl Mail {
    /// Stores a peer's message for an agent of this node. A repeat of `request` adds nothing.
    pub async fn take_bridged(
        self: &Arc<Self>,
        peer: Agent,
        request: RequestId,
        to: Name,
        body: Text,
        ttl: Span,
    ) -> Result<()> {
        let (audience, sent_at) = (Audience::Agent(Recipient { agent: to.clone(), node: None }), wall_clock());
        let content = Content { audience, body, reply_to: None };
        let letter = Letter { request, from: peer.name, to, content, sent_at, expires_at: sent_at + ttl };
        match self.change(move |tables| inbox::receive(tables, peer.node, letter)).await? {
            Delivery::Stored | Delivery::Acknowledged => Ok(()),
            Delivery::Refused(refusal) => Err(Code::Overloaded.error(refusal.reason(), "Send less, or later.")),
        }
    }

    /// Waits until a letter is queued for the peer. Ruflo has no acknowledgements, so ours are dropped here.
    pub async fn next_bridged(self: &Arc<Self>, peer: NodeId) -> Result<Waiting> {
        let (tables, mut changed) = (&self.shared.tables, self.changed.subscribe());
        loop {
            match tables.list(tables::queue(peer).all(), 1)?.pop() {
                Some((serial, Queued::Letter { from })) => {
                    let Outgoing { id, letter, .. } = tables.require(&tables::outbox(&from).number(serial))?;
                    let has_expired = letter.expires_at <= wall_clock();
                    return Ok(Waiting { serial, id, from, body: letter.content.body, has_expired });
                }
                Some((serial, Queued::Ack(_))) => {
                    self.change(move |tables| {
                        tables.delete(tables::queue(peer).number(serial));
                        Ok(())
                    })
                    .await?;
                }
                None => drop(changed.changed().await),
            }
        }
    }

    /// Takes a letter out of the queue: delivered, or dead for the reason given.
    pub async fn settle_bridged(self: &Arc<Self>, peer: NodeId, letter: Waiting, death: Option<String>) -> Result<()> {
        self.change(move |tables| {
            tables.delete(tables::queue(peer).number(letter.serial));
            let state = if death.is_some() { MailState::Dead } else { MailState::Delivered };
            let key = tables::outbox(&letter.from).number(letter.serial);
            let Some(outgoing) = tables.get(&key)?.map(|sent| Outgoing { state, reason: death, ..sent }) else {
                return Ok(());
            };
            tables.put(key, &outgoing)?;
            // No acknowledgement will come.
            quota::settle(tables, outgoing.serial, &outgoing.letter)
        })
        .await
    }

    /// Gives up all that is queued for a peer that has gone.
    pub async fn abandon_bridged(self: &Arc<Self>, peer: NodeId, reason: &'static str) -> Result<()> {
        self.change(move |tables| {
            tables.base().clone().for_each(tables::queue(peer).all(), |(serial, entry)| {
                tables.delete(tables::queue(peer).number(serial));
                let Queued::Letter { from } = entry else { return Ok(()) };
                let outgoing = tables.require(&tables::outbox(&from).number(serial))?;
                quota::update(tables, &Outgoing { state: MailState::Dead, reason: Some(reason.into()), ..outgoing })
            })
        })
        .await
    }
}
