//! Trials as the body of a work item. It names tasks and carries surfaces, and never a command.

use std::collections::BTreeMap;
use std::sync::Arc;

use harness_proto::{Code, Digest, Error, Result, Span};
use serde::{Deserialize, Serialize};

use crate::api::Scores;
use crate::options::MAX_TIMEOUT;
use crate::{Project, Surface, TaskId, Trial, safety};

/// What a killed worker loses at most, and few enough that their outcomes fit one receipt.
const MAX_TASKS: usize = 6;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Job {
    /// The surfaces that differ from the repository's.
    surfaces: BTreeMap<Surface, Arc<str>>,
    pub tasks: Vec<TaskId>,
    pub timeout_ms: Span,
}

impl Job {
    /// Splits trials into jobs, each with the digest of its variant.
    pub fn split(project: &Project, trials: &[Trial], timeout_ms: Span) -> Vec<(Digest, Self)> {
        let mut jobs: Vec<(Digest, Self)> = Vec::new();
        for Trial { harness, task } in trials {
            match jobs.iter_mut().rfind(|(variant, _)| *variant == harness.digest()) {
                Some((_, job)) if job.tasks.len() < MAX_TASKS => job.tasks.push(task.clone()),
                _ => {
                    let surfaces = harness.changed_from(&project.baseline);
                    jobs.push((harness.digest(), Self { surfaces, tasks: vec![task.clone()], timeout_ms }));
                }
            }
        }
        jobs
    }

    pub fn parse(body: &str) -> Result<Self> {
        serde_json::from_str(body).map_err(|cause| refuse(format!("it is not an evaluation: {cause}")))
    }

    pub fn body(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    /// Any member may have posted it, so it is held to this project's own limits and inspection.
    pub fn trials(&self, project: &Project) -> Result<Vec<Trial>> {
        if self.tasks.len() > MAX_TASKS || self.timeout_ms > MAX_TIMEOUT {
            return Err(refuse("it asks for too many tasks, or too much time".into()));
        }
        if let Some(stray) = self.surfaces.keys().find(|surface| !project.paths.contains_key(surface)) {
            return Err(refuse(format!("this project has no {stray}")));
        }
        let harness = project.baseline.with(self.surfaces.clone());
        if let Some(finding) = safety::inspect(project, &harness).first().filter(|_| harness != project.vanilla) {
            return Err(refuse(format!("its variant is disqualified: {finding}")));
        }
        let trial = |task| Ok(Trial { harness: harness.clone(), task: project.tasks.find(task)?.id.clone() });
        self.tasks.iter().map(trial).collect()
    }

    pub fn is_answered_by(&self, scores: &Scores) -> Result<bool> {
        let are_sound = scores.outcomes.iter().all(|outcome| outcome.is_sound());
        let tasks = scores.outcomes.iter().map(|outcome| &outcome.task_id);
        Ok(scores.job == Digest::of(self.body()?) && tasks.eq(&self.tasks) && are_sound)
    }
}

fn refuse(reason: String) -> Error {
    Code::VerificationFailed.error(reason, "Only `evolve --distribute` should post items with this label.")
}
