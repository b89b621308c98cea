//! Live leases: where they are kept, and how each begins and ends.

mod attempts;
mod finish;
mod holder;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use harness_proto::board::event::Subject;
use harness_proto::board::landing::{QueueId, SavedWork};
use harness_proto::board::lease::{Hold, Lease, Process, Refused, Supervisor, Verdict, Worktree};
use harness_proto::board::work::{ItemState, RunSummary};
use harness_proto::{
    Agent, CommitId, Digest, Error, EventKind, Fence, ItemId, Label, Name, NodeId, Recipient, Result, SpaceTime, Span,
    Text, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::budget::Budget;
use crate::holds::{Conflict, HoldIndex, HoldSet, Undecided};
use crate::items::Status;
use crate::refusal::Obstacle;
use crate::table::{Key, Lookup, Tables};
use crate::{Board, Topic};

pub(crate) const ATTEMPTS_KEPT: u32 = 50;
pub const MIN_TTL: Span = Span(100);
const MAX_TTL: Span = Span::days(30);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeaseRecord {
    pub fence: Fence,
    pub holder: Agent,
    pub item: Option<ItemId>,
    pub hold: Hold,
    pub shared: bool,
    pub ttl: Span,
    pub deadline: SpaceTime,
    /// When the holder itself last acted. A daemon's renewals don't count.
    pub heard: SpaceTime,
    pub granted_at: Timestamp,
    /// False from a grant to a waiter until that waiter renews it.
    pub confirmed: bool,
    pub offer: Option<(Recipient, Option<Text>)>,
    pub worktree: Option<Worktree>,
    pub process: Option<Process>,
    pub attended: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supervisor: Option<Supervisor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Box<PendingVerdict>>,
    /// The item in a landing queue whose files these are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queued: Option<ItemId>,
}

/// A holder's `done` or `fail`, kept until its command has ended.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PendingVerdict {
    pub verdict: Verdict,
    pub note: Option<Text>,
    pub evidence: Vec<Digest>,
    pub commit: Option<CommitId>,
    pub at: SpaceTime,
}

/// A lease that its node renews for as long as `process` runs.
pub struct ProcessLease {
    pub fence: Fence,
    pub ttl: Span,
    pub process: Process,
}

/// How a lease ends.
pub(crate) struct Ending {
    pub kind: EventKind,
    /// Who ended it, if that wasn't the holder or the passing of time.
    pub by: Option<Agent>,
    pub note: Option<Text>,
    pub branch: Option<Label>,
    /// Run receipts, the attempt's own last.
    pub evidence: Vec<Digest>,
    pub commit: Option<CommitId>,
    pub work: Option<SavedWork>,
    pub by_token: bool,
    pub summary: Option<RunSummary>,
    /// What the attempt ended for want of.
    pub refused: Option<Refused>,
}

#[derive(Default)]
pub(crate) struct Leases {
    live: BTreeMap<Fence, Box<LeaseRecord>>,
    deadlines: BTreeSet<(SpaceTime, Fence)>,
    /// The leases that may change files, by node and worktree.
    writers: BTreeMap<(NodeId, Digest), BTreeSet<(Name, Fence)>>,
    with_process: BTreeSet<Fence>,
    by_holder: BTreeSet<(Agent, Fence)>,
    /// The leases whose deadlines are in [`renewals`].
    prolonged: BTreeSet<Fence>,
    pub holds: HoldIndex<Fence>,
}

/// A table that [`Leases::load`] reads must also be in [`crate::GUARDED`].
fn leases() -> Key<LeaseRecord> {
    Key::table("lease")
}

/// Deadlines that a node has moved since the lease's own record, which may be large, was written.
fn renewals() -> Key<(Fence, SpaceTime)> {
    Key::table("renewal")
}

pub(crate) fn check_ttl(ttl: Span) -> Result<Span> {
    if !(MIN_TTL..=MAX_TTL).contains(&ttl) {
        return Err(Error::invalid(
            format!("a lease can't last {ttl}"),
            format!("Give a --ttl from {MIN_TTL} to {MAX_TTL}."),
        ));
    }
    Ok(ttl)
}

impl Ending {
    pub fn new(kind: EventKind) -> Self {
        Self {
            kind,
            by: None,
            note: None,
            branch: None,
            evidence: Vec::new(),
            commit: None,
            work: None,
            by_token: false,
            summary: None,
            refused: None,
        }
    }
}

impl LeaseRecord {
    pub fn has_worktree(&self) -> bool {
        matches!(self.supervisor, Some(Supervisor::Worktree(_)))
    }

    pub fn hold_set(&self) -> HoldSet {
        HoldSet::new(self.item.as_ref(), &self.hold, self.shared)
    }

    /// The worktree that its holder may be changing.
    pub fn writes_in(&self) -> Option<(NodeId, Digest)> {
        let writes = !self.shared && (self.item.is_some() || !self.hold.paths.is_empty());
        self.worktree.as_ref().filter(|_| writes).map(|worktree| (self.holder.node, worktree.id))
    }
}

impl Leases {
    pub fn load(tables: &impl Lookup) -> Result<Self> {
        let mut loaded = Self::default();
        tables.for_each(leases().all(), |lease| {
            loaded.holds.insert(lease.fence, &lease.holder, &lease.hold_set());
            loaded.insert(lease);
            Ok(())
        })?;
        tables.for_each(renewals().all(), |(fence, deadline)| {
            loaded.prolong(fence, deadline);
            Ok(())
        })?;
        Ok(loaded)
    }

    pub fn get(&self, fence: Fence) -> Option<&LeaseRecord> {
        self.live.get(&fence).map(Box::as_ref)
    }

    pub fn count(&self) -> usize {
        self.live.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &LeaseRecord> {
        self.live.values().map(Box::as_ref)
    }

    pub fn after(&self, fence: Fence) -> impl Iterator<Item = &LeaseRecord> {
        self.live.range((Bound::Excluded(fence), Bound::Unbounded)).map(|(_, lease)| &**lease)
    }

    pub fn of(&self, agent: &Agent) -> impl Iterator<Item = &LeaseRecord> + use<'_> {
        let own = self.by_holder.range((agent.clone(), Fence(0))..=(agent.clone(), Fence(u64::MAX)));
        own.filter_map(|(_, fence)| self.get(*fence))
    }

    pub fn next_deadline(&self) -> Option<SpaceTime> {
        self.deadlines.first().map(|(deadline, _)| *deadline)
    }

    /// Other agents' leases that write in the same worktree as `lease`.
    pub fn other_writers(&self, lease: &LeaseRecord) -> impl Iterator<Item = &LeaseRecord> {
        let name = lease.holder.name.clone();
        let writers = lease.writes_in().and_then(|place| self.writers.get(&place)).into_iter();
        let others = writers.flat_map(move |all| {
            all.range(..(name.clone(), Fence(0))).chain(all.range((name.clone(), Fence(u64::MAX))..))
        });
        others.filter_map(|(_, fence)| self.get(*fence))
    }

    pub fn conflict(
        &self,
        hold_set: &HoldSet,
        except: Option<Fence>,
        budget: &mut Budget,
    ) -> Result<Option<Conflict<Fence>>, Undecided<Fence>> {
        self.holds.conflict(hold_set, budget, |holders| holders.keys().copied().find(|fence| Some(*fence) != except))
    }

    fn prolong(&mut self, fence: Fence, deadline: SpaceTime) {
        let Some(lease) = self.live.get_mut(&fence) else { return };
        self.deadlines.remove(&(std::mem::replace(&mut lease.deadline, deadline), fence));
        self.deadlines.insert((deadline, fence));
        self.prolonged.insert(fence);
    }

    /// Leaves `holds` to the caller, as [`Self::remove`] does, since a renewal needn't touch it.
    fn insert(&mut self, lease: LeaseRecord) {
        self.deadlines.insert((lease.deadline, lease.fence));
        if let Some(place) = lease.writes_in() {
            self.writers.entry(place).or_default().insert((lease.holder.name.clone(), lease.fence));
        }
        if lease.process.is_some() {
            self.with_process.insert(lease.fence);
        }
        self.by_holder.insert((lease.holder.clone(), lease.fence));
        self.live.insert(lease.fence, Box::new(lease));
    }

    fn remove(&mut self, fence: Fence) -> Option<Box<LeaseRecord>> {
        let lease = self.live.remove(&fence)?;
        self.deadlines.remove(&(lease.deadline, fence));
        self.with_process.remove(&fence);
        self.by_holder.remove(&(lease.holder.clone(), fence));
        if let Some(place) = lease.writes_in()
            && self
                .writers
                .get_mut(&place)
                .is_some_and(|all| all.remove(&(lease.holder.name.clone(), fence)) && all.is_empty())
        {
            self.writers.remove(&place);
        }
        Some(lease)
    }
}

impl<T: Tables> Board<T> {
    /// The confirmed leases that `node` has tied to processes.
    pub fn process_leases(&self, node: NodeId) -> Vec<ProcessLease> {
        let own = self
            .leases
            .with_process
            .iter()
            .filter_map(|fence| self.leases.get(*fence))
            .filter(|lease| lease.holder.node == node && lease.confirmed);
        own.filter_map(|lease| Some(ProcessLease { fence: lease.fence, ttl: lease.ttl, process: lease.process? }))
            .collect()
    }

    /// The fence and the TTL of each lease that the node renews while `agent`'s session is open.
    pub fn attended_by(&self, agent: &Agent) -> BTreeMap<Fence, Span> {
        let attended = self.leases.of(agent).filter(|lease| lease.attended && lease.confirmed);
        attended.map(|lease| (lease.fence, lease.ttl)).collect()
    }

    /// The holder and the item of each live lease.
    pub fn holders(&self) -> impl Iterator<Item = (&Agent, Option<&ItemId>)> {
        self.leases.iter().map(|lease| (&lease.holder, lease.item.as_ref()))
    }

    pub(crate) fn lease(&self, fence: Fence) -> Result<&LeaseRecord> {
        self.leases.get(fence).ok_or_else(|| Error::stale(fence))
    }

    /// Makes `lease` live under the next fence.
    pub(crate) fn begin_lease(&mut self, mut lease: LeaseRecord) -> Result<Fence> {
        self.meta.fence.0 += 1;
        lease.fence = self.meta.fence;
        if let Some(id) = &lease.item {
            let mut item = self.item(id)?;
            item.status = Status::Claimed(lease.fence);
            item.behind = None;
            item.attempts = item.attempts.saturating_add(1);
            self.save_item(&item)?;
        }
        let kind = if lease.item.is_some() { EventKind::Claimed } else { EventKind::Locked };
        self.record(kind, &lease.holder, self.subject_of(&lease))?;
        // A new claim clears all of the agent's lost leases. A new lock clears only its lost locks.
        self.forget_losses(&lease.holder, |loss| lease.item.is_some() || loss.item.is_none())?;
        self.save_lease(lease)?;
        Ok(self.meta.fence)
    }

    pub(crate) fn save_lease(&mut self, lease: LeaseRecord) -> Result<()> {
        self.tables.put(leases().number(lease.fence.0), &lease)?;
        self.forget_renewal(lease.fence);
        let old = self.leases.remove(lease.fence);
        if old.as_ref().is_none_or(|old| old.hold != lease.hold) {
            old.iter().for_each(|old| self.leases.holds.remove(old.fence, &old.holder, &old.hold_set()));
            self.leases.holds.insert(lease.fence, &lease.holder, &lease.hold_set());
        }
        if old.as_ref().is_some_and(|old| old.writes_in() != lease.writes_in()) {
            self.queue.wake_behind(Obstacle::Lease(lease.fence));
        }
        if old.is_none_or(|old| (old.ttl, old.confirmed) != (lease.ttl, lease.confirmed)) {
            self.announce(&lease);
        }
        self.topics.extend(lease.process.map(|_| Topic::Chores));
        self.leases.insert(lease);
        Ok(())
    }

    fn prolong_lease(&mut self, fence: Fence, deadline: SpaceTime) -> Result<()> {
        self.leases.prolong(fence, deadline);
        self.tables.put(renewals().number(fence.0), &(fence, deadline))
    }

    fn forget_renewal(&mut self, fence: Fence) {
        if self.leases.prolonged.remove(&fence) {
            self.tables.delete(renewals().number(fence.0));
        }
    }

    /// Call this whenever a holder or a waiter lets go of `hold_set`.
    pub(crate) fn reopen_ready(&mut self, hold_set: &HoldSet) {
        for thing in hold_set.things() {
            if self.items.ready.reopen(thing) {
                self.announce_work();
            }
        }
    }

    fn announce(&mut self, lease: &LeaseRecord) {
        self.topics.extend([Topic::Lease(lease.fence), Topic::Holder(lease.holder.clone())]);
    }

    /// Returns the state that the lease's item is left in.
    pub(crate) fn end_lease(&mut self, fence: Fence, ending: Ending) -> Result<Option<ItemState>> {
        let lease = self.leases.remove(fence).ok_or_else(|| Error::stale(fence))?;
        self.tables.delete(leases().number(fence.0));
        self.forget_renewal(fence);
        let hold_set = lease.hold_set();
        self.leases.holds.remove(fence, &lease.holder, &hold_set);
        self.reopen_ready(&hold_set);
        if lease.hold.resources.iter().any(QueueId::is_turn) {
            self.announce_work();
        }
        self.announce(&lease);
        self.queue.wake_behind(Obstacle::Lease(fence));
        self.items.unsettle_behind(fence);
        self.queue.mark_changed();
        self.record_loss(&lease, &ending)?;
        let by = ending.by.as_ref().map(|agent| self.address_of(agent));
        let subject =
            Subject { by, reason: ending.note.clone(), evidence: ending.evidence.clone(), ..self.subject_of(&lease) };
        self.record(ending.kind, ending.by.as_ref().unwrap_or(&lease.holder), subject)?;
        lease.item.as_ref().map(|id| self.end_attempt(id, &lease, ending)).transpose()
    }

    pub(crate) fn expire_leases(&mut self) -> Result<()> {
        while let Some(&(deadline, fence)) = self.leases.deadlines.first()
            && deadline <= self.meta.now
        {
            let lease = self.lease(fence)?;
            let kind = if lease.confirmed { EventKind::Expired } else { EventKind::Lapsed };
            self.end_lease(fence, self.stored_ending(lease)?.unwrap_or(Ending::new(kind)))?;
        }
        Ok(())
    }

    pub(crate) fn subject_of(&self, lease: &LeaseRecord) -> Subject {
        Subject {
            item: lease.item.clone(),
            fence: Some(lease.fence),
            holder: Some(self.address_of(&lease.holder)),
            repo: lease.hold.repo.clone(),
            paths: lease.hold.paths.iter().map(|scope| scope.path().clone()).collect(),
            resources: lease.hold.resources.iter().cloned().collect(),
            ..Subject::default()
        }
    }

    /// `now` may be later than the last entry, if the caller has just had the time from the leader.
    pub(crate) fn view_lease(&self, lease: &LeaseRecord, now: SpaceTime) -> Lease {
        let id = lease.item.as_ref().or(lease.queued.as_ref());
        let item = id.and_then(|id| self.items.open(id));
        Lease {
            fence: lease.fence,
            holder: self.address_of(&lease.holder),
            item: id.cloned(),
            title: item.map(|item| item.title.clone()),
            attempt: item.map(|item| item.attempts),
            has_briefing: item
                .is_some_and(|item| item.has_body || item.notes > 0 || item.attempts > 1 || !item.after.is_empty()),
            requires: item.iter().flat_map(|item| item.checks.keys().cloned()).collect(),
            repo: lease.hold.repo.clone(),
            paths: lease.hold.paths.iter().map(|scope| scope.path().clone()).collect(),
            resources: lease.hold.resources.clone(),
            shared: lease.shared,
            ttl_ms: lease.ttl,
            expires_at: self.expiry_of(lease),
            quiet_ms: now.max(self.meta.now).since(lease.heard),
            pid: lease.process.map(|process| process.pid),
            base: lease.worktree.as_ref().and_then(|worktree| worktree.commit.clone()),
            worktree: lease.worktree.as_ref().map(|worktree| worktree.id),
            offered_to: lease.offer.as_ref().map(|(to, _)| to.clone()),
            supervisor: lease.supervisor.clone(),
            verdict: lease.verdict.as_ref().map(|pending| pending.verdict),
            warnings: Vec::new(),
        }
    }

    /// The reply to a lease's holder, with any warnings.
    pub(crate) fn report_lease(&self, fence: Fence) -> Result<Box<Lease>> {
        let lease = self.lease(fence)?;
        let warning = self.leases.other_writers(lease).next().map(|other| {
            format!(
                "{} is also writing in this worktree; `git worktree add` gives each agent its own",
                self.address_of(&other.holder)
            )
        });
        Ok(Box::new(Lease { warnings: warning.into_iter().collect(), ..self.view_lease(lease, self.meta.now) }))
    }

    pub(crate) fn expiry_of(&self, lease: &LeaseRecord) -> Timestamp {
        self.meta.wall + lease.deadline.since(self.meta.now)
    }

    /// Adds who holds `lease`, and until when, to a refusal.
    pub(crate) fn with_holder_details(&self, lease: &LeaseRecord, error: Error) -> Error {
        error.with(|details| {
            details.holder = Some(self.address_of(&lease.holder));
            details.fence = Some(lease.fence);
            details.item = lease.item.clone().or(lease.queued.clone());
            details.expires_at = Some(self.expiry_of(lease));
        })
    }
}
