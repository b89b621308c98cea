//! Writing to a space's board and reading it linearizably, through whichever Raft group is running.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::command::{BoardCommand, Command, Outcome, Request};
use harness_proto::board::member::{Member, Role, Roster};
use harness_proto::{Code, Error, Name, RequestId, Result, SpaceTime};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{RaftGroup, no_quorum};
use crate::net::Members;
use crate::runtime::fail_early;

/// How long a list waits for a leader before it answers from the replica as it is.
const STALE_AFTER: Duration = Duration::from_millis(1500);
const LOOK_FOR_LEADER_EVERY: Duration = Duration::from_secs(1);

pub struct BoardClient {
    members: Members,
    is_roaming: bool,
    /// Empty while the node waits to be given a new Raft id.
    group: watch::Sender<Option<Arc<RaftGroup>>>,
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
pub struct ReadPoint {
    pub stale: bool,
    pub time: SpaceTime,
}

impl Caller {
    /// The daemon, acting for itself.
    pub fn daemon(time_limit: Duration) -> Result<Self> {
        Ok(Self {
            agent: "harnessd".parse()?,
            request_id: Uuid::now_v7().into(),
            deadline: Instant::now() + time_limit,
        })
    }

    /// The same caller, making a further request.
    pub fn next_request(&self) -> Self {
        Self { request_id: Uuid::now_v7().into(), ..self.clone() }
    }
}

impl BoardClient {
    pub fn new(members: Members, is_roaming: bool) -> Self {
        Self { members, is_roaming, group: watch::Sender::new(None) }
    }

    /// Returns the group that was running before.
    pub fn replace_group(&self, group: Option<Arc<RaftGroup>>) -> Option<Arc<RaftGroup>> {
        self.group.send_replace(group)
    }

    /// Resolves once this node is suspended or evicted, since it then has no quorum to wait for.
    async fn barred(&self) -> Error {
        let (mut roster, mut barred) = (self.members.roster.clone(), None);
        let is_barred = |roster: &Arc<Roster>| {
            barred = roster.known(self.members.net.id()).filter(|me| !me.is_present()).and_then(Member::barred);
            barred.is_some()
        };
        drop(roster.wait_for(is_barred).await);
        barred.unwrap_or_else(no_quorum)
    }

    pub fn group(&self) -> Result<Arc<RaftGroup>> {
        self.group.borrow().clone().ok_or_else(|| {
            Code::NoQuorum.error(
                format!(
                    "this node is waiting for the voters of {} to take it back; nothing was changed",
                    self.members.space_name
                ),
                "Bring them up. If they are up, the backup may be from before a `key rotate`: restore a later one.",
            )
        })
    }

    /// The group, waiting for one if this node is about to rejoin.
    async fn group_by(&self, deadline: Instant) -> Result<Arc<RaftGroup>> {
        let _ = tokio::time::timeout_at(deadline, self.group.subscribe().wait_for(Option::is_some)).await.map(drop);
        self.group()
    }

    pub async fn submit<C: BoardCommand>(&self, caller: &Caller, command: C) -> Result<C::Output> {
        Ok(self.submit_once(caller, command).await?.0)
    }

    /// Also says whether the answer is the remembered one to an earlier request with this id.
    pub async fn submit_once<C: BoardCommand>(&self, caller: &Caller, command: C) -> Result<(C::Output, bool)> {
        let outcome = self.decide(caller, command.into()).await?;
        let answer =
            C::output(outcome.result?).ok_or_else(|| Error::internal("the board answered another kind of command"))?;
        Ok((answer, outcome.replayed))
    }

    async fn decide(&self, caller: &Caller, command: Command) -> Result<Outcome> {
        let request = Request { id: caller.request_id.clone(), agent: caller.agent.clone(), command };
        let group =
            fail_early(self.barred(), self.group_by(caller.deadline)).await.map_err(|error| self.advise(error))?;
        group.submit(request, caller.deadline, self.barred()).await.map_err(|error| self.advise(error))
    }

    /// Only a peer that stays put is told of recovery. A roaming node with no quorum is most likely just cut off.
    fn advise(&self, error: Error) -> Error {
        if error.code != Code::NoQuorum {
            return error;
        }
        let hint = if self.is_roaming {
            "This node is roaming, so it is probably cut off. Reconnect it; `harnessctl peer list` shows whom it reaches.".into()
        } else if self.members.me().is_ok_and(|me| me.role == Role::Peer) {
            format!("{} Only if the voters are gone for good, use `harnessctl space recover`.", error.hint)
        } else {
            return error;
        };
        error.code.error(&error.message, hint)
    }

    pub fn is_keeping_up(&self) -> bool {
        self.group().is_ok_and(|group| group.is_keeping_up())
    }

    /// Keeps a file at `path` for as long as no leader is heard, for the guards that a sandbox keeps from asking.
    pub async fn mark_while_cut_off(self: Arc<Self>, path: PathBuf) {
        let mut was_cut_off = path.exists();
        loop {
            sleep(if was_cut_off { LOOK_FOR_LEADER_EVERY / 10 } else { LOOK_FOR_LEADER_EVERY }).await;
            let is_cut_off = !self.group().is_ok_and(|group| group.is_led());
            let marked = match (was_cut_off, is_cut_off) {
                (false, true) => std::fs::write(&path, ""),
                (true, false) => std::fs::remove_file(&path),
                _ => continue,
            };
            was_cut_off = if marked.is_ok() { is_cut_off } else { path.exists() };
        }
    }

    /// Brings the replica up to date, and returns the space time.
    pub async fn catch_up(&self, deadline: Instant) -> Result<SpaceTime> {
        fail_early(self.barred(), async { Ok(self.group_by(deadline).await?.catch_up(deadline).await?.time) })
            .await
            .map_err(|error| self.advise(error))
    }

    /// Brings the replica up to date if that can be done soon.
    pub async fn try_catch_up(&self, deadline: Instant) -> ReadPoint {
        let now = Instant::now();
        let caught_up = self.catch_up(now + (deadline.saturating_duration_since(now) / 2).min(STALE_AFTER)).await;
        ReadPoint { stale: caught_up.is_err(), time: caught_up.unwrap_or_default() }
    }

    /// Like [`Self::try_catch_up`], but doesn't wait for a leader to appear. Calls that must work without a quorum use it.
    pub async fn catch_up_if_led(&self, deadline: Instant) -> ReadPoint {
        match self.group() {
            Ok(group) if group.is_led() => self.try_catch_up(deadline).await,
            _ => ReadPoint { stale: true, time: SpaceTime::default() },
        }
    }
}
