//! Whose fault a failure is, and how long the worker stays away from an item or from all of them. It does no I/O.

use std::collections::BTreeSet;

use harness_proto::board::lease::MAX_SKIPPED;
use harness_proto::{Fence, ItemId, Name, Span, Timestamp};

const FIRST_PAUSE: Span = Span::seconds(2);
const LONGEST_PAUSE: Span = Span::seconds(5 * 60);
/// This many items that fail in a row, having changed nothing, show that the worker is at fault.
const SEVERAL: usize = 3;
/// Up to this many may instead be all that is left of the backlog, and hopeless.
const FEW: usize = 8;
/// A probe that has lasted twice as long as the failures did, and this much more, is taken to be working.
const PROBATION: Span = Span::seconds(10);

#[derive(Default)]
pub struct Backoff {
    /// The least recently tried first.
    setbacks: Vec<Setback>,
    /// The attempts that have failed having changed nothing, since the command last showed that it works.
    streak: Vec<Blank>,
    /// When the newest of the attempts that succeeded began.
    last_success: Option<Timestamp>,
    hold: Option<Hold>,
}

/// One attempt that has ended.
#[derive(Clone)]
pub struct Try {
    pub item: ItemId,
    pub fence: Fence,
    pub agent: Name,
    pub started: Timestamp,
    pub ended: Timestamp,
}

pub enum Outcome {
    Succeeded,
    /// It has asked a question, or waits for a file. The board says when it may go on.
    Deferred,
    /// It failed after a change, or by its own word.
    Failed,
    GivenBack,
    /// It failed having changed nothing, for this reason.
    Blank(String),
    /// Exit 75 or a rate limit, with any time to come back at.
    NotNow(Option<Timestamp>, String),
}

/// An item that failed here, or was given back.
struct Setback {
    item: ItemId,
    count: u32,
    at: Timestamp,
    until: Timestamp,
    first_blank: Option<Timestamp>,
}

struct Blank {
    attempt: Try,
    is_counted: bool,
}

/// The worker starts nothing until `until`, and then one attempt at a time until one works.
pub struct Hold {
    pub since: Timestamp,
    pub until: Timestamp,
    pub why: String,
    /// Nobody told it to wait: its attempts just fail.
    pub is_failing: bool,
    /// An attempt that began before this is no probe.
    renewed: Timestamp,
    doublings: u32,
    slowest: Span,
}

fn pause(doublings: u32) -> Span {
    Span(FIRST_PAUSE.0 << doublings.min(16)).min(LONGEST_PAUSE)
}

impl Backoff {
    /// Returns the failures to take back.
    pub fn record(&mut self, attempt: Try, outcome: Outcome) -> Vec<Try> {
        let earlier =
            self.setbacks.iter().position(|setback| setback.item == attempt.item).map(|at| self.setbacks.remove(at));
        let first_blank = earlier.as_ref().and_then(|earlier| earlier.first_blank);
        let count = earlier.map_or(0, |earlier| earlier.count);
        if !matches!(outcome, Outcome::Succeeded | Outcome::Deferred) {
            self.setbacks.drain(..(self.setbacks.len() + 1).saturating_sub(MAX_SKIPPED));
            self.setbacks.push(Setback {
                item: attempt.item.clone(),
                count: count + 1,
                at: attempt.ended,
                until: attempt.ended + pause(count),
                first_blank: first_blank.or(matches!(outcome, Outcome::Blank(_)).then_some(attempt.ended)),
            });
        }
        match outcome {
            Outcome::Succeeded => {
                self.last_success = self.last_success.max(Some(attempt.started));
                self.end_streak(&attempt)
            }
            Outcome::Deferred | Outcome::Failed => self.end_streak(&attempt),
            Outcome::GivenBack => Vec::new(),
            Outcome::NotNow(told, why) => {
                let hold = self.hold_back(&attempt, why, None);
                hold.until = hold.until.max(told.unwrap_or_default());
                hold.is_failing = false;
                Vec::new()
            }
            // The command has worked for another item since this one first failed.
            Outcome::Blank(_) if first_blank.is_some() && self.last_success >= first_blank => Vec::new(),
            Outcome::Blank(why) => self.add_to_streak(attempt, why, first_blank.map(|_| count)),
        }
    }

    /// `repeats` is how often the item has come back before, if it has failed like this before.
    fn add_to_streak(&mut self, attempt: Try, why: String, repeats: Option<u32>) -> Vec<Try> {
        self.streak.drain(..(self.streak.len() + 1).saturating_sub(MAX_SKIPPED));
        let items: BTreeSet<_> = self.streak.iter().map(|blank| &blank.attempt.item).chain([&attempt.item]).collect();
        let items = items.len();
        if items < SEVERAL {
            self.streak.push(Blank { attempt, is_counted: true });
            return Vec::new();
        }
        let may_be_hopeless = repeats.filter(|_| self.last_success.is_some() && items <= FEW);
        let why = format!("attempts at {items} items in a row have failed, having changed nothing; the last: {why}");
        let is_new = self.hold.as_ref().is_none_or(|hold| !hold.is_failing);
        self.hold_back(&attempt, why, may_be_hopeless).is_failing = true;
        self.streak.push(Blank { attempt, is_counted: true });
        let first = if is_new { 0 } else { self.streak.len() - 1 };
        let last = self.streak.len() - usize::from(may_be_hopeless.is_some());
        let counted = self.streak[first..last]
            .iter_mut()
            .filter_map(|blank| std::mem::take(&mut blank.is_counted).then_some(&blank.attempt));
        counted.cloned().collect()
    }

    fn hold_back(&mut self, attempt: &Try, why: String, doublings: Option<u32>) -> &mut Hold {
        let now = attempt.ended;
        let fresh = || Hold {
            since: now,
            until: now,
            why: String::new(),
            is_failing: false,
            renewed: now,
            doublings: 0,
            slowest: Span(0),
        };
        let is_held = self.hold.is_some();
        let hold = self.hold.get_or_insert_with(fresh);
        // Attempts that were running together fail together, and that is one failure.
        if is_held && attempt.started >= hold.renewed {
            // Each probe is a run that may cost money, so the pause grows faster than an item's.
            hold.doublings = doublings.unwrap_or(hold.doublings + 2);
        }
        hold.renewed = now;
        hold.until = hold.until.max(now + pause(hold.doublings));
        hold.slowest = hold.slowest.max(now.since(attempt.started));
        hold.why = why;
        hold
    }

    /// The command works. If it does for an item that it had failed at, none of the streak was the items' fault.
    fn end_streak(&mut self, attempt: &Try) -> Vec<Try> {
        let was_at_fault = self.hold.as_ref().is_some_and(|hold| hold.is_failing)
            && self.streak.iter().any(|blank| blank.attempt.item == attempt.item);
        self.hold.take_if(|hold| hold.is_failing || attempt.started >= hold.renewed);
        let streak = std::mem::take(&mut self.streak).into_iter();
        streak.filter(|blank| blank.is_counted && was_at_fault).map(|blank| blank.attempt).collect()
    }

    /// For `resume`.
    pub fn forget_pauses(&mut self) {
        self.hold = None;
        for setback in &mut self.setbacks {
            setback.count = 0;
            setback.until = Timestamp::default();
        }
    }

    pub fn hold(&self) -> Option<&Hold> {
        self.hold.as_ref()
    }

    /// Whether an attempt may start beside those that began at the times `running`.
    pub fn may_start(&mut self, now: Timestamp, running: impl Iterator<Item = Timestamp>) -> bool {
        let Some(hold) = self.hold.as_ref() else { return !self.awaits_verdict(now, running) };
        match running.filter(|started| *started >= hold.renewed).min() {
            _ if now < hold.until => false,
            Some(probe) => self.hold.take_if(|hold| now >= probe + hold.slowest + hold.slowest + PROBATION).is_some(),
            None => true,
        }
    }

    /// Whether one more failure would show the worker to be at fault, and an attempt that is running may soon be that one.
    fn awaits_verdict(&self, now: Timestamp, running: impl Iterator<Item = Timestamp>) -> bool {
        let attempts = || self.streak.iter().map(|blank| &blank.attempt);
        let items: BTreeSet<_> = attempts().map(|attempt| &attempt.item).collect();
        let slowest = attempts().map(|attempt| attempt.ended.since(attempt.started)).max().unwrap_or(Span(0));
        let Some(first) = attempts().next().filter(|_| items.len() + 1 >= SEVERAL) else { return false };
        // One that outlasts the failures shows that the command works.
        let oldest = running.filter(|started| *started >= first.ended).min();
        oldest.is_some_and(|started| now < started + slowest + slowest)
    }

    /// What each of a series of claims passes over: first all that has failed lately, and then ever less, from the least recently tried.
    pub fn skips(&self, now: Timestamp) -> Vec<BTreeSet<ItemId>> {
        let (resting, due): (Vec<_>, Vec<_>) = self.setbacks.iter().partition(|setback| now < setback.until);
        let recent: Vec<_> = due.into_iter().filter(|setback| Some(setback.at) > self.last_success).collect();
        let allowed =
            std::iter::successors(Some(0), |count| (*count < recent.len()).then(|| (2 * count).clamp(1, recent.len())));
        allowed
            .map(|count| resting.iter().chain(&recent[count..]).map(|setback| setback.item.clone()).collect())
            .collect()
    }

    /// When something that is held back may next be tried.
    pub fn next_change(&self, now: Timestamp) -> Option<Timestamp> {
        let times = self.setbacks.iter().map(|setback| setback.until).chain(self.hold.iter().map(|hold| hold.until));
        times.filter(|time| *time > now).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One slot on simulated time, with a board that parks an item at three failures.
    struct Night {
        backoff: Backoff,
        now: Timestamp,
        /// Each open item's failures, in the board's order.
        open: Vec<(ItemId, u32)>,
        runs: u32,
    }

    impl Night {
        fn new(items: usize) -> Self {
            let open = (0..items).map(|number| (format!("w-{number}").parse().unwrap(), 0)).collect();
            Self { backoff: Backoff::default(), now: Timestamp::from_millis(1), open, runs: 0 }
        }

        /// Returns the items that are left, which are all parked.
        fn run(&mut self, command: impl Fn(&str, u64) -> Outcome) -> Vec<String> {
            while self.open.iter().any(|(_, failures)| *failures < 3) {
                assert!(self.now.millis() < Span::days(1).0, "the night never ends");
                let may_start = self.backoff.may_start(self.now, std::iter::empty());
                let claim = |skip: BTreeSet<_>| {
                    self.open.iter().position(|(item, failures)| *failures < 3 && !skip.contains(item))
                };
                let Some(at) = self.backoff.skips(self.now).into_iter().find_map(claim).filter(|_| may_start) else {
                    self.now = self.backoff.next_change(self.now).unwrap();
                    continue;
                };
                self.runs += 1;
                let item = self.open[at].0.clone();
                let outcome = command(item.as_str(), self.now.millis() / 1000);
                match outcome {
                    Outcome::Succeeded => drop(self.open.remove(at)),
                    Outcome::Blank(_) | Outcome::Failed => self.open[at].1 += 1,
                    _ => {}
                }
                let started = self.now;
                self.now = started + Span(3000);
                let attempt = Try { item, fence: Fence(0), agent: "a".parse().unwrap(), started, ended: self.now };
                for excused in self.backoff.record(attempt, outcome) {
                    self.open
                        .iter_mut()
                        .filter(|(item, _)| *item == excused.item)
                        .for_each(|(_, failures)| *failures -= 1);
                }
            }
            self.open.iter().map(|(item, _)| item.to_string()).collect()
        }
    }

    fn works_if(works: bool) -> Outcome {
        if works { Outcome::Succeeded } else { Outcome::Blank(String::new()) }
    }

    #[test]
    fn an_outage_of_any_length_parks_nothing_and_wastes_few_runs() {
        for (outage, most_wasted) in [(0..600, 12), (30..630, 12), (30..8 * 3600, 110)] {
            let mut night = Night::new(50);
            assert!(night.run(|_, time| works_if(!outage.contains(&time))).is_empty());
            assert!(night.runs <= 50 + most_wasted, "{} runs", night.runs);
        }
    }

    #[test]
    fn hopeless_items_park_wherever_they_are_in_the_backlog() {
        for hopeless in
            [&["w-0"][..], &["w-0", "w-1", "w-2", "w-3"], &["w-2", "w-5", "w-7"], &["w-6", "w-7", "w-8", "w-9"]]
        {
            assert_eq!(Night::new(10).run(|item, _| works_if(!hopeless.contains(&item))), hopeless);
        }
    }

    #[test]
    fn a_short_outage_among_the_last_few_items_leaves_them_no_failures() {
        let mut night = Night::new(5);
        assert!(night.run(|_, time| works_if(!(3..40).contains(&time))).is_empty());
    }

    #[test]
    fn after_two_failures_the_attempt_that_would_be_the_third_runs_alone_until_it_outlasts_them() {
        let (mut backoff, at) = (Backoff::default(), Timestamp::from_millis);
        let mut may_start_after = |item: &str, now| {
            let (item, agent) = (item.parse().unwrap(), "a".parse().unwrap());
            backoff.record(Try { item, fence: Fence(0), agent, started: at(0), ended: at(1000) }, works_if(false));
            [now, now + 2000].map(|now| backoff.may_start(at(now), [at(0), at(1001)].into_iter()))
        };
        assert_eq!([may_start_after("one", 1002), may_start_after("two", 1002)], [[true, true], [false, true]]);
    }

    #[test]
    fn a_worker_that_is_told_to_come_back_in_an_hour_does() {
        let mut night = Night::new(2);
        let told = Timestamp::from_millis(3_600_000);
        night.run(|_, time| if time < 3600 { Outcome::NotNow(Some(told), String::new()) } else { Outcome::Succeeded });
        assert_eq!(night.runs, 3);
    }
}
