//! One entry of the log: advance the time, authenticate the batch, then run its requests in order.

use harness_proto::board::command::{
    Command, Entry, MAX_BATCH_BYTES, MAX_BATCH_REQUESTS, Noted, Outcome, REQUEST_MEMORY, Reply, Request, Signed,
};
use harness_proto::board::lease::{Acquire, Finish, TakeOver};
use harness_proto::board::member::{Member, Role};
use harness_proto::board::work::CancelItem;
use harness_proto::wire::ingress::{self, Accepted, Inbound};
use harness_proto::{Agent, Code, Digest, Error, NodeId, Result, SpaceTime, canonical};
use serde::de::IgnoredAny;

use crate::budget::Budget;
use crate::requests::RequestKey;
use crate::table::Tables;
use crate::{Board, VerifiedBatch, check_named_globs, parse_batch, rules};

/// What one entry may do for its requests, and apart from that for the waiters.
struct Budgets {
    requests: Budget,
    waiters: Budget,
}

impl<T: Tables> Board<T> {
    /// Returns an outcome for each request of the batch, or why the batch applied as nothing.
    /// The outer error means that this replica can't apply the entry. It must halt, and never skip the entry.
    pub fn apply(&mut self, entry: &Entry) -> Result<Result<Vec<Outcome>>> {
        self.apply_verified(entry, None)
    }

    /// Like [`Self::apply`], for a replica that may have verified this entry's batch already.
    pub fn apply_verified(&mut self, entry: &Entry, batch: Option<VerifiedBatch>) -> Result<Result<Vec<Outcome>>> {
        rules::check_supported(entry.rules)?;
        let before = self.meta.now;
        self.raise_rules(entry.rules)?;
        self.meta.now = before.max(entry.time);
        self.meta.wall = entry.wall;
        self.expire_waiters();
        self.expire_leases()?;
        self.wake_deferred()?;
        self.settle_queues()?;
        let mut budgets = Budgets { requests: self.new_budget(), waiters: self.new_budget() };
        if entry.batch.is_some() {
            // Callers are waiting for this entry. The leader's ticks do what it leaves.
            budgets.waiters.keep_only_a_quarter();
        }
        self.serve_waiters(&mut budgets.waiters)?;

        let verdicts = match &entry.batch {
            Some(envelope) => self.apply_batch(envelope, batch, before, &mut budgets)?,
            None => Ok(Vec::new()),
        };
        self.forget_old_requests()?;
        if self.meta.rules >= 2 {
            self.forget_old_losses()?;
            self.forget_old_carried();
            self.forget_abandoned_parts()?;
        }
        self.save_meta()?;
        Ok(verdicts)
    }

    fn apply_batch(
        &mut self,
        envelope: &str,
        verified: Option<VerifiedBatch>,
        before: SpaceTime,
        budgets: &mut Budgets,
    ) -> Result<Result<Vec<Outcome>>> {
        let check_batch = |Signed::Batch { incarnation, requests }: &Signed| {
            if *incarnation != self.roster.incarnation {
                return Err(
                    Code::WrongAudience.error("the batch is for another incarnation of the space", "Try again.")
                );
            }
            Error::at_most(MAX_BATCH_REQUESTS, requests.len(), "requests in a batch")
        };
        // Every replica checks the signature itself, so a leader can't act in another node's name.
        let signed = verified.map_or_else(|| parse_batch(envelope)?.verify(), |VerifiedBatch(signed)| Ok(signed));
        let unread = || Inbound::<IgnoredAny, _>::parse(envelope.as_bytes(), MAX_BATCH_BYTES)?.verify();
        match self.authenticate(signed, before, check_batch) {
            Ok(Accepted { standing: (node, role), message: Signed::Batch { requests, .. } }) => requests
                .into_iter()
                .map(|request| self.apply_request((node, role), request, before, budgets))
                .collect::<Result<_>>()
                .map(Ok),
            // A member did sign it, and only its content can't be parsed.
            Err(cause)
                if cause.code == Code::MalformedEnvelope
                    && self.meta.rules >= 2
                    && self.authenticate(unread(), before, |_| Ok(())).is_ok() =>
            {
                Err(rules::unknown_command(&cause))
            }
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    fn authenticate<M>(
        &self,
        signed: Result<Inbound<M, ingress::Signed>>,
        before: SpaceTime,
        check: impl FnOnce(&M) -> Result<()>,
    ) -> Result<Accepted<M, (NodeId, Role)>> {
        let stranger = || {
            Code::Denied.error("this node is not a member of the space", "Ask a peer for a new ticket, and join again.")
        };
        let inbound = signed?
            .stored_in(self.space, before - REQUEST_MEMORY..=before)?
            .admit(|sender, _| {
                self.check_not_banned(sender.id)?;
                self.roster.member(sender.id).ok_or_else(stranger)?;
                // An honest node gets this if it rotated its key just after signing. `Replayed` makes it sign again.
                let retired = || Code::Replayed.error("the batch is signed with a retired key", "Sign it afresh.");
                self.roster.recognize(sender).map(|Member { id, role, .. }| (*id, *role)).ok_or_else(retired)
            })?
            .authorize(|_, message| check(message))?;
        Ok(inbound.into_commit())
    }

    fn apply_request(
        &mut self,
        (node, role): (NodeId, Role),
        request: Request,
        before: SpaceTime,
        budgets: &mut Budgets,
    ) -> Result<Outcome> {
        let agent = Agent { node, name: request.agent };
        let content = content_of(&request.command)?;
        let key = RequestKey { id: request.id, content: Digest::of(&content) };
        if let Some(outcome) = self.earlier_outcome(&agent, &key, before)? {
            return Ok(outcome);
        }
        budgets.requests.begin_request();
        let is_cancel = matches!(request.command, Command::CancelItem(_));
        let result = permit(role, &request.command)
            .and_then(|()| if self.has_budgets() { check_named_globs(&request.command) } else { Ok(()) })
            .and_then(|()| {
                if role == Role::Guest { self.charge_guest(node, &request.command, content.len()) } else { Ok(()) }
            })
            .and_then(|()| self.run((&agent, role), &key, request.command, &mut budgets.requests));
        if let Err(failure) = &result
            && failure.code == Code::StorageFailed
        {
            return Err(failure.clone());
        }
        // These refusals ask for the request to be sent again, so they aren't its outcome.
        let is_provisional = result.as_ref().is_err_and(|refusal| match refusal.code {
            Code::Overloaded | Code::Deferred => self.meta.rules >= 2,
            code => is_cancel && code == Code::Held,
        });
        if !is_provisional {
            self.remember(&agent, &key, &result)?;
        }
        self.settle_queues()?;
        self.serve_waiters(&mut budgets.waiters)?;
        Ok(Outcome { result, replayed: false })
    }

    /// Each command checks all that it needs before it changes anything.
    fn run(
        &mut self,
        (agent, role): (&Agent, Role),
        key: &RequestKey,
        command: Command,
        budget: &mut Budget,
    ) -> Result<Reply> {
        let noted = |()| Reply::Noted(Noted {});
        match command {
            Command::AddItem(add) => self.add_item(agent, add).map(Reply::Item),
            Command::EditItem(edit) => self.edit_item(agent, edit).map(Reply::Item),
            Command::AddNote(note) => self.add_note(agent, note).map(Reply::Item),
            Command::CancelItem(cancel) => self.cancel_item(agent, role, cancel).map(Reply::Item),
            Command::ReopenItem(reopen) => self.reopen_item(agent, reopen).map(Reply::Item),
            Command::CloseItem(close) => self.close_item(agent, close).map(Reply::Item),
            Command::AnswerItem(answer) => self.answer_item(agent, answer).map(Reply::Item),
            Command::ImportItems(import) => self.import_items(agent, import).map(Reply::Imported),
            Command::Acquire(ask) => self.acquire(agent, key, ask, budget).map(Reply::Acquired),
            Command::Renew(renew) => self.renew(agent, renew).map(Reply::Lease),
            Command::Extend(extend) => self.extend(agent, extend, budget).map(Reply::Lease),
            Command::Handoff(handoff) => self.handoff(agent, handoff).map(Reply::Lease),
            Command::TakeOver(take) => self.take_over(agent, take).map(Reply::Lease),
            Command::Finish(finish) => self.finish(agent, finish).map(Reply::Finished),
            Command::AmendAttempt(amend) => self.amend_attempt(agent, amend).map(noted),
            Command::ExcuseAttempt(excuse) => self.excuse_attempt(agent, excuse).map(noted),
            Command::ReportWorker(report) => self.report_worker(agent, report).map(noted),
            Command::SetPause(pause) => self.set_pause(agent, pause).map(noted),
            Command::Land(land) => self.land(agent, land).map(noted),
            Command::ApproveItem(approve) => self.approve_item(agent, approve).map(Reply::Item),
            Command::RejectItem(reject) => self.reject_item(agent, reject).map(Reply::Item),
            Command::Withdraw(withdraw) => self.withdraw(agent, withdraw.waiter).map(noted),
            Command::AcknowledgeLoss(heed) => self.heed(agent, heed).map(noted),
            Command::KeepAlive(upkeep) => self.upkeep(agent.node, upkeep).map(Reply::KeptAlive),
            Command::IssueTicket(issue) => self.issue(agent.node, issue).map(Reply::IssuedTicket),
            Command::AdmitMember(admit) => self.admit(admit).map(Reply::Roster),
            Command::RequestJoin(apply) => self.apply_to_join(agent.node, apply).map(noted),
            Command::Govern(govern) => self.govern(agent, govern).map(Reply::Roster),
            Command::AssignRaftId(reseat) => self.reseat(reseat.node).map(Reply::Roster),
            Command::Presence(presence) => self.set_presence(agent.node, presence).map(noted),
            Command::SetMemberState(next) => self.set_member_state(agent.node, next.state).map(noted),
            Command::EndTokens(ended) => self.end_tokens(agent, &ended.ids).map(noted),
            Command::AddGrant(grant) => self.add_grant(agent, grant).map(Reply::Grant),
            Command::RevokeGrant(revoke) => self.revoke_grant(agent, revoke).map(Reply::Grant),
        }
    }
}

/// The part of a command that a retry must repeat. Evidence is looked up afresh for each try, so it is left out.
fn content_of(command: &Command) -> Result<String> {
    match command {
        Command::Finish(finish) => canonical::to_string(&Command::Finish(Finish {
            files: None,
            commit: None,
            refused: None,
            evidence: Vec::new(),
            ..finish.clone()
        })),
        // The worktree may have moved to another commit since.
        Command::Acquire(ask) => canonical::to_string(&Command::Acquire(Acquire { worktree: None, ..ask.clone() })),
        Command::CancelItem(cancel) => {
            canonical::to_string(&Command::CancelItem(CancelItem { steal: None, ..cancel.clone() }))
        }
        command => canonical::to_string(command),
    }
}

fn permit(role: Role, command: &Command) -> Result<()> {
    let (allowed, action) = match command {
        Command::Presence(_) | Command::SetMemberState(_) => return Ok(()),
        Command::IssueTicket(_) | Command::AdmitMember(_) | Command::AssignRaftId(_) => {
            (role == Role::Peer, "let nodes in")
        }
        Command::RequestJoin(_) | Command::Govern(_) => (role == Role::Peer, "decide about other nodes"),
        Command::TakeOver(TakeOver { reason: Some(_), .. }) => (role == Role::Peer, "steal a lease"),
        Command::ApproveItem(_) | Command::RejectItem(_) => (role == Role::Peer, "review work"),
        Command::CloseItem(_) | Command::AnswerItem(_) => (role == Role::Peer, "close an item or answer for one"),
        Command::SetPause(_) => (role == Role::Peer, "pause or resume the workers"),
        Command::EditItem(edit) if edit.changes_checks() => (role == Role::Peer, "change an item's required checks"),
        Command::Land(_) => (role == Role::Peer, "land work"),
        Command::AddGrant(_) | Command::RevokeGrant(_) => (role == Role::Peer, "give or revoke grants"),
        _ => (role != Role::Observer, "change the board"),
    };
    if allowed { Ok(()) } else { Err(denied(role, action)) }
}

pub(crate) fn denied(role: Role, action: &str) -> Error {
    Code::Denied.error(format!("a node with the role {role} can't {action}"), "Do it from a node whose role is peer.")
}
