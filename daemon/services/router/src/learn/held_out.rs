//! The training rows as a test: each with what the other folds predicted of it.

use std::collections::BTreeSet;

use harness_proto::Result;

use super::Router;
use crate::curve::Point;
use crate::rows::Example;
use crate::sweep::Row;
use crate::{Estimate, Model};

/// A model with fewer results is treated as untried.
pub const MIN_RESULTS: usize = 20;
/// An artifact that lacks its held-out predictions is cross-validated as it is loaded, on no more rows than this.
const MAX_ROWS_AT_LOAD: usize = 4000;

pub struct HeldOut {
    /// Those that have enough results, in the order of each row's columns.
    pub models: Vec<Model>,
    pub rows: Vec<Row>,
}

impl Router {
    pub(crate) fn held_out(&self, among: &BTreeSet<Model>) -> Result<HeldOut> {
        let examples = &self.artifact.examples;
        let Some(table) = &self.artifact.held_out else {
            let spread = examples.iter().step_by(examples.len().div_ceil(MAX_ROWS_AT_LOAD).max(1));
            let mut again = Self::train(spread.cloned().collect(), self.fit().method, &|_| {})?.held_out(among)?;
            again.rows.iter_mut().for_each(|row| row.reference_cost = self.reference_cost());
            return Ok(again);
        };
        let fair: Vec<_> = examples.iter().enumerate().filter(|(_, example)| is_fair(example)).collect();
        let empty = |_| Row { predicted: Vec::new(), real: Vec::new(), reference_cost: self.reference_cost() };
        let mut held_out = HeldOut { models: Vec::new(), rows: fair.iter().map(empty).collect() };
        let targets = &self.targets;
        for (column, model) in self.fit().models.keys().enumerate().filter(|(_, model)| among.contains(model)) {
            let weights: Vec<_> = fair.iter().map(|(row, _)| targets.weights[[*row, column]]).collect();
            if weights.iter().filter(|weight| **weight > 0.0).count() < MIN_RESULTS {
                continue;
            }
            let mean_weight = weights.iter().sum::<f64>() / weights.len() as f64;
            for (((place, _), weight), row) in fair.iter().zip(weights).zip(&mut held_out.rows) {
                // The doubly robust estimate. Where every model ran on every row, it is the result itself.
                let [(quality, real_quality), (cost, real_cost)] = [column, targets.models() + column].map(|column| {
                    let predicted = targets.possible(column, table[[*place, column]]);
                    (predicted, predicted + weight / mean_weight * (targets.values[[*place, column]] - predicted))
                });
                let unit = targets.mean_costs[column];
                row.predicted.push(Estimate { quality: Some(quality), cost_usd: cost * unit });
                row.real.push(Point { quality: real_quality, cost_usd: real_cost * unit });
            }
            held_out.models.push(model.clone());
        }
        Ok(held_out)
    }
}

/// A pick that could only have gone one way, as a retry does, gave its model other work than the rest had.
fn is_fair(example: &Example) -> bool {
    !example.logged || example.results.values().all(|seen| seen.probability < 1.0 - 1e-9)
}
