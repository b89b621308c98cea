//! The commands that take, read, hand on and end leases.

use clap::Args;
use harness_proto::board::lease::{self, Lease, LeaseRef, Verdict};
use harness_proto::board::work::{Attempt, Note};
use harness_proto::{Error, Fence, ItemId, Label, Recipient, Resource, Result, Span, Text};
use serde::Serialize;

use crate::cli::{Context, examples};
use crate::ops::input::text_or_stdin;
use crate::ops::leases::{ItemChoice, Lifetime, Wanted};
use crate::ops::{guard, leases};
use crate::output::{Cell, Report, briefing, dim, good, item_state, list, plain, relative, strong};
use crate::text::brief;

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
    hold: HoldFlags,
    #[command(flatten)]
    lifetime: LifetimeFlags,
    /// Wait in line for this long, rather than be refused
    #[arg(long, value_name = "DUR")]
    wait: Option<Span>,
}

/// Take paths or resources, with no item
#[derive(Args)]
#[command(after_help = examples!("harnessctl lock --path 'src/**/*.rs'", "harnessctl lock --resource staging-db --shared --wait 10m"))]
pub struct Lock {
    #[command(flatten)]
    hold: HoldFlags,
    /// Let other shared leases hold them too
    #[arg(long)]
    shared: bool,
    #[command(flatten)]
    lifetime: LifetimeFlags,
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
    hold: HoldFlags,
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
    hold: HoldFlags,
}

/// Restart the time of a lease that you hold
#[derive(Args)]
#[command(after_help = examples!("harnessctl renew 7", "harnessctl renew --item w-1 --ttl 1h"))]
pub struct Renew {
    #[command(flatten)]
    lease: LeaseFlags,
    /// [default: the lease's own]
    #[arg(long, value_name = "DUR")]
    ttl: Option<Span>,
}

#[derive(Args)]
pub struct Finish {
    #[command(flatten)]
    lease: LeaseFlags,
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
    lifetime: LifetimeFlags,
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
    lifetime: LifetimeFlags,
}

#[derive(Args)]
pub struct HoldFlags {
    /// A file, a folder or a glob with *, ** or ?; repeat for several
    #[arg(long = "path", value_name = "P")]
    paths: Vec<String>,
    /// Any other thing, by name; repeat for several
    #[arg(long = "resource", value_name = "R")]
    resources: Vec<Resource>,
}

#[derive(Args)]
struct LifetimeFlags {
    /// How long it lasts unless it is renewed [default: 15m, or that of the lease taken over]
    #[arg(long, value_name = "DUR")]
    ttl: Option<Span>,
    /// Renew it while this process runs, and release it when the process ends
    #[arg(long)]
    pid: Option<u32>,
}

#[derive(Args)]
struct LeaseFlags {
    /// [default: HARNESS_FENCE]
    fence: Option<Fence>,
    /// The lease on this item
    #[arg(long, conflicts_with = "fence", value_name = "ID")]
    item: Option<ItemId>,
}

impl Claim {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let item = ItemChoice { id: self.id, create: self.create, label: self.label };
        let request = leases::claim_request(cx, item, self.hold.wanted())?;
        let granted = leases::acquire(cx, request, self.lifetime.into(), self.wait).await?;
        show_new(cx, "claimed", &granted.lease).await
    }
}

impl Lock {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let request = leases::lock_request(cx, self.hold.wanted(), self.shared)?;
        show(cx, "locked", &leases::acquire(cx, request, self.lifetime.into(), self.wait).await?.lease)
    }
}

impl Extend {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        show(cx, "extended", &*leases::extend(cx, self.fence, self.hold.wanted()).await?)
    }
}

impl List {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let all = leases::list(&cx.client, self.mine).await?;
        cx.output.warn_if_stale(all.stale);
        cx.output.show(&all, |all| {
            if all.leases.is_empty() {
                return Report::line([dim("No leases.")]);
            }
            let row = |lease: &Lease| {
                [
                    strong(lease.fence),
                    plain(&lease.holder),
                    list(&lease.item),
                    plain(brief(lease.quiet_ms)),
                    plain(relative(lease.expires_at)),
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
    pub async fn execute(self, cx: &Context) -> Result<()> {
        show(cx, "current", &*leases::check(cx, self.fence, self.item, self.hold.wanted()).await?)
    }
}

impl Renew {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let lease = cx.write(&lease::Renew { lease: self.lease.resolve()?, ttl_ms: self.ttl }).await?;
        show(cx, "renewed", &lease)
    }
}

impl Finish {
    pub async fn execute(self, cx: &Context, verdict: Verdict) -> Result<()> {
        let note = self.note.map(text_or_stdin).transpose()?;
        let finished = leases::finish(cx, self.lease.resolve()?, verdict, note).await?;
        cx.output.show(&finished, |finished| match finished.item.as_ref().zip(finished.state) {
            Some((item, state)) => Report::line([
                strong(item),
                plain("is"),
                item_state(state),
                dim(format_args!("(fence {} has ended)", finished.fence)),
            ]),
            None => Report::line([good("released"), plain(format_args!("fence {}", finished.fence))]),
        })
    }
}

impl Handoff {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let lease = cx.write(&lease::Handoff { fence: self.fence, to: self.to, note: self.note }).await?;
        show(cx, "offered", &lease)
    }
}

impl Accept {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        show_new(cx, "accepted", &*leases::take_over(cx, self.fence, None, self.lifetime.into()).await?).await
    }
}

impl Steal {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let lease = leases::take_over(cx, self.fence, Some(self.reason), self.lifetime.into()).await?;
        show_new(cx, "stole", &lease).await
    }
}

impl HoldFlags {
    pub fn wanted(&self) -> Wanted<'_> {
        Wanted { paths: &self.paths, resources: &self.resources }
    }
}

impl From<LifetimeFlags> for Lifetime {
    fn from(LifetimeFlags { ttl, pid }: LifetimeFlags) -> Self {
        Self { ttl, pid, attended: false }
    }
}

impl LeaseFlags {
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
async fn show_new(cx: &Context, verb: &str, lease: &Lease) -> Result<()> {
    #[derive(Serialize)]
    struct Briefed<'a> {
        #[serde(flatten)]
        lease: &'a Lease,
        body: Option<&'a Text>,
        notes: &'a [Note],
        history: &'a [Attempt],
    }

    let warn = |error: &Error| cx.warn(format_args!("can't read the item's notes: {error}"));
    let detail = leases::read_briefing(&cx.client, lease).await.and_then(|read| read.inspect_err(warn).ok());
    let (notes, history) = detail.as_ref().map(|detail| (&detail.notes[..], &detail.history[..])).unwrap_or_default();
    let briefed = Briefed { lease, body: detail.as_ref().and_then(|detail| detail.body.as_ref()), notes, history };
    cx.output.show(&briefed, |_| describe(verb, lease).and(detail.as_ref().map(briefing).unwrap_or_default()))
}

fn show(cx: &Context, verb: &str, lease: &Lease) -> Result<()> {
    cx.output.show(lease, |lease| describe(verb, lease))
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
