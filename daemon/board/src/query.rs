//! Reading the board. Entries wait while memory is read, so each such read does a bounded amount of work.

use crate::items::fields_of;
use crate::search::{Found, Place};
use harness_proto::Digest;
use harness_proto::api::FoundItem;
use harness_proto::board::backlog::Fields;
use std::cmp::Reverse;
use std::ops::ControlFlow;

use harness_proto::api::{Check, Export, Exported, Items, Leases, ListItems, ListLeases, MAX_PAGE, Tally};
use harness_proto::board::lease::{Lease, LeaseRef};
use harness_proto::board::work::{ItemDetail, ItemState, PortableItem, Predecessor};
use harness_proto::{Agent, Code, Error, Fence, ItemId, Result, SpaceTime, Span, Text, canonical};

use crate::budget::{Budget, Terms};
use crate::holds::{HoldSet, check_hold};
use crate::items::{ItemRecord, Rank, Status, attempts_at, body_of, notes_of, serials};
use crate::leases::ATTEMPTS_KEPT;
use crate::table::Tables;
use crate::{Board, Reader, Shared};

/// How many items one page may look at.
const MAX_EXAMINED: usize = 5_000;

/// Open items come first, by rank. Closed ones follow, newest first.
#[derive(Clone, Copy)]
enum Cursor {
    Open(Option<Rank>),
    Closed(u64),
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        Some(match text.split_once('.')? {
            ("closed", serial) => Self::Closed(serial.parse().ok()?),
            (priority, serial) => Self::Open(Some((priority.parse().ok()?, serial.parse().ok()?))),
        })
    }

    fn after(place: Place) -> String {
        match place {
            Place::Open(priority, serial) => format!("{priority}.{serial}"),
            Place::Closed(Reverse(serial)) => format!("closed.{serial}"),
        }
    }
}

impl<S: Shared> Reader<S> {
    pub fn list_items(&self, agent: &Agent, query: &ListItems) -> Result<Items> {
        let cursor = query.cursor.as_deref().map_or(Some(Cursor::Open(None)), Cursor::parse);
        let cursor = cursor.ok_or_else(|| {
            Error::invalid("that is not a cursor of `work list`", "Pass the `next` of the page before.")
        })?;
        let limit = query.limit.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE);
        if query.search.is_some() || query.parent.is_some() || query.skip.is_some() {
            return self.search_items(agent, query, cursor, limit);
        }
        let mut page = self.scan_items(agent, query, cursor, limit)?;
        let counted = self.tables.with_board(|board| match query.state {
            _ if query.cursor.is_none() && page.next.is_none() => Some(page.items.len()),
            _ if query.label.is_some() || query.mine => None,
            Some(state) => (!state.is_closed()).then(|| board.items.count(state)),
            None => Some(board.meta.item_serial as usize),
        });
        page.total = match counted {
            None if self.is_cheap_to_index() => Some(self.search(agent, query, None, 0)?.total),
            counted => counted,
        };
        Ok(page)
    }

    fn search_items(&self, agent: &Agent, query: &ListItems, cursor: Cursor, limit: usize) -> Result<Items> {
        query.parent.iter().try_for_each(|parent| self.with_item(parent, |_, _| ()))?;
        let after = match cursor {
            Cursor::Open(rank) => rank.map(|(priority, serial)| Place::Open(priority, serial)),
            Cursor::Closed(serial) => Some(Place::Closed(Reverse(serial))),
        };
        let skip = query.skip.unwrap_or(0) as usize;
        let Found { total, mut page } = self.search(agent, query, after, skip + limit + 1)?;
        page.drain(..skip.min(page.len()));
        let next = page.get(limit).map(|_| Cursor::after(page[limit - 1].0));
        page.truncate(limit);
        let items = page.iter().map(|(_, id)| self.with_item(id, Board::view_item)).collect::<Result<_>>()?;
        Ok(Items { items, total: Some(total), stale: false, next })
    }

    fn scan_items(&self, agent: &Agent, query: &ListItems, cursor: Cursor, limit: usize) -> Result<Items> {
        let wants_closed = query.state.is_some_and(ItemState::is_closed);
        let matches = |board: &Board<S::Tables>, item: &ItemRecord| {
            query.state.is_none_or(|state| state == item.state())
                && query.label.as_ref().is_none_or(|label| item.labels.contains(label))
                && (!query.mine
                    || item
                        .fence()
                        .and_then(|fence| board.leases.get(fence))
                        .is_some_and(|lease| lease.holder == *agent))
        };

        let mut page = Items::default();
        let mut examined = 0;
        let mut last = None;
        let mut visit = |board: &Board<S::Tables>, item: Option<&ItemRecord>, position: String| {
            let hit = item.filter(|item| matches(board, item));
            examined += 1;
            if examined > MAX_EXAMINED || (hit.is_some() && page.items.len() == limit) {
                page.next = last.take();
                return ControlFlow::Break(());
            }
            page.items.extend(hit.map(|item| board.view_item(item)));
            last = Some(position);
            ControlFlow::Continue(())
        };
        let before = match cursor {
            Cursor::Open(rank) if !wants_closed => {
                let full = self.tables.with_board(|board| {
                    board
                        .items
                        .ranked_after(rank)
                        .try_for_each(|item| visit(board, Some(item), Cursor::after(Place::of(item))))
                        .is_break()
                });
                (!full && query.state.is_none() && !query.mine).then_some(u64::MAX)
            }
            Cursor::Open(_) => Some(u64::MAX),
            Cursor::Closed(serial) => Some(serial),
        };
        if let Some(before) = before {
            self.tables.walk(serials().all().descending().after(serials().number(before)), |(serial, id)| {
                let closed = self.with_item(&id, |_, item| item.is_closed().then(|| item.clone()))?;
                Ok(self.tables.with_board(|board| visit(board, closed.as_ref(), format!("closed.{serial}"))))
            })?;
        }
        Ok(page)
    }

    pub fn find_items(&self, ids: &[ItemId]) -> Result<Vec<FoundItem>> {
        Error::at_most(MAX_PAGE, ids.len(), "ids")?;
        let describe = |_: &Board<S::Tables>, item: &ItemRecord| FoundItem {
            id: item.id.clone(),
            repo: item.repo.clone(),
            title: Digest::of(item.title.as_str()),
            is_incomplete: item.children.incomplete,
        };
        ids.iter().filter_map(|id| self.find_item(id, describe).transpose()).collect()
    }

    pub fn show_item(&self, id: &ItemId) -> Result<ItemDetail> {
        let (view, item) = self.with_item(id, |board, item| (board.view_item(item), item.clone()))?;
        let mut predecessors = Vec::new();
        for earlier in item.after.difference(&view.blocked_by) {
            let ItemRecord { id, title, commit, change, status, unapproved, .. } = self.item(earlier)?;
            // A predecessor's title goes into the next agent's brief.
            let title = if unapproved.is_some() { id.as_str().parse()? } else { title };
            let files = change.map(|change| change.work.paths()).unwrap_or_default();
            predecessors.extend((status == Status::Done).then_some(Predecessor { id, title, commit, files }));
        }
        Ok(ItemDetail {
            item: view,
            predecessors,
            change: item.change.as_deref().cloned(),
            body: self.body(&item)?,
            fields: self.fields(&item)?,
            notes: self.tables.list(notes_of(id).all(), item.notes as usize)?,
            checks: item.checks,
            history: self.tables.list(attempts_at(id).all(), ATTEMPTS_KEPT as usize)?,
        })
    }

    /// An import that was never finished may have left a body, or notes, under the id of a later item.
    pub(crate) fn body(&self, item: &ItemRecord) -> Result<Option<Text>> {
        if item.has_body { self.tables.get(&body_of(&item.id)) } else { Ok(None) }
    }

    fn fields(&self, item: &ItemRecord) -> Result<Fields> {
        if item.has_fields { self.tables.require(&fields_of(&item.id)) } else { Ok(Fields::new()) }
    }

    /// Items by the order of adding, from after the serial `cursor`.
    pub fn export_items(&self, Export { cursor, newest_first, from_note }: Export) -> Result<Exported> {
        const PAGE: usize = 250;
        const PAGE_BYTES: usize = 1 << 20;
        let (all, first) = if newest_first { (serials().all().descending(), u64::MAX) } else { (serials().all(), 0) };
        let mut done = cursor.unwrap_or(first);
        let ids = self.tables.list(all.after(serials().number(done)), PAGE)?;
        let mut items = Vec::new();
        let mut bytes = 0;
        let mut notes_sent = from_note.unwrap_or(0);
        for (serial, id) in &ids {
            let record = self.item(id)?;
            let notes = record.notes as u32;
            let mut item = self.portable(record)?;
            bytes += canonical::to_string(&item)?.len();
            for sent in std::mem::take(&mut notes_sent)..notes {
                if bytes >= PAGE_BYTES && from_note.is_some() && !item.notes.is_empty() {
                    items.push(item);
                    return Ok(Exported { items, stale: false, next: Some(done), next_note: sent });
                }
                let note = self.tables.require(&notes_of(id).number(u64::from(sent) + 1))?;
                bytes += canonical::to_string(&note)?.len();
                item.notes.push(note);
            }
            items.push(item);
            done = *serial;
            if bytes >= PAGE_BYTES {
                break;
            }
        }
        let has_more = ids.len() == PAGE || items.len() < ids.len();
        Ok(Exported { items, stale: false, next: has_more.then_some(done), next_note: 0 })
    }

    /// An item without its notes.
    fn portable(&self, item: ItemRecord) -> Result<PortableItem> {
        Ok(PortableItem {
            body: self.body(&item)?,
            fields: self.fields(&item)?,
            notes: Vec::new(),
            state: Some(item.state()),
            id: item.id,
            title: item.title,
            priority: item.priority,
            labels: item.labels,
            after: item.after,
            repo: item.repo,
            paths: item.paths,
            needs: item.needs,
            checks: item.checks,
            max_attempts: Some(item.max_attempts),
            parent: item.parent,
            parked_because: item.parked_because.filter(|_| item.status == Status::Parked),
            stranger: item.unapproved.map(|unapproved| unapproved.by),
            not_before: item.not_before,
        })
    }
}

impl<T: Tables> Board<T> {
    /// An open item that was there before this one, and has its title.
    pub fn duplicate_of(&self, id: &ItemId) -> Option<ItemId> {
        Some(self.items.earlier_with_title_of(self.items.open(id)?)?.id.clone())
    }

    pub fn tally(&self) -> Tally {
        let [ready, blocked, claimed, parked] =
            [ItemState::Ready, ItemState::Blocked, ItemState::Claimed, ItemState::Parked]
                .map(|state| self.items.count(state));
        let [landing, review, asking, waiting] =
            [ItemState::Landing, ItemState::Review, ItemState::Asking, ItemState::Waiting]
                .map(|state| self.items.count(state));
        Tally { ready, blocked, claimed, landing, review, asking, waiting, parked, leases: self.leases.count() }
    }

    pub fn list_leases(&self, agent: &Agent, query: &ListLeases, now: SpaceTime) -> Leases {
        let cursor = query.cursor.unwrap_or_default();
        let mut found: Box<dyn Iterator<Item = _>> = if query.mine {
            Box::new(self.leases.of(agent).filter(|lease| lease.fence > cursor))
        } else {
            Box::new(self.leases.after(cursor))
        };
        let leases: Vec<_> = found.by_ref().take(MAX_PAGE).map(|lease| self.view_lease(lease, now)).collect();
        let next = found.next().and(leases.last()).map(|lease| lease.fence);
        Leases { leases, stale: false, next }
    }

    /// The lease, if it is current and covers all that `check` names.
    pub fn check(&self, check: &Check, now: SpaceTime) -> Result<Lease> {
        check_hold(&check.hold)?;
        let lease =
            self.leases.get(check.fence).filter(|lease| lease.confirmed).ok_or_else(|| Error::stale(check.fence))?;
        let budget = &mut Budget::new(Terms::Full);
        let lacking = lease.hold_set().lacks(&HoldSet::new(check.item.as_ref(), &check.hold, false), budget);
        if let Some(part) = lacking.map_err(|_| budget.refusal())? {
            let message = format!("fence {} does not cover {part}", lease.fence);
            return Err(self.with_holder_details(
                lease,
                Code::NotCovered.error(message, "Its holder can add paths with `harnessctl extend`."),
            ));
        }
        Ok(self.view_lease(lease, now))
    }

    /// The fence of the attempt that an agent's name is for, if a worker gave it that name.
    pub fn attempt_of(&self, agent: &Agent) -> Option<Fence> {
        self.leases.of(agent).take(8).find(|lease| lease.has_worktree()).map(|lease| lease.fence)
    }

    /// The TTL of a lease that `agent` holds. `None` if this replica hasn't seen it granted yet.
    pub fn ttl_of(&self, agent: &Agent, fence: Fence) -> Result<Option<Span>> {
        if fence > self.meta.fence {
            Ok(None)
        } else {
            self.own_lease(agent, &LeaseRef::Fence(fence)).map(|lease| Some(lease.ttl))
        }
    }
}
