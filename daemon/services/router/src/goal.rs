//! What a pick aims for.

use harness_proto::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Estimate, Fraction, Weight};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Goal {
    /// The cheapest that is predicted to reach this quality, or else the best.
    Bar(Fraction),
    /// The most quality, less this much for each mean cost of the best model.
    CostWeight(Weight),
}

impl Goal {
    /// The one of the two that is given, if either is.
    pub fn of(bar: Option<f64>, cost_weight: Option<f64>) -> Result<Option<Self>> {
        match (bar, cost_weight) {
            (Some(_), Some(_)) => Err(Error::invalid("a pick has a bar or a cost weight, not both", "Leave one out.")),
            (Some(bar), None) => Ok(Some(Self::Bar(bar.try_into()?))),
            (None, Some(weight)) => Ok(Some(Self::CostWeight(weight.try_into()?))),
            (None, None) => Ok(None),
        }
    }

    /// The index of the estimate that serves this goal best. The cheaper wins a tie.
    pub(crate) fn best(self, estimates: &[Estimate], reference_cost: f64) -> usize {
        let merit = |Estimate { quality, cost_usd }: Estimate| match (self, quality) {
            (_, None) => (0, 0.0, -cost_usd),
            (Self::Bar(bar), Some(quality)) if quality >= bar.get() => (2, -cost_usd, quality),
            (Self::Bar(_), Some(quality)) => (1, quality, -cost_usd),
            (Self::CostWeight(weight), Some(quality)) => {
                (1, quality - weight.get() * cost_usd / reference_cost.max(1e-12), -cost_usd)
            }
        };
        let better =
            |best: usize, next: usize| if merit(estimates[next]) > merit(estimates[best]) { next } else { best };
        (0..estimates.len()).fold(0, better)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::escalation::tests::estimates;

    #[test]
    fn the_bar_takes_the_cheapest_that_meets_it_or_else_the_best() {
        let known = estimates([0.5, 0.8, 0.9, 0.85]);
        let at = |bar: f64| Goal::Bar(bar.try_into().unwrap()).best(&known, 3.0);
        assert_eq!([0.0, 0.5, 0.6, 0.85, 1.0].map(at), [0, 0, 1, 2, 2]);
        let at = |weight: f64| Goal::CostWeight(weight.try_into().unwrap()).best(&known, 3.0);
        assert_eq!([0.0, 0.5, 1.0].map(at), [2, 1, 0]);
    }
}
