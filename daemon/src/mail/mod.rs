//! Mail between a space's agents. It needs no quorum.
//!
//! Each node keeps a durable queue for each other, and sends its head again until that node's own
//! signature says that it is stored. The receiver knows a repeat by its id, in the commit that stores
//! the letter. So each letter arrives once, and in the order in which its sender sent it.

pub mod bridged;

mod backlog;
mod dead;
mod delivery;
mod directory;
mod inbox;
mod outbox;
mod quota;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use directory::AgentDirectory;
use futures_util::future::join_all;
use harness_board::table::Lookup;
use harness_proto::board::member::{Member, Roster};
use harness_proto::wire::envelope::{Freshness, Metadata, seal};
use harness_proto::wire::ingress::Inbound;
use harness_proto::wire::message::GetConnected;
use harness_proto::{Code, Name, NodeId, Result, SpaceId};
use harness_store::{Staged, Store, View};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, watch};
use uuid::Uuid;

use self::quota::SWEEP_STEP;
use crate::net::{Link, MAX_FRAME_BYTES, Members, Priority};
use crate::runtime::{Tasks, blocking, uncancellable, wall_clock};

const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// How long a command waits for other members, before it answers with what this node knows.
const BRIEF_WAIT: Duration = Duration::from_secs(1);

pub struct Mail {
    shared: Shared,
    pub directory: Arc<AgentDirectory>,
    /// Locked from reading the tables to committing the change.
    writing: Mutex<()>,
    changed: watch::Sender<()>,
    /// For each agent, the serial of the first letter that it has not been told of.
    announced: parking_lot::Mutex<BTreeMap<Name, u64>>,
}

/// What the mail and the directory of agents both use.
#[derive(Clone)]
struct Shared {
    node: NodeId,
    members: Members,
    tables: View,
}

impl Mail {
    pub fn open(members: Members, store: &Store) -> Result<Arc<Self>> {
        let shared = Shared { tables: tables::view(members.space, store), node: members.net.id(), members };
        let directory = AgentDirectory::open(shared.clone())?;
        let (writing, changed, announced) = Default::default();
        Ok(Arc::new(Self { shared, directory, writing, changed, announced }))
    }

    pub fn start(self: &Arc<Self>, tasks: &Tasks) {
        tasks.supervise("routing mail", self, Self::deliver_all);
        tasks.supervise("deleting old mail", self, Self::sweep);
        tasks.supervise("the list of agents", &self.directory, AgentDirectory::run);
    }

    pub async fn erase(space: SpaceId, store: &Store) -> Result<()> {
        tables::view(space, store).erase().await
    }

    /// The members that mail can get to now, directly or through another.
    pub async fn reachable(&self) -> BTreeSet<NodeId> {
        let relayed = self.shared.connections_of_others().await.into_iter().flat_map(|(_, reach)| reach);
        let roster = self.shared.roster();
        roster
            .present()
            .map(|member| member.id)
            .filter(|node| self.shared.members.net.reaches(*node))
            .chain(relayed)
            .collect()
    }

    /// Commits all that `change` does, or on an error none of it.
    async fn change<R: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Staged) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let mail = self.clone();
        uncancellable(async move {
            let _writing = mail.writing.lock().await;
            let mut tables = mail.shared.tables.stage();
            let (result, tables) = blocking(move || Ok((change(&mut tables)?, tables))).await?;
            if tables.pending_bytes() > 0 {
                tables.commit().await?;
                mail.changed.send_replace(());
            }
            Ok(result)
        })
        .await
    }

    async fn sweep(self: Arc<Self>) {
        loop {
            let swept = self.change(|tables| {
                let expired = quota::expire(tables)?;
                let mut due = tables.list(tables::retentions().all(), SWEEP_STEP)?;
                due.retain(|retention| retention.until <= wall_clock());
                let count = due.len().max(expired);
                due.into_iter().try_for_each(|retention| retention.end(tables)).map(|()| count)
            });
            if !matches!(swept.await, Ok(SWEEP_STEP)) {
                tokio::time::sleep(SWEEP_EVERY).await;
            }
        }
    }
}

impl Shared {
    fn roster(&self) -> Arc<Roster> {
        self.members.roster()
    }

    async fn connections_of_others(&self) -> Vec<(Arc<Link>, BTreeSet<NodeId>)> {
        let ask = async |link: Arc<Link>| {
            let reach = link.ask(self.members.space, &GetConnected {}, Priority::High, BRIEF_WAIT).await;
            (link, reach.unwrap_or_default())
        };
        join_all(self.members.links().into_iter().map(ask)).await
    }

    /// An envelope that any member can pass on, and none can change.
    fn seal(&self, id: Uuid, audience: Option<NodeId>, message: &impl Serialize) -> Result<String> {
        let metadata = Metadata { id, audience, space: Some(self.members.space), freshness: Freshness::Relayed {} };
        seal(&self.members.net.key(), metadata, message)
    }

    /// The id, the sender and the message of such an envelope, if a member made it and `allows` it.
    fn unseal<M: DeserializeOwned>(
        &self,
        envelope: &str,
        audience: Option<NodeId>,
        allows: impl FnOnce(&Member, &M) -> Result<()>,
    ) -> Result<(Uuid, NodeId, M)> {
        let stranger = || Code::UnknownPeer.error("its sender is not a member of this space", "Join with a ticket.");
        let fresh =
            Inbound::parse(envelope.as_bytes(), MAX_FRAME_BYTES)?.verify()?.relayed_to(self.members.space, audience)?;
        let id = fresh.id();
        let admitted = fresh.admit(|sender, _| self.roster().recognize(sender).cloned().ok_or_else(stranger))?;
        let accepted = admitted.authorize(allows)?.into_commit();
        Ok((id, accepted.standing.id, accepted.message))
    }
}

/// The one record whose id starts with `typed`, if there is any.
fn only<V>(mut found: Vec<V>, typed: &harness_proto::wire::mail::MessageId) -> Result<Option<V>> {
    if found.len() > 1 {
        return Err(harness_proto::Error::invalid(
            format!("several messages start with {typed}"),
            "Give more of the id.",
        ));
    }
    Ok(found.pop())
}
