//! What is kept of each pick, and of what came of it.

use harness_proto::{Label, Name, Timestamp, checked_text, keywords};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::rows::{Example, Observed};
use crate::{Choice, FORMAT, Fraction, Goal, Millis, Model, Query, RoutedBy, Usd};

checked_text!(
    /// A decision's id, or the start of one.
    DecisionId, "decision id", 64, |text| {
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()) { Ok(()) } else { Err("it is one word") }
    }
);

keywords! {
    Arm as "TrialArm", "arm" {
        Incumbent = "incumbent",
        Challenger = "challenger",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub decision: DecisionId,
    pub at: Timestamp,
    pub agent: Name,
    pub task: Option<Label>,
    /// The bar or the cost weight that it went by, if any.
    pub goal: Option<Goal>,
    /// The router that answered. Null while there is none.
    pub version: Option<u64>,
    pub arm: Arm,
    /// The chance that it was this arm's turn.
    pub arm_probability: f64,
    /// The trial that was on, if there was a challenger.
    pub trial: Option<u64>,
    #[serde(flatten)]
    pub choice: Choice,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub quality: Fraction,
    pub cost_usd: Option<Usd>,
    pub latency_ms: Option<Millis>,
}

/// What the arm that did not answer would have picked.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shadow {
    pub version: u64,
    pub model: Model,
    pub predicted_quality: Option<f64>,
    pub predicted_cost_usd: f64,
}

/// An outcome as other members get it. Hashes of words could be guessed back, so of the prompt it has only the length.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SharedOutcome {
    format: u32,
    decision: DecisionId,
    pub model: Model,
    probability: Fraction,
    prompt_chars: u32,
    #[serde(flatten)]
    outcome: Outcome,
}

impl Decision {
    pub fn is_first_attempt(&self) -> bool {
        self.choice.routed_by != RoutedBy::Escalation
    }

    /// The outcome as a training result. If no cost was reported, the predicted cost is used.
    pub fn observed(&self) -> Option<Observed> {
        let Outcome { quality, cost_usd, .. } = self.outcome?;
        let cost = cost_usd.map_or(self.choice.predicted_cost(), Usd::get);
        Some(Observed { quality: quality.get(), cost, probability: self.choice.probability })
    }

    pub fn example(&self, query: Query) -> Option<Example> {
        Some(Example {
            query,
            results: [(self.choice.model.clone(), self.observed()?)].into(),
            logged: true,
            line: None,
        })
    }

    pub fn shared(&self, query: &Query) -> Option<SharedOutcome> {
        Some(SharedOutcome {
            format: FORMAT,
            decision: self.decision.clone(),
            model: self.choice.model.clone(),
            probability: self.choice.probability.min(1.0).try_into().ok()?,
            prompt_chars: query.chars,
            outcome: self.outcome?,
        })
    }
}

impl Choice {
    pub fn predicted_cost(&self) -> f64 {
        self.predictions.get(&self.model).map_or(0.0, |estimate| estimate.cost_usd)
    }

    pub fn into_shadow(self, version: u64) -> Shadow {
        let predicted_cost_usd = self.predicted_cost();
        Shadow { version, model: self.model, predicted_quality: self.predicted_quality, predicted_cost_usd }
    }
}

impl SharedOutcome {
    /// `None` for one of another format, or with no cost.
    pub fn example(self) -> Option<Example> {
        let quality = self.outcome.quality.get();
        let cost = self.outcome.cost_usd?.get();
        let results = [(self.model, Observed { quality, cost, probability: self.probability.get() })].into();
        (self.format == FORMAT).then(|| Example {
            query: Query::of_length(self.prompt_chars),
            results,
            logged: true,
            line: None,
        })
    }
}
