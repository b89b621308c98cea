//! Runs a worker's attempt on the model that the router picks, and records the outcome.
//!
//! The board counts an item's failures, so any worker goes on from where the last one left off.

use std::time::Instant;

use harness_proto::board::work::ItemDetail;
use harness_proto::{Digest, Error, EventKind, Fence, ItemId, Result};
use harness_router::api::{GetRouters, Pick, RecordOutcome};
use harness_router::log::Decision;

use crate::ops::session::Session;
use crate::worker::brief::read_item;
use crate::worker::execute::Plan;
use crate::worker::task::{Place, Routed, RunResult, Task};

pub struct Cascade {
    /// A pick with no prompt yet. It holds the bar, the cost weight or the method.
    goal: Pick,
}

/// An attempt whose model has been picked.
struct Attempt {
    item: ItemId,
    fence: Fence,
    decision: Decision,
}

impl Cascade {
    /// Fails before any item is claimed, if the node has no router.
    pub async fn open(session: &Session, goal: Pick) -> Result<Self> {
        let routers = session.client.read(&GetRouters {}).await?;
        if let Some(notice) = routers.notice.filter(|_| !goal.is_by_rule()) {
            session.warn(notice);
        }
        Ok(Self { goal })
    }

    pub async fn attempt(&self, task: Task<'_>) -> Result<RunResult> {
        let session = task.session;
        let attempt = task.release_on_error(self.begin(&task, session).await).await?;
        let routed =
            Routed { model: attempt.decision.choice.model.clone(), decision: attempt.decision.decision.to_string() };
        let plan = Plan { model: Some(routed.model.clone()), ..task.plan.clone() };
        let started = Instant::now();
        let result = Task { plan: &plan, ..task }.run().await;
        if let Err(error) = attempt.record(session, started.elapsed().as_millis() as f64).await {
            session.warn(format_args!("the router has no outcome for {}: {error}", attempt.item));
        }
        Ok(RunResult { routed: Some(routed), ..result? })
    }

    async fn begin(&self, task: &Task<'_>, session: &Session) -> Result<Attempt> {
        let held = task.lease().and_then(|lease| Some((lease.item.clone()?, lease.fence)));
        let (id, fence) = held.ok_or_else(|| Error::internal("a worker's lease has no item"))?;
        let ItemDetail { item, body, checks, .. } = read_item(session, &id).await?;
        let is_landing_checked =
            matches!(task.place, Place::Worktree(target) if !target.repo.project.landing_checks().is_empty());
        let pick = Pick {
            prompt: format!("{}\n\n{}", item.title, body.as_ref().map_or("", |body| body.as_str())),
            // Another space may have an item of the same id.
            task: Some(format!("{id}@{:.8}", Digest::of(item.created_at.to_string()).hex()).parse()?),
            checked: Some(is_landing_checked || !checks.is_empty()),
            failures: item.failures,
            last: item.failures >= item.max_attempts.get() - 1,
            ..self.goal.clone()
        };
        Ok(Attempt { item: id, fence, decision: session.client.write_retrying(&pick).await? })
    }
}

impl Attempt {
    /// The board's verdict is the outcome, so required checks count. An attempt that was cut short says nothing of its model.
    async fn record(&self, session: &Session, latency_ms: f64) -> Result<()> {
        let ItemDetail { history, change, .. } = read_item(session, &self.item).await?;
        let is_unchecked = change.is_some_and(|change| !change.work.review.is_empty());
        let attempt = history.iter().find(|attempt| attempt.fence == self.fence);
        let quality = match attempt.map(|attempt| attempt.outcome) {
            Some(EventKind::HandedIn) if is_unchecked => return Ok(()),
            Some(EventKind::Done | EventKind::HandedIn) => 1.0,
            Some(EventKind::Failed) => 0.0,
            _ => return Ok(()),
        };
        let cost_usd =
            attempt.and_then(|attempt| attempt.summary.cost_usd).map(|cost| f64::from(cost).try_into()).transpose()?;
        let decision = self.decision.decision.clone();
        let latency_ms = Some(latency_ms.try_into()?);
        session
            .client
            .write_retrying(&RecordOutcome { decision, quality: quality.try_into()?, cost_usd, latency_ms })
            .await
            .map(drop)
    }
}
