//! The links of a whole import. An item is known here by its position in the file and a hash of its id.

use harness_board::{MAX_OPEN_ITEMS, check_portable};
use harness_proto::board::work::PortableItem;
use harness_proto::{Error, ItemId, Result};
use serde::{Deserialize, Serialize};

use crate::spill::{Key, List, Map};
use crate::steps::check_size;

#[derive(Default)]
pub struct Outline {
    positions: Map<Option<u32>>,
    pub(crate) nodes: List<Node>,
    /// Each item's `after`, one item after another.
    pub(crate) links: List<Link>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Node {
    /// None once it has been cut.
    pub parent: Option<Key>,
    pub line: u32,
    pub first_link: u32,
    pub links_end: u32,
    pub is_closed: bool,
    /// It is parked for something that it waits for, and so must its descendants be.
    pub holds_descendants: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Link {
    /// None once it has been cut.
    pub target: Option<Key>,
    /// Otherwise it was cut because it leads to a descendant, which the item waits for anyway.
    pub was_in_cycle: bool,
}

impl Outline {
    pub fn contains(&self, id: &ItemId) -> Result<bool> {
        Ok(self.position_of(Some(Key::of(id.as_str())))?.is_some())
    }

    /// Refuses an item that no board would take. `bytes` is its size in JSON.
    pub fn add(&mut self, line: usize, item: &PortableItem, bytes: usize) -> Result<()> {
        check_portable(item)?;
        check_size(item, bytes)?;
        let position = self.nodes.len();
        Error::at_most(4 * MAX_OPEN_ITEMS, position as usize + 1, "items in one import")?;
        if let Some(first) = self.positions.update(Key::of(item.id.as_str()), |known| known.replace(position))? {
            let message = format!("item {} is also on line {}", item.id, self.nodes.get(first)?.line);
            return Err(Error::invalid(message, "Keep one of the two."));
        }
        let first_link = self.links.len();
        for earlier in &item.after {
            self.links.push(Link { target: Some(Key::of(earlier.as_str())), was_in_cycle: false })?;
        }
        self.nodes.push(Node {
            parent: item.parent.as_ref().map(|parent| Key::of(parent.as_str())),
            line: line as u32,
            first_link,
            links_end: self.links.len(),
            is_closed: item.is_closed(),
            holds_descendants: false,
        })
    }

    /// For an item that waits for something that `after` can't say, and that its descendants so won't inherit.
    pub fn park_descendants_of(&mut self, id: &ItemId) -> Result<()> {
        let position = self.position_of(Some(Key::of(id.as_str())))?;
        position.map_or(Ok(()), |position| self.nodes.update(position, |node| node.holds_descendants = true))
    }

    /// None for what isn't in the file.
    pub(crate) fn position_of(&self, key: Option<Key>) -> Result<Option<u32>> {
        key.map_or(Ok(None), |key| Ok(self.positions.get(key)?.flatten()))
    }

    /// The default for what isn't in the file.
    pub(crate) fn node_of(&self, id: &ItemId) -> Result<Node> {
        self.position_of(Some(Key::of(id.as_str())))?.map_or(Ok(Node::default()), |position| self.nodes.get(position))
    }
}
