//! Items that are not offered until their time has come, or until a file that they need is free.

use harness_proto::board::event::Subject;
use harness_proto::board::lease::{Hold, Refused};
use harness_proto::board::work::ItemState;
use harness_proto::{EventKind, Result, Timestamp};

use super::ItemRecord;
use crate::Board;
use crate::holds::{check_globs, check_paths};
use crate::table::Tables;

/// The leader appends more entries for the rest.
const MAX_WOKEN_AT_ONCE: usize = 256;

impl ItemRecord {
    pub fn deferred_until(&self) -> Option<Timestamp> {
        self.not_before.filter(|_| self.is_deferred)
    }

    /// Takes on the paths of `holds` in its repository, or else in the first's, unless that would be too many.
    pub fn add_paths(&mut self, holds: &[&Hold]) {
        let repo = self.repo.clone().or_else(|| holds.first()?.repo.clone());
        let more = holds.iter().filter(|hold| hold.repo == repo).flat_map(|hold| &hold.paths);
        let paths = self.paths.iter().chain(more).cloned().collect::<std::collections::BTreeSet<_>>();
        if paths != self.paths && check_paths(repo.as_ref(), paths.iter()).and_then(|()| check_globs(&paths)).is_ok() {
            self.repo = repo;
            self.paths = paths;
        }
    }
}

impl<T: Tables> Board<T> {
    /// The wall time at which the board next needs an entry, to wake an item.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.items.deferred.first().map(|(time, _)| *time)
    }

    pub(crate) fn defer(&self, item: &mut ItemRecord, not_before: Option<Timestamp>) {
        item.not_before = not_before.or(item.not_before);
        item.is_deferred = item.not_before > Some(self.meta.wall);
    }

    pub(crate) fn wake_deferred(&mut self) -> Result<()> {
        for _ in 0..MAX_WOKEN_AT_ONCE {
            let due = self.items.deferred.first().filter(|(time, _)| *time <= self.meta.wall);
            let Some(item) = due.and_then(|(_, rank)| self.items.with_rank(*rank)).cloned() else { break };
            self.save_woken(ItemRecord { is_deferred: false, ..item })?;
        }
        Ok(())
    }

    /// Gives the item the paths that its attempt had and those that it was refused, so that the next gets them all at once.
    pub(crate) fn await_refused(&self, item: &mut ItemRecord, had: &Hold, Refused { hold, behind }: Refused) {
        item.add_paths(&[&hold, had]);
        item.behind = self.leases.get(behind).map(|lease| lease.fence).or_else(|| self.holder_in_the_way(&item.hold()));
    }

    /// For an item whose `behind` has ended. Its files may have gone straight on to the landing queue.
    pub(crate) fn look_behind(&mut self, item: ItemRecord) -> Result<()> {
        let behind = self.holder_in_the_way(&item.hold());
        self.save_woken(ItemRecord { behind, ..item })
    }

    fn save_woken(&mut self, item: ItemRecord) -> Result<()> {
        self.save_item(&item)?;
        if item.state() != ItemState::Ready {
            return Ok(());
        }
        self.emit(EventKind::Unblocked, Subject { item: Some(item.id), ..Subject::default() })
    }
}
