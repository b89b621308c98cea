//! `up`, `down` and `status`.

use clap::Subcommand;
use harness_config::NodeFlags;
use harness_proto::api::{GetStatus, SpaceStatus, Status};
use harness_proto::{Error, Result};
use serde_json::json;

use crate::cli::{Context, examples};
use crate::ops::node::{self, Running};
use crate::output::{Cell, Report, bad, dim, good, list, plain, strong, warning};
use crate::text::count;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Commands {
    /// Start this machine's node in the background, and wait until it is ready
    #[command(after_help = examples!("harnessctl up", "harnessctl up --name laptop --roaming"))]
    Up(NodeFlags),
    /// Stop the node
    #[command(after_help = examples!("harnessctl down"))]
    Down,
    /// Show the node and the health of its space
    #[command(after_help = examples!("harnessctl status", "harnessctl status --json | jq .space.quorum"))]
    Status,
}

impl Commands {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        match self {
            Self::Up(flags) => {
                let Running { status, started } = node::start(&cx.client, &flags).await?;
                if !started && !flags.to_args().is_empty() && !cx.output.json {
                    cx.warn("harnessd was already running, so the flags were not applied; `harnessctl down` stops it");
                }
                cx.output.show(&status, |status| {
                    Report::line([good(if started { "harnessd is up" } else { "harnessd is already up" })])
                        .and(describe(status))
                })
            }
            Self::Down => {
                let stopped = node::stop(&cx.client).await?;
                let text = if stopped { "harnessd has stopped" } else { "harnessd was not running" };
                cx.output.show(&json!({"stopped": stopped}), |_| Report::line([plain(text)]))
            }
            Self::Status => cx.output.show(&cx.client.read(&GetStatus {}).await?, describe),
        }
    }
}

fn describe(Status { node, agent, space, pending, problem }: &Status) -> Report {
    let report = Report::line([strong("node"), plain(&node.name), dim(node.id.prefix())]).fields([
        ("listen", plain(node.listen)),
        ("advertise", list(node.advertise.iter().filter(|address| address.as_str() != node.listen.to_string()))),
        ("api", list(node.api_listen)),
        ("api pin", list(&node.api_pin)),
        ("metrics", list(node.metrics_listen)),
        ("roaming", list(node.roaming.then_some("yes, so it doesn't vote"))),
        ("agent", plain(agent)),
    ]);
    let failure = |problem: &Error| ("problem", bad(format_args!("{problem}. {}", problem.hint)));
    let report = report.fields(node.problems.iter().map(failure));
    let report = pending.iter().map(super::spaces::describe_join).fold(report, Report::and);
    if space.is_none() && pending.is_some() {
        return report;
    }
    if let Some(problem) = problem {
        return report.then([warning("warning:"), plain(format_args!("{problem}. {}", problem.hint))]);
    }
    let Some(space) = space else {
        return report.then([dim(
            "In no space yet, which is a group of nodes with one board. `harnessctl invite` or `work add` starts one; `harnessctl join TICKET` joins one.",
        )]);
    };
    let problems = space.problem.iter().chain(&space.mismatches);
    let problems = problems.map(failure);
    let forks: String = space.forks.iter().map(|fork| format!("{} has rewritten its receipts. ", fork.node)).collect();
    let fields = [
        ("members", plain(space.members)),
        ("voters", list(&space.voters)),
        ("unavailable", list(&space.unavailable)),
        ("leader", list(&space.leader)),
        ("quorum", quorum(space)),
        ("forked", bad(forks)),
    ];
    let heading = [strong("space"), plain(&space.name), dim(&space.id.to_string()[..8])];
    report.then(heading).fields(fields.into_iter().chain(problems))
}

fn quorum(space: &SpaceStatus) -> Cell {
    match (space.quorum, space.tolerates) {
        (false, _) if space.problem.is_some() => bad("no"),
        (false, _) => bad("no: claims are refused until a majority of the voters is back"),
        (true, 0) if space.voters.len() == 1 => warning("yes, but no failure is tolerated; three peers tolerate one"),
        (true, 0) => warning("yes, but no further failure is tolerated"),
        (true, spare) => good(format_args!("yes, and it tolerates {}", count(spare, "failure"))),
    }
}
