//! From estimates to a model, the chance that it had of being chosen, and where to go if it fails.

use fastrand::Rng;
use harness_proto::keywords;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Catalog, Estimate, Estimates, Fraction, Method, Model, Query, Router, Weight, rule};

/// A bandit makes this many draws and follows one, so the chance of its choice is known exactly.
const DRAWS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Goal {
    /// The cheapest that is predicted to reach this quality, or else the best.
    Bar(Fraction),
    /// The most quality, less this much for each mean cost of the best model.
    CostWeight(Weight),
}

keywords! {
    RoutedBy, "way of routing" {
        Rule = "rule",
        Blend = "blend",
        Ridge = "ridge",
        Knn = "knn",
        FastGrnn = "fastgrnn",
        Bandit = "bandit",
        Explore = "explore",
        Escalation = "escalation",
    }
}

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
}

/// A trained router, or with none the rule.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub router: Option<&'a Router>,
    pub catalog: &'a Catalog,
    /// The share of picks that go to any model at all.
    pub explore: f64,
}

impl Policy<'_> {
    /// Never empty.
    pub fn predict(self, query: &Query) -> Estimates {
        // A router of outcomes alone may know just one tier, and a failure still needs somewhere to go.
        let catalog = match self.router.map(Router::fit) {
            Some(fit) if fit.logged_rows < fit.rows => self.catalog,
            fit => self.catalog.or_default_models(fit.into_iter().flat_map(|fit| fit.models.keys())),
        };
        let mut estimates = catalog.estimates(query);
        let learnt = self.router.map(|router| router.predict(query));
        let learnt = learnt.unwrap_or_default();
        // A price is that of one short answer. Left so beside the costs of real jobs, an untried model would pass for
        // the cheapest, and no failure would move up to it.
        let ratios = learnt.iter().filter_map(|(model, real)| Some(real.cost_usd / estimates.get(model)?.cost_usd));
        let scale = ratios.filter(|ratio| ratio.is_finite()).fold(1.0, f64::max);
        estimates.values_mut().for_each(|priced| priced.cost_usd *= scale);
        estimates.extend(learnt);
        estimates
    }

    /// The same `seed` gives the same first model, so a retry whose first pick is not known can find it again.
    pub fn choose(self, query: &Query, goal: Goal, retry: Retry, seed: u64) -> Choice {
        let predictions = self.predict(query);
        let mut rng = Rng::with_seed(seed);
        let mut by_cost: Vec<_> = predictions.iter().collect();
        by_cost.sort_by(|a, b| a.1.cost_usd.total_cmp(&b.1.cost_usd));
        let (models, estimates): (Vec<&Model>, Vec<Estimate>) = by_cost.into_iter().unzip();

        let explores = rng.f64() < self.explore;
        let anywhere = rng.usize(..models.len());
        let (method, votes) = self.votes(query, goal, (&models, &estimates), &mut rng);
        let first = if explores { anywhere } else { votes[rng.usize(..votes.len())] };
        let share = votes.iter().filter(|vote| **vote == first).count() as f64 / votes.len() as f64;
        let (routed_by, probability) = match retry.failures {
            0 => (
                if explores { RoutedBy::Explore } else { method },
                (1.0 - self.explore) * share + self.explore / models.len() as f64,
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
        let met_bar = match goal {
            Goal::Bar(bar) => predicted_quality.map(|quality| quality >= bar.get()),
            Goal::CostWeight(_) => None,
        };
        let model = models[ladder[step]].clone();
        let escalation = ladder[step + 1..].iter().map(|place| models[*place].clone()).collect();
        Choice { model, routed_by, probability, predicted_quality, met_bar, predictions, escalation }
    }

    /// Indexes into the models, of which one is followed at random.
    fn votes(
        self,
        query: &Query,
        goal: Goal,
        (models, estimates): (&[&Model], &[Estimate]),
        rng: &mut Rng,
    ) -> (RoutedBy, Vec<usize>) {
        let Some(router) = self.router else {
            // The rule predicts no quality, but anything meets a bar of zero.
            let takes_any = goal == Goal::Bar(Fraction::default());
            return (RoutedBy::Rule, vec![if takes_any { 0 } else { rule::place(query, models.len()) }]);
        };
        let follow = |estimates: &[Estimate]| goal.best(estimates, router.reference_cost());
        if router.fit().method != Method::Bandit {
            return (router.fit().method.into(), vec![follow(estimates)]);
        }
        let beliefs = router.beliefs(query, models);
        let draw = |_| {
            let drawn = beliefs.iter().zip(estimates);
            let drawn = drawn.map(|(belief, known)| Estimate { quality: Some(belief.draw(rng)), ..*known });
            follow(&drawn.collect::<Vec<_>>())
        };
        (RoutedBy::Bandit, (0..DRAWS).map(draw).collect())
    }
}

impl Goal {
    /// The index of the estimate that serves this goal best. The cheaper wins a tie.
    pub(crate) fn best(self, estimates: &[Estimate], reference_cost: f64) -> usize {
        let merit = |Estimate { quality, cost_usd }: Estimate| match (self, quality) {
            (_, None) => (0, 0.0, -cost_usd),
            (Self::Bar(bar), Some(quality)) if quality >= bar.get() => (2, -cost_usd, quality),
            (Self::Bar(_), Some(quality)) => (1, quality, -cost_usd),
            (Self::CostWeight(weight), Some(quality)) => {
                (1, quality - weight.get() * cost_usd / reference_cost.max(1e-12), -cost_usd)
            }
        };
        let better =
            |best: usize, next: usize| if merit(estimates[next]) > merit(estimates[best]) { next } else { best };
        (0..estimates.len()).fold(0, better)
    }
}

impl Choice {
    /// The places of its model and its escalation, unless one of them is no longer among the `models`.
    fn order_among(&self, models: &[&Model]) -> Option<Vec<usize>> {
        let order = [&self.model].into_iter().chain(&self.escalation);
        order.map(|model| models.iter().position(|known| *known == model)).collect()
    }

    /// What would be used with no router: the best predicted, or where no quality is known the dearest.
    pub(crate) fn baseline(&self) -> Option<&Estimate> {
        self.predictions.values().nth(strongest(self.predictions.values()))
    }
}

impl From<Method> for RoutedBy {
    fn from(method: Method) -> Self {
        match method {
            Method::Blend => Self::Blend,
            Method::Ridge => Self::Ridge,
            Method::Knn => Self::Knn,
            Method::FastGrnn => Self::FastGrnn,
            Method::Bandit => Self::Bandit,
        }
    }
}

/// From `first`, through `estimates` in order of cost: each that is predicted to do better than the step before,
/// and then any that are dearer still, since a failure shows that the predictions can be wrong.
pub(crate) fn ladder(first: usize, estimates: &[Estimate]) -> Vec<usize> {
    let mut ladder = vec![first];
    let mut top = first;
    for (place, estimate) in estimates.iter().enumerate() {
        if estimate.quality > estimates[top].quality {
            ladder.push(place);
            top = place;
        }
    }
    ladder.extend(top.max(first) + 1..estimates.len());
    ladder
}

fn strongest<'a>(estimates: impl Iterator<Item = &'a Estimate>) -> usize {
    let merit = |estimate: &Estimate| match estimate.quality {
        Some(quality) => (Some(quality), -estimate.cost_usd),
        None => (None, estimate.cost_usd),
    };
    let best = estimates.enumerate().reduce(|best, next| if merit(next.1) > merit(best.1) { next } else { best });
    best.map_or(0, |(place, _)| place)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::learn::tests::examples;

    fn estimates<const N: usize>(qualities: [f64; N]) -> [Estimate; N] {
        std::array::from_fn(|place| Estimate { quality: Some(qualities[place]), cost_usd: place as f64 + 1.0 })
    }

    #[test]
    fn the_bar_takes_the_cheapest_that_meets_it_or_else_the_best() {
        let known = estimates([0.5, 0.8, 0.9, 0.85]);
        let at = |bar: f64| Goal::Bar(bar.try_into().unwrap()).best(&known, 3.0);
        assert_eq!([0.0, 0.5, 0.6, 0.85, 1.0].map(at), [0, 0, 1, 2, 2]);
        let at = |weight: f64| Goal::CostWeight(weight.try_into().unwrap()).best(&known, 3.0);
        assert_eq!([0.0, 0.5, 1.0].map(at), [2, 1, 0]);
    }

    #[test]
    fn a_ladder_passes_over_models_that_cost_more_and_do_no_better() {
        let known = estimates([0.5, 0.4, 0.8, 0.7, 0.9, 0.6]);
        assert_eq!(ladder(0, &known), [0, 2, 4, 5]);
        assert_eq!(ladder(3, &known), [3, 2, 4, 5]);
        assert_eq!(ladder(5, &known), [5, 2, 4]);
    }

    #[test]
    fn logged_probabilities_are_the_real_ones() {
        let catalog = Catalog::default();
        let query = Query::new("rename the deadlock", None).unwrap();
        let bandit = Router::train(examples(12, 1), Method::Bandit, &|_| {}).unwrap();
        for (router, models) in [(None, 3), (Some(&bandit), 2)] {
            let policy = Policy { router, catalog: &catalog, explore: 0.2 };
            let goal = Goal::Bar(0.6.try_into().unwrap());
            // Weighted by the inverse of its chance, each model counts as if it had been picked every time.
            let mut weighed = BTreeMap::<Model, f64>::new();
            let mut seeds = Rng::with_seed(1);
            for _ in 0..6000 {
                let choice = policy.choose(&query, goal, Retry::default(), seeds.u64(..));
                *weighed.entry(choice.model).or_default() += 1.0 / choice.probability / 6000.0;
            }
            assert!(weighed.len() == models && weighed.values().all(|sum| (sum - 1.0).abs() < 0.15), "{weighed:?}");
        }
    }
}
