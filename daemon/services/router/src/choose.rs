//! From estimates to a model, the chance that it had of being chosen, and where to go if it fails.

use fastrand::Rng;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::escalation::{ladder, strongest};
use crate::policy::Odds;
use crate::{Estimate, Estimates, Goal, Model, Policy, Query, RoutedBy, Wish};

/// How far a task has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retry<'a> {
    pub failures: u32,
    /// No attempt will follow this one.
    pub last: bool,
    /// The task's first pick, whose order holds though the prompt or the router has changed since.
    pub first: Option<&'a Choice>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Choice {
    pub model: Model,
    pub routed_by: RoutedBy,
    /// The chance that this router had of choosing it.
    pub probability: f64,
    pub predicted_quality: Option<f64>,
    /// Null with no bar, or no predicted quality.
    pub met_bar: Option<bool>,
    pub predictions: Estimates,
    /// What to try next, in order, while a check fails.
    pub escalation: Vec<Model>,
    /// Why the pick did not follow a router's predictions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

impl Policy<'_> {
    /// The same `seed` gives the same first model, so a retry whose first pick is not known can find it again.
    pub fn choose(self, query: &Query, wish: Wish, retry: Retry, seed: u64) -> Choice {
        let mut rng = Rng::with_seed(seed);
        let explores = rng.f64() < self.explore;
        let Odds { models, estimates, chances, routed_by: method, dealt } = self.odds(query, wish, &mut rng);
        let first = if explores { rng.usize(..models.len()) } else { dealt };
        let (routed_by, probability) = match retry.failures {
            0 => (
                if explores { RoutedBy::Explore } else { method },
                (1.0 - self.explore) * chances[first] + self.explore / models.len() as f64,
            ),
            _ => (RoutedBy::Escalation, 1.0),
        };

        let promised = retry.first.and_then(|first| first.order_among(&models));
        let ladder = promised.unwrap_or_else(|| ladder(first, &estimates));
        let mut step = (retry.failures as usize).min(ladder.len() - 1);
        if retry.last && retry.failures > 0 {
            step += strongest(ladder[step..].iter().map(|place| &estimates[*place]));
        }
        let predicted_quality = estimates[ladder[step]].quality;
        let met_bar = match self.goal(wish) {
            Some(Goal::Bar(bar)) => predicted_quality.map(|quality| quality >= bar.get()),
            _ => None,
        };
        let model = models[ladder[step]].clone();
        let escalation = ladder[step + 1..].iter().map(|place| models[*place].clone()).collect();
        let predictions = models.into_iter().zip(estimates).collect();
        let notice = self.notice().filter(|_| method != RoutedBy::Rule);
        Choice { model, routed_by, probability, predicted_quality, met_bar, predictions, escalation, notice }
    }
}

impl Choice {
    /// The places of its model and its escalation, unless one of them is no longer among the `models`.
    fn order_among(&self, models: &[Model]) -> Option<Vec<usize>> {
        let order = [&self.model].into_iter().chain(&self.escalation);
        order.map(|model| models.iter().position(|known| known == model)).collect()
    }

    /// What would be used with no router: the best predicted, or where no quality is known the dearest.
    pub(crate) fn baseline(&self) -> Option<&Estimate> {
        self.predictions.values().nth(strongest(self.predictions.values()))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::learn::tests::examples;
    use crate::{Calibration, Catalog, Method, Router, Strategy};

    #[test]
    fn logged_probabilities_are_the_real_ones() {
        let catalog = Catalog::default();
        let bandit = Router::train(examples(200, 1), Method::Bandit, &|_| {}).unwrap();
        let serving = Calibration::new(&bandit, &catalog).unwrap();
        assert!(matches!(serving.strategy, Strategy::Predictions { .. }), "{serving:?}");
        let shares = serving.candidates.iter().cloned().zip([0.3, 0.7]).collect();
        let mixing = Calibration { strategy: Strategy::Mixing { shares }, ..serving.clone() };
        for (router, models) in [(None, 3), (Some((&bandit, &serving)), 2), (Some((&bandit, &mixing)), 2)] {
            let policy = Policy { router, catalog: &catalog, explore: 0.2 };
            // Weighted by the inverse of its chance, each model counts as if it had been picked every time.
            let mut weighed = BTreeMap::<Model, f64>::new();
            let mut seeds = Rng::with_seed(1);
            for unit in 0..6000 {
                let query = Query::new(&format!("rename the deadlock {unit}"), None).unwrap();
                let choice = policy.choose(&query, Wish::default(), Retry::default(), seeds.u64(..));
                *weighed.entry(choice.model).or_default() += 1.0 / choice.probability / 6000.0;
            }
            assert!(weighed.len() == models && weighed.values().all(|sum| (sum - 1.0).abs() < 0.15), "{weighed:?}");
        }
    }
}
