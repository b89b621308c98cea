//! `worker`: a fixed number of slots, each of which claims the next item and makes an attempt at it, and a lander.

mod accounts;
mod landing;
mod slots;
mod status;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use harness_proto::api::{AwaitWork, Outlook};
use harness_proto::board::lease::{Acquire, Supervisor};
use harness_proto::board::worker::{Intake, StopReason, WorkerStatus};
use harness_proto::{Code, Error, ItemId, Name, Result, Timestamp};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

pub use self::status::Summary;
use self::status::Tally;
use super::backoff::{Backoff, Try};
use super::execute::Plan;
use super::job::Job;
use super::lander::Lander;
use super::settings::{Host, Settings};
use super::spending::Meter;
use super::task::Task;
use super::{attempt, saving};
use crate::git;
use crate::ops::hand_in::is_outage;
use crate::ops::landing::target::Target;
use crate::ops::leases::{self, ItemChoice, Wanted};
use crate::ops::session::{Notice, Session};
use crate::ops::{now, when};
use crate::process::Signals;
use crate::process::capture::Echo;

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);
/// Each try at a remote that is away costs a claim, so those pauses double up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
/// How long a person gets to put right a checkout that git refuses.
const REPAIR_PAUSE: Duration = Duration::from_secs(30);
/// However busy the board is, the worker hears of it no more often than this.
const NEWS_EVERY: Duration = Duration::from_millis(25);
/// Timers stand still while the machine sleeps, so the clock is read again this often.
const CLOCK_POLL: Duration = Duration::from_secs(5);

pub struct Pool<'a> {
    session: &'a Session,
    id: Name,
    settings: Settings,
    host: Option<Host>,
    plan: Plan,
    echo: Echo,
    target: Option<&'a Target>,
    lander: Option<Lander<'a>>,
    intake: Intake,
    claim: Acquire,
    signals: Signals,
    /// Free slots take turns to claim, so that news costs the node one claim however many slots there are.
    /// It holds the agent that the next claim is for.
    claiming: Mutex<Session>,
    /// Sent after any change to what follows, so that whoever waits looks again.
    changed: watch::Sender<()>,
    outlook: RefCell<Outlook>,
    /// What each slot is doing.
    slots: RefCell<Vec<Option<Rc<Job>>>>,
    is_landing: Cell<bool>,
    /// The items whose work it has handed in, and not yet seen leave the queue.
    handed_in: RefCell<BTreeSet<ItemId>>,
    backoff: RefCell<Backoff>,
    /// The failures that are still to be taken back.
    excuses: RefCell<Vec<Try>>,
    meter: RefCell<Meter>,
    /// Why the day's limit keeps it waiting.
    held_by_others: RefCell<Option<String>>,
    tally: RefCell<Tally>,
    /// Set once the slots are to take no more work.
    stop: RefCell<Option<Stop>>,
    /// What the board was last told.
    published: Mutex<Option<WorkerStatus>>,
    /// The outage that was last reported, so that it is reported once.
    outage: Cell<String>,
    pause: Cell<Duration>,
}

#[derive(Clone)]
struct Stop {
    reason: StopReason,
    message: String,
    hint: Option<String>,
}

impl Stop {
    fn new(reason: StopReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), hint: None }
    }

    fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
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
        let host = settings.find_host()?;
        if let Some(until) = settings.until.filter(|until| until.0 <= now()) {
            return Err(Error::invalid(format!("--until {} has passed", when::local(until.0)), "Give a later time."));
        }
        let next = ItemChoice { label: settings.label.clone(), ..ItemChoice::default() };
        let supervisor = Some(target.map_or(Supervisor::Worker, |target| Supervisor::Worktree(target.queue.clone())));
        let claim = Acquire { supervisor, ..leases::claim_request(session, next, &Wanted::default())? };
        let mut intake = Intake {
            label: settings.label.clone(),
            repo: claim.hold.repo.clone(),
            any_repo: session.repo.is_none(),
            queue: target.map(|target| target.queue.clone()),
            lands: false,
            jobs: if settings.land_only { 0 } else { settings.jobs },
        };
        let outlook = session.client.read(&AwaitWork { intake: intake.clone(), seen: None }).await?;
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
        intake.lands = lander.is_some();
        git::shield_from_terminal();
        let id: Name = format!("{:.12}", uuid::Uuid::new_v4().simple().to_string()).parse()?;
        Ok(Self {
            session,
            host,
            plan: Plan { model: settings.model.clone(), ..plan },
            echo,
            target,
            lander,
            claim,
            signals: Signals::catch_gently()?,
            claiming: Mutex::new(if target.is_some() { attempt::with_own_name(session)? } else { session.clone() }),
            changed: watch::Sender::new(()),
            outlook: RefCell::new(outlook),
            slots: RefCell::new(vec![None; intake.jobs.into()]),
            is_landing: Cell::new(false),
            handed_in: RefCell::default(),
            backoff: RefCell::default(),
            excuses: RefCell::default(),
            meter: RefCell::new(Meter::new(&settings, id.clone(), session.client.home.spending_file())),
            held_by_others: RefCell::default(),
            tally: RefCell::default(),
            stop: RefCell::default(),
            published: Mutex::default(),
            outage: Cell::default(),
            pause: Cell::default(),
            id,
            intake,
            settings,
        })
    }

    /// Passes each claimed item to `run_task`, until a signal, a limit, the end of a drain, or an error that waiting can't cure.
    pub async fn run(&self, run_task: &impl AsyncFn(Task) -> Result<()>) -> Result<()> {
        let slots = (0..self.intake.jobs.into())
            .map(|slot| self.repeat(|| self.is_stopping(), async move || self.run_next(slot, run_task).await));
        let work = async { tokio::join!(join_all(slots), self.land_until_stopped()) };
        let (slots, landing) = tokio::select! {
            results = work => results,
            never = self.follow_board() => match never {},
            never = self.keep_publishing() => match never {},
            never = self.watch_for_end() => match never {},
        };
        self.publish_stop().await;
        slots.into_iter().chain([landing]).collect::<Result<()>>()?;
        match self.stop.borrow().clone() {
            Some(Stop { reason, message, hint }) if reason.needs_a_person() && reason != StopReason::DailyLimit => {
                Err(Code::WorkerStopped.error(format!("the worker has stopped: {message}"), hint.unwrap_or_default()))
            }
            _ => Ok(()),
        }
    }

    /// Takes `step` again and again, through the errors that waiting may cure. Any other stops the worker.
    async fn repeat(&self, is_over: impl Fn() -> bool, step: impl AsyncFn() -> Result<()>) -> Result<()> {
        while !is_over() {
            if let Err(error) = step().await
                && let Err(fatal) = self.wait_out(error).await
            {
                self.stop.replace(Some(Stop::new(StopReason::Error, &fatal.message).with_hint(&fatal.hint)));
                self.changed.send_replace(());
                return Err(fatal);
            }
        }
        Ok(())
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
            Code::InvalidRequest if !self.settings.drain && self.meter.borrow().runs > 0 => REPAIR_PAUSE,
            _ if is_outage(&error) => OUTAGE_PAUSE,
            _ => return Err(error),
        };
        if pause.is_zero() || self.outage.replace(error.to_string()) != error.to_string() {
            self.session.warn(error);
        }
        let resumes = self.outlook.borrow().resumes;
        let was_stopping = self.is_stopping();
        let is_cut_short = || self.is_stopping() != was_stopping || self.outlook.borrow().resumes != resumes;
        let _ = timeout(pause, self.changed.subscribe().wait_for(|()| is_cut_short())).await.map(drop);
        Ok(())
    }

    /// The first reason stands, unless a later one needs a person.
    fn begin_stop(&self, stop: Stop) {
        let mut first = self.stop.borrow_mut();
        if first.as_ref().is_none_or(|first| stop.reason.needs_a_person() && !first.reason.needs_a_person()) {
            *first = Some(stop);
        }
        self.changed.send_replace(());
    }

    fn is_stopping(&self) -> bool {
        self.stop.borrow().is_some()
    }

    pub fn jobs(&self) -> Vec<Option<Rc<Job>>> {
        self.slots.borrow().clone()
    }

    fn running(&self) -> Vec<Rc<Job>> {
        self.slots.borrow().iter().flatten().cloned().collect()
    }

    /// Waits for a change since `changes` was last marked as seen, or for `time`.
    async fn wait(&self, changes: &mut watch::Receiver<()>, time: Option<Timestamp>) {
        let longest = time.map_or(CLOCK_POLL, |time| time.since(now()).duration().min(CLOCK_POLL));
        let _ = timeout(longest + Duration::from_millis(1), changes.changed()).await;
    }

    async fn follow_board(&self) -> Infallible {
        loop {
            let seen = self.outlook.borrow().clone();
            match self.session.client.read(&AwaitWork { intake: self.intake.clone(), seen: Some(seen.clone()) }).await {
                Ok(outlook) if outlook != seen => {
                    if outlook.resumes != seen.resumes {
                        self.backoff.borrow_mut().forget_pauses();
                        self.pause.take();
                    }
                    self.outlook.replace(outlook);
                    self.changed.send_replace(());
                }
                Ok(_) => {}
                // The next claim finds the same fault, and deals with it.
                Err(_) => {
                    self.outlook.borrow_mut().has_ready = true;
                    self.changed.send_replace(());
                    sleep(10 * NEWS_EVERY).await;
                }
            }
            sleep(NEWS_EVERY).await;
        }
    }

    async fn watch_for_end(&self) -> Infallible {
        let until = async {
            let Some(until) = self.settings.until else { return };
            while now() < until.0 {
                sleep(until.0.since(now()).duration().min(CLOCK_POLL)).await;
            }
            self.begin_stop(Stop::new(StopReason::Until, format!("it was to work until {}", when::local(until.0))));
        };
        let gently = async {
            self.signals.wind_down_requested().await;
            if !self.running().is_empty() {
                let words = "finishing the attempts that are running; interrupt again to stop them and save their work";
                self.session.notify(Notice::Progress(&words));
            }
            self.begin_stop(Stop::new(StopReason::Interrupted, "it was interrupted"));
        };
        let at_once = async {
            self.signals.stop_requested().await;
            self.begin_stop(Stop::new(StopReason::Interrupted, "it was told to stop"));
        };
        tokio::join!(until, gently, at_once);
        std::future::pending().await
    }
}
