//! Mail that has come for this node's agents. Reading changes nothing: only `ack` takes a message out.

use std::ops::ControlFlow;
use std::sync::Arc;

use harness_board::table::{Lookup, Tables};
use harness_proto::api::{Folder, Inbox, MAX_PAGE, ReadInbox, Received};
use harness_proto::wire::mail::{MAX_MAIL_TTL, MessageId};
use harness_proto::{Agent, Code, Error, Name, NodeId, Result, Span};
use harness_store::Staged;
use tokio::time::{Instant, timeout_at};

use super::bridged::node_name;
use super::delivery::{Delivery, Refusal};
use super::quota::{self, Charge, Place};
use super::tables::{self, Ack, Content, Incoming, Letter, Queued, Retention};
use super::{Mail, only};
use crate::runtime::wall_clock;

const DEFAULT_PAGE: usize = 100;
const PAGE_BYTES: usize = 1 << 20;

/// Gathers rows until there is one more than a page holds.
pub(super) struct Page<Row> {
    pub rows: Vec<Row>,
    /// The serial of the first row that didn't fit.
    pub next: Option<u64>,
    limit: usize,
    bytes: usize,
}

impl<Row> Page<Row> {
    pub fn of(limit: Option<usize>) -> Self {
        Self { rows: Vec::new(), next: None, limit: limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE), bytes: 0 }
    }

    pub fn add(&mut self, serial: u64, bytes: usize, row: Row) -> ControlFlow<()> {
        if self.rows.len() == self.limit || self.bytes >= PAGE_BYTES {
            self.next = Some(serial);
            return ControlFlow::Break(());
        }
        self.bytes += bytes;
        self.rows.push(row);
        ControlFlow::Continue(())
    }
}

impl Mail {
    pub async fn inbox(&self, agent: &Name, ask: &ReadInbox, deadline: Instant) -> Result<Inbox> {
        // Subscribed before the first look, so that no letter can fall between the two.
        let mut changed = self.changed.subscribe();
        loop {
            let inbox = self.read_inbox(agent, ask)?;
            if !ask.wait || !inbox.messages.is_empty() || timeout_at(deadline, changed.changed()).await.is_err() {
                return Ok(inbox);
            }
        }
    }

    fn read_inbox(&self, agent: &Name, ask: &ReadInbox) -> Result<Inbox> {
        let tables = &self.shared.tables;
        let roster = self.shared.roster();
        let now = wall_clock();
        let mut page = Page::of(ask.limit);
        let mut add = |Incoming { serial, id, origin, letter, acknowledged, .. }| {
            let Letter { from, content: Content { audience: to, body, reply_to }, sent_at, expires_at, .. } = letter;
            let (from, bytes) = (format!("{from}@{}", node_name(&roster, origin)), body.as_str().len());
            page.add(serial, bytes, Received { id, from, to, body, reply_to, sent_at, expires_at, acknowledged })
        };
        if let Some(typed) = &ask.id {
            let _ = add(find(tables, agent, typed)?.ok_or_else(|| unknown(agent, typed))?);
            return Ok(Inbox { messages: page.rows, next: None });
        }
        let folder = match ask.folder {
            Folder::All => tables::inbox,
            Folder::Quarantine => tables::quarantine,
            Folder::Unread | Folder::New => {
                let mut announced = (ask.folder == Folder::New).then(|| self.announced.lock());
                let start = ask.cursor.or_else(|| announced.as_ref()?.get(agent).copied()).unwrap_or(0);
                let unread = tables::unread(agent).all().starting_at(tables::unread(agent).number(start));
                let mut end = start;
                tables.walk(unread, |(serial, expires_at)| {
                    end = serial + 1;
                    let live = (now < expires_at).then(|| tables.require(&tables::inbox(agent).number(serial)));
                    Ok(live.transpose()?.map_or(ControlFlow::Continue(()), &mut add))
                })?;
                if let Some(announced) = announced.as_mut().filter(|_| end > start) {
                    announced.insert(agent.clone(), page.next.unwrap_or(end));
                }
                return Ok(Inbox { messages: page.rows, next: page.next });
            }
        };
        let latest = folder(agent).all().descending().starting_at(folder(agent).number(ask.cursor.unwrap_or(u64::MAX)));
        tables.walk(latest, |incoming| Ok(add(incoming)))?;
        page.rows.reverse();
        Ok(Inbox { messages: page.rows, next: page.next })
    }

    /// All of them, or if one is unknown none. A repeat is harmless.
    pub async fn acknowledge(self: &Arc<Self>, agent: Name, ids: Vec<MessageId>) -> Result<Vec<MessageId>> {
        self.change(move |tables| ids.iter().map(|typed| acknowledge(tables, &agent, typed)).collect()).await
    }
}

pub(super) fn find(tables: &impl Lookup, agent: &Name, typed: &MessageId) -> Result<Option<Incoming>> {
    let serial = only(tables.list(tables::received(agent, typed).all(), 2)?, typed)?;
    serial.map(|serial| tables.require(&tables::inbox(agent).number(serial))).transpose()
}

fn unknown(agent: &Name, typed: &MessageId) -> Error {
    Code::NotFound.error(format!("{agent} has no message {typed}"), "`harnessctl inbox` shows the ids. Check --agent.")
}

fn acknowledge(tables: &mut Staged, agent: &Name, typed: &MessageId) -> Result<MessageId> {
    let mut incoming = find(tables, agent, typed)?.ok_or_else(|| unknown(agent, typed))?;
    if !std::mem::replace(&mut incoming.acknowledged, true) {
        tables.delete(tables::unread(agent).number(incoming.serial));
        tables.put(tables::inbox(agent).number(incoming.serial), &incoming)?;
        let (serial, queue) = (tables::next_serial(tables)?, || tables::queue(incoming.origin));
        let ack = Ack { id: incoming.id.clone(), sender: incoming.letter.from.clone(), reader: agent.clone() };
        tables.put(queue().number(serial), &(serial, Queued::Ack(ack)))?;
        Retention::begin(tables, serial, &incoming.letter, vec![queue().number(serial).into_bytes()])?;
        quota::settle(tables, incoming.serial, &incoming.letter)?;
    }
    Ok(incoming.id)
}

pub(super) fn receive(tables: &mut Staged, origin: NodeId, letter: Letter) -> Result<Delivery> {
    let agent = letter.to.clone();
    let content = letter.content.digest()?;
    let now = wall_clock();
    let id = MessageId::of(&Agent { node: origin, name: letter.from.clone() }, &letter.request)?;
    let first = find(tables, &agent, &id)?;
    if let Some(first) = &first
        && first.origin == origin
        && first.content_digest()? == content
    {
        return Ok(if first.acknowledged { Delivery::Acknowledged } else { Delivery::Stored });
    }
    let marker = || tables::quarantined(&agent, &id, content);
    let refusals = [
        (tables.get(&marker())?.is_some(), Refusal::Quarantined),
        (letter.expires_at <= now, Refusal::Expired),
        // A letter that lasts too long is refused, since its id is remembered until it expires.
        (letter.expires_at > now + MAX_MAIL_TTL + Span::days(1), Refusal::TooLasting),
    ];
    if let Some((_, refusal)) = refusals.into_iter().find(|(applies, _)| *applies) {
        return Ok(Delivery::Refused(refusal));
    }

    let serial = tables::next_serial(tables)?;
    let place = if first.is_some() { Place::Quarantine } else { Place::Inbox };
    if !Charge::begin(tables, place, serial, origin, &letter)? {
        return Ok(Delivery::Refused(Refusal::Full));
    }
    let incoming = Incoming { serial, id: id.clone(), origin, letter, acknowledged: false, dropped: None };
    let (fate, keys) = if first.is_some() {
        tracing::warn!(%id, node = %origin.short(), "quarantined a message whose id was already used for other content");
        let place = || tables::quarantine(&agent).number(serial);
        tables.put(place(), &incoming)?;
        tables.put(marker(), &())?;
        (Delivery::Refused(Refusal::Quarantined), vec![place().into_bytes(), marker().into_bytes()])
    } else {
        let (place, unread) = (|| tables::inbox(&agent).number(serial), || tables::unread(&agent).number(serial));
        tables.put(place(), &incoming)?;
        tables.put(unread(), &(serial, incoming.letter.expires_at))?;
        tables.put(tables::received(&agent, &id), &serial)?;
        (
            Delivery::Stored,
            vec![place().into_bytes(), unread().into_bytes(), tables::received(&agent, &id).into_bytes()],
        )
    };
    Retention::begin(tables, serial, &incoming.letter, keys).map(|()| fate)
}
