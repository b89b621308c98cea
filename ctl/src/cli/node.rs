use std::time::Duration;

use harness_config::NodeFlags;
use harness_proto::api::{GetStatus, SpaceStatus, Status, Stop};
use harness_proto::board::command::Noted;
use harness_proto::{Code, Result, Span};
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use crate::client::launch;
use crate::ops::session::Session;
use crate::output::{Cell, Report, bad, count, dim, good, list, plain, strong, warning};

const POLL: Duration = Duration::from_millis(20);
/// A large store takes a while to open, and that is no decision for `--timeout` to bound.
const START_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn up(session: &Session, flags: NodeFlags) -> Result<()> {
    // A short wait for a quorum, since the other nodes may be started only after this returns.
    let client = session.client.within(session.client.timeout.min(Span::seconds(1)));
    let (patience, mut started) = (Instant::now() + session.client.timeout.duration(), false);
    let status = loop {
        let refusal = match client.read(&GetStatus {}).await {
            Err(error) if error.code == Code::NoDaemon => error,
            answer => break answer?,
        };
        if launch::is_locked(&client.home) {
            // Another daemon is on its way up or down.
            if Instant::now() >= patience && !started {
                return Err(refusal);
            }
            sleep(POLL).await;
        } else if started {
            return Err(client.silent(None));
        } else {
            let start = launch::harnessd::<Noted>(&client.home, [vec!["--detach".into()], flags.to_args()].concat());
            match timeout(START_TIMEOUT, start).await.map_err(|_| client.silent(None))? {
                Ok(_) => started = true,
                Err(error) if error.code == Code::AlreadyRunning => {}
                Err(error) => return Err(error),
            }
        }
    };
    if !started && !flags.to_args().is_empty() && !session.output.json {
        session.output.warn("harnessd was already running, so the flags were not applied; `harnessctl down` stops it");
    }
    session.output.show(&status, |status| {
        Report::line([good(if started { "harnessd is up" } else { "harnessd is already up" })]).and(describe(status))
    })
}

pub async fn down(session: &Session) -> Result<()> {
    #[derive(Serialize)]
    struct Down {
        stopped: bool,
    }

    let (client, deadline) = (&session.client, Instant::now() + session.client.timeout.duration());
    let mut stopped = false;
    while launch::is_locked(&client.home) {
        if Instant::now() >= deadline {
            return Err(Code::OutcomeUnknown
                .error("harnessd has not stopped yet", format!("See {}.", client.home.log_file().display())));
        }
        // It may be starting, and not listening yet.
        match client.read(&Stop {}).await {
            Err(error) if error.code != Code::NoDaemon => return Err(error),
            Ok(_) => stopped = true,
            Err(_) => {}
        }
        sleep(POLL).await;
    }
    session.output.show(&Down { stopped }, |_| {
        Report::line([plain(if stopped { "harnessd has stopped" } else { "harnessd was not running" })])
    })
}

pub async fn status(session: &Session) -> Result<()> {
    session.output.show(&session.client.read(&GetStatus {}).await?, describe)
}

fn describe(Status { node, agent, space, pending, problem }: &Status) -> Report {
    let report = Report::line([strong("node"), plain(&node.name), dim(node.id.short())]).fields([
        ("listen", plain(node.listen)),
        ("advertise", list(node.advertise.iter().filter(|address| address.as_str() != node.listen.to_string()))),
        ("api", list(node.api_listen)),
        ("metrics", list(node.metrics_listen)),
        ("roaming", list(node.roaming.then_some("yes, so it doesn't vote"))),
        ("agent", plain(agent)),
    ]);
    let report = pending.iter().map(super::spaces::describe_join).fold(report, Report::and);
    if space.is_none() && pending.is_some() {
        return report;
    }
    if let Some(problem) = problem {
        return report.then([warning("warning:"), plain(format_args!("{problem}. {}", problem.hint))]);
    }
    let Some(space) = space else {
        return report.then([dim(
            "In no space yet. `harnessctl invite` or `work add` starts one; `harnessctl join TICKET` joins one.",
        )]);
    };
    let problems = space.problem.iter().chain(&space.mismatches);
    let problems = problems.map(|problem| ("problem", bad(format_args!("{problem}. {}", problem.hint))));
    report.then([strong("space"), plain(&space.name), dim(&space.id.to_string()[..8])]).fields(
        [
            ("members", plain(space.members)),
            ("voters", list(&space.voters)),
            ("leader", list(&space.leader)),
            ("quorum", quorum(space)),
            (
                "forked",
                bad(space
                    .forks
                    .iter()
                    .map(|fork| format!("{} has rewritten its receipts. ", fork.node))
                    .collect::<String>()),
            ),
        ]
        .into_iter()
        .chain(problems),
    )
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
