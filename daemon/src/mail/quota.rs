//! How much mail a node holds for each sender, so that one agent's flood stops only that agent.
//!
//! A letter is charged until it is settled: acknowledged, refused or expired. Its body is then kept as history if
//! there is room for that, and is otherwise dropped. Each node keeps its own accounts, for both ends of a letter.

use std::ops::ControlFlow;

use harness_board::table::{Key, Lookup, Tables};
use harness_proto::wire::mail::MailState;
use harness_proto::{Agent, Digest, Name, NodeId, Result, Timestamp, canonical};
use harness_store::Staged;
use serde::{Deserialize, Serialize};

use super::tables::{self, Account, Letter, Outgoing, Retention};
use crate::runtime::wall_clock;

const MAX_PAIR_BYTES: usize = 64 << 20;
const MAX_SENDER_BYTES: usize = 256 << 20;
/// Only a backstop against a node that invents senders.
const MAX_NODE_BYTES: usize = 4 << 30;
const MAX_SENDER_HISTORY_BYTES: usize = 32 << 20;
const MAX_NODE_HISTORY_BYTES: usize = 256 << 20;
/// What a letter's keys and other fields are reckoned at. A body that is no longer is always kept.
const LETTER_BYTES: usize = 1024;
pub const DROPPED_BODY: &str = "[this text is no longer kept]";
pub const SWEEP_STEP: usize = 1000;

/// The table that a letter is in.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    Outbox,
    Inbox,
    Quarantine,
}

/// What an unsettled letter counts for.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Charge {
    expires_at: Timestamp,
    serial: u64,
    place: Place,
    /// The node at the letter's other end.
    node: NodeId,
    from: Name,
    to: Name,
    bytes: usize,
}

/// A limit, and the account that it is on.
type Limit = (Account, usize);

fn charges() -> Key<Charge> {
    Key::table("charge")
}

fn charge_key(expires_at: Timestamp, serial: u64) -> Key<Charge> {
    charges().number(expires_at.millis()).number(serial)
}

impl Charge {
    /// Charges a letter, unless an account is full. Returns whether it did.
    pub fn begin(tables: &mut Staged, place: Place, serial: u64, node: NodeId, letter: &Letter) -> Result<bool> {
        let Letter { from, to, expires_at, content, .. } = letter;
        let bytes = LETTER_BYTES + content.body.as_str().len();
        let charge = Self { expires_at: *expires_at, serial, place, node, from: from.clone(), to: to.clone(), bytes };
        let limits = charge.limits()?;
        if !has_room(tables, &limits)? && (expire(tables)? == 0 || !has_room(tables, &limits)?) {
            return Ok(false);
        }
        limits.iter().try_for_each(|(account, _)| account.add(tables, bytes))?;
        tables.put(charge_key(*expires_at, serial), &charge).map(|()| true)
    }

    /// The first is for this sender and recipient, and the others are wider.
    fn limits(&self) -> Result<Vec<Limit>> {
        let recipient = Agent { node: self.node, name: self.to.clone() };
        let mut limits = vec![
            (self.senders_account(("to", recipient))?, MAX_PAIR_BYTES),
            (self.senders_account("all")?, MAX_SENDER_BYTES),
        ];
        limits.extend((self.place != Place::Outbox).then_some((Account::Unread(self.node), MAX_NODE_BYTES)));
        Ok(limits)
    }

    fn senders_account(&self, purpose: impl Serialize) -> Result<Account> {
        let origin = (self.place != Place::Outbox).then_some(self.node);
        Ok(Account::Sender(Digest::of(canonical::to_string(&(origin, &self.from, purpose))?)))
    }

    fn end(self, tables: &mut Staged, has_expired: bool) -> Result<()> {
        tables.delete(charge_key(self.expires_at, self.serial));
        let limits = self.limits()?;
        limits.iter().try_for_each(|(account, _)| account.subtract(tables, self.bytes))?;
        // The record stays though nobody here asked for it, and letters that expire at once must not be free.
        if has_expired && self.place != Place::Outbox {
            self.retain(tables, &limits[1..], self.bytes.min(2 * LETTER_BYTES))?;
        }
        if self.bytes <= 2 * LETTER_BYTES {
            return Ok(());
        }
        let of_node = if self.place == Place::Outbox { Account::To(self.node) } else { Account::From(self.node) };
        let history = [(self.senders_account("history")?, MAX_SENDER_HISTORY_BYTES), (of_node, MAX_NODE_HISTORY_BYTES)];
        if has_room(tables, &history)? { self.retain(tables, &history, self.bytes) } else { self.drop_body(tables) }
    }

    /// Charges accounts until the letter's records are deleted.
    fn retain(&self, tables: &mut Staged, limits: &[Limit], bytes: usize) -> Result<()> {
        limits.iter().try_for_each(|(account, _)| Retention::charge(tables, self.expires_at, *account, bytes))
    }

    fn drop_body(&self, tables: &mut Staged) -> Result<()> {
        let key = match self.place {
            Place::Inbox => tables::inbox(&self.to).number(self.serial),
            Place::Quarantine => tables::quarantine(&self.to).number(self.serial),
            Place::Outbox => {
                let key = tables::outbox(&self.from).number(self.serial);
                let Some(mut outgoing) = tables.get(&key)? else { return Ok(()) };
                outgoing.letter.content.body = DROPPED_BODY.parse()?;
                tables.delete(tables::queue(self.node).number(self.serial));
                return tables.put(key, &outgoing);
            }
        };
        let Some(mut incoming) = tables.get(&key)? else { return Ok(()) };
        incoming.dropped = Some(incoming.content_digest()?);
        incoming.letter.content.body = DROPPED_BODY.parse()?;
        tables.put(key, &incoming)
    }
}

/// Frees what a letter was charged. Call it after the letter's record is written, since it may change that.
pub fn settle(tables: &mut Staged, serial: u64, letter: &Letter) -> Result<()> {
    tables.get(&charge_key(letter.expires_at, serial))?.map_or(Ok(()), |charge| charge.end(tables, false))
}

/// Stores a sent letter in a new state, and settles it if nothing more can become of it.
pub fn update(tables: &mut Staged, outgoing: &Outgoing) -> Result<()> {
    tables.put(tables::outbox(&outgoing.letter.from).number(outgoing.serial), outgoing)?;
    match outgoing.state {
        MailState::Queued | MailState::Delivered => Ok(()),
        MailState::Acknowledged | MailState::Dead => settle(tables, outgoing.serial, &outgoing.letter),
    }
}

/// Settles some of the letters that have expired, and returns how many.
pub fn expire(tables: &mut Staged) -> Result<usize> {
    let mut due = Vec::new();
    tables.walk(charges().all(), |charge| {
        if due.len() == SWEEP_STEP || wall_clock() < charge.expires_at {
            return Ok(ControlFlow::Break(()));
        }
        due.push(charge);
        Ok(ControlFlow::Continue(()))
    })?;
    let count = due.len();
    due.into_iter().try_for_each(|charge| charge.end(tables, true)).map(|()| count)
}

fn has_room(tables: &Staged, limits: &[Limit]) -> Result<bool> {
    limits.iter().try_fold(true, |so_far, (account, limit)| Ok(so_far && account.used(tables)? < *limit))
}
