//! Which agents a space has. Each node signs a roll of its own, and any member passes it on.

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

/// On one node. Past this, and past `FORGET_AFTER`, the longest unseen are forgotten.
const MAX_AGENTS: usize = 512;
const FORGET_AFTER: Span = Span::days(30);
const MAX_ROLLS: usize = 64;
/// How soon other members learn when an agent was last seen. A new agent is news at once.
const REFRESH_EVERY: Duration = Duration::from_secs(30);
const MIN_PAUSE: Duration = Duration::from_millis(200);
const ASK_TIMEOUT: Duration = Duration::from_secs(10);

type LastSeen = BTreeMap<Name, Timestamp>;
type Versions = BTreeMap<NodeId, u64>;

pub struct AgentDirectory {
    shared: Shared,
    own: Mutex<LastSeen>,
    /// What is durable here, this node's own roll among them.
    rolls: watch::Sender<BTreeMap<NodeId, Sealed>>,
    writing: tokio::sync::Mutex<()>,
    newcomer: Notify,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
enum AgentList {
    #[serde(rename = "agents.roll")]
    Of { version: u64, agents: LastSeen },
}

struct Sealed {
    version: u64,
    agents: LastSeen,
    envelope: String,
}

impl AgentDirectory {
    pub(super) fn open(shared: Shared) -> Result<Arc<Self>> {
        let stored = shared.tables.list(tables::rolls().all(), usize::MAX)?;
        let rolls: BTreeMap<_, _> = stored.into_iter().filter_map(|envelope| unseal(&shared, envelope)).collect();
        let own = Mutex::new(rolls.get(&shared.node).map(|roll| roll.agents.clone()).unwrap_or_default());
        let (rolls, writing) = (watch::Sender::new(rolls), tokio::sync::Mutex::default());
        Ok(Arc::new(Self { shared, own, rolls, writing, newcomer: Notify::new() }))
    }

    /// Notes a sign of life from an agent that is known.
    pub fn saw(&self, agent: &Name) {
        self.own.lock().get_mut(agent).into_iter().for_each(|seen| *seen = wall_clock());
    }

    /// Makes an agent known, without waiting for that to be stored or told.
    pub fn register(&self, agent: &Name) {
        if self.own.lock().insert(agent.clone(), wall_clock()).is_none() {
            self.newcomer.notify_one();
        }
    }

    /// Makes an agent known, and if it is new, to the connected members too before this returns.
    pub async fn introduce(self: &Arc<Self>, agent: &Name) -> Result<()> {
        self.register(agent);
        if !self.rolls.borrow().get(&self.shared.node).is_some_and(|roll| roll.agents.contains_key(agent)) {
            self.publish().await?;
            self.refresh().await;
        }
        Ok(())
    }

    /// Swaps rolls with every connected member.
    pub async fn refresh(self: &Arc<Self>) {
        let links = self.shared.members.links();
        let _ = timeout(BRIEF_WAIT, join_all(links.iter().map(|link| self.swap(link)))).await;
    }

    /// The agents of the present members, and when each was last seen.
    pub fn agents(&self) -> BTreeMap<Agent, Timestamp> {
        let (roster, rolls, own) = (self.shared.roster(), self.rolls.borrow(), self.own.lock());
        let others =
            rolls.iter().map(|(node, roll)| (*node, &roll.agents)).filter(|(node, _)| *node != self.shared.node);
        let present = others.chain([(self.shared.node, &*own)]).filter(|(node, _)| roster.member(*node).is_some());
        present
            .flat_map(|(node, agents)| {
                agents.iter().map(move |(name, seen)| (Agent { node, name: name.clone() }, *seen))
            })
            .collect()
    }

    pub async fn answer(self: &Arc<Self>, SyncAgents { versions, rolls }: SyncAgents) -> Result<SyncAgents> {
        self.learn(rolls).await?;
        let unpublished = {
            let (rolls, own) = (self.rolls.borrow(), self.own.lock());
            let published = rolls.get(&self.shared.node).map(|roll| &roll.agents);
            own.keys().any(|name| !published.is_some_and(|agents| agents.contains_key(name)))
        };
        if unpublished {
            self.publish().await?;
        }
        Ok(self.offer(Some(&versions)))
    }

    pub(super) async fn keep_up(self: Arc<Self>) {
        let publishing = async {
            while self.publish().await.is_ok() {
                sleep(MIN_PAUSE).await;
                let _ = timeout(REFRESH_EVERY, self.newcomer.notified()).await;
            }
        };
        let telling = self.shared.members.for_each_link(|link| self.clone().keep_telling(link));
        tokio::join!(publishing, telling);
    }

    async fn keep_telling(self: Arc<Self>, link: Arc<Link>) {
        let mut rolls = self.rolls.subscribe();
        let own = |rolls: &BTreeMap<_, Sealed>| rolls.get(&self.shared.node).map(|roll| roll.version);
        loop {
            let told = own(&rolls.borrow_and_update());
            if self.swap(&link).await.is_ok_and(|agreed| agreed) {
                let _ = rolls.changed().await;
                // Its own roll goes at once, and others' in their turn.
                let is_new = rolls.wait_for(|rolls| own(rolls) != told);
                let _ = timeout(self.shared.members.relay_pause(), is_new).await.map(drop);
            } else {
                sleep(BRIEF_WAIT).await;
            }
        }
    }

    /// Says whether the two now have the same.
    async fn swap(self: &Arc<Self>, link: &Link) -> Result<bool> {
        let mut theirs = None;
        for _ in 0..2 {
            let message = self.offer(theirs.as_ref());
            let SyncAgents { versions, rolls } =
                link.ask(self.shared.members.space, &message, Priority::Bulk, ASK_TIMEOUT).await?;
            self.learn(rolls).await?;
            if self.offer(None).versions == versions {
                return Ok(true);
            }
            theirs = Some(versions);
        }
        Ok(false)
    }

    fn offer(&self, theirs: Option<&Versions>) -> SyncAgents {
        let (roster, rolls) = (self.shared.roster(), self.rolls.borrow());
        let present = || rolls.iter().filter(|(node, _)| roster.member(**node).is_some());
        let lacking =
            present().filter(|(node, roll)| theirs.is_some_and(|theirs| theirs.get(node) < Some(&roll.version)));
        SyncAgents {
            versions: present().map(|(node, roll)| (*node, roll.version)).collect(),
            rolls: lacking.take(MAX_ROLLS).map(|(_, roll)| roll.envelope.clone()).collect(),
        }
    }

    /// A roll whose node we don't know of yet is left for a later swap.
    async fn learn(self: &Arc<Self>, envelopes: Vec<String>) -> Result<()> {
        Error::at_most(MAX_ROLLS, envelopes.len(), "rolls")?;
        let rolls: Vec<_> = envelopes.into_iter().filter_map(|envelope| unseal(&self.shared, envelope)).collect();
        // A restored node gets back the agents that it had forgotten.
        for (_, roll) in rolls.iter().filter(|(node, _)| *node == self.shared.node) {
            let mut own = self.own.lock();
            for (name, seen) in &roll.agents {
                own.entry(name.clone()).or_insert(*seen);
            }
        }
        if rolls.is_empty() { Ok(()) } else { self.store(move |_| Ok(rolls)).await }
    }

    /// Signs this node's roll again, if it has changed.
    async fn publish(self: &Arc<Self>) -> Result<()> {
        self.sign(false).await
    }

    /// `afresh` is for a new key, under which an unchanged roll must be signed too.
    pub async fn sign(self: &Arc<Self>, afresh: bool) -> Result<()> {
        self.store(move |directory| {
            let (shared, now) = (&directory.shared, wall_clock());
            let agents = {
                let mut own = directory.own.lock();
                let mut latest: Vec<_> = std::mem::take(&mut *own).into_iter().collect();
                latest.sort_by_key(|(_, seen)| std::cmp::Reverse(*seen));
                own.extend(latest.into_iter().take(MAX_AGENTS).filter(|(_, seen)| now.since(*seen) < FORGET_AFTER));
                own.clone()
            };
            let before = directory.rolls.borrow().get(&shared.node).map(|roll| (roll.version, roll.agents == agents));
            let (last, is_same) = before.unwrap_or((0, agents.is_empty()));
            if is_same && !afresh {
                return Ok(Vec::new());
            }
            // The clock keeps it rising after a restore.
            let version = now.millis().max(last + 1);
            let envelope = shared.seal(Uuid::now_v7(), None, &AgentList::Of { version, agents: agents.clone() })?;
            Ok(vec![(shared.node, Sealed { version, agents, envelope })])
        })
        .await
    }

    /// Stores those of the rolls that are newer than the ones here.
    async fn store(
        self: &Arc<Self>,
        rolls: impl FnOnce(&Self) -> Result<Vec<(NodeId, Sealed)>> + Send + 'static,
    ) -> Result<()> {
        let directory = self.clone();
        uncancellable(async move {
            let _writing = directory.writing.lock().await;
            let (mut rolls, mut changes) = (rolls(&directory)?, directory.shared.tables.stage());
            rolls.retain(|(node, roll)| {
                directory.rolls.borrow().get(node).is_none_or(|held| held.version < roll.version)
            });
            if rolls.is_empty() {
                return Ok(());
            }
            rolls.iter().try_for_each(|(node, roll)| changes.put(tables::rolls().raw(&node.0), &roll.envelope))?;
            changes.commit().await?;
            directory.rolls.send_modify(|all| all.extend(rolls));
            Ok(())
        })
        .await
    }
}

fn unseal(shared: &Shared, envelope: String) -> Option<(NodeId, Sealed)> {
    let fits = |_: &_, AgentList::Of { agents, .. }: &AgentList| Error::at_most(MAX_AGENTS, agents.len(), "agents");
    let (_, node, AgentList::Of { version, agents }) = shared.unseal(&envelope, None, fits).ok()?;
    Some((node, Sealed { version, agents, envelope }))
}
