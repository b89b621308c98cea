//! The leader's care of the Raft membership: every member a replica, and 1, 3 or 5 of them voters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use harness_proto::RaftId;
use harness_proto::board::member::Roster;
use harness_proto::wire::message::GetConnected;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, EmptyNode, Instant as _, RaftMetrics};
use tokio::time::{Instant, timeout};
use tracing::{debug, info};

use super::RaftGroup;
use crate::consensus::Types;

const ROUND: Duration = Duration::from_millis(200);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);
/// A voter that has been away this long gives its place to a live peer, if there is one to spare.
const REPLACE_AFTER: Duration = Duration::from_secs(60);
const COMPARE_REACH_EVERY: Duration = Duration::from_secs(2);
const MAX_LAG_ENTRIES: u64 = 500;

/// A member whose role lets it vote. The fields are in order of importance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    leads: bool,
    standing: Standing,
    id: RaftId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    LongGoneVoter,
    LiveLearner,
    AbsentVoter,
    LiveVoter,
}

/// The voters to have, or `None` if no set of these would have a live majority.
fn choose(mut candidates: Vec<Candidate>) -> Option<BTreeSet<RaftId>> {
    // An even number needs a larger majority and survives no more failures.
    let size = [5, 3, 1].into_iter().find(|size| *size <= candidates.len())?;
    candidates.sort_by(|a, b| b.cmp(a));
    candidates.truncate(size);
    let live = candidates
        .iter()
        .filter(|candidate| matches!(candidate.standing, Standing::LiveLearner | Standing::LiveVoter))
        .count();
    (live > size / 2).then(|| candidates.iter().map(|candidate| candidate.id).collect())
}

impl RaftGroup {
    pub(super) async fn manage_voters(&self) {
        tokio::join!(self.follow_roster(), self.yield_to_better_connected());
    }

    async fn follow_roster(&self) {
        let mut rosters = self.transport.members.roster.clone();
        let mut last_live = BTreeMap::new();
        loop {
            let (roster, metrics) = (self.replica.read(|board| board.roster().clone()), self.metrics());
            if let Some(change) = self.next_change(&roster, &metrics, &mut last_live) {
                debug!(space_id = %self.transport.members.space, ?change, "changing the Raft membership");
                if let Ok(Ok(_)) = timeout(CHANGE_TIMEOUT, self.raft.change_membership(change, true)).await {
                    let voters: Vec<_> = self
                        .voters()
                        .into_iter()
                        .filter_map(|id| Some(roster.with_raft_id(id)?.name.as_str()))
                        .collect();
                    info!(space_id = %self.transport.members.space, voters = voters.join(","), "the Raft membership changed");
                }
            } else if !self.voters().contains(&self.raft_id) {
                self.hand_over().await;
            } else {
                // In this loop, so that the voters can't change between the check and the entry.
                self.raise_rules().await;
            }
            let _ = timeout(ROUND, rosters.changed()).await;
        }
    }

    fn next_change(
        &self,
        roster: &Roster,
        metrics: &RaftMetrics<Types>,
        last_live: &mut BTreeMap<RaftId, Instant>,
    ) -> Option<ChangeMembers<RaftId, EmptyNode>> {
        let membership = metrics.membership_config.membership();
        let voters: BTreeSet<_> = membership.voter_ids().collect();
        let missing: BTreeMap<_, _> = roster
            .present()
            .filter(|member| membership.get_node(&member.raft_id).is_none())
            .map(|member| (member.raft_id, EmptyNode {}))
            .collect();
        let is_joint = membership.get_joint_config().len() > 1;
        if !missing.is_empty() && !is_joint {
            return Some(ChangeMembers::AddNodes(missing));
        }

        last_live.retain(|id, _| voters.contains(id));
        let rules = self.replica.read(|board| board.rules());
        let candidates = roster.present().filter(|member| member.may_vote()).filter_map(|member| {
            let id = member.raft_id;
            let standing = match (voters.contains(&id), self.is_live(id, metrics)) {
                (true, true) => {
                    last_live.remove(&id);
                    Standing::LiveVoter
                }
                (true, false) if last_live.entry(id).or_insert_with(Instant::now).elapsed() < REPLACE_AFTER => {
                    Standing::AbsentVoter
                }
                (true, false) => Standing::LongGoneVoter,
                (false, true) if member.presence.supports(rules) => Standing::LiveLearner,
                (false, _) => return None,
            };
            Some(Candidate { leads: id == self.raft_id, standing, id })
        });
        let chosen = choose(candidates.collect());
        if is_joint {
            // An earlier leader stopped half way. Finish its change before making another.
            return membership.get_joint_config().last().cloned().map(ChangeMembers::ReplaceAllVoters);
        }
        if let Some(chosen) = chosen.filter(|chosen| *chosen != voters) {
            return Some(ChangeMembers::ReplaceAllVoters(chosen));
        }
        let departed: BTreeSet<_> =
            membership.non_write_voter_ids().filter(|id| roster.with_raft_id(*id).is_none()).collect();
        (!departed.is_empty()).then_some(ChangeMembers::RemoveNodes(departed))
    }

    /// Connected, answering and caught up.
    fn is_live(&self, id: RaftId, metrics: &RaftMetrics<Types>) -> bool {
        let answered = metrics.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
        id == self.raft_id
            || (self.transport.link(id).is_ok()
                && answered.is_some_and(|at| at.elapsed() < 2 * self.election_timeout())
                && matched(id, metrics)
                    .is_some_and(|index| index + MAX_LAG_ENTRIES >= metrics.last_log_index.unwrap_or(0)))
    }

    /// If this node leads, passes that to the live voter that is furthest along.
    pub async fn hand_over(&self) {
        let metrics = self.metrics();
        let others = self.voters().into_iter().filter(|id| *id != self.raft_id && self.is_live(*id, &metrics));
        if let Some(successor) = others.max_by_key(|id| matched(*id, &metrics)).filter(|_| self.raft.is_leader()) {
            self.hand_over_to(successor).await;
        }
    }

    async fn hand_over_to(&self, successor: RaftId) {
        info!(space_id = %self.transport.members.space, successor, "handing over the lead");
        let _ = self.raft.trigger().transfer_leader(successor).await;
        let mut server = self.raft.server_metrics();
        let _ = timeout(
            HAND_OVER_TIMEOUT,
            server.wait_until(|server| server.current_leader.is_some_and(|leader| leader != self.raft_id)),
        )
        .await;
    }

    /// Two nodes that can only dial out never meet, so neither should lead while a third reaches both.
    async fn yield_to_better_connected(&self) {
        let mut favourite = None;
        loop {
            tokio::time::sleep(COMPARE_REACH_EVERY).await;
            // The same voter must win twice in a row, so that a member which is just reconnecting moves nothing.
            match (self.better_connected_voter().await, favourite.take()) {
                (Some(better), Some(before)) if better == before => self.hand_over_to(better).await,
                (better, _) => favourite = better,
            }
        }
    }

    async fn better_connected_voter(&self) -> Option<RaftId> {
        let roster = self.transport.members.roster();
        let ours: BTreeSet<_> =
            roster.present().map(|member| member.id).filter(|node| self.transport.members.net.reaches(*node)).collect();
        if ours.len() == roster.present().count() {
            return None;
        }
        for voter in self.voters().into_iter().filter(|id| *id != self.raft_id && self.is_live(*id, &self.metrics())) {
            let theirs = self.transport.ask(voter, |_| GetConnected {}).await.unwrap_or_default();
            if theirs.len() > ours.len() && theirs.is_superset(&ours) {
                return Some(voter);
            }
        }
        None
    }
}

pub(super) fn matched(id: RaftId, metrics: &RaftMetrics<Types>) -> Option<u64> {
    Some(metrics.replication.as_ref()?.get(&id)?.as_ref()?.index)
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    /// The candidates are numbered from 1, and the first leads.
    fn chosen(standings: &[Standing]) -> Option<Vec<RaftId>> {
        let candidates =
            (1..).zip(standings).map(|(id, standing)| Candidate { leads: id == 1, standing: *standing, id });
        choose(candidates.collect()).map(Vec::from_iter)
    }

    #[test]
    fn voters_are_odd_in_number_stay_put_and_keep_a_live_majority() {
        assert_eq!(chosen(&[LiveVoter, LiveLearner]), Some(vec![1]));
        assert_eq!(chosen(&[LiveVoter, LiveLearner, LiveLearner]), Some(vec![1, 2, 3]));
        assert_eq!(chosen(&[LiveVoter, LiveVoter, AbsentVoter, LiveLearner]), Some(vec![1, 2, 3]));
        assert_eq!(chosen(&[LiveVoter, LiveVoter, LongGoneVoter, LiveLearner]), Some(vec![1, 2, 4]));
        assert_eq!(chosen(&[LiveVoter, LiveVoter, LongGoneVoter]), Some(vec![1, 2, 3]));
        assert_eq!(chosen(&[LiveVoter; 7]).map(|voters| voters.len()), Some(5));
        assert_eq!(chosen(&[LiveVoter, AbsentVoter, AbsentVoter]), None);
        assert_eq!(chosen(&[]), None);
    }
}
