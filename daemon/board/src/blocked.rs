//! What blocks what: every blocked item, traced to the item at the head of its chain.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use harness_proto::api::{Blocked, BlockedItem, ListBlocked};
use harness_proto::board::work::ItemState;
use harness_proto::{ItemId, Result};

use crate::{Board, Reader, Shared};

/// How many items are read before entries get a turn.
const STRIDE: usize = 2_000;
const MAX_WAITS_SHOWN: usize = 8;

/// Each blocked item, with its predecessors and children that are not done.
type Waits = BTreeMap<ItemId, Vec<ItemId>>;

impl<S: Shared> Reader<S> {
    pub fn list_blocked(&self, ask: &ListBlocked) -> Result<Blocked> {
        let waits = self.waits();
        let mut waiting = BTreeMap::<&ItemId, Vec<&ItemId>>::new();
        for (later, earlier) in &waits {
            earlier.iter().for_each(|earlier| waiting.entry(earlier).or_default().push(later));
        }
        if let Some(id) = &ask.behind
            && let Some(parent) = self.with_item(id, Board::view_item)?.parent
        {
            waiting.entry(id).or_default().retain(|later| **later != parent);
        }
        let mut causes: Vec<_> = match &ask.behind {
            Some(id) => vec![id],
            None => waiting.keys().copied().filter(|id| !waits.contains_key(*id)).collect(),
        };
        if ask.stranded {
            // A closed item that still blocks another was cancelled.
            let is_stuck =
                |board: &Board<_>, id| board.items.open(id).is_none_or(|item| item.state() == ItemState::Parked);
            causes.retain(|id| self.tables.with_board(|board| is_stuck(board, *id)));
        }
        causes.sort_by_key(|id| Reverse(waiting.get(id).map(Vec::len)));

        let mut seen = BTreeSet::new();
        let mut found = Vec::new();
        for cause in causes {
            let mut next = vec![(cause, cause)];
            while let Some((id, from)) = next.pop() {
                found.extend((id != cause).then_some((id, from, cause)));
                let unseen = waiting.get(id).into_iter().flatten().rev().filter(|later| seen.insert(**later));
                next.extend(unseen.map(|later| (*later, id)));
            }
        }

        let mut page = Blocked { total: found.len(), ..Blocked::default() };
        let mut others = BTreeSet::new();
        for (id, from, cause) in ask.window.cut(found) {
            let rest = waits[id].iter().filter(|earlier| *earlier != from);
            let waits_for: Vec<_> = [from].into_iter().chain(rest).take(MAX_WAITS_SHOWN).cloned().collect();
            others.extend(waits_for.iter().chain([cause]).cloned());
            page.items.push(BlockedItem {
                item: self.with_item(id, Board::view_item)?,
                waits_for,
                cause: cause.clone(),
            });
        }
        for listed in &page.items {
            others.remove(&listed.item.id);
        }
        page.others = others.iter().map(|id| self.with_item(id, Board::view_item)).collect::<Result<_>>()?;
        Ok(page)
    }

    fn waits(&self) -> Waits {
        let mut waits = Waits::new();
        let mut rank = None;
        while self.tables.with_board(|board| {
            let items = &board.items;
            let start = rank;
            for item in items.ranked_after(start).take(STRIDE) {
                rank = Some(item.rank());
                if item.state() == ItemState::Blocked {
                    waits.insert(
                        item.id.clone(),
                        item.blocked_by.iter().chain(items.children_of(&item.id)).cloned().collect(),
                    );
                }
            }
            rank != start && waits.len() < items.count(ItemState::Blocked)
        }) {}
        waits
    }
}
