//! A worker's limits on runs and dollars. One that the user gave is for its whole life, and a default is for any 24 hours.
//!
//! Each attempt is allowed a share of what is left of the budget, which is set aside until it ends.

mod day;

use std::io;
use std::path::PathBuf;

use harness_proto::board::worker::StopReason;
use harness_proto::{Dollars, Name};

use self::day::{DayFile, Run, Running};
use super::settings::Settings;
use crate::ops::now;
use crate::text::count;

const DAILY_RUNS: u32 = 100;
const DAILY_BUDGET: Dollars = Dollars::whole(50);
/// What a run is expected to cost until one's cost is known.
const ASSUMED_COST: Dollars = Dollars::whole(5);

pub struct Meter {
    worker: Name,
    jobs: usize,
    pub max_runs: Option<Limit<u32>>,
    pub budget: Option<Limit<Dollars>>,
    has_host: bool,
    day_file: PathBuf,
    /// This worker's runs that have ended, in the last day and in all.
    today: Vec<Run>,
    pub runs: u32,
    pub cost: Option<Dollars>,
    pub unpriced_runs: u32,
    mean_cost: Option<Dollars>,
    /// The cost, with an estimate for each run whose own is not known.
    charged: Dollars,
    /// What is set aside for the claim that is being made.
    pub claiming: Option<Dollars>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Limit<T> {
    pub amount: T,
    pub is_daily: bool,
}

pub enum Room {
    /// With what the next attempt may spend.
    Free(Option<Dollars>),
    /// There may be room once a running attempt has ended.
    Reserved,
    /// Other workers have used the day's limit, which comes back as their runs become a day old.
    UsedByOthers(String),
    Spent(StopReason, String),
}

impl Meter {
    pub fn new(settings: &Settings, worker: Name, day_file: PathBuf) -> Self {
        fn limit<T>(given: Option<T>, default: Option<T>) -> Option<Limit<T>> {
            let is_daily = given.is_none();
            given.or(default).map(|amount| Limit { amount, is_daily })
        }
        let has_host = settings.host.is_some();
        Self {
            worker,
            jobs: settings.jobs.into(),
            max_runs: limit(settings.max_runs, has_host.then_some(DAILY_RUNS)),
            budget: limit(settings.budget_usd, has_host.then_some(DAILY_BUDGET)),
            has_host,
            day_file,
            today: Vec::new(),
            runs: 0,
            cost: None,
            unpriced_runs: 0,
            mean_cost: None,
            charged: Dollars::ZERO,
            claiming: None,
        }
    }

    /// Whether another attempt may start beside those for which `running` is set aside.
    /// With `to_claim`, what is free is set aside at once, so that no other worker takes it.
    pub fn room(&mut self, running: &[Dollars], to_claim: bool) -> Room {
        // `share` reports a file that can't be used.
        let day = self.open_day().ok().flatten();
        let others = day.as_ref().map_or(&[][..], |day| &day.others);
        let room = self.room_for_runs(self.room_in_budget(running, others), running.len() as u32, others);
        if let Room::Free(allowance) = room
            && to_claim
        {
            self.claiming = Some(allowance.unwrap_or_default());
            let _ = day.map(|day| day.write(&self.own_runs(running)));
        }
        room
    }

    fn room_in_budget(&self, running: &[Dollars], others: &[Run]) -> Room {
        let Some(Limit { amount, is_daily }) = self.budget else { return Room::Free(None) };
        let others = if is_daily { others } else { &[] };
        let spent = match is_daily {
            true => self.today.iter().filter(|run| run.is_of_today()).map(|run| run.charge).sum(),
            false => self.charged,
        };
        let ended = others.iter().filter(|run| run.running.is_none() && run.charge > Dollars::ZERO);
        let by_others: Dollars = ended.clone().map(|run| run.charge).sum();
        let reserved = others.iter().filter_map(|run| Some(run.running?.reserved)).chain(running.iter().copied());
        let reserved: Dollars = reserved.sum();
        // A worker that has just been started again learns from the runs before it.
        let mean_cost = self.mean_cost.or_else(|| divide(by_others, ended.count()));
        let is_alone = running.is_empty() && reserved == Dollars::ZERO;
        // With no cost known yet, one run may start if anything is left at all.
        let next = mean_cost.unwrap_or(if is_alone { Dollars::ZERO } else { ASSUMED_COST });
        let fits = |used: Dollars| used < amount && used + next <= amount;
        let limit = if is_daily { format!("the day's {amount}") } else { format!("its budget of {amount}") };
        if fits(spent + by_others + reserved) {
            let free = amount.saturating_sub(spent + by_others + reserved);
            // One more share is left for the node's other workers.
            let slots = self.jobs.saturating_sub(running.len()) + usize::from(is_daily);
            Room::Free(Some(self.share_of(free, slots, mean_cost)))
        } else if !is_alone {
            Room::Reserved
        } else if fits(spent) {
            Room::UsedByOthers(format!("this node's workers have spent {} of {limit}", spent + by_others))
        } else {
            let why = format!("it has spent {spent} of {limit}, which leaves too little for another run");
            Room::Spent(reason(is_daily, StopReason::Budget), why)
        }
    }

    fn share_of(&self, free: Dollars, slots: usize, mean_cost: Option<Dollars>) -> Dollars {
        // A host may be stopped at its share, and half of all runs cost more than the mean.
        let least = mean_cost.map_or(ASSUMED_COST, |mean| if self.has_host { mean + mean } else { mean });
        let affordable = (f64::from(free) / f64::from(least)) as usize;
        divide(free, slots.min(affordable)).unwrap_or(free)
    }

    fn room_for_runs(&self, in_budget: Room, running: u32, others: &[Run]) -> Room {
        let Some(Limit { amount, is_daily }) = self.max_runs.filter(|_| !matches!(in_budget, Room::Spent(..))) else {
            return in_budget;
        };
        let counted = |runs: &[Run]| runs.iter().filter(|run| run.is_counted && run.is_of_today()).count() as u32;
        let (made, by_others) = if is_daily { (counted(&self.today), counted(others)) } else { (self.runs, 0) };
        let limit = format!("{}{}", if is_daily { "the day's " } else { "" }, count(amount, "run"));
        match running {
            _ if made >= amount => Room::Spent(reason(is_daily, StopReason::MaxRuns), format!("it has made {limit}")),
            _ if made + by_others + running < amount => in_budget,
            0 => Room::UsedByOthers(format!("this node's workers have made {limit}")),
            _ => Room::Reserved,
        }
    }

    /// Counts a run that has ended.
    pub fn record(&mut self, cost: Option<Dollars>) {
        self.runs += 1;
        self.unpriced_runs += u32::from(cost.is_none());
        self.cost = Dollars::sum_known([self.cost, cost]);
        self.mean_cost = self.cost.and_then(|sum| divide(sum, (self.runs - self.unpriced_runs) as usize));
        // A budget that the user gave must hold even if no cost is ever known. Beside a default, the limit on runs does.
        let charge = cost.or(self.mean_cost).or(self.assumed_cost()).unwrap_or_default();
        self.charged = self.charged + charge;
        self.today.retain(Run::is_of_today);
        self.today.extend(self.has_daily_limit().then(|| self.run(charge, None)));
    }

    /// Tells the node's other workers of this one's runs, and of what is set aside for those that are `running`.
    pub fn share(&self, running: &[Dollars]) -> io::Result<()> {
        self.open_day()?.map_or(Ok(()), |day| day.write(&self.own_runs(running)))
    }

    /// What a run of unknown cost is taken to cost, if that could stop the worker.
    pub fn assumed_cost(&self) -> Option<Dollars> {
        self.budget.filter(|budget| !budget.is_daily).map(|_| self.mean_cost.unwrap_or(ASSUMED_COST))
    }

    fn has_daily_limit(&self) -> bool {
        self.max_runs.is_some_and(|limit| limit.is_daily) || self.budget.is_some_and(|limit| limit.is_daily)
    }

    fn open_day(&self) -> io::Result<Option<DayFile>> {
        self.has_daily_limit().then(|| DayFile::open(&self.day_file, &self.worker)).transpose()
    }

    fn own_runs(&self, running: &[Dollars]) -> Vec<Run> {
        let estimate = self.mean_cost.unwrap_or(ASSUMED_COST);
        let running = running.iter().chain(&self.claiming).map(|share| self.run(estimate.min(*share), Some(*share)));
        self.today.iter().cloned().chain(running).collect()
    }

    /// A limit that the user gave takes nothing from the day's.
    fn run(&self, charge: Dollars, reserved: Option<Dollars>) -> Run {
        let daily = |amount| if self.budget.is_some_and(|budget| budget.is_daily) { amount } else { Dollars::ZERO };
        Run {
            worker: self.worker.clone(),
            at: now(),
            is_counted: self.max_runs.is_some_and(|limit| limit.is_daily),
            charge: daily(charge),
            running: reserved.map(|reserved| Running { pid: std::process::id() as i32, reserved: daily(reserved) }),
        }
    }
}

fn divide(sum: Dollars, parts: usize) -> Option<Dollars> {
    (parts > 0).then(|| f64::from(sum) / parts as f64)?.try_into().ok()
}

fn reason(is_daily: bool, otherwise: StopReason) -> StopReason {
    if is_daily { StopReason::DailyLimit } else { otherwise }
}
