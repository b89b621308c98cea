//! What the worker makes of an attempt that has ended: its cost, whose fault it was, and whether to go on.

use harness_config::hosts::unattended::Trouble;
use harness_proto::board::lease::{AttemptOutcome, ExcuseAttempt, Verdict};
use harness_proto::board::worker::StopReason;
use harness_proto::{Code, Dollars, EventKind, Result, Span};

use super::{Pool, Stop};
use crate::client::Client;
use crate::ops::hand_in::is_outage;
use crate::ops::now;
use crate::ops::session::Session;
use crate::text::brief;
use crate::worker::backoff::{Outcome, Try};
use crate::worker::job::{Ending, Job};

/// A host that ends well this often in a row, and changes nothing, can't write. Once it has, it may only be finding no work to do.
const IDLE_RUNS: u32 = 3;
const IDLE_RUNS_ONCE_PROVED: u32 = 6;

impl Pool<'_> {
    pub(super) fn account_for(&self, job: &Job, agent: &Session, result: &Result<()>) {
        let Some(ending) = job.ending.borrow().clone() else { return };
        if job.was_turned_away() {
            self.tally.borrow_mut().turned_away += 1;
        } else {
            self.charge(job);
        }
        let outcome = job.outcome.get().or_else(|| match result.as_ref().err()? {
            error if error.details.ended == Some(EventKind::Released) => Some(AttemptOutcome::Released),
            error if matches!(error.code, Code::EvidenceMissing | Code::Held) => Some(AttemptOutcome::GaveUp),
            // An outage, or a person, has ended it.
            _ => None,
        });
        let Some(outcome) = outcome else { return };
        self.tally.borrow_mut().count(outcome);
        let why = ending
            .note
            .as_deref()
            .unwrap_or_default()
            .lines()
            .next()
            .unwrap_or_default()
            .trim_start_matches("not now: ");
        let verdict = match (outcome, ending.trouble) {
            (AttemptOutcome::Succeeded, _) => {
                self.handed_in.borrow_mut().extend(self.lander.as_ref().map(|_| job.item.clone()));
                self.stop_if_idle(job, &ending);
                Outcome::Succeeded
            }
            (_, Some(Trouble::Busy(told))) => Outcome::NotNow(told, why.into()),
            // The meter says whether enough is left to go on from its work.
            (_, Some(Trouble::Budget)) => Outcome::GivenBack,
            (_, Some(Trouble::BadKey)) => return self.begin_stop(self.stop_for_bad_key(why)),
            (_, Some(Trouble::Quota)) => return self.begin_stop(self.stop_for_quota(why)),
            (AttemptOutcome::Asked | AttemptOutcome::WantedFile, None) => Outcome::Deferred,
            (AttemptOutcome::Released, None) => Outcome::GivenBack,
            (AttemptOutcome::Failed, None) if ending.verdict == Verdict::Fail && !ending.has_changed_files => {
                Outcome::Blank(why.into())
            }
            (AttemptOutcome::Failed | AttemptOutcome::GaveUp, None) => Outcome::Failed,
        };
        let attempt = Try {
            item: job.item.clone(),
            fence: job.fence,
            agent: agent.client.agent.clone(),
            started: job.started,
            ended: now(),
        };
        let mut backoff = self.backoff.borrow_mut();
        let held_until = backoff.hold().map(|hold| hold.until);
        self.excuses.borrow_mut().extend(backoff.record(attempt, verdict));
        if let Some(hold) =
            backoff.hold().filter(|hold| held_until.is_none_or(|until| until + Span::seconds(1) < hold.until))
        {
            self.session.warn(format_args!("backing off for {}: {}", brief(hold.until.since(now())), hold.why));
        }
    }

    fn charge(&self, job: &Job) {
        let mut meter = self.meter.borrow_mut();
        let cost = job.cost();
        meter.record(cost);
        if cost.is_none() && meter.unpriced_runs == 1 && meter.budget.is_some() {
            let counted = meter
                .assumed_cost()
                .map_or("only the limit on runs holds it".into(), |cost| format!("the budget counts it as {cost}"));
            let cure = match self.host {
                Some(_) => "Give --model, and that model's prices under [router.models] in the node's config.toml.",
                None => "Have the command write its dollars to $HARNESS_COST_FILE.",
            };
            self.session.warn(format_args!("the cost of the run at {} is unknown, so {counted}. {cure}", job.item));
        }
    }

    /// What the budget holds back for each running attempt.
    pub(super) fn set_aside(&self) -> Vec<Dollars> {
        self.running().iter().map(|job| job.allowance.max(job.cost()).unwrap_or_default()).collect()
    }

    pub(super) fn share_spending(&self) {
        if let Err(cause) = self.meter.borrow().share(&self.set_aside()) {
            self.session
                .warn(format_args!("other workers can't count this one's runs towards the day's limits: {cause}"));
        }
    }

    fn stop_if_idle(&self, job: &Job, ending: &Ending) {
        let Some(host) = &self.host else { return };
        let mut tally = self.tally.borrow_mut();
        tally.has_changed_files |= ending.has_changed_files;
        tally.idle_runs = if ending.has_changed_files { 0 } else { tally.idle_runs + 1 };
        if tally.idle_runs >= if tally.has_changed_files { IDLE_RUNS_ONCE_PROVED } else { IDLE_RUNS } {
            let message = format!("{} runs of {} in a row changed nothing", tally.idle_runs, host.name);
            let hint = format!(
                "It may not be allowed to edit: see `harnessctl logs {}`. `harnessctl work reject` sends those items back.",
                shell_words::quote(job.item.as_str())
            );
            self.begin_stop(Stop::new(StopReason::NoChanges, message).with_hint(hint));
        }
    }

    fn stop_for_bad_key(&self, words: &str) -> Stop {
        let host = self.host_title();
        Stop::new(StopReason::BadKey, format!("the key or sign-in of {host} was refused: {words}"))
            .with_hint(format!("Sign in to {host} on that machine, or correct its key, and start the worker again."))
    }

    fn stop_for_quota(&self, words: &str) -> Stop {
        Stop::new(StopReason::Quota, format!("the quota of {} is spent: {words}", self.host_title()))
            .with_hint("Add credit or raise the quota, and start the worker again.")
    }

    fn host_title(&self) -> &'static str {
        self.host.as_ref().map_or("the host", |host| host.name.description().title)
    }

    /// What an outage keeps from the board is tried again before the next claim.
    pub(super) async fn take_back_failures(&self) {
        for attempt in self.excuses.take() {
            let client = Client { agent: attempt.agent.clone(), ..self.session.client.clone() };
            match client.write_retrying(&ExcuseAttempt { item: attempt.item.clone(), fence: attempt.fence }).await {
                Ok(_) => self.tally.borrow_mut().take_back_failure(),
                Err(error) if is_outage(&error) => self.excuses.borrow_mut().push(attempt),
                Err(error) => {
                    self.session.warn(format_args!("the failure of {} can't be taken back: {error}", attempt.item))
                }
            }
        }
    }
}
