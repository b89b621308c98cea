//! Random mixing: picks that are dealt between two models, whatever the prompt asks. A router has to beat it.

use crate::curve::{Frame, Point};
use crate::sweep::Row;

#[derive(Clone, Copy)]
pub struct Mix {
    cheaper: usize,
    dearer: usize,
    /// The dearer model's share.
    percent: f64,
}

impl Mix {
    fn only(model: usize) -> Self {
        Self { cheaper: model, dearer: model, percent: 100.0 }
    }

    pub fn shares(self) -> [(usize, f64); 2] {
        [(self.cheaper, (100.0 - self.percent) / 100.0), (self.dearer, self.percent / 100.0)]
    }

    /// The mean result, given each model's.
    pub fn of(self, results: &[Point]) -> Point {
        Point::weighted(self.shares().map(|(model, share)| (results[model], share)))
    }

    /// The mean over the rows of `measure`, which is given a row and the model that it is dealt to.
    pub fn mean(self, rows: &[Row], measure: impl Fn(&Row, usize) -> f64) -> f64 {
        let parts = rows.iter().flat_map(|row| self.shares().map(|(model, share)| share * measure(row, model)));
        parts.sum::<f64>() / rows.len() as f64
    }
}

pub struct Mixing<'a> {
    singles: &'a [Point],
    /// The models that are worth mixing, cheapest first. The last is the best.
    hull: Vec<usize>,
}

impl<'a> Mixing<'a> {
    pub fn new(singles: &'a [Point]) -> Self {
        let hull = Frame::of(singles).hull(singles.to_vec());
        let hull = hull.iter().filter_map(|corner| singles.iter().position(|single| single == corner)).collect();
        Self { singles, hull }
    }

    pub fn best_model(&self) -> usize {
        self.hull[self.hull.len() - 1]
    }

    /// The cheapest mix that `is_enough`, or else the best model alone.
    pub fn cheapest(&self, is_enough: impl Fn(&Mix) -> bool) -> Mix {
        let mut mixes = self.hull.windows(2).flat_map(|pair| {
            (0..100).map(|percent| Mix { cheaper: pair[0], dearer: pair[1], percent: f64::from(percent) })
        });
        mixes.find(is_enough).unwrap_or(Mix::only(self.best_model()))
    }

    /// How much more quality each row's `picked` result has than mixing would have bought for the same money.
    pub fn gains(&self, rows: &[Row], picked: &[Point]) -> Vec<f64> {
        let cost = Point::mean(picked.iter().copied()).cost_usd;
        let (mix, slope) = match self.hull.windows(2).find(|pair| cost < self.singles[pair[1]].cost_usd) {
            Some(&[cheaper, dearer]) => {
                let [low, high] = [cheaper, dearer].map(|model| self.singles[model]);
                let span = high.cost_usd - low.cost_usd;
                let percent = (100.0 * (cost - low.cost_usd) / span).max(0.0);
                (Mix { cheaper, dearer, percent }, (high.quality - low.quality) / span)
            }
            _ => (Mix::only(self.best_model()), 0.0),
        };
        let worth = |point: Point| point.quality - slope * point.cost_usd;
        rows.iter().zip(picked).map(|(row, picked)| worth(*picked) - worth(mix.of(&row.real))).collect()
    }
}
