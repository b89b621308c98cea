//! The commands that take, read, hand on and end leases.

use clap::{Args, Subcommand};
use harness_proto::board::lease::{Handoff, Lease, LeaseRef, Renew, Verdict};
use harness_proto::board::work::{Attempt, Note};
use harness_proto::{Error, Fence, ItemId, Label, Recipient, Result, Span, Text};
use serde::Serialize;

use crate::cli::{Context, examples};
use crate::ops::input::text_or_stdin;
use crate::ops::leases::{ItemChoice, Lifetime, Wanted};
use crate::ops::{guard, leases};
use crate::output::{Cell, Report, briefing, dim, good, item_state, list, plain, relative, strong, table_or};
use crate::text::brief;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Commands {
    /// Take an item and its paths: the one named, or the best that is ready
    #[command(after_help = examples!("harnessctl claim", "harnessctl claim w-1 --path docs --wait 5m", "harnessctl claim JIRA-42 --create --pid $$"))]
    Claim {
        id: Option<ItemId>,
        /// Only an item with this label
        #[arg(long, conflicts_with = "id", value_name = "L")]
        label: Option<Label>,
        /// Add the item if the id is new, as for one from another tracker
        #[arg(long, requires = "id")]
        create: bool,
        #[command(flatten)]
        wanted: Wanted,
        #[command(flatten)]
        lifetime: Lifetime,
        /// Wait in line for this long, rather than be refused
        #[arg(long, value_name = "DUR")]
        wait: Option<Span>,
    },
    /// Take paths or resources, with no item
    #[command(after_help = examples!("harnessctl lock --path 'src/**/*.rs'", "harnessctl lock --resource staging-db --shared --wait 10m"))]
    Lock {
        #[command(flatten)]
        wanted: Wanted,
        /// Let other shared leases hold them too
        #[arg(long)]
        shared: bool,
        #[command(flatten)]
        lifetime: Lifetime,
        /// Wait in line for this long, rather than be refused
        #[arg(long, value_name = "DUR")]
        wait: Option<Span>,
    },
    /// Add to a lease that you hold, keeping its fence
    #[command(after_help = examples!("harnessctl extend 7 --path Cargo.toml", "harnessctl extend --item w-1 --path Cargo.lock --wait 10m"))]
    Extend {
        #[command(flatten)]
        lease: LeaseFlags,
        #[command(flatten)]
        wanted: Wanted,
        /// Wait in line for this long. Of leases that wait for each other, the youngest gets `deadlock`
        #[arg(long, value_name = "DUR")]
        wait: Option<Span>,
    },
    /// List the live leases
    #[command(after_help = examples!("harnessctl leases --mine"))]
    Leases {
        /// Only this agent's
        #[arg(long)]
        mine: bool,
    },
    /// Exit 0 only if a fence is current and covers what is named
    #[command(after_help = examples!("harnessctl check 7 --path src/auth/login.rs && git commit"))]
    Check {
        /// The lease's number, as `claim` or `lock` printed it. For an item's id, use --item
        #[arg(env = "HARNESS_FENCE", hide_env_values = true, required_unless_present = "item")]
        fence: Option<Fence>,
        /// The item that it must be for
        #[arg(long, value_name = "ID")]
        item: Option<ItemId>,
        #[command(flatten)]
        wanted: Wanted,
    },
    /// Restart the time of a lease that you hold
    #[command(after_help = examples!("harnessctl renew 7", "harnessctl renew --item w-1 --ttl 1h"))]
    Renew {
        #[command(flatten)]
        lease: LeaseFlags,
        /// [default: the lease's own]
        #[arg(long, value_name = "DUR")]
        ttl: Option<Span>,
    },
    /// Give a lease back. Its item is ready again, with no failure counted
    #[command(after_help = examples!("harnessctl release 7 --note 'needs the API key first'"))]
    Release(Finish),
    /// Finish the item that you hold. Under a worker its work then goes to the queue, and otherwise it is done at once
    #[command(after_help = examples!("harnessctl done 7", "harnessctl done --item w-1"))]
    Done(Finish),
    /// Give up an attempt. The item is ready again, or parked after too many failures
    #[command(after_help = examples!("harnessctl fail 7 --note 'the tests time out'"))]
    Fail(Finish),
    /// End an attempt with a question for a person. Its work is saved, and goes on once that is answered
    #[command(after_help = examples!("harnessctl ask 'PostgreSQL or SQLite?'"))]
    Ask {
        /// The question, or - for standard input
        #[arg(allow_hyphen_values = true)]
        text: Text,
        /// The lease's number [default: HARNESS_FENCE]
        #[arg(long, value_name = "N")]
        fence: Option<Fence>,
        /// The lease on this item
        #[arg(long, conflicts_with = "fence", value_name = "ID")]
        item: Option<ItemId>,
    },
    /// Offer a lease to another agent. It stays yours until they accept
    #[command(after_help = examples!("harnessctl handoff 7 --to reviewer@beta --note 'the tests pass'"))]
    Handoff {
        #[command(flatten)]
        lease: LeaseFlags,
        /// AGENT@NODE, or an agent of that name on any node
        #[arg(long, value_name = "AGENT")]
        to: Recipient,
        /// For the item's history
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        note: Option<Text>,
    },
    /// Take a lease that was offered to you, under a new fence
    #[command(after_help = examples!("harnessctl accept 7"))]
    Accept {
        #[command(flatten)]
        lease: OthersLease,
        #[command(flatten)]
        lifetime: Lifetime,
    },
    /// Take a lease from its holder now, under a new fence. The holder may still be at work
    #[command(after_help = examples!("harnessctl steal 7 --reason 'quiet for two hours'"))]
    Steal {
        #[command(flatten)]
        lease: OthersLease,
        /// Kept in the history, and shown to the old holder
        #[arg(long, value_name = "TEXT")]
        reason: Text,
        #[command(flatten)]
        lifetime: Lifetime,
    },
}

#[derive(Args)]
pub struct Finish {
    #[command(flatten)]
    lease: LeaseFlags,
    /// For the item's history and its next holder, or - for standard input
    #[arg(long, alias = "reason", value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<Text>,
}

#[derive(Args)]
pub struct LeaseFlags {
    /// The lease's number, as `claim` or `lock` printed it. For an item's id, use --item [default: HARNESS_FENCE]
    fence: Option<Fence>,
    /// The lease on this item
    #[arg(long, conflicts_with = "fence", value_name = "ID")]
    item: Option<ItemId>,
}

// Unlike `LeaseFlags`, it never means the lease that this process runs under.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct OthersLease {
    /// The lease's number, as `leases` lists it
    fence: Option<Fence>,
    /// The lease on this item
    #[arg(long, value_name = "ID")]
    item: Option<ItemId>,
}

impl Commands {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let (verb, lease) = match self {
            Self::Claim { id, label, create, wanted, lifetime, wait } => {
                let request = leases::claim_request(cx, ItemChoice { id, create, label }, &wanted)?;
                return show_new(cx, "claimed", leases::acquire(cx, request, lifetime, wait).await?.lease).await;
            }
            Self::Accept { lease, lifetime } => {
                let fence = lease.fence(cx).await?;
                return show_new(cx, "accepted", leases::take_over(cx, fence, None, lifetime).await?).await;
            }
            Self::Steal { lease, reason, lifetime } => {
                let fence = lease.fence(cx).await?;
                return show_new(cx, "stole", leases::take_over(cx, fence, Some(reason), lifetime).await?).await;
            }
            Self::Lock { wanted, shared, lifetime, wait } => {
                let request = leases::lock_request(cx, &wanted, shared)?;
                ("locked", leases::acquire(cx, request, lifetime, wait).await?.lease)
            }
            Self::Extend { lease, wanted, wait } => {
                ("extended", leases::extend(cx, lease.fence(cx).await?, &wanted, wait).await?)
            }
            Self::Check { fence, item, wanted } => {
                let fence = OthersLease { fence, item: item.clone() }.fence(cx).await?;
                ("current", leases::check(cx, fence, item, &wanted).await?)
            }
            Self::Renew { lease, ttl } => ("renewed", cx.write(&Renew { lease: lease.resolve()?, ttl_ms: ttl }).await?),
            Self::Handoff { lease, to, note } => {
                ("offered", cx.write(&Handoff { fence: lease.fence(cx).await?, to, note }).await?)
            }
            Self::Leases { mine } => return list_leases(cx, mine).await,
            Self::Release(flags) => return finish(cx, flags, Verdict::Release).await,
            Self::Done(flags) => return finish(cx, flags, Verdict::Done).await,
            Self::Ask { text, fence, item } => {
                return finish(cx, Finish { lease: LeaseFlags { fence, item }, note: Some(text) }, Verdict::Ask).await;
            }
            Self::Fail(flags) => return finish(cx, flags, Verdict::Fail).await,
        };
        cx.output.show(&lease, |lease| describe(verb, lease))
    }
}

impl OthersLease {
    async fn fence(self, cx: &Context) -> Result<Fence> {
        let lease = self.fence.map(LeaseRef::Fence).or(self.item.map(LeaseRef::Item));
        leases::fence_of(
            &cx.client,
            lease.ok_or_else(|| Error::invalid("which lease?", "Give its fence or --item ID."))?,
        )
        .await
    }
}

impl LeaseFlags {
    async fn fence(self, cx: &Context) -> Result<Fence> {
        leases::fence_of(&cx.client, self.resolve()?).await
    }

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

async fn list_leases(cx: &Context, mine: bool) -> Result<()> {
    let all = leases::list(&cx.client, mine).await?;
    cx.output.warn_if_stale(all.stale);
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
    let headings = ["FENCE", "HOLDER", "ITEM", "QUIET", "EXPIRES", "OFFERED TO", "HOLDS"];
    cx.output.show(&all, |all| table_or("No leases.", headings, all.leases.iter().map(row)))
}

async fn finish(cx: &Context, Finish { lease, note }: Finish, verdict: Verdict) -> Result<()> {
    let note = note.map(text_or_stdin).transpose()?;
    let finished = leases::finish(cx, lease.resolve()?, verdict, note).await?;
    let fence = finished.fence;
    finished
        .flaky
        .iter()
        .for_each(|check| cx.warn(format_args!("{check} is flaky: it has also failed on these files")));
    cx.output.show(&finished, |finished| match finished.item.as_ref().zip(finished.state) {
        Some((item, _)) if finished.pending && verdict == Verdict::Ask => Report::line([
            strong(item),
            plain("has its question. Exit now: the work is saved, and goes on with the answer"),
        ]),
        Some((item, _)) if finished.pending => {
            Report::line([strong(item), plain("is handed in, and ends when its command does")])
        }
        Some((item, state)) => {
            Report::line([strong(item), plain("is"), item_state(state), dim(format_args!("(fence {fence} has ended)"))])
        }
        None => Report::line([good("released"), plain(format_args!("fence {fence}"))]),
    })
}

/// Shows a new lease with its item's body, notes and earlier attempts.
async fn show_new(cx: &Context, verb: &str, mut lease: Box<Lease>) -> Result<()> {
    #[derive(Serialize)]
    struct Briefed<'a> {
        #[serde(flatten)]
        lease: &'a Lease,
        body: Option<&'a Text>,
        notes: &'a [Note],
        history: &'a [Attempt],
    }

    let warn = |error: &Error| cx.warn(format_args!("can't read the item's notes: {error}"));
    let detail = leases::read_briefing(&cx.client, &lease).await.and_then(|read| read.inspect_err(warn).ok());
    if let Some(detail) = &detail {
        let missing = leases::missing_predecessors(cx, detail).await;
        missing.iter().for_each(|warning| cx.warn(warning));
        lease.warnings.extend(missing);
    }
    let (notes, history) = detail.as_ref().map(|detail| (&detail.notes[..], &detail.history[..])).unwrap_or_default();
    let briefed =
        Briefed { lease: &lease, body: detail.as_ref().and_then(|detail| detail.body.as_ref()), notes, history };
    cx.output.show(&briefed, |_| describe(verb, &lease).and(detail.as_ref().map(briefing).unwrap_or_default()))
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
    // A file, and a path that may be a folder, read the same.
    let paths: std::collections::BTreeSet<_> = lease.paths.iter().map(ToString::to_string).collect();
    let things = paths.into_iter().chain(resources).collect::<Vec<_>>().join(", ");
    plain(format_args!("{things}{}", if lease.shared { " (shared)" } else { "" }))
}
