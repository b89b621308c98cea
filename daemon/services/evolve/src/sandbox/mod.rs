//! Runs each trial in a fresh, confined copy of the repository that holds the variant.

mod confine;
mod copy;
mod host;
mod limits;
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
pub use self::host::Host;
use self::host::Installed;
use self::limits::Excess;
pub use self::limits::Limits;
use self::process::{Ending, Exit, MAX_OUTPUT_BYTES};
use crate::api::SandboxKind;
use crate::config::wrong;
use crate::cost::{ASSUMED_EVALUATION_USD, Cost};
use crate::harness::digest_of;
use crate::model::{NoText, Reply};
use crate::{Failure, Model, Outcome, Project, Runner, Trial, files};

/// Names the file in which the evaluator finds what the agent printed.
const AGENT_OUTPUT: &str = "HARNESS_AGENT_OUTPUT";

/// What only the person who starts a run can allow. A repository's file can't.
#[derive(Clone)]
pub struct Grants {
    pub network: bool,
    pub unconfined: bool,
    /// Folders that no sandbox may see, such as the daemon's.
    pub private: Vec<PathBuf>,
    pub limits: Limits,
    /// It takes the place of `[agent] command`.
    pub host: Option<Host>,
}

impl Grants {
    /// The agent's command, if this kind of sandbox runs one and no host takes its place.
    pub(crate) fn agent<'a>(&self, project: &'a Project, kind: SandboxKind) -> Result<Option<&'a [String]>> {
        let command = project.config.agent.command.as_ref().map(|command| &command.0[..]);
        let needed = || command.ok_or_else(|| wrong("--sandbox agent needs --host, or a command under [agent]"));
        (kind == SandboxKind::Agent && self.host.is_none()).then(needed).transpose()
    }

    /// The cost of an evaluation that reports none. One that can't reach the network has nothing to pay for.
    pub(crate) fn usual_cost(&self, project: &Project) -> Option<Cost> {
        let assumed = (self.network || self.unconfined).then(|| Cost::assumed(ASSUMED_EVALUATION_USD));
        project.config.evaluator.cost_usd.map(|usd| Cost::known(usd.0)).or(assumed)
    }
}

pub struct Sandbox<'a> {
    project: &'a Project,
    agent: Option<&'a [String]>,
    /// `None` for a simulation.
    stage: Option<Stage>,
    inputs: Digest,
    concurrency: usize,
    usual_cost: Option<Cost>,
}

struct Stage {
    snapshot: Arc<Snapshot>,
    jail: Jail,
    host: Option<Installed>,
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
        let agent = grants.agent(project, kind)?;
        let mut stage = None;
        if kind != SandboxKind::Mock {
            let folder =
                tempfile::Builder::new().prefix("evolve-").tempdir_in(scratch).map_err(files::unwritable(scratch))?;
            let jail = Jail::new(project, grants, folder.path()).await?;
            let left_out = grants.private.iter().filter_map(|dir| dir.canonicalize().ok()).chain(jail.mounted());
            let snapshot = Snapshot::take(project, folder, left_out.collect())?;
            for command in agent.into_iter().chain([&project.config.evaluator.command.0[..]]) {
                jail.find(&command[0], &project.root)?;
            }
            let host = grants.host.as_ref().map(Installed::find).transpose()?;
            let masker = Masker::knowing(jail.passed().into_iter().chain(host.iter().flat_map(Installed::passed)));
            stage = Some(Stage { masker, snapshot: snapshot.into(), jail, host });
        }
        let host = grants.host.as_ref().map(|host| (host.name, &host.model));
        let terms =
            Digest::of(serde_json::json!([kind, grants.network, grants.unconfined, grants.limits, host]).to_string());
        let files = stage.as_ref().map(|stage| stage.snapshot.digest);
        let parts = [terms, project.baseline.digest(), project.vanilla.digest(), project.tasks.digest()];
        let inputs = digest_of(parts.into_iter().chain(files).map(|part| part.0));
        Ok(Self { project, agent, stage, inputs, concurrency, usual_cost: grants.usual_cost(project) })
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
        let unreported = self.usual_cost.filter(|_| outcome.cost_usd.is_none());
        let outcome = unreported.into_iter().fold(outcome, Outcome::plus);
        let outcome = Outcome { duration_ms: clock.elapsed().into(), ..outcome.trimmed(&stage.masker) };
        spawn_blocking(move || drop(folder)).await.map_err(Error::internal)?;
        Ok(outcome)
    }

    /// Has the host answer in an empty folder, where no instructions of the repository's can sway it.
    pub(crate) async fn ask_host(&self, prompt: &str, limit: Span) -> Result<Reply> {
        let stage = self.stage.as_ref().ok_or_else(Model::missing)?;
        let host = stage.host.as_ref().ok_or_else(Model::missing)?;
        let folder = stage.snapshot.empty()?;
        let cell = cell(folder.path(), "agent")?;
        let ran = host.run(&stage.jail, &cell, &folder.path().join("home"), prompt, limit).await?;
        let text = match shortfall(&ran.exit, limit).map(|(_, what)| what).or(ran.failure) {
            Some(what) => Err(NoText::Failed(format!("the host failed: {:.300}", stage.masker.mask(&what)))),
            None => Ok(ran.last_message),
        };
        Ok(Reply { text, tokens: ran.tokens, cost: ran.cost })
    }

    async fn judge(&self, stage: &Stage, folder: &Path, blank: Outcome, limit: Span) -> Result<Outcome> {
        let task = self.project.tasks.find(&blank.task_id)?;
        let hidden = &self.project.config.agent.hide;
        let tampered = || stage.snapshot.tampered(&folder.join(copy::REPO));
        if let Some(host) = &stage.host {
            let cell = cell(folder, "agent")?;
            let ran = host.run(&stage.jail, &cell, &folder.join("home"), &task.prompt(hidden), limit).await?;
            let outcome = match (settle(blank.clone(), "host", &ran.exit, tampered(), limit), ran.failure) {
                (Ok(_), None) => self.score(stage, folder, blank, Some(&ran.last_message), limit).await?,
                (Ok(outcome), Some(why)) => outcome.failed(Failure::Crashed, format!("the host failed: {why}")),
                (Err(failed), Some(why)) => Outcome { feedback: format!("{}: {why}", failed.feedback), ..*failed },
                (Err(failed), None) => *failed,
            };
            let transcript = if outcome.transcript.is_empty() { ran.exit.stdout } else { outcome.transcript };
            return Ok(Outcome { transcript, ..outcome }.plus(ran.cost));
        }
        let Some(agent) = self.agent else { return self.score(stage, folder, blank, None, limit).await };
        let cell = cell(folder, "agent")?;
        let command = stage.jail.command(&cell, agent);
        let exit = process::run(command, &task.without(hidden), limit, &stage.jail.watch(&cell), None).await?;
        match settle(blank.clone(), "agent", &exit, tampered(), limit) {
            Ok(_) => self.score(stage, folder, blank, Some(&exit.stdout), limit).await,
            Err(failed) => Ok(*failed),
        }
    }

    /// Runs the evaluator, on what the agent has left and said if there is one.
    async fn score(
        &self,
        stage: &Stage,
        folder: &Path,
        blank: Outcome,
        answer: Option<&str>,
        limit: Span,
    ) -> Result<Outcome> {
        let task = self.project.tasks.find(&blank.task_id)?;
        let cell = cell(folder, "evaluator")?;
        let mut command = stage.jail.command(&cell, &self.project.config.evaluator.command.0);
        if let Some(answer) = answer {
            let file = cell.temp.join("agent-output");
            fs::write(&file, answer).map_err(files::unwritable(&file))?;
            command.env(AGENT_OUTPUT, stage.jail.temp_as_seen(&cell).join("agent-output"));
        }
        let exit = process::run(command, &task.without(&[]), limit, &stage.jail.watch(&cell), None).await?;
        let settled = settle(blank, "evaluator", &exit, stage.snapshot.tampered(&cell.repo), limit);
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

/// Each command has a temporary folder of its own, so that the agent can leave no link where we then write.
fn cell(folder: &Path, name: &str) -> Result<TrialFolders> {
    let temp = folder.join(name);
    fs::create_dir(&temp).map_err(files::unwritable(&temp))?;
    Ok(TrialFolders { repo: folder.join(copy::REPO), temp })
}

/// The outcome so far, or the final one if nothing that the command printed can count.
fn settle(blank: Outcome, who: &str, exit: &Exit, tampered: Vec<String>, limit: Span) -> Result<Outcome, Box<Outcome>> {
    let exit_code = if let Ending::Exited(status) = exit.ending { status.code() } else { None };
    let outcome = Outcome { exit_code, stdout: exit.stdout.clone(), stderr: exit.stderr.clone(), ..blank };
    let blocked = (!tampered.is_empty()).then(|| (Failure::Blocked, format!("changed {}", tampered.join(", "))));
    let Some((failure, what)) = blocked.or_else(|| shortfall(exit, limit)) else { return Ok(outcome) };
    Err(Outcome { blocked_actions: tampered, ..outcome }.failed(failure, format!("the {who} {what}")).into())
}

/// `None` if the command ended well.
fn shortfall(exit: &Exit, limit: Span) -> Option<(Failure, String)> {
    Some(match exit.ending {
        Ending::Exited(status) if status.success() => return None,
        Ending::Exited(status) => (Failure::Crashed, format!("ended with {status}")),
        Ending::TimedOut => (Failure::TimedOut, format!("was stopped at its limit of {limit}")),
        Ending::Flooded => (Failure::OutputLimit, format!("printed more than {MAX_OUTPUT_BYTES} bytes")),
        Ending::Exceeded(Excess::Memory { limit_mb }) => {
            (Failure::MemoryLimit, format!("used more than --max-memory-mb {limit_mb}"))
        }
        Ending::Exceeded(Excess::Processes { limit }) => {
            (Failure::ProcessLimit, format!("started more than --max-processes {limit}"))
        }
        Ending::Stopped => (Failure::CostLimit, "spent more than one run's share of --max-cost".into()),
    })
}
