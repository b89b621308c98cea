use harness_proto::api::{ListLeases, ListLosses, SendMail, ShowItem};
use harness_proto::board::guard::AcknowledgeLoss;
use harness_proto::board::lease::{Acquire, Finish, Handoff, Lease, LeaseRef, TakeOver, Verdict};
use harness_proto::wire::mail::Audience;
use harness_proto::{Error, Fence, Result, Span};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::reply::{clip, excerpt, lean};
use crate::cli::leases::{self as commands, Things};
use crate::cli::work::briefing;
use crate::ops::acquire::acquire;
use crate::ops::session::Session;

/// Long enough for a host to restart, and short enough for a dead agent's work to move on.
const DEFAULT_TTL: Span = Span::seconds(120);

pub async fn claim(session: &Session, arguments: &Arguments) -> Result<Value> {
    let lease = match arguments.optional("accept")? {
        Some(fence) => {
            let (ttl_ms, worktree) = (ttl(arguments)?, session.worktree());
            session.write(&TakeOver { fence, reason: None, ttl_ms, worktree, process: None, attended: true }).await?
        }
        None => {
            let (id, label) = (arguments.optional("id")?, arguments.optional("label")?);
            take(session, arguments, commands::claim_request(session, id, false, label, &things(arguments)?)?).await?
        }
    };
    let mut reply = summary(&lease);
    if let Some(id) = lease.item.clone().filter(|_| lease.has_briefing) {
        // The lease is granted, and its holder must learn that whatever happens here.
        let shown = session.client.read(&ShowItem { id }).await;
        let text =
            shown.map_or_else(|_| "Read its notes with work_find.".into(), |shown| briefing(&shown.detail).unstyled());
        excerpt(&mut reply, "briefing", &text, 0, "work_find");
    }
    Ok(reply)
}

pub async fn lock(session: &Session, arguments: &Arguments) -> Result<Value> {
    let (things, shared) = (things(arguments)?, arguments.flag("shared"));
    if things.paths.is_empty() && things.resources.is_empty() {
        return Err(Error::invalid("there is nothing to lock", "Give `paths` or `resources`."));
    }
    let fence = match arguments.optional("fence")? {
        None if !shared && arguments.wait()? == Span(0) => of_only_item(session).await?.map(|lease| lease.fence),
        given => given,
    };
    let lease = match fence {
        Some(fence) => commands::extend(session, fence, &things).await?,
        None => {
            let hold = session.hold(&things.paths, &things.resources)?;
            take(session, arguments, Acquire { hold, shared, ..Acquire::default() }).await?
        }
    };
    Ok(summary(&lease))
}

pub async fn handoff(session: &Session, arguments: &Arguments) -> Result<Value> {
    let (fence, note) = (meant(session, arguments).await?, arguments.optional("note")?);
    let lease = session.write(&Handoff { fence, to: arguments.required("to")?, note }).await?;
    let what = lease.item.as_ref().map_or_else(|| "a lock".into(), ToString::to_string);
    let body = format!("I have handed {what} off to you. Take it with work_claim, accept={fence}.").parse()?;
    let mail = SendMail { to: Audience::Agent(arguments.required("to")?), body, reply_to: None, ttl_ms: None };
    let told =
        session.write(&mail).await.map_or_else(|error| format!("not told: {error}"), |sent| sent.state.to_string());
    Ok(json!({"fence": fence, "offeredTo": lease.offered_to, "mail": told}))
}

pub async fn finish(session: &Session, arguments: &Arguments) -> Result<Value> {
    let verdict = match arguments.text("outcome").as_deref() {
        Some("fail") => Verdict::Fail,
        Some("release") => Verdict::Release,
        _ => Verdict::Done,
    };
    let lease = match (arguments.optional("id")?, arguments.text("fence")) {
        (Some(id), None) => LeaseRef::Item(id),
        _ => match meant(session, arguments).await {
            Err(lost) if verdict != Verdict::Done && lost.details.ended.is_some() => {
                session.write(&AcknowledgeLoss { fence: lost.details.fence }).await?;
                return Ok(lean(
                    json!({"fence": lost.details.fence, "item": lost.details.item, "ended": lost.details.ended}),
                ));
            }
            fence => LeaseRef::Fence(fence?),
        },
    };
    let (ending, others): (Vec<_>, Vec<_>) = own(session).await?.into_iter().partition(|held| lease.names(held));
    if verdict == Verdict::Done {
        ending.iter().try_for_each(|held| arguments.check_place(session, held))?;
    }
    let finish = Finish { note: arguments.optional("note")?, ..Finish::new(lease, verdict) };
    let mut reply = lean(json!(commands::finish(session, finish).await?));
    if !others.is_empty() {
        reply["stillHeld"] = others.iter().map(|held| json!(held.fence)).collect();
        reply["hint"] = "Give back each that you no longer need: work_finish, with its fence and release.".into();
    }
    Ok(reply)
}

pub fn summary(lease: &Lease) -> Value {
    let Lease { fence, holder, item, paths, resources, shared, requires, offered_to, warnings, .. } = lease;
    let title = lease.title.as_ref().map(|title| clip(title.as_str(), 300));
    lean(json!({
        "fence": fence, "holder": holder, "item": item, "title": title, "paths": paths, "resources": resources,
        "shared": shared, "requires": requires, "offeredTo": offered_to, "warnings": warnings,
    }))
}

/// The agent's lease on an item, if it holds just one.
pub async fn of_only_item(session: &Session) -> Result<Option<Lease>> {
    let mut own = own(session).await?;
    own.retain(|lease| lease.item.is_some());
    Ok(own.pop().filter(|_| own.is_empty()))
}

/// The fence that was given, or else the only one that could be meant.
async fn meant(session: &Session, arguments: &Arguments) -> Result<Fence> {
    if let Some(fence) = arguments.optional("fence")? {
        return Ok(fence);
    }
    let (items, locks): (Vec<_>, Vec<_>) = own(session).await?.into_iter().partition(|lease| lease.item.is_some());
    let losses = session.client.read(&ListLosses {}).await?.losses;
    // An agent that has lost its item must hear so, and not end a lock in its place.
    let lost = losses.iter().find(|loss| items.is_empty() && (loss.item.is_some() || locks.is_empty()));
    match (lost, &items[..], &locks[..]) {
        (Some(loss), ..) => Err(loss.error()),
        (None, [only], _) | (None, [], [only]) => Ok(only.fence),
        (None, [], []) => Err(Error::invalid("you hold no lease", "Take work with work_claim first.")),
        _ => Err(Error::invalid("you hold several leases", "Give `fence`. work_find with mine lists them.")),
    }
}

async fn own(session: &Session) -> Result<Vec<Lease>> {
    Ok(session.client.read(&ListLeases { mine: true, cursor: None }).await?.leases)
}

async fn take(session: &Session, arguments: &Arguments, ask: Acquire) -> Result<Box<Lease>> {
    let ask = Acquire { ttl_ms: ttl(arguments)?, attended: true, ..ask };
    Ok(acquire(session, ask, Some(arguments.wait()?)).await?.lease)
}

fn ttl(arguments: &Arguments) -> Result<Option<Span>> {
    Ok(arguments.seconds("ttlSeconds")?.or(Some(DEFAULT_TTL)))
}

fn things(arguments: &Arguments) -> Result<Things> {
    Ok(Things { paths: arguments.texts("paths"), resources: arguments.several("resources")? })
}
