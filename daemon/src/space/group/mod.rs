//! This node's Raft instance for one incarnation of a space.

mod leader;
mod local_reads;
mod propose;
mod voters;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::wire::message::{Barrier, GetBarrier};
use harness_proto::{Code, Error, Name, NodeId, RaftId, Result};
use harness_store::Wal;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout_at};

use super::replica::Replica;
use super::state_machine::StateMachine;
use crate::consensus::{Log, Transport, Types};
use crate::runtime::{SlowLane, Tasks};

/// How soon to look again for a leader.
const RETRY: Duration = Duration::from_millis(15);

type Raft = openraft::Raft<Types, StateMachine>;

pub struct RaftGroup {
    pub raft: Raft,
    pub raft_id: RaftId,
    pub transport: Transport,
    pub wal: Wal,
    replica: Arc<Replica>,
    /// Set while this node leads, once its term's first entry is applied.
    clock: watch::Sender<Option<leader::Clock>>,
    proposals: mpsc::Sender<propose::Proposal>,
    /// For the heavy requests of this node's agents, and while it leads for the heavy batches of other members.
    own_lane: SlowLane<Name>,
    members_lane: SlowLane<NodeId>,
    leader_heard: Mutex<Option<local_reads::Heard>>,
    is_stopped: Arc<Mutex<bool>>,
    tasks: Tasks,
}

pub fn no_quorum() -> Error {
    Code::NoQuorum.error(
        "this node can't reach a majority of the space's voters; nothing was changed",
        "See `harnessctl status`, and bring the missing voters back.",
    )
}

impl RaftGroup {
    pub async fn start(
        config: Arc<openraft::Config>,
        replica: Arc<Replica>,
        transport: Transport,
        wal: Wal,
    ) -> Result<Arc<Self>> {
        let raft_id = transport.raft_id;
        let is_stopped = Arc::<Mutex<bool>>::default();
        let machine = StateMachine {
            replica: replica.clone(),
            transfers: transport.transfers.clone(),
            is_stopped: is_stopped.clone(),
        };
        let raft =
            Raft::new(raft_id, config, transport.clone(), Log(wal.clone()), machine).await.map_err(Error::storage)?;
        let (proposals, queue) = mpsc::channel(propose::MAX_QUEUED);
        let group = Arc::new(Self {
            raft,
            raft_id,
            transport,
            wal,
            replica,
            clock: watch::Sender::new(None),
            proposals,
            own_lane: SlowLane::default(),
            members_lane: SlowLane::default(),
            leader_heard: Mutex::default(),
            is_stopped,
            tasks: Tasks::default(),
        });
        group.tasks.supervise("leading", &group, Self::lead_when_elected);
        group.tasks.watch("proposing commands", group.clone().send_batches(queue));
        Ok(group)
    }

    pub async fn stop(&self) {
        self.tasks.stop().await;
        let _ = self.raft.shutdown().await;
        *self.is_stopped.lock() = true;
    }

    pub fn metrics(&self) -> RaftMetrics<Types> {
        self.raft.metrics().borrow_watched().clone()
    }

    pub fn leader(&self) -> Option<RaftId> {
        self.raft.server_metrics().borrow_watched().current_leader
    }

    pub fn voters(&self) -> Vec<RaftId> {
        self.raft.voter_ids().collect()
    }

    /// The sets of voters whose majorities may be needed, oldest first. There are several until a change is committed in full.
    pub fn voter_sets(&self) -> Vec<BTreeSet<RaftId>> {
        let server = self.raft.server_metrics().borrow_watched().clone();
        let both = [server.committed_membership_config, server.membership_config];
        both.iter().flat_map(|stored| stored.membership().get_joint_config().clone()).collect()
    }

    pub fn health(&self) -> Result<()> {
        self.replica.health()?;
        match &self.raft.metrics().borrow_watched().running_state {
            Ok(()) => Ok(()),
            Err(openraft::errors::Fatal::Stopped) => Err(no_quorum()),
            Err(fatal) => Err(Error::storage(fatal)),
        }
    }

    /// Whether a leader has been heard from lately, or this node leads a live majority.
    pub fn is_led(&self) -> bool {
        self.leads_a_majority()
            || self.leader_heard.lock().is_some_and(|heard| heard.last.elapsed() < 2 * self.election_timeout())
    }

    /// Waits until this replica holds every write and expiry that was decided before the call.
    pub async fn catch_up(&self, deadline: Instant) -> Result<Barrier> {
        let caught_up = async {
            let barrier = loop {
                self.health()?;
                let asked = match self.leader() {
                    Some(leader) if leader == self.raft_id => self.barrier().await.ok(),
                    Some(leader) => self
                        .while_led_by(leader, self.transport.ask(leader, |to| GetBarrier { to }))
                        .await
                        .and_then(Result::ok),
                    None => None,
                };
                match asked {
                    Some(barrier) => break barrier,
                    None => sleep(RETRY).await,
                }
            };
            self.replica.reach(barrier.index).await;
            Ok(barrier)
        };
        timeout_at(deadline, caught_up).await.unwrap_or_else(|_| Err(no_quorum()))
    }

    /// Gives up on `work` when the leader changes, rather than wait for a dead one to time out.
    async fn while_led_by<R>(&self, leader: RaftId, work: impl Future<Output = R>) -> Option<R> {
        let mut server = self.raft.server_metrics();
        tokio::select! {
            result = work => Some(result),
            _ = server.wait_until(|server| server.current_leader != Some(leader)) => None,
        }
    }

    fn leads_a_majority(&self) -> bool {
        self.raft.as_leader().is_ok_and(|leader| {
            leader.last_quorum_acked().is_some_and(|acked| acked.elapsed() < self.election_timeout())
                || self.raft.voter_ids().eq([self.raft_id])
        })
    }

    fn election_timeout(&self) -> Duration {
        Duration::from_millis(self.raft.config().election_timeout_max)
    }
}
