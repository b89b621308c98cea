//! The router's commands. They keep their flags in a build without the router, and answer that it is absent.

#[cfg(feature = "router")]
mod calls;
#[cfg(feature = "router")]
mod report;
#[cfg(feature = "router")]
mod training;

use std::path::PathBuf;

use clap::{Args, Subcommand};
use harness_proto::{Label, Result, Span};

use crate::cli::{Context, examples};
use crate::ops::degraded::with_feature;

const METHODS: [&str; 5] = ["blend", "ridge", "knn", "fastgrnn", "bandit"];

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Route {
    Pick(Pick),
    Outcome(Outcome),
    Train(Train),
    /// Predict each model's quality and cost for a file of prompts
    #[command(after_help = examples!("harnessctl route predict prompts.jsonl --json"))]
    Predict {
        /// JSON Lines of {id, prompt}; - is standard input
        file: PathBuf,
        /// Ask the challenger
        #[arg(long)]
        challenger: bool,
    },
    Eval(Eval),
    /// Show the router that serves, its challenger, and any training
    #[command(after_help = examples!("harnessctl route status"))]
    Status,
    /// List the latest picks, with their outcomes and what the other router would have picked
    #[command(after_help = examples!("harnessctl route decisions --limit 5"))]
    Decisions {
        /// At most this many [default: 20]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// `next` of the last page
        #[arg(long, value_name = "N")]
        cursor: Option<u64>,
    },
    /// Show what was spent, and an estimate of what was saved
    #[command(after_help = examples!("harnessctl route report --since 7d"))]
    Report {
        /// Only picks of this last stretch of time
        #[arg(long, value_name = "DUR")]
        since: Option<Span>,
    },
    /// Give the challenger a share of the picks, at random
    #[command(after_help = examples!("harnessctl route trial --share 0.2"))]
    Trial {
        /// From 0 to 0.5
        #[arg(long, allow_negative_numbers = true, value_name = "SHARE")]
        share: f64,
    },
    /// Judge the challenger by the outcomes of its trial
    #[command(after_help = examples!("harnessctl route gate", "harnessctl route gate --rule cheaper --strict"))]
    Gate {
        #[command(flatten)]
        rule: RuleFlag,
        /// Exit with 1 unless it passes
        #[arg(long)]
        strict: bool,
    },
    /// Put a challenger that passes the gate to use. This needs a grant, and leaves a receipt
    #[command(after_help = examples!("harnessctl grant add promote --to lead", "harnessctl route promote --agent lead"))]
    Promote {
        #[command(flatten)]
        rule: RuleFlag,
    },
    /// Bring back the router from before the last promotion. This needs the same grant
    #[command(after_help = examples!("harnessctl route rollback --agent lead"))]
    Rollback {
        /// Discard every router instead. The next to be trained then needs no trial
        #[arg(long, alias = "to-rule")]
        to_untrained: bool,
    },
}

/// Choose a model for a prompt, and record the decision
#[derive(Args)]
#[command(after_help = examples!(
    "harnessctl route pick 'Find the deadlock in the scheduler' --bar 0.8",
    "harnessctl route pick - --task w-1 --failures 1 < prompt.txt"
))]
pub struct Pick {
    /// The prompt; - is standard input
    #[arg(required_unless_present = "embedding")]
    prompt: Option<String>,
    #[command(flatten)]
    goal: GoalFlags,
    /// A file with your own embedding of the prompt, as a JSON array
    #[arg(long, value_name = "FILE")]
    embedding: Option<PathBuf>,
    /// Any name for the task, so that its attempts climb one escalation order
    #[arg(long, value_name = "KEY")]
    task: Option<Label>,
    /// A check catches a bad result and you will try again, so start cheap [default: with --task, while untrained]
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true, value_name = "BOOL")]
    checked: Option<bool>,
    /// How many attempts at it have failed
    #[arg(long, default_value_t = 0, value_name = "N")]
    failures: u32,
}

// What a pick aims for. A doc comment would replace the help of the commands that have these flags.
#[derive(Args, Clone)]
pub struct GoalFlags {
    /// The predicted quality to reach, from 0 to 1 [default: the node's setting, or what keeps 95% of the best model's quality]
    #[arg(long, alias = "quality-bar", allow_negative_numbers = true, value_name = "Q")]
    bar: Option<f64>,
    /// In place of a bar: how much quality to give up to save the best model's mean cost
    #[arg(long, conflicts_with = "bar", allow_negative_numbers = true, value_name = "W")]
    cost_weight: Option<f64>,
    /// rule: go by the prompt's length and keywords, and not by the node's router [default: auto]
    #[arg(long, value_parser = ["auto", "rule"], ignore_case = true)]
    method: Option<String>,
}

/// Record what came of a pick
#[derive(Args)]
#[command(allow_negative_numbers = true, after_help = examples!("harnessctl route outcome 3fa9 --quality 1 --cost-usd 0.04 --latency-ms 9500"))]
pub struct Outcome {
    /// Its id, or a unique prefix
    decision: String,
    /// From 0 to 1
    #[arg(long, value_name = "Q")]
    quality: f64,
    /// What the attempt cost. The gate and the report need it
    #[arg(long, value_name = "C")]
    cost_usd: Option<f64>,
    /// How long it took. The gate needs it
    #[arg(long, value_name = "L")]
    latency_ms: Option<f64>,
}

/// Train a router. It serves if it beats random mixing on held-out folds, or challenges one that does
#[derive(Args)]
#[command(after_help = examples!("harnessctl route train rows.jsonl", "harnessctl route train --shared"))]
pub struct Train {
    /// JSON Lines of {prompt, outcomes}; - is standard input [default: the latest router's rows, and this node's outcomes]
    file: Option<PathBuf>,
    /// What answers. A blend is of the others, weighted by cross-validation
    #[arg(long, default_value = METHODS[0], value_parser = METHODS, ignore_case = true)]
    method: String,
    /// Add this node's outcomes to the file's rows
    #[arg(long)]
    outcomes: bool,
    /// Add the outcomes that other members of the space have shared
    #[arg(long)]
    shared: bool,
}

/// Score every method on rows where each model ran, beside single models, random mixing and the oracle
#[derive(Args)]
#[command(after_help = examples!(
    "harnessctl route eval test.jsonl --svg curve.svg",
    "harnessctl route eval test.jsonl --train train.jsonl",
    "harnessctl route eval rows.jsonl --folds 5"
))]
pub struct Eval {
    /// Rows as for `train`, which the router has not seen; - is standard input
    file: PathBuf,
    /// Score the node's challenger, and not the router that serves
    #[arg(long, group = "router")]
    challenger: bool,
    /// Score a router that is trained on this file, with no daemon
    #[arg(long, group = "router", value_name = "FILE")]
    train: Option<PathBuf>,
    /// Score by cross-validation within the file, with no daemon
    #[arg(long, group = "router", value_name = "N")]
    folds: Option<usize>,
    /// Draw the cost-quality curves in this file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

#[derive(Args)]
pub struct RuleFlag {
    /// better: quality up over 2%, cost up under 1%. cheaper: quality down under 2%, cost down over 5%. Both: p95 latency up under 5%
    #[arg(long, default_value = "better", value_parser = ["better", "cheaper"], ignore_case = true)]
    rule: String,
}

impl Route {
    /// Returns the exit status.
    pub async fn execute(self, cx: &Context) -> Result<u8> {
        // Without a router, a gate must not pass and a write must not seem done.
        let is_descriptive = matches!(
            self,
            Self::Pick(_)
                | Self::Predict { .. }
                | Self::Eval(_)
                | Self::Status
                | Self::Decisions { .. }
                | Self::Report { .. }
        );
        match with_feature!("router", calls::execute(self, cx).await) {
            Err(error) if is_descriptive => cx.output.show_degraded(error).map(|()| 0),
            status => status,
        }
    }
}
