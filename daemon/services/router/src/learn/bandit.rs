//! Thompson sampling: a Beta belief about each model's quality in each of the rule's three tiers.

use fastrand::Rng;
use ndarray::Array1;

use super::targets::{FOLDS, Table, Targets};
use crate::Query;
use crate::rule::{TIERS, tier};

/// For each tier, a belief for each model.
pub struct Bandit([Vec<Belief>; TIERS]);

#[derive(Clone, Copy)]
pub struct Belief {
    wins: f64,
    losses: f64,
    /// The total cost, in units of the model's mean cost.
    spent: f64,
}

impl Bandit {
    /// Fits the beliefs to the rows outside the fold `held_out`.
    pub fn fit(queries: &[&Query], targets: &Targets, held_out: Option<usize>) -> Self {
        let models = targets.models();
        let mut bandit = Self(std::array::from_fn(|_| vec![Belief::default(); models]));
        for (row, query) in queries.iter().enumerate().filter(|(row, _)| Some(targets.folds[*row]) != held_out) {
            let beliefs = bandit.0[tier(query)].iter_mut().enumerate();
            for (model, belief) in beliefs.filter(|(model, _)| targets.weights[[row, *model]] > 0.0) {
                belief.update(targets.values[[row, model]], targets.values[[row, models + model]]);
            }
        }
        bandit
    }

    /// Each row's prediction from the folds that it is not in.
    pub fn held_out(queries: &[&Query], targets: &Targets) -> Table {
        let mut table = Table::zeros(targets.values.dim());
        for fold in 0..FOLDS {
            let bandit = Self::fit(queries, targets, Some(fold));
            targets.rows_of(fold).for_each(|row| table.row_mut(row).assign(&bandit.predict(queries[row])));
        }
        table
    }

    /// The means of its beliefs.
    pub fn predict(&self, query: &Query) -> Array1<f64> {
        let beliefs = &self.0[tier(query)];
        let qualities = beliefs.iter().map(|belief| belief.wins / belief.trials());
        qualities.chain(beliefs.iter().map(|belief| belief.spent / belief.trials())).collect()
    }

    pub fn beliefs(&mut self, query: &Query) -> &mut [Belief] {
        &mut self.0[tier(query)]
    }
}

/// Beta(1, 1), as if from two trials of average cost.
impl Default for Belief {
    fn default() -> Self {
        Self { wins: 1.0, losses: 1.0, spent: 2.0 }
    }
}

impl Belief {
    pub fn update(&mut self, quality: f64, cost: f64) {
        *self = Self { wins: self.wins + quality, losses: self.losses + 1.0 - quality, spent: self.spent + cost };
    }

    pub fn draw(&self, rng: &mut Rng) -> f64 {
        let wins = gamma(self.wins, rng);
        let losses = gamma(self.losses, rng);
        wins / (wins + losses)
    }

    fn trials(&self) -> f64 {
        self.wins + self.losses
    }
}

/// Marsaglia and Tsang's method, for a shape of at least 1. It accepts over 95% of its tries.
fn gamma(shape: f64, rng: &mut Rng) -> f64 {
    let d = shape - 1.0 / 3.0;
    loop {
        let x = normal(rng);
        let v = (1.0 + x / (9.0 * d).sqrt()).powi(3);
        if v > 0.0 && rng.f64().ln() < x * x / 2.0 + d * (1.0 - v + v.ln()) {
            return d * v;
        }
    }
}

/// Box and Muller's method.
pub fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_have_the_mean_and_the_variance_of_their_beta() {
        let mut rng = Rng::with_seed(5);
        for (wins, losses) in [(1.0, 1.0), (2.5, 8.0), (90.0, 10.0)] {
            let draws = Array1::from_shape_simple_fn(20_000, || Belief { wins, losses, spent: 0.0 }.draw(&mut rng));
            let mean: f64 = wins / (wins + losses);
            let variance = mean * (1.0 - mean) / (wins + losses + 1.0);
            assert!((draws.mean().unwrap() - mean).abs() < 0.006, "{wins} {losses}");
            assert!((draws.var(0.0) / variance - 1.0).abs() < 0.04, "{wins} {losses}");
        }
    }
}
