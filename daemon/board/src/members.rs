//! Tickets, and the members that they let in.

use std::collections::BTreeSet;

use harness_proto::board::event::Subject;
use harness_proto::board::member::{AdmitMember, Applicant, IssueTicket, IssuedTicket, Member, Presence, Role, Roster};
use harness_proto::policy::token::MadeWith;
use harness_proto::wire::ticket::Ticket;
use harness_proto::{
    Agent, Code, Digest, Error, EventKind, MAX_MEMBERS, MemberState, Name, NodeId, RaftId, Result, Span, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::table::{Key, Tables};
use crate::{Board, Reader, Shared, Topic};

const MAX_TICKETS: usize = 1024;
/// An expired ticket is kept this long, so that its bearer is told why it is refused.
const EXPIRED_TICKETS_KEPT: Span = Span::days(1);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TicketRecord {
    digest: Digest,
    issuer: NodeId,
    role: Role,
    expires_at: Timestamp,
    uses: u32,
    redeemed_by: BTreeSet<NodeId>,
    /// The id of the issuer's token that made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

pub(crate) fn roster_key() -> Key<Roster> {
    Key::table("roster")
}

pub(crate) fn tickets() -> Key<TicketRecord> {
    Key::table("ticket")
}

impl<S: Shared> Reader<S> {
    /// The ids of the tokens of `node` that have tickets or grants in force at `wall`.
    pub fn tokens_in_use(&self, node: NodeId, wall: Timestamp) -> Result<BTreeSet<String>> {
        let all = self.tables.list(tickets().all(), MAX_TICKETS)?.into_iter();
        let own = all.filter(|ticket| ticket.issuer == node && wall < ticket.expires_at);
        Ok(own.filter_map(|ticket| ticket.token).chain(self.tokens_with_grants(node, wall)?).collect())
    }

    /// Whether `node` may redeem this ticket at `wall`. The inviter asks before it proposes.
    pub fn check_ticket(&self, digest: Digest, node: NodeId, wall: Timestamp) -> Result<()> {
        let ticket = self.tables.get(&tickets().raw(&digest.0))?;
        let ticket = self.tables.with_board(|board| board.redeemable(ticket, node))?;
        if wall >= ticket.expires_at {
            return Err(Ticket::refuse(format!("the ticket expired at {}", ticket.expires_at)));
        }
        Ok(())
    }
}

impl<T: Tables> Board<T> {
    fn redeemable(&self, ticket: Option<TicketRecord>, node: NodeId) -> Result<TicketRecord> {
        self.check_not_banned(node)?;
        let ticket = ticket.ok_or_else(Ticket::unknown)?;
        let usable = match ticket.redeemed_by.contains(&node) {
            true => self.roster.member(node).is_some(),
            false => ticket.redeemed_by.len() < ticket.uses as usize,
        };
        if usable { Ok(ticket) } else { Err(Ticket::refuse("the ticket has already been used")) }
    }

    pub(crate) fn issue(&mut self, issuer: NodeId, issue: IssueTicket) -> Result<IssuedTicket> {
        if issue.uses == 0 || issue.ttl_ms == Span(0) {
            return Err(Error::invalid(
                "a ticket needs at least one use and some time to live",
                "Raise --uses or --ttl.",
            ));
        }
        let (stale, kept): (Vec<_>, Vec<_>) = (self.tables.list(tickets().all(), MAX_TICKETS)?.into_iter())
            .partition(|ticket| ticket.expires_at + EXPIRED_TICKETS_KEPT < self.meta.wall);
        Error::at_most(MAX_TICKETS, kept.len() + 1, "recent tickets")?;
        if kept.iter().any(|ticket| ticket.digest == issue.ticket) {
            return Err(
                Code::AlreadyExists.error("that request id has already made a ticket", "Give a new --request-id.")
            );
        }
        for ticket in stale {
            self.tables.delete(tickets().raw(&ticket.digest.0));
        }
        let expires_at = MadeWith::cap(issue.token.as_ref(), self.meta.wall + issue.ttl_ms);
        let ticket = TicketRecord {
            digest: issue.ticket,
            issuer,
            role: issue.role,
            expires_at,
            uses: issue.uses,
            redeemed_by: BTreeSet::new(),
            token: issue.token.map(|token| token.id),
        };
        self.tables.put(tickets().raw(&ticket.digest.0), &ticket)?;
        Ok(IssuedTicket { expires_at })
    }

    pub(crate) fn admit(&mut self, AdmitMember { ticket, node, applicant }: AdmitMember) -> Result<Roster> {
        let mut ticket = self.redeemable(self.tables.get(&tickets().raw(&ticket.0))?, node)?;
        // A member asks again only when it has no Raft log, so it must not get its old id back.
        if self.roster.member(node).is_some() {
            return self.reseat(node);
        }
        let roster = self.admit_newcomer(node, applicant, ticket.role)?;
        ticket.redeemed_by.insert(node);
        self.tables.put(tickets().raw(&ticket.digest.0), &ticket).map(|()| roster)
    }

    pub(crate) fn end_tokens(&mut self, by: &Agent, ids: &BTreeSet<String>) -> Result<()> {
        for ticket in self.tables.list(tickets().all(), MAX_TICKETS)? {
            if ticket.issuer == by.node && ticket.token.is_some_and(|id| ids.contains(&id)) {
                self.tables.delete(tickets().raw(&ticket.digest.0));
            }
        }
        self.revoke_grants_of_tokens(by, ids)
    }

    /// Deletes the tickets that a banned node issued or used, since it could rejoin with one under a new key.
    pub(crate) fn void_tickets_known_to(&mut self, node: NodeId) -> Result<()> {
        for ticket in self.tables.list(tickets().all(), MAX_TICKETS)? {
            if ticket.issuer == node || ticket.redeemed_by.contains(&node) {
                self.tables.delete(tickets().raw(&ticket.digest.0));
            }
        }
        Ok(())
    }

    pub(crate) fn check_not_banned(&self, node: NodeId) -> Result<()> {
        self.roster.known(node).and_then(Member::barred).map_or(Ok(()), Err)
    }

    /// Checks that the node may join, and returns the name that it would get.
    pub(crate) fn check_newcomer(&self, node: NodeId, applicant: &Applicant) -> Result<Name> {
        self.check_not_banned(node)?;
        Error::at_most(MAX_MEMBERS, self.roster.present().count() + 1, "members")?;
        applicant.presence.check()?;
        self.free_name(applicant)
    }

    pub(crate) fn admit_newcomer(&mut self, id: NodeId, applicant: Applicant, role: Role) -> Result<Roster> {
        let name = self.check_newcomer(id, &applicant)?;
        let state = MemberState::Member;
        self.forget_application(id);
        self.add_member(Member { id, name, role, state, raft_id: 0, presence: applicant.presence, next_state: None })?;
        Ok(self.roster.clone())
    }

    fn free_name(&self, Applicant { name, name_is_chosen, .. }: &Applicant) -> Result<Name> {
        let holders = || {
            self.roster.members.iter().filter(|member| member.is_present() || member.state == MemberState::Suspended)
        };
        let is_free = |name: &Name| !holders().any(|member| member.name.as_str().eq_ignore_ascii_case(name.as_str()));
        let numbered = (2..=MAX_MEMBERS + 1)
            .filter(|_| !name_is_chosen)
            .filter_map(|number| format!("{name}-{number}").parse().ok());
        std::iter::once(name.clone()).chain(numbered).find(is_free).ok_or_else(|| {
            Code::AlreadyExists.error(
                format!("the space already has a node named {name}"),
                "Restart this node with another --name, then use the same ticket.",
            )
        })
    }

    /// Adds a member, and returns its new Raft id.
    pub(crate) fn add_member(&mut self, mut member: Member) -> Result<RaftId> {
        let node = member.id;
        let name = member.name.clone();
        if let Some(former) = self.roster.known(node).filter(|former| former.presence.key == member.presence.key) {
            member.presence.retirement = former.presence.retirement.clone();
        }
        self.roster.members.retain(|former| former.id != node);
        self.roster.members.push(member);
        self.reseat(node)?;
        self.record(EventKind::Joined, node, Subject { node: Some(name), ..Subject::default() })?;
        Ok(self.meta.raft_id)
    }

    /// Gives a member a new Raft id.
    pub(crate) fn reseat(&mut self, node: NodeId) -> Result<Roster> {
        let raft_id = self.meta.raft_id + 1;
        self.change_member(node, |member| member.raft_id = raft_id)?;
        self.meta.raft_id = raft_id;
        Ok(self.roster.clone())
    }

    pub(crate) fn set_presence(&mut self, node: NodeId, presence: Presence) -> Result<()> {
        presence.check()?;
        self.queue.mark_changed();
        let rotated = self.roster.member(node).filter(|member| member.presence.key != presence.key);
        if let Some((member, key)) = rotated.zip(presence.key) {
            let subject = Subject {
                node: Some(member.name.clone()),
                reason: format!("to {key}").parse().ok(),
                ..Subject::default()
            };
            self.record(EventKind::Rotated, node, subject)?;
        }
        self.change_member(node, |member| member.presence = presence)
    }

    pub(crate) fn set_member_state(&mut self, node: NodeId, state: MemberState) -> Result<()> {
        if !matches!(state, MemberState::Member | MemberState::Leaving | MemberState::Left) {
            return Err(Error::invalid(
                format!("a node can't make itself {state}"),
                "That is for another peer to decide.",
            ));
        }
        if state != MemberState::Member
            && let Some(lease) = self.leases.iter().find(|lease| lease.holder.node == node)
        {
            let message = format!("{} still holds fence {}", self.address_of(&lease.holder), lease.fence);
            return Err(Code::Blocked.error(message, "Finish or release this node's leases first."));
        }
        if state != MemberState::Left {
            return self.change_member(node, |member| member.state = state);
        }
        if self.roster.member(node).is_some_and(|member| self.meta.voters.contains(&member.raft_id)) {
            return Err(Code::Blocked.error("this node still votes", "Wait for another peer to take its place."));
        }
        self.remove_member(node)
    }

    pub(crate) fn remove_member(&mut self, node: NodeId) -> Result<()> {
        let name = self.roster.member(node).map(|member| member.name.clone());
        self.change_member(node, |member| {
            (member.state, member.presence) = (MemberState::Left, member.presence.after_leaving())
        })?;
        self.void_grants(Some(node))?;
        self.record(EventKind::Left, node, Subject { node: name, ..Subject::default() })
    }

    fn change_member(&mut self, node: NodeId, change: impl FnOnce(&mut Member)) -> Result<()> {
        let stranger =
            || Code::Denied.error(format!("node {} is not a member", node.short()), "Join with a new ticket.");
        self.roster.member(node).ok_or_else(stranger)?;
        self.change_roster_entry(node, change)
    }

    /// Changes a present or former member.
    pub(crate) fn change_roster_entry(&mut self, node: NodeId, change: impl FnOnce(&mut Member)) -> Result<()> {
        if let Some(member) = self.roster.members.iter_mut().find(|member| member.id == node) {
            change(member);
        }
        // The node may now have other capabilities.
        self.queue.wake_on_node(node);
        self.roster.version += 1;
        self.topics.insert(Topic::Chores);
        self.tables.put(roster_key(), &self.roster)
    }
}
