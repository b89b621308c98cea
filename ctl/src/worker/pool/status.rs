//! What the worker tells the board and its user about itself.

use std::convert::Infallible;

use harness_proto::board::lease::{AttemptOutcome, Process};
use harness_proto::board::worker::{Intake, ReportWorker, WorkerLimits, WorkerState, WorkerStatus};
use harness_proto::{Span, Text};
use serde::Serialize;

use super::Pool;
use crate::client::new_request_id;
use crate::ops::landing::note;
use crate::ops::when;
use crate::text::count;
use crate::worker::spending::Limit;

const MAX_MESSAGE_BYTES: usize = 1500;

/// How the worker's attempts have ended.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub succeeded: u32,
    pub failed: u32,
    pub asked: u32,
    /// Those that count as no failure of their items.
    pub given_back: u32,
    /// Those of them that cost nothing, and are not among the worker's runs.
    pub turned_away: u32,
    /// The latest runs in a row that ended well and changed nothing.
    #[serde(skip)]
    pub(super) idle_runs: u32,
    #[serde(skip)]
    pub(super) has_changed_files: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    #[serde(flatten)]
    pub status: WorkerStatus,
    #[serde(flatten)]
    pub tally: Tally,
    pub unpriced_runs: u32,
}

impl Tally {
    pub(super) fn count(&mut self, outcome: AttemptOutcome) {
        *match outcome {
            AttemptOutcome::Succeeded => &mut self.succeeded,
            AttemptOutcome::Failed | AttemptOutcome::GaveUp => &mut self.failed,
            AttemptOutcome::Asked => &mut self.asked,
            AttemptOutcome::Released | AttemptOutcome::WantedFile => &mut self.given_back,
        } += 1;
    }

    pub(super) fn take_back_failure(&mut self) {
        self.failed = self.failed.saturating_sub(1);
        self.given_back += 1;
    }
}

impl Pool<'_> {
    pub fn summary(&self) -> Summary {
        Summary {
            status: self.status(),
            tally: self.tally.borrow().clone(),
            unpriced_runs: self.meter.borrow().unpriced_runs,
        }
    }

    pub fn is_paused(&self) -> bool {
        self.outlook.borrow().paused.is_some()
    }

    /// The limits on the worker as a whole, in words.
    pub fn limits(&self) -> Vec<String> {
        let meter = self.meter.borrow();
        let per = |is_daily| if is_daily { " a day" } else { "" };
        let budget = meter.budget.map(|Limit { amount, is_daily }| format!("{amount}{}", per(is_daily)));
        let runs =
            meter.max_runs.map(|Limit { amount, is_daily }| format!("{}{}", count(amount, "run"), per(is_daily)));
        let until = self.settings.until.map(|until| format!("until {}", when::local(until.0)));
        [budget, runs, until].into_iter().flatten().collect()
    }

    fn status(&self) -> WorkerStatus {
        let meter = self.meter.borrow();
        let backoff = self.backoff.borrow();
        let stop = self.stop.borrow();
        let waits_for = backoff.hold().map(|hold| hold.why.clone()).or(self.held_by_others.borrow().clone());
        let (state, message) = match (stop.as_ref(), waits_for) {
            (Some(stop), _) => (WorkerState::Finishing, Some(stop.message.clone())),
            (None, None) => (WorkerState::Running, None),
            (None, why) => (WorkerState::BackingOff, why),
        };
        let lands = self.lander.as_ref().is_some_and(|lander| !lander.is_stuck());
        WorkerStatus {
            state,
            reason: stop.as_ref().map(|stop| stop.reason),
            message: message.as_deref().and_then(short_text),
            hint: stop.as_ref().and_then(|stop| short_text(stop.hint.as_ref()?)),
            resumes_at: backoff.hold().map(|hold| hold.until).filter(|_| stop.is_none()),
            host: self.host.as_ref().and_then(|host| host.name.to_string().parse().ok()),
            intake: Intake { lands, ..self.intake.clone() },
            limits: WorkerLimits {
                until: self.settings.until.map(|until| until.0),
                max_runs: meter.max_runs.map(|limit| limit.amount),
                budget_usd: meter.budget.map(|limit| limit.amount),
            },
            runs: meter.runs,
            cost_usd: meter.cost,
        }
    }

    pub(super) async fn keep_publishing(&self) -> Infallible {
        let mut changes = self.changed.subscribe();
        loop {
            self.publish().await;
            self.wait(&mut changes, None).await;
        }
    }

    /// Tells the board, unless it knows already. The work goes on even if it can't be told.
    pub(super) async fn publish(&self) {
        let mut published = self.published.lock().await;
        let status = self.status();
        if published.as_ref() != Some(&status) && self.send(status.clone(), self.session.client.timeout).await {
            *published = Some(status);
        }
    }

    pub(super) async fn publish_stop(&self) {
        let patience = if self.signals.asked_to_stop() { Span::seconds(1) } else { self.session.client.timeout };
        self.send(WorkerStatus { state: WorkerState::Stopped, ..self.status() }, patience).await;
    }

    async fn send(&self, status: WorkerStatus, patience: Span) -> bool {
        let report = ReportWorker {
            id: self.id.clone(),
            process: Some(Process { pid: std::process::id(), started: 0 }),
            status,
        };
        self.session.client.within(patience).write(&report, &new_request_id()).await.is_ok()
    }
}

fn short_text(text: &str) -> Option<Text> {
    let masked = note(text).ok()?;
    masked.as_str()[..masked.as_str().floor_char_boundary(MAX_MESSAGE_BYTES)].parse().ok()
}
