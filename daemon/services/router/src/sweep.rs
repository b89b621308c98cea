//! What each cost weight would have given on rows that the router did not learn from.

use std::sync::LazyLock;

use crate::curve::Point;
use crate::{Estimate, Goal, Weight};

/// Neighbouring weights differ by 0.23%.
pub const STEPS_PER_DECADE: usize = 1000;

/// Zero, and then from 0.0001 to 10,000. Each has four figures, so that it can be printed and typed as it is.
pub static WEIGHTS: LazyLock<Vec<Weight>> = LazyLock::new(|| {
    let weight = |step: usize| {
        let figures = 10_f64.powf(3.0 + (step % STEPS_PER_DECADE) as f64 / STEPS_PER_DECADE as f64).round();
        figures / f64::from(10_u32.pow(7 - (step / STEPS_PER_DECADE) as u32))
    };
    let weights = [0.0].into_iter().chain((0..8 * STEPS_PER_DECADE).map(weight));
    weights.map(|weight| weight.try_into().expect("a weight in range")).collect()
});

/// For each model, what was predicted of one prompt and what came of it.
pub struct Row {
    pub predicted: Vec<Estimate>,
    pub real: Vec<Point>,
    /// The unit of the router's cost weights.
    pub reference_cost: f64,
}

impl Row {
    pub fn choice(&self, goal: Goal) -> usize {
        goal.best(&self.predicted, self.reference_cost)
    }
}

/// For each of the [`WEIGHTS`], the mean over the rows of `measure`, which is given a row and the model picked for it.
pub fn means(rows: &[Row], measure: impl Fn(&Row, usize) -> f64) -> Vec<f64> {
    let mut changes = vec![0.0; WEIGHTS.len()];
    for row in rows {
        let mut from = 0;
        let mut before = 0.0;
        // A rising weight never returns to a model that it has left, so a search finds each change.
        while from < WEIGHTS.len() {
            let model = row.choice(Goal::CostWeight(WEIGHTS[from]));
            let value = measure(row, model);
            changes[from] += value - before;
            before = value;
            from += 1 + WEIGHTS[from + 1..].partition_point(|weight| row.choice(Goal::CostWeight(*weight)) == model);
        }
    }
    let mut sum = 0.0;
    let running_mean = |change| {
        sum += change;
        sum / rows.len() as f64
    };
    changes.into_iter().map(running_mean).collect()
}

/// The mean result at each of the [`WEIGHTS`].
pub fn points(rows: &[Row]) -> Vec<Point> {
    let costs = means(rows, |row, model| row.real[model].cost_usd);
    let qualities = means(rows, |row, model| row.real[model].quality);
    costs.into_iter().zip(qualities).map(|(cost_usd, quality)| Point { cost_usd, quality }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_point_is_what_picks_at_its_weight_give() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut row = |_| {
            let predicted = (0..5).map(|_| Estimate { quality: Some(rng.f64()), cost_usd: rng.f64() }).collect();
            let real = (0..5).map(|_| Point { quality: rng.f64(), cost_usd: rng.f64() }).collect();
            Row { predicted, real, reference_cost: 0.7 }
        };
        let rows: Vec<_> = (0..30).map(&mut row).collect();
        for (weight, point) in WEIGHTS.iter().zip(points(&rows)) {
            let picked = Point::mean(rows.iter().map(|row| row.real[row.choice(Goal::CostWeight(*weight))]));
            assert!((picked.quality - point.quality).abs() + (picked.cost_usd - point.cost_usd).abs() < 1e-12);
            assert!(weight.get().to_string().len() <= 9, "{weight:?}");
        }
        assert!(WEIGHTS.is_sorted_by(|a, b| a < b));
    }
}
