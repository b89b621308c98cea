//! Who belongs to a space, and the commands that change it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::ledger::receipt::Receipt;
use crate::ledger::retirement::{MAX_LOGS_PER_NODE, Retirement};
use crate::policy::token::MadeWith;
use crate::policy::{Action, Need};
use crate::{
    Address, Code, Digest, Error, Label, MemberState, Name, NodeId, PublicKey, RaftId, Result, Signer, Span, Timestamp,
};

keywords! {
    Role, "role" {
        /// Does everything, and may vote.
        Peer = "peer",
        /// Works, but doesn't invite, steal or vote.
        Guest = "guest",
        /// Only reads.
        Observer = "observer",
    }
}

keywords! {
    /// What a peer decides about another node.
    Measure, "measure" {
        Approve = "approve",
        Suspend = "suspend",
        Resume = "resume",
        Evict = "evict",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub id: NodeId,
    pub name: Name,
    pub role: Role,
    pub state: MemberState,
    pub raft_id: RaftId,
    pub presence: Presence,
    /// The state that the member takes once it is out of the voters. Meanwhile it is `leaving`, and the board refuses it.
    #[serde(rename = "sentence", default, skip_serializing_if = "Option::is_none")]
    pub next_state: Option<MemberState>,
}

/// A named worker on a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Agent {
    pub node: NodeId,
    pub name: Name,
}

/// What a node says about itself, and keeps up to date.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Presence {
    pub addresses: Vec<Address>,
    pub roaming: bool,
    #[serde(default)]
    pub capabilities: BTreeSet<Label>,
    /// The node's present key, if it has rotated. Its earlier keys are no longer accepted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<PublicKey>,
    /// What those earlier keys still vouch for. A node that rotated under 0.1.0 adds this when it is upgraded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retirement: Option<Retirement>,
    /// The newest version of the board's rules that its release supports, once it has said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<u32>,
}

/// A space between two recoveries. No Raft traffic passes from one incarnation to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Incarnation {
    pub number: u64,
    pub id: Uuid,
}

/// The members of a space at one moment. Any peer can hand it to a node that is behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    pub incarnation: Incarnation,
    /// Rises with every change.
    pub version: u64,
    pub members: Vec<Member>,
}

impl Measure {
    pub(crate) fn action(self) -> Action {
        match self {
            Self::Approve => Action::Approve,
            Self::Suspend | Self::Resume => Action::Suspend,
            Self::Evict => Action::Evict,
        }
    }
}

impl Member {
    pub fn is_present(&self) -> bool {
        matches!(self.state, MemberState::Member | MemberState::Leaving)
    }

    /// A node that leaves by itself takes its addresses with it.
    pub fn was_removed_by_recovery(&self) -> bool {
        self.state == MemberState::Left && !self.presence.addresses.is_empty()
    }

    /// Whether `signer` is this node, with a key that it has not retired.
    pub fn is(&self, signer: &Signer) -> bool {
        self.id == signer.id && self.presence.key.is_none_or(|key| signer.descends_from(key))
    }

    /// The refusal for a node that has been suspended or evicted.
    pub fn barred(&self) -> Option<Error> {
        let (state, name) = (self.next_state.unwrap_or(self.state), &self.name);
        let hint = match state {
            MemberState::Suspended => format!("A peer can end that with `harnessctl peer resume {name}`."),
            MemberState::Evicted => "That is final. `harnessctl space leave --force` deletes this node's copy, and only a new home can join again.".into(),
            _ => return None,
        };
        Some(Code::Denied.error(format!("node {name} is {state}"), hint).with(|details| details.standing = Some(state)))
    }

    /// Whether this member's receipt of a run counts as evidence, for the work of `holder` or with none for the gate.
    ///
    /// A peer's own run counts for all. The word of a guest, or of a token's bearer, counts only for its own work.
    pub fn vouches_with(&self, receipt: &Receipt, holder: Option<&Agent>) -> bool {
        let by_token = receipt.token_id.is_some();
        let agent = receipt.agent.as_ref().and_then(|agent| agent.split('@').next());
        let is_own = |holder: &Agent| holder.node == self.id && (!by_token || agent == Some(holder.name.as_str()));
        self.may_work() && ((self.role == Role::Peer && !by_token) || holder.is_some_and(is_own))
    }

    pub fn may_work(&self) -> bool {
        self.role != Role::Observer && self.barred().is_none()
    }

    pub fn may_vote(&self) -> bool {
        self.role == Role::Peer && self.state == MemberState::Member && !self.presence.roaming
    }
}

impl Presence {
    pub const MAX_ADDRESSES: usize = 8;
    pub const MAX_CAPABILITIES: usize = 64;

    pub fn check(&self) -> Result<()> {
        Error::at_most(Self::MAX_ADDRESSES, self.addresses.len(), "addresses")?;
        Error::at_most(MAX_LOGS_PER_NODE, self.retirement.as_ref().map_or(0, |retired| retired.logs.len()), "logs")?;
        Error::at_most(Self::MAX_CAPABILITIES, self.capabilities.len(), "capabilities")
    }

    /// What is kept of a node that leaves. Its retired keys stay retired.
    pub fn after_leaving(&self) -> Self {
        let key = self.key.filter(|_| self.retirement.is_some());
        Self { key, retirement: self.retirement.clone(), ..Self::default() }
    }

    pub fn supports(&self, rules: u32) -> bool {
        rules <= self.rules.unwrap_or(1)
    }

    /// The first of `needs` that the node lacks.
    pub fn lacks<'a>(&self, needs: &'a BTreeSet<Label>) -> Option<&'a Label> {
        let has = |need: &Label| self.capabilities.iter().any(|has| has.as_str().eq_ignore_ascii_case(need.as_str()));
        needs.iter().find(|need| !has(need))
    }
}

impl Roster {
    pub fn present(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_present())
    }

    /// The nodes to keep a link to: the members, and those that a recovery took for gone.
    pub fn contacts(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_present() || member.was_removed_by_recovery())
    }

    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.present().find(|member| member.id == id)
    }

    /// The member, unless it signed with a key that it has since retired.
    pub fn recognize(&self, signer: &Signer) -> Option<&Member> {
        self.member(signer.id).filter(|member| member.is(signer))
    }

    pub fn retirement_of(&self, id: NodeId) -> Option<&Retirement> {
        self.known(id)?.presence.retirement.as_ref()
    }

    pub fn with_raft_id(&self, raft_id: RaftId) -> Option<&Member> {
        self.present().find(|member| member.raft_id == raft_id)
    }

    /// A present or former member.
    pub fn known(&self, id: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn named(&self, name: &Name) -> Result<&Member> {
        self.present().find(|member| member.name.as_str().eq_ignore_ascii_case(name.as_str())).ok_or_else(|| {
            Code::NotFound
                .error(format!("there is no node {name} in this space"), "`harnessctl peer list` shows the nodes.")
        })
    }

    /// The name of a present or former member.
    pub fn name_of(&self, id: NodeId) -> String {
        self.known(id).map_or_else(|| id.short(), |member| member.name.to_string())
    }

    /// Of two recoveries of one incarnation the later wins, since their ids are in order of time.
    pub fn supersedes(&self, other: &Roster) -> bool {
        (self.incarnation, self.version) > (other.incarnation, other.version)
    }

    /// A possible voter of `earlier` that this roster's space has never heard of. If there is one, this
    /// was recovered from a copy that the space had outgrown, and nobody has vouched that it is stopped.
    pub fn overlooks<'a>(&self, earlier: &'a Roster) -> Option<&'a Member> {
        earlier.present().find(|member| member.may_vote() && self.known(member.id).is_none())
    }
}

/// Registers a ticket.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IssueTicket {
    pub ticket: Digest,
    pub role: Role,
    pub ttl_ms: Span,
    pub uses: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<MadeWith>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IssuedTicket {
    pub expires_at: Timestamp,
}

/// What a node says of itself when it asks to join.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Applicant {
    pub name: Name,
    /// A name that nobody chose gets a number if it is taken. A chosen one is refused.
    pub name_is_chosen: bool,
    pub presence: Presence,
}

/// A peer vouches that `node` showed it the secret of `ticket`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdmitMember {
    pub ticket: Digest,
    pub node: NodeId,
    pub applicant: Applicant,
}

/// A peer reports that `node` has asked it, with no ticket, to be let in.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestJoin {
    pub node: NodeId,
    pub applicant: Applicant,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Govern {
    pub node: NodeId,
    pub measure: Measure,
    /// The role that an approved node gets.
    pub role: Role,
}

/// What two people compare before one lets the other's node in. It covers both ends, so no third node can sit between.
pub fn fingerprint(applicant: NodeId, contact: NodeId) -> String {
    let hex = Digest::of_parts([b"harnessd fingerprint v1\n".as_slice(), &applicant.0, &contact.0]).hex();
    (0..8).map(|group| &hex[group * 4..][..4]).collect::<Vec<_>>().join("-")
}

/// Gives a member that has lost its Raft log a new Raft id, so that it starts again as a learner.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AssignRaftId {
    pub node: NodeId,
}

/// A member's own steps out of a space, or back from `leaving`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SetMemberState {
    pub state: MemberState,
}

needs! {
    AdmitMember => Invite;
    RequestJoin, AssignRaftId, Presence, SetMemberState => Sync;
}

needs! {
    IssueTicket: |call| Need::on(Action::Invite, call.role);
    Govern: |call| Need::on(call.measure.action(), call.node);
}
