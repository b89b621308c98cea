//! Mail between a space's agents. It needs no quorum.
//!
//! Each node keeps a durable queue for each other, and sends its head again until that node's own
//! signature says that it is stored. The receiver knows a repeat by its id, in the commit that stores
//! the letter. So each letter arrives once, and in the order of sending.

pub mod bridged;

mod courier;
mod dead;
mod directory;
mod inbox;
mod outbox;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use directory::{Directory, Swap};
use futures_util::future::join_all;
use harness_board::table::Lookup;
use harness_proto::board::member::{Member, Roster};
use harness_proto::wire::envelope::{Freshness, Metadata, seal};
use harness_proto::wire::ingress::Inbound;
use harness_proto::wire::manifest::Terms;
use harness_proto::{Code, Name, NodeId, Result, SpaceId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, watch};
use uuid::Uuid;

use crate::host::Host;
use crate::message::Message;
use crate::net::{Link, MAX_FRAME_BYTES, Urgency};
use crate::store::{Staged, Store, View};
use crate::tasks::{Tasks, blocking, to_the_end, wall_clock};

const SWEEP_EVERY: Duration = Duration::from_secs(600);
/// How long a command waits for other members, before it answers with what this node knows.
const BRIEFLY: Duration = Duration::from_secs(1);

pub struct Post {
    office: Office,
    pub directory: Arc<Directory>,
    /// Held from reading the tables to committing what follows from them.
    writing: Mutex<()>,
    changed: watch::Sender<()>,
    /// For each agent that has been told of new mail, the serial from which it has not.
    announced: parking_lot::Mutex<BTreeMap<Name, u64>>,
}

/// This node's place in the space, as the mail and the directory need it.
#[derive(Clone)]
struct Office {
    host: Arc<Host>,
    space: SpaceId,
    roster: watch::Receiver<Arc<Roster>>,
    tables: View,
}

impl Post {
    pub fn open(host: Arc<Host>, space: SpaceId, roster: watch::Receiver<Arc<Roster>>) -> Result<Arc<Self>> {
        let office = Office { tables: tables::view(space, &host.store), host, space, roster };
        let directory = Directory::open(office.clone())?;
        let (writing, changed, announced) = Default::default();
        Ok(Arc::new(Self { office, directory, writing, changed, announced }))
    }

    pub fn start(self: &Arc<Self>, tasks: &Tasks) {
        tasks.spawn(self.clone().deliver_all());
        tasks.spawn(self.clone().sweep());
        tasks.spawn(self.directory.clone().keep_up());
    }

    pub async fn erase(space: SpaceId, store: &Store) -> Result<()> {
        tables::view(space, store).erase().await
    }

    /// The members that mail can get to now, directly or through another.
    pub async fn reachable(&self) -> BTreeSet<NodeId> {
        let relayed = self.office.reach_of_others().await.into_iter().flat_map(|(_, reach)| reach);
        let roster = self.office.roster();
        roster
            .present()
            .map(|member| member.id)
            .filter(|node| self.office.host.net.reaches(*node))
            .chain(relayed)
            .collect()
    }

    /// Commits all that `change` does, or on an error none of it.
    async fn change<R: Send + 'static>(
        self: &Arc<Self>,
        change: impl FnOnce(&mut Staged) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let post = self.clone();
        to_the_end(async move {
            let _writing = post.writing.lock().await;
            let mut tables = post.office.tables.stage();
            let (result, tables) = blocking(move || Ok((change(&mut tables)?, tables))).await?;
            if tables.pending_bytes() > 0 {
                tables.commit().await?;
                post.changed.send_replace(());
            }
            Ok(result)
        })
        .await
    }

    async fn sweep(self: Arc<Self>) {
        const STEP: usize = 1000;
        loop {
            let swept = self.change(|tables| {
                let mut due = tables.list(tables::retentions().all(), STEP)?;
                due.retain(|retention| retention.until <= wall_clock());
                let count = due.len();
                due.into_iter().try_for_each(|retention| retention.end(tables)).map(|()| count)
            });
            if !matches!(swept.await, Ok(STEP)) {
                tokio::time::sleep(SWEEP_EVERY).await;
            }
        }
    }
}

impl Office {
    fn roster(&self) -> Arc<Roster> {
        self.roster.borrow().clone()
    }

    fn links(&self) -> Vec<Arc<Link>> {
        self.host.net.links_to(self.roster().present().map(|member| member.id))
    }

    async fn reach_of_others(&self) -> Vec<(Arc<Link>, BTreeSet<NodeId>)> {
        let ask = async |link: Arc<Link>| {
            let reach = link.ask(self.space, &Message::Reach {}, Urgency::Prompt, BRIEFLY).await;
            (link, reach.unwrap_or_default())
        };
        join_all(self.links().into_iter().map(ask)).await
    }

    /// An envelope that any member can pass on, and none can change.
    fn seal(&self, id: Uuid, audience: Option<NodeId>, message: &impl Serialize) -> Result<String> {
        let metadata =
            Metadata { terms: Terms::BASE, id, audience, space: Some(self.space), freshness: Freshness::Relayed {} };
        seal(&self.host.key(), metadata, message)
    }

    /// The id, the sender and the message of such an envelope, if a member made it and `allows` it.
    fn unseal<M: DeserializeOwned>(
        &self,
        envelope: &str,
        audience: Option<NodeId>,
        allows: impl FnOnce(&Member, &M) -> Result<()>,
    ) -> Result<(Uuid, NodeId, M)> {
        let stranger = || Code::UnknownPeer.error("its sender is not a member of this space", "Join with a ticket.");
        let fresh = Inbound::parse(envelope.as_bytes(), MAX_FRAME_BYTES)?.verify()?.relayed_to(self.space, audience)?;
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
