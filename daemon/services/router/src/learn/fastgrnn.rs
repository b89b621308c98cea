//! A FastGRNN (Kusupati et al., 2018) that reads a prompt in a few stretches, trained by backpropagation with Adam.
//!
//! ```text
//! a = x W + h U + c P      x: the learnt vectors of a stretch's words    c: the prompt's shape and embedding
//! z = σ(a + b_z)
//! h ← (ζ (1 - z) + ν) ⊙ tanh(a + b_h) + z ⊙ h
//! ```

use fastrand::Rng;
use ndarray::{Array1, Array2, Axis};
use serde::{Deserialize, Serialize};

use super::bandit::normal;
use super::targets::{FOLDS, Table, Targets, least};
use crate::Query;

const STEPS: usize = 4;
const VOCABULARY: usize = 4096;
const INPUT: usize = 8;
const HIDDEN: usize = 16;
const BATCH: usize = 32;
const LEARNING_RATE: f64 = 0.003;
const MAX_EPOCHS: usize = 6;
/// A small set is gone through several times in one epoch.
const MIN_BATCHES: usize = 25;

type Matrix = Array2<f64>;

#[derive(Serialize, Deserialize)]
pub struct FastGrnn {
    pub epochs: usize,
    weights: Weights,
}

/// The network's parameters, or a gradient with respect to them.
#[derive(Clone, Serialize, Deserialize)]
struct Weights {
    words: Matrix,
    w: Matrix,
    u: Matrix,
    p: Matrix,
    gate_bias: Matrix,
    update_bias: Matrix,
    /// The logits of ζ and ν.
    mixing: Matrix,
    output: Matrix,
}

struct Batch<'a> {
    queries: Vec<&'a Query>,
    context: Matrix,
}

/// What one step of the forward pass leaves for the backward one.
struct Step {
    input: Matrix,
    before: Matrix,
    gate: Matrix,
    update: Matrix,
}

/// The training rows.
#[derive(Clone, Copy)]
pub struct TrainingSet<'a> {
    pub queries: &'a [&'a Query],
    pub context: &'a Matrix,
    pub targets: &'a Targets,
}

impl FastGrnn {
    /// Stops at the epoch that does best on held-out folds, and also gives those predictions.
    pub fn tune(training: TrainingSet, progress: impl Fn(f64)) -> (Self, Table) {
        let targets = training.targets;
        let mut held_out = vec![Table::zeros(targets.values.dim()); MAX_EPOCHS];
        for fold in 0..FOLDS {
            progress(fold as f64 / (FOLDS + 1) as f64);
            let (weights, means) = targets.without(fold);
            let hidden: Vec<_> = targets.rows_of(fold).collect();
            let batch = training.batch(&hidden);
            training.train(&weights, &means, MAX_EPOCHS, |epoch, net| {
                let predicted = net.forward(&batch).1.dot(&net.output) + &means;
                hidden
                    .iter()
                    .zip(predicted.rows())
                    .for_each(|(row, found)| held_out[epoch].row_mut(*row).assign(&found));
            });
        }
        // One net predicts both, and a product needs no common unit.
        let best = least(held_out.iter().map(|table| targets.errors(table)).map(|error| error.quality * error.cost));
        let weights = training.train(&targets.weights, &targets.means, best + 1, |_, _| {});
        (Self { epochs: best + 1, weights }, held_out.swap_remove(best))
    }

    pub fn predict(&self, query: &Query, context: Array1<f64>, targets: &Targets) -> Array1<f64> {
        let (_, state) = self.weights.forward(&Batch { queries: vec![query], context: context.insert_axis(Axis(0)) });
        state.row(0).dot(&self.weights.output) + &targets.means
    }
}

impl<'a> TrainingSet<'a> {
    fn batch(self, rows: &[usize]) -> Batch<'a> {
        let context = Matrix::from_shape_fn((rows.len(), self.context.ncols()), |(i, j)| self.context[[rows[i], j]]);
        Batch { queries: rows.iter().map(|row| self.queries[*row]).collect(), context }
    }

    fn train(
        self,
        weights: &Table,
        means: &Array1<f64>,
        epochs: usize,
        mut after: impl FnMut(usize, &Weights),
    ) -> Weights {
        let mut rng = Rng::with_seed(0);
        let centred = &self.targets.values - means;
        let mut net = Weights::random(self.context.ncols(), means.len(), &mut rng);
        let mut adam = Adam { momentum: net.zeroed(), energy: net.zeroed(), steps: 0 };
        let mut rows: Vec<_> = (0..weights.nrows()).filter(|row| weights.row(*row).sum() > 0.0).collect();
        for epoch in 0..epochs {
            rng.shuffle(&mut rows);
            for rows in rows.chunks(BATCH).cycle().take(rows.len().div_ceil(BATCH).max(MIN_BATCHES)) {
                let wanted = centred.select(Axis(0), rows);
                let weights = weights.select(Axis(0), rows) / BATCH as f64;
                adam.step(net.gradient(&self.batch(rows), &wanted, &weights), &mut net);
            }
            after(epoch, &net);
        }
        net
    }
}

impl Weights {
    fn random(context: usize, outputs: usize, rng: &mut Rng) -> Self {
        let mut noise = |shape: (usize, usize), size: f64| Matrix::from_shape_simple_fn(shape, || size * normal(rng));
        Self {
            // Zero, so that a word which was never seen says nothing.
            words: Matrix::zeros((VOCABULARY, INPUT)),
            w: noise((INPUT, HIDDEN), 0.3),
            u: noise((HIDDEN, HIDDEN), 0.1),
            p: noise((context, HIDDEN), 0.1),
            gate_bias: Matrix::ones((1, HIDDEN)),
            update_bias: Matrix::zeros((1, HIDDEN)),
            mixing: ndarray::array![[1.0, -4.0]],
            output: noise((HIDDEN, outputs), 0.1),
        }
    }

    fn parts(&mut self) -> [&mut Matrix; 8] {
        let Self { words, w, u, p, gate_bias, update_bias, mixing, output } = self;
        [words, w, u, p, gate_bias, update_bias, mixing, output]
    }

    fn zeroed(&self) -> Self {
        let mut zeroed = self.clone();
        zeroed.parts().into_iter().for_each(|part| part.fill(0.0));
        zeroed
    }

    fn zeta_and_nu(&self) -> (f64, f64) {
        (sigmoid(self.mixing[[0, 0]]), sigmoid(self.mixing[[0, 1]]))
    }

    /// Returns what each step computed, and the last state.
    fn forward(&self, batch: &Batch) -> (Vec<Step>, Matrix) {
        let rows = batch.queries.len();
        let context = batch.context.dot(&self.p);
        let (zeta, nu) = self.zeta_and_nu();
        let mut steps = Vec::new();
        let mut state = Matrix::zeros((rows, HIDDEN));
        for step in 0..STEPS {
            let mut input = Matrix::zeros((rows, INPUT));
            batch.each_word(step, |row, word, weight| input.row_mut(row).scaled_add(weight, &self.words.row(word)));
            let shared = input.dot(&self.w) + state.dot(&self.u) + &context;
            let gate = (&shared + &self.gate_bias).mapv_into(sigmoid);
            let update = (shared + &self.update_bias).mapv_into(f64::tanh);
            let next = gate.mapv(|z| zeta * (1.0 - z) + nu) * &update + &gate * &state;
            steps.push(Step { input, before: std::mem::replace(&mut state, next), gate, update });
        }
        (steps, state)
    }

    /// The gradient of half the weighted sum of squared errors.
    fn gradient(&self, batch: &Batch, wanted: &Matrix, weights: &Matrix) -> Self {
        let (steps, state) = self.forward(batch);
        let (zeta, nu) = self.zeta_and_nu();
        let mut slope = self.zeroed();
        let d_output = (state.dot(&self.output) - wanted) * weights;
        slope.output = state.t().dot(&d_output);
        let mut d_state = d_output.dot(&self.output.t());
        for (step, Step { input, before, gate, update }) in steps.iter().enumerate().rev() {
            let d_mix = &d_state * update;
            slope.mixing[[0, 0]] += (&d_mix * (1.0 - gate)).sum() * zeta * (1.0 - zeta);
            slope.mixing[[0, 1]] += d_mix.sum() * nu * (1.0 - nu);
            let d_gate = (before - zeta * update) * &d_state * gate.mapv(|z| z * (1.0 - z));
            let d_update = gate.mapv(|z| zeta * (1.0 - z) + nu) * &d_state * update.mapv(|h| 1.0 - h * h);
            slope.gate_bias += &d_gate.sum_axis(Axis(0));
            slope.update_bias += &d_update.sum_axis(Axis(0));

            let d_shared = d_gate + d_update;
            slope.w += &input.t().dot(&d_shared);
            slope.u += &before.t().dot(&d_shared);
            slope.p += &batch.context.t().dot(&d_shared);
            let d_input = d_shared.dot(&self.w.t());
            batch.each_word(step, |row, word, weight| slope.words.row_mut(word).scaled_add(weight, &d_input.row(row)));
            d_state = d_state * gate + d_shared.dot(&self.u.t());
        }
        slope
    }
}

impl Batch<'_> {
    /// Visits the words of each row's stretch number `step`, with their share in its input.
    fn each_word(&self, step: usize, mut visit: impl FnMut(usize, usize, f64)) {
        for (row, Query { words, .. }) in self.queries.iter().enumerate() {
            let stretch = &words[words.len() * step / STEPS..words.len() * (step + 1) / STEPS];
            let weight = (stretch.len() as f64).sqrt().recip();
            stretch.iter().for_each(|word| visit(row, *word as usize % VOCABULARY, weight));
        }
    }
}

struct Adam {
    momentum: Weights,
    energy: Weights,
    steps: i32,
}

impl Adam {
    fn step(&mut self, mut slope: Weights, net: &mut Weights) {
        const DECAY: (f64, f64) = (0.9, 0.999);
        self.steps += 1;
        let rate = LEARNING_RATE * (1.0 - DECAY.1.powi(self.steps)).sqrt() / (1.0 - DECAY.0.powi(self.steps));
        let history = self.momentum.parts().into_iter().zip(self.energy.parts());
        for ((part, slope), (momentum, energy)) in net.parts().into_iter().zip(slope.parts()).zip(history) {
            ndarray::azip!((weight in part, &slope in &*slope, momentum in momentum, energy in energy) {
                *momentum = DECAY.0 * *momentum + (1.0 - DECAY.0) * slope;
                *energy = DECAY.1 * *energy + (1.0 - DECAY.1) * slope * slope;
                *weight -= rate * *momentum / (energy.sqrt() + 1e-8);
            });
        }
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gradients_match_numerical_ones() {
        let mut rng = Rng::with_seed(2);
        let queries = ["one two three four five six seven two nine", "short", "a b c d e"]
            .map(|text| Query::new(text, None).unwrap());
        let mut net = Weights::random(5, 4, &mut rng);
        net.parts().into_iter().for_each(|part| part.mapv_inplace(|_| 0.5 * normal(&mut rng)));
        let mut noise = |columns| Matrix::from_shape_simple_fn((3, columns), || rng.f64());
        let batch = Batch { queries: queries.iter().collect(), context: noise(5) };
        let wanted = noise(4);
        let weights = noise(4);
        let loss = |net: &Weights| ((net.forward(&batch).1.dot(&net.output) - &wanted).pow2() * &weights).sum() / 2.0;

        let mut slope = net.gradient(&batch, &wanted, &weights);
        let used: Vec<_> =
            queries.iter().flat_map(|query| &query.words).map(|word| *word as usize % VOCABULARY).collect();
        for (part, slope) in slope.parts().into_iter().enumerate() {
            assert!(slope.iter().any(|slope| slope.abs() > 1e-3), "part {part} has a gradient");
            for (at, slope) in slope.indexed_iter().filter(|(at, _)| part > 0 || at.0 == 0 || used.contains(&at.0)) {
                let mut nudged = |by: f64| {
                    net.parts()[part][at] += by;
                    loss(&net)
                };
                let above = nudged(1e-5);
                let below = nudged(-2e-5);
                let _ = nudged(1e-5);
                let numerical = (above - below) / 2e-5;
                assert!((numerical - slope).abs() < 1e-7, "part {part} at {at:?}: {numerical} and {slope}");
            }
        }
    }
}
