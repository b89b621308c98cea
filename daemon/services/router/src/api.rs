//! The router's calls, under `/v1/route/`.

use harness_proto::policy::{Action, Guarded, Need};
use harness_proto::{Digest, Error, Label, Result, Timestamp, calls, shapes};

use crate::eval::Evaluation;
use crate::gate::{Judgement, Rule};
use crate::log::{Decision, DecisionId, Shadow};
use crate::report::Spending;
use crate::{
    Calibration, Embedding, Estimates, Fit, Fraction, Goal, Method, Millis, PickMethod, Progress, Usd, Weight,
};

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
            /// With neither of these two, the node's setting, or else the router's own operating point.
            #[serde(alias = "qualityBar")]
            pub bar: Option<Fraction>,
            pub cost_weight: Option<Weight>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub method: Option<PickMethod>,
            /// A check catches a bad result, and the task is then tried again, so it may start on a cheap model.
            /// While the router is untrained, a pick with a `task` is taken to be checked unless this says otherwise.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub checked: Option<bool>,
            /// Picks for one task go to one arm, and climb one escalation order.
            pub task: Option<Label>,
            /// How many attempts at the task have failed.
            pub failures: u32,
            /// No attempt will follow. After a failure, go straight to the best model that is left.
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
            /// Discard every router, so that the next to be trained needs no trial.
            #[serde(alias = "toRule")]
            pub to_untrained: bool,
        }
    }

    replies {
        pub struct Routers {
            /// Null while the node has none that can be read.
            pub incumbent: Option<Standing>,
            pub challenger: Option<Standing>,
            /// Routers whose artifacts can't be read.
            pub damaged: Vec<u64>,
            /// Why picks don't follow a router's predictions, if they don't.
            pub notice: Option<String>,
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

        #[schemars(rename = "RouterStanding")]
        pub struct Standing {
            #[serde(flatten)]
            pub version: Version,
            /// How it picks among the models that are configured now.
            pub picks: Calibration,
            /// Why its predictions are not followed, if they aren't.
            pub notice: Option<String>,
        }

        pub struct Trained {
            pub role: crate::log::Arm,
            #[serde(flatten)]
            pub router: Standing,
        }

        pub struct Predictions {
            /// Null while there is no router.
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
            /// Null is no router.
            pub to: Option<u64>,
            pub receipt: Digest,
        }
    }
}

impl Pick {
    /// The bar or the cost weight that it names, if any.
    pub fn goal(&self) -> Result<Option<Goal>> {
        let goal = Goal::of(self.bar.map(Fraction::get), self.cost_weight.map(Weight::get))?;
        if self.is_by_rule() && goal.is_some() {
            let message = "the rule predicts no quality, so it takes no bar or cost weight";
            return Err(Error::invalid(message, "Leave out one or the other."));
        }
        Ok(goal)
    }

    pub fn is_by_rule(&self) -> bool {
        self.method == Some(PickMethod::Rule)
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
