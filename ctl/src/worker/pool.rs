//! `worker`: a fixed number of slots, each of which claims the next item and runs the command for it, and a lander.

use std::cell::Cell;
use std::time::Duration;

use clap::{Args, value_parser};
use futures_util::future::join_all;
use harness_proto::board::event::Event;
use harness_proto::board::lease::{Acquire, Supervisor};
use harness_proto::{Code, Error, Label, Result, Span};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::execute::{Held, Plan};
use super::lander::Lander;
use super::task::{Place, Task};
use super::{attempt, saving};
use crate::ops::hand_in::{is_outage, resend_saved};
use crate::ops::landing::target::Target;
use crate::ops::leases::{ItemChoice, Lifetime, Wanted};
use crate::ops::session::Session;
use crate::ops::{events, leases};
use crate::process::Signals;
use crate::process::capture::Echo;

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);
/// Each try at a remote that is away costs a claim, so those pauses double up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
/// A waiter that gives up frees work without an event, so an idle slot also tries this often.
const IDLE_POLL: Duration = Duration::from_secs(30);
/// How often the lander looks for pushes by people, in this clone and on a remote.
const LOCAL_POLL: Duration = Duration::from_secs(4);
const REMOTE_POLL: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Settings {
    /// Only items with this label
    #[arg(long, value_name = "L")]
    label: Option<Label>,
    /// How many to run at once
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=256), value_name = "N")]
    jobs: u16,
    /// How soon an item moves on if this process dies
    #[arg(long, default_value = "30s", value_name = "DUR")]
    ttl: Span,
    /// Exit once nothing is ready, or running or landing here
    #[arg(long)]
    drain: bool,
    /// Run every job in the current folder, and land nothing
    #[arg(long)]
    in_place: bool,
    /// Run no jobs, and only land the work of others
    #[arg(long, conflicts_with_all = ["in_place", "label", "jobs"])]
    land_only: bool,
}

pub struct Pool<'a> {
    session: &'a Session,
    settings: Settings,
    plan: Plan,
    echo: Echo,
    target: Option<&'a Target>,
    lander: Option<Lander<'a>>,
    claim: Acquire,
    signals: Signals,
    /// Free slots take turns to claim, so that an event costs the node one claim however many slots there are.
    /// It holds the agent that the next claim is for.
    claiming: Mutex<Session>,
    /// How many items and landings are under way.
    running: watch::Sender<u16>,
    /// Set once the slots are to take no more work.
    closing: watch::Sender<bool>,
    has_run: Cell<bool>,
    /// The outage that was last reported, so that it is reported once.
    outage: Cell<String>,
    pause: Cell<Duration>,
}

impl Settings {
    /// Where work lands, unless the jobs run in place.
    pub fn target(&self, session: &Session) -> Result<Option<Target>> {
        (self.land_only || (session.repo.is_some() && !self.in_place)).then(|| Target::open(session)).transpose()
    }
}

impl<'a> Pool<'a> {
    /// Fails if there is no daemon. Once the pool runs, it waits out the daemon's absence.
    pub async fn open(
        session: &'a Session,
        settings: Settings,
        target: Option<&'a Target>,
        plan: Plan,
        echo: Echo,
    ) -> Result<Self> {
        let next = ItemChoice { label: settings.label.clone(), ..ItemChoice::default() };
        let supervisor = Some(target.map_or(Supervisor::InPlace, |target| Supervisor::Worktree(target.queue.clone())));
        let claim = Acquire { supervisor, ..leases::claim_request(session, next, &Wanted::default())? };
        events::latest_cursor(&session.client).await?;
        let mut lander = None;
        if let Some(target) = target {
            target.check_tip_is_set_up(&target.tip().await?)?;
            saving::recover(session, target).await?;
            lander = Lander::open(session, target, settings.ttl).await?;
        }
        if settings.land_only && lander.is_none() {
            return Err(Code::Denied
                .error("only a peer lands work, and not with a token", "Run this on a node whose role is peer."));
        }
        Ok(Self {
            session,
            plan,
            echo,
            target,
            lander,
            claim,
            signals: Signals::catch(false)?,
            claiming: Mutex::new(if target.is_some() { attempt::with_own_name(session)? } else { session.clone() }),
            running: watch::Sender::new(0),
            closing: watch::Sender::new(false),
            has_run: Cell::new(false),
            outage: Cell::default(),
            pause: Cell::default(),
            settings,
        })
    }

    /// Passes each claimed item to `run_task`, until a signal, an error that waiting can't cure, or the end of a drain.
    pub async fn run(self, run_task: &impl AsyncFn(Task) -> Result<()>) -> Result<()> {
        let slots = (0..self.settings.jobs).map(|_| self.repeat(async || self.run_next(run_task).await));
        let looked_at_git = Cell::new(None);
        let landing = async {
            let Some((lander, target)) = self.lander.as_ref().zip(self.target) else { return Ok(()) };
            self.repeat(async || self.land_next(lander, target, &looked_at_git).await).await
        };
        let (slots, landing) = tokio::join!(join_all(slots), landing);
        slots.into_iter().chain([landing]).collect()
    }

    /// Takes `step` again and again, through the errors that waiting may cure. Any other closes the pool.
    async fn repeat(&self, step: impl AsyncFn() -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        while result.is_ok() && !*self.closing.borrow() && !self.signals.asked_to_stop() {
            result = match step().await {
                Ok(()) => Ok(()),
                Err(error) => self.wait_out(error).await,
            };
        }
        self.closing.send_replace(true);
        result
    }

    async fn wait_out(&self, error: Error) -> Result<()> {
        let pause = match error.code {
            Code::StaleFence | Code::EvidenceMissing | Code::Held | Code::Blocked => Duration::ZERO,
            Code::Interrupted => return Ok(()),
            // A drain ends when nothing can be done without a person.
            Code::Unreachable if self.settings.drain && self.pause.get() >= 4 * OUTAGE_PAUSE => return Err(error),
            Code::Unreachable => {
                self.pause.update(|pause| (2 * pause).clamp(OUTAGE_PAUSE, LONGEST_PAUSE));
                self.pause.get()
            }
            // A job may have left the checkout in a state that git refuses, and somebody may put it right.
            Code::InvalidRequest if !self.settings.drain && self.has_run.get() => IDLE_POLL,
            _ if is_outage(&error) => OUTAGE_PAUSE,
            _ => return Err(error),
        };
        if pause.is_zero() || self.outage.replace(error.to_string()) != error.to_string() {
            self.session.warn(error);
        }
        let _ = timeout(pause, self.closed()).await;
        Ok(())
    }

    async fn run_next(&self, run_task: &impl AsyncFn(Task) -> Result<()>) -> Result<()> {
        let mut agent = self.claiming.lock().await;
        if *self.closing.borrow() || self.signals.asked_to_stop() {
            return Ok(());
        }
        let running = *self.running.borrow();
        resend_saved(&self.session.client).await?;
        let cursor = events::latest_cursor(&self.session.client).await?;
        // Asked before the claim, since a landing may make more items ready.
        let is_drained = match &self.lander {
            _ if !self.settings.drain || running > 0 => false,
            Some(lander) => !lander.has_work(true).await?,
            None => true,
        };
        if self.settings.land_only {
            return self.idle(cursor, running, is_drained).await;
        }
        let lifetime = Lifetime { ttl: Some(self.settings.ttl), ..Lifetime::default() };
        let held = match leases::acquire(&agent, self.claim.clone(), lifetime, None).await {
            Err(error) if matches!(error.code, Code::NothingReady | Code::WorktreeInUse) => {
                return self.idle(cursor, running, is_drained).await;
            }
            granted => Held::keep(&agent.client, granted?),
        };
        let session = &agent.clone();
        if self.target.is_some() {
            *agent = attempt::with_own_name(self.session)?;
        }
        let place = self.target.map_or(Place::HereBriefed, Place::Worktree);
        let task = Task {
            session,
            plan: &self.plan,
            held: Some(&held),
            owns_lease: true,
            foreground: false,
            echo: self.echo,
            place,
            signals: &self.signals,
        };
        let work = self.count_as_running(run_task(task));
        drop(agent);
        work.await?;
        self.has_run.set(true);
        self.outage.take();
        self.pause.take();
        Ok(())
    }

    async fn land_next(
        &self,
        lander: &Lander<'_>,
        target: &Target,
        looked_at_git: &Cell<Option<Instant>>,
    ) -> Result<()> {
        let cursor = events::latest_cursor(&self.session.client).await?;
        let poll = if target.remote().is_some() { REMOTE_POLL } else { LOCAL_POLL };
        let is_time = looked_at_git.get().is_none_or(|looked| looked.elapsed() >= poll);
        if is_time {
            looked_at_git.set(Some(Instant::now()));
            self.count_as_running(saving::recover(self.session, target)).await?;
        }
        let ask_git = is_time || (self.settings.drain && *self.running.borrow() == 0);
        if lander.has_work(ask_git).await? && self.count_as_running(lander.take_turn(&self.signals)).await? {
            return Ok(());
        }
        tokio::select! {
            woken = events::wait_for(&self.session.client, cursor, &may_free_work) => woken,
            () = self.closed() => Ok(()),
            () = sleep(LOCAL_POLL) => Ok(()),
        }
    }

    /// It counts from this call, and not from the first poll.
    fn count_as_running<T>(&self, work: impl Future<Output = T>) -> impl Future<Output = T> {
        self.running.send_modify(|running| *running += 1);
        async {
            let result = work.await;
            self.running.send_modify(|running| *running -= 1);
            result
        }
    }

    /// Waits until an item may have become ready, or the pool is closing. `running` is from before the last claim.
    async fn idle(&self, cursor: u64, running: u16, is_drained: bool) -> Result<()> {
        if is_drained && *self.running.borrow() == 0 {
            self.closing.send_replace(true);
        }
        let mut now_running = self.running.subscribe();
        // A drain also waits for the lander to give up, which is no event.
        let poll = if self.settings.drain && running == 0 { LOCAL_POLL } else { IDLE_POLL };
        tokio::select! {
            _ = now_running.wait_for(|now| *now != running), if self.settings.drain => Ok(()),
            woken = events::wait_for(&self.session.client, cursor, &may_free_work) => woken,
            () = self.closed() => Ok(()),
            () = sleep(poll) => Ok(()),
        }
    }

    async fn closed(&self) {
        let mut closing = self.closing.subscribe();
        tokio::select! {
            _ = closing.wait_for(|closing| *closing) => {}
            () = self.signals.stop_requested() => {}
        }
    }
}

fn may_free_work(event: &Event) -> bool {
    use harness_proto::EventKind::{Claimed, Extended, Locked, Noted, Offered};
    !matches!(event.kind, Claimed | Locked | Extended | Offered | Noted)
}
