//! Confidence bounds on a mean, on a 95th percentile, and on the ratio of two of them.

/// One-sided, at 99%.
const Z: f64 = 2.326;
const PERCENTILE: f64 = 0.95;
/// A ratio beyond this is as good as unbounded.
const MAX_RATIO: f64 = 1e6;

/// A value that is not negative, and its weight.
pub type Weighted = (f64, f64);

/// An estimate, and how far the truth may lie on each side.
#[derive(Clone, Copy)]
pub struct Bounded {
    pub value: f64,
    below: f64,
    above: f64,
}

impl Bounded {
    /// The mean of a sample of at least two values.
    pub fn mean(sample: &[Weighted]) -> Self {
        let total = total(sample);
        let size = effective_size(sample);
        let value = sample.iter().map(|(x, weight)| x * weight).sum::<f64>() / total;
        let variance = sample.iter().map(|(x, weight)| (weight * (x - value) / total).powi(2)).sum::<f64>();
        let freedom = (size - 1.0).max(1.0);
        // Student's t, to first order.
        let reach = Z * (1.0 + (Z * Z + 1.0) / (4.0 * freedom)) * (variance * size / freedom).sqrt();
        Self { value, below: reach.min(value), above: reach }
    }

    /// Of values from 0 to 1. The bounds count one more of each end, so a short run of successes proves little.
    pub fn score(sample: &[Weighted]) -> Self {
        Self::allowing(&[0.0, 1.0], Self::mean, sample)
    }

    /// The `estimate` of the sample, with bounds that would also hold had it held the `unseen` values.
    pub fn allowing(unseen: &[f64], estimate: fn(&[Weighted]) -> Self, sample: &[Weighted]) -> Self {
        let seen = estimate(sample);
        let weight = total(sample) / effective_size(sample);
        if unseen.is_empty() {
            return seen;
        }
        let padded = estimate(&Vec::from_iter(sample.iter().copied().chain(unseen.iter().map(|x| (*x, weight)))));
        let shift = padded.value - seen.value;
        Self { below: seen.below.max(padded.below - shift), above: seen.above.max(padded.above + shift), ..seen }
    }

    /// From order statistics, so it assumes no distribution. Under about 100 values it has no upper bound.
    pub fn p95(sample: &[Weighted]) -> Self {
        let mut sorted = sample.to_vec();
        let total = total(sample);
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        let at = |share: f64| {
            let mut passed = 0.0;
            let reaches = |(_, weight): &&Weighted| {
                passed += weight;
                passed >= share * total
            };
            sorted.iter().find(reaches).map_or(f64::INFINITY, |(x, _)| *x)
        };
        let value = at(PERCENTILE);
        let reach = Z * (PERCENTILE * (1.0 - PERCENTILE) / effective_size(sample)).sqrt();
        Self { value, below: value - at(PERCENTILE - reach), above: at(PERCENTILE + reach) - value }
    }

    /// `self / base` and its lower and upper bounds, by Donner and Zou's recovery of variance estimates.
    /// `None` is unbounded.
    pub fn over(self, base: Self) -> [Option<f64>; 3] {
        if self.value + self.above + base.value + base.above == 0.0 {
            return [Some(1.0); 3];
        }
        let gap = |ratio: f64| self.value - ratio * base.value;
        let low = crossing(|ratio| gap(ratio) - self.below.hypot(ratio * base.above)).or(Some(MAX_RATIO));
        let high = crossing(|ratio| gap(ratio) + self.above.hypot(ratio * base.below));
        [Some(self.value / base.value).filter(|ratio| *ratio <= MAX_RATIO), low, high]
    }
}

/// Where a falling function stops being positive.
fn crossing(function: impl Fn(f64) -> f64) -> Option<f64> {
    let mut low = 0.0;
    let mut high = MAX_RATIO;
    if function(high) > 0.0 {
        return None;
    }
    for _ in 0..64 {
        let middle = f64::midpoint(low, high);
        *if function(middle) > 0.0 { &mut low } else { &mut high } = middle;
    }
    Some(high)
}

fn total(sample: &[Weighted]) -> f64 {
    sample.iter().map(|(_, weight)| weight).sum()
}

/// Kish's effective sample size.
fn effective_size(sample: &[Weighted]) -> f64 {
    total(sample).powi(2) / sample.iter().map(|(_, weight)| weight * weight).sum::<f64>()
}
