//! What a person asks of a search.

use std::ops::RangeInclusive;

use harness_proto::canonical::MAX_SAFE_INTEGER;
use harness_proto::{Error, Result, Span, keywords};
use serde::{Deserialize, Serialize};

use crate::api::{Command, SandboxKind};
use crate::cost::DEFAULT_BUDGET_USD;
use crate::genome::Genome;

pub const MAX_TIMEOUT: Span = Span::seconds(3600);
/// Every outcome stays in memory and in the journal.
pub const MAX_EVALUATIONS: usize = 100_000;
/// How many of the best variants `evolve` scores on the validation tasks.
pub const FINALISTS: usize = 3;
/// On how many validation tasks a merge must match its parents.
pub const MERGE_TASKS: usize = 5;
pub const MAX_CONCURRENCY: usize = 8;
const LEVEL: f64 = 0.01;

keywords! {
    /// Where parents come from when no child has beaten its own.
    Selection, "selection" {
        Score = "score",
        QualityDiversity = "quality-diversity",
        BehavioralDiversity = "behavioral-diversity",
        NicheSteering = "niche-steering",
        Pareto = "pareto",
        Clade = "clade",
    }
}

keywords! {
    Mutator, "mutator" {
        Deterministic = "deterministic",
        Llm = "llm",
        Ruvllm = "ruvllm",
    }
}

keywords! {
    Tie, "tie-break" {
        Insertion = "insertion",
        Faster = "faster",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Options {
    #[serde(flatten)]
    pub method: Method,
    pub seed: u64,
    pub sandbox: SandboxKind,
    pub concurrency: usize,
    /// The time limit on each run of the agent or the evaluator.
    pub timeout_ms: Span,
    /// This budget and the next cover the search and the verdict together.
    pub max_evaluations: Option<usize>,
    pub max_cost_usd: Option<f64>,
    /// A lower chance of a false claim than the usual 1%.
    pub risk: Option<f64>,
    pub diagnose: bool,
    pub distribute: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "camelCase")]
pub enum Method {
    Evolve(Breeding),
    Learn(Learning),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Breeding {
    pub generations: usize,
    /// The number of children in each generation.
    pub children: usize,
    pub selection: Selection,
    pub mutator: Mutator,
    pub tie: Tie,
    /// A child may take a surface from another variant that gained by it.
    pub crossover: bool,
    /// A child may also take a surface from a variant that didn't gain, in case two changes only work together.
    pub epistasis: bool,
    /// A child must hold its own on the easier half of the tasks before it gets the rest.
    pub curriculum: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Learning {
    pub minibatch: usize,
    pub max_candidates: usize,
    /// Proposals in a row that were not kept.
    pub max_stalls: usize,
    /// A first candidate beside the unchanged files.
    pub genome: Option<Genome>,
}

impl Options {
    pub fn check(&self) -> Result<()> {
        match &self.method {
            Method::Evolve(how) => {
                within("generations", how.generations, 1..=50)?;
                within("children", how.children, 1..=20)?;
            }
            Method::Learn(how) => {
                within("minibatch", how.minibatch, 1..=20)?;
                within("max-candidates", how.max_candidates, 1..=50)?;
                within("max-stalls", how.max_stalls, 1..=20)?;
            }
        }
        within("concurrency", self.concurrency, 1..=MAX_CONCURRENCY)?;
        within("seed", self.seed, 0..=MAX_SAFE_INTEGER)?;
        within("timeout-ms", self.timeout_ms.0, 1..=MAX_TIMEOUT.0)?;
        self.max_evaluations.map_or(Ok(()), |most| within("max-evaluations", most, 1..=MAX_EVALUATIONS))?;
        self.max_cost_usd.map_or(Ok(()), |most| within("max-cost", most, 0.0..=1e6))?;
        self.risk.map_or(Ok(()), |risk| within("fdr", risk, 0.0001..=1.0))?;
        if self.distribute && self.sandbox == SandboxKind::Mock {
            return Err(Error::invalid("a simulation has no load to distribute", "Leave out --distribute."));
        }
        Ok(())
    }

    pub fn command(&self) -> Command {
        if matches!(self.method, Method::Evolve(_)) { Command::Evolve } else { Command::Learn }
    }

    pub fn budget_usd(&self) -> f64 {
        self.max_cost_usd.unwrap_or(DEFAULT_BUDGET_USD)
    }

    pub fn needs_model(&self) -> bool {
        !matches!(&self.method, Method::Evolve(how) if how.mutator == Mutator::Deterministic)
    }

    pub(crate) fn level(&self) -> f64 {
        self.risk.map_or(LEVEL, |risk| risk.min(LEVEL))
    }
}

fn within<T: PartialOrd + std::fmt::Display>(flag: &str, value: T, range: RangeInclusive<T>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let hint = format!("Give a number from {} to {}.", range.start(), range.end());
    Err(Error::invalid(format!("--{flag} {value} is out of range"), hint))
}
