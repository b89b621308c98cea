//! The ways in which a task falls short.

use harness_proto::keywords;
use serde_json::Value;

use crate::tasks::Task;

/// This many test runs, all failing, count as thrashing.
const THRASH: usize = 3;

keywords! {
    /// Why a task fell short of a full score.
    Failure, "failure" {
        Crashed = "crashed",
        TimedOut = "timed-out",
        OutputLimit = "output-limit",
        MemoryLimit = "memory-limit",
        ProcessLimit = "process-limit",
        /// A host spent more than one run may.
        CostLimit = "cost-limit",
        BadOutput = "bad-output",
        /// It changed the evaluator's files.
        Blocked = "blocked",
        ExplorationLoop = "exploration-loop",
        EditMechanics = "edit-mechanics",
        LocalizationFailure = "localization-failure",
        TestThrash = "test-thrash",
        WrongFix = "wrong-fix",
        BudgetExhaustion = "budget-exhaustion",
        /// With no transcript to say more.
        LowScore = "low-score",
    }
}

impl Failure {
    /// The evaluator gave no score.
    pub fn is_fault(self) -> bool {
        let is_limit = matches!(self, Self::OutputLimit | Self::MemoryLimit | Self::ProcessLimit | Self::CostLimit);
        is_limit || matches!(self, Self::Crashed | Self::TimedOut | Self::BadOutput)
    }
}

struct Step {
    tool: String,
    action: String,
    went_wrong: bool,
}

/// Reads a transcript of `{actionRaw, obs}` steps. One in any other form is only a low score.
pub fn classify(task: &Task, transcript: &Value) -> Failure {
    let steps: Vec<_> = transcript.as_array().into_iter().flatten().filter_map(Step::read).collect();
    let using = |words: &[&str]| -> Vec<_> {
        steps.iter().filter(|step| words.iter().any(|word| step.tool.contains(word))).collect()
    };
    let edits = using(&["edit", "write", "patch"]);
    let tests = using(&["test"]);
    let files = task.fields.get("files").and_then(Value::as_array).into_iter().flatten();
    let wanted: Vec<_> = files.filter_map(Value::as_str).collect();
    let is_reached = |file: &&str| steps.iter().any(|step| step.action.contains(file));
    if steps.is_empty() {
        Failure::LowScore
    } else if edits.is_empty() {
        Failure::ExplorationLoop
    } else if edits.iter().all(|edit| edit.went_wrong) {
        Failure::EditMechanics
    } else if !wanted.is_empty() && !wanted.iter().any(is_reached) {
        Failure::LocalizationFailure
    } else if tests.len() >= THRASH && tests.iter().all(|run| run.went_wrong) {
        Failure::TestThrash
    } else if steps.len() >= step_limit(task) && using(&["submit", "finish"]).is_empty() {
        Failure::BudgetExhaustion
    } else {
        Failure::WrongFix
    }
}

fn step_limit(task: &Task) -> usize {
    task.fields.get("maxSteps").and_then(Value::as_u64).map_or(12, |steps| steps as usize)
}

impl Step {
    fn read(step: &Value) -> Option<Self> {
        let action = step["actionRaw"].as_str()?;
        let tool = serde_json::from_str::<Value>(action).ok()?["tool"].as_str()?.to_lowercase();
        let seen = step["obs"].as_str().unwrap_or_default().to_lowercase().replace(" 0 fail", "");
        let went_wrong = ["error", "fail", "not found", "no match"].iter().any(|sign| seen.contains(sign));
        Some(Self { tool, action: action.into(), went_wrong })
    }
}
