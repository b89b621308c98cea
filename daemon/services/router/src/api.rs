//! The router's calls, under `/v1/route/`.

use harness_proto::policy::{Action, Guarded, Need};
use harness_proto::{Digest, Label, Result, Timestamp, calls, shapes};

use crate::eval::Evaluation;
use crate::gate::{Judgement, Rule};
use crate::log::{Decision, DecisionId, Shadow};
use crate::report::Spending;
use crate::{Embedding, Estimates, Fit, Fraction, Method, Millis, Progress, Usd, Weight};

/// The size limit of a call that carries a file.
pub const MAX_FILE_BYTES: usize = 64 << 20;

calls! {
    "route/status" GetRouters => Routers,
    "route/train" Train => Trained,
    "route/predict" Predict => Predictions,
    "route/eval" Evaluate => Evaluation,
    "route/pick" Pick => Decision,
    "route/outcome" RecordOutcome => Decision,
    "route/decisions" ListDecisions => Decisions,
    "route/report" GetSpending => Spending,
    "route/trial" SetTrial => Routers,
    "route/gate" JudgeChallenger => Gated,
    "route/promote" Promote => Swapped,
    "route/rollback" Rollback => Swapped,
}

shapes! {
    calls {
        pub struct GetRouters {}

        /// Answers when the training has ended. Meanwhile [`GetRouters`] gives its progress.
        #[derive(Default)]
        #[serde(default)]
        pub struct Train {
            /// Rows in JSON Lines. With none: the latest router's rows, and this node's outcomes.
            pub jsonl: Option<String>,
            pub method: Method,
            /// Add this node's outcomes to the rows given.
            pub outcomes: bool,
            /// Add the outcomes that other members have shared.
            pub shared: bool,
        }

        pub struct Predict {
            pub jsonl: String,
            #[serde(default)]
            pub challenger: bool,
        }

        pub struct Evaluate {
            pub jsonl: String,
            #[serde(default)]
            pub challenger: bool,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct Pick {
            pub prompt: String,
            pub embedding: Option<Embedding>,
            /// With neither of these two, the node's setting.
            #[serde(alias = "qualityBar")]
            pub bar: Option<Fraction>,
            pub cost_weight: Option<Weight>,
            /// Picks for one task go to one arm, and climb one escalation order.
            pub task: Option<Label>,
            /// How many attempts at the task have failed.
            pub failures: u32,
            /// After a failure, go straight to the best model that is left.
            pub last: bool,
        }

        pub struct RecordOutcome {
            pub decision: DecisionId,
            pub quality: Fraction,
            pub cost_usd: Option<Usd>,
            pub latency_ms: Option<Millis>,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct ListDecisions {
            pub limit: Option<usize>,
            pub cursor: Option<u64>,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct GetSpending {
            pub since: Option<Timestamp>,
        }

        pub struct SetTrial {
            pub share: Fraction,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct JudgeChallenger {
            pub rule: Rule,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct Promote {
            pub rule: Rule,
        }

        #[derive(Default)]
        #[serde(default)]
        pub struct Rollback {
            /// Discard every router, so that the rule answers and the next to be trained serves at once.
            pub to_rule: bool,
        }
    }

    replies {
        pub struct Routers {
            /// Null while the rule answers.
            pub incumbent: Option<Version>,
            pub challenger: Option<Version>,
            /// The challenger's share of picks.
            pub share: f64,
            /// What rollbacks would bring back, the next one last.
            pub earlier: Vec<u64>,
            pub training: Option<Progress>,
            /// Since the daemon started, for want of room in their queue.
            pub shadows_dropped: u64,
        }

        pub struct Version {
            pub version: u64,
            /// Of its artifact.
            pub digest: Digest,
            pub trained_at: Timestamp,
            #[serde(flatten)]
            pub fit: Fit,
        }

        pub struct Trained {
            pub role: crate::log::Arm,
            #[serde(flatten)]
            pub router: Version,
        }

        pub struct Predictions {
            /// Null is the rule.
            pub version: Option<u64>,
            pub predictions: Vec<Prediction>,
        }

        pub struct Prediction {
            pub id: serde_json::Value,
            pub models: Estimates,
        }

        /// Newest first.
        pub struct Decisions {
            pub decisions: Vec<Logged>,
            pub next: Option<u64>,
        }

        pub struct Logged {
            #[serde(flatten)]
            pub decision: Decision,
            pub shadow: Option<Shadow>,
        }

        pub struct Gated {
            pub incumbent: Option<u64>,
            pub challenger: Option<u64>,
            #[serde(flatten)]
            pub judgement: Judgement,
            /// First attempts that both routers made a pick for, and those where they differed. No verdict rests on these.
            pub shadowed: u64,
            pub disagreements: u64,
        }

        pub struct Swapped {
            pub from: u64,
            /// Null is the rule.
            pub to: Option<u64>,
            pub receipt: Digest,
        }
    }
}

macro_rules! needs {
    ($($action:ident: $($call:ty),+;)+) => {
        $($(impl Guarded for $call {
            fn need(&self) -> Need {
                Action::$action.into()
            }

            /// No prompt is stored or leaves the node, so one that quotes a key can still be routed.
            fn check_text(&self) -> Result<()> {
                Ok(())
            }
        })+)+
    };
}

needs! {
    ReadRouter: GetRouters, Predict, Evaluate, ListDecisions, GetSpending, JudgeChallenger;
    Route: Pick, RecordOutcome;
    TrainRouter: Train, SetTrial;
    Promote: Promote, Rollback;
}
