//! A worker's limits on runs and dollars. One that the user gave is for its whole life, and a default is for any 24 hours.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::PathBuf;

use harness_proto::board::worker::StopReason;
use harness_proto::{Dollars, Name, Span, Timestamp};
use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::ops::{ago, now};
use crate::text::count;

const DAILY_RUNS: u32 = 100;
const DAILY_BUDGET: Dollars = Dollars::whole(50);
/// What a run is expected to cost until one's cost is known.
const ASSUMED_COST: Dollars = Dollars::whole(5);
const DAY: Span = Span::days(1);

pub struct Meter {
    worker: Name,
    pub max_runs: Option<Limit<u32>>,
    pub budget: Option<Limit<Dollars>>,
    /// A host's cost grows as it runs, where a command writes its own at once.
    has_host: bool,
    /// The day's runs of all this node's workers, so that starting one again gives it no more.
    file: PathBuf,
    /// This worker's runs that have ended, in the last day and in all.
    today: Vec<Run>,
    pub runs: u32,
    pub cost: Option<Dollars>,
    pub unpriced_runs: u32,
    mean_cost: Option<Dollars>,
    /// The cost, with an estimate for each run whose own is not known.
    charged: Dollars,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Limit<T> {
    pub amount: T,
    pub is_daily: bool,
}

pub enum Room {
    /// With what is left of the budget.
    Free(Option<Dollars>),
    /// There may be room once a running attempt has ended.
    Reserved,
    /// Other workers have used the day's limit, which comes back as their runs become a day old.
    UsedByOthers(String),
    Spent(StopReason, String),
}

/// What counts towards the daily limits.
#[derive(Clone, Serialize, Deserialize)]
struct Run {
    worker: Name,
    at: Timestamp,
    is_counted: bool,
    charge: Dollars,
}

impl Meter {
    pub fn new(settings: &Settings, worker: Name, file: PathBuf) -> Self {
        fn limit<T>(given: Option<T>, default: Option<T>) -> Option<Limit<T>> {
            let is_daily = given.is_none();
            given.or(default).map(|amount| Limit { amount, is_daily })
        }
        let has_host = settings.host.is_some();
        Self {
            worker,
            max_runs: limit(settings.max_runs, has_host.then_some(DAILY_RUNS)),
            budget: limit(settings.budget_usd, has_host.then_some(DAILY_BUDGET)),
            has_host,
            file,
            today: Vec::new(),
            runs: 0,
            cost: None,
            unpriced_runs: 0,
            mean_cost: None,
            charged: Dollars::ZERO,
        }
    }

    /// Whether another attempt may start beside those that have cost `running` so far.
    pub fn room(&self, running: &[Option<Dollars>]) -> Room {
        let since = ago(DAY);
        let own: Vec<_> = self.today.iter().filter(|run| run.at > since).cloned().collect();
        let others = if self.has_daily_limit() { self.read_others(since).unwrap_or_default() } else { Vec::new() };
        let mut room = Room::Free(None);
        if let Some(Limit { amount, is_daily }) = self.budget {
            // A worker that has just been started again learns from the runs before it.
            let priced = others.iter().filter(|run| run.charge > Dollars::ZERO).count() as u32;
            let [own, others] = [&own, &others].map(|runs| runs.iter().map(|run| run.charge).sum());
            let mean_cost = self.mean_cost.or_else(|| mean(others, priced).filter(|_| is_daily));
            let (spent, by_others) = if is_daily { (own, others) } else { (self.charged, Dollars::ZERO) };
            let written = running.iter().flatten().max().copied().filter(|_| !self.has_host);
            let expected = mean_cost.or(written).unwrap_or(ASSUMED_COST);
            let reserved: Dollars = running.iter().map(|so_far| so_far.unwrap_or_default().max(expected)).sum();
            // With no cost known yet, one run may start if anything is left at all.
            let next = if running.is_empty() { mean_cost.unwrap_or_default() } else { expected };
            let fits = |used: Dollars| used < amount && used + next <= amount;
            let limit = if is_daily { format!("the day's {amount}") } else { format!("its budget of {amount}") };
            room = match running {
                _ if fits(spent + by_others + reserved) => Room::Free(Some(amount.saturating_sub(spent + by_others))),
                [_, ..] => Room::Reserved,
                [] if fits(spent) => {
                    Room::UsedByOthers(format!("this node's workers have spent {} of {limit}", spent + by_others))
                }
                [] => Room::Spent(
                    reason(is_daily, StopReason::Budget),
                    format!("it has spent {spent} of {limit}, which leaves too little for another run"),
                ),
            };
        }
        let Some(Limit { amount, is_daily }) = self.max_runs.filter(|_| !matches!(room, Room::Spent(..))) else {
            return room;
        };
        let [own, others] = [&own, &others].map(|runs| runs.iter().filter(|run| run.is_counted).count() as u32);
        let (made, by_others) = if is_daily { (own, others) } else { (self.runs, 0) };
        let limit = format!("{}{}", if is_daily { "the day's " } else { "" }, count(amount, "run"));
        match running.len() as u32 {
            _ if made >= amount => Room::Spent(reason(is_daily, StopReason::MaxRuns), format!("it has made {limit}")),
            started if made + by_others + started < amount => room,
            0 => Room::UsedByOthers(format!("this node's workers have made {limit}")),
            _ => Room::Reserved,
        }
    }

    /// Counts a run that has ended. An error means that other workers won't know of it.
    pub fn record(&mut self, cost: Option<Dollars>) -> io::Result<()> {
        self.runs += 1;
        self.unpriced_runs += u32::from(cost.is_none());
        self.cost = Dollars::sum_known([self.cost, cost]);
        self.mean_cost = self.cost.and_then(|sum| mean(sum, self.runs - self.unpriced_runs));
        // A budget that the user gave must hold even if no cost is ever known. Beside a default, the limit on runs does.
        let is_daily = self.budget.is_some_and(|budget| budget.is_daily);
        let charge = cost.or(self.mean_cost).unwrap_or(if is_daily { Dollars::ZERO } else { ASSUMED_COST });
        self.charged = self.charged + charge;
        if !self.has_daily_limit() {
            return Ok(());
        }
        let is_counted = self.max_runs.is_some_and(|limit| limit.is_daily);
        let run = Run {
            worker: self.worker.clone(),
            at: now(),
            is_counted,
            charge: if is_daily { charge } else { Dollars::ZERO },
        };
        self.today.retain(|run| run.at > ago(DAY));
        self.today.push(run);
        self.write_today()
    }

    /// What a run of unknown cost is taken to cost, if that could stop the worker.
    pub fn assumed_cost(&self) -> Option<Dollars> {
        self.budget.filter(|budget| !budget.is_daily).map(|_| self.mean_cost.unwrap_or(ASSUMED_COST))
    }

    fn has_daily_limit(&self) -> bool {
        self.max_runs.is_some_and(|limit| limit.is_daily) || self.budget.is_some_and(|limit| limit.is_daily)
    }

    fn read_others(&self, since: Timestamp) -> io::Result<Vec<Run>> {
        let file = File::open(&self.file)?;
        file.lock_shared()?;
        Ok(self.others_in(&file, since))
    }

    fn others_in(&self, file: &File, since: Timestamp) -> Vec<Run> {
        let runs =
            BufReader::new(file).lines().map_while(Result::ok).filter_map(|line| serde_json::from_str(&line).ok());
        runs.filter(|run: &Run| run.worker != self.worker && run.at > since).collect()
    }

    fn write_today(&self) -> io::Result<()> {
        self.file.parent().into_iter().try_for_each(std::fs::create_dir_all)?;
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(&self.file)?;
        file.lock()?;
        let mut text = String::new();
        for run in self.others_in(&file, ago(DAY)).iter().chain(&self.today) {
            text = text + &serde_json::to_string(run)? + "\n";
        }
        file.rewind()?;
        file.write_all(text.as_bytes())?;
        file.set_len(text.len() as u64)
    }
}

fn mean(sum: Dollars, runs: u32) -> Option<Dollars> {
    (runs > 0).then(|| f64::from(sum) / f64::from(runs))?.try_into().ok()
}

fn reason(is_daily: bool, otherwise: StopReason) -> StopReason {
    if is_daily { StopReason::DailyLimit } else { otherwise }
}
