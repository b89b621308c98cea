//! `space leave`: out of the voters first, then out of the members, then off the disk.

use std::time::Duration;

use harness_board::table::Tables;
use harness_proto::board::member::SetMemberState;
use harness_proto::{Code, MemberState, Result};
use harness_store::{DataDir, Store, files};
use tokio::time::{Instant, sleep};

use super::{LocalMembership, Space};
use crate::ledger::Ledger;
use crate::mail::Mail;
use crate::space::{Caller, Replica};

impl Space {
    /// Has the space agree that this node is no longer a member.
    pub async fn leave(&self, caller: &Caller) -> Result<()> {
        self.board.catch_up(caller.deadline).await?;
        let roster = self.replica.read(|board| board.roster().clone());
        let others: Vec<_> = roster.present().filter(|member| member.id != self.net.id()).collect();
        if others.is_empty() {
            let message =
                format!("this node is the last member of {}, so its items and receipts would go with it", self.name);
            return Err(Code::ConfirmationNeeded.error(message, "Repeat with --force to delete them."));
        }
        let group = self.board.group()?;
        if group.voters().contains(&group.raft_id)
            && !others.iter().any(|member| member.may_vote() && self.net.reaches(member.id))
        {
            let message = format!("no connected peer of {} could vote in this node's place", self.name);
            return Err(Code::Blocked.error(message, "Bring up or invite a peer that is not roaming, then leave."));
        }
        self.ledger.await_replication(caller.deadline).await;

        self.board.submit(&caller.next_request(), SetMemberState { state: MemberState::Leaving }).await?;
        let left = loop {
            let still_in_charge = group.voters().contains(&group.raft_id) || group.raft.is_leader();
            if Instant::now() >= caller.deadline {
                break Err(Code::Blocked.error(
                    "the other peers did not take over this node's vote in time",
                    "Check that they are up, and try again.",
                ));
            }
            if !still_in_charge {
                match self.board.submit(&caller.next_request(), SetMemberState { state: MemberState::Left }).await {
                    Err(refusal) if refusal.code == Code::Blocked => {}
                    // A retry of a departure that did take effect comes from a stranger, who gets no verdict.
                    Err(doubt) if doubt.code == Code::OutcomeUnknown && self.is_a_stranger().await => break Ok(()),
                    result => break result.map(drop),
                }
            }
            sleep(Duration::from_millis(20)).await;
        };
        if left.is_err() {
            let _ = self
                .board
                .submit(&Caller::daemon(Duration::from_secs(1))?, SetMemberState { state: MemberState::Member })
                .await;
        }
        left
    }

    /// Whether some peers are connected, and none of them counts this node as a member.
    async fn is_a_stranger(&self) -> bool {
        let answers = self.rosters_of_peers().await;
        !answers.is_empty()
            && answers.iter().all(|(_, answer)| answer.as_ref().is_err_and(|no| no.code == Code::UnknownPeer))
    }

    /// Stops the space and deletes this node's copy.
    pub async fn forget(&self) -> Result<()> {
        self.stop().await;
        let mut membership = self.membership.lock().await;
        membership.left = true;
        self.store.save(LocalMembership::key(membership.space), &membership).await?;
        Self::erase(&membership, &self.store, &self.dir).await
    }

    /// The membership goes last, so that a crash leaves a record of what is still to be deleted.
    pub async fn erase(membership: &LocalMembership, store: &Store, dir: &DataDir) -> Result<()> {
        files::remove_dir(&membership.raft_root(dir))?;
        let _ = std::fs::remove_file(dir.leases().of(membership.space));
        let _ = std::fs::remove_file(dir.leases().cut_off_mark(membership.space));
        Replica::erase(membership.space, store).await?;
        Ledger::erase(membership.space, store).await?;
        Mail::erase(membership.space, store).await?;
        let mut changes = store.stage();
        changes.delete(LocalMembership::key(membership.space));
        changes.commit().await
    }
}
