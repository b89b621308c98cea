//! What is to be predicted, and the folds that every method is tuned on.
//!
//! A table has a row for each example, and a column for each model's quality followed by one for each model's cost.
//! Costs are in units of their model's mean.

use std::ops::Range;

use fastrand::Rng;
use ndarray::{Array1, Array2, Axis, Slice, Zip};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Model;
use crate::rows::{Example, Observed};

pub const FOLDS: usize = 5;
/// One lucky draw must not outweigh more than this many ordinary rows.
const MAX_WEIGHT: f64 = 20.0;
const MIN_COST: f64 = 0.1;

pub type Table = Array2<f64>;

/// One thing for quality, and another for cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Both_{T}")]
pub struct Both<T> {
    pub quality: T,
    pub cost: T,
}

pub struct Targets {
    pub values: Table,
    /// Zero where a model was not tried, and otherwise the inverse of its chance, scaled to a mean of 1.
    pub weights: Table,
    pub folds: Vec<usize>,
    /// The mean of each column, over all rows.
    pub means: Array1<f64>,
    /// The mean cost of each model, in dollars.
    pub mean_costs: Vec<f64>,
}

impl<T> Both<T> {
    pub fn from_fn(mut make: impl FnMut(Range<usize>) -> T, models: usize) -> Self {
        Self { quality: make(0..models), cost: make(models..2 * models) }
    }

    pub fn of_column(&self, column: usize, columns: usize) -> &T {
        if column < columns / 2 { &self.quality } else { &self.cost }
    }
}

impl Targets {
    pub fn new(examples: &[Example], models: &[Model]) -> Self {
        let shape = (examples.len(), 2 * models.len());
        let mut values = Table::zeros(shape);
        let mut weights = Table::zeros(shape);
        let mut mean_costs = Vec::new();
        let weight = |seen: &Observed| (1.0 / seen.probability).min(MAX_WEIGHT);
        for (column, model) in models.iter().enumerate() {
            let tried = examples.iter().enumerate().filter_map(|(row, one)| Some((row, one.results.get(model)?)));
            let total = tried.clone().map(|(_, seen)| weight(seen)).sum::<f64>();
            let count = tried.clone().count();
            let mean_cost = tried.clone().map(|(_, seen)| weight(seen) * seen.cost).sum::<f64>() / total;
            for (row, seen) in tried {
                let cost = if mean_cost > 0.0 { seen.cost / mean_cost } else { 1.0 };
                for (column, value) in [(column, seen.quality), (models.len() + column, cost)] {
                    (values[[row, column]], weights[[row, column]]) = (value, weight(seen) * count as f64 / total);
                }
            }
            mean_costs.push(mean_cost);
        }
        let means = weighted_means(&values, &weights);
        Self { values, weights, folds: assign_folds(examples.len(), FOLDS), means, mean_costs }
    }

    pub fn models(&self) -> usize {
        self.mean_costs.len()
    }

    /// The weights and the means of what may be learnt from while `fold` is held out.
    pub fn without(&self, fold: usize) -> (Table, Array1<f64>) {
        let mut weights = self.weights.clone();
        self.rows_of(fold).for_each(|row| weights.row_mut(row).fill(0.0));
        let means = weighted_means(&self.values, &weights);
        (weights, means)
    }

    pub fn rows_of(&self, fold: usize) -> impl Iterator<Item = usize> {
        (0..self.folds.len()).filter(move |row| self.folds[*row] == fold)
    }

    /// The mean squared error of some of the columns.
    pub fn error(&self, predicted: &Table, columns: Range<usize>) -> f64 {
        self.row_errors(predicted, columns).sum()
    }

    /// Each row's contribution to the mean squared error.
    fn row_errors(&self, predicted: &Table, columns: Range<usize>) -> Array1<f64> {
        let [predicted, values, weights] =
            [predicted, &self.values, &self.weights].map(|table| table.slice_axis(Axis(1), columns.clone().into()));
        let squares = Zip::from(predicted).and(values).and(weights).map_collect(|predicted, value, weight| {
            weight * (self.possible(columns.start, *predicted) - value).powi(2)
        });
        squares.sum_axis(Axis(1)) / weights.sum()
    }

    pub fn errors(&self, predicted: &Table) -> Both<f64> {
        Both::from_fn(|columns| self.error(predicted, columns), self.models())
    }

    /// The nearest value that the column can have.
    pub fn possible(&self, column: usize, value: f64) -> f64 {
        if column < self.models() { value.clamp(0.0, 1.0) } else { value.max(MIN_COST) }
    }

    /// The best of the `settings`, which go from the smoothest fit to the closest, and their held-out predictions.
    ///
    /// For quality that is the first within a standard error of the least error, since a fit to noise sends work to
    /// models that fail it. For cost it is the least, since smoothing away real differences loses what routing saves.
    pub fn tune<S: Copy>(&self, settings: &[S], held_out: &[Table]) -> (Both<S>, Table) {
        let mut best = Table::zeros(self.values.dim());
        let choose = |columns: Range<usize>| {
            let errors: Vec<_> = held_out.iter().map(|predicted| self.row_errors(predicted, columns.clone())).collect();
            let closest = least(errors.iter().map(|rows| rows.sum()));
            let is_as_good = |rows: &Array1<f64>| {
                let excess = rows - &errors[closest];
                columns.start < self.models() && excess.sum() <= excess.std(0.0) * (excess.len() as f64).sqrt()
            };
            let place = errors.iter().position(is_as_good).unwrap_or(closest);
            let part = Slice::from(columns);
            best.slice_axis_mut(Axis(1), part).assign(&held_out[place].slice_axis(Axis(1), part));
            settings[place]
        };
        (Both::from_fn(choose, self.models()), best)
    }
}

/// The index of the smallest value, or of the first if several tie.
pub fn least(values: impl Iterator<Item = f64>) -> usize {
    values.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(place, _)| place)
}

/// A fold for each row, the same every time.
pub fn assign_folds(rows: usize, folds: usize) -> Vec<usize> {
    let mut dealt: Vec<_> = (0..rows).map(|row| row % folds).collect();
    Rng::with_seed(0).shuffle(&mut dealt);
    dealt
}

fn weighted_means(values: &Table, weights: &Table) -> Array1<f64> {
    let sums = (values * weights).sum_axis(Axis(0));
    let totals = weights.sum_axis(Axis(0));
    let unknown = Both { quality: 0.5, cost: 1.0 };
    Array1::from_shape_fn(sums.len(), |column| {
        if totals[column] > 0.0 { sums[column] / totals[column] } else { *unknown.of_column(column, sums.len()) }
    })
}
