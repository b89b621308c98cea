//! The board's recent history, and the receipts that came with `done` and `fail`.

use std::ops::ControlFlow;

use harness_proto::board::event::{Event, Subject};
use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Code, EventKind, Fence, Result, Timestamp};

use crate::table::{Key, Tables};
use crate::{Board, Reader, Shared, Topic};

const EVENTS_KEPT: u64 = 100_000;
/// Each member's ledger files a carried receipt within moments, and keeps it for good.
const CARRIED_KEPT: u64 = 4096;

pub(crate) fn events() -> Key<Event> {
    Key::table("event")
}

fn carried() -> Key<SignedReceipt> {
    Key::table("carried")
}

impl<S: Shared> Reader<S> {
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

    /// Visits the events from `since` on, the newest first. Returns whether some of them are no longer kept.
    pub(crate) fn walk_events_since(&self, since: Timestamp, mut visit: impl FnMut(Event)) -> Result<bool> {
        let mut has_gap = false;
        self.tables.walk(events().all().descending(), |event| {
            has_gap = event.at >= since && event.cursor > 1;
            if event.at < since {
                return Ok(ControlFlow::Break(()));
            }
            visit(event);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(has_gap)
    }

    /// The event that ended a lease, if that was recent.
    pub fn ending_of(&self, fence: Fence) -> Result<Option<Event>> {
        if self.tables.with_board(|board| board.leases.get(fence).is_some() || fence > board.meta.fence) {
            return Ok(None);
        }
        let (mut ending, mut left) = (None, 500);
        self.tables.walk(events().all().descending(), |event| {
            left -= 1;
            ending = Some(event).filter(|event| event.subject.fence == Some(fence));
            Ok(if ending.is_some() || left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(ending)
    }

    /// The receipts from `index` on that are still kept, and the index after them.
    pub fn carried_from(&self, index: u64, limit: usize) -> Result<(Vec<SignedReceipt>, u64)> {
        let (first, end) = self.tables.with_board(|board| (index.max(board.meta.first_carried), board.meta.carried));
        if first >= end {
            return Ok((Vec::new(), index));
        }
        let found = self.tables.list(carried().all().starting_at(carried().number(first)), limit)?;
        let next = first + found.len() as u64;
        Ok((found, next))
    }
}

impl<T: Tables> Board<T> {
    pub fn last_event(&self) -> u64 {
        self.meta.event
    }

    /// Deletes more than an entry can add, so that what rules 1 left goes too.
    pub(crate) fn forget_old_carried(&mut self) {
        let first = self.meta.first_carried;
        self.meta.first_carried = self.meta.carried.saturating_sub(CARRIED_KEPT).clamp(first, first + CARRIED_KEPT);
        (first..self.meta.first_carried).for_each(|index| self.tables.delete(carried().number(index)));
    }

    pub(crate) fn carry(&mut self, receipt: &SignedReceipt) -> Result<()> {
        self.tables.put(carried().number(self.meta.carried), receipt)?;
        self.meta.carried += 1;
        self.topics.insert(Topic::Chores);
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
