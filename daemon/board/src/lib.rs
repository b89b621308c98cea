//! The replicated state machine for a space's members, items and leases.
//!
//! It does no I/O, reads no clock and draws no random number: the same entries give the same
//! outcomes and the same [`table::Tables`] on every replica. Memory holds the open items, the live
//! leases and indexes over them, all of which [`Board::load`] rebuilds from the tables.

pub mod table;

mod acquire;
mod admission;
mod apply;
mod blocked;
mod budget;
mod costs;
mod cycles;
mod events;
mod grants;
mod guard;
mod holds;
mod import_parts;
mod item_commands;
mod items;
mod landing;
mod lease_journal;
mod lease_search;
mod leases;
mod members;
mod moderation;
mod next_item;
mod outlook;
mod people;
mod query;
mod quota;
mod reader;
mod receipts;
mod recover;
mod refusal;
mod requests;
mod rules;
mod search;
mod text_approval;
mod waiters;
mod workers;

use crate::search::Search;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use admission::{
    CheckedBatch, LIGHT_RECORDS, Load, MAX_BATCH_RECORDS, VerifiedBatch, bulk_records, check_batch, check_named_globs,
    check_request, parse_batch,
};
pub use guard::Inspector;
use harness_proto::board::member::{Incarnation, Member, Roster};
use harness_proto::board::worker::Pause;
use harness_proto::{Agent, Fence, ItemId, RaftId, Result, SpaceId, SpaceTime, Timestamp, WaiterId};
pub use holds::{Pattern, fold};
pub use item_commands::{MAX_OPEN_ITEMS, check_portable};
pub use lease_journal::{GUARDED, LeaseJournal};
pub use leases::{MIN_TTL, ProcessLease};
pub use moderation::Application;
pub use reader::{Reader, Shared};
pub use receipts::DerivedReceipt;
pub use rules::RULES;
use serde::{Deserialize, Serialize};

use crate::guard::LossSweep;
use crate::items::Items;
use crate::landing::Queues;
use crate::leases::Leases;
use crate::receipts::Logs;
use crate::requests::Sweep;
use crate::table::{Key, Tables};
use crate::waiters::{Queue, Woken};
use crate::workers::Workers;

pub struct Board<T> {
    tables: T,
    space: SpaceId,
    meta: Meta,
    roster: Roster,
    items: Items,
    leases: Leases,
    queue: Queue,
    queues: Queues,
    workers: Workers,
    logs: Logs,
    sweep: Sweep,
    search: Arc<Search>,
    topics: BTreeSet<Topic>,
    /// Counts the changes that [`Topic::Work`] is about. It is not replicated.
    work_version: u64,
}

/// Something that a caller can wait for a change in.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// It has its answer, or has lapsed.
    Waiter(WaiterId),
    /// It has begun, ended, been confirmed or got another TTL.
    Lease(Fence),
    /// One of those has happened to a lease of this agent's.
    Holder(Agent),
    /// An item, a landing queue or the pause has changed, or an item's paths have come free.
    Work,
    /// The roster has changed, a receipt was carried, or a lease that is tied to a process has begun or changed.
    Chores,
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
    /// The first carried receipt that is still kept.
    #[serde(default)]
    first_carried: u64,
    #[serde(default)]
    woken: Woken,
    #[serde(default)]
    loss_sweep: LossSweep,
    /// The items that have parts stored ahead of them, and until when those are kept.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    importing: BTreeMap<ItemId, SpaceTime>,
    #[serde(default)]
    paused: Option<Pause>,
    #[serde(default)]
    resumes: u64,
    /// How many costs have been recorded.
    #[serde(default)]
    costs: u64,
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
            work_version: meta.event,
            meta,
            roster: tables.get(&members::roster_key())?.unwrap_or_default(),
            items: Items::load(&tables)?,
            leases: Leases::load(&tables)?,
            queue: Queue::default(),
            queues: Queues::load(&tables)?,
            workers: Workers::load(&tables)?,
            logs: Logs::load(&tables)?,
            sweep: Sweep::default(),
            search: Arc::default(),
            topics: BTreeSet::new(),
            tables,
        };
        board.load_queue()?;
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

    /// The topics that have changed since the last call.
    pub fn take_topics(&mut self) -> BTreeSet<Topic> {
        std::mem::take(&mut self.topics)
    }

    /// When the board next needs an entry: a lease or a waiter runs out, or waiters are still to be tried.
    pub fn next_deadline(&self) -> Option<SpaceTime> {
        self.leases.next_deadline().into_iter().chain(self.queue_deadline()).min()
    }

    fn announce_work(&mut self) {
        self.work_version += 1;
        self.topics.insert(Topic::Work);
    }

    /// `agent@node`.
    fn address_of(&self, agent: &Agent) -> String {
        format!("{}@{}", agent.name, self.roster.name_of(agent.node))
    }

    fn save_meta(&mut self) -> Result<()> {
        self.logs.save(&mut self.tables)?;
        self.meta.woken.clone_from(&self.queue.woken);
        self.tables.put(meta_key(), &self.meta)
    }
}
