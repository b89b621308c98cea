//! Keeps a run within its evaluations and its dollars: the search ends in time for the verdict, and nothing passes the cap.

use harness_proto::{Error, Result};

use super::{Engine, Runner};
use crate::api::Spent;
use crate::cost::{Cost, Tally};
use crate::options::{MAX_CONCURRENCY, MAX_EVALUATIONS};
use crate::{Plan, stats};

#[derive(Clone, Copy, Default)]
pub struct Budget {
    pub evaluations: Tally,
    pub calls: Tally,
    pub assumed_usd: f64,
    /// What the last step that was afforded leaves for its call to the model.
    pub spare_usd: f64,
}

impl Budget {
    pub fn pay_for_evaluation(&mut self, cost: Cost) {
        self.evaluations.add(cost.usd);
        self.assumed_usd += cost.assumed_usd;
    }

    pub fn pay_for_call(&mut self, cost: Cost) {
        self.calls.add(cost.usd);
        self.assumed_usd += cost.assumed_usd;
    }

    fn spent_usd(&self) -> f64 {
        self.evaluations.total_usd + self.calls.total_usd
    }

    /// An error if `owed` evaluations, which the run can't do without, would pass the cap.
    pub fn check(&self, plan: &Plan, owed: usize) -> Result<()> {
        let needed = stats::round(self.spent_usd() + self.evaluations.project(owed, plan.options.concurrency));
        let cap = plan.options.budget_usd();
        if owed == 0 || needed <= cap {
            return Ok(());
        }
        let message = format!(
            "the run stopped after ${:.2}: its verdict would take it to about ${needed:.2}, past the budget of ${cap}",
            self.spent_usd()
        );
        let prices =
            if self.assumed_usd > 0.0 { " Or give the prices that were assumed: see docs/evolve.md." } else { "" };
        Err(Error::invalid(message, format!("Repeat it with a higher --max-cost, and it resumes.{prices}")))
    }
}

impl<R: Runner> Engine<'_, R> {
    /// Whether this much more leaves enough for the verdict, at the prices seen so far. If not, the search is over.
    pub(super) fn affords(&mut self, evaluations: usize, model_calls: usize) -> bool {
        let more = evaluations + 3 * self.plan.tasks.holdout;
        let budget = &mut self.budget;
        // A wider margin than `check` has, so that costs which vary seldom stop the verdict.
        let evaluating = budget.evaluations.project(more, MAX_CONCURRENCY + more.isqrt());
        budget.spare_usd = self.plan.options.budget_usd() - budget.spent_usd() - evaluating;
        let most = self.plan.options.max_evaluations.unwrap_or(MAX_EVALUATIONS);
        if self.spent.evaluations + more > most {
            self.stopped = Some(format!("it reached the budget of {most} evaluations"));
        } else if stats::round(budget.spare_usd - budget.calls.project(model_calls, model_calls)) < 0.0 {
            self.stop_at_budget();
        }
        self.stopped.is_none()
    }

    pub(super) fn stop_at_budget(&mut self) {
        self.stopped = Some(format!("it reached the budget of ${}", self.plan.options.budget_usd()));
    }

    pub(super) fn bill(&self) -> Spent {
        Spent {
            model_cost_usd: stats::round(self.budget.calls.total_usd),
            cost_usd: stats::round(self.budget.spent_usd()),
            assumed_usd: Some(stats::round(self.budget.assumed_usd)).filter(|usd| *usd > 0.0),
            ..self.spent.clone()
        }
    }
}
