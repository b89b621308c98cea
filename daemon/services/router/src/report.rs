//! What was spent, and an estimate of what was saved against always using the best model.

use std::collections::BTreeMap;

use harness_proto::{Span, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Model;
use crate::log::Decision;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    #[serde(flatten)]
    pub total: Totals,
    pub models: BTreeMap<Model, Totals>,
    /// Those with a pick, oldest first.
    pub days: Vec<Day>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Day {
    /// Its start, in UTC.
    pub day: Timestamp,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub decisions: u64,
    pub outcomes: u64,
    /// Outcomes with no cost, which count towards neither sum.
    pub unpriced: u64,
    pub mean_quality: Option<f64>,
    pub spent_usd: f64,
    /// An estimate, which is negative where escalation cost more than it saved.
    pub saved_usd: f64,
}

impl Spending {
    pub fn add(&mut self, decision: &Decision) {
        let day = Timestamp::from_millis(decision.at.millis() - decision.at.millis() % Span::days(1).0);
        let place = self.days.partition_point(|known| known.day < day);
        if self.days.get(place).is_none_or(|known| known.day != day) {
            self.days.insert(place, Day { day, totals: Totals::default() });
        }
        let of_model = self.models.entry(decision.choice.model.clone()).or_default();
        [&mut self.total, of_model, &mut self.days[place].totals].into_iter().for_each(|totals| totals.add(decision));
    }
}

impl Totals {
    fn add(&mut self, decision: &Decision) {
        self.decisions += 1;
        let Some(outcome) = decision.outcome else { return };
        self.outcomes += 1;
        let mean = self.mean_quality.get_or_insert(0.0);
        *mean += (outcome.quality.get() - *mean) / self.outcomes as f64;
        match outcome.cost_usd {
            Some(cost) => {
                self.spent_usd += cost.get();
                self.saved_usd += unrouted_cost(decision, cost.get()) - cost.get();
            }
            None => self.unpriced += 1,
        }
    }
}

/// The real cost, scaled by how much dearer the best model was predicted to be. That model is given one attempt.
fn unrouted_cost(decision: &Decision, cost: f64) -> f64 {
    let predicted = decision.choice.predicted_cost();
    let best = decision.choice.baseline().map_or(0.0, |best| best.cost_usd);
    match decision.is_first_attempt() {
        false => 0.0,
        true if predicted > 1e-12 => cost * best / predicted,
        true => best,
    }
}
