//! The spaces that this node is in: opening, choosing, creating, joining and leaving them.

use std::collections::BTreeMap;
use std::sync::Arc;

use harness_board::table::{Key, Lookup};
use harness_config::LeaseIndex;
use harness_proto::board::member::{Role, Roster};
use harness_proto::wire::message::{Join, Welcome};
use harness_proto::wire::ticket::Ticket;
use harness_proto::{Code, Error, Name, NodeId, Result, SpaceId};
use harness_store::{DataDir, Store};
use parking_lot::RwLock;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use tracing::info;
use uuid::Uuid;

use super::join_request::JoinRequests;
use super::{LocalNode, SpaceConfig};
use crate::cluster::{LocalMembership, Space};
use crate::net::{Net, Priority, unreachable};
use crate::space::Caller;

const MAX_SPACES: usize = 64;

pub struct Spaces {
    pub(super) node: Arc<LocalNode>,
    pub(super) net: Arc<Net>,
    pub(super) store: Store,
    dir: Arc<DataDir>,
    config: SpaceConfig,
    open: RwLock<BTreeMap<SpaceId, Arc<Space>>>,
    /// `None` until the node has had a space.
    chosen: RwLock<Option<SpaceId>>,
    /// Locked across each change to the set of spaces.
    changing: Mutex<()>,
    pub(super) join_requests: JoinRequests,
}

fn chosen_key() -> Key<SpaceId> {
    Key::table("current")
}

impl Spaces {
    pub async fn open(node: Arc<LocalNode>, store: Store, dir: Arc<DataDir>, config: SpaceConfig) -> Result<Arc<Self>> {
        let spaces = Self {
            net: node.net.clone(),
            join_requests: JoinRequests::open(&store)?,
            open: RwLock::default(),
            chosen: RwLock::default(),
            changing: Mutex::default(),
            node,
            store,
            dir,
            config,
        };
        for membership in LocalMembership::load_all(&spaces.store)? {
            if membership.left {
                Space::erase(&membership, &spaces.store, &spaces.dir).await?;
                continue;
            }
            let name = membership.name.clone();
            let started = async { spaces.add(spaces.open_space(membership).await?).await };
            started.await.map_err(|error| error.context(format_args!("space {name}")))?;
        }
        let first = spaces.open.read().keys().next().copied();
        *spaces.chosen.write() = spaces.store.get(&chosen_key())?.or(first);
        spaces.write_lease_index();
        Ok(Arc::new(spaces))
    }

    async fn open_space(&self, membership: LocalMembership) -> Result<Arc<Space>> {
        Space::open(membership, self.node.clone(), self.store.clone(), self.dir.clone(), &self.config).await
    }

    pub fn all(&self) -> Vec<Arc<Space>> {
        self.open.read().values().cloned().collect()
    }

    pub fn get(&self, id: SpaceId) -> Option<Arc<Space>> {
        self.open.read().get(&id).cloned()
    }

    /// The chosen space, or after leaving that one, the only one left.
    pub fn current(&self) -> Option<Arc<Space>> {
        let only = || <[_; 1]>::try_from(self.all()).ok().map(|[only]| only);
        let chosen = *self.chosen.read();
        chosen.and_then(|id| self.get(id)).or_else(only)
    }

    /// The best role that `node` has in any of them.
    pub fn role_of(&self, node: NodeId) -> Option<Role> {
        self.open.read().values().filter_map(|space| Some(space.roster().member(node)?.role)).min()
    }

    /// The space with this name or prefix of an id, or else the current one. `None` if the node is in none.
    pub fn find(&self, wanted: Option<&Name>) -> Result<Option<Arc<Space>>> {
        let all = self.all();
        let Some(wanted) = wanted else {
            return match self.current() {
                None if !all.is_empty() => {
                    Err(Error::invalid("this node has no current space", "Choose one with `harnessctl space use`."))
                }
                current => Ok(current),
            };
        };
        let named: Vec<_> =
            all.iter().filter(|space| space.name.as_str().eq_ignore_ascii_case(wanted.as_str())).collect();
        let by_id = || all.iter().filter(|space| space.id.to_string().starts_with(wanted.as_str())).collect();
        match if named.is_empty() { by_id() } else { named }[..] {
            [space] => Ok(Some(space.clone())),
            [] => Err(Code::NotFound.error(
                format!("this node is in no space named {wanted}"),
                "`harnessctl space list` shows its spaces.",
            )),
            _ => {
                Err(Error::invalid(format!("several spaces match {wanted}"), "Use an id from `harnessctl space list`."))
            }
        }
    }

    /// The current space, which a node that has never had one makes now.
    pub async fn first(&self) -> Result<Arc<Space>> {
        let _changing = self.changing.lock().await;
        let had_one = self.chosen.read().is_some();
        match self.current() {
            Some(space) => Ok(space),
            None if let Some(waiting) = self.join_requests.refusal() => Err(waiting),
            None if had_one => Err(no_space()),
            None => self.found(self.node.name.clone()).await,
        }
    }

    pub async fn create(&self, name: Name) -> Result<Arc<Space>> {
        let _changing = self.changing.lock().await;
        if self.all().iter().any(|space| space.name.as_str().eq_ignore_ascii_case(name.as_str())) {
            return Err(Code::AlreadyExists
                .error(format!("this node is already in a space named {name}"), "Choose another name."));
        }
        self.found(name).await
    }

    pub async fn choose(&self, space: SpaceId) -> Result<()> {
        self.store.save(chosen_key(), &space).await?;
        *self.chosen.write() = Some(space);
        self.write_lease_index();
        Ok(())
    }

    /// Tells the guards which spaces there are, for when the daemon doesn't answer.
    fn write_lease_index(&self) {
        let spaces = self.all().iter().map(|space| (space.id, space.name.clone())).collect();
        let index = LeaseIndex { node: self.net.id(), current: self.current().map(|space| space.id), spaces };
        if let Err(cause) = self.dir.leases().write_index(&index) {
            tracing::warn!(%cause, "can't tell the guards which spaces there are");
        }
    }

    pub async fn join(&self, ticket: Ticket, deadline: Instant) -> Result<Arc<Space>> {
        let _changing = self.changing.lock().await;
        let space = match self.get(ticket.space) {
            Some(space) if !space.board.try_catch_up(deadline).await.stale => {
                // Moving to the inviter's side would discard writes that this side has acknowledged.
                if let Some(split) =
                    space.split([].into_iter()).filter(|_| space.peers_apart().contains_key(&ticket.inviter))
                {
                    return Err(Code::Blocked.error(&split.problem.message, &split.problem.hint));
                }
                space
            }
            Some(space) => {
                space.adopt_raft_id(self.redeem(&ticket, deadline).await?.roster).await?;
                space
            }
            None => {
                self.check_room()?;
                let Welcome { name, roster } = self.redeem(&ticket, deadline).await?;
                self.enter(ticket.space, name, roster).await?
            }
        };
        self.choose(space.id).await?;
        Ok(space)
    }

    /// Enters a space that has approved this node's request to join.
    pub async fn join_approved(&self, id: SpaceId, name: Name, roster: Roster) -> Result<()> {
        let _changing = self.changing.lock().await;
        match self.get(id) {
            Some(space) => space.adopt_raft_id(roster).await?,
            None => drop(self.enter(id, name, roster).await?),
        }
        self.choose(id).await
    }

    async fn enter(&self, id: SpaceId, name: Name, roster: Roster) -> Result<Arc<Space>> {
        let space = self.open_space(LocalMembership::new(id, name)).await?;
        space.adopt_raft_id(roster).await?;
        info!(space = %space.name, "joined");
        self.add(space).await
    }

    pub async fn leave(&self, space: &Space, force: bool, caller: &Caller) -> Result<()> {
        let _changing = self.changing.lock().await;
        if !force {
            space.leave(caller).await?;
        }
        space.hand_over().await;
        if self.open.write().remove(&space.id).is_none() {
            return Ok(());
        }
        self.write_lease_index();
        info!(space = %space.name, "left");
        space.forget().await
    }

    async fn redeem(&self, ticket: &Ticket, deadline: Instant) -> Result<Welcome> {
        if ticket.inviter == self.net.id() {
            return Err(Code::InvalidTicket
                .error("this node made that ticket", "Run `harnessctl join` on the machine that is to join."));
        }
        let addresses = ticket.addresses.iter().map(|address| address.as_str()).collect::<Vec<_>>().join(", ");
        let asked = async {
            let link = match self.net.link(ticket.inviter) {
                Some(link) => link,
                None => self.net.dial(Some(ticket.inviter), &ticket.addresses).await?,
            };
            let message = Join { secret: ticket.secret, applicant: self.node.applicant() };
            link.exchange(Some(ticket.space), &message, Priority::High, &[][..]).await
        };
        match timeout_at(deadline, asked).await.unwrap_or_else(|_| Err(unreachable("no answer"))) {
            Err(error) if error.code == Code::Unreachable => {
                Err(error.context(format_args!("can't reach the inviter at {addresses}")))
            }
            answer => answer,
        }
    }

    async fn found(&self, name: Name) -> Result<Arc<Space>> {
        self.check_room()?;
        // Random throughout, so that a short prefix tells spaces apart.
        let space = self.open_space(LocalMembership::new(SpaceId(Uuid::new_v4()), name)).await?;
        space.found().await?;
        info!(space = %space.name, "created");
        let space = self.add(space).await?;
        self.choose(space.id).await?;
        Ok(space)
    }

    async fn add(&self, space: Arc<Space>) -> Result<Arc<Space>> {
        space.start().await?;
        self.open.write().insert(space.id, space.clone());
        Ok(space)
    }

    pub fn check_room(&self) -> Result<()> {
        Error::at_most(MAX_SPACES, self.open.read().len() + 1, "spaces on one node")
    }
}

pub fn no_space() -> Error {
    Code::NotFound
        .error("this node is in no space", "Start one with `harnessctl space create NAME`, or join one with a ticket.")
}
