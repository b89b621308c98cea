//! Checks the links of a whole import, and puts its items in an order that the board accepts.
//!
//! It keeps about 70 bytes of each item, which is known here by a hash of its id, and never the item itself.

mod graph;

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use harness_proto::board::backlog::MAX_DEPTH;
use harness_proto::board::work::{PortableItem, cycle_error};
use harness_proto::{Error, ItemId, Result};

use crate::import_steps::{Family, check_size};
use crate::item_commands::{MAX_OPEN_ITEMS, check_portable};

const NONE: u32 = u32::MAX;

#[derive(Default)]
pub struct Outline {
    positions: HashMap<u64, u32>,
    nodes: Vec<Node>,
    /// Each item's `after`, one item after another.
    links: Vec<u64>,
}

struct Node {
    /// Zero for none.
    parent: u64,
    line: u32,
    links_end: u32,
    is_closed: bool,
}

/// The positions of the items: the file's own order, except that each follows its parent and those it depends on.
pub struct Order {
    outline: Outline,
    sequence: std::vec::IntoIter<u32>,
    cuts: BTreeMap<u32, Vec<Cut>>,
    first_cycle: Vec<u32>,
    /// How many children of each parent are still to be placed.
    children_left: HashMap<u64, u32>,
}

/// A link that the board would refuse.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Parent,
    Cycle(u64),
    /// To one of its own descendants, which it waits for anyway.
    Implied(u64),
}

pub struct Placed {
    pub family: Family,
    /// The links that were dropped without holding the item back.
    pub left_out: Vec<String>,
}

fn key(id: &ItemId) -> u64 {
    let mut hasher = DefaultHasher::new();
    id.hash(&mut hasher);
    hasher.finish().max(1)
}

impl Outline {
    pub fn contains(&self, id: &ItemId) -> bool {
        self.positions.contains_key(&key(id))
    }

    /// Refuses an item that no board would take. `bytes` is its size in JSON.
    pub fn add(&mut self, line: usize, item: &PortableItem, bytes: usize) -> Result<()> {
        check_portable(item)?;
        check_size(item, bytes)?;
        Error::at_most(4 * MAX_OPEN_ITEMS, self.nodes.len() + 1, "items in one import")?;
        if let Some(first) = self.positions.insert(key(&item.id), self.nodes.len() as u32) {
            let message = format!("item {} is also on line {}", item.id, self.nodes[first as usize].line);
            return Err(Error::invalid(message, "Keep one of the two."));
        }
        self.links.extend(item.after.iter().map(key));
        let parent = item.parent.as_ref().map_or(0, key);
        self.nodes.push(Node {
            parent,
            line: line as u32,
            links_end: self.links.len() as u32,
            is_closed: item.is_closed(),
        });
        Ok(())
    }

    pub fn into_order(self) -> Order {
        let graph::Sorted { sequence, cuts, first_cycle } = graph::sort(&self);
        let mut children_left = HashMap::new();
        for (position, node) in (0..).zip(&self.nodes).filter(|(_, node)| node.parent != 0) {
            if cuts.get(&position).is_none_or(|cuts| !cuts.contains(&Cut::Parent)) {
                *children_left.entry(node.parent).or_default() += 1;
            }
        }
        Order { outline: self, sequence: sequence.into_iter(), cuts, first_cycle, children_left }
    }

    fn position_of(&self, key: u64) -> u32 {
        self.positions.get(&key).copied().unwrap_or(NONE)
    }

    fn is_closed(&self, id: &ItemId) -> bool {
        self.nodes.get(self.position_of(key(id)) as usize).is_some_and(|node| node.is_closed)
    }

    fn links_of(&self, position: u32) -> Range<usize> {
        let start = position.checked_sub(1).map_or(0, |before| self.nodes[before as usize].links_end);
        start as usize..self.nodes[position as usize].links_end as usize
    }
}

impl Iterator for Order {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        self.sequence.next().map(|position| position as usize)
    }
}

impl Order {
    /// Without this call, a cycle holds back one of its items and no more.
    pub fn refuse_cycles(&self, id_at: impl Fn(usize) -> Result<ItemId>) -> Result<()> {
        let Some(first) = self.first_cycle.first() else { return Ok(()) };
        let cycle = self.first_cycle.iter().map(|position| id_at(*position as usize)).collect::<Result<_>>()?;
        Err(cycle_error(cycle).at_line(self.outline.nodes[*first as usize].line as usize))
    }

    /// Takes off `item` the links that the board would refuse. One that had to wait for such a link is parked.
    pub fn place(
        &mut self,
        position: usize,
        item: &mut PortableItem,
        on_board: impl Fn(&ItemId) -> Result<bool>,
    ) -> Result<Placed> {
        let cuts = self.cuts.remove(&(position as u32)).unwrap_or_default();
        let is_missing = |id: &ItemId| Ok::<_, Error>(!self.outline.contains(id) && !on_board(id)?);
        let mut left_out = Vec::new();
        for earlier in item.after.clone() {
            let why = match cuts.contains(&Cut::Cycle(key(&earlier))) {
                true => Some("which waits for it in turn"),
                false => is_missing(&earlier)?.then_some("which is neither in the file nor on the board"),
            };
            if why.is_some() || cuts.contains(&Cut::Implied(key(&earlier))) {
                item.after.remove(&earlier);
            }
            match why {
                Some(why) if item.is_closed() || self.outline.is_closed(&earlier) => {
                    left_out.push(format!("its dependency on {earlier}, {why}"))
                }
                Some(why) => item.park(&format!("it comes after {earlier}, {why}")),
                None => {}
            }
        }
        let mut family = Family { has_children: self.children_left.contains_key(&key(&item.id)), is_last_child: false };
        if let Some(parent) = item.parent.take() {
            if cuts.contains(&Cut::Parent) {
                left_out.push(format!("its parent {parent}, which is below it or has {MAX_DEPTH} levels above it"));
            } else if is_missing(&parent)? {
                left_out.push(format!("its parent {parent}, which is neither in the file nor on the board"));
            } else {
                let left = self.children_left.entry(key(&parent)).or_insert(1);
                *left -= 1;
                family.is_last_child = *left == 0;
                item.parent = Some(parent);
            }
        }
        Ok(Placed { family, left_out })
    }
}
