//! The order in which one node's queue is sent: its senders take turns, so that none waits behind another's flood.

use std::collections::{BTreeMap, VecDeque};

use harness_board::table::Lookup;
use harness_proto::{Name, NodeId, Result};

use super::tables::{self, Queued};

/// A sender, or `None` for the acknowledgements.
type Lane = Option<Name>;

/// The serials in a queue that have not been taken yet.
#[derive(Default)]
pub struct Backlog {
    /// The last serial that was read from the queue.
    read: u64,
    lanes: BTreeMap<Lane, VecDeque<u64>>,
    /// The lanes, the next to be served first.
    turns: VecDeque<Lane>,
}

impl Backlog {
    /// Adds what has joined the queue since the last call.
    pub fn refresh(&mut self, tables: &impl Lookup, node: NodeId) -> Result<()> {
        tables.for_each(tables::queue(node).all().after(tables::queue(node).number(self.read)), |(serial, entry)| {
            let lane = match entry {
                Queued::Letter { from } => Some(from),
                Queued::Ack(_) => None,
            };
            if !self.lanes.contains_key(&lane) {
                self.turns.push_back(lane.clone());
            }
            self.lanes.entry(lane).or_default().push_back(serial);
            self.read = serial;
            Ok(())
        })
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn take(&mut self) -> Option<u64> {
        let lane = self.turns.pop_front()?;
        let serials = self.lanes.get_mut(&lane)?;
        let serial = serials.pop_front();
        if serials.is_empty() {
            self.lanes.remove(&lane);
        } else {
            self.turns.push_back(lane);
        }
        serial
    }
}
