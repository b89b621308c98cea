//! The agents of a space. Each node signs a list of its own agents, and any member relays it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use harness_board::table::{Lookup, Tables};
use harness_proto::wire::message::SyncAgents;
use harness_proto::{Agent, Error, Name, NodeId, Result, Span, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{BRIEF_WAIT, Shared, tables};
use crate::net::{Link, Priority};
use crate::runtime::{uncancellable, wall_clock};

/// The limit for one node. Past it, and past `FORGET_AFTER`, the agents that were seen longest ago are dropped.
const MAX_AGENTS: usize = 512;
const FORGET_AFTER: Span = Span::days(30);
const MAX_LISTS: usize = 64;
/// How soon other members learn when an agent was last seen. A new agent is announced at once.
const REFRESH_EVERY: Duration = Duration::from_secs(30);
const MIN_PAUSE: Duration = Duration::from_millis(200);
const ASK_TIMEOUT: Duration = Duration::from_secs(10);

type LastSeen = BTreeMap<Name, Timestamp>;
type Versions = BTreeMap<NodeId, u64>;

pub struct AgentDirectory {
    shared: Shared,
    own: Mutex<LastSeen>,
    /// Each node's list as it is stored here, this node's own among them.
    lists: watch::Sender<BTreeMap<NodeId, SignedList>>,
    writing: tokio::sync::Mutex<()>,
    new_agent: Notify,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
enum AgentList {
    #[serde(rename = "agents.roll")]
    Of { version: u64, agents: LastSeen },
}

struct SignedList {
    version: u64,
    agents: LastSeen,
    envelope: String,
}

impl AgentDirectory {
    pub(super) fn open(shared: Shared) -> Result<Arc<Self>> {
        let stored = shared.tables.list(tables::agent_lists().all(), usize::MAX)?;
        let lists: BTreeMap<_, _> = stored.into_iter().filter_map(|envelope| unseal(&shared, envelope)).collect();
        let own = Mutex::new(lists.get(&shared.node).map(|list| list.agents.clone()).unwrap_or_default());
        let (lists, writing) = (watch::Sender::new(lists), tokio::sync::Mutex::default());
        Ok(Arc::new(Self { shared, own, lists, writing, new_agent: Notify::new() }))
    }

    /// Updates when a known agent was last seen.
    pub fn touch(&self, agent: &Name) {
        self.own.lock().get_mut(agent).into_iter().for_each(|seen| *seen = wall_clock());
    }

    /// Makes an agent known, without waiting for that to be stored or told.
    pub fn register(&self, agent: &Name) {
        if self.own.lock().insert(agent.clone(), wall_clock()).is_none() {
            self.new_agent.notify_one();
        }
    }

    /// Makes an agent known, and if it is new, to the connected members too before this returns.
    pub async fn introduce(self: &Arc<Self>, agent: &Name) -> Result<()> {
        self.register(agent);
        if !self.lists.borrow().get(&self.shared.node).is_some_and(|list| list.agents.contains_key(agent)) {
            self.publish().await?;
            self.refresh().await;
        }
        Ok(())
    }

    /// Syncs the lists with every connected member.
    pub async fn refresh(self: &Arc<Self>) {
        let links = self.shared.members.links();
        let _ = timeout(BRIEF_WAIT, join_all(links.iter().map(|link| self.sync(link)))).await;
    }

    /// The agents of the present members, and when each was last seen.
    pub fn agents(&self) -> BTreeMap<Agent, Timestamp> {
        let roster = self.shared.roster();
        let lists = self.lists.borrow();
        let own = self.own.lock();
        let others =
            lists.iter().map(|(node, list)| (*node, &list.agents)).filter(|(node, _)| *node != self.shared.node);
        let present = others.chain([(self.shared.node, &*own)]).filter(|(node, _)| roster.member(*node).is_some());
        present
            .flat_map(|(node, agents)| {
                agents.iter().map(move |(name, seen)| (Agent { node, name: name.clone() }, *seen))
            })
            .collect()
    }

    pub async fn answer(self: &Arc<Self>, SyncAgents { versions, rolls: lists }: SyncAgents) -> Result<SyncAgents> {
        self.learn(lists).await?;
        let unpublished = {
            let (lists, own) = (self.lists.borrow(), self.own.lock());
            let published = lists.get(&self.shared.node).map(|list| &list.agents);
            own.keys().any(|name| !published.is_some_and(|agents| agents.contains_key(name)))
        };
        if unpublished {
            self.publish().await?;
        }
        Ok(self.offer(Some(&versions)))
    }

    pub(super) async fn run(self: Arc<Self>) {
        let publishing = async {
            while self.publish().await.is_ok() {
                sleep(MIN_PAUSE).await;
                let _ = timeout(REFRESH_EVERY, self.new_agent.notified()).await;
            }
        };
        let syncing = self.shared.members.for_each_link("sharing lists of agents", &self, Self::keep_synced);
        tokio::select! {
            () = publishing => {}
            () = syncing => {}
        }
    }

    async fn keep_synced(self: Arc<Self>, link: Arc<Link>) {
        let mut lists = self.lists.subscribe();
        let own = |lists: &BTreeMap<_, SignedList>| lists.get(&self.shared.node).map(|list| list.version);
        loop {
            let told = own(&lists.borrow_and_update());
            if self.sync(&link).await.is_ok_and(|agreed| agreed) {
                let _ = lists.changed().await;
                // This node's own list is sent at once. Other nodes' lists wait for the relay pause.
                let is_new = lists.wait_for(|lists| own(lists) != told);
                let _ = timeout(self.shared.members.relay_pause(), is_new).await.map(drop);
            } else {
                sleep(BRIEF_WAIT).await;
            }
        }
    }

    /// Returns whether both sides now have the same lists.
    async fn sync(self: &Arc<Self>, link: &Link) -> Result<bool> {
        let mut theirs = None;
        for _ in 0..2 {
            let message = self.offer(theirs.as_ref());
            let SyncAgents { versions, rolls: lists } =
                link.ask(self.shared.members.space, &message, Priority::Bulk, ASK_TIMEOUT).await?;
            self.learn(lists).await?;
            if self.offer(None).versions == versions {
                return Ok(true);
            }
            theirs = Some(versions);
        }
        Ok(false)
    }

    fn offer(&self, theirs: Option<&Versions>) -> SyncAgents {
        let (roster, lists) = (self.shared.roster(), self.lists.borrow());
        let present = || lists.iter().filter(|(node, _)| roster.member(**node).is_some());
        let lacking =
            present().filter(|(node, list)| theirs.is_some_and(|theirs| theirs.get(node) < Some(&list.version)));
        SyncAgents {
            versions: present().map(|(node, list)| (*node, list.version)).collect(),
            rolls: lacking.take(MAX_LISTS).map(|(_, list)| list.envelope.clone()).collect(),
        }
    }

    /// Stores a peer's lists. One whose node is not in the roster yet is left for a later sync.
    async fn learn(self: &Arc<Self>, envelopes: Vec<String>) -> Result<()> {
        Error::at_most(MAX_LISTS, envelopes.len(), "rolls")?;
        let lists: Vec<_> = envelopes.into_iter().filter_map(|envelope| unseal(&self.shared, envelope)).collect();
        // A restored node gets back the agents that it had forgotten.
        for (_, list) in lists.iter().filter(|(node, _)| *node == self.shared.node) {
            let mut own = self.own.lock();
            for (name, seen) in &list.agents {
                own.entry(name.clone()).or_insert(*seen);
            }
        }
        if lists.is_empty() { Ok(()) } else { self.store(move |_| Ok(lists)).await }
    }

    /// Signs this node's list again, if it has changed.
    async fn publish(self: &Arc<Self>) -> Result<()> {
        self.sign(false).await
    }

    /// Signs this node's list. After a key rotation, `force` signs it even if it is unchanged.
    pub async fn sign(self: &Arc<Self>, force: bool) -> Result<()> {
        self.store(move |directory| {
            let (shared, now) = (&directory.shared, wall_clock());
            let agents = {
                let mut own = directory.own.lock();
                let mut latest: Vec<_> = std::mem::take(&mut *own).into_iter().collect();
                latest.sort_by_key(|(_, seen)| std::cmp::Reverse(*seen));
                own.extend(latest.into_iter().take(MAX_AGENTS).filter(|(_, seen)| now.since(*seen) < FORGET_AFTER));
                own.clone()
            };
            let before = directory.lists.borrow().get(&shared.node).map(|list| (list.version, list.agents == agents));
            let (last, is_same) = before.unwrap_or((0, agents.is_empty()));
            if is_same && !force {
                return Ok(Vec::new());
            }
            // The clock keeps it rising after a restore.
            let version = now.millis().max(last + 1);
            let envelope = shared.seal(Uuid::now_v7(), None, &AgentList::Of { version, agents: agents.clone() })?;
            Ok(vec![(shared.node, SignedList { version, agents, envelope })])
        })
        .await
    }

    /// Stores those of the lists that are newer than the ones here.
    async fn store(
        self: &Arc<Self>,
        lists: impl FnOnce(&Self) -> Result<Vec<(NodeId, SignedList)>> + Send + 'static,
    ) -> Result<()> {
        let directory = self.clone();
        uncancellable(async move {
            let _writing = directory.writing.lock().await;
            let (mut lists, mut changes) = (lists(&directory)?, directory.shared.tables.stage());
            lists.retain(|(node, list)| {
                directory.lists.borrow().get(node).is_none_or(|held| held.version < list.version)
            });
            if lists.is_empty() {
                return Ok(());
            }
            lists
                .iter()
                .try_for_each(|(node, list)| changes.put(tables::agent_lists().raw(&node.0), &list.envelope))?;
            changes.commit().await?;
            directory.lists.send_modify(|all| all.extend(lists));
            Ok(())
        })
        .await
    }
}

fn unseal(shared: &Shared, envelope: String) -> Option<(NodeId, SignedList)> {
    let fits = |_: &_, AgentList::Of { agents, .. }: &AgentList| Error::at_most(MAX_AGENTS, agents.len(), "agents");
    let (_, node, AgentList::Of { version, agents }) = shared.unseal(&envelope, None, fits).ok()?;
    Some((node, SignedList { version, agents, envelope }))
}
