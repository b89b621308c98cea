//! Receipts, for people.

use harness_proto::api::{ReceiptSummary, Receipts, ShownReceipt, Verified};
use harness_proto::ledger::evidence::{Decision, Run, Source};
use harness_proto::ledger::receipt::{Change, Receipt};

use crate::cli::gate::findings;
use crate::output::{self, Cell, Report, bad, good, more, plain, relative, short, strong, table_or};
use crate::text::count;

type Field = (&'static str, Cell);

pub fn list(all: &Receipts) -> Report {
    let row = |receipt: &ReceiptSummary| {
        let from = receipt
            .holder
            .iter()
            .filter(|holder| Some(*holder) != receipt.agent.as_ref())
            .map(|holder| format!("({holder})"));
        let command = receipt
            .profile
            .as_ref()
            .map(ToString::to_string)
            .or_else(|| Some(format!("{:.48}", receipt.command.as_ref()?)))
            .or_else(|| receipt.summary.clone());
        [
            strong(short(receipt.id)),
            plain(&receipt.kind),
            plain(relative(receipt.at)),
            receipt.agent.as_ref().map_or_else(|| plain(&receipt.node), plain),
            output::list(&receipt.item),
            output::list(receipt.fence),
            output::list(receipt.tree.iter().map(|tree| format!("{tree:.8}"))),
            exit(receipt.exit_code),
            output::list(command.into_iter().chain(receipt.paths.iter().map(ToString::to_string)).chain(from)),
        ]
    };
    let headings = ["ID", "KIND", "WHEN", "BY", "ITEM", "FENCE", "TREE", "EXIT", "WHAT"];
    table_or("No receipts match.", headings, all.receipts.iter().map(row)).and(more(all.next.as_deref()))
}

pub fn receipt(shown: &ShownReceipt, receipt: &Receipt) -> Report {
    let anchor = match shown.position.filter(|_| shown.checkpoint.is_some()) {
        Some(position) if position.log.writer().is_none() => format!("entry {} of the board's log", position.index),
        Some(position) => {
            format!("entry {} of the log of {}, under its signed checkpoint", position.index, receipt.node)
        }
        None => "signed, and not yet under a checkpoint here".into(),
    };
    let common = [
        ("by", receipt.agent.as_ref().map_or_else(|| plain(&receipt.node), plain)),
        ("when", plain(format_args!("{} ({})", receipt.at, relative(receipt.at)))),
        ("item", output::list(&receipt.item)),
        ("fence", output::list(receipt.fence)),
    ];
    let own = receipt
        .run
        .iter()
        .flat_map(run)
        .chain(receipt.product.iter().flat_map(crate::cli::ruflo::decision))
        .chain(receipt.change.iter().flat_map(change))
        .chain(receipt.gate.iter().flat_map(gate))
        .chain(receipt.report.iter().map(|report| ("summary", plain(&report.summary))));
    let ledger = [("ledger", plain(anchor)), ("witnesses", output::list(&shown.witnesses))];
    let report =
        Report::line([strong(&receipt.kind), plain(shown.id)]).fields(common.into_iter().chain(own).chain(ledger));
    report.and(receipt.gate.as_ref().map(|gate| findings(&gate.checks)).unwrap_or_default())
}

pub fn ledger(verified: &Verified) -> Report {
    let unanchored = (verified.unanchored > 0).then(|| format!("({} awaiting a checkpoint)", verified.unanchored));
    let summary = Report::line([
        good("verified"),
        plain(format_args!("{} in {}", count(verified.receipts, "receipt"), count(verified.logs.len(), "log"))),
        output::list(unanchored),
    ]);
    summary.fields(verified.logs.iter().map(|log| {
        let witnesses = if log.witnesses.is_empty() { "nobody else yet".into() } else { log.witnesses.join(", ") };
        let facts = format!("{}, root {}, signed by {witnesses}", count(log.size, "receipt"), short(log.root));
        (log.node.as_deref().unwrap_or("the board"), plain(facts))
    }))
}

fn run(run: &Run) -> Vec<Field> {
    let state = |source: &Source| {
        format!("tree {}, {}", source.tree, if source.clean { "as committed" } else { "with uncommitted changes" })
    };
    let source = run.source.as_ref();
    let stopped = [run.lease_lost.then_some("because its lease was lost"), run.interrupted.then_some("by a signal")];
    let mut fields = vec![
        ("profile", output::list(&run.profile)),
        ("command", plain(shell_words::join(&run.command))),
        ("in", output::list(run.directory.iter().filter(|directory| *directory != "."))),
        ("exit", exit(Some(run.exit_code))),
        ("stopped", output::list(stopped.into_iter().flatten())),
        ("took", plain(run.finished_at.since(run.started_at))),
        ("output", plain(count(run.output.stdout.bytes + run.output.stderr.bytes, "byte"))),
        ("commit", output::list(source.and_then(|source| source.commit.as_ref()))),
        ("source", output::list(source.map(state))),
        ("afterwards", output::list(run.source_after.as_ref().filter(|after| Some(*after) != source).map(state))),
    ];
    fields.extend(crate::cli::source::declared(&run.build));
    fields
}

fn change(change: &Change) -> [Field; 6] {
    [
        ("event", plain(change.event)),
        ("holder", output::list(&change.holder)),
        ("paths", output::list(&change.paths)),
        ("resources", output::list(&change.resources)),
        ("reason", output::list(&change.reason)),
        ("evidence", output::list(change.evidence.iter().copied().map(short))),
    ]
}

fn gate(gate: &Decision) -> [Field; 4] {
    [
        ("decision", strong(gate.decision)),
        ("commit", output::list(&gate.commit)),
        ("tree", plain(&gate.files.tree)),
        ("grant", output::list(gate.grant)),
    ]
}

fn exit(code: Option<u8>) -> Cell {
    match code {
        Some(0) => good(0),
        Some(code) => bad(code),
        None => plain(""),
    }
}
