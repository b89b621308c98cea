//! The board's recent history, and the receipts that came with `done` and `fail`.

use harness_proto::board::event::{Event, Subject};
use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Code, EventKind, Fence, Result};

use crate::Board;
use crate::table::{Key, Tables};

const EVENTS_KEPT: u64 = 100_000;

pub(crate) fn events() -> Key<Event> {
    Key::table("event")
}

fn carried() -> Key<SignedReceipt> {
    Key::table("carried")
}

impl<T: Tables> Board<T> {
    pub fn last_event(&self) -> u64 {
        self.meta.event
    }

    /// The events after `cursor`, with no gap.
    pub fn events_after(&self, cursor: u64, limit: usize) -> Result<Vec<Event>> {
        let page = self.tables.list(events().all().after(events().number(cursor)), limit)?;
        match page.first() {
            Some(first) if cursor != 0 && first.cursor != cursor + 1 => Err(Code::CursorExpired.error(
                format!("the events after cursor {cursor} are no longer kept; the oldest is {}", first.cursor),
                "Read the board afresh, then watch from cursor 0, the oldest event kept, or with none.",
            )),
            _ => Ok(page),
        }
    }

    /// The event that ended a lease, if that was recent.
    pub fn ending_of(&self, fence: Fence) -> Result<Option<Event>> {
        if self.leases.get(fence).is_some() {
            return Ok(None);
        }
        Ok(self
            .tables
            .list(events().all().descending(), 500)?
            .into_iter()
            .find(|event| event.subject.fence == Some(fence)))
    }

    /// How many receipts have come with `done` and `fail`.
    pub fn carried_count(&self) -> u64 {
        self.meta.carried
    }

    pub fn carried_from(&self, index: u64, limit: usize) -> Result<Vec<SignedReceipt>> {
        self.tables.list(carried().all().starting_at(carried().number(index)), limit)
    }

    pub(crate) fn carry(&mut self, receipt: &SignedReceipt) -> Result<()> {
        self.tables.put(carried().number(self.meta.carried), receipt)?;
        self.meta.carried += 1;
        Ok(())
    }

    pub(crate) fn emit(&mut self, kind: EventKind, subject: Subject) -> Result<()> {
        self.meta.event += 1;
        let cursor = self.meta.event;
        if let Some(oldest) = cursor.checked_sub(EVENTS_KEPT) {
            self.tables.delete(events().number(oldest));
        }
        self.tables.put(events().number(cursor), &Event { cursor, at: self.meta.wall, kind, subject })
    }
}
