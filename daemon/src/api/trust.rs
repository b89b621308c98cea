//! Who is let in and what they may do: measures on peers, the node's key, tokens and policy.

use futures_util::future::join_all;
use harness_proto::api::{
    Explain, Explained, GovernPeer, ListRights, Peer, PolicySummary, ReloadPolicy, Rights, RotateKey, Rotated, UseTool,
};
use harness_proto::board::command::Noted;
use harness_proto::board::member::{Govern, Measure, Member, Role};
use harness_proto::policy::token::{CreateToken, Created, ListTokens, RevokeToken, Tokens};
use harness_proto::policy::{Action, Via};
use harness_proto::{Code, Error, NodeId, Result};
use tokio::time::{Instant, timeout_at};

use super::{Context, spaces};
use crate::access::{AccessRequest, Decision, Lifetime, Principal};
use crate::cluster::Space;
use crate::runtime::{blocking, random_seed, uncancellable, wall_clock};

pub async fn govern(context: Context, GovernPeer { node, measure, role }: GovernPeer) -> Result<Peer> {
    let (space, deadline) = (context.space()?, context.caller.deadline);
    space.board.catch_up(deadline).await?;
    let node = find(&space, &node, measure)?;
    let has_other_role = |member: &Member| role.is_some_and(|role| role != member.role);
    if measure == Measure::Approve && space.roster().member(node).is_some_and(has_other_role) {
        let hint = "To change its role, have it leave the space and join again.";
        return Err(Code::AlreadyExists.error("that node is a member already, in another role", hint));
    }
    if matches!(measure, Measure::Suspend | Measure::Evict) && node != space.net.id() {
        require_quorum_without(&space, node)?;
    }
    space
        .learn(space.board.submit(&context.caller, Govern { node, measure, role: role.unwrap_or(Role::Peer) }).await?)
        .await?;

    // A voter has first to be taken out of Raft.
    let mut roster = space.watch_roster();
    let imposed = timeout_at(
        deadline,
        roster.wait_for(|roster| roster.known(node).is_some_and(|member| member.next_state.is_none())),
    );
    let member = imposed.await.ok().and_then(|roster| roster.ok()?.known(node).cloned()).ok_or_else(|| {
        let hint = "The board refuses it already, and it is cut off as soon as the voters can do without it.";
        Code::OutcomeUnknown.error("that node is not out of the voters yet", hint)
    })?;
    Ok(spaces::describe(&context, &member, &[]))
}

/// An applicant chooses its own name, so a name that matches several is refused.
fn find(space: &Space, typed: &str, measure: Measure) -> Result<NodeId> {
    let applications = space.replica.query(|board| board.applications(wall_clock()))?;
    let roster = space.replica.read(|board| board.roster().clone());
    let by_id = |id: NodeId| typed.len() >= 6 && id.to_string().starts_with(typed);
    let applicants = applications.iter().filter(|one| {
        by_id(one.node)
            || [one.applicant.name.as_str(), &one.fingerprint].iter().any(|word| word.eq_ignore_ascii_case(typed))
    });
    let applicants: Vec<_> = applicants.map(|one| one.node).collect();
    let members = || roster.members.iter().filter(|one| by_id(one.id) || one.name.as_str().eq_ignore_ascii_case(typed));
    let is_current = |one: &&Member| one.is_present() || one.state == harness_proto::MemberState::Suspended;
    let [current, former]: [Vec<_>; 2] =
        [members().filter(is_current).map(|one| one.id).collect(), members().map(|one| one.id).collect()];
    let in_order =
        if measure == Measure::Approve { [applicants, current, former] } else { [current, applicants, former] };
    match in_order.iter().find(|found| !found.is_empty()).map(Vec::as_slice) {
        Some([node]) => Ok(*node),
        Some(_) => Err(Error::invalid(format!("several nodes match {typed:?}"), "Give its id, or its fingerprint.")),
        None => {
            Err(Code::NotFound.error(format!("no node matches {typed:?}"), "`harnessctl peer list` shows the nodes."))
        }
    }
}

fn require_quorum_without(space: &Space, node: NodeId) -> Result<()> {
    let (roster, voters) = (space.roster(), space.board.group()?.voters());
    let is_live = |member: &&Member| member.id != node && member.may_vote() && space.net.reaches(member.id);
    if roster.member(node).is_some_and(|member| voters.contains(&member.raft_id))
        && roster.present().filter(is_live).count() * 2 < voters.len()
    {
        let message = format!("{} votes, and too few live peers would be left to make a quorum", roster.name_of(node));
        return Err(Code::Blocked.error(message, "Bring up or invite a peer that is not roaming, and try again."));
    }
    Ok(())
}

pub async fn rotate_key(context: Context, _: RotateKey) -> Result<Rotated> {
    let api = context.api.clone();
    let time_limit = context.caller.deadline.saturating_duration_since(Instant::now());
    uncancellable(async move {
        // The new key is on disk before anything is signed with it.
        let rotate = move || {
            api.net.change_key(|old| old.rotated(random_seed()?).and_then(|new| api.dir.write_key(&new).map(|()| new)))
        };
        let key = blocking(rotate).await?;
        let announce = async |space: std::sync::Arc<Space>| {
            let told = space.mail.directory.sign(true).await.and(space.update_presence(time_limit).await);
            told.is_err().then(|| space.name.clone())
        };
        let unconfirmed =
            join_all(context.api.spaces.all().into_iter().map(announce)).await.into_iter().flatten().collect();
        Ok(Rotated { id: key.id(), key: key.public(), rotations: key.rotations(), unconfirmed })
    })
    .await
}

pub async fn create_token(context: Context, ask: CreateToken) -> Result<Created> {
    let space = context.space_or_first().await?;
    uncancellable(async move {
        let parent = context.token.as_ref().map(|(bearer, _)| bearer);
        context.api.tokens.create(context.caller.agent.clone(), space.id, parent, ask, Lifetime::Durable).await
    })
    .await
}

pub async fn list_tokens(context: Context, _: ListTokens) -> Result<Tokens> {
    Ok(Tokens { tokens: context.api.tokens.list(context.token.as_ref().map(|(_, token)| token)), unconfirmed: false })
}

pub async fn revoke_token(context: Context, RevokeToken { id }: RevokeToken) -> Result<Tokens> {
    uncancellable(async move {
        let tokens = context.api.tokens.revoke(&id, context.token.as_ref().map(|(_, token)| token)).await?;
        // A token and those made from it are in one space.
        let governing = tokens
            .iter()
            .find(|token| [Action::Invite, Action::Grant].iter().any(|action| token.actions.contains(action)));
        let unconfirmed = match governing.and_then(|token| context.api.spaces.get(token.space)) {
            Some(space) => space.end_revoked(context.caller.deadline).await.is_err(),
            None => false,
        };
        Ok(Tokens { tokens, unconfirmed })
    })
    .await
}

pub async fn reload_policy(context: Context, _: ReloadPolicy) -> Result<PolicySummary> {
    blocking(move || context.api.policy.reload()).await
}

pub async fn explain(context: Context, Explain { principal, via, need }: Explain) -> Result<Explained> {
    let space = context.space_if_any()?;
    let mut asker = context.principal(space.as_deref());
    let mut usual = Via::Socket;
    if let (Some(who), Principal::Member { agent, .. }) = (&principal, &mut asker) {
        *agent = Some(who.agent.clone());
        if let Some(node) = &who.node {
            let member = context.space()?.roster().named(node)?.clone();
            (asker, usual) = (
                Principal::of(&member, Some(&who.agent)),
                if member.id == context.api.net.id() { usual } else { Via::Peer },
            );
        }
    }
    let request = AccessRequest { principal: asker, via: via.unwrap_or(usual), in_scope: true, need };
    let Decision { verdict, observed } = context.api.policy.decide(space.as_ref().map(|space| &space.name), &request);
    Ok(Explained { principal: request.principal.name(), role: request.principal.role().into(), verdict, observed })
}

pub async fn rights(context: Context, _: ListRights) -> Result<Rights> {
    let space = context.space_if_any()?;
    let is_allowed = |action: &Action| context.may(space.as_deref(), *action);
    Ok(Rights { actions: Action::ALL.iter().copied().filter(is_allowed).collect() })
}

/// The policy check that every call gets is the whole of this one.
pub async fn use_tool(_: Context, _: UseTool) -> Result<Noted> {
    Ok(Noted {})
}
