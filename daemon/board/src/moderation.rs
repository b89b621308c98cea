//! What peers decide about other nodes: approving those that ask by address, suspending and evicting.

use harness_proto::board::event::Subject;
use harness_proto::board::member::{Applicant, Govern, Measure, Member, RequestJoin, Roster, fingerprint};
use harness_proto::{Agent, Code, Error, EventKind, MemberState, NodeId, Result, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::table::{Key, Lookup, Tables};
use crate::{Board, Reader, Shared};

/// Anybody who can reach a peer can apply to join, so applications are few and short-lived.
const MAX_APPLICATIONS: usize = 16;
const APPLICATION_TTL: Span = Span::seconds(3600);

#[derive(Serialize, Deserialize)]
pub struct Application {
    pub node: NodeId,
    pub applicant: Applicant,
    pub fingerprint: String,
    at: Timestamp,
}

fn applications() -> Key<Application> {
    Key::table("application")
}

fn live_applications(tables: &impl Lookup, wall: Timestamp) -> Result<Vec<Application>> {
    let mut all = tables.list(applications().all(), MAX_APPLICATIONS)?;
    all.retain(|application| wall.since(application.at) < APPLICATION_TTL);
    Ok(all)
}

impl<S: Shared> Reader<S> {
    pub fn applications(&self, wall: Timestamp) -> Result<Vec<Application>> {
        live_applications(&self.tables, wall)
    }

    /// Whether a node has yet to apply. The peer that was contacted asks before it proposes, so that a stranger who
    /// asks again, or is refused, adds nothing to the log.
    pub fn is_new_application(&self, apply: &RequestJoin, wall: Timestamp) -> Result<bool> {
        let live = self.applications(wall)?;
        self.tables.with_board(|board| {
            if live.iter().any(|other| other.node == apply.node) || board.roster.member(apply.node).is_some() {
                return Ok(false);
            }
            board.check_application(apply, &live).map(|()| true)
        })
    }
}

impl<T: Tables> Board<T> {
    fn check_application(&self, RequestJoin { node, applicant }: &RequestJoin, live: &[Application]) -> Result<()> {
        let others = live.iter().filter(|other| other.node != *node).count();
        Error::at_most(MAX_APPLICATIONS, others + 1, "nodes waiting for approval")?;
        self.check_newcomer(*node, applicant).map(drop)
    }

    pub(crate) fn apply_to_join(&mut self, contact: NodeId, apply: RequestJoin) -> Result<()> {
        let live = live_applications(&self.tables, self.meta.wall)?;
        self.check_application(&apply, &live)?;
        let RequestJoin { node, applicant } = apply;
        self.tables.delete_all(applications().all())?;
        self.emit(EventKind::Applied, Subject { node: Some(applicant.name.clone()), ..Subject::default() })?;
        let new = Application { node, applicant, fingerprint: fingerprint(node, contact), at: self.meta.wall };
        live.iter().chain([&new]).try_for_each(|one| self.tables.put(applications().raw(&one.node.0), one))
    }

    pub(crate) fn govern(&mut self, by: &Agent, Govern { node, measure, role }: Govern) -> Result<Roster> {
        use MemberState::{Evicted, Suspended};
        if node == by.node {
            return Err(Error::invalid(
                format!("a node can't {measure} itself"),
                "Do it from another peer, or use `space leave`.",
            ));
        }
        let application =
            live_applications(&self.tables, self.meta.wall)?.into_iter().find(|application| application.node == node);
        let current = self.roster.known(node).map(|member| member.next_state.unwrap_or(member.state));
        let (kind, state, sentence) = match (measure, current, application) {
            (Measure::Approve, _, Some(Application { applicant, .. })) => {
                return self.admit_newcomer(node, applicant, role);
            }
            (Measure::Evict, None, Some(Application { applicant: Applicant { name, presence, .. }, .. })) => {
                self.roster.members.push(Member {
                    id: node,
                    name,
                    role,
                    state: Evicted,
                    raft_id: 0,
                    presence,
                    next_state: None,
                });
                (EventKind::Evicted, Evicted, None)
            }
            (Measure::Evict, Some(Evicted), _) | (Measure::Suspend, Some(Suspended), _) => {
                return Ok(self.roster.clone());
            }
            (Measure::Approve | Measure::Resume, Some(MemberState::Member), _) => return Ok(self.roster.clone()),
            (Measure::Resume, Some(Suspended), _) => (EventKind::Resumed, MemberState::Member, None),
            (Measure::Suspend, Some(MemberState::Member), _) => {
                (EventKind::Suspended, MemberState::Leaving, Some(Suspended))
            }
            (Measure::Evict, Some(_), _) => (EventKind::Evicted, MemberState::Leaving, Some(Evicted)),
            (_, current, _) => {
                let name = self.roster.name_of(node);
                let state = current.unwrap_or(MemberState::Pending);
                let message = format!("can't {measure} {name}, which is {state}");
                return Err(Code::Closed
                    .error(message, "`harnessctl peer list` shows how each node stands. Eviction is final."));
            }
        };
        self.forget_application(node);
        self.change_roster_entry(node, |member| (member.state, member.next_state) = (state, sentence))?;
        if sentence.is_some() {
            self.void_grants(Some(node))?;
            self.void_tickets_known_to(node)?;
        }
        let name = self.roster.name_of(node).parse().ok();
        let actor = self.address_of(by);
        self.record(
            kind,
            node,
            Subject { node: name, reason: format!("by {actor}").parse().ok(), ..Subject::default() },
        )?;
        self.apply_pending_bans()?;
        Ok(self.roster.clone())
    }

    pub(crate) fn forget_application(&mut self, node: NodeId) {
        self.tables.delete(applications().raw(&node.0));
    }

    /// Suspends or evicts the members that were waiting to be taken out of the voters first.
    /// Their leases are left to expire, since their agents may be working until then.
    pub(crate) fn apply_pending_bans(&mut self) -> Result<()> {
        let is_due = |member: &&Member| member.next_state.is_some() && !self.meta.voters.contains(&member.raft_id);
        for node in self.roster.members.iter().filter(is_due).map(|member| member.id).collect::<Vec<_>>() {
            self.change_roster_entry(node, |member| member.state = member.next_state.take().unwrap_or(member.state))?;
        }
        Ok(())
    }
}
