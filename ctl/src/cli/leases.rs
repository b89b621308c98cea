use clap::Args;
use harness_proto::api::{self, Leases, ListLeases, ShowItem};
use harness_proto::board::lease::{self, Acquire, Finished, Lease, LeaseRef, Process, TakeOver, Target, Verdict};
use harness_proto::board::work::{Attempt, Note};
use harness_proto::{Code, Error, Fence, ItemId, Label, Recipient, Resource, Result, Span, Text};
use serde::Serialize;

use super::{text_or_stdin, work};
use crate::cli::examples;
use crate::ops::acquire::acquire;
use crate::ops::guard;
use crate::ops::session::Session;
use crate::output::{Cell, Report, brief, dim, good, list, plain, relative, strong};

/// Take an item and its paths: the one named, or the best that is ready
#[derive(Args)]
#[command(after_help = examples!("harnessctl claim", "harnessctl claim w-1 --path docs --wait 5m", "harnessctl claim JIRA-42 --create --pid $$"))]
pub struct Claim {
    id: Option<ItemId>,
    /// Only an item with this label
    #[arg(long, conflicts_with = "id", value_name = "L")]
    label: Option<Label>,
    /// Add the item if the id is new, as for one from another tracker
    #[arg(long, requires = "id")]
    create: bool,
    #[command(flatten)]
    things: Things,
    #[command(flatten)]
    life: Life,
    /// Wait in line for this long, rather than be refused
    #[arg(long, value_name = "DUR")]
    wait: Option<Span>,
}

/// Take paths or resources, with no item
#[derive(Args)]
#[command(after_help = examples!("harnessctl lock --path 'src/**/*.rs'", "harnessctl lock --resource staging-db --shared --wait 10m"))]
pub struct Lock {
    #[command(flatten)]
    things: Things,
    /// Let other shared leases hold them too
    #[arg(long)]
    shared: bool,
    #[command(flatten)]
    life: Life,
    /// Wait in line for this long, rather than be refused
    #[arg(long, value_name = "DUR")]
    wait: Option<Span>,
}

/// Add to a lease that you hold, keeping its fence
#[derive(Args)]
#[command(after_help = examples!("harnessctl extend 7 --path Cargo.toml"))]
pub struct Extend {
    #[arg(env = "HARNESS_FENCE", hide_env_values = true)]
    fence: Fence,
    #[command(flatten)]
    things: Things,
}

/// List the live leases
#[derive(Args)]
#[command(after_help = examples!("harnessctl leases --mine"))]
pub struct List {
    /// Only this agent's
    #[arg(long)]
    mine: bool,
}

/// Exit 0 only if a fence is current and covers what is named
#[derive(Args)]
#[command(after_help = examples!("harnessctl check 7 --path src/auth/login.rs && git commit"))]
pub struct Check {
    #[arg(env = "HARNESS_FENCE", hide_env_values = true)]
    fence: Fence,
    /// The item that it must be for
    #[arg(long, value_name = "ID")]
    item: Option<ItemId>,
    #[command(flatten)]
    things: Things,
}

/// Restart the time of a lease that you hold
#[derive(Args)]
#[command(after_help = examples!("harnessctl renew 7", "harnessctl renew --item w-1 --ttl 1h"))]
pub struct Renew {
    #[command(flatten)]
    which: Which,
    /// [default: the lease's own]
    #[arg(long, value_name = "DUR")]
    ttl: Option<Span>,
}

#[derive(Args)]
pub struct Finish {
    #[command(flatten)]
    which: Which,
    /// For the item's history and its next holder, or - for standard input
    #[arg(long, alias = "reason", value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<Text>,
}

/// Offer a lease to another agent. It stays yours until they accept
#[derive(Args)]
#[command(after_help = examples!("harnessctl handoff 7 --to reviewer@beta --note 'the tests pass'"))]
pub struct Handoff {
    #[arg(env = "HARNESS_FENCE", hide_env_values = true)]
    fence: Fence,
    /// AGENT@NODE, or an agent of that name on any node
    #[arg(long, value_name = "AGENT")]
    to: Recipient,
    /// For the item's history
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<Text>,
}

/// Take a lease that was offered to you, under a new fence
#[derive(Args)]
#[command(after_help = examples!("harnessctl accept 7"))]
pub struct Accept {
    fence: Fence,
    #[command(flatten)]
    life: Life,
}

/// Take a lease from its holder now, under a new fence. The holder may still be at work
#[derive(Args)]
#[command(after_help = examples!("harnessctl steal 7 --reason 'quiet for two hours'"))]
pub struct Steal {
    fence: Fence,
    /// Kept in the history, and shown to the old holder
    #[arg(long, value_name = "TEXT")]
    reason: Text,
    #[command(flatten)]
    life: Life,
}

#[derive(Args)]
pub struct Things {
    /// A file, a folder or a glob with *, ** or ?; repeat for several
    #[arg(long = "path", value_name = "P")]
    pub paths: Vec<String>,
    /// Any other thing, by name; repeat for several
    #[arg(long = "resource", value_name = "R")]
    pub resources: Vec<Resource>,
}

#[derive(Args)]
struct Life {
    /// How long it lasts unless it is renewed [default: 15m, or that of the lease taken over]
    #[arg(long, value_name = "DUR")]
    ttl: Option<Span>,
    /// Renew it while this process runs, and release it when the process ends
    #[arg(long)]
    pid: Option<u32>,
}

#[derive(Args)]
struct Which {
    /// [default: HARNESS_FENCE]
    fence: Option<Fence>,
    /// The lease on this item
    #[arg(long, conflicts_with = "fence", value_name = "ID")]
    item: Option<ItemId>,
}

/// What `claim` asks for: an item by id, or the next that an agent here can do.
pub fn claim_request(
    session: &Session,
    id: Option<ItemId>,
    create: bool,
    label: Option<Label>,
    things: &Things,
) -> Result<Acquire> {
    let hold = if id.is_none() || create {
        session.hold_here(&things.paths, &things.resources)?
    } else {
        session.hold(&things.paths, &things.resources)?
    };
    let target = id.map_or(Target::Next { label, any_repo: session.repo.is_none() }, |id| Target::Item { id, create });
    Ok(Acquire { target: Some(target), hold, ..Acquire::default() })
}

impl Claim {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let ask = claim_request(session, self.id, self.create, self.label, &self.things)?;
        let granted =
            acquire(session, Acquire { ttl_ms: self.life.ttl, process: self.life.process(), ..ask }, self.wait).await?;
        show_new(session, "claimed", &granted.lease).await
    }
}

impl Lock {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let hold = session.hold(&self.things.paths, &self.things.resources)?;
        let ask = Acquire {
            hold,
            shared: self.shared,
            ttl_ms: self.life.ttl,
            process: self.life.process(),
            ..Acquire::default()
        };
        show(session, "locked", &acquire(session, ask, self.wait).await?.lease)
    }
}

impl Extend {
    pub async fn execute(self, session: &Session) -> Result<()> {
        show(session, "extended", &*extend(session, self.fence, &self.things).await?)
    }
}

pub async fn extend(session: &Session, fence: Fence, things: &Things) -> Result<Box<Lease>> {
    let (hold, worktree) = (session.hold(&things.paths, &things.resources)?, session.worktree());
    session
        .write(&lease::Extend { fence, hold, worktree })
        .await
        .inspect(|lease| lease.warnings.iter().for_each(|warning| session.output.warn(warning)))
}

impl List {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let mut all = Leases::default();
        loop {
            let page = session.client.read(&ListLeases { mine: self.mine, cursor: all.next }).await?;
            all.leases.extend(page.leases);
            (all.stale, all.next) = (all.stale || page.stale, page.next);
            if all.next.is_none() {
                break;
            }
        }
        session.output.warn_if_stale(all.stale);
        session.output.show(&all, |all| {
            if all.leases.is_empty() {
                return Report::line([dim("No leases.")]);
            }
            let row = |lease: &Lease| {
                let times = (plain(brief(lease.quiet_ms)), plain(relative(lease.expires_at)));
                [
                    strong(lease.fence),
                    plain(&lease.holder),
                    list(&lease.item),
                    times.0,
                    times.1,
                    list(&lease.offered_to),
                    held(lease),
                ]
            };
            Report::default().table(
                ["FENCE", "HOLDER", "ITEM", "QUIET", "EXPIRES", "OFFERED TO", "HOLDS"],
                all.leases.iter().map(row),
            )
        })
    }
}

impl Check {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let mut hold = session.hold(&self.things.paths, &self.things.resources)?;
        if let Some(repo) = &session.repo {
            hold.paths = hold.paths.into_iter().map(|scope| repo.as_written(scope)).collect();
        }
        show(session, "current", &*session.client.read(&api::Check { fence: self.fence, item: self.item, hold }).await?)
    }
}

impl Renew {
    pub async fn execute(self, session: &Session) -> Result<()> {
        show(
            session,
            "renewed",
            &*session.write(&lease::Renew { lease: self.which.resolve()?, ttl_ms: self.ttl }).await?,
        )
    }
}

impl Finish {
    pub async fn execute(self, session: &Session, verdict: Verdict) -> Result<()> {
        let note = self.note.map(text_or_stdin).transpose()?;
        let finished =
            finish(session, lease::Finish { note, ..lease::Finish::new(self.which.resolve()?, verdict) }).await?;
        session.output.show(&finished, |finished| match finished.item.as_ref().zip(finished.state) {
            Some((item, state)) => Report::line([
                strong(item),
                plain("is"),
                work::state(state),
                dim(format_args!("(fence {} has ended)", finished.fence)),
            ]),
            None => Report::line([good("released"), plain(format_args!("fence {}", finished.fence))]),
        })
    }
}

/// Hands in the working files if the item asks for them, since finding them takes time.
pub async fn finish(session: &Session, finish: lease::Finish) -> Result<Finished> {
    let (id, repo) = (session.next_request_id(), session.repo.as_ref());
    if finish.verdict == Verdict::Done {
        guard::hand_in(session, &finish.lease).await?;
    }
    let finish = lease::Finish { branch: repo.and_then(|repo| repo.branch()), ..finish };
    match (session.client.write(&finish, &id).await, repo) {
        (Err(refusal), Some(repo)) if refusal.code == Code::EvidenceMissing => {
            session.client.write(&lease::Finish { files: Some(repo.source()?.files()), ..finish }, &id).await
        }
        (finished, _) => finished,
    }
}

impl Handoff {
    pub async fn execute(self, session: &Session) -> Result<()> {
        show(
            session,
            "offered",
            &*session.write(&lease::Handoff { fence: self.fence, to: self.to, note: self.note }).await?,
        )
    }
}

impl Accept {
    pub async fn execute(self, session: &Session) -> Result<()> {
        self.life.take_over(session, "accepted", self.fence, None).await
    }
}

impl Steal {
    pub async fn execute(self, session: &Session) -> Result<()> {
        self.life.take_over(session, "stole", self.fence, Some(self.reason)).await
    }
}

impl Life {
    fn process(&self) -> Option<Process> {
        self.pid.map(|pid| Process { pid, started: 0 })
    }

    async fn take_over(self, session: &Session, verb: &str, fence: Fence, reason: Option<Text>) -> Result<()> {
        let worktree = session.worktree();
        let lease = session
            .write(&TakeOver { fence, reason, ttl_ms: self.ttl, worktree, process: self.process(), attended: false })
            .await?;
        lease.warnings.iter().for_each(|warning| session.output.warn(warning));
        show_new(session, verb, &lease).await
    }
}

impl Which {
    fn resolve(self) -> Result<LeaseRef> {
        // Under `run`, the item means the lease that `run` took, and not a later one of the same agent.
        let meant = self.item.is_none() || self.item == guard::inherited_item();
        let inherited = (meant && self.fence.is_none()).then(guard::inherited_fence).transpose()?.flatten();
        match (self.fence.or(inherited), self.item) {
            (Some(fence), _) => Ok(LeaseRef::Fence(fence)),
            (None, Some(item)) => Ok(LeaseRef::Item(item)),
            (None, None) => Err(Error::invalid(
                "which lease?",
                "Give its fence or --item ID. `harnessctl leases --mine` lists yours.",
            )),
        }
    }
}

/// Shows a new lease with its item's body, notes and earlier attempts.
async fn show_new(session: &Session, verb: &str, lease: &Lease) -> Result<()> {
    #[derive(Serialize)]
    struct Briefed<'a> {
        #[serde(flatten)]
        lease: &'a Lease,
        body: Option<&'a Text>,
        notes: &'a [Note],
        history: &'a [Attempt],
    }

    let mut detail = None;
    if let Some(id) = lease.item.clone().filter(|_| lease.has_briefing) {
        // The lease is granted, and its holder must learn that whatever happens here.
        let shown = session.client.read(&ShowItem { id }).await;
        detail = shown
            .inspect_err(|error| session.output.warn(format_args!("can't read the item's notes: {error}")))
            .ok()
            .map(|shown| shown.detail);
    }
    let (notes, history) = detail.as_ref().map(|detail| (&detail.notes[..], &detail.history[..])).unwrap_or_default();
    let briefed = Briefed { lease, body: detail.as_ref().and_then(|detail| detail.body.as_ref()), notes, history };
    session
        .output
        .show(&briefed, |_| describe(verb, lease).and(detail.as_ref().map(work::briefing).unwrap_or_default()))
}

fn show(session: &Session, verb: &str, lease: &Lease) -> Result<()> {
    session.output.show(lease, |lease| describe(verb, lease))
}

fn describe(verb: &str, lease: &Lease) -> Report {
    let expires = match lease.pid {
        Some(pid) => format!("when process {pid} ends"),
        None => relative(lease.expires_at),
    };
    Report::line([good(verb), lease.item.as_ref().map_or_else(|| held(lease), strong), list(&lease.title)]).fields([
        ("fence", strong(lease.fence)),
        ("holder", plain(&lease.holder)),
        ("holds", if lease.item.is_some() { held(lease) } else { plain("") }),
        ("requires", list(&lease.requires)),
        ("expires", plain(expires)),
        ("offered to", list(&lease.offered_to)),
    ])
}

fn held(lease: &Lease) -> Cell {
    let resources = lease.resources.iter().map(|resource| format!("resource {resource}"));
    let things = lease.paths.iter().map(ToString::to_string).chain(resources).collect::<Vec<_>>().join(", ");
    plain(format_args!("{things}{}", if lease.shared { " (shared)" } else { "" }))
}
