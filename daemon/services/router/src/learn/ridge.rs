//! Kernel ridge regression, with weights, solved by conjugate gradients for all columns at once.

use ndarray::{Array1, Array2, Axis, concatenate};
use serde::{Deserialize, Serialize};

use super::corpus::Kernel;
use super::targets::{Both, FOLDS, Table, Targets};

/// From the largest down, so that each solution starts the next.
const LAMBDAS: [f64; 9] = [1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1];
const MAX_ITERATIONS: usize = 500;
/// Residuals, relative to the targets, at which to stop.
const TUNING_TOLERANCE: f64 = 1e-3;
const FINAL_TOLERANCE: f64 = 1e-7;

#[derive(Serialize, Deserialize)]
pub struct Ridge {
    pub lambda: Both<f64>,
    /// For each column of the targets, a coefficient for each training row.
    coefficients: Array2<f64>,
}

/// `(S K S + λ I) z = S y` for each column, where `S²` is that column's weights. The coefficients are `S z`.
struct System<'a> {
    kernel: &'a Kernel<'a>,
    roots: Table,
    right: Table,
    solution: Table,
}

impl Ridge {
    /// Tunes by cross-validation, and also returns each row's held-out prediction.
    pub fn tune(kernel: &Kernel, targets: &Targets, progress: impl Fn(f64)) -> (Self, Table) {
        let columns = targets.values.ncols();
        let folds: Vec<_> = (0..FOLDS).map(|fold| targets.without(fold)).collect();
        let side_by_side = |tables: Vec<Table>| {
            let joined = concatenate(Axis(1), &tables.iter().map(|table| table.view()).collect::<Vec<_>>());
            joined.expect("tables of one height").as_standard_layout().into_owned()
        };
        let weights = side_by_side(folds.iter().map(|(weights, _)| weights.clone()).collect());
        let centred = side_by_side(folds.iter().map(|(_, means)| &targets.values - means).collect());
        let mut system = System::new(kernel, &weights, &centred);
        let mut held_out = Vec::new();
        for lambda in LAMBDAS {
            progress(held_out.len() as f64 / LAMBDAS.len() as f64);
            let fitted = kernel.times(&system.solve(&Array1::from_elem(FOLDS * columns, lambda), TUNING_TOLERANCE));
            held_out.push(Table::from_shape_fn(targets.values.dim(), |(row, column)| {
                let fold = targets.folds[row];
                folds[fold].1[column] + fitted[[row, fold * columns + column]]
            }));
        }
        let (lambda, held_out) = targets.tune(&LAMBDAS, &held_out);
        (Self::fit(kernel, targets, lambda), held_out)
    }

    fn fit(kernel: &Kernel, targets: &Targets, lambda: Both<f64>) -> Self {
        let columns = targets.values.ncols();
        let lambdas = Array1::from_shape_fn(columns, |column| *lambda.of_column(column, columns));
        let mut system = System::new(kernel, &targets.weights, &(&targets.values - &targets.means));
        Self { lambda, coefficients: system.solve(&lambdas, FINAL_TOLERANCE).t().as_standard_layout().into_owned() }
    }

    pub fn predict(&self, kernel_row: &Array1<f64>, targets: &Targets) -> Array1<f64> {
        self.coefficients.dot(kernel_row) + &targets.means
    }
}

impl<'a> System<'a> {
    fn new(kernel: &'a Kernel, weights: &Table, centred: &Table) -> Self {
        let roots = weights.sqrt();
        Self { kernel, right: &roots * centred, solution: Table::zeros(roots.dim()), roots }
    }

    fn solve(&mut self, lambdas: &Array1<f64>, tolerance: f64) -> Table {
        let apply = |vectors: &Table| self.kernel.times(&(vectors * &self.roots)) * &self.roots + vectors * lambdas;
        let dots = |a: &Table, b: &Table| (a * b).sum_axis(Axis(0));
        let enough = dots(&self.right, &self.right) * tolerance.powi(2) + 1e-24;
        let mut residual = &self.right - apply(&self.solution);
        let mut direction = residual.clone();
        let mut size = dots(&residual, &residual);
        for _ in 0..MAX_ITERATIONS {
            // A column that is solved stands still while the others go on.
            let open: Vec<_> = size.iter().zip(&enough).map(|(size, enough)| size > enough).collect();
            if !open.contains(&true) {
                break;
            }
            let ratio = |above: &Array1<f64>, below: &Array1<f64>| {
                Array1::from_shape_fn(
                    open.len(),
                    |column| if open[column] { above[column] / below[column] } else { 0.0 },
                )
            };
            let image = apply(&direction);
            let step = ratio(&size, &dots(&direction, &image));
            self.solution += &(&direction * &step);
            residual -= &(image * &step);
            let smaller = dots(&residual, &residual);
            direction = direction * ratio(&smaller, &size) + &residual;
            size = smaller;
        }
        &self.solution * &self.roots
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::learn::corpus::Corpus;
    use crate::learn::tests::examples;
    use crate::{Catalog, Query, rows};

    /// Prompts of one length with no word in common have the kernel `I + 11ᵀ`. Centred targets are an eigenvector of it,
    /// so each is fitted as `mean + (y - mean) / (1 + λ)`.
    #[test]
    fn the_fit_matches_a_closed_form() {
        let cases = [("aa", 1.0, 1.0), ("bb", 0.0, 2.0), ("cc", 0.5, 6.0), ("dd", 0.9, 3.0)];
        let line =
            |(prompt, q, c)| format!(r#"{{"prompt":"{prompt}","outcomes":{{"m":{{"quality":{q},"cost_usd":{c}}}}}}}"#);
        let examples = rows::examples(&cases.map(line).join("\n"), &Catalog::default()).unwrap();
        let corpus = Corpus::new(&examples.iter().map(|one| &one.query).collect::<Vec<_>>());
        let targets = Targets::new(&examples, &["m".parse().unwrap()]);
        let ridge = Ridge::fit(&corpus.kernel(), &targets, Both { quality: 3.0, cost: 0.25 });
        for (prompt, quality, cost) in cases.into_iter().chain([("ee", 0.6, 3.0)]) {
            let query = Query::new(prompt, None).unwrap();
            let found = ridge.predict(&corpus.kernel_row(&query, &corpus.similarities(&query)), &targets);
            let expected = [0.6 + (quality - 0.6) / 4.0, 1.0 + (cost / 3.0 - 1.0) / 1.25];
            assert!(
                (found[0] - expected[0]).abs() < 1e-6 && (found[1] - expected[1]).abs() < 1e-6,
                "{prompt}: {found}"
            );
        }
    }

    /// At the optimum each coefficient is its row's weighted residual over λ.
    #[test]
    fn the_fit_is_optimal_with_weights_gaps_and_embeddings() {
        let mut examples = examples(60, 3);
        let mut rng = fastrand::Rng::with_seed(3);
        let models: Vec<_> = examples[0].results.keys().cloned().collect();
        for (row, example) in examples.iter_mut().enumerate() {
            example.query.embedding = (row % 7 > 0).then(|| vec![rng.f32(), rng.f32(), 1.0].try_into().unwrap());
            example.results.retain(|model, _| row % 3 > 0 || *model == models[0]);
            example.results.values_mut().for_each(|seen| seen.probability = 0.2 + 0.8 * rng.f64());
        }
        let corpus = Corpus::new(&examples.iter().map(|one| &one.query).collect::<Vec<_>>());
        let targets = Targets::new(&examples, &models);
        let ridge = Ridge::fit(&corpus.kernel(), &targets, Both { quality: 0.5, cost: 0.5 });
        for (row, example) in examples.iter().enumerate() {
            let kernel_row = corpus.kernel_row(&example.query, &corpus.similarities(&example.query));
            let residual = (&targets.values.row(row) - ridge.predict(&kernel_row, &targets)) * targets.weights.row(row);
            let gap = residual / 0.5 - ridge.coefficients.column(row);
            assert!(gap.iter().all(|gap| gap.abs() < 1e-4), "row {row}: {gap}");
        }
    }
}
