//! Turns the flags of `evolve` and `learn` into a request for a search.

use std::path::Path;

use harness_evolve::api::SandboxKind;
use harness_evolve::{Breeding, Genome, Learning, Method, Options, Start};
use harness_proto::{Result, Span};

use super::Commands;
use super::flags::{Evolve, Learn, SandboxFlags, Search};
use crate::cli::Context;
use crate::ops::evolve::defaults::{self, CONCURRENCY, MEMORY_MB, PROCESSES, SANDBOX};
use crate::ops::evolve::search::{Request, Setup};

impl Commands {
    pub(super) fn search(&self) -> &Search {
        match self {
            Self::Evolve(Evolve { search, .. }) | Self::Learn(Learn { search, .. }) => search,
        }
    }

    pub(super) fn request(&self, cx: &Context, root: &Path) -> Result<Request> {
        let search = self.search();
        let (method, seed, train_first) = match self {
            Self::Evolve(evolve) => (evolve.method()?, evolve.seed, None),
            Self::Learn(learn) => (learn.method()?, learn.seed.parse().unwrap_or(0), learn.train_first),
        };
        let options = Options {
            method,
            seed,
            sandbox: search.sandboxing.kind()?,
            concurrency: search.sandboxing.concurrency.into(),
            timeout_ms: Span(search.timeout_ms.unwrap_or(defaults::timeout_ms(search.sandboxing.host.is_some()))),
            max_evaluations: search.max_evaluations,
            max_cost_usd: search.max_cost,
            risk: search.fdr,
            diagnose: search.diagnose,
            distribute: search.distribute,
        };
        let setup = Setup {
            train_first,
            endpoint: search.endpoint.clone(),
            model: search.model.clone(),
            ..search.sandboxing.setup()
        };
        Request::new(cx, root, options, &setup)
    }
}

impl Search {
    pub(super) fn start(&self) -> Start {
        match (self.resume, self.fresh) {
            (true, _) => Start::Resume,
            (_, true) => Start::Fresh,
            _ => Start::Either,
        }
    }
}

impl Evolve {
    fn method(&self) -> Result<Method> {
        let &Self { generations, children, crossover, epistasis, curriculum, .. } = self;
        let selection = self.selection.parse()?;
        let mutator = self.mutator.parse()?;
        let tie = self.tie.parse()?;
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
        Ok(Method::Learn(Learning { minibatch, max_candidates, max_stalls, genome }))
    }
}

impl SandboxFlags {
    pub(super) fn are_given(&self) -> bool {
        let Self {
            sandbox,
            tasks,
            concurrency,
            allow_network,
            unconfined,
            host,
            host_model: _,
            max_memory_mb,
            max_processes,
        } = self;
        let has_limits = (*concurrency, *max_memory_mb, *max_processes) != (CONCURRENCY, MEMORY_MB, PROCESSES);
        sandbox != SANDBOX || tasks.is_some() || host.is_some() || has_limits || *allow_network || *unconfined
    }

    pub(super) fn kind(&self) -> Result<SandboxKind> {
        // MetaHarness's name for an agent that uses a model.
        if self.sandbox == "llm-agent" { Ok(SandboxKind::Agent) } else { self.sandbox.parse() }
    }

    pub(super) fn setup(&self) -> Setup {
        Setup {
            tasks: self.tasks.clone(),
            allow_network: self.allow_network,
            unconfined: self.unconfined,
            memory_mb: Some(self.max_memory_mb),
            processes: Some(self.max_processes),
            host: self.host.as_ref().map(ToString::to_string),
            host_model: self.host_model.clone(),
            ..Setup::default()
        }
    }
}
