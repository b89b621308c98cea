//! Text about items and runs that several commands and MCP tools show.

use harness_proto::Dollars;
use harness_proto::board::work::{ItemDetail, ItemState};
use harness_proto::ledger::evidence::Logs;

use super::{Cell, Report, bad, dim, good, list, plain, relative, warning};
use crate::text::count;

/// An item's body, notes and earlier attempts, which its next holder should read.
pub fn briefing(detail: &ItemDetail) -> Report {
    let mut report = detail.body.iter().fold(Report::default(), |report, body| report.then([]).quote(body.as_str()));
    for note in &detail.notes {
        report = report.section(format_args!("Note by {}, {}", note.by, relative(note.at))).quote(note.text.as_str());
    }
    for attempt in &detail.history {
        report = report.section(format_args!(
            "Attempt by {}: {}{} {}",
            attempt.holder,
            attempt.outcome,
            if attempt.excused { ", and not counted," } else { "" },
            relative(attempt.ended_at)
        ));
        report = report.fields([
            ("branch", list(&attempt.branch)),
            ("commit", list(&attempt.commit)),
            ("files", list(attempt.files.iter().filter(|file| !attempt.also_changed.contains(file)))),
            ("also changed", list(&attempt.also_changed)),
            ("model", list(&attempt.summary.model)),
            (
                "cost",
                list(
                    attempt
                        .summary
                        .cost_usd
                        .map(|cost| cost.to_string())
                        .or(attempt.summary.tokens.map(|_| "unknown".into())),
                ),
            ),
            ("receipt", list(attempt.receipt)),
            ("note", list(attempt.note.iter().filter_map(|note| note.as_str().lines().next()))),
        ]);
        report = attempt
            .note
            .iter()
            .filter_map(|note| note.as_str().split_once('\n'))
            .fold(report, |report, (_, rest)| report.quote(rest));
        report = attempt.summary.output.iter().fold(report, |report, output| report.quote(output.as_str()));
    }
    report
}

pub fn item_state(state: ItemState) -> Cell {
    match state {
        ItemState::Ready => good(state),
        ItemState::Claimed | ItemState::Landing | ItemState::Review | ItemState::Asking => warning(state),
        ItemState::Parked => bad(state),
        ItemState::Blocked | ItemState::Waiting => plain(state),
        ItemState::Done | ItemState::Cancelled => dim(state),
    }
}

/// A sum of costs, which says so if it leaves some out.
pub fn cost(known: Option<Dollars>, unpriced_runs: usize) -> Cell {
    match (known, unpriced_runs) {
        (None, 0) => plain(""),
        (None, _) => plain("cost unknown"),
        (Some(sum), 0) => plain(sum),
        (Some(sum), runs) => plain(format_args!("{sum}, and {} of unknown cost", count(runs, "run"))),
    }
}

pub fn logs(logs: &Logs) -> Report {
    Report::verbatim(&logs.stdout).and(Report::verbatim(&logs.stderr))
}
