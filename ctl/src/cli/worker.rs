//! `worker`: a command for each ready item.

use clap::{Args, value_parser};
use harness_proto::{Label, Result, Span};

use super::route::Aim;
use super::run::describe;
use crate::cli::{Context, examples};
use crate::ops::degraded::with_feature;
use crate::worker::cascade::Cascade;
use crate::worker::pool::{Pool, Settings};

/// Run a command for each ready item, as `run --next` would, until stopped
#[derive(Args)]
#[command(after_help = examples!("harnessctl worker --jobs 4 -- ./agent.sh", "harnessctl worker --label docs --drain -- ./write-docs.sh", "harnessctl worker --route --bar 0 -- ./agent.sh"))]
#[command(mut_arg("bar", |bar| bar.requires("route")), mut_arg("cost_weight", |weight| weight.requires("route")))]
pub struct Worker {
    /// Only items with this label
    #[arg(long, value_name = "L")]
    label: Option<Label>,
    /// How many to run at once
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=256), value_name = "N")]
    jobs: u16,
    /// How soon an item moves on if this process dies
    #[arg(long, default_value = "30s", value_name = "DUR")]
    ttl: Span,
    /// Exit once nothing is ready and nothing is running
    #[arg(long)]
    drain: bool,
    /// Give the command the router's model in HARNESS_MODEL, move up after each failure, and record the outcomes
    #[arg(long)]
    route: bool,
    #[command(flatten)]
    aim: Aim,
    /// The program and its arguments, after --
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Worker {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let Self { label, jobs, ttl, drain, route, aim, command } = self;
        let pool = Pool::open(cx, Settings { command, label, jobs, ttl, drain, echo: cx.echo() }).await?;
        let cascade = match route {
            true => Some(with_feature!("router", Cascade::open(cx, aim.call()?).await)?),
            false => None,
        };
        pool.run(cascade.as_ref(), &|result| cx.output.show(result, describe)).await
    }
}
