//! One space as this node takes part in it: a replica in a Raft group, a ledger, and mail.

use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::member::{Incarnation, Member, Role, Roster};
use harness_proto::ledger::checkpoint::LogId;
use harness_proto::{Error, MemberState, Name, Result, SpaceId};
use harness_store::disk::Disk;
use harness_store::{DataDir, Store, files, is_wal_lost};
use tokio::sync::{Mutex, watch};
use uuid::Uuid;

use super::split::Sightings;
use super::{LocalMembership, LocalNode};
use crate::access::Tokens;
use crate::consensus::Transport;
use crate::ledger::Ledger;
use crate::mail::Mail;
use crate::net::{Members, Net};
use crate::runtime::{Tasks, blocking, wall_clock};
use crate::space::{BoardClient, Edits, LeaseRenewer, LiveOutputs, RaftGroup, Refusals, Replica};

pub struct Space {
    pub id: SpaceId,
    pub name: Name,
    pub net: Arc<Net>,
    pub replica: Arc<Replica>,
    pub board: Arc<BoardClient>,
    pub renewer: Arc<LeaseRenewer>,
    pub edits: Edits,
    pub refusals: Refusals,
    pub outputs: LiveOutputs,
    pub ledger: Arc<Ledger>,
    pub mail: Arc<Mail>,
    pub(super) node: Arc<LocalNode>,
    pub(super) store: Store,
    pub(super) dir: Arc<DataDir>,
    /// Locked across each change to it.
    pub(super) membership: Mutex<LocalMembership>,
    pub(super) roster: watch::Sender<Arc<Roster>>,
    pub(super) tokens: Arc<Tokens>,
    pub(super) sightings: Sightings,
    /// This node's incarnation, once it has decided against following a later one.
    pub(super) stays_in: parking_lot::Mutex<Option<Incarnation>>,
    members: Members,
    raft_config: Arc<openraft::Config>,
    disk: Arc<dyn Disk>,
    tasks: Tasks,
}

/// What the node gives each of its spaces.
pub struct SpaceConfig {
    pub raft: Arc<openraft::Config>,
    pub disk: Arc<dyn Disk>,
    /// The most that is kept of any one other node's receipts.
    pub peer_ledger_bytes: u64,
    pub tokens: Arc<Tokens>,
}

impl Space {
    /// Opens the replica, the ledger and the mail. Nothing runs until [`Self::start`].
    pub(super) async fn open(
        membership: LocalMembership,
        node: Arc<LocalNode>,
        store: Store,
        dir: Arc<DataDir>,
        config: &SpaceConfig,
    ) -> Result<Arc<Self>> {
        let id = membership.space;
        let net = node.net.clone();
        let roster = watch::Sender::new(Arc::new(membership.roster.clone()));
        let members =
            Members { net: net.clone(), space: id, space_name: membership.name.clone(), roster: roster.subscribe() };
        let replica = Replica::open(id, membership.name.clone(), store.clone(), dir.scratch()).await?;
        replica.mirror_leases(dir.leases().of(id));
        let board = Arc::new(BoardClient::new(members.clone(), node.roaming));
        let own_log = LogId::Node(net.id(), membership.log);
        Ok(Arc::new(Self {
            id,
            name: membership.name.clone(),
            ledger: Ledger::open(
                members.clone(),
                own_log,
                replica.clone(),
                &store,
                dir.scratch(),
                config.peer_ledger_bytes,
            )?,
            mail: Mail::open(members.clone(), &store)?,
            renewer: Arc::new(LeaseRenewer::new(net.id(), replica.clone(), board.clone())),
            tokens: config.tokens.clone(),
            sightings: Sightings::default(),
            stays_in: parking_lot::Mutex::default(),
            edits: Edits::default(),
            refusals: Refusals::default(),
            outputs: LiveOutputs::new(members.clone()),
            membership: Mutex::new(membership),
            raft_config: config.raft.clone(),
            disk: config.disk.clone(),
            tasks: Tasks::default(),
            net,
            replica,
            board,
            node,
            store,
            dir,
            roster,
            members,
        }))
    }

    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let mut membership = self.membership.lock().await;
        if let Some(dir) = membership.raft_dir(&self.dir)
            && is_wal_lost(&dir)?
        {
            tracing::warn!(space = %self.name, "the Raft log is gone; this node will rejoin as a learner");
            let roster = membership.roster.clone();
            self.reset_membership(&mut membership, roster, None).await?;
        }
        self.start_group(&membership).await?;
        self.tasks.supervise("storing the board", &self.replica, Replica::flush_as_needed);
        self.tasks.supervise("the guards' copy of the leases", &self.replica, Replica::maintain_lease_file);
        self.tasks.supervise("indexing the items", &self.replica, Replica::maintain_search_index);
        let mark = self.dir.leases().cut_off_mark(self.id);
        self.tasks.supervise("telling the guards of a lost leader", &self.board, move |board| {
            board.mark_while_cut_off(mark.clone())
        });
        self.tasks.supervise("publishing the roster", self, Self::publish_roster);
        self.tasks.supervise("updating the roster", self, Self::keep_roster_current);
        self.tasks.supervise("following recoveries", self, Self::follow_recoveries);
        self.tasks.supervise("watching workers", self, Self::watch_workers);
        self.tasks.supervise("watching for splits", self, Self::watch_for_splits);
        self.tasks.supervise("ending revoked tickets and grants", self, Self::keep_ending_revoked);
        self.tasks.supervise("renewing leases", &self.renewer, LeaseRenewer::run);
        self.ledger.start(&self.tasks);
        self.mail.start(&self.tasks);
        Ok(())
    }

    /// Makes an empty space's board, with this node as its only member.
    pub async fn found(&self) -> Result<()> {
        let founder = Member {
            id: self.net.id(),
            name: self.node.name.clone(),
            role: Role::Peer,
            state: MemberState::Member,
            raft_id: 0,
            presence: self.node.presence(),
            next_state: None,
        };
        let incarnation = Incarnation { number: 1, id: Uuid::now_v7() };
        self.begin_incarnation(&mut *self.membership.lock().await, |board| {
            board.found(incarnation, founder, wall_clock())
        })
        .await
    }

    pub async fn hand_over(&self) {
        if let Ok(group) = self.board.group() {
            group.raft.runtime_config().elect(false);
            group.hand_over().await;
        }
    }

    pub async fn stop(&self) {
        // Holding the membership keeps a task from being stopped half way through changing it.
        let _seat = self.membership.lock().await;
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
        self.members.me()
    }

    /// Long enough for several elections.
    pub(super) fn election_patience(&self) -> Duration {
        Duration::from_millis(20 * self.raft_config.heartbeat_interval)
    }

    pub(super) async fn start_group(&self, membership: &LocalMembership) -> Result<()> {
        let (Some(raft_id), Some(dir), None) =
            (membership.raft_id, membership.raft_dir(&self.dir), self.board.group().ok())
        else {
            return Ok(());
        };
        for entry in membership.raft_root(&self.dir).read_dir().map_err(Error::storage)? {
            let earlier = entry.map_err(Error::storage)?.path();
            if earlier != dir && earlier.is_dir() {
                files::remove_dir(&earlier)?;
            }
        }
        let disk = self.disk.clone();
        let wal = blocking(move || disk.open_wal(&dir)).await?;
        let incarnation = membership.roster.incarnation;
        let transport =
            Transport { members: self.members.clone(), incarnation, raft_id, transfers: Default::default() };
        let group = RaftGroup::start(self.raft_config.clone(), self.replica.clone(), transport, wal).await?;
        self.board.replace_group(Some(group));
        Ok(())
    }

    pub(super) async fn stop_group(&self) -> Option<Arc<RaftGroup>> {
        let group = self.board.replace_group(None)?;
        group.stop().await;
        Some(group)
    }
}
