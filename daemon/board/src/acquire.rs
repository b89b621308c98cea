//! Deciding whether a claim or a lock can be granted, and what it then holds.

use std::collections::BTreeSet;

use harness_proto::board::lease::{Acquire, Acquired, DEFAULT_TTL, Extend, Hold, MAX_SKIPPED, Target};
use harness_proto::board::member::Presence;
use harness_proto::board::work::PortableItem;
use harness_proto::{Agent, Code, Error, Fence, ItemId, Result, Span, WaiterId};

use crate::Board;
use crate::budget::{Budget, WRITE_STEPS};
use crate::holds::{HoldSet, check_hold, merge};
use crate::item_commands::closed_error;
use crate::items::{NEWCOMER, Status};
use crate::leases::{LeaseRecord, check_ttl};
use crate::refusal::{Obstacle, Refusal};
use crate::requests::RequestKey;
use crate::table::Tables;

const MAX_LEASES: usize = 100_000;

impl<T: Tables> Board<T> {
    pub(crate) fn acquire(
        &mut self,
        agent: &Agent,
        key: &RequestKey,
        ask: Acquire,
        budget: &mut Budget,
    ) -> Result<Acquired> {
        check_hold(&ask.hold)?;
        if ask.target.is_none() && ask.hold.is_empty() {
            return Err(Error::invalid("a lock needs something to hold", "Give --path or --resource."));
        }
        if ask.target.is_some() && ask.shared {
            return Err(Error::invalid("an item can't be shared", "Use `lock --shared` for paths and resources."));
        }
        if let Some(Target::Next { skip, .. }) = &ask.target {
            Error::at_most(if ask.wait { 0 } else { MAX_SKIPPED }, skip.len(), "items to skip")?;
        }
        match self.plan_lease(agent, &ask, NEWCOMER, budget) {
            Ok(lease) => {
                let is_extension = matches!(ask.target, Some(Target::Lease { .. }));
                let fence = if is_extension { self.save_extension(lease) } else { self.grant(lease, budget) }?;
                Ok(Acquired::Granted(self.report_lease(fence)?))
            }
            Err(Refusal { error, behind: Some(obstacle) }) if ask.wait => {
                let unfinished =
                    || Code::NothingReady.error("no item has been found yet", "The search goes on while you wait.");
                let behind = if error.code == Code::Deferred { unfinished() } else { error };
                Ok(Acquired::Queued { waiter: self.enqueue(agent, key, ask, obstacle)?, behind })
            }
            Err(refusal) => Err(refusal.error),
        }
    }

    /// The lease that `ask` would get now, from this place in the queue. Nothing changes but which items are set aside.
    pub(crate) fn plan_lease(
        &mut self,
        agent: &Agent,
        ask: &Acquire,
        asker: WaiterId,
        budget: &mut Budget,
    ) -> Result<LeaseRecord, Refusal> {
        if let Some(Target::Lease { fence }) = ask.target {
            return self.plan_extension(
                agent,
                Extend { fence, hold: ask.hold.clone(), worktree: ask.worktree.clone() },
                budget,
            );
        }
        let ttl = check_ttl(ask.ttl_ms.unwrap_or(DEFAULT_TTL))?;
        Error::at_most(MAX_LEASES, self.leases.count() + 1, "live leases")?;
        let (item, hold, added) = if let Some(Target::Next { .. }) = ask.target {
            let own = HoldSet::new(None, &ask.hold, false);
            self.check_available(&own, asker, budget)?;
            let item = self.next_item(agent, (ask, asker), budget)?;
            // Only the caller's own paths need room, or one item that has none would stop every claim.
            (Some(item.id.clone()), merge(item.hold(), &ask.hold)?, own)
        } else {
            let (item, hold) = self.resolve_target(ask)?;
            item.iter().try_for_each(|id| self.check_capabilities(agent, id))?;
            let hold_set = HoldSet::new(item.as_ref(), &hold, ask.shared);
            self.check_available(&hold_set, asker, budget)?;
            (item, hold, hold_set)
        };
        let lease = LeaseRecord {
            worktree: ask.worktree.clone(),
            process: ask.process,
            attended: ask.attended,
            supervisor: ask.supervisor.clone().filter(|_| ask.target.is_some()),
            ..self.new_lease(agent, item, hold, ask.shared, ttl)
        };
        self.check_worktree_free(&lease, None)?;
        if self.has_budgets() {
            self.leases.holds.check_room(agent, &added)?;
        }
        Ok(lease)
    }

    /// The item and the hold that `ask` names. An item that is closed or blocked is an error.
    pub(crate) fn resolve_target(&self, ask: &Acquire) -> Result<(Option<ItemId>, Hold)> {
        let Some(Target::Item { id, create }) = &ask.target else { return Ok((None, ask.hold.clone())) };
        if *create && !self.has_item(id)? {
            self.check_new(&placeholder(id, &ask.hold)?, &BTreeSet::new())?;
            return Ok((Some(id.clone()), ask.hold.clone()));
        }
        let item = self.item(id)?;
        match item.status {
            Status::Parked | Status::Done | Status::Cancelled => Err(closed_error(&item)),
            Status::Landing(_) | Status::Waiting(_) | Status::Review => {
                let hint = format!("`harnessctl work reject {id} --note TEXT` gives it back to the agents.");
                let handed_in =
                    Code::Held.error(format!("the work on {id} is handed in, and it is {}", item.state()), hint);
                Err(handed_in.with(|details| details.item = Some(item.id)))
            }
            Status::Open if let Some(unapproved) = &item.unapproved => {
                let message = format!("{} wrote the text of {id}, and no person has approved it", unapproved.by);
                let hint = format!(
                    "A person reads it with `harnessctl work show {id}`, and runs `harnessctl work approve {id}`."
                );
                Err(Code::Blocked.error(message, hint).with(|details| details.item = Some(item.id)))
            }
            Status::Asking => {
                let hint = format!("`harnessctl work show {id}` has it, and `harnessctl answer {id} TEXT` answers it.");
                let asking = Code::Blocked.error(format!("{id} waits for the answer to a question"), hint);
                Err(asking.with(|details| details.item = Some(item.id)))
            }
            Status::Open if let Some(time) = item.deferred_until() => {
                let hint = format!("Add --wait, or run `harnessctl work edit {id} --not-before now`.");
                let deferred = Code::Blocked.error(format!("{id} is not to start before {time}"), hint);
                Err(deferred.with(|details| details.item = Some(item.id)))
            }
            Status::Open if !item.blocked_by.is_empty() => {
                let unmet = item.blocked_by.iter().map(ItemId::as_str).collect::<Vec<_>>().join(", ");
                let blocked =
                    Code::Blocked.error(format!("{id} comes after {unmet}"), "Finish those first, or add --wait.");
                Err(blocked.with(|details| {
                    details.item = Some(item.id);
                    details.blocked_by = item.blocked_by.into_iter().collect();
                }))
            }
            Status::Open if item.is_blocked() => Err(item.waits_for_children()),
            Status::Open | Status::Claimed(_) => Ok((Some(id.clone()), merge(item.hold(), &ask.hold)?)),
        }
    }

    pub(crate) fn new_lease(
        &self,
        agent: &Agent,
        item: Option<ItemId>,
        hold: Hold,
        shared: bool,
        ttl: Span,
    ) -> LeaseRecord {
        LeaseRecord {
            fence: Fence::default(),
            holder: agent.clone(),
            item,
            hold,
            shared,
            ttl,
            deadline: self.meta.now + ttl,
            heard: self.meta.now,
            granted_at: self.meta.wall,
            confirmed: true,
            offer: None,
            worktree: None,
            process: None,
            attended: false,
            supervisor: None,
            verdict: None,
            queued: None,
        }
    }

    pub(crate) fn grant(&mut self, lease: LeaseRecord, budget: &mut Budget) -> Result<Fence> {
        budget.count(WRITE_STEPS * (6 + lease.hold.paths.len() as u64));
        if let Some(id) = &lease.item
            && !self.has_item(id)?
        {
            self.insert_item(&lease.holder, placeholder(id, &lease.hold)?)?;
        }
        self.begin_lease(lease)
    }

    fn presence_of(&self, agent: &Agent) -> Presence {
        self.roster.member(agent.node).map(|member| member.presence.clone()).unwrap_or_default()
    }

    pub(crate) fn check_capabilities(&self, agent: &Agent, id: &ItemId) -> Result<()> {
        let Some(item) = self.items.open(id).filter(|item| !item.needs.is_empty()) else { return Ok(()) };
        let Some(need) = self.presence_of(agent).lacks(&item.needs) else { return Ok(()) };
        let message = format!("{id} needs {need}, which node {} doesn't have", self.roster.name_of(agent.node));
        let hint = "`harnessctl peer list` shows what each node has. `capabilities` in config.toml adds to it.";
        Err(Code::CapabilityMissing.error(message, hint).with(|details| details.item = Some(id.clone())))
    }

    /// Refuses what a lease holds, and what a waiter ahead of `asker` is queued for.
    pub(crate) fn check_available(
        &self,
        hold_set: &HoldSet,
        asker: WaiterId,
        budget: &mut Budget,
    ) -> Result<(), Refusal> {
        // A newcomer is told of the holder. A waiter sleeps behind the waiter ahead, or a release would wake them all.
        if asker == NEWCOMER {
            self.check_not_held(hold_set, None, budget)?;
            self.check_not_reserved(hold_set, asker, budget)
        } else {
            self.check_not_reserved(hold_set, asker, budget)?;
            self.check_not_held(hold_set, None, budget)
        }
    }

    fn check_not_reserved(&self, hold_set: &HoldSet, asker: WaiterId, budget: &mut Budget) -> Result<(), Refusal> {
        let Some(conflict) = self.queue.conflict(hold_set, asker, budget).map_err(|_| budget.refusal())? else {
            return Ok(());
        };
        let first = self.queue.reserved.first_holder(&conflict.part.thing).and_then(|first| self.queue.agent_of(first));
        let holder = first.map(|agent| self.address_of(agent)).unwrap_or_default();
        let queued = Code::Held
            .error(format!("{holder} is first in line for {}", conflict.part), "Add --wait to take your turn.");
        Err(Refusal {
            error: queued.with(|details| details.holder = Some(holder)),
            behind: Some(Obstacle::Waiter(conflict.with)),
        })
    }

    pub(crate) fn check_not_held(
        &self,
        hold_set: &HoldSet,
        except: Option<Fence>,
        budget: &mut Budget,
    ) -> Result<(), Refusal> {
        let Some(conflict) = self.leases.conflict(hold_set, except, budget).map_err(|_| budget.refusal())? else {
            return Ok(());
        };
        let lease = self.lease(conflict.with)?;
        let message =
            format!("{} is held by {} under fence {}", conflict.part, self.address_of(&lease.holder), lease.fence);
        Err(self.behind_lease(lease, Code::Held.error(message, "Take other work, or wait for this with --wait.")))
    }

    /// Refuses a second writer in a worktree, where the project allows only one.
    pub(crate) fn check_worktree_free(&self, lease: &LeaseRecord, except: Option<Fence>) -> Result<(), Refusal> {
        let sole = lease.worktree.as_ref().is_some_and(|worktree| worktree.sole);
        let other = self.leases.other_writers(lease).find(|other| Some(other.fence) != except);
        let Some(other) = other.filter(|_| sole) else { return Ok(()) };
        let message = format!("{} is already writing in this worktree", self.address_of(&other.holder));
        let hint = "This project gives each writer its own worktree. Make one with `git worktree add`.";
        Err(self.behind_lease(other, Code::WorktreeInUse.error(message, hint)))
    }

    fn behind_lease(&self, lease: &LeaseRecord, error: Error) -> Refusal {
        Refusal { error: self.with_holder_details(lease, error), behind: Some(Obstacle::Lease(lease.fence)) }
    }
}

/// The item that `claim --create` adds, for an id from another tracker.
fn placeholder(id: &ItemId, hold: &Hold) -> Result<PortableItem> {
    Ok(PortableItem { repo: hold.repo.clone(), ..PortableItem::new(id.clone(), id.as_str().parse()?) })
}
