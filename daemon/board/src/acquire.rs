//! Deciding whether a claim or a lock can be granted, and what it then holds.

use std::collections::BTreeSet;

use harness_proto::board::lease::{Acquire, Acquired, DEFAULT_TTL, Hold, Target};
use harness_proto::board::member::Presence;
use harness_proto::board::work::{PortableItem, Priority};
use harness_proto::ledger::evidence::Checks;
use harness_proto::{Agent, Code, Error, Fence, ItemId, Result, Span};

use crate::Board;
use crate::hold_index::{HoldSet, check_hold, merge};
use crate::item_commands::closed_error;
use crate::items::{Filter, ItemRecord, Status};
use crate::leases::{LeaseRecord, check_ttl};
use crate::requests::RequestKey;
use crate::table::Tables;

const MAX_LEASES: usize = 100_000;

/// Whether waiting could turn this refusal into a grant.
pub(crate) fn is_worth_waiting(refusal: &Error) -> bool {
    matches!(refusal.code, Code::Held | Code::Blocked | Code::NothingReady | Code::WorktreeInUse)
}

impl<T: Tables> Board<T> {
    pub(crate) fn acquire(&mut self, agent: &Agent, key: &RequestKey, ask: Acquire) -> Result<Acquired> {
        check_hold(&ask.hold)?;
        if ask.target.is_none() && ask.hold.is_empty() {
            return Err(Error::invalid("a lock needs something to hold", "Give --path or --resource."));
        }
        if ask.target.is_some() && ask.shared {
            return Err(Error::invalid("an item can't be shared", "Use `lock --shared` for paths and resources."));
        }
        match self.plan_lease(agent, &ask) {
            Ok(lease) => {
                let fence = self.grant(lease)?;
                Ok(Acquired::Granted(self.report_lease(fence)?))
            }
            Err(behind) if ask.wait && is_worth_waiting(&behind) => {
                Ok(Acquired::Queued { waiter: self.enqueue(agent, key, ask)?, behind })
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// The lease that `ask` would get now. Only in-memory indexes are changed.
    pub(crate) fn plan_lease(&mut self, agent: &Agent, ask: &Acquire) -> Result<LeaseRecord> {
        let ttl = check_ttl(ask.ttl_ms.unwrap_or(DEFAULT_TTL))?;
        Error::at_most(MAX_LEASES, self.leases.count() + 1, "live leases")?;
        let (item, hold) = match &ask.target {
            Some(Target::Next { label, any_repo }) => {
                self.check_available(&HoldSet::new(None, &ask.hold, false))?;
                let any_repo = *any_repo && ask.hold.paths.is_empty();
                let repo = ask.hold.repo.clone();
                let node = self.presence_of(agent);
                let item = self.next_item(&Filter { label: label.clone(), repo, any_repo, node })?;
                (Some(item.id.clone()), merge(item.hold(), &ask.hold)?)
            }
            _ => self.resolve_target(ask)?,
        };
        item.iter().try_for_each(|id| self.check_capabilities(agent, id))?;
        let lease = LeaseRecord {
            worktree: ask.worktree.clone(),
            process: ask.process,
            attended: ask.attended,
            ..self.new_lease(agent, item, hold, ask.shared, ttl)
        };
        self.check_available(&lease.hold_set())?;
        self.check_worktree_free(&lease, None)?;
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
            Status::Open if !item.blocked_by.is_empty() => {
                let unmet = item.blocked_by.iter().map(ItemId::as_str).collect::<Vec<_>>().join(", ");
                let blocked =
                    Code::Blocked.error(format!("{id} comes after {unmet}"), "Finish those first, or add --wait.");
                Err(blocked.with(|details| {
                    details.item = Some(item.id);
                    details.blocked_by = item.blocked_by.into_iter().collect();
                }))
            }
            Status::Open | Status::Claimed(_) => Ok((Some(id.clone()), merge(item.hold(), &ask.hold)?)),
        }
    }

    fn next_item(&mut self, filter: &Filter) -> Result<ItemRecord> {
        let mut after = None;
        while let Some(item) = self.items.best_ready(filter, after) {
            after = Some(item.rank());
            let hold_set = HoldSet::new(Some(&item.id), &item.hold(), false);
            if let Some(conflict) = self.leases.holds.conflict(&hold_set, None) {
                self.items.set_aside(item.id.clone(), conflict.with);
            } else if self.queue.reserved.conflict(&hold_set, None).is_none() {
                return Ok(item.clone());
            }
        }
        let labelled = filter.label.as_ref().map(|label| format!(" with the label {label}")).unwrap_or_default();
        Err(Code::NothingReady.error(
            format!("no item{labelled} is ready here"),
            "Add --wait, or see `harnessctl work list` for what is blocked or held.",
        ))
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
        }
    }

    pub(crate) fn grant(&mut self, lease: LeaseRecord) -> Result<Fence> {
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
        let Some(item) = self.items.open(id) else { return Ok(()) };
        let Some(need) = self.presence_of(agent).lacks(&item.needs) else { return Ok(()) };
        let message = format!("{id} needs {need}, which node {} doesn't have", self.roster.name_of(agent.node));
        let hint = "`harnessctl peer list` shows what each node has. `capabilities` in config.toml adds to it.";
        Err(Code::CapabilityMissing.error(message, hint).with(|details| details.item = Some(id.clone())))
    }

    /// Refuses what a lease holds, and what an earlier waiter is queued for.
    fn check_available(&self, hold_set: &HoldSet) -> Result<()> {
        self.check_not_held(hold_set, None)?;
        let Some(conflict) = self.queue.reserved.conflict(hold_set, None) else { return Ok(()) };
        let holder = self.queue.agent_of(conflict.with).map(|agent| self.address_of(agent)).unwrap_or_default();
        let queued = Code::Held
            .error(format!("{holder} is first in line for {}", conflict.part), "Add --wait to take your turn.");
        Err(queued.with(|details| details.holder = Some(holder)))
    }

    pub(crate) fn check_not_held(&self, hold_set: &HoldSet, except: Option<Fence>) -> Result<()> {
        let Some(conflict) = self.leases.holds.conflict(hold_set, except) else { return Ok(()) };
        let lease = self.lease(conflict.with)?;
        let message =
            format!("{} is held by {} under fence {}", conflict.part, self.address_of(&lease.holder), lease.fence);
        Err(self
            .with_holder_details(lease, Code::Held.error(message, "Take other work, or wait for this with --wait.")))
    }

    /// Refuses a second writer in a worktree, where the project allows only one.
    pub(crate) fn check_worktree_free(&self, lease: &LeaseRecord, except: Option<Fence>) -> Result<()> {
        let sole = lease.worktree.as_ref().is_some_and(|worktree| worktree.sole);
        let other = self.leases.other_writers(lease).find(|other| Some(other.fence) != except);
        let Some(other) = other.filter(|_| sole) else { return Ok(()) };
        let message = format!("{} is already writing in this worktree", self.address_of(&other.holder));
        let hint = "This project gives each writer its own worktree. Make one with `git worktree add`.";
        Err(self.with_holder_details(other, Code::WorktreeInUse.error(message, hint)))
    }
}

/// The item that `claim --create` adds, for an id from another tracker.
fn placeholder(id: &ItemId, hold: &Hold) -> Result<PortableItem> {
    Ok(PortableItem {
        id: id.clone(),
        title: id.as_str().parse()?,
        body: None,
        state: None,
        priority: Priority::default(),
        labels: BTreeSet::new(),
        after: BTreeSet::new(),
        repo: hold.repo.clone(),
        paths: BTreeSet::new(),
        needs: BTreeSet::new(),
        checks: Checks::new(),
        max_attempts: None,
        notes: Vec::new(),
    })
}
