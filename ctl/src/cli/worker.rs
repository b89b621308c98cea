//! `worker`: a host or a command for each ready item.

use std::convert::Infallible;
use std::time::Duration;

use clap::Args;
use harness_proto::board::worker::WorkerState;
use harness_proto::{Error, Result};

use super::route::GoalFlags;
use super::run::describe;
use crate::cli::{Context, examples};
use crate::ops::degraded::with_feature;
use crate::ops::{now, when};
use crate::output::{Footer, Report, cost, dim, list, plain, strong, warning};
use crate::process::capture::Echo;
use crate::process::outlet;
use crate::text::{brief, count};
use crate::worker::execute::Plan;
use crate::worker::pool::{Pool, Summary};
use crate::worker::settings::Settings;

/// Each job takes several descriptors, and macOS starts a process with room for 256.
const OPEN_FILES: u64 = 4096;
const REDRAW_EVERY: Duration = Duration::from_millis(250);

/// Run an agent host or a command for each ready item, and land its work, until stopped
///
/// In a repository each job gets a worktree of its own at the target branch's tip, and its brief on standard
/// input. Exit 0 hands its work in, and the item is done when that has passed the checks and landed. Exit 75
/// means "not now". One interrupt lets running attempts finish, and a second stops them and saves their work.
#[derive(Args)]
#[command(after_help = examples!("harnessctl worker --host claude --jobs 4 --until 07:00", "harnessctl worker --host codex --model gpt-5.5 --budget-usd 20", "harnessctl worker --label docs --drain -- ./write-docs.sh", "harnessctl worker --land-only", "harnessctl worker --route --host claude"))]
#[command(mut_arg("bar", |bar| bar.requires("route")), mut_arg("cost_weight", |weight| weight.requires("route")))]
#[command(mut_arg("method", |method| method.requires("route")))]
pub struct Worker {
    #[command(flatten)]
    settings: Settings,
    /// Use the router's model, move up after each failure, and record the outcomes. The next three flags tune it
    #[arg(long, conflicts_with = "model")]
    route: bool,
    #[command(flatten)]
    goal: GoalFlags,
    /// After --, the program and its arguments, or with --host more flags for the host
    #[arg(required_unless_present_any = ["land_only", "host"], conflicts_with = "land_only", trailing_var_arg = true)]
    command: Vec<String>,
}

impl Worker {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        if let Err(cause) = rlimit::increase_nofile_limit(OPEN_FILES) {
            cx.warn(format_args!("can't raise the limit on open files: {cause}"));
        }
        outlet::open().map_err(Error::internal)?;
        let footer = if cx.output.json { None } else { Footer::open() };
        let echo = if footer.is_some() { Echo::Nowhere } else { cx.echo() };
        let target = self.settings.target(cx)?;
        let pool = Pool::open(cx, self.settings, target.as_ref(), Plan::new(cx, self.command, None)?, echo).await?;
        if !pool.limits().is_empty() {
            cx.output.aside(&Report::line([dim("limits:"), list(pool.limits())]));
        }
        let show = |result| cx.output.show(&result, describe);
        let work = async {
            if !self.route {
                return pool.run(&async |task| show(task.run().await?)).await;
            }
            with_feature!("router", {
                let cascade = crate::worker::cascade::Cascade::open(cx, self.goal.call()?).await?;
                pool.run(&async |task| show(cascade.attempt(task).await?)).await
            })
        };
        let result = tokio::select! {
            result = work => result,
            never = keep_drawing(footer, &pool) => match never {},
        };
        // With --json, each line of standard output is a run's.
        let summary = pool.summary();
        match summary.status.reason {
            None => {}
            Some(_) if cx.output.json => cx.output.aside(&summarize(&summary)),
            Some(_) => cx.output.show(&summary, summarize)?,
        }
        result
    }
}

async fn keep_drawing(footer: Option<Footer>, pool: &Pool<'_>) -> Infallible {
    let Some(footer) = footer else { return std::future::pending().await };
    loop {
        footer.draw(&live_view(pool));
        tokio::time::sleep(REDRAW_EVERY).await;
    }
}

fn live_view(pool: &Pool) -> Report {
    let summary = pool.summary();
    let status = &summary.status;
    let state = match (status.state, &status.message, status.resumes_at) {
        (WorkerState::Running, ..) if pool.is_paused() => warning("paused, until `harnessctl resume`"),
        (state, Some(why), Some(time)) => warning(format_args!("{state} until {}: {why}", when::local(time))),
        (state, Some(why), None) => warning(format_args!("{state}: {why}")),
        (_, None, _) => plain(""),
    };
    let heading = Report::line([strong(tally(&summary)), cost(status.cost_usd, summary.unpriced_runs as usize), state]);
    pool.jobs().iter().zip(1..).fold(heading, |view, (job, slot)| {
        let number = dim(format_args!("{slot:>3}"));
        let Some(job) = job else { return view.then([number, dim("idle")]) };
        let line = if job.ending.borrow().is_some() { "saving and checking".into() } else { job.last_line() };
        view.then([number, strong(&job.item), plain(brief(now().since(job.started))), list(job.cost()), dim(line)])
    })
}

fn summarize(summary: &Summary) -> Report {
    let status = &summary.status;
    Report::line([strong("stopped:"), list(&status.message)])
        .then([plain(tally(summary)), cost(status.cost_usd, summary.unpriced_runs as usize)])
        .then([dim("`harnessctl report` shows what has landed, and what needs you.")])
}

fn tally(Summary { status, tally, .. }: &Summary) -> String {
    let counts = [
        (tally.succeeded, "succeeded"),
        (tally.failed, "failed"),
        (tally.asked, "asked"),
        (tally.given_back, "not counted"),
    ];
    let counts = counts.iter().filter(|(number, _)| *number > 0).map(|(number, what)| format!(", {number} {what}"));
    let runs = status.runs + tally.turned_away;
    format!("{}{}.", count(runs, "run"), counts.collect::<String>())
}
