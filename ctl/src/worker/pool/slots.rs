//! When a slot may claim, what it claims, and when a drain is over.

use std::rc::Rc;

use harness_proto::api::{GetPrices, GetProspects, PriceList};
use harness_proto::board::lease::{Acquire, Finish, LeaseRef, MAX_SKIPPED, Target, Verdict};
use harness_proto::board::worker::StopReason;
use harness_proto::{Code, Dollars, Result, Span};

use super::{Pool, Stop};
use crate::ops::hand_in::resend_saved;
use crate::ops::leases::{self, Lifetime};
use crate::ops::session::Session;
use crate::ops::{now, when};
use crate::text::brief;
use crate::worker::attempt;
use crate::worker::execute::Held;
use crate::worker::job::Job;
use crate::worker::spending::Room;
use crate::worker::task::{Place, Task};

/// With no `--until`, a drain stays this long for an item that is deferred.
const DRAIN_HORIZON: Span = Span::seconds(30 * 60);
/// How long a drain goes on probing with a command that fails at every item, or waits for a provider's limit to end.
const DRAIN_PROBES_FOR: Span = Span::seconds(60 * 60);
const DRAIN_WAITS_FOR: Span = Span::days(1);
/// Other workers that stop, or go out of reach, change what a drain can hope for, and are no news of an item.
const DRAIN_POLL: Span = Span::seconds(1);

impl Pool<'_> {
    pub(super) async fn run_next(&self, slot: usize, run_task: &impl AsyncFn(Task) -> Result<()>) -> Result<()> {
        let mut agent = self.claiming.lock().await;
        let Some((held, job)) = self.await_item(&agent).await? else { return Ok(()) };
        let session = &agent.clone();
        if self.target.is_some() {
            *agent = attempt::with_own_name(self.session)?;
        }
        let job = Rc::new(job);
        self.slots.borrow_mut()[slot] = Some(job.clone());
        self.share_spending();
        drop(agent);
        let task = Task {
            session,
            plan: &self.plan,
            held: Some(&held),
            owns_lease: true,
            foreground: false,
            echo: self.echo,
            place: self.target.map_or(Place::HereBriefed, Place::Worktree),
            signals: &self.signals,
            job: Some(&job),
        };
        let result = run_task(task).await;
        self.account_for(&job, session, &result);
        self.take_back_failures().await;
        self.slots.borrow_mut()[slot] = None;
        self.share_spending();
        self.changed.send_replace(());
        result?;
        self.outage.take();
        self.pause.take();
        Ok(())
    }

    /// `None` once the worker is stopping.
    async fn await_item(&self, agent: &Session) -> Result<Option<(Held, Job)>> {
        let mut changes = self.changed.subscribe();
        // A slot that has just come free doesn't wait to hear of work.
        let mut is_eager = true;
        loop {
            changes.mark_unchanged();
            let looked = now();
            if self.is_stopping() || self.signals.asked_to_stop() {
                tokio::task::yield_now().await;
                return Ok(None);
            }
            self.take_back_failures().await;
            let has_work = {
                let outlook = self.outlook.borrow();
                (std::mem::take(&mut is_eager) || outlook.has_ready) && outlook.paused.is_none()
            };
            if let Some(allowance) = self.allowance(has_work) {
                let claimed = self.claim(agent, allowance).await;
                self.meter.borrow_mut().claiming = None;
                if let Ok(Some(_)) = claimed {
                    return claimed;
                }
                self.share_spending();
                claimed?;
            }
            let is_draining = self.settings.drain && self.running().is_empty();
            if is_draining && !self.is_stopping() {
                self.end_if_drained().await?;
            }
            let times =
                self.backoff.borrow().next_change(looked).into_iter().chain(is_draining.then(|| now() + DRAIN_POLL));
            self.wait(&mut changes, times.min()).await;
        }
    }

    /// Sets aside what the next attempt may spend. `None` if none is to start now.
    fn allowance(&self, has_work: bool) -> Option<Option<Dollars>> {
        self.give_up_on_long_hold();
        let running = self.running();
        let may_start = self.backoff.borrow_mut().may_start(now(), running.iter().map(|job| job.started));
        let to_claim = has_work && may_start && !self.is_stopping();
        let room = self.meter.borrow_mut().room(&self.set_aside(), to_claim);
        let waits_for = if let Room::UsedByOthers(why) = &room { Some(why.clone()) } else { None };
        if self.held_by_others.replace(waits_for.clone()).is_some() != waits_for.is_some() {
            waits_for.iter().for_each(|why| {
                self.session.warn(format_args!("{why}; give --budget-usd and --max-runs to go on now"))
            });
            self.changed.send_replace(());
        }
        let daily = |stop: Stop| stop.with_hint("Start it with a higher --budget-usd or --max-runs, or tomorrow.");
        match room {
            Room::Free(allowance) => return to_claim.then_some(allowance),
            Room::Spent(reason @ StopReason::DailyLimit, why) => self.begin_stop(daily(Stop::new(reason, why))),
            Room::Spent(reason, why) => self.begin_stop(Stop::new(reason, why)),
            Room::UsedByOthers(why) if self.settings.drain => {
                self.begin_stop(daily(Stop::new(StopReason::DailyLimit, why)))
            }
            Room::UsedByOthers(_) | Room::Reserved => {}
        }
        None
    }

    fn give_up_on_long_hold(&self) {
        let backoff = self.backoff.borrow();
        let Some(hold) = backoff.hold().filter(|_| self.settings.drain && self.settings.until.is_none()) else {
            return;
        };
        if hold.is_failing && now().since(hold.since) > DRAIN_PROBES_FOR {
            let stop = Stop::new(StopReason::Failing, format!("for {}, {}", brief(DRAIN_PROBES_FOR), hold.why));
            self.begin_stop(
                stop.with_hint(
                    "`harnessctl logs ID` shows an attempt's output. Correct the command, and start it again.",
                ),
            );
        } else if hold.until.since(hold.since) > DRAIN_WAITS_FOR {
            let stop = Stop::new(
                StopReason::Quota,
                format!("it can't go on before {}: {}", when::local(hold.until), hold.why),
            );
            self.begin_stop(stop.with_hint("Raise the provider's limit, or start it again then."));
        }
    }

    async fn claim(&self, agent: &Session, allowance: Option<Dollars>) -> Result<Option<(Held, Job)>> {
        resend_saved(&self.session.client).await?;
        let prices = if self.host.is_some() { agent.client.read(&GetPrices {}).await? } else { PriceList::default() };
        let lifetime = Lifetime { ttl: Some(self.settings.ttl), ..Lifetime::default() };
        let skips = self.backoff.borrow().skips(now());
        for skip in skips {
            // The board may have an item back before its slot has heard how the attempt ended.
            let running = self.running().into_iter().map(|job| job.item.clone());
            let skip = running.chain(skip).take(MAX_SKIPPED).collect();
            let target = Some(Target::Next { label: self.intake.label.clone(), any_repo: self.intake.any_repo, skip });
            let held = match leases::acquire(agent, Acquire { target, ..self.claim.clone() }, lifetime, None).await {
                Err(error) if matches!(error.code, Code::NothingReady | Code::WorktreeInUse) => continue,
                granted => Held::keep(&agent.client, granted?),
            };
            return match Job::new(&held.lease, self.host.clone(), self.settings.limits, prices, allowance) {
                Ok(job) => Ok(Some((held, job))),
                Err(error) => {
                    let release = Finish::new(LeaseRef::Fence(held.lease.fence), Verdict::Release);
                    agent.client.write_retrying(&release).await.and(Err(error))
                }
            };
        }
        Ok(None)
    }

    /// Call this while no attempt is running.
    pub(super) async fn end_if_drained(&self) -> Result<()> {
        // The board must know whether this worker's own lander can go on.
        self.publish().await;
        let horizon = self.settings.until.map_or(now() + DRAIN_HORIZON, |until| until.0);
        let ask = GetProspects { intake: self.intake.clone(), horizon };
        let has_prospects =
            async || Ok::<_, harness_proto::Error>(self.is_landing.get() || self.session.client.read(&ask).await?.any);
        if !self.excuses.borrow().is_empty() || has_prospects().await? {
            return Ok(());
        }
        // Asked again afterwards, since a landing may have made more items ready.
        if let Some(lander) = &self.lander
            && (lander.has_work(true).await? || has_prospects().await?)
        {
            return Ok(());
        }
        if !self.is_landing.get() {
            self.begin_stop(Stop::new(StopReason::Drained, "no item is left for it to take"));
        }
        Ok(())
    }
}
