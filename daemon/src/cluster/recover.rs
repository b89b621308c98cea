//! `space recover`: a new incarnation from what this node holds.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use harness_proto::api::{RecoverSpace, Recovered};
use harness_proto::board::command::Entry;
use harness_proto::board::member::{Incarnation, Member, Role};
use harness_proto::wire::raft::Payload;
use harness_proto::{Code, Error, NodeId, Result};
use tokio::time::Instant;
use uuid::Uuid;

use super::Space;
use crate::runtime::wall_clock;
use crate::space::RaftGroup;

const ASK_TIMEOUT: Duration = Duration::from_secs(1);

impl Space {
    pub async fn recover(&self, ask: RecoverSpace) -> Result<Recovered> {
        if self.me()?.role != Role::Peer {
            return Err(Code::Denied.error("only a peer can recover a space", "Do it on a node whose role is peer."));
        }
        self.check_quorum_is_lost().await?;
        let mut membership = self.membership.lock().await;
        let roster = membership.roster.clone();
        // After a crash, this node's own admission may be in its log and not yet on its board.
        let logged = self
            .board
            .group()
            .is_ok_and(|group| group.metrics().membership_config.membership().get_node(&group.raft_id).is_some());
        if !logged && self.replica.read(|board| board.roster().member(self.net.id()).is_none()) {
            return Err(
                Code::Blocked.error("this node has no copy of the board yet", "Recover on a member that has one.")
            );
        }
        if let Some(unknown) = ask.keep.iter().find(|name| !roster.present().any(|member| member.name == **name)) {
            return Err(Code::NotFound.error(
                format!("{} has no member named {unknown}", self.name),
                "`harnessctl peer list` shows the members.",
            ));
        }
        // Any member that could vote may have, since this replica last heard.
        let is_lost =
            |member: &&Member| member.may_vote() && !self.net.reaches(member.id) && !ask.keep.contains(&member.name);
        let (lost, kept): (Vec<_>, Vec<_>) = roster.present().partition(is_lost);
        let names = |members: &[&Member]| members.iter().map(|member| member.name.clone()).collect::<Vec<_>>();
        let incarnation = Incarnation { number: membership.roster.incarnation.number + 1, id: Uuid::now_v7() };
        let plan = Recovered {
            space: self.name.clone(),
            incarnation: incarnation.number,
            members: names(&kept),
            removed: names(&lost),
        };
        if let Some(peer) = self.peer_ahead().await? {
            let name = roster.name_of(peer);
            return Err(Code::Blocked.error(
                format!("{name} has writes that this node lacks, and recovering here would lose them"),
                format!("Recover on {name}. To give those writes up, stop it and try again."),
            ));
        }
        if !ask.confirmed {
            return Err(confirmation_needed(&plan));
        }

        let tail = self.unapplied(self.stop_group().await)?;
        let removed: BTreeSet<NodeId> = lost.iter().map(|member| member.id).collect();
        // Applied only with the new incarnation, since the old one may never commit them.
        let begun = self.begin_incarnation(&mut membership, |board| {
            for entry in &tail {
                drop(board.apply(entry)?);
            }
            board.recover(incarnation, self.net.id(), &removed, wall_clock())
        });
        begun.await?;
        self.start_group(&membership).await?;
        tracing::warn!(space = %self.name, incarnation = incarnation.number, removed = ?plan.removed, "recovered");
        Ok(plan)
    }

    /// Refuses a recovery that would split the space, as far as this node can tell.
    async fn check_quorum_is_lost(&self) -> Result<()> {
        if self.board.catch_up(Instant::now() + self.election_patience()).await.is_ok() {
            return Err(Code::Blocked
                .error(format!("{} has a quorum, so there is nothing to recover", self.name), "Carry on as usual."));
        }
        let (roster, ours) = (self.roster(), self.side());
        if let Some((peer, _)) =
            self.survey(self.connected_peers(), ASK_TIMEOUT).await.iter().find(|(_, peer)| peer.led)
        {
            return Err(Code::Blocked.error(
                format!("{} has a quorum, which {} reaches and this node doesn't", self.name, roster.name_of(*peer)),
                "Mend this node's links to the voters. `harnessctl peer list` shows them.",
            ));
        }
        match self.peers_apart().iter().find(|(_, side)| side.incarnation > ours.incarnation && !ours.stays) {
            Some((peer, _)) => Err(Code::Blocked.error(
                format!("{} has been recovered already, on {}", self.name, roster.name_of(*peer)),
                "This node follows within seconds, unless it was removed. `harnessctl status` then says what to do.",
            )),
            None => Ok(()),
        }
    }

    /// The connected peer whose board has got furthest, if that is past all that this node holds.
    async fn peer_ahead(&self) -> Result<Option<NodeId>> {
        let tail = self.unapplied(self.board.group().ok())?;
        let latest = tail.iter().map(|entry| entry.time).fold(self.progress().time, Ord::max);
        let peers = self.survey(self.connected_peers(), ASK_TIMEOUT).await;
        let furthest = peers.into_iter().map(|(peer, progress)| (progress.time, peer)).max();
        Ok(furthest.filter(|(time, _)| *time > latest).map(|(_, peer)| peer))
    }

    /// The lost leader may have acknowledged entries that it never told us were committed.
    fn unapplied(&self, group: Option<Arc<RaftGroup>>) -> Result<Vec<Arc<Entry>>> {
        let Some(group) = group else { return Ok(Vec::new()) };
        let from = self.replica.position().index() + 1;
        let logged = group.wal.read(from, u64::MAX, u64::MAX).map_err(Error::storage)?;
        let own = |payload| if let Payload::Board(entry) = payload { Some(entry) } else { None };
        Ok(logged.into_iter().map(|entry| entry.payload).filter_map(own).collect())
    }
}

fn confirmation_needed(plan: &Recovered) -> Error {
    let list = |names: &[harness_proto::Name]| {
        if names.is_empty() {
            "nobody".into()
        } else {
            names.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ")
        }
    };
    let message = format!(
        "recovering {} voids every lease and ticket, keeps {} and removes {}; the removed nodes and all holders of leases must be stopped",
        plan.space,
        list(&plan.members),
        list(&plan.removed),
    );
    Code::ConfirmationNeeded
        .error(message, "If they are, repeat with --yes. --keep NODE spares a node that will come back.")
}
