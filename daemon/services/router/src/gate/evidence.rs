//! Which of a trial's decisions count, and for how much.

use std::collections::HashMap;

use harness_proto::Label;

use super::Measure;
use super::bounds::{Bounded, Weighted};
use crate::log::{Arm, Decision, Outcome};

/// The fewest picks that each router needs at a share for that share to count.
const MIN_PICKS: usize = 10;

/// The first attempts that were dealt at random, one for each task.
#[derive(Default)]
pub struct Draws {
    pub(super) all: Vec<Draw>,
    tasks: HashMap<Label, usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Draw {
    pub arm: Arm,
    /// The chance that it went to this arm.
    pub chance: f64,
    pub outcome: Option<Outcome>,
    /// What the dearest model that it could have gone to was expected to cost.
    pub dearest: f64,
}

/// The first attempts that one router served.
#[derive(Clone, Default)]
pub struct Evidence {
    pub(super) picks: usize,
    /// Each with the inverse of its arm's share at the time, so that the share may change during a trial.
    outcomes: Vec<(Outcome, f64)>,
    /// The sum of its draws' `dearest`.
    pub(super) dearest: f64,
}

impl Draws {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Counts the decision of a first attempt.
    pub fn add(&mut self, Decision { task, arm, arm_probability, outcome, choice, .. }: &Decision) {
        // A pick that could only have gone one way compares nothing.
        if *arm_probability >= 1.0 {
            return;
        }
        let dearest = choice.predictions.values().map(|estimate| estimate.cost_usd).fold(0.0, f64::max);
        let draw = Draw { arm: *arm, chance: *arm_probability, outcome: *outcome, dearest };
        let end = self.all.len();
        // A task is drawn once, so it counts once, by its first outcome.
        match self.all.get_mut(task.clone().map_or(end, |task| *self.tasks.entry(task).or_insert(end))) {
            None => self.all.push(draw),
            Some(earlier) if earlier.outcome.is_none() => *earlier = draw,
            Some(_) => {}
        }
    }

    /// The incumbent's and the challenger's. Work changes with time, so picks at a share that hardly reached one
    /// router can't be set against picks at another share, and are left out.
    pub fn evidence(&self) -> [Evidence; 2] {
        let mut picks = HashMap::<u64, [usize; 2]>::new();
        self.all.iter().for_each(|draw| picks.entry(draw.share()).or_default()[draw.side()] += 1);
        let counts = |draw: &&Draw| picks.len() == 1 || picks[&draw.share()].iter().all(|count| *count >= MIN_PICKS);
        let mut arms = <[Evidence; 2]>::default();
        for draw in self.all.iter().filter(counts) {
            arms[draw.side()].add(draw.outcome, draw.chance);
            arms[draw.side()].dearest += draw.dearest;
        }
        arms
    }
}

impl Draw {
    fn side(&self) -> usize {
        usize::from(self.arm == Arm::Challenger)
    }

    /// The challenger's, in billionths.
    fn share(&self) -> u64 {
        ([1.0 - self.chance, self.chance][self.side()] * 1e9).round() as u64
    }
}

impl Evidence {
    pub(super) fn add(&mut self, outcome: Option<Outcome>, arm_share: f64) {
        self.picks += 1;
        self.outcomes.extend(outcome.map(|outcome| (outcome, 1.0 / arm_share)));
    }

    pub(super) fn sample(&self, measure: Measure) -> Vec<Weighted> {
        let value = |outcome: &Outcome| match measure {
            Measure::Quality => Some(outcome.quality.get()),
            Measure::Cost => outcome.cost_usd.map(|cost| cost.get()),
            Measure::Latency => outcome.latency_ms.map(|latency| latency.get()),
        };
        self.outcomes.iter().filter_map(|(outcome, weight)| Some((value(outcome)?, *weight))).collect()
    }

    /// How much less often than the `other` it reports a measure, and the standard error of that.
    pub(super) fn reporting_gap(&self, measure: Measure, other: &Self) -> (f64, f64) {
        let [(own, picks), (others, of)] =
            [self, other].map(|arm| (arm.sample(measure).len() as f64, arm.picks as f64));
        let pooled = (own + others) / (picks + of);
        (others / of - own / picks, (pooled * (1.0 - pooled) * (1.0 / picks + 1.0 / of)).sqrt())
    }

    /// What a challenger's sample may be hiding: a failure for each outcome that it may have reported less often than
    /// the `incumbent` did, and one rare pick of its dearest model.
    pub(super) fn unseen(&self, measure: Measure, incumbent: &Self) -> Vec<f64> {
        let (gap, error) = self.reporting_gap(measure, incumbent);
        match measure {
            Measure::Quality => vec![0.0; ((gap + error) * self.picks as f64) as usize],
            Measure::Cost => {
                let dearest = self.dearest / self.picks.max(1) as f64;
                Vec::from_iter((dearest > Bounded::mean(&self.sample(measure)).value).then_some(dearest))
            }
            Measure::Latency => Vec::new(),
        }
    }
}
