//! What has landed, the state of the branch, and what needs a person.

use std::collections::BTreeSet;
use std::fmt;

use harness_proto::api::{Branch, Gate, GetReport, ItemCost, ShowItem, Stuck, StuckItem};
use harness_proto::board::landing::{LandedItem, QueueState, TroubleKind};
use harness_proto::board::work::ItemState;
use harness_proto::board::worker::{Pause, Worker, WorkerState};
use harness_proto::{Code, Dollars, ItemId, Label, Result, Timestamp};
use serde::Serialize;

use super::pull_request;
use super::review::UNTRUSTED;
use super::target::{Target, Tip};
use super::trailer::landings;
use crate::ops::session::Session;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NightReport {
    /// Null outside a repository.
    pub branch: Option<Branch>,
    /// Newest first.
    pub landed: Vec<LandedItem>,
    pub needs_you: Vec<Need>,
    pub running: usize,
    pub ready: usize,
    pub landing: usize,
    pub workers: Vec<Worker>,
    pub paused: Option<Pause>,
    /// Of every run since then whose cost is known, landed or not. Null if there is none.
    pub cost_usd: Option<Dollars>,
    pub unpriced_runs: usize,
    /// The same by item, the dearest first.
    pub costs: Vec<ItemCost>,
    pub truncated: bool,
    pub stale: bool,
}

#[derive(Serialize)]
pub struct Need {
    pub kind: NeedKind,
    pub item: Option<ItemId>,
    pub message: String,
    /// The command that deals with it.
    pub hint: String,
}

#[derive(Clone, Copy)]
pub enum NeedKind {
    Question,
    Review,
    Parked,
    SplitPredecessors,
    /// A rewrite of the branch has taken away work that had landed.
    Dropped,
    WorkerStopped,
    Queue(TroubleKind),
}

impl fmt::Display for NeedKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Question => f.pad("question"),
            Self::Review => f.pad("review"),
            Self::Parked => f.pad("parked"),
            Self::SplitPredecessors => f.pad("split-predecessors"),
            Self::Dropped => f.pad("dropped"),
            Self::WorkerStopped => f.pad("worker-stopped"),
            Self::Queue(kind) => kind.fmt(f),
        }
    }
}

impl Serialize for NeedKind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub async fn build(session: &Session, since: Timestamp) -> Result<NightReport> {
    let board = session.client.read(&GetReport { repo: session.repo_id()?, since, window: None }).await?;
    let troubles = board.queues.iter().flat_map(|state| &state.troubles).map(|(kind, trouble)| Need {
        kind: NeedKind::Queue(*kind),
        item: None,
        message: trouble.message.to_string(),
        hint: trouble.hint.to_string(),
    });
    let mut needs_you: Vec<_> = troubles
        .chain(board.workers.iter().filter_map(need_of_worker))
        .chain(board.stuck.iter().map(need_of))
        .collect();
    let mut branch = None;
    if session.repo_id()?.is_some() {
        let target = Target::open(session)?;
        let tip = target.tip().await.inspect_err(|error| session.warn(error)).ok();
        let commit = tip.as_ref().and_then(|tip| tip.branch.clone());
        let state = board.queues.iter().find(|state| state.queue == target.queue);
        let mut green = None;
        if let Some(tip) = &tip {
            needs_you.extend(dropped(session, &target, tip, &board.landed).await?);
            green = is_green(session, &target, tip, state).await?;
        }
        branch = Some(Branch { name: target.branch().into(), commit, green });
    }
    Ok(NightReport {
        branch,
        landed: board.landed,
        needs_you,
        running: board.running,
        ready: board.ready,
        landing: board.landing,
        workers: board.workers,
        paused: board.paused,
        cost_usd: board.cost_usd,
        unpriced_runs: board.unpriced_runs,
        costs: board.costs,
        truncated: board.truncated,
        stale: board.stale,
    })
}

fn need_of_worker(Worker { agent, node, status, .. }: &Worker) -> Option<Need> {
    status.reason.filter(|reason| status.state == WorkerState::Stopped && reason.needs_a_person())?;
    let [message, hint] =
        [&status.message, &status.hint].map(|text| text.as_ref().map(ToString::to_string).unwrap_or_default());
    Some(Need { kind: NeedKind::WorkerStopped, item: None, message: format!("{agent}@{node}: {message}"), hint })
}

fn need_of(StuckItem { item, change, why, note }: &StuckItem) -> Need {
    let id = shell_words::quote(item.id.as_str());
    let (kind, message, hint) = match why {
        Stuck::Review => {
            let reasons = change.iter().flat_map(|change| {
                change.work.review.iter().map(Label::as_str).chain(change.is_untrusted.then_some(UNTRUSTED))
            });
            let commit: String = change.iter().map(|change| format!(" --commit {:.12}", change.work.commit)).collect();
            let hint = format!(
                "harnessctl work diff {id}; then `harnessctl work approve {id}{commit}` or `harnessctl work reject {id} --note TEXT`"
            );
            (NeedKind::Review, reasons.collect::<Vec<_>>().join("; "), hint)
        }
        Stuck::Question => {
            let question = note.as_ref().map(ToString::to_string).unwrap_or_default();
            (NeedKind::Question, question, format!("harnessctl answer {id} TEXT"))
        }
        Stuck::Unapproved => {
            let (by, text) =
                item.unapproved.as_ref().map(|it| (it.by.as_str(), it.text.to_string())).unwrap_or_default();
            let hint = format!(
                "harnessctl work show {id}; then `harnessctl work approve {id} --text {text}` or `harnessctl work reject {id} --note TEXT`"
            );
            (NeedKind::Review, format!("its text is by {by}, who has no write access"), hint)
        }
        Stuck::Parked => {
            let last: String = note
                .iter()
                .filter_map(|note| note.as_str().lines().next())
                .map(|line| format!(", the last with: {line:.200}"))
                .collect();
            let message = if item.failures == 0 {
                item.parked_because.as_ref().map_or("it is parked".into(), ToString::to_string)
            } else {
                format!("{} of its attempts failed{last}", item.failures)
            };
            (NeedKind::Parked, message, format!("harnessctl work show {id}; then `harnessctl work reopen {id}`"))
        }
        Stuck::Split => (
            NeedKind::SplitPredecessors,
            "the items that it comes after landed in different clones".into(),
            format!(
                "Merge those clones' branches into one, and there run `harnessctl run --claim {id} --worktree -- COMMAND`"
            ),
        ),
        Stuck::Unpushed => (
            NeedKind::Queue(TroubleKind::PushRefused),
            "its work is only in the clone that made it".into(),
            "On that machine run `harnessctl doctor`, and then `harnessctl worker --land-only --drain`".into(),
        ),
    };
    Need { kind, item: Some(item.id.clone()), message, hint }
}

async fn is_green(session: &Session, target: &Target, tip: &Tip, state: Option<&QueueState>) -> Result<Option<bool>> {
    let red = state.and_then(|state| state.troubles.get(&TroubleKind::RedBranch));
    if red.is_some_and(|red| red.commit.as_ref() == Some(&tip.start)) {
        return Ok(Some(false));
    }
    let Some(commit) = &tip.branch else { return Ok(None) };
    let checks =
        target.project_at(commit).and_then(|project| project.checks(&project.landing_checks())).unwrap_or_default();
    if checks.is_empty() {
        return Ok(None);
    }
    let (files, commit) = target.repo.files(Some(commit.as_str()))?;
    match session.client.read(&Gate { files, commit, checks, publish: false }).await {
        Err(error) if error.code == Code::GateFailed => Ok(None),
        passed => passed.map(|_| Some(true)),
    }
}

/// The done items whose trailers the branch no longer has.
async fn dropped(session: &Session, target: &Target, tip: &Tip, landed: &[LandedItem]) -> Result<Vec<Need>> {
    let marks = landings(&target.repo, &[tip.start.as_str()]).await?;
    let mut seen = BTreeSet::new();
    let latest = landed.iter().filter(|landed| seen.insert(&landed.item));
    let ours = latest.filter(|landed| landed.queue == target.queue && landed.branch.as_str() == target.branch());
    let missing: Vec<_> = ours.filter(|landed| !marks.contains_key(&(landed.item.clone(), landed.fence))).collect();
    // A squashed pull request may have kept the work and not its messages.
    let merged = if missing.is_empty() { None } else { pull_request::last_merged(target).await.unwrap_or_default() };
    let mut needs = Vec::new();
    for landed in
        missing.into_iter().filter(|landed| merged.as_ref().is_none_or(|pull| pull.merged_at < Some(landed.at)))
    {
        let is_done =
            session.client.read(&ShowItem { id: landed.item.clone() }).await?.detail.item.state == ItemState::Done;
        if is_done && !target.repo.contains(&tip.start, &landed.commit).await? {
            needs.push(Need {
                kind: NeedKind::Dropped,
                item: Some(landed.item.clone()),
                message: format!("it landed as {:.12}, which {} no longer has", landed.commit, target.name()),
                hint: format!("harnessctl work reopen {}", shell_words::quote(landed.item.as_str())),
            });
        }
    }
    Ok(needs)
}
