//! Keeping this node's place in a space: who the members are, where they are, and its own membership.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use harness_board::Board;
use harness_proto::board::member::{Role, Roster};
use harness_proto::wire::message::{GetRoster, Rejoin};
use harness_proto::{Code, MemberState, RaftId, Result};
use harness_store::{Batch, Staged, create_wal, files};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::{LocalMembership, Space};
use crate::net::{Link, Priority};
use crate::space::Caller;

const ROUND: Duration = Duration::from_secs(1);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);
const REJOIN_TIMEOUT: Duration = Duration::from_secs(8);

impl Space {
    /// Takes the Raft id that a peer has just allocated to this node in `roster`.
    pub async fn adopt_raft_id(&self, roster: Roster) -> Result<()> {
        let mut membership = self.membership.lock().await;
        let raft_id = roster.member(self.net.id()).map(|me| me.raft_id);
        let raft_id = raft_id.ok_or_else(|| {
            Code::Denied.error("the peer's roster leaves this node out", "Join again with a new ticket.")
        })?;
        self.reset_membership(&mut membership, roster, Some(raft_id)).await?;
        self.start_group(&membership).await
    }

    /// Gives up the Raft log that this node had, for an empty one or for none.
    pub(super) async fn reset_membership(
        &self,
        membership: &mut LocalMembership,
        roster: Roster,
        raft_id: Option<RaftId>,
    ) -> Result<()> {
        self.stop_group().await;
        let next = LocalMembership { roster, raft_id, ..membership.clone() };
        self.replica.leave_log(self.prepare_membership(&next)?).await?;
        self.roster.send_replace(Arc::new(next.roster.clone()));
        *membership = next;
        Ok(())
    }

    /// Commits the board as `change` leaves it, and a membership as its only voter, as one.
    pub(super) async fn begin_incarnation(
        &self,
        membership: &mut LocalMembership,
        change: impl FnOnce(&mut Board<Staged>) -> Result<RaftId>,
    ) -> Result<()> {
        let mut next = membership.clone();
        let begun = self.replica.begin_log(|board| {
            let raft_id = change(board)?;
            (next.roster, next.raft_id) = (board.roster().clone(), Some(raft_id));
            Ok((raft_id, self.prepare_membership(&next)?))
        });
        begun.await?;
        self.roster.send_replace(Arc::new(next.roster.clone()));
        *membership = next;
        Ok(())
    }

    /// The log is made first, so that a stored membership without one always means a lost log.
    fn prepare_membership(&self, membership: &LocalMembership) -> Result<Batch> {
        files::create_dir(&membership.raft_root(&self.dir))?;
        membership.raft_dir(&self.dir).map_or(Ok(()), |dir| create_wal(&dir))?;
        membership.saving(&self.store)
    }

    pub(super) async fn publish_roster(self: Arc<Self>) {
        let mut chores = self.replica.watch_chores();
        loop {
            let known = self.roster();
            if let Some(newer) =
                self.replica.read(|board| board.roster().supersedes(&known).then(|| board.roster().clone()))
            {
                // A failure is the store's, which reports it itself.
                let _ = self.learn(newer).await;
            }
            if chores.changed().await.is_err() {
                return;
            }
        }
    }

    /// Adopts `roster` if it is a newer one of this incarnation.
    pub async fn learn(&self, roster: Roster) -> Result<()> {
        let mut membership = self.membership.lock().await;
        // A peer that had not yet heard of a resume may have made us mark a roster that is otherwise current.
        // Only our own mark is undone: another node's, on its own copy, must not spread.
        let has_us = |roster: &Roster| roster.member(self.net.id()).is_some();
        let is_amended = roster.version == membership.roster.version && has_us(&roster) && !has_us(&membership.roster);
        let is_news = roster.supersedes(&membership.roster) || is_amended;
        if membership.left || roster.incarnation != membership.roster.incarnation || !is_news {
            return Ok(());
        }
        membership.roster = roster;
        self.roster.send_replace(Arc::new(membership.roster.clone()));
        self.store.save(LocalMembership::key(membership.space), &membership).await
    }

    pub(super) async fn keep_roster_current(self: Arc<Self>) {
        let (mut links, mut is_news) = (self.net.watch_links(), false);
        loop {
            let result = match self.board.group() {
                // A link that has just dropped and come back may have been cut on purpose.
                Ok(_) if is_news || self.me().is_err() => self.ask_for_rosters().await,
                Ok(group) if group.is_led() => self.update_presence(ASK_TIMEOUT).await,
                Ok(_) => self.ask_for_rosters().await,
                Err(_) => self.rejoin().await,
            };
            if let Err(error) = result {
                debug!(space = %self.name, %error, "not in touch with the space");
            }
            sleep(ROUND / 10).await;
            is_news = timeout(ROUND, links.changed()).await.is_ok() && !is_news;
        }
    }

    pub async fn update_presence(&self, time_limit: Duration) -> Result<()> {
        let (mut presence, told) = (self.node.presence(), self.me()?.presence);
        presence.retirement = told.retirement.clone().filter(|_| told.key == presence.key);
        if presence.key.is_some() && presence.retirement.is_none() {
            // A node that has just been restored has its earlier logs back only once it is in touch with the space.
            self.board.catch_up(Instant::now() + time_limit).await?;
            let key = self.net.key();
            presence.key = Some(key.public());
            presence.retirement = Some(self.ledger.retire_earlier_keys(&key).await?);
        }
        if told != presence {
            self.board.submit(&Caller::daemon(time_limit)?, presence).await?;
        }
        Ok(())
    }

    /// After a long sleep the leader may be a node that this one has never heard of.
    async fn ask_for_rosters(&self) -> Result<()> {
        for (link, answer) in self.rosters_of_peers().await {
            match answer {
                Ok(roster) => self.learn(roster).await?,
                Err(refusal) if let Some(state) = refusal.details.standing => {
                    // The other side of a split has no say over this one.
                    if self.shares_incarnation(&link).await.unwrap_or(false) {
                        self.mark_self_barred(state).await?;
                    }
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    pub(super) async fn rosters_of_peers(&self) -> Vec<(Arc<Link>, Result<Roster>)> {
        let peers = self.connected_peers();
        let answers =
            join_all(peers.iter().map(|link| link.ask(self.id, &GetRoster {}, Priority::High, ASK_TIMEOUT))).await;
        peers.into_iter().zip(answers).collect()
    }

    /// A barred node gets no roster, so it marks its own copy. The one that resumes it will be newer.
    async fn mark_self_barred(&self, state: MemberState) -> Result<()> {
        let mut membership = self.membership.lock().await;
        let Some(me) = membership.roster.members.iter_mut().find(|me| me.id == self.net.id() && me.state != state)
        else {
            return Ok(());
        };
        (me.state, me.next_state) = (state, None);
        warn!(space = %self.name, %state, "a peer says that this node is barred");
        self.roster.send_replace(Arc::new(membership.roster.clone()));
        self.store.save(LocalMembership::key(membership.space), &membership).await
    }

    async fn rejoin(&self) -> Result<()> {
        self.ask_for_rosters().await?;
        for link in self.connected_peers() {
            if !self.shares_incarnation(&link).await.unwrap_or(false) {
                continue;
            }
            let Ok(roster) = link.ask(self.id, &Rejoin {}, Priority::High, REJOIN_TIMEOUT).await else {
                continue;
            };
            // Meanwhile this node may have been recovered or joined by hand.
            let known = self.roster();
            if self.board.group().is_err() && known.incarnation == roster.incarnation && !known.supersedes(&roster) {
                info!(space = %self.name, "rejoining as a learner");
                return self.adopt_raft_id(roster).await;
            }
        }
        Ok(())
    }

    /// Only members of the role `peer` are trusted for the roster.
    pub fn connected_peers(&self) -> Vec<Arc<Link>> {
        self.net.links_to(self.roster().present().filter(|member| member.role == Role::Peer).map(|member| member.id))
    }
}
