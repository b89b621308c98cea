//! An import's items in an order that the board accepts, and without the links that it would refuse.

use harness_proto::board::backlog::MAX_DEPTH;
use harness_proto::board::work::{PortableItem, cycle_error};
use harness_proto::{Error, ItemId, Result};

use crate::graph::{Sorted, sort};
use crate::outline::{Link, Outline};
use crate::spill::{Key, List, Map};
use crate::steps::Family;

/// The file's own order, except that each item follows its parent and those it depends on.
pub struct Order {
    outline: Outline,
    sequence: List<u32>,
    taken: u32,
    first_cycle: Vec<u32>,
    /// How many children of each parent are still to be placed.
    children_left: Map<u32>,
}

pub struct Placed {
    pub family: Family,
    /// The links that were dropped without holding the item back.
    pub left_out: Vec<String>,
}

impl Order {
    pub fn of(mut outline: Outline) -> Result<Self> {
        let Sorted { sequence, first_cycle } = sort(&mut outline)?;
        let mut children_left = Map::default();
        for position in 0..outline.nodes.len() {
            if let Some(parent) = outline.nodes.get(position)?.parent {
                children_left.update(parent, |count| *count += 1)?;
            }
        }
        Ok(Self { outline, sequence, taken: 0, first_cycle, children_left })
    }

    /// The position in the file of the next item.
    pub fn take(&mut self) -> Result<Option<u32>> {
        if self.taken == self.sequence.len() {
            return Ok(None);
        }
        self.taken += 1;
        self.sequence.get(self.taken - 1).map(Some)
    }

    /// Without this call, a cycle holds back one of its items and no more.
    pub fn refuse_cycles(&self, id_at: impl FnMut(u32) -> Result<ItemId>) -> Result<()> {
        let Some(first) = self.first_cycle.first() else { return Ok(()) };
        let error = cycle_error(self.first_cycle.iter().copied().map(id_at).collect::<Result<_>>()?);
        let error = if self.first_cycle.last() == Some(first) { error } else { error.context("in part") };
        Err(error.at_line(self.outline.nodes.get(*first)?.line as usize))
    }

    /// Takes off `item` the links that the board would refuse. One that had to wait for such a link is parked.
    pub fn place(
        &mut self,
        position: u32,
        item: &mut PortableItem,
        on_board: impl Fn(&ItemId) -> Result<bool>,
    ) -> Result<Placed> {
        let node = self.outline.nodes.get(position)?;
        let is_missing = |id: &ItemId| Ok::<_, Error>(!on_board(id)? && !self.outline.contains(id)?);
        let (mut left_out, mut is_held) = (Vec::new(), false);
        for (link, earlier) in (node.first_link..).zip(item.after.clone()) {
            let Link { target, was_in_cycle } = self.outline.links.get(link)?;
            let why = match was_in_cycle {
                true => Some("which waits for it in turn"),
                false => is_missing(&earlier)?.then_some("which is neither in the file nor on the board"),
            };
            if why.is_some() || target.is_none() {
                item.after.remove(&earlier);
            }
            match why {
                Some(why) if item.is_closed() || self.outline.node_of(&earlier)?.is_closed => {
                    left_out.push(format!("its dependency on {earlier}, {why}"))
                }
                Some(why) => {
                    item.park(&format!("it comes after {earlier}, {why}"));
                    is_held |= was_in_cycle;
                }
                None => {}
            }
        }
        let has_children = self.children_left.get(Key::of(item.id.as_str()))?.is_some();
        let mut family = Family { has_children, is_last_child: false };
        match (item.parent.take(), node.parent) {
            (None, _) => {}
            (Some(parent), None) => {
                left_out.push(format!("its parent {parent}, which is below it or has {MAX_DEPTH} levels above it"));
            }
            (Some(parent), _) if is_missing(&parent)? => {
                left_out.push(format!("its parent {parent}, which is neither in the file nor on the board"));
            }
            (Some(parent), Some(key)) => {
                if !item.is_closed() && self.outline.node_of(&parent)?.holds_descendants {
                    item.park(&format!("its parent, {parent}, is held back"));
                    is_held = true;
                }
                family.is_last_child = self.children_left.update(key, |left| {
                    *left -= 1;
                    *left == 0
                })?;
                item.parent = Some(parent);
            }
        }
        self.outline.nodes.update(position, |node| node.holds_descendants |= is_held)?;
        Ok(Placed { family, left_out })
    }
}
