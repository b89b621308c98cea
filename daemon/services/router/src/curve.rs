//! The cost-quality curve of a set of operating points, and the two figures that sum it up.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const KEPT_QUALITY: f64 = 0.95;
const AUC_STEPS: usize = 1000;

/// Means over the rows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "CurvePoint")]
pub struct Point {
    pub cost_usd: f64,
    pub quality: f64,
}

/// A mean result as shares of the best single model's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "KeptShares")]
pub struct Kept {
    pub quality: f64,
    pub cost: f64,
}

impl Point {
    /// The shares add up to 1.
    pub(crate) fn weighted(parts: impl IntoIterator<Item = (Self, f64)>) -> Self {
        parts.into_iter().fold(Self { cost_usd: 0.0, quality: 0.0 }, |sum, (part, share)| Self {
            cost_usd: sum.cost_usd + share * part.cost_usd,
            quality: sum.quality + share * part.quality,
        })
    }

    pub(crate) fn mean(points: impl ExactSizeIterator<Item = Self>) -> Self {
        let share = 1.0 / points.len() as f64;
        Self::weighted(points.map(|point| (point, share)))
    }

    /// An estimate from rows with gaps may stray out of range.
    pub(crate) fn possible(self) -> Self {
        Self { cost_usd: self.cost_usd.max(0.0), quality: self.quality.clamp(0.0, 1.0) }
    }

    pub(crate) fn against(self, reference: Self) -> Kept {
        let share = |own: f64, whole: f64| if own == whole { 1.0 } else { own / whole.max(1e-12) };
        Kept { quality: share(self.quality, reference.quality), cost: share(self.cost_usd, reference.cost_usd) }
    }
}

/// The place of the cheapest of the `points` that `is_enough`. Of several that cost the same, the middle one.
pub fn cheapest(points: &[Point], is_enough: impl Fn(usize) -> bool) -> Option<usize> {
    let mut places: Vec<_> = (0..points.len()).filter(|place| is_enough(*place)).collect();
    let least = places.iter().map(|place| points[*place].cost_usd).reduce(f64::min)?;
    places.retain(|place| points[*place].cost_usd == least);
    places.get(places.len() / 2).copied()
}

/// The single models that a curve is measured between.
#[derive(Clone, Copy)]
pub struct Frame {
    cheapest: Point,
    pub reference: Point,
}

impl Frame {
    pub fn of(singles: &[Point]) -> Self {
        let pick = |better: fn(&Point, &Point) -> bool| {
            singles.iter().fold(singles[0], |best, next| if better(next, &best) { *next } else { best })
        };
        Self {
            cheapest: pick(|a, b| (a.cost_usd, -a.quality) < (b.cost_usd, -b.quality)),
            reference: pick(|a, b| (a.quality, -a.cost_usd) > (b.quality, -b.cost_usd)),
        }
    }

    /// The rising upper convex hull of `points` and the cheapest model. Mixing two points reaches all between them.
    pub fn hull(self, mut points: Vec<Point>) -> Vec<Point> {
        points.push(self.cheapest);
        points.sort_by(|a, b| a.cost_usd.total_cmp(&b.cost_usd).then(b.quality.total_cmp(&a.quality)));
        let mut hull: Vec<Point> = Vec::new();
        for point in points {
            if hull.last().is_some_and(|last| point.quality <= last.quality) {
                continue;
            }
            while let [.., a, b] = hull[..]
                && (b.quality - a.quality) * (point.cost_usd - a.cost_usd)
                    <= (point.quality - a.quality) * (b.cost_usd - a.cost_usd)
            {
                hull.pop();
            }
            hull.push(point);
        }
        hull
    }

    /// The least cost that keeps 95% of the reference's quality, as a share of its cost.
    pub fn c95(self, hull: &[Point]) -> Option<f64> {
        let wanted = KEPT_QUALITY * self.reference.quality;
        let cost = match hull.iter().position(|point| point.quality >= wanted)? {
            0 => hull[0].cost_usd,
            place => {
                let a = hull[place - 1];
                let b = hull[place];
                a.cost_usd + (b.cost_usd - a.cost_usd) * (wanted - a.quality) / (b.quality - a.quality)
            }
        };
        Some(if cost == self.reference.cost_usd { 1.0 } else { cost / self.reference.cost_usd })
            .filter(|c| c.is_finite())
    }

    /// The place of the cheapest of the `points` that keeps that much.
    pub fn cheapest_keeping(self, points: &[Point]) -> Option<usize> {
        cheapest(points, |place| points[place].quality >= KEPT_QUALITY * self.reference.quality - 1e-12)
    }

    /// The mean height of the hull from the cheapest model's cost to the reference's.
    pub fn auc(self, hull: &[Point]) -> f64 {
        let low = self.cheapest.cost_usd;
        let high = self.reference.cost_usd;
        let height = |cost: f64| match hull.partition_point(|point| point.cost_usd <= cost).max(1) {
            place if place == hull.len() => hull[place - 1].quality,
            place => {
                let a = hull[place - 1];
                let b = hull[place];
                a.quality + (b.quality - a.quality) * (cost - a.cost_usd) / (b.cost_usd - a.cost_usd)
            }
        };
        let costs = (0..=AUC_STEPS).map(|step| low + (high - low) * step as f64 / AUC_STEPS as f64);
        costs.map(height).sum::<f64>() / (AUC_STEPS + 1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_match_a_case_worked_on_paper() {
        let points =
            |all: &[(f64, f64)]| all.iter().map(|&(cost_usd, quality)| Point { cost_usd, quality }).collect::<Vec<_>>();
        let singles = points(&[(10.0, 1.0), (2.0, 0.6), (12.0, 0.9)]);
        let frame = Frame::of(&singles);
        let near = |found: f64, expected: f64| assert!((found - expected).abs() < 2e-4, "{found} for {expected}");
        let mixing = frame.hull(singles);
        near(frame.c95(&mixing).unwrap(), 0.9);
        near(frame.auc(&mixing), 0.8);

        let router = frame.hull(points(&[(4.0, 0.7), (6.0, 1.0), (9.0, 0.98)]));
        assert_eq!(router, points(&[(2.0, 0.6), (6.0, 1.0)]));
        near(frame.c95(&router).unwrap(), 0.55);
        near(frame.auc(&router), 0.9);
        assert_eq!(frame.c95(&frame.hull(points(&[(5.0, 0.94)]))), None);
    }
}
