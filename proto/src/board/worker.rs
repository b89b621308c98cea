//! What the board knows of workers, and the pause that holds them all.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::board::landing::QueueId;
use crate::board::lease::Process;
use crate::policy::{Action, Guarded, Need};
use crate::secrets::refuse_in;
use crate::{Dollars, Label, Name, NodeId, RepoId, Result, Text, Timestamp};

keywords! {
    WorkerState, "worker state" {
        Running = "running",
        /// It starts nothing for now, after a rate limit or after failures that were its own.
        BackingOff = "backing-off",
        /// It has reached a limit or was interrupted, and lands what it has.
        Finishing = "finishing",
        Stopped = "stopped",
        /// Only a report says these two, of a worker that last said that it was at work.
        Paused = "paused",
        Unreachable = "unreachable",
    }
}

keywords! {
    StopReason, "reason to stop" {
        Drained = "drained",
        Interrupted = "interrupted",
        Until = "until",
        MaxRuns = "max-runs",
        Budget = "budget",
        /// A limit that holds unless the user gives another.
        DailyLimit = "daily-limit",
        BadKey = "bad-key",
        Quota = "quota",
        /// Its host ended well several times in a row, and changed nothing.
        NoChanges = "no-changes",
        /// A drain gave up on a command that fails at every item.
        Failing = "failing",
        Error = "error",
        Died = "died",
    }
}

/// Which items a worker takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct Intake {
    pub label: Option<Label>,
    pub repo: Option<RepoId>,
    pub any_repo: bool,
    /// Where its work goes. Null if it works in place.
    pub queue: Option<QueueId>,
    /// It takes its turn at landing.
    pub lands: bool,
    /// How many attempts it makes at once.
    pub jobs: u16,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct WorkerLimits {
    pub until: Option<Timestamp>,
    pub max_runs: Option<u32>,
    pub budget_usd: Option<Dollars>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkerStatus {
    pub state: WorkerState,
    /// Why it has stopped, or is finishing.
    pub reason: Option<StopReason>,
    /// The same in words, or why it backs off.
    pub message: Option<Text>,
    pub hint: Option<Text>,
    /// When its back-off ends.
    pub resumes_at: Option<Timestamp>,
    pub host: Option<Name>,
    pub intake: Intake,
    pub limits: WorkerLimits,
    pub runs: u32,
    /// Of the runs whose cost is known.
    pub cost_usd: Option<Dollars>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Worker {
    /// Tells apart the workers of one agent.
    pub id: Name,
    pub agent: Name,
    pub node: Name,
    pub node_id: NodeId,
    pub process: Option<Process>,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    #[serde(flatten)]
    pub status: WorkerStatus,
}

/// A worker says this when it starts, when its state changes and after each run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReportWorker {
    pub id: Name,
    /// With this, its node says so if it dies.
    pub process: Option<Process>,
    pub status: WorkerStatus,
}

/// Pauses or resumes the space's workers. Resuming also ends their back-offs.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetPause {
    pub paused: bool,
    pub note: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    pub by: String,
    pub at: Timestamp,
    pub note: Option<Text>,
}

impl StopReason {
    pub fn needs_a_person(self) -> bool {
        !matches!(self, Self::Drained | Self::Interrupted | Self::Until | Self::MaxRuns | Self::Budget)
    }
}

needs! {
    ReportWorker => Keep;
}

impl Guarded for SetPause {
    fn need(&self) -> Need {
        Action::Pause.into()
    }

    fn check_text(&self) -> Result<()> {
        refuse_in(self)
    }
}
