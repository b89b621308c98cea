//! Mail that this node's agents have sent, and how far each letter has come.

use std::collections::BTreeSet;
use std::sync::Arc;

use harness_board::table::{Lookup, Tables};
use harness_proto::api::{Outbox, Posted, ReadOutbox, SendMail, Sent};
use harness_proto::wire::mail::{DEFAULT_MAIL_TTL, MAX_MAIL_TTL, MailState, MessageId};
use harness_proto::{Agent, Code, Error, MemberState, Name, NodeId, Result, Span};
use harness_store::Staged;
use tokio::time::{Instant, timeout_at};

use super::bridged::{is_bridged, node_name};
use super::delivery::Refusal;
use super::inbox::{self, Page};
use super::quota::{self, Charge, Place};
use super::tables::{self, Ack, Content, Letter, Outgoing, Queued, Retention, SentRecord};
use super::{BRIEF_WAIT, Mail, only};
use crate::runtime::wall_clock;
use crate::space::Caller;

/// A body is stored once for each recipient.
const MAX_SEND_BYTES: usize = 16 << 20;

impl Mail {
    /// `recipients` is asked only for a message that is new, since the audience may have changed since a first try.
    pub async fn send(
        self: &Arc<Self>,
        caller: &Caller,
        mail: SendMail,
        recipients: impl Future<Output = Result<BTreeSet<Agent>>>,
    ) -> Result<Sent> {
        let (shared, from) = (&self.shared, caller.agent.clone());
        let ttl = mail.ttl_ms.unwrap_or(DEFAULT_MAIL_TTL);
        if !(Span(1)..=MAX_MAIL_TTL).contains(&ttl) {
            return Err(Error::invalid(
                format!("a message can't last {ttl}"),
                format!("Give a --ttl up to {MAX_MAIL_TTL}."),
            ));
        }
        if mail.body.as_str().trim().is_empty() {
            return Err(Error::invalid("the message is empty", "Give its text, or - to read it from standard input."));
        }
        let id = MessageId::of(&Agent { node: shared.node, name: from.clone() }, &caller.request_id)?;
        let reply_to = mail.reply_to.map(|typed| self.earlier_message(&from, &typed)).transpose()?;
        let content = Content { audience: mail.to, body: mail.body, reply_to };
        let digest = content.digest()?;

        let is_new = shared.tables.get(&tables::sent(&from, &id))?.is_none();
        let recipients = if is_new { recipients.await? } else { BTreeSet::new() };
        Error::at_most(MAX_SEND_BYTES, recipients.len() * content.body.as_str().len(), "bytes over all recipients")?;
        let request = caller.request_id.clone();
        let sent_at = wall_clock();
        let sender = from.clone();
        let letter = Letter { request, to: from.clone(), from, content, sent_at, expires_at: sent_at + ttl };
        let record = self.change(move |tables| match tables.get(&tables::sent(&letter.from, &id))? {
            Some(first) => Ok(first),
            None => enqueue(tables, id, &letter, recipients),
        });
        let record = record.await?;
        if record.content != digest {
            return Err(Code::RequestIdReused.error(
                format!("request id {} was already used for a different message", caller.request_id),
                "Repeat a message exactly, or give a new --request-id.",
            ));
        }
        self.await_delivery(&sender, record, caller.deadline).await
    }

    /// Gives the nodes that are connected a moment to take their letters.
    async fn await_delivery(&self, sender: &Name, record: SentRecord, deadline: Instant) -> Result<Sent> {
        let (mut changed, deadline) = (self.changed.subscribe(), deadline.min(Instant::now() + BRIEF_WAIT));
        loop {
            let (mut rows, mut on_its_way) = (Vec::new(), false);
            for (agent, serial) in &record.letters {
                let row = self.posted(self.shared.tables.require(&tables::outbox(sender).number(*serial))?);
                on_its_way |= row.state == MailState::Queued
                    && (self.shared.members.net.reaches(agent.node) || is_bridged(agent.node));
                rows.push(row);
            }
            if !on_its_way || timeout_at(deadline, changed.changed()).await.is_err() {
                let state = rows.iter().map(|row| row.state).min().unwrap_or(MailState::Dead);
                return Ok(Sent { id: record.id, state, to: rows.into_iter().map(|row| row.to).collect() });
            }
        }
    }

    fn earlier_message(&self, agent: &Name, typed: &MessageId) -> Result<MessageId> {
        let tables = &self.shared.tables;
        let own = only(tables.list(tables::sent(agent, typed).all(), 2)?, typed)?.map(|sent| sent.id);
        inbox::find(tables, agent, typed)?.map(|incoming| incoming.id).or(own).ok_or_else(|| {
            Code::NotFound
                .error(format!("{agent} has no message {typed} to reply to"), "`harnessctl inbox --all` shows the ids.")
        })
    }

    pub fn outbox(&self, agent: &Name, ask: &ReadOutbox) -> Result<Outbox> {
        let (mut page, start) = (Page::of(ask.limit), tables::outbox(agent).number(ask.cursor.unwrap_or(u64::MAX)));
        self.shared.tables.walk(tables::outbox(agent).all().descending().starting_at(start), |outgoing| {
            Ok(page.add(outgoing.serial, outgoing.letter.content.body.as_str().len(), self.posted(outgoing)))
        })?;
        page.rows.reverse();
        Ok(Outbox { messages: page.rows, next: page.next })
    }

    pub(super) fn posted(&self, Outgoing { id, destination, letter, state, reason, .. }: Outgoing) -> Posted {
        let roster = self.shared.roster();
        let death = match state {
            MailState::Acknowledged | MailState::Dead => None,
            MailState::Delivered if is_bridged(destination) => None,
            _ if !is_bridged(destination)
                && roster
                    .known(destination)
                    .is_none_or(|node| matches!(node.state, MemberState::Left | MemberState::Evicted)) =>
            {
                Some("its recipient's node has left the space")
            }
            _ if wall_clock() < letter.expires_at => None,
            MailState::Queued => Some("it expired before it was delivered"),
            MailState::Delivered => Some("it expired before it was acknowledged"),
        };
        let (state, reason) = death.map_or((state, reason), |reason| (MailState::Dead, Some(reason.into())));
        let Letter { to, content, sent_at, expires_at, .. } = letter;
        Posted {
            id,
            to: format!("{to}@{}", node_name(&roster, destination)),
            state,
            reason,
            body: content.body,
            sent_at,
            expires_at,
        }
    }
}

fn enqueue(tables: &mut Staged, id: MessageId, letter: &Letter, recipients: BTreeSet<Agent>) -> Result<SentRecord> {
    let from = &letter.from;
    let mut letters = Vec::new();
    let mut is_taken = recipients.is_empty();
    for agent in recipients {
        let (serial, destination) = (tables::next_serial(tables)?, agent.node);
        let (place, queued) = (|| tables::outbox(from).number(serial), || tables::queue(destination).number(serial));
        let letter = Letter { to: agent.name.clone(), ..letter.clone() };
        let keys = vec![place().into_bytes(), queued().into_bytes(), tables::sent(from, &id).into_bytes()];
        Retention::begin(tables, serial, &letter, keys)?;
        let mut outgoing =
            Outgoing { serial, id: id.clone(), destination, letter, state: MailState::Queued, reason: None };
        if Charge::begin(tables, Place::Outbox, serial, destination, &outgoing.letter)? {
            tables.put(queued(), &(serial, Queued::Letter { from: from.clone() }))?;
            is_taken = true;
        } else {
            // One agent that never reads must not stop a broadcast to the others.
            outgoing.state = MailState::Dead;
            outgoing.reason = Some(Refusal::Full.reason().into());
            outgoing.letter.content.body = quota::DROPPED_BODY.parse()?;
        }
        tables.put(place(), &outgoing)?;
        letters.push((agent, serial));
    }
    if !is_taken {
        let message = format!("too much of {from}'s mail has not been acknowledged");
        return Err(
            Code::Overloaded.error(message, "Wait until it is acknowledged or expires. `harnessctl outbox` shows it.")
        );
    }
    let record = SentRecord { id, content: letter.content.digest()?, letters };
    tables.put(tables::sent(from, &record.id), &record).map(|()| record)
}

/// Only the node that a letter went to can say that it was read.
pub(super) fn note_ack(tables: &mut Staged, origin: NodeId, Ack { id, sender, reader }: &Ack) -> Result<()> {
    let letters = tables.get(&tables::sent(sender, id))?.map(|sent| sent.letters).unwrap_or_default();
    let Some((_, serial)) = letters.iter().find(|(agent, _)| agent.node == origin && agent.name == *reader) else {
        return Ok(());
    };
    // After a restore, the id may be that of an earlier message, for which this one was quarantined.
    let key = tables::outbox(sender).number(*serial);
    let live = tables.get(&key)?.filter(|outgoing| outgoing.state != MailState::Dead);
    live.map_or(Ok(()), |outgoing| quota::update(tables, &Outgoing { state: MailState::Acknowledged, ..outgoing }))
}
