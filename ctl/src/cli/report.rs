//! `report`.

use clap::Args;
use harness_proto::api::ItemCost;
use harness_proto::board::worker::Worker;
use harness_proto::{Result, Span};

use crate::cli::{Context, examples};
use crate::ops::landing::report::{self, Need, NeedKind, NightReport};
use crate::ops::{ago, when};
use crate::output::{Report, bad, cost, dim, good, list, plain, relative, strong, warning};
use crate::text::{brief, count};

/// So that it fits a screen. `--json` has them all.
const ROWS: usize = 15;
const QUESTION_CHARS: usize = 600;

/// Show what has landed, what it cost, the state of the target branch and the workers, and what needs you
#[derive(Args)]
#[command(after_help = examples!("harnessctl report", "harnessctl report --since 3d --markdown"))]
pub struct ShowReport {
    /// How far back to list what has landed
    #[arg(long, default_value = "24h", value_name = "DUR")]
    since: Span,
    /// Print Markdown, to paste into a message
    #[arg(long)]
    markdown: bool,
}

impl ShowReport {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let report = report::build(cx, ago(self.since)).await?;
        cx.output.warn_if_stale(report.stale);
        cx.output.show(&report, |report| {
            if self.markdown { Report::verbatim(&markdown(report)) } else { describe(report, self.since) }
        })
    }
}

fn describe(report: &NightReport, since: Span) -> Report {
    let mut screen = Report::default();
    if let Some(branch) = &report.branch {
        let health = match branch.green {
            Some(true) => good("is green"),
            Some(false) => bad("is red"),
            None if branch.commit.is_none() => dim("has no commit yet, or can't be fetched"),
            None => dim("has not been checked"),
        };
        screen = screen.then([
            strong(&branch.name),
            health,
            list(branch.commit.iter().map(|commit| format!("at {commit:.12}"))),
        ]);
    }
    screen = screen.then([plain(tally(report))]);
    if let Some(pause) = &report.paused {
        let since = format!("by {} {}", pause.by, relative(pause.at));
        screen =
            screen.then([warning("paused"), plain(since), list(&pause.note), dim("(`harnessctl resume` ends that)")]);
    }

    screen = screen.section(format_args!("{} landed in the last {}", count(report.landed.len(), "item"), brief(since)));
    if report.cost_usd.is_some() || report.unpriced_runs > 0 {
        screen = screen.then([dim("all runs:"), cost(report.cost_usd, report.unpriced_runs)]);
    }
    if !report.landed.is_empty() {
        let rows = report.landed.iter().take(ROWS).map(|landed| {
            [
                strong(&landed.item),
                plain(format_args!("{:.12}", landed.commit)),
                plain(landed.files.len()),
                list(&landed.checks),
                list(landed.cost_usd),
                plain(format_args!("{:.60}", landed.title)),
            ]
        });
        screen =
            screen.table(["ITEM", "COMMIT", "FILES", "PASSED", "COST", "TITLE"], rows).and(rest(report.landed.len()));
    }

    let unlanded: Vec<_> =
        unlanded_costs(report).take(5).map(|cost| format!("{} {}", cost.item, cost.cost_usd)).collect();
    if !unlanded.is_empty() {
        screen = screen.then([dim("dearest that have not landed:"), list(unlanded)]);
    }
    if !report.workers.is_empty() {
        let rows = report.workers.iter().take(ROWS).map(|worker| {
            let status = &worker.status;
            let name = strong(format_args!("{}@{}", worker.agent, worker.node));
            [
                name,
                list(&status.host),
                plain(status.state),
                plain(status.runs),
                list(status.cost_usd),
                plain(format_args!("{:.100}", why(worker))),
            ]
        });
        screen = screen
            .section("Workers")
            .table(["NAME", "HOST", "STATE", "RUNS", "COST", "WHY"], rows)
            .and(rest(report.workers.len()));
    }

    screen = screen.section(if report.needs_you.is_empty() { "Nothing needs you" } else { "Needs you" });
    for need in report.needs_you.iter().take(ROWS) {
        screen = screen.then([warning(need.kind), list(&need.item), plain(gist(need))]).quote(&need.hint);
    }
    screen.and(rest(report.needs_you.len()))
}

/// A question must be read whole. Other messages go on with a program's output.
fn gist(need: &Need) -> String {
    if !matches!(need.kind, NeedKind::Question) {
        return need.message.lines().next().unwrap_or_default().into();
    }
    let question = need.message.split_whitespace().collect::<Vec<_>>().join(" ");
    let rest = if question.chars().count() > QUESTION_CHARS { "... (`harnessctl work show` has the rest)" } else { "" };
    format!("{question:.QUESTION_CHARS$}{rest}")
}

fn unlanded_costs(report: &NightReport) -> impl Iterator<Item = &ItemCost> {
    report.costs.iter().filter(|cost| report.landed.iter().all(|landed| landed.item != cost.item))
}

fn why(Worker { status, .. }: &Worker) -> String {
    let until: String = status.resumes_at.iter().map(|time| format!("until {}: ", when::local(*time))).collect();
    until + status.message.as_ref().map_or("", |message| message.as_str())
}

fn rest(rows: usize) -> Report {
    let more = rows.checked_sub(ROWS).filter(|more| *more > 0);
    more.map(|more| Report::line([dim(format_args!("and {more} more, which --json and --markdown list"))]))
        .unwrap_or_default()
}

fn tally(report: &NightReport) -> String {
    format!("{} running, {} landing, {} ready", report.running, report.landing, report.ready)
}

fn markdown(report: &NightReport) -> String {
    let code = |text: &str| format!("`{}`", text.lines().next().unwrap_or_default().replace('`', "'"));
    let mut page = String::new();
    if let Some(branch) = &report.branch {
        let health = branch.green.map_or("has not been checked", |green| if green { "is green" } else { "is red" });
        page += &format!("{} {health}. ", code(&branch.name));
    }
    page += &format!("{}{}.\n\n", tally(report), if report.paused.is_some() { ", and paused" } else { "" });
    let total = Report::line([cost(report.cost_usd, report.unpriced_runs)]).unstyled();
    page.extend((!total.is_empty()).then(|| format!("All runs: {total}.\n\n")));
    page += "## Landed\n\n";
    for landed in &report.landed {
        let cost: String = landed.cost_usd.iter().map(|cost| format!(" ({cost})")).collect();
        page +=
            &format!("- {} {:.12} {}{cost}\n", code(landed.item.as_str()), landed.commit, code(landed.title.as_str()));
    }
    page.extend((!report.workers.is_empty()).then_some("\n## Workers\n\n"));
    for worker in &report.workers {
        let why =
            Some(why(worker)).filter(|why| !why.is_empty()).map(|why| format!(": {}", code(&why))).unwrap_or_default();
        let name = code(&format!("{}@{}", worker.agent, worker.node));
        page += &format!("- {name} is {} after {}{why}\n", worker.status.state, count(worker.status.runs, "run"));
    }
    page += "\n## Needs you\n\n";
    for need in &report.needs_you {
        let item: String = need.item.iter().map(|item| format!(" {}", code(item.as_str()))).collect();
        page += &format!("- **{}**{item}: {}\n  {}\n", need.kind, code(&gist(need)), code(&need.hint));
    }
    page
}
