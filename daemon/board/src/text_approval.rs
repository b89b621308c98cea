//! A stranger's text, which no agent gets until a person has approved it.
//!
//! The mark is apart from the item's status, so that neither reopening nor editing the item takes it off.

use harness_proto::board::backlog::Unapproved;
use harness_proto::board::event::Subject;
use harness_proto::board::work::{Item, ItemState};
use harness_proto::{Agent, Code, Digest, EventKind, ItemId, Label, Result, Text, canonical};

use crate::Board;
use crate::items::{ItemRecord, Status, body_of};
use crate::table::Tables;

impl<T: Tables> Board<T> {
    /// Call this once an item has its new title and body. `stranger` wrote them, if one did.
    pub(crate) fn mark_text(&self, item: &mut ItemRecord, stranger: Option<Label>) -> Result<()> {
        let Some(by) = stranger.or(item.unapproved.take().map(|unapproved| unapproved.by)) else { return Ok(()) };
        let body = if item.has_body { self.tables.get(&body_of(&item.id))? } else { None };
        let text = Digest::of(canonical::to_string(&(&item.title, body))?);
        item.unapproved = Some(Box::new(Unapproved { by, text }));
        Ok(())
    }

    pub(crate) fn announce_text(&mut self, item: &ItemRecord) -> Result<()> {
        if item.unapproved.is_none() || item.state() != ItemState::Review {
            return Ok(());
        }
        let reason = Some("its text waits for approval".parse()?);
        self.emit(EventKind::InReview, Subject { item: Some(item.id.clone()), reason, ..Subject::default() })
    }

    pub(crate) fn approve_text(
        &mut self,
        agent: &Agent,
        mut item: ItemRecord,
        seen: Option<Digest>,
    ) -> Result<Box<Item>> {
        let text = item.unapproved.take().map(|unapproved| unapproved.text);
        let Some(text) = text.filter(|text| seen.is_none_or(|seen| seen == *text)) else {
            return Err(not_what_was_seen(&item.id));
        };
        self.save_and_record(&item, EventKind::Approved, agent, Some(format!("text {text}").parse()?))
    }

    /// There is no agent to send it back to, so the item is cancelled.
    pub(crate) fn reject_text(&mut self, agent: &Agent, mut item: ItemRecord, note: Text) -> Result<Box<Item>> {
        item.status = Status::Cancelled;
        self.save_and_record(&item, EventKind::Cancelled, agent, Some(note))
    }
}

/// An agent may read its item again at any time, and its work may be sent back to it.
pub(crate) fn check_takes_strangers_text(item: &ItemRecord) -> Result<()> {
    if item.fence().is_none() && item.status != Status::Review && !item.status.is_queued() {
        return Ok(());
    }
    let message = format!("{} is {}, so it keeps its text until that attempt has ended", item.id, item.state());
    Err(Code::Held.error(message, "Try again then."))
}

pub(crate) fn not_what_was_seen(id: &ItemId) -> harness_proto::Error {
    let message = format!("what waits for approval in {id} is not what you named");
    Code::VerificationFailed.error(message, format!("See it with `harnessctl work show {id}`."))
}
