//! What a run found: the `data` of its result, and `reports/winner.json`.

use std::collections::BTreeMap;
use std::path::Path;

use harness_proto::{Digest, Name, Span, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::{Holdout, Node, Run, Spent, Standing, Verdict};
use crate::{Failure, Finding, Method, Plan, Surface};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The baseline, if no variant beat it in the search.
    pub champion: Variant,
    pub plan: Plan,
    pub duration_ms: Span,
    /// The champion is better on the holdout tasks, and this is no simulation.
    pub improved: bool,
    pub verdict: Verdict,
    pub reason: String,
    pub simulated: bool,
    pub holdout: Holdout,
    /// The diff from the unchanged files to the champion's.
    pub diff: String,
    pub spent: Spent,
    /// Why the search ended early, if it did.
    pub stopped: Option<String>,
    /// Evaluations and replies that came from an interrupted attempt.
    pub resumed: usize,
    pub disqualified: Vec<Disqualified>,
    /// With `--diagnose`: how often the losers fell short in each way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<Vec<Diagnosis>>,
    pub variants: Vec<Node>,
    pub inputs: Digest,
    pub change: Digest,
    pub finished_at: Timestamp,
    /// The run's receipt. Null if no daemon recorded the run.
    pub receipt: Option<Digest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Variant {
    pub id: Name,
    pub parent_id: Option<Name>,
    /// The variant that the changed surface was taken from.
    pub merged_with: Option<Name>,
    pub generation: u32,
    /// The folder with its files, relative to the repository's root.
    pub dir: String,
    pub mutation_surface: Option<Surface>,
    pub mutation_summary: String,
    pub created_at: Timestamp,
    pub standing: Standing,
    /// Whichever of `train` and `validation` the search ranked by.
    pub score: Option<f64>,
    pub train: Option<f64>,
    pub validation: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Disqualified {
    /// Null if every variant would be disqualified.
    pub variant: Option<Name>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub class: Failure,
    pub count: usize,
    pub example: String,
}

impl Variant {
    pub(crate) fn node(&self) -> Node {
        Node {
            id: self.id.clone(),
            parents: self.parent_id.iter().chain(&self.merged_with).cloned().collect(),
            generation: self.generation,
            surface: self.mutation_surface,
            score: self.score,
            standing: self.standing,
        }
    }
}

impl Report {
    /// What goes into the receipt. No file's text does.
    pub fn run(&self) -> Run {
        let folder = Path::new(&self.plan.repo).file_name().unwrap_or_default();
        Run {
            command: self.plan.options.command(),
            project: folder.to_string_lossy().into(),
            sandbox: self.plan.options.sandbox,
            confined: self.plan.confined,
            seed: self.plan.options.seed,
            inputs: self.inputs,
            change: self.change,
            champion: self.champion.id.clone(),
            improved: self.improved,
            verdict: self.verdict,
            holdout: self.holdout.clone(),
            spent: self.spent.clone(),
            variants: self.variants.clone(),
        }
    }

    /// For `learn`, the same under the keys of MetaHarness's promotion report.
    pub(crate) fn promotion(&self, baseline: &Variant) -> Option<Value> {
        let Method::Learn(_) = &self.plan.options.method else { return None };
        let plan = &self.plan;
        let parent = &self.holdout.parent;
        let parts =
            BTreeMap::from([("host", json!(plan.host)), ("model", json!(plan.model)), ("inputs", json!(self.inputs))]);
        Some(json!({
            "ranAt": self.finished_at,
            "key": Digest::of(json!(parts).to_string()),
            "keyParts": parts,
            "slice": plan.tasks,
            "seed": baseline.id,
            "candidate": self.champion.id,
            "train": {"seed": baseline.score, "candidate": self.champion.score},
            "holdout": {"seed": parent.arm.score, "candidate": self.holdout.champion.score, "interval": parent.interval},
            "regressions": parent.regressions,
            "gains": parent.gains,
            "checks": {"gainHolds": self.verdict == Verdict::Better, "measured": !self.simulated},
            "verdict": self.verdict,
            "reason": self.reason,
            "rule": format!("a paired permutation test on the holdout tasks, one-sided at {}", self.holdout.level),
            "run": self.spent,
        }))
    }
}
