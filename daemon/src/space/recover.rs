//! `space recover`: a new incarnation from what this node holds.

use std::collections::BTreeSet;

use harness_proto::api::{RecoverSpace, Recovered};
use harness_proto::member::{Incarnation, Member, Role};
use harness_proto::{Code, Error, NodeId, Result};
use openraft::{EntryPayload, RaftLogReader};
use tokio::time::Instant;
use uuid::Uuid;

use super::Space;
use crate::tasks::wall_clock;

impl Space {
    pub async fn recover(&self, ask: RecoverSpace) -> Result<Recovered> {
        if self.me()?.role != Role::Peer {
            return Err(Code::Denied.error("only a peer can recover a space", "Do it on a node whose role is peer."));
        }
        // Time for elections, however little the caller would wait.
        if self.catch_up(Instant::now() + self.host.settings.heartbeat.duration() * 30).await.is_ok() {
            return Err(Code::Blocked
                .error(format!("{} has a quorum, so there is nothing to recover", self.name), "Carry on as usual."));
        }
        let mut seat = self.seat.lock().await;
        let roster = seat.roster.clone();
        // After a crash, this node's own admission may be in its log and not yet on its board.
        let logged = self
            .group()
            .is_ok_and(|group| group.metrics().membership_config.membership().get_node(&group.raft_id).is_some());
        if !logged && self.replica.read(|board| board.roster().member(self.host.id).is_none()) {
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
        let is_lost = |member: &&Member| {
            member.may_vote() && !self.host.net.reaches(member.id) && !ask.keep.contains(&member.name)
        };
        let (lost, kept): (Vec<_>, Vec<_>) = roster.present().partition(is_lost);
        let names = |members: &[&Member]| members.iter().map(|member| member.name.clone()).collect::<Vec<_>>();
        let incarnation = Incarnation { number: seat.roster.incarnation.number + 1, id: Uuid::now_v7() };
        let plan = Recovered {
            space: self.name.clone(),
            incarnation: incarnation.number,
            members: names(&kept),
            removed: names(&lost),
        };
        if !ask.confirmed {
            return Err(ask_first(&plan));
        }

        // The lost leader may have acknowledged entries that it never told us were committed.
        let mut tail = Vec::new();
        if let Some(group) = self.stop_group().await {
            let from = self.replica.position().index() + 1;
            tail = group.wal.clone().try_get_log_entries(from..).await.map_err(Error::storage)?;
        }
        let removed: BTreeSet<NodeId> = lost.iter().map(|member| member.id).collect();
        // Applied only with the new incarnation, since the old one may never commit them.
        let begun = self.begin_incarnation(&mut seat, |board| {
            for entry in &tail {
                if let EntryPayload::Normal(payload) = &entry.payload {
                    drop(board.apply(&payload.0)?);
                }
            }
            board.recover(incarnation, self.host.id, &removed, wall_clock())
        });
        begun.await?;
        self.start_group(&seat).await?;
        tracing::warn!(space = %self.name, incarnation = incarnation.number, removed = ?plan.removed, "recovered");
        Ok(plan)
    }
}

fn ask_first(plan: &Recovered) -> Error {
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
