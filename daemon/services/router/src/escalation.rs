//! The order in which a task tries the models. Each function takes estimates in order of cost.

use crate::Estimate;

/// From `first`, through `estimates` in order of cost: each that is predicted to do better than the step before,
/// and then any that are dearer still, since a failure shows that the predictions can be wrong.
pub fn ladder(first: usize, estimates: &[Estimate]) -> Vec<usize> {
    let mut ladder = vec![first];
    let mut top = first;
    for (place, estimate) in estimates.iter().enumerate() {
        if estimate.quality > estimates[top].quality {
            ladder.push(place);
            top = place;
        }
    }
    ladder.extend(top.max(first) + 1..estimates.len());
    ladder
}

/// The best predicted, or where no quality is known the dearest.
pub fn strongest<'a>(estimates: impl Iterator<Item = &'a Estimate>) -> usize {
    let merit = |estimate: &Estimate| match estimate.quality {
        Some(quality) => (Some(quality), -estimate.cost_usd),
        None => (None, estimate.cost_usd),
    };
    let best = estimates.enumerate().reduce(|best, next| if merit(next.1) > merit(best.1) { next } else { best });
    best.map_or(0, |(place, _)| place)
}

/// Where a task with a check starts: the model that costs least if the strongest does again whatever it fails.
pub fn cheapest_start(estimates: &[Estimate]) -> usize {
    let top = strongest(estimates.iter());
    let expected = |place: usize| {
        let Estimate { quality, cost_usd } = estimates[place];
        let failure = if place == top { 0.0 } else { 1.0 - quality.unwrap_or(0.0) };
        cost_usd + failure * estimates[top].cost_usd
    };
    (0..estimates.len()).fold(top, |best, next| if expected(next) < expected(best) { next } else { best })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn estimates<const N: usize>(qualities: [f64; N]) -> [Estimate; N] {
        std::array::from_fn(|place| Estimate { quality: Some(qualities[place]), cost_usd: place as f64 + 1.0 })
    }

    #[test]
    fn a_checked_task_starts_low_only_where_that_pays() {
        let starts = [[0.7, 0.8, 0.8, 0.9], [0.2, 0.8, 0.8, 0.9], [0.2, 0.4, 0.7, 0.9]];
        assert_eq!(starts.map(|qualities| cheapest_start(&estimates(qualities))), [0, 1, 3]);
    }

    #[test]
    fn a_ladder_passes_over_models_that_cost_more_and_do_no_better() {
        let known = estimates([0.5, 0.4, 0.8, 0.7, 0.9, 0.6]);
        assert_eq!(ladder(0, &known), [0, 2, 4, 5]);
        assert_eq!(ladder(3, &known), [3, 2, 4, 5]);
        assert_eq!(ladder(5, &known), [5, 2, 4]);
    }
}
