//! `report`.

use clap::Args;
use harness_proto::{Result, Span};

use crate::cli::{Context, examples};
use crate::ops::ago;
use crate::ops::landing::report::{self, NightReport};
use crate::output::{Report, bad, dim, good, list, plain, strong, warning};
use crate::text::{brief, count};

/// So that it fits a screen. `--json` has them all.
const ROWS: usize = 15;

/// Show what has landed, the state of the target branch, and what needs you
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
            None if branch.commit.is_none() => dim("has no commit yet"),
            None => dim("has not been checked"),
        };
        screen = screen.then([
            strong(&branch.name),
            health,
            list(branch.commit.iter().map(|commit| format!("at {commit:.12}"))),
        ]);
    }
    screen = screen.then([plain(tally(report))]);

    screen = screen.section(format_args!("{} landed in the last {}", count(report.landed.len(), "item"), brief(since)));
    if !report.landed.is_empty() {
        let rows = report.landed.iter().take(ROWS).map(|landed| {
            [
                strong(&landed.item),
                plain(format_args!("{:.12}", landed.commit)),
                plain(landed.files.len()),
                list(&landed.checks),
                plain(format_args!("{:.60}", landed.title)),
            ]
        });
        screen = screen.table(["ITEM", "COMMIT", "FILES", "PASSED", "TITLE"], rows).and(rest(report.landed.len()));
    }

    screen = screen.section(if report.needs_you.is_empty() { "Nothing needs you" } else { "Needs you" });
    for need in report.needs_you.iter().take(ROWS) {
        let message = need.message.lines().next().unwrap_or_default();
        screen = screen.then([warning(need.kind), list(&need.item), plain(message)]).quote(&need.hint);
    }
    screen.and(rest(report.needs_you.len()))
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
    page += &format!("{}.\n\n## Landed\n\n", tally(report));
    for landed in &report.landed {
        page += &format!("- {} {:.12} {}\n", code(landed.item.as_str()), landed.commit, code(landed.title.as_str()));
    }
    page += "\n## Needs you\n\n";
    for need in &report.needs_you {
        let item: String = need.item.iter().map(|item| format!(" {}", code(item.as_str()))).collect();
        page += &format!("- **{}**{item}: {}\n  {}\n", need.kind, code(&need.message), code(&need.hint));
    }
    page
}
