//! A row's real results, and what a router that never saw it predicted and picked.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::escalation::ladder;
use crate::rows::Example;
use crate::sweep::Row;
use crate::{Estimate, Method, Model, Point, Policy, Wish, rule};

/// The cascade takes a check to fail on a result below this.
const PASSING_QUALITY: f64 = 0.5;

pub struct Case {
    pub real: Vec<Point>,
    predicted: BTreeMap<Method, Vec<Estimate>>,
    /// The result of a pick with no flags.
    pub by_default: Point,
    pub by_rule: usize,
    pub is_seen: bool,
    reference_cost: f64,
}

impl Case {
    /// `None` unless both the row and the policy's router have all the models.
    pub fn new(policy: Policy, wish: Wish, row: &Example, models: &[Model]) -> Option<Self> {
        let (router, _) = policy.router?;
        let known = &router.fit().models;
        let result = |model| row.results.get(model).map(|seen| Point { quality: seen.quality, cost_usd: seen.cost });
        let real = models.iter().map(result).collect::<Option<_>>()?;
        let columns = models.iter().map(|model| known.keys().position(|known| known == model));
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        let predict = |method: &Method| {
            let all = router.predict_by(*method, &row.query);
            (*method, columns.iter().map(|column| all[*column]).collect())
        };
        let by_rule =
            by_cost(models.len(), |model| known[&models[model]].mean_cost_usd)[rule::place(&row.query, models.len())];
        let odds = policy.odds(&row.query, wish, &mut Rng::with_seed(row.line.unwrap_or(0) as u64));
        Some(Self {
            real,
            predicted: Method::ALL.iter().map(predict).collect(),
            by_default: result(&odds.models[odds.dealt])?,
            by_rule,
            is_seen: router.has_seen(&row.query),
            reference_cost: router.reference_cost(),
        })
    }

    /// With no method, as the oracle predicts it.
    pub fn row(&self, method: Option<Method>) -> Row {
        let known = |real: &Point| Estimate { quality: Some(real.quality), cost_usd: real.cost_usd };
        let predicted =
            method.map_or_else(|| self.real.iter().map(known).collect(), |method| self.predicted[&method].clone());
        Row { predicted, real: self.real.clone(), reference_cost: self.reference_cost }
    }

    pub fn cascade(&self, method: Method) -> Point {
        let predicted = &self.predicted[&method];
        let order = by_cost(predicted.len(), |model| predicted[model].cost_usd);
        let mut total = Point { cost_usd: 0.0, quality: 0.0 };
        for place in ladder(0, &order.iter().map(|model| predicted[*model]).collect::<Vec<_>>()) {
            let result = self.real[order[place]];
            total = Point { cost_usd: total.cost_usd + result.cost_usd, ..result };
            if result.quality >= PASSING_QUALITY {
                break;
            }
        }
        total
    }
}

fn by_cost(models: usize, cost: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut order: Vec<_> = (0..models).collect();
    order.sort_by(|a, b| cost(*a).total_cmp(&cost(*b)));
    order
}
