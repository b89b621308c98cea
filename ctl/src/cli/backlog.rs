//! `work import` and `work sync`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use harness_proto::{Code, Error, Label, Result, Span};

use crate::cli::{Context, examples};
use crate::ops::backlog::sync::{GitHubSync, Round};
use crate::ops::backlog::{self, Entry, Remark, Summary};
use crate::output::{Report, dim, good, list, plain, strong};
use crate::process::Signals;
use crate::text::count;

/// How many rows of each list a real import shows to a person.
const ROWS_SHOWN: usize = 20;

/// Add a backlog: from beads, `gh issue list --json`, Task Master, Backlog.md, a Markdown task list, or our own export
#[derive(Args)]
#[command(after_help = examples!("harnessctl work import plan.md --dry-run", "bd export | harnessctl work import -"))]
pub struct Import {
    /// The file or the folder, or - for standard input
    file: PathBuf,
    /// Let any repository's agents claim them, not just this one's
    #[arg(long)]
    any_repo: bool,
    /// Show what would be added, skipped and left out, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Tracker {
    /// The issues that have a label, through the `gh` program and its sign-in
    #[command(after_help = examples!("harnessctl work sync github --label agent", "harnessctl work sync github --label agent --every 5m"))]
    Github {
        /// Take the issues that have this label, and their sub-issues
        #[arg(long, value_name = "L")]
        label: Label,
        /// Go on until stopped, with this long between rounds
        #[arg(long, value_name = "DUR")]
        every: Option<Span>,
        /// [default: the one that `gh` uses in this folder]
        #[arg(long, value_name = "[HOST/]OWNER/NAME")]
        repo: Option<String>,
    },
}

impl Import {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        cx.output.show(&backlog::import(cx, &self.file, self.any_repo, self.dry_run).await?, describe_import)
    }
}

fn describe_import(summary: &Summary) -> Report {
    let verb = if summary.preview.is_some() { "would import" } else { "imported" };
    let skipped = (summary.skipped > 0).then(|| format!("({} already on the board)", summary.skipped));
    let source = format!("{} from {}", count(summary.added, "item"), summary.format);
    let mut report = Report::line([good(verb), plain(source), list(skipped)]);
    for (heading, entries) in summary.preview.iter().flat_map(|all| [("To add", &all.add), ("To skip", &all.skip)]) {
        let row = |entry: &Entry| {
            let state = entry.state.map_or(plain("open"), plain);
            [strong(&entry.id), state, list(&entry.parent), list(&entry.after), plain(&entry.title)]
        };
        if !entries.is_empty() {
            report =
                report.section(heading).table(["ID", "STATE", "PARENT", "AFTER", "TITLE"], entries.iter().map(row));
        }
    }
    let most = if summary.preview.is_some() { usize::MAX } else { ROWS_SHOWN };
    let mut unlisted = summary.unlisted;
    for (heading, remarks) in [("Parked until you reopen them", &summary.held_back), ("Left out", &summary.left_out)] {
        let row = |report: Report, remark: &Remark| report.then([strong(&remark.item), plain(&remark.message)]);
        if !remarks.is_empty() {
            report = remarks.iter().take(most).fold(report.section(heading), row);
        }
        unlisted += remarks.len().saturating_sub(most);
    }
    let more = (unlisted > 0).then(|| Report::line([dim(format_args!("{} not shown.", count(unlisted, "more row")))]));
    report.and(more.unwrap_or_default())
}

impl Tracker {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let Self::Github { label, every, repo } = self;
        let mut sync = GitHubSync::new(cx, label, repo);
        let Some(every) = every else {
            let mut round = sync.round().await?;
            let done = |error: Error| error.context("the other issues are in step, but");
            return round
                .failure
                .take()
                .map_or_else(|| cx.output.show(&round, describe_round), |error| Err(done(error)));
        };
        if every == Span(0) {
            return Err(Error::invalid("--every can't be 0", "Give a duration such as 5m."));
        }
        let signals = Signals::catch(false)?;
        tokio::select! {
            ended = repeat(cx, sync, every) => ended,
            () = signals.stop_requested() => Ok(()),
        }
    }
}

/// A first round that fails shows a mistake in the setup. After that, nobody is watching, and outages end.
async fn repeat(cx: &Context, mut sync: GitHubSync<'_>, every: Span) -> Result<()> {
    let mut is_first = true;
    let mut failures = 0;
    loop {
        match sync.round().await {
            Ok(mut round) => {
                failures = 0;
                round.failure.take().into_iter().for_each(|error| cx.warn(error));
                if is_first || round != Round::default() {
                    cx.output.stream(&round, describe_round)?;
                }
            }
            Err(error) if is_first && error.code != Code::Overloaded => return Err(error),
            Err(error) => {
                failures += 1;
                cx.warn(format_args!("{error}; trying again later"));
            }
        }
        is_first = false;
        let back_off = Span::seconds(if failures == 0 { 0 } else { 1 << failures.min(8) });
        tokio::time::sleep(every.max(back_off).duration().max(sync.pause())).await;
    }
}

fn describe_round(round: &Round) -> Report {
    let Round { added, updated, closed, reopened, .. } = round;
    let written =
        format!("{}, {} closed", count(round.comments_written, "comment"), count(round.issues_closed, "issue"));
    Report::line([
        good("synced"),
        plain(format_args!("{added} added, {updated} updated, {closed} closed, {reopened} reopened")),
    ])
    .fields([("on GitHub", plain(written)), ("for you to approve", list(&round.needs_approval))])
}
