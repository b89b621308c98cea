//! The tools for items and leases.

use std::path::PathBuf;

use harness_proto::api::{ListItems, ListLeases, ListLosses, SendMail, ShowItem};
use harness_proto::board::guard::AcknowledgeLoss;
use harness_proto::board::lease::{Handoff, Lease, LeaseRef, Verdict};
use harness_proto::board::work::{AddNote, Item, ItemState, Priority};
use harness_proto::wire::mail::Audience;
use harness_proto::{Error, Fence, ItemId, Label, Name, Recipient, Resource, Result, Span, Text, Title};
use serde_json::{Value, json};

use super::arguments::{Kind, Seconds, Wait, parse_cursor, scalar};
use super::reply::{clip, excerpt, page, without_empty};
use super::tool::tools;
use super::worktree;
use crate::ops::leases::{ItemChoice, Lifetime, Wanted};
use crate::ops::session::Session;
use crate::ops::work::{self, Details, NewItem};
use crate::ops::{guard, leases};
use crate::output::briefing;

const TITLE_CHARS: usize = 160;
/// Long enough for a host to restart, and short enough for a dead agent's work to move on.
const DEFAULT_TTL: Span = Span::seconds(120);

tools! {
    /// List work items on the shared board, or read one with its notes and earlier attempts.
    "work_find", Reads, find(FindArgs {
        /// Read this item
        id: Option<ItemId>,
        state: Option<ItemState>,
        label: Result<Option<Label>>,
        /// Words in it
        search: Option<Text>,
        parent: Option<ItemId>,
        /// List your leases instead
        mine: bool,
        /// `next` of the last reply
        cursor: Option<String>,
    });

    /// Add a work item to the board, for any agent to claim.
    "work_add", Writes, add(AddArgs {
        title: Title,
        id: Option<ItemId>,
        body: Option<Text>,
        /// 0 (urgent) to 4
        priority: Option<Priority>,
        labels: Vec<Label>,
        /// Items it depends on
        after: Vec<ItemId>,
        /// Files, folders or globs
        paths: Vec<String>,
        /// Capabilities its node must have
        needs: Vec<Label>,
        /// Checks it must pass
        require: Vec<Name>,
        /// The item it is part of
        parent: Option<ItemId>,
    });

    /// Claim an item and its files before you work on it: the one named, or the best that is ready. Gives a lease and its fence.
    "work_claim", Writes, claim(ClaimArgs {
        id: Result<Option<ItemId>>,
        label: Result<Option<Label>>,
        /// Files, folders or globs
        paths: Vec<String>,
        wait_seconds: Result<Option<Wait>>,
        /// How long it outlives this server (120)
        ttl_seconds: Option<Seconds>,
        /// Take over this fence, handed off to you
        accept: Option<Fence>,
        /// If you work in another worktree
        cwd: Option<PathBuf>,
    });

    /// Lock files or named resources before you edit them, so that no other agent does. They join your item's lease, unless you share, or wait outside a worker.
    "files_lock", Writes, lock(LockArgs {
        /// Files, folders or globs
        paths: Vec<String>,
        resources: Vec<Resource>,
        /// For reading
        shared: bool,
        wait_seconds: Result<Option<Wait>>,
        /// How long it outlives this server (120)
        ttl_seconds: Result<Option<Seconds>>,
        /// Your lease, if you hold several
        fence: Option<Fence>,
        /// If you work in another worktree
        cwd: Option<PathBuf>,
    });

    /// Leave a note on an item for whoever works on it next.
    "work_note", Writes, note(NoteArgs {
        text: Text,
        /// Default: the item you hold
        id: Option<ItemId>,
    });

    /// Hand your lease off to another agent. It stays yours until they accept.
    "work_handoff", Writes, handoff(HandoffArgs {
        /// agent@node
        to: Recipient,
        note: Option<Text>,
        /// Your lease, if you hold several
        fence: Option<Fence>,
    });

    /// Finish your item, give up the attempt, or release a lease. `done` needs its required checks to have passed on the files as they are.
    "work_finish", Writes, finish(FinishArgs {
        /// Default: done. ask: `note` is a question for a person
        outcome: Option<Verdict>,
        note: Result<Option<Text>>,
        /// Your lease, if you hold several
        fence: Option<Fence>,
        /// Or its item
        id: Option<ItemId>,
        /// If you work in another worktree
        cwd: Option<PathBuf>,
    });

    /// Ask a person what only they can decide, and then stop. Your work is saved, and goes on once they have answered.
    "work_ask", Writes, ask(AskArgs {
        question: Text,
    });
}

scalar!(Kind::OneOf(&["ready", "blocked", "claimed", "asking", "review", "done", "parked", "cancelled"]) => ItemState);
scalar!(Kind::OneOf(&["done", "fail", "release", "ask"]) => Verdict: |word: &str| serde_json::from_value(word.into()));

async fn find(session: &Session, args: FindArgs) -> Result<Value> {
    let client = &session.client;
    if let Some(id) = args.id {
        let shown = client.read(&ShowItem { id }).await?;
        let item = &shown.detail.item;
        let mut reply = item_row(item);
        reply["after"] = json!(item.after);
        reply["paths"] = json!(item.paths);
        reply["needs"] = json!(item.needs);
        reply["requires"] = json!(item.requires);
        reply["stale"] = shown.stale.into();
        let start = parse_cursor(args.cursor)?.unwrap_or(0);
        if item.unapproved.is_none() {
            excerpt(&mut reply, "briefing", &briefing(&shown.detail).unstyled(), start, "work_find");
        }
        return Ok(without_empty(reply));
    }
    if args.mine {
        let own = client.read(&ListLeases { mine: true, cursor: parse_cursor(args.cursor)? }).await?;
        return page(async |size| {
            let shown = &own.leases[..size.min(own.leases.len())];
            let next = shown.last().filter(|_| own.leases.len() > size).map(|last| last.fence.to_string());
            let leases: Vec<_> = shown.iter().map(lease_row).collect();
            Ok(json!({"agent": client.agent, "leases": leases, "stale": own.stale, "next": next}))
        })
        .await;
    }
    let query = ListItems {
        state: args.state,
        label: args.label?,
        search: args.search,
        parent: args.parent,
        cursor: args.cursor,
        ..ListItems::default()
    };
    page(async |size| {
        let listed = work::list(client, &query, 1, size).await?;
        let items: Vec<_> = listed.items.iter().map(item_row).collect();
        Ok(json!({"items": items, "total": listed.total, "stale": listed.stale, "next": listed.next}))
    })
    .await
}

async fn add(session: &Session, args: AddArgs) -> Result<Value> {
    let AddArgs { title, id, body, priority, labels, after, paths, needs, require, parent } = args;
    let details =
        Details { body, priority, labels, after, paths, needs, require, parent, max_attempts: None, not_before: None };
    let item = NewItem { title, id, details, any_repo: false };
    let added = work::add(session, item).await?;
    let mut reply = item_row(&added.item);
    reply["duplicateOf"] = json!(added.duplicate_of);
    Ok(without_empty(reply))
}

async fn claim(session: &Session, args: ClaimArgs) -> Result<Value> {
    let session = &worktree::enter(session, args.cwd.as_deref())?;
    let lifetime = lifetime(args.ttl_seconds);
    let lease = match args.accept {
        Some(fence) => leases::take_over(session, fence, None, lifetime).await?,
        None => {
            let item = ItemChoice { id: args.id?, create: false, label: args.label? };
            let request = leases::claim_request(session, item, &Wanted { paths: args.paths, resources: Vec::new() })?;
            leases::acquire(session, request, lifetime, args.wait_seconds?.map(|wait| wait.0)).await?.lease
        }
    };
    let mut reply = lease_row(&lease);
    if let Some(read) = leases::read_briefing(&session.client, &lease).await {
        let missing =
            if let Ok(detail) = &read { leases::missing_predecessors(session, detail).await } else { Vec::new() };
        if !missing.is_empty() {
            reply["missing"] = json!(missing);
        }
        let text = read.map_or_else(|_| "Read its notes with work_find.".into(), |detail| briefing(&detail).unstyled());
        excerpt(&mut reply, "briefing", &text, 0, "work_find");
    }
    Ok(reply)
}

async fn lock(session: &Session, args: LockArgs) -> Result<Value> {
    let session = &worktree::enter(session, args.cwd.as_deref())?;
    let wanted = &Wanted { paths: args.paths, resources: args.resources };
    if wanted.is_empty() {
        return Err(Error::invalid("there is nothing to lock", "Give `paths` or `resources`."));
    }
    let wait = args.wait_seconds?.map(|wait| wait.0).filter(|wait| *wait > Span(0));
    let mut fence = args.fence;
    if fence.is_none() && !args.shared {
        // Under a worker, a wait is the item's own, so that a deadlock is seen and the next attempt gets the file.
        let claim = leases::only_claim(&session.client).await?;
        fence = claim.filter(|claim| wait.is_none() || claim.supervisor.is_some()).map(|claim| claim.fence);
    }
    let lease = match fence {
        Some(fence) => leases::extend(session, fence, wanted, wait).await?,
        None => {
            let request = leases::lock_request(session, wanted, args.shared)?;
            leases::acquire(session, request, lifetime(args.ttl_seconds?), wait).await?.lease
        }
    };
    Ok(lease_row(&lease))
}

async fn note(session: &Session, args: NoteArgs) -> Result<Value> {
    let id = match args.id {
        None => leases::only_claim(&session.client).await?.and_then(|lease| lease.item),
        given => given,
    };
    let id = id.ok_or_else(|| Error::invalid("which item?", "Give `id`."))?;
    Ok(json!({"noted": session.write(&AddNote { id, text: args.text }).await?.id}))
}

async fn handoff(session: &Session, HandoffArgs { to, note, fence }: HandoffArgs) -> Result<Value> {
    let fence = given_or_only(session, fence).await?;
    let lease = session.write(&Handoff { fence, to: to.clone(), note }).await?;
    let what = lease.item.as_ref().map_or_else(|| "a lock".into(), ToString::to_string);
    let body = format!("I have handed {what} off to you. Take it with work_claim, accept={fence}.").parse()?;
    let mail = SendMail { to: Audience::Agent(to), body, reply_to: None, ttl_ms: None };
    let told =
        session.write(&mail).await.map_or_else(|error| format!("not told: {error}"), |sent| sent.state.to_string());
    Ok(json!({"fence": fence, "offeredTo": lease.offered_to, "mail": told}))
}

async fn finish(session: &Session, args: FinishArgs) -> Result<Value> {
    let cwd = args.cwd.as_deref();
    let session = &worktree::enter(session, cwd)?;
    let verdict = args.outcome.unwrap_or(Verdict::Done);
    let lease = match (args.id, args.fence) {
        (Some(id), None) => LeaseRef::Item(id),
        (_, fence) => match given_or_only(session, fence).await {
            // Giving up a lease that is lost already only acknowledges the loss.
            Err(lost) if verdict != Verdict::Done && lost.details.ended.is_some() => {
                let details = &lost.details;
                session.write(&AcknowledgeLoss { fence: details.fence }).await?;
                return Ok(without_empty(
                    json!({"fence": details.fence, "item": details.item, "ended": details.ended}),
                ));
            }
            fence => LeaseRef::Fence(fence?),
        },
    };
    let own = leases::own(&session.client).await?.leases;
    let (ending, others): (Vec<_>, Vec<_>) = own.into_iter().partition(|held| lease.names(held));
    if verdict == Verdict::Done {
        for held in &ending {
            worktree::check_before_done(session, cwd, held).await?;
        }
    }
    let mut reply = without_empty(json!(leases::finish(session, lease, verdict, args.note?).await?));
    if verdict == Verdict::Ask {
        reply["hint"] = "Stop now. The work goes on once a person has answered.".into();
    } else if !others.is_empty() {
        reply["stillHeld"] = others.iter().map(|held| json!(held.fence)).collect();
        reply["hint"] = "Give back each that you no longer need: work_finish, with its fence and release.".into();
    }
    Ok(reply)
}

async fn ask(session: &Session, AskArgs { question }: AskArgs) -> Result<Value> {
    let fence = guard::inherited_fence()?;
    finish(session, FinishArgs { outcome: Some(Verdict::Ask), note: Ok(Some(question)), fence, id: None, cwd: None })
        .await
}

/// The fence that was given, or else the only one that the agent could mean.
async fn given_or_only(session: &Session, given: Option<Fence>) -> Result<Fence> {
    if let Some(fence) = given {
        return Ok(fence);
    }
    let own = leases::own(&session.client).await?.leases;
    let (items, locks): (Vec<_>, Vec<_>) = own.into_iter().partition(|lease| lease.item.is_some());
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

fn lifetime(ttl: Option<Seconds>) -> Lifetime {
    Lifetime { ttl: Some(ttl.map_or(DEFAULT_TTL, |ttl| ttl.0)), pid: None, attended: true }
}

fn lease_row(lease: &Lease) -> Value {
    let Lease { fence, holder, item, paths, resources, shared, requires, offered_to, warnings, .. } = lease;
    let title = lease.title.as_ref().map(|title| clip(title.as_str(), 300));
    without_empty(json!({
        "fence": fence, "holder": holder, "item": item, "title": title, "paths": paths, "resources": resources,
        "shared": shared, "requires": requires, "offeredTo": offered_to, "warnings": warnings,
    }))
}

fn item_row(item: &Item) -> Value {
    let Item { id, state, priority, labels, holder, blocked_by, parent, progress, .. } = item;
    let title =
        if item.unapproved.is_some() { "(a stranger's text, which waits for approval)" } else { item.title.as_str() };
    let title = clip(title, TITLE_CHARS);
    without_empty(
        json!({"id": id, "title": title, "state": state, "priority": priority, "labels": labels, "holder": holder, "blockedBy": blocked_by, "parent": parent, "progress": progress}),
    )
}
