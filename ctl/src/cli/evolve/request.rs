//! From flags to a project and a plan. Nothing here runs or writes anything.

use std::path::{Path, PathBuf};

use harness_evolve::api::SandboxKind;
use harness_evolve::{
    Breeding, CONFIG_PATH, Genome, Grants, Learning, Method, Model, Options, Plan, Project, Start, TaskSource,
};
use harness_proto::{Code, Result, Span};

use super::Commands;
use super::flags::{CONCURRENCY, Evolve, Learn, SANDBOX, Search, Terms};
use crate::ops::session::Session;

const LEARN_BUDGET_USD: f64 = 12.0;

pub struct Request {
    pub options: Options,
    pub project: Project,
    pub grants: Grants,
    pub model: Option<Model>,
    pub start: Start,
}

impl Commands {
    pub(super) fn search(&self) -> &Search {
        match self {
            Self::Evolve(Evolve { search, .. }) | Self::Learn(Learn { search, .. }) => search,
        }
    }

    /// The folder that was named, or else the nearest with a configuration, the git worktree, or this one.
    pub(super) fn root(&self, session: &Session) -> Result<PathBuf> {
        let given = self.search().repo.as_deref();
        let named = given.unwrap_or(Path::new("."));
        let dir = named.canonicalize().ok().filter(|dir| dir.is_dir()).ok_or_else(|| {
            Code::NotFound.error(format!("{} is not a folder", named.display()), "Give the repository with --repo.")
        })?;
        let top = session.repo.as_ref().map(|repo| repo.root());
        let mut above = dir.ancestors().take_while(|step| top.is_none_or(|top| step.starts_with(top)));
        let nearest = above.find(|step| step.join(CONFIG_PATH).exists()).or(top);
        Ok(nearest.filter(|_| given.is_none()).unwrap_or(&dir).into())
    }
}

impl Request {
    pub fn new(command: &Commands, root: &Path, session: &Session) -> Result<Self> {
        let search = command.search();
        let (method, seed, train_first, max_cost_usd) = match command {
            Commands::Evolve(evolve) => (evolve.method()?, evolve.seed, None, search.max_cost),
            Commands::Learn(learn) => {
                let budget = search.max_cost.or(Some(LEARN_BUDGET_USD));
                (learn.method()?, learn.seed.parse().unwrap_or(0), learn.train_first, budget)
            }
        };
        let options = Options {
            method,
            seed,
            sandbox: search.terms.kind()?,
            concurrency: search.terms.concurrency.into(),
            timeout_ms: Span(search.timeout_ms),
            max_evaluations: search.max_evaluations,
            max_cost_usd,
            risk: search.fdr,
            diagnose: search.diagnose,
            distribute: search.distribute,
        };
        options.check()?;
        let project = Project::load(root, &TaskSource { file: search.terms.tasks.clone(), train_first })?;
        let model =
            options.needs_model().then(|| Model::new(&project, search.endpoint.as_deref(), search.model.as_deref()));
        let start = match (search.resume, search.fresh) {
            (true, _) => Start::Resume,
            (_, true) => Start::Fresh,
            _ => Start::Either,
        };
        Ok(Self { model: model.transpose()?.flatten(), grants: search.terms.grants(session)?, options, project, start })
    }

    pub fn plan(&self) -> Result<Plan> {
        Plan::new(&self.project, self.options.clone(), &self.grants, self.model.as_ref())
    }
}

impl Evolve {
    fn method(&self) -> Result<Method> {
        let &Self { generations, children, crossover, epistasis, curriculum, .. } = self;
        let (selection, mutator, tie) = (self.selection.parse()?, self.mutator.parse()?, self.tie.parse()?);
        Ok(Method::Evolve(Breeding {
            generations,
            children,
            selection,
            mutator,
            tie,
            crossover,
            epistasis,
            curriculum,
        }))
    }
}

impl Learn {
    fn method(&self) -> Result<Method> {
        let &Self { minibatch, max_candidates, max_stalls, .. } = self;
        let genome = self.seed.parse::<u64>().is_err().then(|| Genome::load(self.seed.as_ref())).transpose()?;
        let host = self.host.as_ref().map(ToString::to_string);
        Ok(Method::Learn(Learning { minibatch, max_candidates, max_stalls, host, genome }))
    }
}

impl Terms {
    pub(super) fn are_given(&self) -> bool {
        let Self { sandbox, tasks, concurrency, allow_network, unconfined } = self;
        sandbox != SANDBOX || tasks.is_some() || *concurrency != CONCURRENCY || *allow_network || *unconfined
    }

    pub(super) fn kind(&self) -> Result<SandboxKind> {
        // MetaHarness's name for an agent that uses a model.
        if self.sandbox == "llm-agent" { Ok(SandboxKind::Agent) } else { self.sandbox.parse() }
    }

    pub(super) fn grants(&self, session: &Session) -> Result<Grants> {
        let home = &session.client.home;
        let folders = [home.socket()?, home.config_file(), home.pid_file()];
        let private = folders.iter().filter_map(|file| Some(file.parent()?.into())).collect();
        Ok(Grants { network: self.allow_network, unconfined: self.unconfined, private })
    }
}
