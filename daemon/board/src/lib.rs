//! The replicated state machine for a space's members, items and leases.
//!
//! It does no I/O, reads no clock and draws no random number: the same entries give the same
//! outcomes and the same [`table::Tables`] on every replica. Memory holds the open items, the live
//! leases and indexes over them, all of which [`Board::load`] rebuilds from the tables.

pub mod table;

mod acquire;
mod apply;
mod events;
mod grants;
mod guard;
mod hold_index;
mod item_commands;
mod items;
mod leases;
mod members;
mod moderation;
mod pattern;
mod query;
mod quota;
mod receipts;
mod recover;
mod requests;
mod rules;
mod waiters;

use std::collections::BTreeSet;

pub use guard::Inspector;
use harness_proto::board::member::{Incarnation, Member, Roster};
use harness_proto::{Agent, Fence, RaftId, Result, SpaceId, SpaceTime, Timestamp, WaiterId};
pub use item_commands::check_portable;
pub use leases::ProcessLease;
pub use moderation::Application;
pub use pattern::Pattern;
pub use receipts::DerivedReceipt;
pub use rules::{RULES, check_readable};
use serde::{Deserialize, Serialize};

use crate::items::Items;
use crate::leases::Leases;
use crate::receipts::Logs;
use crate::requests::Sweep;
use crate::table::{Key, Tables};
use crate::waiters::Queue;

pub struct Board<T> {
    tables: T,
    space: SpaceId,
    meta: Meta,
    roster: Roster,
    items: Items,
    leases: Leases,
    queue: Queue,
    logs: Logs,
    sweep: Sweep,
}

/// The clocks, and the last number of each kind that was handed out.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Meta {
    rules: u32,
    now: SpaceTime,
    wall: Timestamp,
    voters: BTreeSet<RaftId>,
    fence: Fence,
    waiter: WaiterId,
    raft_id: RaftId,
    item_serial: u64,
    item_number: u64,
    event: u64,
    carried: u64,
}

fn meta_key() -> Key<Meta> {
    Key::table("meta")
}

impl<T: Tables> Board<T> {
    /// Reads a board back. Empty tables give a board with no members, waiting for a snapshot.
    pub fn load(space: SpaceId, tables: T) -> Result<Self> {
        let meta: Meta = tables.get(&meta_key())?.unwrap_or_default();
        rules::check_supported(meta.rules)?;
        let mut board = Self {
            space,
            meta,
            roster: tables.get(&members::roster_key())?.unwrap_or_default(),
            items: Items::load(&tables)?,
            leases: Leases::load(&tables)?,
            queue: Queue::load(&tables)?,
            logs: Logs::load(&tables)?,
            sweep: Sweep::default(),
            tables,
        };
        board.reserve_for_waiters();
        Ok(board)
    }

    /// Gives an empty board its first member, and returns that member's Raft id.
    pub fn found(&mut self, incarnation: Incarnation, founder: Member, wall: Timestamp) -> Result<RaftId> {
        self.meta = Meta { rules: RULES, wall, ..Meta::default() };
        self.roster.incarnation = incarnation;
        let raft_id = self.add_member(founder)?;
        self.set_voters([raft_id].into())?;
        Ok(raft_id)
    }

    /// Records the Raft voters, which the board needs because a node can't leave while it votes.
    pub fn set_voters(&mut self, voters: BTreeSet<RaftId>) -> Result<()> {
        self.meta.voters = voters;
        self.apply_pending_bans()?;
        self.save_meta()
    }

    pub fn tables(&self) -> &T {
        &self.tables
    }

    pub fn tables_mut(&mut self) -> &mut T {
        &mut self.tables
    }

    pub fn now(&self) -> SpaceTime {
        self.meta.now
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// When the next lease or waiter runs out.
    pub fn next_deadline(&self) -> Option<SpaceTime> {
        self.leases.next_deadline().into_iter().chain(self.queue.next_deadline()).min()
    }

    /// `agent@node`.
    fn address_of(&self, agent: &Agent) -> String {
        format!("{}@{}", agent.name, self.roster.name_of(agent.node))
    }

    fn save_meta(&mut self) -> Result<()> {
        self.logs.save(&mut self.tables)?;
        self.tables.put(meta_key(), &self.meta)
    }
}
