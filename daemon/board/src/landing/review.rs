//! A person's verdict on saved work.

use crate::text_approval::not_what_was_seen;
use harness_proto::board::event::Subject;
use harness_proto::board::landing::{Approval, ApproveItem, RejectItem};
use harness_proto::board::work::Item;
use harness_proto::{Agent, Code, Error, EventKind, Result, Text};

use crate::Board;
use crate::items::{ItemRecord, Status};
use crate::table::Tables;

impl<T: Tables> Board<T> {
    pub(crate) fn approve_item(
        &mut self,
        agent: &Agent,
        ApproveItem { id, commit, text }: ApproveItem,
    ) -> Result<Box<Item>> {
        let mut item = self.item(&id)?;
        if item.unapproved.is_some() && commit.is_none() {
            return self.approve_text(agent, item, text);
        }
        if item.unapproved.is_some() || text.is_some() {
            return Err(not_what_was_seen(&id));
        }
        let state = item.state();
        let Some(change) = item.change.as_mut().filter(|_| item.status == Status::Review) else {
            let hint = "`harnessctl work list --state review` shows what waits for you.";
            return Err(Error::invalid(format!("{id} is {state}, and not in review"), hint));
        };
        let saved = change.work.commit.clone();
        if let Some(seen) = commit.filter(|seen| !saved.as_str().starts_with(seen.as_str())) {
            let message = format!("the work in review for {id} is {saved:.12}, and not {seen:.12}");
            return Err(Code::VerificationFailed.error(message, format!("See it with `harnessctl work diff {id}`.")));
        }
        change.approved =
            Some(Approval { base: change.work.base.clone(), commit: saved.clone(), by: self.address_of(agent) });
        self.record_review(&item, EventKind::Approved, agent, format!("commit {saved}").parse()?)?;
        self.admit_change(item)?;
        Ok(Box::new(self.view_item(&self.item(&id)?)))
    }

    /// Work that is in the queue can be rejected too, until it is being pushed.
    pub(crate) fn reject_item(&mut self, agent: &Agent, RejectItem { id, note }: RejectItem) -> Result<Box<Item>> {
        let mut item = self.item(&id)?;
        if item.unapproved.is_some() && !item.is_closed() {
            return self.reject_text(agent, item, note);
        }
        if item.status != Status::Review && !item.status.is_queued() {
            let hint = "`harnessctl work list --state review` shows what waits for you.";
            return Err(Error::invalid(format!("{id} is {}, so it has no work to reject", item.state()), hint));
        }
        self.queues.check_not_frozen(&id)?;
        self.free_files(&item)?;
        item.status = Status::Open;
        if let Some(change) = &mut item.change {
            change.approved = None;
            change.work.resume = true;
        }
        self.conclude_attempt(&item, EventKind::Rejected, Some(note.clone()))?;
        self.save_item(&item)?;
        self.record_review(&item, EventKind::Rejected, agent, note)?;
        Ok(Box::new(self.view_item(&item)))
    }

    fn record_review(&mut self, item: &ItemRecord, kind: EventKind, agent: &Agent, reason: Text) -> Result<()> {
        let subject = Subject {
            item: Some(item.id.clone()),
            by: Some(self.address_of(agent)),
            reason: Some(reason),
            ..Subject::default()
        };
        self.record(kind, agent, subject)
    }
}
