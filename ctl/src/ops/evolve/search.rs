//! Plans and runs a search, and reads its results.

use std::path::{Path, PathBuf};

use harness_evolve::api::{ListRuns, RecordRun, SandboxKind};
use harness_evolve::{
    Author, CONFIG_PATH, Change, Grants, Host, Limits, Model, Options, Plan, Project, Report, Sandbox, Start, Store,
    TaskSource, Variant, search,
};
use harness_proto::api::GetPrices;
use harness_proto::{Code, Name, Result};
use serde::Serialize;
use serde_json::{Value, json};

use super::board::BoardRunner;
use super::defaults::{MEMORY_MB, PROCESSES};
use crate::ops::session::{Notice, Session};
use crate::process::Signals;

/// One run of a host may cost this share of the budget. A verdict takes far more runs than that would pay for.
const HOST_RUN_SHARE: f64 = 0.1;

/// Where a search gets its tasks and its model, and what its sandbox allows.
#[derive(Default)]
pub struct Setup {
    pub tasks: Option<PathBuf>,
    pub train_first: Option<usize>,
    pub endpoint: Option<String>,
    pub model: Option<String>,
    pub allow_network: bool,
    pub unconfined: bool,
    pub memory_mb: Option<u32>,
    pub processes: Option<u32>,
    pub host: Option<String>,
    pub host_model: Option<String>,
}

/// A search that has been checked and has not started.
pub struct Request {
    pub project: Project,
    options: Options,
    grants: Grants,
    model: Option<Model>,
}

/// The JSON that MetaHarness puts around a result.
#[derive(Serialize)]
pub struct Answer<T> {
    pub success: bool,
    pub data: T,
}

#[derive(Serialize)]
pub struct VariantDiff {
    pub variant: Variant,
    pub diff: String,
}

impl Setup {
    pub(super) fn project(&self, root: &Path) -> Result<Project> {
        Project::load(root, &TaskSource { file: self.tasks.clone(), train_first: self.train_first })
    }

    /// The node's own folders are always hidden from the sandbox.
    pub(super) fn grants(&self, session: &Session) -> Result<Grants> {
        let home = &session.client.home;
        let files = [home.socket()?, home.config_file(), home.pid_file()];
        let private = files.iter().filter_map(|file| Some(file.parent()?.into())).collect();
        let limits =
            Limits { memory_mb: self.memory_mb.unwrap_or(MEMORY_MB), processes: self.processes.unwrap_or(PROCESSES) };
        let host = self.host.as_ref().map(|name| Host::new(name, self.host_model.clone())).transpose()?;
        Ok(Grants { network: self.allow_network, unconfined: self.unconfined, private, limits, host })
    }

    /// A host is an agent.
    pub(super) fn kind(&self, asked: SandboxKind) -> SandboxKind {
        if self.host.is_some() && asked == SandboxKind::Real { SandboxKind::Agent } else { asked }
    }
}

impl Request {
    /// Runs nothing and writes nothing.
    pub fn new(session: &Session, root: &Path, mut options: Options, setup: &Setup) -> Result<Self> {
        options.sandbox = setup.kind(options.sandbox);
        options.check()?;
        let project = setup.project(root)?;
        let model =
            options.needs_model().then(|| Model::new(&project, setup.endpoint.as_deref(), setup.model.as_deref()));
        let model = model.transpose()?.flatten();
        let mut grants = setup.grants(session)?;
        if let Some(host) = &mut grants.host {
            host.model = host.model.take().or(setup.model.clone().filter(|_| model.is_none()));
            host.allowance = Some((options.budget_usd() * HOST_RUN_SHARE).try_into()?);
        }
        Ok(Self { model, grants, options, project })
    }

    pub fn plan(&self) -> Result<Plan> {
        Plan::new(&self.project, self.options.clone(), &self.grants, self.model.as_ref())
    }

    /// Runs the search, has the node sign its result, and saves the report.
    pub async fn run(&self, session: &Session, root: &Path, plan: &Plan, start: Start) -> Result<Report> {
        if plan.options.needs_model() && plan.model.is_none() {
            return Err(Model::missing());
        }
        plan.check_budget()?;
        plan.warnings.iter().for_each(|warning| session.warn(warning));
        let store = Store::lock(root)?;
        let mut report = self.search(session, plan, &store, start).await?;
        match session.write(&RecordRun { run: report.run() }).await {
            Ok(recorded) => report.receipt = Some(recorded.receipt),
            Err(error) => session.warn(format_args!("the result has no receipt, so it can't be applied: {error}")),
        }
        store.keep_report(&report)?;
        Ok(report)
    }

    async fn search(&self, session: &Session, plan: &Plan, store: &Store, start: Start) -> Result<Report> {
        let Self { project, grants, model, options } = self;
        let tell = |progress: &str| session.notify(Notice::Progress(&progress));
        if options.distribute {
            // Fail now if there is no daemon, before the last run's files are set aside.
            session.client.read(&ListRuns { limit: Some(1) }).await?;
        }
        // From an unconfined copy inside the repository, git and agents would look upwards and find the real files.
        let scratch = if grants.unconfined { std::env::temp_dir() } else { store.scratch()? };
        let grants = with_prices(session, grants.clone()).await;
        let sandbox = Sandbox::open(project, options.sandbox, &grants, options.concurrency, &scratch).await?;
        let author = model.as_ref().map(Author::Endpoint).or(grants.host.as_ref().map(|_| Author::Host(&sandbox)));
        let journal = store.begin(plan, sandbox.inputs(), start, &tell)?;
        let signals = Signals::catch(false)?;
        let board =
            options.distribute.then(|| BoardRunner::new(session, project, &sandbox, journal.run)).transpose()?;
        let searching = async {
            let Some(board) = &board else {
                return search(project, plan, &sandbox, author, (store, journal), &tell).await;
            };
            tell(&format!("posting evaluations as {}", board.evaluator.label));
            tokio::select! {
                report = search(project, plan, board, author, (store, journal), &tell) => report,
                error = board.evaluator.work(options.concurrency, None, &|_| ()) => Err(error),
            }
        };
        let report = tokio::select! {
            report = Box::pin(searching) => report,
            () = signals.stop_requested() => Err(Code::Interrupted.error("the run was stopped", "Repeat the command to resume it.")),
        };
        if let Some(board) = board {
            board.withdraw().await;
        }
        report
    }
}

/// Gives the host the node's prices. With no daemon there are none, and high ones are assumed.
pub(super) async fn with_prices(session: &Session, mut grants: Grants) -> Grants {
    if let Some(host) = &mut grants.host {
        host.prices = session.client.read(&GetPrices {}).await.unwrap_or_default();
    }
    grants
}

/// The folder that was given; else the nearest with a configuration; else the git worktree; else the current one.
pub fn find_root(session: &Session, given: Option<&Path>) -> Result<PathBuf> {
    let named = given.unwrap_or(Path::new("."));
    let dir = named.canonicalize().ok().filter(|dir| dir.is_dir()).ok_or_else(|| {
        Code::NotFound.error(format!("{} is not a folder", named.display()), "Give the repository with --repo.")
    })?;
    let top = session.repo.as_ref().map(|repo| repo.root());
    let mut above = dir.ancestors().take_while(|step| top.is_none_or(|top| step.starts_with(top)));
    let nearest = above.find(|step| step.join(CONFIG_PATH).exists()).or(top);
    Ok(nearest.filter(|_| given.is_none()).unwrap_or(&dir).into())
}

/// A search needs no daemon, but honours one that has the service switched off.
pub async fn check_switched_on(session: &Session) -> Result<()> {
    match session.client.read(&ListRuns { limit: Some(1) }).await {
        Err(error) if error.code == Code::Degraded => Err(error),
        _ => Ok(()),
    }
}

/// MetaHarness's JSON for a search that was only planned.
pub fn dry_run(plan: &Plan) -> Value {
    json!({"dryRun": true, "plan": plan, "champion": null, "improved": false, "durationMs": 0})
}

pub fn variant(root: &Path, id: &Name) -> Result<VariantDiff> {
    let store = Store::reading(root);
    let report = store.report()?;
    let variant = store.variants()?.into_iter().find(|variant| variant.id == *id).ok_or_else(|| {
        Code::NotFound.error(format!("the last run has no variant {id}"), ".metaharness/archive.json lists them.")
    })?;
    Ok(VariantDiff { variant, diff: Change::diff(&store.changes(&report, id)?) })
}
