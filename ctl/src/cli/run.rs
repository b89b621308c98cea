//! `run`: one command under a lease.

use clap::{ArgGroup, Args};
use harness_proto::{Fence, ItemId, Label, Name, Result, Span};

use crate::cli::{Context, examples};
use crate::ops::build_inputs::Declared;
use crate::ops::leases::{ItemChoice, Wanted};
use crate::output::{Report, bad, dim, good, item_state, list, plain, short, strong};
use crate::worker::execute::Plan;
use crate::worker::run::{self, LeaseChoice, Settings};
use crate::worker::task::RunResult;

/// Run a command under a lease that is kept alive for it, and leave a signed receipt
///
/// With --claim or --next, exit 0 completes the item and any other fails the attempt. The command
/// gets HARNESS_FENCE and HARNESS_ITEM, and is stopped if the lease is lost. `run` exits with the
/// command's status; if `run` itself fails, it adds 120 to the usual status, so 124 is a lost lease.
#[derive(Args)]
#[command(group = ArgGroup::new("lease"), after_help = examples!(
    "harnessctl run --claim w-1 -- cargo test",
    "harnessctl run --next --label docs -- ./agent.sh",
    "harnessctl run --profile test --cached",
    "harnessctl run --resource staging --wait 10m -- ./deploy.sh"
))]
pub struct Run {
    /// Claim this item
    #[arg(long, group = "lease", value_name = "ID")]
    claim: Option<ItemId>,
    /// Claim the best item that is ready
    #[arg(long, group = "lease")]
    next: bool,
    /// Run under a lease that you hold already, and leave it held
    #[arg(long, group = "lease", conflicts_with_all = ["ttl", "wait"], value_name = "N")]
    fence: Option<Fence>,
    /// With --next, only an item with this label
    #[arg(long, requires = "next", conflicts_with_all = ["claim", "fence"], value_name = "L")]
    label: Option<Label>,
    /// With --claim or --next, work in a new worktree at the target's tip, and queue the result for a worker to land
    #[arg(long, requires = "lease", conflicts_with_all = ["fence", "cached", "profile"])]
    worktree: bool,
    #[command(flatten)]
    wanted: Wanted,
    /// How soon the lease moves on if this process dies
    #[arg(long, default_value = "30s", value_name = "DUR")]
    ttl: Span,
    /// Wait in line for this long, rather than be refused
    #[arg(long, value_name = "DUR")]
    wait: Option<Span>,
    /// A check of .harness/project.toml. With no command, its own runs, at the repository's root
    #[arg(long, visible_alias = "check", value_name = "NAME")]
    profile: Option<Name>,
    /// Skip it if these exact files have passed it on this node or a peer
    #[arg(long)]
    cached: bool,
    #[command(flatten)]
    declared: Declared,
    /// The program and its arguments, after --
    #[arg(required_unless_present = "profile", trailing_var_arg = true)]
    command: Vec<String>,
}

impl Run {
    pub async fn execute(self, cx: &Context) -> Result<u8> {
        let plan = Plan::new(cx, self.command, self.profile)?;
        let plan = Plan { declared: self.declared, cached: self.cached, ..plan };
        let lease = match self.fence {
            Some(fence) => LeaseChoice::Held(fence),
            None if self.next || self.claim.is_some() => {
                LeaseChoice::Claim(ItemChoice { id: self.claim, create: false, label: self.label })
            }
            None => LeaseChoice::Lock,
        };
        let settings = Settings {
            lease,
            wanted: self.wanted,
            ttl: self.ttl,
            wait: self.wait,
            echo: cx.echo(),
            worktree: self.worktree,
        };
        let result = run::run(cx, &plan, settings).await?;
        if cx.output.json {
            cx.output.show(&result, describe)?;
        } else {
            cx.output.aside(&describe(&result));
        }
        Ok(result.exit_code)
    }
}

pub fn describe(result: &RunResult) -> Report {
    let exit = match result.exit_code {
        0 if result.cached => good("skipped, as these files have passed"),
        0 => good("exit 0"),
        code => bad(format_args!("exit {code}")),
    };
    let item = result.item.as_ref().zip(result.state).into_iter();
    let item = item.flat_map(|(item, state)| [strong(item), plain("is"), item_state(state)]);
    let receipt = dim(format_args!("receipt {}", short(result.receipt)));
    let model = list(result.routed.iter().map(|routed| format!("on {}", routed.model)));
    Report::line(
        [exit, model, list(result.cost_usd.map(|cost| format!("for {cost}"))), list(result.state.map(|_| "-"))]
            .into_iter()
            .chain(item)
            .chain([plain("-"), receipt]),
    )
}
