//! What there is for a worker to do: now, or later with no person's help.

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::api::{GetProspects, Outlook};
use harness_proto::board::work::{ItemState, Priority};
use harness_proto::board::worker::{Intake, Worker, WorkerState};
use harness_proto::{ItemId, NodeId, Span};

use crate::Board;
use crate::items::{Filter, ItemRecord, Status};
use crate::table::Tables;

/// Entries wait while the board is read. Among more open items than this, a drain stays only for those that are ready.
const MAX_EXAMINED: usize = 200_000;
const BRIEF_LEASE: Span = Span::seconds(60);

impl<T: Tables> Board<T> {
    pub fn outlook(&self, node: NodeId, intake: &Intake) -> Outlook {
        Outlook {
            version: self.work_version,
            has_ready: self.filter_for(node, intake).is_some_and(|filter| self.items.ready.has_any(&filter)),
            has_landing: intake.lands && self.items.count(ItemState::Landing) > 0,
            paused: self.meta.paused.clone(),
            resumes: self.meta.resumes,
        }
    }

    /// Whether an item that suits the worker is ready, or can become so. Only the workers of nodes that we `reach` count.
    pub fn has_prospects(&self, node: NodeId, ask: &GetProspects, reach: impl Fn(NodeId) -> bool) -> bool {
        let Some(own) = self.filter_for(node, &ask.intake) else { return false };
        if self.items.ready.has_any(&own) {
            return true;
        }
        // Nothing tells the board that a worker with no process has died.
        let is_there = |worker: &&Worker| {
            worker.status.state != WorkerState::Stopped && worker.process.is_some() && reach(worker.node_id)
        };
        let workers: Vec<_> = self.workers().filter(is_there).collect();
        let takers = workers.iter().filter(|Worker { status, .. }| {
            status.state == WorkerState::Running || status.resumes_at.is_some_and(|time| time <= ask.horizon)
        });
        let takers: Vec<_> =
            takers.filter_map(|worker| self.filter_for(worker.node_id, &worker.status.intake)).collect();

        let mut next: Vec<_> =
            self.items.ranked_after(None).take(MAX_EXAMINED).filter(|item| !item.is_blocked()).collect();
        let mut ending = BTreeSet::<&ItemId>::new();
        let mut children_ending = BTreeMap::<&ItemId, u32>::new();
        while let Some(item) = next.pop() {
            let (may_end, may_be_offered) = match item.status {
                _ if item.ends_with_children() => (true, false),
                Status::Open if item.unapproved.is_some() => (false, false),
                Status::Open if item.deferred_until() > Some(ask.horizon) => (false, false),
                Status::Open => (takers.iter().any(|taker| taker.suits(item)), true),
                // An item that was claimed by hand is a person's to give back, unless its lease is about to run out.
                Status::Claimed(fence) => {
                    let lease = self.leases.get(fence);
                    let is_brief = lease.is_some_and(|lease| lease.process.is_none() && lease.ttl <= BRIEF_LEASE);
                    (true, is_brief || lease.is_some_and(|lease| lease.supervisor.is_some()))
                }
                Status::Landing(_) | Status::Waiting(_) => [self.can_land(item, &workers); 2].into(),
                _ => (false, false),
            };
            if may_be_offered && own.suits(item) {
                return true;
            }
            if may_end && ending.insert(&item.id) {
                item.parent.iter().for_each(|parent| *children_ending.entry(parent).or_default() += 1);
                let is_freed = |later: &&ItemRecord| {
                    later.blocked_by.iter().all(|earlier| ending.contains(earlier))
                        && later.children.open == children_ending.get(&later.id).copied().unwrap_or(0)
                        && !later.children.incomplete
                };
                let later = self.items.dependent_ids(&item.id).chain(&item.parent).filter_map(|id| self.items.open(id));
                next.extend(later.filter(is_freed));
            }
        }
        false
    }

    fn can_land(&self, item: &ItemRecord, workers: &[&Worker]) -> bool {
        let Some(work) = item.change.as_ref().map(|change| &change.work) else { return false };
        let is_able = |worker: &&Worker| {
            let Intake { lands, queue, .. } = &worker.status.intake;
            let presence = self.roster.member(worker.node_id).map(|member| &member.presence);
            *lands
                && queue.as_ref() == Some(&work.queue)
                && presence.is_some_and(|has| has.lacks(&item.needs).is_none())
        };
        work.only_in == work.queue.clone
            && self.queues.lets_through(&work.queue, item.priority == Priority::URGENT)
            && workers.iter().any(is_able)
    }

    /// `None` for a worker that only lands.
    fn filter_for<'a>(&'a self, node: NodeId, intake: &'a Intake) -> Option<Filter<'a>> {
        Some(Filter {
            label: &intake.label,
            repo: &intake.repo,
            any_repo: intake.any_repo,
            node: &self.roster.member(node).filter(|_| intake.jobs > 0)?.presence,
            clone: intake.queue.as_ref().and_then(|queue| queue.clone),
            only_urgent: intake.queue.as_ref().is_some_and(|queue| self.queues.is_red(queue)),
            is_paused: false,
        })
    }
}
