//! Receipts, for people.

use harness_proto::api::{ReceiptSummary, Receipts, ShownReceipt, Verified};
use harness_proto::ledger::evidence::{Decision, Run, Source};
use harness_proto::ledger::receipt::{Change, Receipt};
use harness_proto::policy::Denial;
use serde_json::{Map, Value, json};

use crate::cli::gate::findings;
use crate::output::{self, Cell, Report, bad, good, more, plain, relative, short, strong, table_or, warning};
use crate::text::count;

const MAX_VALUE_CHARS: usize = 400;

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
        (
            receipt.change.as_ref().map_or("by", |change| change.event.preposition()),
            receipt.agent.as_ref().map_or_else(|| plain(&receipt.node), plain),
        ),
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
        .chain(receipt.denial.iter().flat_map(denial))
        .chain(receipt.report.iter().map(|report| ("summary", plain(&report.summary))));
    let ledger = [("ledger", plain(anchor)), ("witnesses", output::list(&shown.witnesses))];
    let further = further_fields(shown, receipt);
    let mut fields: Vec<(&str, Cell)> = common.into_iter().chain(own).collect();
    fields.extend(further.iter().map(|(name, value)| (name.as_str(), any_value(value))));
    fields.extend(ledger);
    let report = Report::line([strong(&receipt.kind), plain(shown.id)]).fields(fields);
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
        ("check", output::list(&run.profile)),
        ("command", plain(shell_words::join(&run.command))),
        ("in", output::list(run.directory.iter().filter(|directory| *directory != "."))),
        ("exit", exit(Some(run.exit_code))),
        ("stopped", output::list(stopped.into_iter().flatten())),
        ("took", plain(run.finished_at.since(run.started_at))),
        ("output", plain(count(run.output.stdout.bytes + run.output.stderr.bytes, "byte"))),
        ("repository", output::list(source.and_then(|source| source.repo.as_ref()))),
        ("commit", output::list(source.and_then(|source| source.commit.as_ref()))),
        ("source", output::list(source.map(state))),
        ("afterwards", output::list(run.source_after.as_ref().filter(|after| Some(*after) != source).map(state))),
    ];
    fields.extend(crate::cli::source::declared(&run.build));
    fields
}

fn change(change: &Change) -> [Field; 7] {
    [
        ("event", plain(change.event)),
        ("holder", output::list(&change.holder)),
        ("repository", output::list(&change.repo)),
        ("paths", output::list(&change.paths)),
        ("resources", output::list(&change.resources)),
        ("reason", output::list(&change.reason)),
        ("evidence", output::list(change.evidence.iter().copied().map(short))),
    ]
}

fn gate(gate: &Decision) -> [Field; 5] {
    [
        ("decision", strong(gate.decision)),
        ("repository", output::list(&gate.files.repo)),
        ("commit", output::list(&gate.commit)),
        ("tree", plain(&gate.files.tree)),
        ("grant", output::list(gate.grant)),
    ]
}

fn denial(denial: &Denial) -> [Field; 7] {
    let rules = if denial.rules.is_empty() { plain("none permits it") } else { output::list(&denial.rules) };
    let outcome = if denial.observed { warning("allowed, as those rules are only observed") } else { bad("denied") };
    [
        ("principal", plain(&denial.principal)),
        ("action", plain(denial.action)),
        ("about", output::list(&denial.about)),
        ("via", plain(denial.via)),
        ("rules", rules),
        ("outcome", outcome),
        ("suppressed", output::list(Some(denial.suppressed).filter(|count| *count > 0))),
    ]
}

/// A service's data, and the fields of kinds that this release doesn't know.
fn further_fields(shown: &ShownReceipt, receipt: &Receipt) -> Vec<(String, Value)> {
    let known = json!(receipt);
    let all: Map<String, Value> = serde_json::from_str(shown.receipt.get()).unwrap_or_default();
    let data = receipt.report.as_ref().and_then(|report| report.read::<Map<String, Value>>()).unwrap_or_default();
    all.into_iter().filter(|(name, _)| known.get(name).is_none()).chain(data).collect()
}

fn any_value(value: &Value) -> Cell {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    match text.char_indices().nth(MAX_VALUE_CHARS) {
        Some((end, _)) => plain(format_args!("{}... (--json has the rest)", &text[..end])),
        None => plain(text),
    }
}

fn exit(code: Option<u8>) -> Cell {
    match code {
        Some(0) => good(0),
        Some(code) => bad(code),
        None => plain(""),
    }
}
