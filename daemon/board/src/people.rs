//! What only a person can say of an item: the answer to its question, or that it is done.

use harness_proto::board::work::{AnswerItem, CloseItem, Item};
use harness_proto::{Agent, Error, EventKind, Result};

use crate::Board;
use crate::item_commands::closed_error;
use crate::items::Status;
use crate::leases::Ending;
use crate::table::Tables;

impl<T: Tables> Board<T> {
    /// The answer becomes a note, which the next attempt's brief has beside the question.
    pub(crate) fn answer_item(&mut self, agent: &Agent, AnswerItem { id, text }: AnswerItem) -> Result<Box<Item>> {
        let mut item = self.item(&id)?;
        if item.status != Status::Asking {
            let hint = "`harnessctl work list --state asking` shows the questions, and `work note` leaves a note.";
            return Err(Error::invalid(format!("{id} is {}, and has no question", item.state()), hint));
        }
        if text.as_str().trim_ascii().is_empty() {
            return Err(Error::invalid("the answer is empty", "Say what the agent should do."));
        }
        self.leave_note(&mut item, agent, format!("Answer: {text}").parse()?)?;
        item.status = Status::Open;
        self.save_and_record(&item, EventKind::Answered, agent, Some(text))
    }

    /// It needs no evidence, and its receipt names who said so. An agent that is at work on it loses its lease.
    pub(crate) fn close_item(&mut self, agent: &Agent, CloseItem { id, commit, note }: CloseItem) -> Result<Box<Item>> {
        let mut item = self.item(&id)?;
        if item.is_closed() {
            return Err(closed_error(&item));
        }
        self.queues.check_not_frozen(&id)?;
        note.clone().into_iter().try_for_each(|note| self.leave_note(&mut item, agent, note))?;
        if let Some(fence) = item.fence() {
            let note = Some("a person has closed the item".parse()?);
            self.end_lease(fence, Ending { by: Some(agent.clone()), note, ..Ending::new(EventKind::Stolen) })?;
        }
        self.free_files(&item)?;
        item.status = Status::Done;
        item.commit = commit;
        // Whatever an agent had saved is not what was done.
        item.change = None;
        let closed = self.save_and_record(&item, EventKind::Done, agent, note)?;
        self.unblock_dependents(&item).map(|()| closed)
    }
}
