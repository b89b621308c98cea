//! The evolver's calls, under `/v1/evolve/`. The daemon runs no evaluator: it signs results, and guards promotion.

use harness_evolve::api::{
    Apply, ListRuns, MAX_RUNS, Promotion, RecordRun, RecordScores, Recorded, RecordedRun, Rollback, Run, Runs,
    SandboxKind, Verdict,
};
use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::{Receipt, ReceiptFilter, Report, SignedReceipt};
use harness_proto::{Code, Digest, Error, Result};

use super::promotion;
use crate::api::{Context, Routes, receipts};
use crate::cluster::Space;
use crate::runtime::{blocking, wall_clock};

const DEFAULT_RUNS: usize = 10;

pub fn start(routes: Routes) -> Routes {
    routes.call(record).call(score).call(apply).call(roll_back).call(list)
}

async fn record(context: Context, RecordRun { run }: RecordRun) -> Result<Recorded> {
    let is_simulated = run.sandbox == SandboxKind::Mock;
    if run.improved && (is_simulated || [run.verdict, run.holdout.parent.verdict] != [Verdict::Better; 2]) {
        return Err(Error::invalid("`improved` needs a measured verdict of better", "Record the run as it was."));
    }
    let label = if is_simulated { "simulated, " } else { "" };
    let summary = format!("{} {}: {label}{}, champion {}", run.command, run.project, run.verdict, run.champion);
    let space = context.space_or_first().await?;
    issue(&context, &space, ReceiptKind::Evolve, Report::new(&summary, &run)?).await
}

async fn score(context: Context, RecordScores { item, fence, scores }: RecordScores) -> Result<SignedReceipt> {
    let each: Vec<_> = scores.outcomes.iter().map(|outcome| format!("{} {}", outcome.task_id, outcome.score)).collect();
    let (space, report) = (context.space_or_first().await?, Some(Report::new(&each.join(", "), &scores)?));
    let receipt =
        Receipt { item, fence, report, ..receipts::draft(&context, &space, ReceiptKind::EvolveScore, wall_clock())? };
    receipts::issue(&context, &space, receipt, None).await
}

async fn apply(context: Context, Apply { run: id, change }: Apply) -> Result<Recorded> {
    let space = context.space()?;
    let grant = promotion::grant(&context, &space).await?;
    let run = find(&space, id)?;
    if run.sandbox == SandboxKind::Mock {
        let message = "the champion of a simulation can't be applied";
        return Err(Code::GateFailed.error(message, "Run the search with --sandbox real or agent."));
    }
    if !run.improved {
        let message = format!("the verdict on {} is {}, and only a gain is applied", run.champion, run.verdict);
        return Err(Code::GateFailed.error(message, "Search for longer, or hold out more tasks."));
    }
    if run.change != change {
        let message = "these are not the files that the run's receipt names";
        return Err(Code::VerificationFailed.error(message, "Something under .metaharness/ was edited. Run it again."));
    }
    let summary = format!("applied {} to {}", run.champion, run.project);
    issue(
        &context,
        &space,
        ReceiptKind::EvolveApply,
        Report::new(&summary, &Promotion { run: id, grant: Some(grant) })?,
    )
    .await
}

async fn roll_back(context: Context, Rollback { run: id }: Rollback) -> Result<Recorded> {
    let space = context.space()?;
    let run = find(&space, id)?;
    let summary = format!("rolled back {} in {}", run.champion, run.project);
    issue(&context, &space, ReceiptKind::EvolveRollback, Report::new(&summary, &Promotion { run: id, grant: None })?)
        .await
}

async fn list(context: Context, ListRuns { limit }: ListRuns) -> Result<Runs> {
    let Some(space) = context.space_if_any()? else { return Ok(Runs::default()) };
    let filter = ReceiptFilter { kind: Some(ReceiptKind::Evolve), ..ReceiptFilter::default() };
    blocking(move || {
        let (found, _) = space.ledger.search(&filter, None, limit.unwrap_or(DEFAULT_RUNS).clamp(1, MAX_RUNS))?;
        let runs = found.into_iter().filter_map(|(found, Receipt { node, at, report, .. })| {
            Some(RecordedRun { receipt: found.leaf.id(), node, at, run: report?.read()? })
        });
        Ok(Runs { runs: runs.collect(), incomplete: space.ledger.gaps().1 })
    })
    .await
}

fn find(space: &Space, id: Digest) -> Result<Run> {
    let receipt: Receipt = serde_json::from_str(space.ledger.show(&id.hex())?.receipt.get()).map_err(Error::storage)?;
    let run = receipt.report.filter(|_| receipt.kind == ReceiptKind::Evolve).and_then(|report| report.read());
    run.ok_or_else(|| {
        Error::invalid(format!("receipt {id} is not of a search"), "`harnessctl evolve list` shows those.")
    })
}

async fn issue(context: &Context, space: &Space, kind: ReceiptKind, report: Report) -> Result<Recorded> {
    let receipt = Receipt { report: Some(report), ..receipts::draft(context, space, kind, wall_clock())? };
    Ok(Recorded { receipt: receipts::issue(context, space, receipt, None).await?.id() })
}
