//! The body and notes that an import sends ahead of an item that is too large for one command.
//!
//! They are stored where the item will look for them. A stored part is never replaced by another, so an import that
//! gets to its end has found all its own parts in place, whatever other import of that id ran beside it.

use harness_proto::board::work::{ItemPart, MAX_NOTES, PartContent};
use harness_proto::{Code, Error, ItemId, Result, Span};
use serde::Serialize;

use crate::Board;
use crate::items::{body_of, notes_of};
use crate::table::{Key, Tables};

const MAX_ITEMS_IN_PARTS: usize = 256;
/// An import sends its parts one straight after another, so one that pauses for this long has been abandoned.
const PARTS_KEPT_FOR: Span = Span::seconds(120);

/// What went ahead of an item.
pub(crate) struct Ahead {
    pub id: ItemId,
    pub has_body: bool,
    pub notes: u32,
}

impl<T: Tables> Board<T> {
    /// Stores a part of an item that is still to come. For the last, returns what went ahead.
    pub(crate) fn take_part(&mut self, ItemPart { id, content }: ItemPart) -> Result<Option<Ahead>> {
        if self.has_item(&id)? {
            return Ok(None);
        }
        if self.meta.importing.get(&id).is_some_and(|until| *until <= self.meta.now) {
            self.discard_parts(&id)?;
        }
        let (needs_body, earlier_notes) = match content {
            PartContent::Body(_) => (false, 0),
            PartContent::Notes { after, .. } => (false, after),
            PartContent::Sent { body, notes } => (body, notes),
        };
        if (needs_body && self.tables.get(&body_of(&id))?.is_none())
            || (earlier_notes > 0 && self.tables.get(&notes_of(&id).number(earlier_notes.into()))?.is_none())
        {
            return Err(Error::invalid(format!("an earlier part of {id} is missing"), "Import the file again."));
        }
        match content {
            PartContent::Body(body) => self.store_part(&id, vec![(body_of(&id), body)])?,
            PartContent::Notes { after, notes } => {
                Error::at_most(MAX_NOTES, after as usize + notes.len(), "notes")?;
                let keys = (u64::from(after) + 1..).map(|number| notes_of(&id).number(number));
                self.store_part(&id, keys.zip(notes).collect())?;
            }
            PartContent::Sent { body, notes } => return Ok(Some(Ahead { id, has_body: body, notes })),
        }
        Ok(None)
    }

    /// Ends the import of an item, and deletes the parts that aren't its own.
    pub(crate) fn keep_only(&mut self, Ahead { id, has_body, notes }: &Ahead) -> Result<()> {
        self.meta.importing.remove(id);
        if !has_body {
            self.tables.delete(body_of(id));
        }
        self.tables.delete_all(notes_of(id).all().after(notes_of(id).number((*notes).into())))
    }

    pub(crate) fn discard_parts(&mut self, id: &ItemId) -> Result<()> {
        if !self.meta.importing.contains_key(id) {
            return Ok(());
        }
        self.keep_only(&Ahead { id: id.clone(), has_body: false, notes: 0 })
    }

    /// Deletes the parts of one abandoned import with each entry.
    pub(crate) fn forget_abandoned_parts(&mut self) -> Result<()> {
        let abandoned = self.meta.importing.iter().find(|(_, until)| **until <= self.meta.now);
        abandoned.map(|(id, _)| id.clone()).map_or(Ok(()), |id| self.discard_parts(&id))
    }

    fn store_part<V: Serialize>(&mut self, id: &ItemId, records: Vec<(Key<V>, V)>) -> Result<()> {
        let others = self.meta.importing.keys().filter(|other| *other != id).count();
        Error::at_most(MAX_ITEMS_IN_PARTS, others + 1, "large items being imported at once")?;
        let mut fresh = Vec::new();
        for (key, value) in records {
            let (key, value) = (key.into_bytes(), serde_json::to_vec(&value).map_err(Error::storage)?);
            match self.tables.get_bytes(&key)? {
                None => fresh.push((key, value)),
                Some(stored) if stored == value => {}
                Some(_) => {
                    return Err(Code::AlreadyExists.error(
                        format!(
                            "another import of {id}, with another body or other notes, is under way or was cut short \
                             less than {PARTS_KEPT_FOR} ago"
                        ),
                        "Import the file again later.",
                    ));
                }
            }
        }
        fresh.into_iter().for_each(|(key, value)| self.tables.set_bytes(key, Some(value)));
        self.meta.importing.insert(id.clone(), self.meta.now + PARTS_KEPT_FOR);
        Ok(())
    }
}
