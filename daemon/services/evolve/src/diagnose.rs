//! Names the way in which an agent failed, from a transcript of `{actionRaw, obs}` steps. Any other is a low score.

use serde_json::Value;

use crate::Failure;
use crate::tasks::Task;

const THRASH: usize = 3;

struct Step {
    tool: String,
    action: String,
    went_wrong: bool,
}

pub fn classify(task: &Task, transcript: &Value) -> Failure {
    let steps: Vec<_> = transcript.as_array().into_iter().flatten().filter_map(Step::read).collect();
    let using = |words: &[&str]| -> Vec<_> {
        steps.iter().filter(|step| words.iter().any(|word| step.tool.contains(word))).collect()
    };
    let (edits, tests) = (using(&["edit", "write", "patch"]), using(&["test"]));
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
