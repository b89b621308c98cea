//! Reading the tables beside a board that is in use, so that entries never wait for a query's reads of the disk.

use harness_proto::{Agent, ItemId, Result};

use crate::Board;
use crate::items::{ItemRecord, closed_item, no_such_item};
use crate::table::{Lookup, Tables};

/// A board behind a lock. Its tables are read with the lock released, so each read may find them a little newer.
pub trait Shared: Lookup {
    type Tables: Tables;

    /// `read` holds the lock, and must look only at what is in memory.
    fn with_board<R>(&self, read: impl FnOnce(&Board<Self::Tables>) -> R) -> R;
}

/// The queries that need the tables.
pub struct Reader<S> {
    pub(crate) tables: S,
}

impl<S: Shared> Reader<S> {
    pub fn new(tables: S) -> Self {
        Self { tables }
    }

    pub fn has_item(&self, id: &ItemId) -> Result<bool> {
        Ok(self.find_item(id, |_, _| ())?.is_some())
    }

    pub fn holder_of(&self, id: &ItemId) -> Result<Option<Agent>> {
        self.with_item(id, |board, item| Some(board.leases.get(item.fence()?)?.holder.clone()))
    }

    pub(crate) fn item(&self, id: &ItemId) -> Result<ItemRecord> {
        self.with_item(id, |_, item| item.clone())
    }

    pub(crate) fn with_item<R>(&self, id: &ItemId, read: impl Fn(&Board<S::Tables>, &ItemRecord) -> R) -> Result<R> {
        self.find_item(id, read)?.ok_or_else(|| no_such_item(id))
    }

    pub(crate) fn find_item<R>(
        &self,
        id: &ItemId,
        read: impl Fn(&Board<S::Tables>, &ItemRecord) -> R,
    ) -> Result<Option<R>> {
        let open = || self.tables.with_board(|board| board.items.open(id).map(|item| read(board, item)));
        if let Some(found) = open() {
            return Ok(Some(found));
        }
        let closed = self.tables.get(&closed_item(id))?;
        // The item may have been reopened between the two looks.
        Ok(closed.map(|item| self.tables.with_board(|board| read(board, &item))).or_else(open))
    }
}
