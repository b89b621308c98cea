//! Whether to follow a peer into a later incarnation. That gives up this node's copy of the board, so it is done only
//! if this node's own incarnation shows no sign of a quorum.

use std::sync::Arc;
use std::time::Duration;

use harness_proto::board::member::{Incarnation, Roster};
use harness_proto::wire::message::GetRoster;
use harness_proto::{RaftId, Result};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use super::{LocalMembership, Space};
use crate::net::Priority;

const ROUND: Duration = Duration::from_secs(1);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the links of a node that has just started or woken may take to come up.
const RECONNECT: Duration = Duration::from_secs(3);
const MAX_OUTLIVED: usize = 32;

impl Space {
    pub(super) async fn follow_recoveries(self: Arc<Self>) {
        let mut sightings = self.sightings.subscribe();
        while sightings.changed().await.is_ok() {
            let ours = self.roster().incarnation;
            let mut later: Vec<_> =
                self.peers_apart().into_iter().filter(|(_, side)| side.incarnation > ours).collect();
            later.sort_by_key(|(_, side)| std::cmp::Reverse(side.incarnation));
            later.dedup_by_key(|(_, side)| side.incarnation);
            for (_, side) in later {
                if let Err(error) = self.consider(ours, side.incarnation).await {
                    debug!(space = %self.name, %error, "can't follow a recovery");
                }
            }
            sleep(ROUND / 10).await;
        }
    }

    async fn consider(&self, ours: Incarnation, later: Incarnation) -> Result<()> {
        if self.roster().incarnation != ours {
            return Ok(());
        }
        if self.membership.lock().await.outlived.contains(&later) {
            *self.stays_in.lock() = Some(ours);
            return Ok(());
        }
        let deadline = Instant::now() + RECONNECT + self.election_patience();
        if self.board.catch_up(deadline).await.is_ok() {
            return self.note_outlived(ours, later).await;
        }
        // A replica that has halted or failed gives up at once.
        sleep_until(deadline).await;
        let Some(roster) = self.roster_of(later).await else { return Ok(()) };
        let stays = self.may_have_quorum(&roster).await;
        *self.stays_in.lock() = stays.then_some(ours);

        let mut membership = self.membership.lock().await;
        // Meanwhile this node may have been recovered or joined by hand.
        if stays || membership.left || membership.roster.incarnation != ours {
            return Ok(());
        }
        info!(space = %self.name, incarnation = later.number, "the space was recovered elsewhere; rejoining it");
        self.reset_membership(&mut membership, roster, None).await
    }

    /// A quorum after `later` began proves that recovery mistaken, so no outage afterwards is a reason to follow it.
    async fn note_outlived(&self, ours: Incarnation, later: Incarnation) -> Result<()> {
        let mut membership = self.membership.lock().await;
        if membership.left || membership.roster.incarnation != ours {
            return Ok(());
        }
        warn!(space = %self.name, incarnation = later.number, "the space has split: it was recovered elsewhere, and has a quorum here");
        *self.stays_in.lock() = Some(ours);
        if membership.outlived.len() == MAX_OUTLIVED {
            membership.outlived.remove(0);
        }
        membership.outlived.push(later);
        self.store.save(LocalMembership::key(membership.space), &membership).await
    }

    /// `None` if no peer there answers, as none does if the recovery removed this node.
    async fn roster_of(&self, incarnation: Incarnation) -> Option<Roster> {
        let there = self.peers_apart().into_iter().filter(|(_, side)| side.incarnation == incarnation);
        for link in self.net.links_to(there.map(|(node, _)| node)) {
            match link.ask(self.id, &GetRoster {}, Priority::High, ASK_TIMEOUT).await {
                Ok(roster) if roster.incarnation == incarnation => return Some(roster),
                _ => {}
            }
        }
        None
    }

    /// Whether this node's incarnation has a quorum that this node can't reach, or is likely to have one again.
    async fn may_have_quorum(&self, later: &Roster) -> bool {
        let ours = self.roster();
        let mut here = self.survey(self.connected_peers(), ASK_TIMEOUT).await;
        here.insert(self.net.id(), self.progress());
        if later.overlooks(&ours).is_some() || here.values().any(|progress| progress.led) {
            return true;
        }
        let Ok(group) = self.board.group() else { return false };
        let (voters, apart) = (group.voters(), self.peers_apart());
        let is_voter = voters.contains(&group.raft_id);
        let may_vote = |raft_id: &&RaftId| {
            let Some(voter) = ours.with_raft_id(**raft_id).filter(|voter| !apart.contains_key(&voter.id)) else {
                return false;
            };
            match here.get(&voter.id) {
                Some(progress) => progress.replica == Some(voter.raft_id),
                // The operator kept it, and so expects it back. A voter that left now could cost it the quorum.
                None => is_voter && later.member(voter.id).is_some(),
            }
        };
        voters.iter().filter(may_vote).count() > voters.len() / 2
    }
}
