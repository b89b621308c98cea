//! `worker`: a command for each ready item.

use clap::Args;
use harness_proto::{Error, Result};

use super::route::GoalFlags;
use super::run::describe;
use crate::cli::{Context, examples};
use crate::ops::degraded::with_feature;
use crate::process::outlet;
use crate::worker::execute::Plan;
use crate::worker::pool::{Pool, Settings};

/// Each job takes several descriptors, and macOS starts a process with room for 256.
const OPEN_FILES: u64 = 4096;

/// Run a command for each ready item, and land its work, until stopped
///
/// In a repository each job gets a worktree of its own at the target branch's tip, and its brief on standard
/// input. Exit 0 hands its work in, and the item is done when that has passed the checks and landed.
#[derive(Args)]
#[command(after_help = examples!("harnessctl worker --jobs 4 -- ./agent.sh", "harnessctl worker --label docs --drain -- ./write-docs.sh", "harnessctl worker --land-only", "harnessctl worker --route --bar 0 -- ./agent.sh"))]
#[command(mut_arg("bar", |bar| bar.requires("route")), mut_arg("cost_weight", |weight| weight.requires("route")))]
pub struct Worker {
    #[command(flatten)]
    settings: Settings,
    /// Give the command the router's model in HARNESS_MODEL, move up after each failure, and record the outcomes
    #[arg(long)]
    route: bool,
    #[command(flatten)]
    goal: GoalFlags,
    /// The program and its arguments, after --
    #[arg(required_unless_present = "land_only", conflicts_with = "land_only", trailing_var_arg = true)]
    command: Vec<String>,
}

impl Worker {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        if let Err(cause) = rlimit::increase_nofile_limit(OPEN_FILES) {
            cx.warn(format_args!("can't raise the limit on open files: {cause}"));
        }
        outlet::open().map_err(Error::internal)?;
        let target = self.settings.target(cx)?;
        let pool =
            Pool::open(cx, self.settings, target.as_ref(), Plan::new(cx, self.command, None)?, cx.echo()).await?;
        let show = |result| cx.output.show(&result, describe);
        if !self.route {
            return pool.run(&async |task| show(task.run().await?)).await;
        }
        with_feature!("router", {
            let cascade = crate::worker::cascade::Cascade::open(cx, self.goal.call()?).await?;
            pool.run(&async |task| show(cascade.attempt(task).await?)).await
        })
    }
}
