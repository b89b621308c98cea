//! Whether a challenger has earned promotion. Only outcomes of the randomised trial speak for it.

mod bounds;
mod evidence;

pub use evidence::{Draws, Evidence};
use harness_proto::keywords;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::bounds::Bounded;

/// The fewest outcomes that a verdict needs, for each measure in each arm.
const MIN_OUTCOMES: usize = 30;
/// With fewer than this, no value is known to lie above a 95th percentile.
const MIN_LATENCIES: usize = 103;
/// How many standard errors apart the arms' rates of reporting may be. Chance exceeds this once in 1,000.
const MAX_REPORTING_GAP: f64 = 3.3;

keywords! {
    #[derive(Default)]
    Rule, "rule" {
        /// More quality, at much the same cost and speed.
        #[default]
        Better = "better",
        /// Much the same quality and speed, at less cost.
        Cheaper = "cheaper",
    }
}

keywords! {
    /// The verdicts, from best to worst.
    Verdict as "GateVerdict", "verdict" {
        Pass = "pass",
        Insufficient = "insufficient-evidence",
        Fail = "fail",
    }
}

keywords! {
    Measure, "measure" {
        Quality = "quality",
        Cost = "cost",
        Latency = "p95-latency",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Judgement {
    pub rule: Rule,
    pub verdict: Verdict,
    pub promotable: bool,
    /// Why not.
    pub reasons: Vec<String>,
    pub criteria: Vec<Criterion>,
}

/// Changes are relative: 0.02 is 2% up. Null is unknown or unbounded.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Criterion {
    pub measure: Measure,
    pub verdict: Verdict,
    /// The change in quality must be above this, and the others below it.
    pub threshold: f64,
    pub incumbent: Reading,
    pub challenger: Reading,
    pub change: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reading {
    pub outcomes: usize,
    pub value: Option<f64>,
}

impl Rule {
    pub fn judge(self, incumbent: &Evidence, challenger: &Evidence) -> Judgement {
        let judged = Measure::ALL.iter().map(|measure| self.criterion(*measure, [incumbent, challenger]));
        let (criteria, reasons): (Vec<_>, Vec<_>) = judged.unzip();
        let verdict = criteria.iter().map(|criterion| criterion.verdict).max().unwrap_or(Verdict::Insufficient);
        let reasons = reasons.into_iter().flatten().collect();
        Judgement { rule: self, verdict, promotable: verdict == Verdict::Pass, reasons, criteria }
    }

    fn threshold(self, measure: Measure) -> f64 {
        match (self, measure) {
            (Self::Better, Measure::Quality) => 0.02,
            (Self::Better, Measure::Cost) => 0.01,
            (Self::Cheaper, Measure::Quality) => -0.02,
            (Self::Cheaper, Measure::Cost) => -0.05,
            (_, Measure::Latency) => 0.05,
        }
    }

    fn criterion(self, measure: Measure, arms: [&Evidence; 2]) -> (Criterion, Option<String>) {
        let samples = arms.map(|arm| arm.sample(measure));
        let threshold = self.threshold(measure);
        let estimate = match measure {
            Measure::Quality => Bounded::score,
            Measure::Cost => Bounded::mean,
            Measure::Latency => Bounded::p95,
        };
        let unseen = [Vec::new(), arms[1].unseen(measure, arms[0])];
        let found = [0, 1]
            .map(|arm| (!samples[arm].is_empty()).then(|| Bounded::allowing(&unseen[arm], estimate, &samples[arm])));
        let counts = samples.each_ref().map(Vec::len);
        let [incumbent, challenger] =
            [0, 1].map(|arm| Reading { outcomes: counts[arm], value: found[arm].map(|x| x.value) });
        let ratios = match found {
            [Some(base), Some(new)] if counts.iter().all(|count| *count >= MIN_OUTCOMES) => new.over(base),
            _ => [None; 3],
        };
        // Rounded, so that a change of exactly the threshold is on neither side of it.
        let [change, low, high] = ratios.map(|ratio| ratio.map(|ratio| ((ratio - 1.0) * 1e9).round() / 1e9 + 0.0));

        let is_above = low.is_some_and(|low| low > threshold);
        let is_below = high.is_some_and(|high| high < threshold);
        let (is_met, is_missed, side) = match measure {
            Measure::Quality => (is_above, high.is_some_and(|high| high <= threshold), "above"),
            _ => (is_below, low.is_some_and(|low| low >= threshold), "below"),
        };
        let wanted = format!("{side} {:+.0}%", threshold * 100.0);
        let tally = format!(
            "{} of the incumbent's {} picks and {} of the challenger's {}",
            counts[0], arms[0].picks, counts[1], arms[1].picks
        );
        // A router whose failures hang or crash, and so go unreported, would look better than it is.
        let (gap, error) = arms[1].reporting_gap(measure, arms[0]);
        let (verdict, reason) = if low.is_none() {
            (Verdict::Insufficient, format!("it is known for {tally}, and each needs {MIN_OUTCOMES}"))
        } else if gap.abs() > MAX_REPORTING_GAP * error {
            (Verdict::Insufficient, format!("it is known for {tally}, so the missing outcomes may hide a difference"))
        } else if is_missed {
            (Verdict::Fail, format!("the change is not {wanted}"))
        } else if is_met {
            (Verdict::Pass, String::new())
        } else if measure == Measure::Latency && counts[1] < MIN_LATENCIES {
            (Verdict::Insufficient, format!("it is known for {tally}, and the challenger needs {MIN_LATENCIES}"))
        } else {
            (Verdict::Insufficient, format!("the change may or may not be {wanted}, and more outcomes will narrow it"))
        };
        let reason = (verdict != Verdict::Pass).then(|| format!("{measure}: {reason}"));
        (Criterion { measure, verdict, threshold, incumbent, challenger, change, low, high }, reason)
    }
}

#[cfg(test)]
mod tests;
