//! What came of one evaluation.

use harness_proto::secrets::Masker;
use harness_proto::{Span, Timestamp, without_bom};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::Usd;
use crate::cost::Cost;
use crate::failure::{self, Failure};
use crate::tasks::Task;
use crate::{TaskId, stats};

/// The limit on each text of an outcome.
pub const MAX_TEXT_BYTES: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub task_id: TaskId,
    pub score: f64,
    pub cost_usd: Option<f64>,
    /// The part of that which rests on an assumed price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub assumed_usd: Option<f64>,
    /// The evaluator's, or ours if it gave no score.
    pub feedback: String,
    pub transcript: String,
    pub failure: Option<Failure>,
    pub started_at: Timestamp,
    pub duration_ms: Span,
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The evaluator's files that it changed.
    pub blocked_actions: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Printed {
    score: f64,
    cost_usd: Option<Usd>,
    #[serde(default)]
    feedback: Value,
    #[serde(default)]
    transcript: Value,
}

impl Outcome {
    pub(crate) fn scored(task_id: TaskId, score: f64, started_at: Timestamp) -> Self {
        Self {
            task_id,
            score: stats::round(score),
            cost_usd: None,
            assumed_usd: None,
            feedback: String::new(),
            transcript: String::new(),
            failure: (score < 1.0).then_some(Failure::LowScore),
            started_at,
            duration_ms: Span(0),
            exit_code: None,
            stdout: String::new(),
            stderr: String::new(),
            blocked_actions: Vec::new(),
        }
    }

    pub(crate) fn cost(&self) -> Cost {
        Cost { usd: self.cost_usd.unwrap_or(0.0), assumed_usd: self.assumed_usd.unwrap_or(0.0) }
    }

    pub(crate) fn plus(self, more: Cost) -> Self {
        let Cost { usd, assumed_usd } = self.cost() + more;
        Self { cost_usd: Some(usd), assumed_usd: Some(assumed_usd).filter(|usd| *usd > 0.0), ..self }
    }

    pub(crate) fn failed(self, failure: Failure, feedback: String) -> Self {
        Self { score: 0.0, failure: Some(failure), feedback, ..self }
    }

    /// Reads the evaluator's answer: all of its output, or the last line if it logged before that.
    pub(crate) fn read(self, task: &Task, stdout: &str) -> Self {
        let all = without_bom(stdout).trim();
        let object = serde_json::from_str::<serde_json::Map<_, _>>(all)
            .or_else(|_| serde_json::from_str(all.lines().last().unwrap_or_default()));
        let printed = match object.and_then(|object| Printed::deserialize(Value::Object(object))) {
            Ok(printed) if (0.0..=1.0).contains(&printed.score) => printed,
            Ok(Printed { score, .. }) => {
                return self.failed(Failure::BadOutput, format!("the evaluator's score, {score}, is not from 0 to 1"));
            }
            Err(cause) => {
                return self
                    .failed(Failure::BadOutput, format!("the evaluator printed no {{\"score\": 0..1}}: {cause}"));
            }
        };
        let text = |value: Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        Self {
            score: stats::round(printed.score),
            cost_usd: printed.cost_usd.map(|usd| usd.0),
            failure: (printed.score < 1.0).then(|| failure::classify(task, &printed.transcript)),
            feedback: text(printed.feedback),
            transcript: text(printed.transcript),
            ..self
        }
    }

    /// Masks and shortens the texts, for storing, signing and showing to a model. A log keeps its end, which says most.
    pub(crate) fn trimmed(self, masker: &Masker) -> Self {
        let end = |text: &str| {
            let text = masker.mask(text);
            text[text.ceil_char_boundary(text.len().saturating_sub(MAX_TEXT_BYTES))..].to_owned()
        };
        let transcript = end(&self.transcript);
        let stdout = end(&self.stdout);
        let stderr = end(&self.stderr);
        Self { feedback: start(&masker.mask(&self.feedback)).into(), transcript, stdout, stderr, ..self }
    }

    /// Why there is no score, if there is none.
    pub(crate) fn fault(&self) -> Option<String> {
        let said = self.stderr.trim().lines().last().map(|line| format!(", saying: {line}")).unwrap_or_default();
        self.failure.filter(|failure| failure.is_fault()).map(|_| format!("{}{said}", self.feedback))
    }

    /// Whether the score and the cost are in range, which another node's may not be.
    pub(crate) fn is_sound(&self) -> bool {
        let mut costs = self.cost_usd.into_iter().chain(self.assumed_usd);
        (0.0..=1.0).contains(&self.score) && costs.all(|cost| Usd::try_from(cost).is_ok())
    }
}

pub fn start(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]
}
