use std::collections::{BTreeMap, BTreeSet};

use harness_proto::api::{
    Acknowledge, Acknowledged, Agents, DeadMail, Folder, Inbox, KnownAgent, ListAgents, ListDeadMail, MAX_PAGE, Outbox,
    ReadInbox, ReadOutbox, SendMail, Sent,
};
use harness_proto::wire::mail::{AgentState, Audience};
use harness_proto::{Agent, Code, Error, Recipient, Result, Span, Timestamp};

use super::Context;
use crate::cluster::Space;
use crate::runtime::wall_clock;

/// An agent that holds nothing and has made no call for this long has gone.
const GONE_AFTER: Span = Span::seconds(30 * 60);
/// How alike a name must be to be suggested, by Jaro-Winkler.
const ALIKE: f64 = 0.8;

pub async fn send(context: Context, mail: SendMail) -> Result<Sent> {
    let (space, audience) = (context.space_or_first().await?, mail.to.clone());
    space.me()?;
    space.mail.directory.introduce(&context.caller.agent).await?;
    space.mail.send(&context.caller, mail, recipients(&context, &space, audience)).await
}

pub async fn inbox(context: Context, ask: ReadInbox) -> Result<Inbox> {
    // Hooks ask this unbidden, and must not make a space on a node that is about to join one.
    if ask.folder == Folder::New && context.space_if_any()?.is_none() {
        return Ok(Inbox::default());
    }
    let space = context.space_or_first().await?;
    space.mail.directory.introduce(&context.caller.agent).await?;
    space.mail.inbox(&context.caller.agent, &ask, context.caller.deadline).await
}

pub async fn acknowledge(context: Context, Acknowledge { ids }: Acknowledge) -> Result<Acknowledged> {
    Error::at_most(MAX_PAGE, ids.len(), "messages to acknowledge")?;
    Ok(Acknowledged { acknowledged: context.space()?.mail.acknowledge(context.caller.agent.clone(), ids).await? })
}

pub async fn outbox(context: Context, ask: ReadOutbox) -> Result<Outbox> {
    context.space_if_any()?.map_or(Ok(Outbox::default()), |space| space.mail.outbox(&context.caller.agent, &ask))
}

pub async fn dead(context: Context, _: ListDeadMail) -> Result<DeadMail> {
    let Some(space) = context.space_if_any()? else { return Ok(DeadMail::default()) };
    Ok(space.mail.dead_mail().await)
}

pub async fn agents(context: Context, _: ListAgents) -> Result<Agents> {
    let Some(space) = context.space_if_any()? else { return Ok(Agents::default()) };
    let (reading, reachable, ()) = tokio::join!(
        space.board.catch_up_if_led(context.caller.deadline),
        space.mail.reachable(),
        space.mail.directory.refresh()
    );
    let mut held = BTreeMap::<_, Vec<_>>::new();
    space.replica.read(|board| {
        board.holders().for_each(|(agent, item)| held.entry(agent.clone()).or_default().push(item.cloned()))
    });
    let roster = space.roster();
    let describe = |(agent, last_seen): (Agent, Timestamp)| {
        let (node, leases) = (roster.member(agent.node)?.name.clone(), held.remove(&agent).unwrap_or_default());
        let state = match leases.is_empty() {
            _ if !reachable.contains(&agent.node) => AgentState::Gone,
            false => AgentState::Working,
            true if wall_clock().since(last_seen) < GONE_AFTER => AgentState::Idle,
            true => AgentState::Gone,
        };
        let (address, items) = (format!("{}@{node}", agent.name), leases.iter().flatten().cloned().collect());
        Some(KnownAgent { agent: address, name: agent.name, node, state, items, leases: leases.len(), last_seen })
    };
    let mut agents: Vec<_> = known(&space).into_iter().filter_map(describe).collect();
    agents.sort_by(|a, b| (a.state, &a.agent).cmp(&(b.state, &b.agent)));
    Ok(Agents { agents, stale: reading.stale })
}

/// A holder is known from the board, even if its node fell before it could tell anyone.
fn known(space: &Space) -> BTreeMap<Agent, Timestamp> {
    let mut known = space.mail.directory.agents();
    space.replica.read(|board| {
        for (agent, _) in board.holders() {
            known.entry(agent.clone()).or_insert_with(wall_clock);
        }
    });
    known
}

async fn recipients(context: &Context, space: &Space, audience: Audience) -> Result<BTreeSet<Agent>> {
    if let Some(peer) = context.api.bridge.as_ref().and_then(|bridge| bridge.addressee(space.id, &audience)) {
        return peer.map(|peer| [peer].into());
    }
    let nobody = |message: String| Code::NotFound.error(message, "`harnessctl agents` shows who can be written to.");
    match audience {
        Audience::Holder(item) => {
            space.board.catch_up_if_led(context.caller.deadline).await;
            let holder = space.replica.query(|board| board.holder_of(&item))?;
            holder.map(|holder| [holder].into()).ok_or_else(|| {
                let hint = format!("Leave a note for its next holder with `harnessctl work note {item} TEXT`.");
                Code::NotFound.error(format!("nobody holds {item}"), hint)
            })
        }
        Audience::All => {
            space.mail.directory.refresh().await;
            let others: BTreeSet<_> = known(space).into_keys().filter(|agent| *agent != context.agent()).collect();
            if others.is_empty() { Err(nobody("no other agent is known in this space".into())) } else { Ok(others) }
        }
        Audience::Agent(wanted) => {
            if find(space, &wanted).is_err() {
                space.mail.directory.refresh().await;
            }
            find(space, &wanted).map(|agent| [agent].into())
        }
    }
}

fn find(space: &Space, wanted: &Recipient) -> Result<Agent> {
    let (roster, known) = (space.roster(), known(space));
    let address = |agent: &Agent| format!("{}@{}", agent.name, roster.name_of(agent.node));
    let on_node = |agent: &Agent| {
        wanted.node.as_ref().is_none_or(|node| roster.name_of(agent.node).eq_ignore_ascii_case(node.as_str()))
    };
    let (error, meant): (_, Vec<_>) =
        match &known.keys().filter(|agent| agent.name == wanted.agent && on_node(agent)).collect::<Vec<_>>()[..] {
            [agent] => return Ok((*agent).clone()),
            [] => {
                let typed = wanted.agent.as_str().to_ascii_lowercase();
                let likeness = |agent: &Agent| strsim::jaro_winkler(&typed, &agent.name.as_str().to_ascii_lowercase());
                let mut alike: Vec<_> = known.keys().filter(|agent| likeness(agent) >= ALIKE).collect();
                alike.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
                let hint =
                    "An agent is known once it has claimed, sent or read its inbox. `harnessctl agents` lists them.";
                (
                    Code::NotFound.error(format!("no agent {wanted} is known"), hint),
                    alike.into_iter().take(3).map(address).collect(),
                )
            }
            several => {
                let error = Error::invalid(format!("several nodes have an agent {wanted}"), "Write AGENT@NODE.");
                (error, several.iter().copied().map(address).collect())
            }
        };
    if meant.is_empty() {
        return Err(error);
    }
    let asked = error.code.error(format!("{error}; did you mean {}?", meant.join(" or ")), &error.hint);
    Err(asked.with(|details| details.suggestions = meant))
}
