//! The mean result on the most similar training prompts.

use ndarray::Array1;
use serde::{Deserialize, Serialize};

use super::corpus::Corpus;
use super::targets::{Both, FOLDS, Table, Targets};
use crate::Query;

const SIZES: [usize; 7] = [400, 200, 100, 50, 20, 10, 5];

#[derive(Serialize, Deserialize)]
pub struct Knn {
    pub k: Both<usize>,
}

impl Knn {
    /// Tunes by cross-validation, and also returns each row's held-out prediction.
    pub fn tune(corpus: &Corpus, queries: &[&Query], targets: &Targets, progress: impl Fn(f64)) -> (Self, Table) {
        let mut held_out = vec![Table::zeros(targets.values.dim()); SIZES.len()];
        for fold in 0..FOLDS {
            progress(fold as f64 / FOLDS as f64);
            let (_, means) = targets.without(fold);
            let hidden: Vec<_> = targets.rows_of(fold).collect();
            for &row in &hidden {
                let mut similarities = corpus.similarities(queries[row]);
                hidden.iter().for_each(|other| similarities[*other] = 0.0);
                let near = nearest(&similarities, SIZES[0]);
                for (table, k) in held_out.iter_mut().zip(SIZES) {
                    table.row_mut(row).assign(&average(&near, Both { quality: k, cost: k }, targets, &means));
                }
            }
        }
        let (k, held_out) = targets.tune(&SIZES, &held_out);
        (Self { k }, held_out)
    }

    pub fn predict(&self, similarities: &[f32], targets: &Targets) -> Array1<f64> {
        average(&nearest(similarities, self.k.quality.max(self.k.cost)), self.k, targets, &targets.means)
    }
}

/// Up to `k` rows that have something in common with the prompt, the nearest first.
fn nearest(similarities: &[f32], k: usize) -> Vec<(usize, f32)> {
    let mut near: Vec<_> = similarities.iter().copied().enumerate().filter(|(_, similar)| *similar > 0.0).collect();
    let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    if near.len() > k {
        near.select_nth_unstable_by(k, order);
        near.truncate(k);
    }
    near.sort_unstable_by(order);
    near
}

/// The overall mean counts as one more neighbour, so a model that none of them tried still has an estimate.
fn average(near: &[(usize, f32)], k: Both<usize>, targets: &Targets, means: &Array1<f64>) -> Array1<f64> {
    Array1::from_shape_fn(means.len(), |column| {
        let mut sum = means[column];
        let mut total = 1.0;
        for (row, _) in near.iter().take(*k.of_column(column, means.len())) {
            let weight = targets.weights[[*row, column]];
            (sum, total) = (sum + weight * targets.values[[*row, column]], total + weight);
        }
        sum / total
    })
}
