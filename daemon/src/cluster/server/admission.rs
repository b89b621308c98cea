//! The membership and authorization steps of ingress.

use std::sync::Arc;

use harness_proto::board::command::Signed;
use harness_proto::board::member::Member;
use harness_proto::policy::{Action, Guarded, Need, Via};
use harness_proto::wire::message::{Append, Message, PreVote, Propose, Snapshot, Transfer, Vote};
use harness_proto::{Code, Error, Name, Result, Signer, SpaceId, SpaceTime};

use crate::access::{AccessRequest, Policy, Principal};
use crate::cluster;
use crate::cluster::{Space, Spaces};

/// What the sender of an envelope is to the space that it names.
pub struct Sender {
    /// `None` if this node has no such space, which a stranger is never told.
    pub space: Option<Arc<Space>>,
    pub member: Option<Member>,
    /// It has left, or was removed or barred.
    pub former: Option<Member>,
    /// The envelope named it, and it isn't just this node's current one.
    pub is_named: bool,
}

pub fn admit(spaces: &Spaces, sender: &Signer, named: Option<SpaceId>) -> Result<Sender> {
    let space = named.map_or_else(|| spaces.current(), |id| spaces.get(id));
    let known = space.as_ref().and_then(|space| space.roster().known(sender.id).cloned());
    let (member, former) = match known {
        Some(known) if !known.is(sender) => return Err(known.barred().unwrap_or_else(stranger)),
        Some(known) if known.is_present() => (Some(known), None),
        former => (None, former),
    };
    Ok(Sender { space, member, former, is_named: named.is_some() })
}

pub fn authorize(
    policy: &Policy,
    Sender { space, member, former, is_named }: &Sender,
    message: &Message,
) -> Result<()> {
    let need = Need::from(message.action());
    let may_ask = member.as_ref().or(former.as_ref().filter(|_| matches!(message, Message::CompareIncarnations(_))));
    let principal = match may_ask.filter(|_| *is_named) {
        Some(member) => Principal::of(member, None),
        None if let Some(barred) = former.as_ref().and_then(Member::barred) => return Err(barred),
        None if need.action == Action::Join && (*is_named || matches!(message, Message::Apply(_))) => {
            Principal::Stranger
        }
        None => return Err(stranger()),
    };
    cluster::authorize(policy, space.as_deref(), &AccessRequest { principal, via: Via::Peer, in_scope: true, need })
        .now()?;

    let speaks_for = match message {
        Message::Append(Append { leader, .. }) => *leader,
        Message::Vote(Vote { request, .. }) | Message::PreVote(PreVote { request, .. }) => request.vote.leader,
        Message::Transfer(Transfer { request, .. }) => request.vote.leader,
        Message::Snapshot(Snapshot { request, .. }) => request.vote.leader,
        // The board holds every replica to the roles, so only the user's own rules need a look inside.
        Message::Propose(Propose { batch, .. }) if policy.has_own_rules() => {
            return space.iter().try_for_each(|space| authorize_batch(policy, space, batch));
        }
        Message::GetOutput(_) => {
            return member.iter().try_for_each(|member| authorize_output(policy, space.as_deref(), member));
        }
        _ => return Ok(()),
    };
    if member.as_ref().is_none_or(|member| member.raft_id != speaks_for) {
        return Err(Code::Denied
            .error(format!("that node can't speak as replica {speaks_for}"), "A peer speaks only as itself."));
    }
    Ok(())
}

/// Every member gets the receipts, but only those who can work get the output of runs.
fn authorize_output(policy: &Policy, space: Option<&Space>, member: &Member) -> Result<()> {
    let principal = Principal::of(member, None);
    let request = AccessRequest { principal, via: Via::Peer, in_scope: true, need: Action::ReadOutput.into() };
    cluster::authorize(policy, space, &request).now()
}

/// The refusal names the request, so that its node can send the rest again without it.
fn authorize_batch(policy: &Policy, space: &Space, batch: &str) -> Result<()> {
    let fresh = harness_board::parse_batch(batch)?.verify()?.stored_in(space.id, SpaceTime(0)..=SpaceTime(u64::MAX))?;
    let admitted = fresh.admit(|signer, _| space.roster().member(signer.id).cloned().ok_or_else(stranger))?;
    let each = |member: &Member, Signed::Batch { requests, .. }: &Signed| {
        let mut needs =
            requests.iter().flat_map(|request| request.command.needs().into_iter().map(move |need| (request, need)));
        needs.try_for_each(|(request, need)| {
            let principal = Principal::of(member, Some(&request.agent));
            let ruling = cluster::authorize(
                policy,
                Some(space),
                &AccessRequest { principal, via: Via::Peer, in_scope: true, need },
            );
            ruling.now().map_err(|denial| denial.with(|details| details.request_id = Some(request.id.clone())))
        })
    };
    admitted.authorize(each).map(drop)
}

/// A parcel's own signature says whose it is, whichever member brought it.
pub fn admits_letter(policy: &Policy, space: &Space, origin: &Member, from: &Name, to: &Name) -> bool {
    let principal = Principal::of(origin, Some(from));
    let to = format!("{to}@{}", space.roster().name_of(space.net.id()));
    let request = AccessRequest { principal, via: Via::Peer, in_scope: true, need: Need::on(Action::SendMail, to) };
    cluster::authorize(policy, Some(space), &request).now().is_ok()
}

fn stranger() -> Error {
    Code::UnknownPeer.error("this key is not a member of that space", "Join with a ticket from `harnessctl invite`.")
}
