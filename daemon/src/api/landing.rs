//! The landing queues' calls. The daemon runs no git: it keeps the order, and finds the evidence.

use harness_proto::api::{BoardReport, GetReport, ListQueue, Queue};
use harness_proto::board::command::Noted;
use harness_proto::board::landing::{Land, LandStep, MAX_BATCH_CHECKS, QueueState};
use harness_proto::board::worker::WorkerState;
use harness_proto::ledger::evidence::{Checks, Files};
use harness_proto::{Code, Error, Result};

use super::{Context, leases};
use crate::runtime::blocking;

pub async fn list(context: Context, ask: ListQueue) -> Result<Queue> {
    let Some(space) = context.space_if_any()? else {
        return Ok(Queue { state: QueueState::new(ask.queue), items: Vec::new() });
    };
    space.board.catch_up(context.caller.deadline).await?;
    Ok(space.replica.read(|board| board.list_queue(context.agent().node, &ask)))
}

pub async fn step(context: Context, mut land: Land) -> Result<Noted> {
    if context.token.is_some() {
        return Err(
            Code::Denied.error("a caller with a token can't land work", "Run the worker on a peer, with no token.")
        );
    }
    if let LandStep::Propose(candidate) = &mut land.step {
        Error::at_most(MAX_BATCH_CHECKS, candidate.checks.len(), "checks of a landing")?;
        let space = leases::space_of_lease(&context)?;
        let checks = candidate.checks.clone();
        let files = Files { repo: None, tree: candidate.tree.clone(), files_id: None };
        let find = move || {
            let mut evidence = Vec::new();
            for check in checks {
                evidence.extend(space.ledger.findings(&Checks::from([(check.name, check.command)]), &files, None)?.1);
            }
            Ok(evidence)
        };
        candidate.evidence = blocking(find).await?;
    }
    leases::as_holder(context, land).await
}

pub async fn report(context: Context, ask: GetReport) -> Result<BoardReport> {
    let Some(space) = context.space_if_any()? else { return Ok(BoardReport::default()) };
    let stale = space.board.try_catch_up(context.caller.deadline).await.stale;
    let net = space.net.clone();
    let mut report = blocking(move || space.replica.query(|board| board.report(&ask))).await?;
    for worker in report.workers.iter_mut().filter(|worker| worker.status.state != WorkerState::Stopped) {
        if worker.node_id != net.id() && !net.reaches(worker.node_id) {
            worker.status.state = WorkerState::Unreachable;
        } else if report.paused.is_some() && worker.status.state == WorkerState::Running {
            worker.status.state = WorkerState::Paused;
        }
    }
    Ok(BoardReport { stale, ..report })
}
