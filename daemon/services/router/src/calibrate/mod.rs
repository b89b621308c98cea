//! Decides from the held-out folds whether a router may serve, and what a pick with no goal of its own aims for.

mod mixing;

use std::collections::{BTreeMap, BTreeSet};

use harness_proto::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::mixing::Mixing;
use crate::curve::{KEPT_QUALITY, Kept, Point, cheapest};
use crate::learn::{HeldOut, MIN_RESULTS};
use crate::sweep::{self, Row, WEIGHTS};
use crate::{Catalog, Goal, Model, Router, Weight};

/// By how many standard errors an operating point must clear the quality to keep. The cheapest of many points that
/// only just clear it is a lucky one.
const QUALITY_MARGIN: f64 = 1.0;
/// By how many standard errors predictions must beat mixing: a one-sided test at 5%.
const GAIN_MARGIN: f64 = 1.645;
const ROUNDING: f64 = 1e-9;

/// How a router picks among the models that a node has.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Calibration {
    #[serde(flatten)]
    pub strategy: Strategy,
    /// What that gave on the held-out folds.
    pub held_out: Option<Kept>,
    /// All that a pick may get.
    pub candidates: BTreeSet<Model>,
    /// The mean result of each candidate that has enough results to be compared.
    pub compared: BTreeMap<Model, Point>,
    /// Models of its rows that are not configured, and that no pick gets.
    pub unconfigured: Vec<Model>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "by", rename_all = "camelCase")]
#[schemars(rename = "RoutingStrategy")]
pub enum Strategy {
    /// There is too little to compare, so picks are made as with no router.
    Untrained,
    /// Its predictions did not beat dealing the picks at random in these shares.
    Mixing { shares: BTreeMap<Model, f64> },
    #[serde(rename_all = "camelCase")]
    Predictions { cost_weight: Weight },
}

impl Calibration {
    pub fn new(router: &Router, catalog: &Catalog) -> Result<Self> {
        let learnt = router.fit().models.keys();
        let unconfigured: Vec<_> = learnt.clone().filter(|model| !catalog.allows(model)).cloned().collect();
        let allowed = learnt.filter(|model| catalog.allows(model));
        let candidates = allowed.chain(router.priced(catalog).0.keys()).cloned().collect();
        Ok(Self { unconfigured, ..Self::among(router, candidates)? })
    }

    pub(crate) fn among(router: &Router, candidates: BTreeSet<Model>) -> Result<Self> {
        let HeldOut { models, rows } = router.held_out(&candidates)?;
        let mut calibration = Self {
            strategy: Strategy::Untrained,
            held_out: None,
            candidates,
            compared: BTreeMap::new(),
            unconfigured: Vec::new(),
        };
        if models.len() < 2 {
            return Ok(calibration.with_sole_model(router));
        }
        let singles =
            Vec::from_iter((0..models.len()).map(|model| Point::mean(rows.iter().map(|row| row.real[model]))));
        let (strategy, kept) = choose_strategy(&models, &rows, &singles);
        calibration.strategy = strategy;
        calibration.held_out = Some(kept);
        calibration.compared = models.into_iter().zip(singles).map(|(model, mean)| (model, mean.possible())).collect();
        Ok(calibration)
    }

    /// Where there is one model to pick, nothing needs comparing.
    fn with_sole_model(mut self, router: &Router) -> Self {
        if let [model] = Vec::from_iter(&self.candidates)[..]
            && let Some(fit) = router.fit().models.get(model)
        {
            self.strategy = Strategy::Mixing { shares: [(model.clone(), 1.0)].into() };
            self.compared = [(model.clone(), Point { cost_usd: fit.mean_cost_usd, quality: fit.mean_quality })].into();
        }
        self
    }

    /// Why the router's predictions are not followed, if they aren't.
    pub fn notice(&self) -> Option<String> {
        match self.strategy {
            Strategy::Predictions { .. } => None,
            Strategy::Mixing { .. } if self.candidates.len() == 1 => Some("there is only one model to pick".into()),
            Strategy::Mixing { .. } => {
                Some("the router did not beat random mixing on held-out folds, so it falls back to mixing".into())
            }
            Strategy::Untrained => Some(format!(
                "the router counts as untrained: to be tested against random mixing, it needs {MIN_RESULTS} results \
                 for each of two {}models, from a file or from picks made with `router.explore`",
                if self.unconfigured.is_empty() { "" } else { "configured " }
            )),
        }
    }
}

fn choose_strategy(models: &[Model], rows: &[Row], singles: &[Point]) -> (Strategy, Kept) {
    let mixing = Mixing::new(singles);
    let best = mixing.best_model();
    let surplus = |row: &Row, model: usize| row.real[model].quality - KEPT_QUALITY * row.real[best].quality;
    let square = |row: &Row, model: usize| surplus(row, model).powi(2);
    let keeps = |mean, square| Mean::new(mean, square, rows.len()).less(QUALITY_MARGIN) > -ROUNDING;

    let mix = mixing.cheapest(|mix| keeps(mix.mean(rows, surplus), mix.mean(rows, square)));
    let mixed = mix.of(singles);

    let points = sweep::points(rows);
    let surpluses = sweep::means(rows, surplus);
    let squares = sweep::means(rows, square);
    let place = cheapest(&points, |place| keeps(surpluses[place], squares[place]));
    if let Some(place) = place.filter(|place| points[*place].cost_usd < mixed.cost_usd) {
        // Of the weights that pick alike on these rows, half the largest leaves most room for error on others.
        let alike = points[place..].iter().take_while(|point| point.cost_usd == points[place].cost_usd).count();
        let half = WEIGHTS[place + alike - 1].get() / 2.0;
        let cost_weight = WEIGHTS[WEIGHTS.partition_point(|weight| weight.get() < half).max(place)];
        let picked: Vec<_> = rows.iter().map(|row| row.real[row.choice(Goal::CostWeight(cost_weight))]).collect();
        if Mean::of(&mixing.gains(rows, &picked)).less(GAIN_MARGIN) > ROUNDING {
            return (Strategy::Predictions { cost_weight }, points[place].against(singles[best]));
        }
    }
    let shares = mix.shares().into_iter().filter(|(_, share)| *share > 0.0);
    let shares = shares.map(|(model, share)| (models[model].clone(), share)).collect();
    (Strategy::Mixing { shares }, mixed.against(singles[best]))
}

/// A mean over the rows, and its standard error.
struct Mean {
    value: f64,
    error: f64,
}

impl Mean {
    fn of(values: &[f64]) -> Self {
        let mean = |power| values.iter().map(|value| value.powi(power)).sum::<f64>() / values.len() as f64;
        Self::new(mean(1), mean(2), values.len())
    }

    fn new(value: f64, mean_square: f64, rows: usize) -> Self {
        Self { value, error: ((mean_square - value * value).max(0.0) / (rows - 1) as f64).sqrt() }
    }

    fn less(&self, standard_errors: f64) -> f64 {
        self.value - standard_errors * self.error
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Method;
    use crate::learn::tests::examples;

    #[test]
    fn an_artifact_with_no_held_out_predictions_picks_as_a_new_one_does() {
        let router = Router::train(examples(80, 4), Method::Blend, &|_| {}).unwrap();
        let mut stored: serde_json::Value = serde_json::from_slice(&router.to_bytes().unwrap()).unwrap();
        stored.as_object_mut().unwrap().remove("held_out").unwrap();
        let earlier = Router::from_bytes(stored.to_string().as_bytes()).unwrap();
        let [new, old] =
            [router, earlier].map(|router| Calibration::new(&router, &Catalog::default()).unwrap().strategy);
        assert!(matches!(new, Strategy::Predictions { .. }) && old == new, "{old:?} {new:?}");
    }
}
