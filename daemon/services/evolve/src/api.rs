//! The calls under `/v1/evolve/`. A search runs in `harnessctl`; the node signs what it found, and guards promotion.

use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Digest, Fence, ItemId, Name, Timestamp, calls, keywords, needs, shapes};

pub use crate::stats::Verdict;
use crate::{Outcome, Surface, TaskId};

pub const MAX_RUNS: usize = 50;

calls! {
    "evolve/record" RecordRun => Recorded,
    "evolve/score" RecordScores => SignedReceipt,
    "evolve/apply" Apply => Recorded,
    "evolve/rollback" Rollback => Recorded,
    "evolve/runs" ListRuns => Runs,
}

keywords! {
    Command, "command" {
        Evolve = "evolve",
        Learn = "learn",
    }
}

keywords! {
    SandboxKind, "sandbox" {
        Real = "real",
        Agent = "agent",
        Mock = "mock",
    }
}

keywords! {
    /// How a variant fared in the search.
    Standing, "standing" {
        Baseline = "baseline",
        /// It beat its parent.
        Promoted = "promoted",
        Kept = "kept",
        /// It lost on a first few tasks, and was spared the rest.
        Dropped = "dropped",
        Disqualified = "disqualified",
    }
}

shapes! {
    calls {
        pub struct RecordRun {
            pub run: Run,
        }

        pub struct RecordScores {
            pub item: Option<ItemId>,
            pub fence: Option<Fence>,
            pub scores: Scores,
        }

        /// Needs the promote grant, and a run whose champion was better. The caller then writes the files.
        pub struct Apply {
            /// The run's receipt.
            pub run: Digest,
            /// Of the files before and after, as the caller has them.
            pub change: Digest,
        }

        pub struct Rollback {
            pub run: Digest,
        }

        /// The newest runs of any member, each with its lineage.
        #[derive(Default)]
        #[serde(default)]
        pub struct ListRuns {
            pub limit: Option<usize>,
        }
    }

    replies {
        #[schemars(rename = "RecordedEvolution")]
        pub struct Recorded {
            pub receipt: Digest,
        }

        #[derive(Default)]
        pub struct Runs {
            pub runs: Vec<RecordedRun>,
            /// Some may be missing: a member is out of reach, or this node is still catching up.
            pub incomplete: bool,
        }

        pub struct RecordedRun {
            pub receipt: Digest,
            pub node: Name,
            pub at: Timestamp,
            #[serde(flatten)]
            pub run: Run,
        }

        /// What a run's receipt says.
        pub struct Run {
            pub command: Command,
            /// The name of the repository's folder.
            pub project: String,
            pub sandbox: SandboxKind,
            pub confined: bool,
            pub seed: u64,
            /// Of the repository's files, the tasks and the sandbox's terms.
            pub inputs: Digest,
            /// Of the surfaces as they were and as the champion has them.
            pub change: Digest,
            pub champion: Name,
            pub improved: bool,
            pub verdict: Verdict,
            pub holdout: Holdout,
            pub spent: Spent,
            pub variants: Vec<Node>,
        }

        /// A variant's place in the lineage.
        pub struct Node {
            pub id: Name,
            /// None for the baseline, and two for a merge.
            pub parents: Vec<Name>,
            pub generation: u32,
            pub surface: Option<Surface>,
            /// The mean that the search went by: on training tasks for `evolve`, on validation tasks for `learn`.
            pub score: Option<f64>,
            pub standing: Standing,
        }

        pub struct Holdout {
            pub tasks: usize,
            /// The chance of a false `better` that each comparison allows.
            pub level: f64,
            pub champion: Arm,
            pub parent: Comparison,
            /// Null if the evaluator can't run on it, and then `vanillaUnavailable` says why.
            pub vanilla: Option<Comparison>,
            pub vanilla_unavailable: Option<String>,
        }

        #[schemars(rename = "EvolveArm")]
        pub struct Arm {
            pub score: f64,
            pub cost_usd: f64,
            /// Evaluations that gave no score, and count as 0.
            pub failures: usize,
        }

        /// The champion against another arm, task by task.
        pub struct Comparison {
            #[serde(flatten)]
            pub arm: Arm,
            pub verdict: Verdict,
            /// The champion's mean less this arm's.
            pub gain: f64,
            pub interval: [f64; 2],
            pub p_value: f64,
            pub wins: usize,
            pub losses: usize,
            /// The tasks with the largest wins, and the largest losses. At most 20 of each.
            pub gains: Vec<TaskId>,
            pub regressions: Vec<TaskId>,
        }

        #[derive(Default)]
        pub struct Spent {
            pub evaluations: usize,
            /// Scores that were needed again, and not paid for again.
            pub cached: usize,
            pub model_calls: usize,
            /// Replies that held no new, well-formed file.
            pub unusable_replies: usize,
            pub model_tokens: u64,
            pub model_cost_usd: f64,
            /// The evaluator's and the model's together.
            pub cost_usd: f64,
            /// The part of that which rests on assumed prices.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub assumed_usd: Option<f64>,
        }

        /// What a worker found for one item.
        pub struct Scores {
            /// Of the item's body.
            pub job: Digest,
            pub outcomes: Vec<Outcome>,
        }

        /// What the receipt of an `apply` or a `rollback` says.
        pub struct Promotion {
            pub run: Digest,
            pub grant: Option<u64>,
        }
    }
}

needs! {
    RecordRun, RecordScores, Rollback => Evolve;
    Apply => Promote;
    ListRuns => ReadReceipts;
}
