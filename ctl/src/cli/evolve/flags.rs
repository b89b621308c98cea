//! The flags of `evolve` and `learn`. Keywords are read by the service, which a build may lack.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use harness_proto::{Name, Span};

use crate::cli::examples;
use crate::ops::evolve::defaults;

/// Search for better agent files, and claim only a gain that holds on unseen tasks
#[derive(Args)]
#[command(after_help = examples!(
    "harnessctl evolve init                          write .harness/evolve.toml",
    "harnessctl evolve                               print the plan and its cost",
    "harnessctl evolve --generations 8 --confirm     run it",
    "harnessctl evolve apply                         put the champion's files in place"
))]
pub struct Evolve {
    #[command(subcommand)]
    pub action: Option<Action>,
    /// Run the search [default: only print the plan]
    #[arg(long)]
    pub confirm: bool,
    /// Up to 50
    #[arg(long, default_value_t = defaults::GENERATIONS, value_name = "N")]
    pub generations: usize,
    /// In each generation, up to 20
    #[arg(long, default_value_t = defaults::CHILDREN, value_name = "N")]
    pub children: usize,
    /// The same seed and scores give the same search
    #[arg(long, default_value_t = 0, value_name = "N")]
    pub seed: u64,
    /// score, quality-diversity, behavioral-diversity, niche-steering, pareto or clade
    #[arg(long, default_value = defaults::SELECTION, value_name = "MODE")]
    pub selection: String,
    /// deterministic, or llm (also ruvllm) for a model behind --endpoint or --host
    #[arg(long, default_value = defaults::MUTATOR, value_name = "KIND")]
    pub mutator: String,
    /// Which of two equal variants ranks first: insertion or faster
    #[arg(long, default_value = defaults::TIE, value_name = "RULE")]
    pub tie: String,
    /// Let a child take a surface from another variant that gained by it
    #[arg(long)]
    pub crossover: bool,
    /// The same from variants that didn't gain, to find changes that only work together
    #[arg(long)]
    pub epistasis: bool,
    /// Drop a child that loses to its parent on the easier half of the tasks
    #[arg(long)]
    pub curriculum: bool,
    #[command(flatten)]
    pub search: Search,
}

/// Have a model rewrite the agent's files from the evaluator's feedback (GEPA), and judge the result as `evolve` does
#[derive(Args)]
#[command(after_help = examples!(
    "harnessctl learn                                            price it, and call no model",
    "harnessctl learn --endpoint http://127.0.0.1:8080/v1 --run",
    "harnessctl learn --host claude --run                        a real agent does the tasks and the rewriting",
    "harnessctl learn --render                                   print the promoted policy"
))]
pub struct Learn {
    /// Run it [default: only price it]
    #[arg(long, alias = "confirm")]
    pub run: bool,
    /// A number, or a genome file to try beside the unchanged files
    #[arg(long, default_value = "0", value_name = "N|FILE")]
    pub seed: String,
    /// Search with the first N tasks, and hold out the rest [default: the tasks' own splits]
    #[arg(long, value_name = "N")]
    pub train_first: Option<usize>,
    /// How many tasks the model reflects on at once, up to 20
    #[arg(long, default_value_t = defaults::MINIBATCH, value_name = "N")]
    pub minibatch: usize,
    /// Stop after keeping this many, up to 50
    #[arg(long, default_value_t = defaults::MAX_CANDIDATES, value_name = "N")]
    pub max_candidates: usize,
    /// Stop after this many turns in a row with no gain, up to 20
    #[arg(long, default_value_t = defaults::MAX_STALLS, value_name = "N")]
    pub max_stalls: usize,
    /// Print the policy that the last run left standing
    #[arg(long, conflicts_with = "run")]
    pub render: bool,
    /// What takes the place of {{ext}} there
    #[arg(long, requires = "render", value_name = "TEXT")]
    pub ext: Option<String>,
    /// And of {{glob}}
    #[arg(long, requires = "render", value_name = "TEXT")]
    pub glob: Option<String>,
    #[command(flatten)]
    pub search: Search,
}

#[derive(Args)]
pub struct Search {
    /// The folder with .harness/evolve.toml [default: the nearest, from here upwards]
    #[arg(long, global = true, value_name = "DIR")]
    pub repo: Option<PathBuf>,
    #[command(flatten)]
    pub sandboxing: SandboxFlags,
    /// The limit on each run of the evaluator or the agent [default: 120000, or 600000 with --host]
    #[arg(long, value_name = "MS")]
    pub timeout_ms: Option<u64>,
    /// An OpenAI-compatible server. Its key is read from HARNESS_MODEL_KEY
    #[arg(long, alias = "ruvllm-url", value_name = "URL")]
    pub endpoint: Option<String>,
    /// The model's name there, or with no endpoint the host's
    #[arg(long, alias = "ruvllm-model", value_name = "NAME")]
    pub model: Option<String>,
    /// Stop searching in time to keep the whole run within this many evaluations
    #[arg(long, alias = "max-metric-calls", value_name = "N")]
    pub max_evaluations: Option<usize>,
    /// The same for dollars [default: 12]
    #[arg(long, value_name = "USD")]
    pub max_cost: Option<f64>,
    /// The largest chance of claiming a gain that is only noise, up to the default of 0.01
    #[arg(long, alias = "risk-budget", value_name = "P")]
    pub fdr: Option<f64>,
    /// Classify the losers' failures
    #[arg(long)]
    pub diagnose: bool,
    /// Exit 1 unless the champion is better
    #[arg(long)]
    pub alert_on_no_improvement: bool,
    /// Post the evaluations as work items, to share them with `evolve worker`s
    #[arg(long)]
    pub distribute: bool,
    /// Replay this run's answers even if it finished, or another came after it. An interrupted one resumes without this
    #[arg(long)]
    pub resume: bool,
    /// Start again, though an interrupted run could resume
    #[arg(long, conflicts_with = "resume")]
    pub fresh: bool,
}

// A worker takes a run's evaluations only if all of these but `concurrency` are the same.
#[derive(Args)]
pub struct SandboxFlags {
    /// real runs the evaluator, agent runs [agent] first, and mock only simulates
    #[arg(long, default_value = defaults::SANDBOX, value_name = "KIND")]
    pub sandbox: String,
    /// Run this agent host on each task before the evaluator: claude, codex, gemini or opencode. It gets the network
    #[arg(long, value_name = "NAME")]
    pub host: Option<Name>,
    /// The model that the host uses [default: the host's own]
    #[arg(long, requires = "host", value_name = "NAME")]
    pub host_model: Option<String>,
    /// Take the tasks from this file
    #[arg(long, aliases = ["slice", "bench"], value_name = "FILE")]
    pub tasks: Option<PathBuf>,
    /// How many evaluations run here at once, up to 8
    #[arg(long, default_value_t = defaults::CONCURRENCY, value_parser = clap::value_parser!(u8).range(1..=8), value_name = "N")]
    pub concurrency: u8,
    /// The memory that a command and all that it starts may use
    #[arg(long, default_value_t = defaults::MEMORY_MB, value_parser = clap::value_parser!(u32).range(16..), value_name = "MB")]
    pub max_memory_mb: u32,
    /// How many processes it may have at once
    #[arg(long, default_value_t = defaults::PROCESSES, value_parser = clap::value_parser!(u32).range(8..), value_name = "N")]
    pub max_processes: u32,
    /// Let the evaluator and the agent use TCP and UDP
    #[arg(long)]
    pub allow_network: bool,
    /// Run them with all of your rights, as where bubblewrap is missing
    #[arg(long)]
    pub unconfined: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Action {
    /// Write a starting .harness/evolve.toml
    #[command(after_help = examples!("harnessctl evolve init"))]
    Init,
    /// Show the last run's verdict, or one of its variants
    #[command(after_help = examples!("harnessctl evolve show", "harnessctl evolve show g2_v5"))]
    Show {
        /// Its id
        variant: Option<Name>,
    },
    /// List the recent runs of every member, from their receipts
    #[command(after_help = examples!("harnessctl evolve list"))]
    List {
        /// Up to 50
        #[arg(long, default_value_t = 10, value_name = "N")]
        limit: usize,
    },
    /// Put the champion's files in place, and show the diff. Needs the promote grant, and a verdict of better
    #[command(after_help = examples!("harnessctl evolve apply --dry-run", "harnessctl evolve apply"))]
    Apply {
        /// Only show the diff
        #[arg(long)]
        dry_run: bool,
    },
    /// Undo the last apply
    #[command(after_help = examples!("harnessctl evolve rollback"))]
    Rollback,
    Worker(Worker),
}

/// Evaluate variants for distributed runs on these same files, until stopped
#[derive(Args)]
#[command(after_help = examples!("harnessctl evolve worker --concurrency 8"))]
pub struct Worker {
    #[command(flatten)]
    pub sandboxing: SandboxFlags,
    /// How soon its work moves on if this process dies
    #[arg(long, default_value = "15s", value_name = "DUR")]
    pub ttl: Span,
}
