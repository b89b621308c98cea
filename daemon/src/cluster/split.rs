//! Noticing that members are in different incarnations of a space, and saying how to end that.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::member::{Member, Role};
use harness_proto::wire::message::{CompareIncarnations, Side};
use harness_proto::{Code, Error, MemberState, NodeId, Result};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::Space;
use crate::net::{Link, Priority};
use crate::runtime::{Backoff, KeyedTasks};

const ROUND: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(8);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
/// Nodes that differ compare again each round, so one that has been silent this long has stopped or left the space.
const REMEMBERED: Duration = Duration::from_secs(5);

/// The nodes that were in another incarnation when they last said, and when that was.
pub type Sightings = watch::Sender<BTreeMap<NodeId, (Side, Instant)>>;

/// A space that is in more than one incarnation at once.
pub struct Split {
    /// The peers that are not in this node's.
    pub nodes: Vec<String>,
    pub problem: Error,
}

impl Space {
    /// Notes the side that `node` is on, and returns this node's.
    pub fn meet(&self, node: NodeId, theirs: Side) -> Side {
        let ours = self.side();
        self.sightings.send_if_modified(|sightings| {
            if theirs.incarnation == ours.incarnation {
                return sightings.remove(&node).is_some();
            }
            sightings.insert(node, (theirs, Instant::now()));
            true
        });
        ours
    }

    /// The peers that have lately been in another incarnation. A guest's word is not taken for that.
    pub fn peers_apart(&self) -> BTreeMap<NodeId, Side> {
        let roster = self.roster();
        let counts = |member: &Member| member.role == Role::Peer && member.state != MemberState::Evicted;
        let sightings = self.sightings.borrow();
        let fresh = sightings.iter().filter(|(node, (side, at))| {
            at.elapsed() < REMEMBERED
                && side.incarnation != roster.incarnation
                && roster.known(**node).is_some_and(counts)
        });
        fresh.map(|(node, (side, _))| (*node, *side)).collect()
    }

    /// `reported` are the peers that others have found apart, which this node may have no link to.
    pub fn split(&self, reported: impl Iterator<Item = (NodeId, Side)>) -> Option<Split> {
        let (roster, ours) = (self.roster(), self.side());
        let mut apart: BTreeMap<_, _> = reported.chain(self.peers_apart()).collect();
        // A node that is behind and has no quorum is about to follow, or was rightly removed.
        apart.retain(|_, side| {
            side.incarnation > ours.incarnation || (side.incarnation < ours.incarnation && side.stays)
        });
        let is_behind = apart.values().map(|side| side.incarnation).max()? > ours.incarnation;
        let nodes: Vec<_> = apart.keys().map(|node| roster.name_of(*node)).collect();
        let (space, others) = (&self.name, nodes.join(", "));
        let (cause, movers) = match (is_behind, ours.stays) {
            (true, true) => (format!("a recovery or a restore began another incarnation on {others}"), &*others),
            (true, false) => (format!("it was recovered on {others}, and this node has not followed"), "this node"),
            (false, _) => (
                format!("it was recovered or restored here, and the earlier incarnation goes on at {others}"),
                "this node",
            ),
        };
        let problem = Code::WrongAudience.error(
            format!("{space} has split in two, so an item can have a holder on each side: {cause}"),
            format!(
                "On {movers}, save any new items with `harnessctl work export`, run `harnessctl space leave {space} --force`, \
                 and `harnessctl join` with a ticket from the other side."
            ),
        );
        Some(Split { nodes, problem })
    }

    /// Compares incarnations on each new link, and on all of them when this node's changes.
    pub(super) async fn watch_for_splits(self: Arc<Self>) {
        let (mut rosters, mut links) = (self.watch_roster(), self.net.watch_links());
        let mut tasks = KeyedTasks::new("comparing incarnations");
        loop {
            let roster = rosters.borrow_and_update().clone();
            let linked = self.net.links_to(roster.contacts().map(|member| member.id));
            // Tasks start in order of key. The peer comes before the binding, which a simulation's seed doesn't fix.
            let wanted = linked
                .into_iter()
                .map(|link| ((roster.incarnation, link.peer(), link.binding()), (self.clone(), link)));
            tasks.reconcile(wanted, |(space, link)| space.keep_comparing(link));
            tokio::select! {
                _ = links.changed() => {}
                _ = rosters.changed() => {}
            }
        }
    }

    /// Whether the node at the other end is in this node's incarnation.
    pub(super) async fn shares_incarnation(&self, link: &Link) -> Result<bool> {
        let theirs = link.ask(self.id, &CompareIncarnations { side: self.side() }, Priority::High, ASK_TIMEOUT).await?;
        Ok(self.meet(link.peer(), theirs).incarnation == theirs.incarnation)
    }

    /// Rests once the two agree, since a node whose incarnation changes asks again itself.
    async fn keep_comparing(self: Arc<Self>, link: Arc<Link>) {
        let mut backoff = Backoff::new(ROUND, MAX_PAUSE);
        loop {
            match self.shares_incarnation(&link).await {
                Ok(true) => std::future::pending().await,
                Ok(false) => backoff.reset(),
                Err(_) => {}
            }
            sleep(backoff.next_pause()).await;
        }
    }

    pub(super) fn side(&self) -> Side {
        let incarnation = self.roster().incarnation;
        let is_led = self.board.group().is_ok_and(|group| group.is_led());
        Side { incarnation, stays: is_led || *self.stays_in.lock() == Some(incarnation) }
    }
}
