//! Runs each trial in a fresh, confined copy of the repository that holds the variant.

mod confine;
mod copy;
mod mock;
mod process;
#[cfg(target_os = "linux")]
mod sockets;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use futures_util::{StreamExt, stream};
use harness_proto::secrets::Masker;
use harness_proto::{Digest, Error, Result, Span};
use tokio::task::spawn_blocking;

use self::confine::{Jail, TrialFolders};
use self::copy::Snapshot;
use self::process::{Ending, Exit, MAX_OUTPUT_BYTES};
use crate::api::SandboxKind;
use crate::harness::digest_of;
use crate::{Failure, Outcome, Project, Runner, Trial, files};

/// Names the file in which the evaluator finds what the agent printed.
const AGENT_OUTPUT: &str = "HARNESS_AGENT_OUTPUT";

/// What only the person who starts a run can allow. A repository's file can't.
#[derive(Clone, Default)]
pub struct Grants {
    pub network: bool,
    pub unconfined: bool,
    /// Folders that no sandbox may see, such as the daemon's.
    pub private: Vec<PathBuf>,
}

pub struct Sandbox<'a> {
    project: &'a Project,
    kind: SandboxKind,
    /// `None` for a simulation.
    stage: Option<Stage>,
    inputs: Digest,
    concurrency: usize,
}

struct Stage {
    snapshot: Arc<Snapshot>,
    jail: Jail,
    masker: Masker,
}

impl<'a> Sandbox<'a> {
    /// Copies the repository into a folder of `scratch`, so that later edits change no score, and proves confinement.
    pub async fn open(
        project: &'a Project,
        kind: SandboxKind,
        grants: &Grants,
        concurrency: usize,
        scratch: &Path,
    ) -> Result<Self> {
        let agent = project.agent(kind)?;
        let mut stage = None;
        if kind != SandboxKind::Mock {
            let folder =
                tempfile::Builder::new().prefix("evolve-").tempdir_in(scratch).map_err(files::unwritable(scratch))?;
            let jail = Jail::new(project, grants, folder.path()).await?;
            let left_out = grants.private.iter().filter_map(|dir| dir.canonicalize().ok()).chain(jail.mounted());
            let snapshot = Snapshot::take(project, folder, left_out.collect())?;
            for command in agent.map(|agent| &agent.command).into_iter().chain([&project.config.evaluator.command]) {
                jail.find(&command.0[0], &project.root)?;
            }
            stage = Some(Stage { masker: Masker::knowing(jail.passed()), snapshot: snapshot.into(), jail });
        }
        let terms = Digest::of(format!("{kind} {} {}", grants.network, grants.unconfined));
        let files = stage.as_ref().map(|stage| stage.snapshot.digest);
        let parts = [terms, project.baseline.digest(), project.vanilla.digest(), project.tasks.digest()];
        let inputs = digest_of(parts.into_iter().chain(files).map(|part| part.0));
        Ok(Self { project, kind, stage, inputs, concurrency })
    }

    /// Two sandboxes with the same digest give an evaluator the same files, on the same terms.
    pub fn inputs(&self) -> Digest {
        self.inputs
    }

    /// An error is this machine's failure. The evaluator's is an outcome.
    pub async fn evaluate(&self, trial: &Trial, limit: Span) -> Result<Outcome> {
        let started_at = SystemTime::now().into();
        let clock = Instant::now();
        let Some(stage) = &self.stage else {
            return Ok(Outcome::scored(trial.task.clone(), mock::score(&trial.harness, &trial.task), started_at));
        };
        let snapshot = stage.snapshot.clone();
        let harness = trial.harness.clone();
        let folder = spawn_blocking(move || snapshot.copy(&harness)).await.map_err(Error::internal)??;
        let outcome =
            self.judge(stage, folder.path(), Outcome::scored(trial.task.clone(), 0.0, started_at), limit).await?;
        let outcome = Outcome { duration_ms: clock.elapsed().into(), ..outcome.trimmed(&stage.masker) };
        spawn_blocking(move || drop(folder)).await.map_err(Error::internal)?;
        Ok(outcome)
    }

    async fn judge(&self, stage: &Stage, folder: &Path, blank: Outcome, limit: Span) -> Result<Outcome> {
        let task = self.project.tasks.find(&blank.task_id)?;
        let repo = folder.join(copy::REPO);
        // Each has a temporary folder of its own, so that the agent can leave no link where we then write.
        let cell = |name: &str| {
            let temp = folder.join(name);
            fs::create_dir(&temp).map_err(files::unwritable(&temp)).map(|()| TrialFolders { repo: repo.clone(), temp })
        };
        let mut answer = None;
        if let Some(agent) = self.project.agent(self.kind)? {
            let command = stage.jail.command(&cell("agent")?, &agent.command.0);
            let exit = process::run(command, &task.without(&agent.hide), limit).await?;
            match settle(blank.clone(), "agent", &exit, stage.snapshot.tampered(&repo), limit) {
                Ok(_) => answer = Some(exit.stdout),
                Err(failed) => return Ok(*failed),
            }
        }
        let cell = cell("evaluator")?;
        let mut command = stage.jail.command(&cell, &self.project.config.evaluator.command.0);
        if let Some(answer) = answer {
            let file = cell.temp.join("agent-output");
            fs::write(&file, answer).map_err(files::unwritable(&file))?;
            command.env(AGENT_OUTPUT, stage.jail.temp_as_seen(&cell).join("agent-output"));
        }
        let exit = process::run(command, &task.without(&[]), limit).await?;
        let settled = settle(blank, "evaluator", &exit, stage.snapshot.tampered(&repo), limit);
        Ok(settled.map_or_else(|failed| *failed, |outcome| outcome.read(task, &exit.stdout)))
    }
}

impl Runner for Sandbox<'_> {
    async fn run(
        &self,
        trials: &[Trial],
        limit: Span,
        mut done: impl FnMut(Digest, Outcome) -> Result<()>,
    ) -> Result<()> {
        let one = async |trial: &Trial| (trial.harness.digest(), self.evaluate(trial, limit).await);
        let mut finished = stream::iter(trials).map(one).buffer_unordered(self.concurrency);
        while let Some((variant, outcome)) = finished.next().await {
            done(variant, outcome?)?;
        }
        Ok(())
    }
}

/// The outcome so far, or the final one if nothing that the command printed can count.
fn settle(blank: Outcome, who: &str, exit: &Exit, tampered: Vec<String>, limit: Span) -> Result<Outcome, Box<Outcome>> {
    let exit_code = if let Ending::Exited(status) = exit.ending { status.code() } else { None };
    let outcome = Outcome { exit_code, stdout: exit.stdout.clone(), stderr: exit.stderr.clone(), ..blank };
    let (failure, what) = match exit.ending {
        _ if !tampered.is_empty() => (Failure::Blocked, format!("changed {}", tampered.join(", "))),
        Ending::Exited(status) if status.success() => return Ok(outcome),
        Ending::Exited(status) => (Failure::Crashed, format!("ended with {status}")),
        Ending::TimedOut => (Failure::TimedOut, format!("was stopped at its limit of {limit}")),
        Ending::Flooded => (Failure::OutputLimit, format!("printed more than {MAX_OUTPUT_BYTES} bytes")),
    };
    Err(Outcome { blocked_actions: tampered, ..outcome }.failed(failure, format!("the {who} {what}")).into())
}
