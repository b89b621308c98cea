//! Taking, waiting for, reading and ending leases.

use clap::Args;
use harness_proto::api::{AwaitTurn, Check, Leases, ListLeases, ShowItem, Turn};
use harness_proto::board::lease::{
    Acquire, Acquired, Extend, Finish, Finished, Hold, Lease, LeaseRef, Process, Renew, Supervisor, TakeOver, Target,
    Verdict, Withdraw,
};
use harness_proto::board::work::{ItemDetail, Predecessor};
use harness_proto::{Code, Error, Fence, ItemId, Label, Resource, Result, Span, Text, WaiterId};
use tokio::time::{Instant, timeout_at};

use crate::client::{Client, is_transient, new_request_id, retry_until};
use crate::git::Repo;
use crate::ops::landing::{catch_up, change};
use crate::ops::session::{Notice, Session};
use crate::ops::{activity, guard};
use crate::process::Uptime;

/// A lease, and the moment from which its TTL can safely be counted.
pub struct Granted {
    pub lease: Box<Lease>,
    pub asked: Uptime,
}

/// The item to claim: the one with this id, or else the best that is ready.
#[derive(Default)]
pub struct ItemChoice {
    pub id: Option<ItemId>,
    /// Add the item if the id is new.
    pub create: bool,
    pub label: Option<Label>,
}

// Paths as the user typed them, and resources.
#[derive(Args, Default)]
pub struct Wanted {
    /// A file, a folder or a glob with *, ** or ?; repeat for several
    #[arg(long = "path", value_name = "P")]
    pub paths: Vec<String>,
    /// Any other thing, by name; repeat for several
    #[arg(long = "resource", value_name = "R")]
    pub resources: Vec<Resource>,
}

// How long a new lease lasts, and what renews it.
#[derive(Args, Clone, Copy, Default)]
pub struct Lifetime {
    /// How long it lasts unless it is renewed [default: 15m, or that of the lease taken over]
    #[arg(long, value_name = "DUR")]
    pub ttl: Option<Span>,
    /// Renew it while this process runs, and release it when the process ends
    #[arg(long)]
    pub pid: Option<u32>,
    /// The daemon renews the lease while its holder has an MCP server running.
    #[arg(skip)]
    pub attended: bool,
}

impl Wanted {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.resources.is_empty()
    }
}

impl Lifetime {
    fn process(self) -> Option<Process> {
        self.pid.map(|pid| Process { pid, started: 0 })
    }
}

pub fn claim_request(session: &Session, item: ItemChoice, Wanted { paths, resources }: &Wanted) -> Result<Acquire> {
    let ItemChoice { id, create, label } = item;
    // The board needs the repository to choose an item or to add one.
    let hold = if id.is_none() || create {
        session.hold_in_repo(paths, resources)?
    } else {
        session.hold(paths, resources)?
    };
    let target = id.map_or(Target::Next { label, any_repo: session.repo.is_none(), skip: Default::default() }, |id| {
        Target::Item { id, create }
    });
    Ok(Acquire { target: Some(target), hold, ..Acquire::default() })
}

pub fn lock_request(session: &Session, wanted: &Wanted, shared: bool) -> Result<Acquire> {
    Ok(Acquire { hold: session.hold(&wanted.paths, &wanted.resources)?, shared, ..Acquire::default() })
}

/// Sends a claim or a lock. If another lease is in the way, waits in the queue for as long as `wait`.
pub async fn acquire(session: &Session, request: Acquire, lifetime: Lifetime, wait: Option<Span>) -> Result<Granted> {
    let wait = wait.unwrap_or_default();
    let request = Acquire {
        ttl_ms: lifetime.ttl,
        process: lifetime.process(),
        attended: lifetime.attended,
        wait: wait > Span(0),
        // An attempt's worktree is made once it has its item.
        worktree: session.worktree().filter(|_| !matches!(request.supervisor, Some(Supervisor::Worktree(_)))),
        ..request
    };
    guard::check_superproject(session, &request.hold).await?;
    let deadline = Instant::now() + wait.duration();
    let mut asked = Uptime::now();
    let mut answer = session.write(&request).await?;
    let granted = loop {
        let (waiter, behind) = match answer {
            Acquired::Granted(lease) => break Granted { lease, asked },
            Acquired::Queued { waiter, behind } => (waiter, behind),
        };
        session.notify(Notice::Waiting(&behind));
        if let Some(fence) = timeout_at(deadline, await_offer(&session.client, waiter)).await.unwrap_or(Ok(None))? {
            match confirm(&session.client, fence).await {
                Err(lapsed) if lapsed.code == Code::StaleFence => {}
                confirmed => break confirmed?,
            }
        }
        if Instant::now() >= deadline {
            // If this fails, the place in the queue lapses by itself.
            let _ = session.client.within(Span::seconds(1)).write(&Withdraw { waiter }, &new_request_id()).await;
            return Err(timed_out(wait, &behind));
        }
        // The place was lost while this machine slept or the daemon was away. Join the back of the queue.
        asked = Uptime::now();
        answer = session.client.write_retrying(&request).await?;
    };
    pass_on_warnings(session, &granted.lease);
    if matches!(request.target, None | Some(Target::Lease { .. })) {
        catch_up::with_tip(session, &request.hold).await;
    }
    Ok(granted)
}

/// Renews a lease that this process did not just take, since only a renewal tells how long it has left.
pub async fn confirm(client: &Client, fence: Fence) -> Result<Granted> {
    let asked = Uptime::now();
    Ok(Granted { lease: client.write_retrying(&Renew { lease: LeaseRef::Fence(fence), ttl_ms: None }).await?, asked })
}

/// Steals a lease if there is a `reason`, and otherwise accepts its handoff.
pub async fn take_over(
    session: &Session,
    fence: Fence,
    reason: Option<Text>,
    lifetime: Lifetime,
) -> Result<Box<Lease>> {
    let Lifetime { ttl: ttl_ms, attended, .. } = lifetime;
    let call = TakeOver { fence, reason, ttl_ms, worktree: session.worktree(), process: lifetime.process(), attended };
    session.write(&call).await.inspect(|lease| pass_on_warnings(session, lease))
}

pub async fn extend(session: &Session, fence: Fence, wanted: &Wanted, wait: Option<Span>) -> Result<Box<Lease>> {
    let hold = session.hold(&wanted.paths, &wanted.resources)?;
    if wait > Some(Span(0)) {
        let request = Acquire { target: Some(Target::Lease { fence }), hold, ..Acquire::default() };
        return Ok(acquire(session, request, Lifetime::default(), wait).await?.lease);
    }
    let call = Extend { fence, hold, worktree: session.worktree() };
    let lease = session.write(&call).await?;
    pass_on_warnings(session, &lease);
    catch_up::with_tip(session, &call.hold).await;
    Ok(lease)
}

/// The fence of the lease that is meant, for a call that takes no item.
pub async fn fence_of(client: &Client, lease: LeaseRef) -> Result<Fence> {
    let id = match lease {
        LeaseRef::Fence(fence) => return Ok(fence),
        LeaseRef::Item(id) => id,
    };
    let unheld = Code::StaleFence.error(format!("nobody holds {id}"), "Claim it first.");
    client.read(&ShowItem { id }).await?.detail.item.fence.ok_or(unheld)
}

/// Fails unless the fence is current and covers what is named.
pub async fn check(session: &Session, fence: Fence, item: Option<ItemId>, wanted: &Wanted) -> Result<Box<Lease>> {
    let mut hold = session.hold(&wanted.paths, &wanted.resources)?;
    if let Some(repo) = &session.repo {
        hold.paths = hold.paths.into_iter().map(|scope| repo.file_if_missing(scope)).collect();
    }
    session.client.read(&Check { fence, item, hold }).await
}

/// Every page of the live leases.
pub async fn list(client: &Client, mine: bool) -> Result<Leases> {
    let mut all = Leases::default();
    loop {
        let page = client.read(&ListLeases { mine, cursor: all.next }).await?;
        all.leases.extend(page.leases);
        all.stale |= page.stale;
        all.next = page.next;
        if all.next.is_none() {
            return Ok(all);
        }
    }
}

/// The first page of this agent's leases.
pub async fn own(client: &Client) -> Result<Leases> {
    client.read(&ListLeases { mine: true, cursor: None }).await
}

/// The agent's lease on an item, if it holds exactly one.
pub async fn only_claim(client: &Client) -> Result<Option<Lease>> {
    let mut claims = own(client).await?.leases;
    claims.retain(|lease| lease.item.is_some());
    Ok(claims.pop().filter(|_| claims.is_empty()))
}

/// The body, notes and earlier attempts of a new lease's item, if it has any.
///
/// The lease is granted already, so a caller must report it even if this fails.
pub async fn read_briefing(client: &Client, lease: &Lease) -> Option<Result<ItemDetail>> {
    let id = lease.item.clone().filter(|_| lease.has_briefing)?;
    Some(client.read(&ShowItem { id }).await.map(|shown| shown.detail))
}

/// Ends a lease. Hashing the working files takes time, so they are sent only if the item's checks need them.
pub async fn finish(session: &Session, lease: LeaseRef, verdict: Verdict, note: Option<Text>) -> Result<Finished> {
    let id = session.next_request_id();
    let call = Finish { note, ..finish_request(session, lease, verdict).await? };
    match (session.client.write(&call, &id).await, &session.repo) {
        (Err(refusal), Some(repo)) if refusal.code == Code::EvidenceMissing => {
            session.client.write(&Finish { files: Some(repo.source()?.files()), ..call }, &id).await
        }
        (finished, _) => finished,
    }
}

/// The call that ends a lease. For `done`, fails if the work changed files that another agent holds.
async fn finish_request(session: &Session, lease: LeaseRef, verdict: Verdict) -> Result<Finish> {
    let mut finish = Finish { branch: session.repo.as_ref().and_then(Repo::branch), ..Finish::new(lease, verdict) };
    let Some(repo) = session.repo.as_ref().filter(|_| verdict == Verdict::Done) else { return Ok(finish) };
    let own = own(&session.client).await?;
    let held = match own.leases.into_iter().find(|held| finish.lease.names(held)) {
        None if own.stale || own.next.is_some() => {
            let (fence, item) = match &finish.lease {
                LeaseRef::Fence(fence) => (Some(*fence), None),
                LeaseRef::Item(id) => {
                    (session.client.read(&ShowItem { id: id.clone() }).await?.detail.item.fence, Some(id.clone()))
                }
            };
            let Some(fence) = fence else { return Ok(finish) };
            *session.client.read(&Check { fence, item, hold: Hold::default() }).await?
        }
        Some(held) => held,
        // The board will refuse a lease that is not this agent's.
        None => return Ok(finish),
    };
    // A lock has no work to check, and an attempt's worker hands in its work.
    let Some(id) = held.item.filter(|_| !matches!(held.supervisor, Some(Supervisor::Worktree(_)))) else {
        return Ok(finish);
    };
    if repo.project.land.is_some() && held.supervisor.is_none() {
        let detail = session.client.read(&ShowItem { id }).await?.detail;
        if detail.item.repo.is_some() && detail.item.repo != repo.known_id()? {
            return Err(Error::invalid(
                format!("{} belongs to another repository", detail.item.id),
                "Run `done` there.",
            ));
        }
        finish.work = Some(change::save_branch(session, &detail).await?);
    } else {
        finish.commit = repo.head().filter(|head| Some(head) != held.base.as_ref());
        guard::check_done(&session.client, repo, held.base).await?;
    }
    Ok(finish)
}

/// Says which of an item's predecessors ended on a commit that this checkout lacks.
pub async fn missing_predecessors(session: &Session, detail: &ItemDetail) -> Vec<String> {
    let Some((repo, head)) = session.repo.as_ref().and_then(|repo| Some((repo, repo.head()?))) else {
        return Vec::new();
    };
    let mut missing = Vec::new();
    for Predecessor { id, commit, .. } in &detail.predecessors {
        if let Some(commit) = commit
            && !repo.contains(&head, commit).await.unwrap_or(false)
        {
            missing.push(format!(
                "this checkout lacks commit {commit:.12} of {id}, which comes first; fetch and merge it"
            ));
        }
    }
    missing
}

fn pass_on_warnings(session: &Session, lease: &Lease) {
    lease.warnings.iter().for_each(|warning| session.warn(warning));
}

/// Waits for the board to offer a lease, through outages too. `None` if the place in the queue was lost.
async fn await_offer(client: &Client, waiter: WaiterId) -> Result<Option<Fence>> {
    let client = client.within(Span::seconds(10));
    let call = AwaitTurn { waiter };
    loop {
        match retry_until(None, is_transient, || client.read(&call)).await? {
            Turn::Waiting => activity::note_call(),
            Turn::Offered(fence) => return Ok(Some(fence)),
            Turn::Lapsed => return Ok(None),
        }
    }
}

fn timed_out(wait: Span, behind: &Error) -> Error {
    Code::WaitTimeout
        .error(
            format!("gave up after waiting {wait}; at first, {behind}"),
            "Wait longer, or see `harnessctl leases` for who is in the way.",
        )
        .with(|details| *details = behind.details.clone())
}
