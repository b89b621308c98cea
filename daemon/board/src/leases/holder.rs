//! What can be done with a lease that is held: renew it, extend it and pass it on.

use std::collections::BTreeSet;

use harness_proto::board::event::Subject;
use harness_proto::board::lease::{
    DEFAULT_TTL, Extend, Handoff, Hold, KeepAlive, KeptAlive, Lease, LeaseRef, Renew, TakeOver, Worktree,
};
use harness_proto::{Agent, Code, Error, EventKind, Fence, ItemId, NodeId, Recipient, Result, Span};

use super::{Ending, LeaseRecord, check_ttl};
use crate::Board;
use crate::budget::Budget;
use crate::holds::{HoldSet, check_hold, merge};
use crate::refusal::Refusal;
use crate::table::Tables;

fn unheld(id: &ItemId) -> Error {
    Code::StaleFence
        .error(format!("nobody holds {id}"), "Claim it first.")
        .with(|details| details.item = Some(id.clone()))
}

impl<T: Tables> Board<T> {
    /// The lease, if it is current and `agent` holds it, marked as heard from.
    pub(crate) fn own_lease(&self, agent: &Agent, which: &LeaseRef) -> Result<LeaseRecord> {
        Ok(LeaseRecord { heard: self.meta.now, ..self.held_by(agent, which)?.clone() })
    }

    fn held_by(&self, agent: &Agent, which: &LeaseRef) -> Result<&LeaseRecord> {
        let fence = match which {
            LeaseRef::Fence(fence) => *fence,
            LeaseRef::Item(id) => self.borrow_item(id)?.fence().ok_or_else(|| unheld(id))?,
        };
        let lease = self.lease(fence)?;
        if lease.holder != *agent {
            let message = format!(
                "fence {fence} is held by {}, not by {}",
                self.address_of(&lease.holder),
                self.address_of(agent)
            );
            return Err(self.with_holder_details(
                lease,
                Code::NotHolder.error(message, "Check --agent, or ask the holder to hand it off."),
            ));
        }
        Ok(lease)
    }

    /// Like [`Self::own_lease`], but it never reads the tables to tell a closed item from none.
    pub(crate) fn own_lease_in_memory(&self, agent: &Agent, which: &LeaseRef) -> Result<&LeaseRecord> {
        match which {
            LeaseRef::Item(id) if self.items.open(id).is_none() => Err(unheld(id)),
            which => self.held_by(agent, which),
        }
    }

    /// The fence and the TTL of a current lease that `agent` holds.
    pub fn fence_and_ttl(&self, agent: &Agent, which: &LeaseRef) -> Result<(Fence, Span)> {
        self.own_lease_in_memory(agent, which).map(|lease| (lease.fence, lease.ttl))
    }

    pub(crate) fn mark_holder_active(&mut self, agent: &Agent, fence: Fence) -> Result<()> {
        self.own_lease(agent, &LeaseRef::Fence(fence)).map_or(Ok(()), |lease| self.save_lease(lease))
    }

    pub(crate) fn renew(&mut self, agent: &Agent, renew: Renew) -> Result<Box<Lease>> {
        let mut lease = self.own_lease(agent, &renew.lease)?;
        lease.ttl = check_ttl(renew.ttl_ms.unwrap_or(lease.ttl))?;
        lease.deadline = self.meta.now + lease.ttl;
        lease.confirmed = true;
        let fence = lease.fence;
        self.save_lease(lease)?;
        self.report_lease(fence)
    }

    /// A node's periodic renewal of the leases and waiters that it keeps alive for its agents.
    pub(crate) fn upkeep(&mut self, node: NodeId, upkeep: KeepAlive) -> Result<KeptAlive> {
        let ttl_on_node = |board: &Self, fence| {
            board.leases.get(fence).filter(|lease| lease.holder.node == node && lease.confirmed).map(|lease| lease.ttl)
        };
        let mut lost = BTreeSet::new();
        for fence in upkeep.abandon {
            if ttl_on_node(self, fence).is_some() {
                self.end_lease(fence, Ending::new(EventKind::Abandoned))?;
            }
        }
        for fence in upkeep.renew {
            match ttl_on_node(self, fence) {
                Some(ttl) => self.prolong_lease(fence, self.meta.now + ttl)?,
                None => drop(lost.insert(fence)),
            }
        }
        for waiter in upkeep.waiters {
            self.renew_waiter(node, waiter)?;
        }
        Ok(KeptAlive { lost })
    }

    pub(crate) fn extend(&mut self, agent: &Agent, extend: Extend, budget: &mut Budget) -> Result<Box<Lease>> {
        let extended = self.plan_extension(agent, extend, budget)?;
        let fence = self.save_extension(extended)?;
        self.report_lease(fence)
    }

    /// An extension doesn't queue behind waiters, who may be waiting for this very lease.
    pub(crate) fn plan_extension(
        &self,
        agent: &Agent,
        extend: Extend,
        budget: &mut Budget,
    ) -> Result<LeaseRecord, Refusal> {
        let mut lease = self.own_lease(agent, &LeaseRef::Fence(extend.fence))?;
        if extend.hold.is_empty() {
            return Err(Error::invalid("there is nothing to add to the lease", "Give --path or --resource.").into());
        }
        check_hold(&extend.hold)?;
        if lease.item.is_none() && lease.hold.paths.is_empty() {
            lease.hold.repo = None;
        }
        lease.hold = merge(lease.hold, &extend.hold)?;
        let base = lease.worktree.as_ref().and_then(|worktree| worktree.commit.clone());
        let moved = extend.worktree.map(|worktree| Worktree { commit: base.or(worktree.commit.clone()), ..worktree });
        lease.worktree = moved.or(lease.worktree);
        self.check_extension(self.lease(lease.fence)?, &extend.hold, budget)?;
        self.check_worktree_free(&lease, None)?;
        Ok(lease)
    }

    pub(crate) fn save_extension(&mut self, lease: LeaseRecord) -> Result<Fence> {
        let fence = lease.fence;
        self.record(EventKind::Extended, &lease.holder, self.subject_of(&lease))?;
        self.save_lease(lease).map(|()| fence)
    }

    /// Only what is new to the lease can conflict, or needs room.
    pub(crate) fn check_extension(&self, lease: &LeaseRecord, more: &Hold, budget: &mut Budget) -> Result<(), Refusal> {
        let paths = more.paths.difference(&lease.hold.paths).cloned().collect();
        let added = HoldSet::new(None, &Hold { paths, ..more.clone() }, lease.shared);
        self.check_not_held(&added, Some(lease.fence), budget)?;
        if self.has_budgets() { Ok(self.leases.holds.check_room(&lease.holder, &added)?) } else { Ok(()) }
    }

    pub(crate) fn handoff(&mut self, agent: &Agent, Handoff { fence, to, note }: Handoff) -> Result<Box<Lease>> {
        let mut lease = self.own_lease(agent, &LeaseRef::Fence(fence))?;
        let node = to.node.map(|node| self.roster.named(&node).map(|member| member.name.clone())).transpose()?;
        let to = Recipient { node, ..to };
        self.emit(
            EventKind::Offered,
            Subject { reason: Some(format!("to {to}").parse()?), ..self.subject_of(&lease) },
        )?;
        lease.offer = Some((to, note));
        self.save_lease(lease)?;
        self.report_lease(fence)
    }

    pub(crate) fn take_over(&mut self, agent: &Agent, take: TakeOver) -> Result<Box<Lease>> {
        let old = self.lease(take.fence)?.clone();
        if let Some(id) = &old.queued {
            let hint = format!("Wait for it, or take it out with `harnessctl work reject {id} --note TEXT`.");
            return Err(self
                .with_holder_details(&old, Code::Held.error(format!("{id} holds these files until it lands"), hint)));
        }
        let (kind, note) = match (take.reason, &old.offer) {
            (Some(reason), _) if reason.as_str().trim_ascii().is_empty() => {
                return Err(Error::invalid(
                    "a steal needs a reason",
                    "Say why with --reason; it is kept in the history.",
                ));
            }
            (Some(reason), _) => (EventKind::Stolen, Some(reason)),
            (None, Some((to, note))) if self.is_recipient(agent, to) => (EventKind::HandedOff, note.clone()),
            (None, _) => {
                let message = format!("fence {} has not been offered to {}", old.fence, self.address_of(agent));
                return Err(self.with_holder_details(
                    &old,
                    Code::Denied.error(message, "Ask its holder to run `harnessctl handoff`."),
                ));
            }
        };
        old.item.iter().try_for_each(|id| self.check_capabilities(agent, id))?;
        // A `run`'s short TTL counts on its own renewals, which the next holder doesn't get.
        let inherited =
            if old.supervisor.is_some() && self.meta.rules >= 2 { old.ttl.max(DEFAULT_TTL) } else { old.ttl };
        let ttl = check_ttl(take.ttl_ms.unwrap_or(inherited))?;
        let new = LeaseRecord {
            worktree: take.worktree,
            process: take.process,
            attended: take.attended,
            ..self.new_lease(agent, old.item, old.hold, old.shared, ttl)
        };
        self.check_worktree_free(&new, Some(old.fence))?;
        self.end_lease(old.fence, Ending { by: Some(agent.clone()), note, ..Ending::new(kind) })?;
        let fence = self.begin_lease(new)?;
        self.report_lease(fence)
    }

    pub(crate) fn is_recipient(&self, agent: &Agent, to: &Recipient) -> bool {
        to.agent == agent.name && to.node.as_ref().is_none_or(|node| node.as_str() == self.roster.name_of(agent.node))
    }
}
