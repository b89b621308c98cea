//! One space as this node takes part in it: a replica, a ledger, mail, and a seat in its Raft group.

pub mod group;
pub mod keeper;
pub mod raft;
pub mod replica;
pub mod seat;

mod edits;
mod leave;
mod recover;
mod roster;

use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::command::{BoardCommand, Request};
use harness_proto::board::member::{Incarnation, Member, Role, Roster};
use harness_proto::ledger::checkpoint::LogId;
use harness_proto::{Code, Error, MemberState, Name, RequestId, Result, SpaceId, SpaceTime};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use uuid::Uuid;

use self::edits::Edits;
use self::group::Group;
use self::keeper::Keeper;
use self::raft::{Route, Wal};
use self::replica::Replica;
use self::seat::Seat;
use crate::files;
use crate::host::Host;
use crate::ledger::Ledger;
use crate::mail::Post;
use crate::policy::Denials;
use crate::tasks::{Tasks, blocking, unless, wall_clock};

/// How long a list waits for a leader before it answers from the replica as it is.
const STALE_AFTER: Duration = Duration::from_millis(1500);

pub struct Space {
    pub id: SpaceId,
    pub name: Name,
    pub host: Arc<Host>,
    pub replica: Arc<Replica>,
    pub ledger: Arc<Ledger>,
    pub post: Arc<Post>,
    pub keeper: Keeper,
    pub edits: Edits,
    pub denials: Denials,
    /// Locked across each change of seat.
    seat: Mutex<Seat>,
    roster: watch::Sender<Arc<Roster>>,
    /// Empty while the node waits to be given a new Raft id.
    group: watch::Sender<Option<Arc<Group>>>,
    tasks: Tasks,
}

/// Who is asking, and for how long.
#[derive(Clone)]
pub struct Caller {
    pub agent: Name,
    pub request_id: RequestId,
    pub deadline: Instant,
}

/// How far a read of the replica can be trusted.
#[derive(Clone, Copy)]
pub struct Reading {
    pub stale: bool,
    pub time: SpaceTime,
}

impl Caller {
    /// The daemon, acting for itself.
    pub fn daemon(patience: Duration) -> Result<Self> {
        Ok(Self { agent: "harnessd".parse()?, request_id: Uuid::now_v7().into(), deadline: Instant::now() + patience })
    }

    /// The same caller, making a further request.
    pub fn again(&self) -> Self {
        Self { request_id: Uuid::now_v7().into(), ..self.clone() }
    }
}

impl Space {
    /// Opens the replica and the ledger. Nothing runs until [`Self::start`].
    pub async fn open(host: Arc<Host>, seat: Seat) -> Result<Arc<Self>> {
        let replica = Replica::open(seat.space, host.store.clone(), host.dir.scratch()).await?;
        let (roster, own) = (watch::Sender::new(Arc::new(seat.roster.clone())), LogId::Node(host.id, seat.log));
        Ok(Arc::new(Self {
            id: seat.space,
            name: seat.name.clone(),
            ledger: Ledger::open(host.clone(), seat.space, own, replica.clone(), roster.subscribe())?,
            post: Post::open(host.clone(), seat.space, roster.subscribe())?,
            keeper: Keeper::default(),
            edits: Edits::default(),
            denials: Denials::default(),
            replica,
            roster,
            seat: Mutex::new(seat),
            group: watch::Sender::new(None),
            tasks: Tasks::default(),
            host,
        }))
    }

    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let mut seat = self.seat.lock().await;
        if seat.raft_dir(&self.host.dir).is_some_and(|dir| !dir.exists()) {
            tracing::warn!(space = %self.name, "the Raft log is gone; this node will rejoin as a learner");
            let roster = seat.roster.clone();
            self.take_seat(&mut seat, roster, None).await?;
        }
        self.start_group(&seat).await?;
        self.tasks.spawn(self.replica.clone().flush_as_needed());
        self.tasks.spawn(self.clone().publish_roster());
        self.tasks.spawn(self.clone().stay_in_touch());
        self.tasks.spawn(self.clone().keep_leases());
        self.ledger.start(&self.tasks);
        self.post.start(&self.tasks);
        Ok(())
    }

    /// Makes an empty space's board, with this node as its only member.
    pub async fn found(&self) -> Result<()> {
        let host = &self.host;
        let name = host.identity.name.clone();
        let founder = Member {
            id: host.id,
            name,
            role: Role::Peer,
            state: MemberState::Member,
            raft_id: 0,
            presence: host.presence(),
            next_state: None,
        };
        let incarnation = Incarnation { number: 1, id: Uuid::now_v7() };
        self.begin_incarnation(&mut *self.seat.lock().await, |board| board.found(incarnation, founder, wall_clock()))
            .await
    }

    pub async fn hand_over(&self) {
        if let Ok(group) = self.group() {
            group.raft.runtime_config().elect(false);
            group.hand_over().await;
        }
    }

    pub async fn stop(&self) {
        // Holding the seat keeps a task from being stopped half way through changing it.
        let _seat = self.seat.lock().await;
        self.tasks.stop().await;
        self.stop_group().await;
        // A failure here loses nothing that the Raft log doesn't hold.
        let _ = self.replica.flush().await;
    }

    pub fn roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    pub fn watch_roster(&self) -> watch::Receiver<Arc<Roster>> {
        self.roster.subscribe()
    }

    /// This node, as the space knows it.
    pub fn me(&self) -> Result<Member> {
        let refuse = || {
            Code::Denied
                .error(format!("this node is no longer a member of {}", self.name), "Join again with a new ticket.")
        };
        let roster = self.roster();
        roster
            .member(self.host.id)
            .cloned()
            .ok_or_else(|| roster.known(self.host.id).and_then(Member::barred).unwrap_or_else(refuse))
    }

    /// Ends once this node is suspended or evicted, when it has no quorum to wait for.
    async fn barred(&self) -> Error {
        let (mut roster, mut barred) = (self.roster.subscribe(), None);
        let is_barred = |roster: &Arc<Roster>| {
            barred = roster.known(self.host.id).filter(|me| !me.is_present()).and_then(Member::barred);
            barred.is_some()
        };
        drop(roster.wait_for(is_barred).await);
        barred.unwrap_or_else(group::no_quorum)
    }

    pub fn group(&self) -> Result<Arc<Group>> {
        self.group.borrow().clone().ok_or_else(|| {
            Code::NoQuorum.error(
                format!("this node is waiting for the voters of {} to take it back; nothing was changed", self.name),
                "Bring them up. If they are up, the backup may be from before a `key rotate`: restore a later one. \
                 Only if they are gone for good, use `harnessctl space recover`.",
            )
        })
    }

    /// The group, waiting for one if this node is about to rejoin.
    async fn group_by(&self, deadline: Instant) -> Result<Arc<Group>> {
        let _ = tokio::time::timeout_at(deadline, self.group.subscribe().wait_for(Option::is_some)).await.map(drop);
        self.group()
    }

    pub async fn order<O: BoardCommand>(&self, caller: &Caller, order: O) -> Result<O::Output> {
        Ok(self.order_once(caller, order).await?.0)
    }

    /// Also says whether the answer is the remembered one to an earlier request with this id.
    pub async fn order_once<O: BoardCommand>(&self, caller: &Caller, order: O) -> Result<(O::Output, bool)> {
        let request = Request { id: caller.request_id.clone(), agent: caller.agent.clone(), command: order.into() };
        let group = unless(self.barred(), self.group_by(caller.deadline)).await?;
        let outcome = group.submit(request, caller.deadline, self.barred()).await?;
        let answer =
            O::output(outcome.result?).ok_or_else(|| Error::internal("the board answered another kind of command"))?;
        Ok((answer, outcome.replayed))
    }

    /// Brings the replica up to date, and returns the space time.
    pub async fn catch_up(&self, deadline: Instant) -> Result<SpaceTime> {
        unless(self.barred(), async { Ok(self.group_by(deadline).await?.catch_up(deadline).await?.time) }).await
    }

    /// Brings the replica up to date if that can be done soon.
    pub async fn try_catch_up(&self, deadline: Instant) -> Reading {
        let now = Instant::now();
        let caught_up = self.catch_up(now + (deadline.saturating_duration_since(now) / 2).min(STALE_AFTER)).await;
        Reading { stale: caught_up.is_err(), time: caught_up.unwrap_or_default() }
    }

    /// The same, for what must work as usual without a quorum: it doesn't wait for a leader to appear.
    pub async fn catch_up_if_led(&self, deadline: Instant) -> Reading {
        match self.group() {
            Ok(group) if group.is_led() => self.try_catch_up(deadline).await,
            _ => Reading { stale: true, time: SpaceTime::default() },
        }
    }

    async fn start_group(&self, seat: &Seat) -> Result<()> {
        let (Some(raft_id), Some(dir), None) = (seat.raft_id, seat.raft_dir(&self.host.dir), self.group().ok()) else {
            return Ok(());
        };
        for entry in seat.raft_root(&self.host.dir).read_dir().map_err(Error::storage)? {
            let earlier = entry.map_err(Error::storage)?.path();
            if earlier != dir {
                files::remove_dir(&earlier)?;
            }
        }
        let wal = blocking(move || Wal::open(&dir)).await?;
        let route = Route {
            transfers: Default::default(),
            net: self.host.net.clone(),
            space: self.id,
            incarnation: seat.roster.incarnation,
            roster: self.roster.subscribe(),
        };
        self.group
            .send_replace(Some(Group::start(self.host.clone(), self.replica.clone(), route, raft_id, wal).await?));
        Ok(())
    }

    async fn stop_group(&self) -> Option<Arc<Group>> {
        let group = self.group.send_replace(None)?;
        group.stop().await;
        Some(group)
    }
}
