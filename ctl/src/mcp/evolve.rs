//! The evolver's tools. They plan and report: no argument of theirs can spend or apply.

use std::convert::Infallible;
use std::path::PathBuf;

use harness_proto::Result;
use serde_json::Value;

use super::arguments::{Kind, scalar};
use super::tool::tools;
use crate::ops::degraded;
use crate::ops::degraded::with_feature;
use crate::ops::session::Session;

tools! {
    /// Plan and price a search for better agent files, and report the last one's verdict. Only a person can run or apply it.
    "metaharness_evolve", Reads, evolve(EvolveArgs {
        /// A folder with .harness/evolve.toml
        repo: Option<PathBuf>,
        /// To 50
        generations: Option<usize>,
        /// To 20
        children: Option<usize>,
        /// To 8
        concurrency: Option<u64>,
        seed: Option<u64>,
        sandbox: Option<Sandbox>,
        selection: Option<String>,
        mutator: Option<Mutator>,
        timeout_ms: Option<u64>,
    });

    /// Price a GEPA run in which a model rewrites the agent's files, and report the last verdict. Calls no model.
    "metaharness_learn", Reads, learn(LearnArgs {
        /// A folder with .harness/evolve.toml
        repo: Option<PathBuf>,
        host: Option<String>,
        model: Option<String>,
        /// A file of tasks
        slice: Option<PathBuf>,
        train_first: Option<usize>,
        /// Dollars
        max_cost: Option<f64>,
        sandbox: Option<Sandbox>,
    });
}

// These hold the evolver's keywords as text, since a build that lacks its types still lists the tools.
struct Sandbox(String);
struct Mutator(String);

scalar!(Kind::OneOf(&["real", "agent", "mock"]) => Sandbox: |word: &str| Ok::<_, Infallible>(Self(word.into())));
scalar!(Kind::OneOf(&["deterministic", "llm", "ruvllm"]) => Mutator: |word: &str| Ok::<_, Infallible>(Self(word.into())));

async fn evolve(session: &Session, args: EvolveArgs) -> Result<Value> {
    with_feature!("evolve", plan::evolve(session, args).await).or_else(degraded::answer)
}

async fn learn(session: &Session, args: LearnArgs) -> Result<Value> {
    with_feature!("evolve", plan::learn(session, args).await).or_else(degraded::answer)
}

#[cfg(feature = "evolve")]
mod plan {
    use std::fmt::Display;
    use std::path::Path;

    use harness_evolve::{Breeding, Learning, Method, Options, Report, Store};
    use harness_proto::{Code, Error, Name, Result, Span};
    use serde_json::{Value, json};

    use super::{EvolveArgs, LearnArgs, Sandbox};
    use crate::ops::evolve::defaults;
    use crate::ops::evolve::search::{self, Answer, Request, Setup};
    use crate::ops::session::Session;

    pub(super) async fn evolve(session: &Session, args: EvolveArgs) -> Result<Value> {
        let concurrency = match args.concurrency.unwrap_or(defaults::CONCURRENCY.into()) {
            number @ 1..=8 => number as usize,
            number => return Err(invalid_value(number, "--concurrency <N>", format!("{number} is not in 1..=8"))),
        };
        search::check_switched_on(session).await?;
        let root = search::find_root(session, args.repo.as_deref())?;
        let method = Method::Evolve(Breeding {
            generations: args.generations.unwrap_or(defaults::GENERATIONS),
            children: args.children.unwrap_or(defaults::CHILDREN),
            selection: args.selection.as_deref().unwrap_or(defaults::SELECTION).parse()?,
            mutator: args.mutator.as_ref().map_or(defaults::MUTATOR, |mutator| &mutator.0).parse()?,
            tie: defaults::TIE.parse()?,
            crossover: false,
            epistasis: false,
            curriculum: false,
        });
        let timeout_ms = Span(args.timeout_ms.unwrap_or(defaults::TIMEOUT_MS));
        let options =
            Options { seed: args.seed.unwrap_or(0), concurrency, timeout_ms, ..default_options(method, args.sandbox)? };
        advise(session, &root, options, &Setup::default())
    }

    pub(super) async fn learn(session: &Session, args: LearnArgs) -> Result<Value> {
        if let Some(host) = &args.host {
            host.parse::<Name>().map_err(|cause| invalid_value(host, "--host <NAME>", cause))?;
        }
        search::check_switched_on(session).await?;
        let root = search::find_root(session, args.repo.as_deref())?;
        let method = Method::Learn(Learning {
            minibatch: defaults::MINIBATCH,
            max_candidates: defaults::MAX_CANDIDATES,
            max_stalls: defaults::MAX_STALLS,
            genome: None,
        });
        let timeout_ms = Span(defaults::timeout_ms(args.host.is_some()));
        let options = Options { max_cost_usd: args.max_cost, timeout_ms, ..default_options(method, args.sandbox)? };
        let setup = Setup {
            tasks: args.slice,
            train_first: args.train_first,
            model: args.model,
            host: args.host,
            ..Setup::default()
        };
        advise(session, &root, options, &setup)
    }

    fn default_options(method: Method, sandbox: Option<Sandbox>) -> Result<Options> {
        Ok(Options {
            method,
            seed: 0,
            sandbox: sandbox.as_ref().map_or(defaults::SANDBOX, |sandbox| &sandbox.0).parse()?,
            concurrency: defaults::CONCURRENCY.into(),
            timeout_ms: Span(defaults::TIMEOUT_MS),
            max_evaluations: None,
            max_cost_usd: None,
            risk: None,
            diagnose: false,
            distribute: false,
        })
    }

    /// The plan, and the verdict of the last search.
    fn advise(session: &Session, root: &Path, options: Options, setup: &Setup) -> Result<Value> {
        let request = Request::new(session, root, options, setup)?;
        let last = match Store::reading(root).report() {
            Err(error) if error.code == Code::NotFound => None,
            report => Some(report?),
        };
        let last = last.map(|Report { champion, improved, verdict, reason, holdout, spent, receipt, diff, .. }| {
            json!({"champion": champion.id, "improved": improved, "verdict": verdict, "reason": reason,
                "holdout": holdout, "spent": spent, "receipt": receipt, "diff": diff})
        });
        let mut data = search::dry_run(&request.plan()?);
        data["last"] = json!(last);
        data["disqualified"] = json!(request.project.self_judging());
        data["hint"] = "Only a person can run or apply this, with harnessctl.".into();
        Ok(json!(Answer { success: true, data }))
    }

    /// Worded as the command line refuses the same value.
    fn invalid_value(value: impl Display, flag: &str, cause: impl Display) -> Error {
        Error::invalid(format!("error: invalid value '{value}' for '{flag}': {cause}"), "Correct it, and call again.")
    }
}
