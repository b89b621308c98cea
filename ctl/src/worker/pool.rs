//! `worker`: a fixed number of slots, each of which claims the next item and runs the command for it.

use std::cell::Cell;
use std::time::Duration;

use clap::{Args, value_parser};
use futures_util::future::join_all;
use harness_proto::board::event::Event;
use harness_proto::board::lease::Acquire;
use harness_proto::{Code, Label, Result, Span};
use tokio::sync::{Mutex, watch};
use tokio::time::{sleep, timeout};

use crate::ops::hand_in::{is_outage, resend_saved};
use crate::ops::leases::{ItemChoice, Lifetime, Wanted};
use crate::ops::session::Session;
use crate::ops::{events, leases};
use crate::process::Signals;
use crate::process::capture::Echo;
use crate::worker::task::{Plan, Task};

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);
/// A waiter that gives up frees work without an event, so an idle slot also tries this often.
const IDLE_POLL: Duration = Duration::from_secs(30);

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
    /// Exit once nothing is ready and nothing is running
    #[arg(long)]
    drain: bool,
}

pub struct Pool<'a> {
    session: &'a Session,
    settings: Settings,
    plan: Plan,
    echo: Echo,
    claim: Acquire,
    signals: Signals,
    /// Free slots take turns to claim, so that an event costs the node one claim however many slots there are.
    claiming: Mutex<()>,
    /// How many slots are running an item.
    running: watch::Sender<u16>,
    /// Set once the slots are to take no more work.
    closing: watch::Sender<bool>,
    has_run: Cell<bool>,
    /// The outage that was last reported, so that it is reported once.
    outage: Cell<String>,
}

impl<'a> Pool<'a> {
    /// Fails if there is no daemon. Once the pool runs, it waits out the daemon's absence.
    pub async fn open(session: &'a Session, settings: Settings, plan: Plan, echo: Echo) -> Result<Self> {
        let next = ItemChoice { label: settings.label.clone(), ..ItemChoice::default() };
        let claim = leases::claim_request(session, next, &Wanted::default())?;
        events::latest_cursor(&session.client).await?;
        Ok(Self {
            session,
            plan,
            echo,
            claim,
            signals: Signals::catch(false)?,
            claiming: Mutex::default(),
            running: watch::Sender::new(0),
            closing: watch::Sender::new(false),
            has_run: Cell::new(false),
            outage: Cell::default(),
            settings,
        })
    }

    /// Passes each claimed item to `run_task`, until a signal, an error that waiting can't cure, or the end of a drain.
    pub async fn run(self, run_task: &impl AsyncFn(Task, &Signals) -> Result<()>) -> Result<()> {
        let slots = (0..self.settings.jobs).map(|_| async {
            let result = self.run_slot(run_task).await;
            self.closing.send_replace(true);
            result
        });
        join_all(slots).await.into_iter().collect()
    }

    async fn run_slot(&self, run_task: &impl AsyncFn(Task, &Signals) -> Result<()>) -> Result<()> {
        while !*self.closing.borrow() && !self.signals.asked_to_stop() {
            match self.run_next(run_task).await {
                Ok(()) => self.outage.set(String::new()),
                Err(error) if matches!(error.code, Code::StaleFence | Code::EvidenceMissing | Code::Held) => {
                    self.session.warn(error)
                }
                // A job may have left the checkout in a state that git refuses, and somebody may put it right.
                Err(error) if error.code == Code::InvalidRequest && !self.settings.drain && self.has_run.get() => {
                    self.session.warn(error);
                    let _ = timeout(IDLE_POLL, self.signals.stop_requested()).await;
                }
                Err(error) if is_outage(&error) => {
                    if self.outage.replace(error.to_string()) != error.to_string() {
                        self.session.warn(error);
                    }
                    sleep(OUTAGE_PAUSE).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn run_next(&self, run_task: &impl AsyncFn(Task, &Signals) -> Result<()>) -> Result<()> {
        let turn = self.claiming.lock().await;
        if *self.closing.borrow() || self.signals.asked_to_stop() {
            return Ok(());
        }
        let running = *self.running.borrow();
        resend_saved(&self.session.client).await?;
        let cursor = events::latest_cursor(&self.session.client).await?;
        let lifetime = Lifetime { ttl: Some(self.settings.ttl), ..Lifetime::default() };
        let granted = match leases::acquire(self.session, self.claim.clone(), lifetime, None).await {
            Err(error) if matches!(error.code, Code::NothingReady | Code::WorktreeInUse) => {
                return self.idle(cursor, running).await;
            }
            granted => Some(granted?),
        };
        let task = Task { plan: &self.plan, granted, owns_lease: true, foreground: false, echo: self.echo };
        self.running.send_modify(|running| *running += 1);
        drop(turn);
        let result = run_task(task, &self.signals).await;
        self.running.send_modify(|running| *running -= 1);
        result?;
        self.has_run.set(true);
        Ok(())
    }

    /// Waits until an item may have become ready, or the pool is closing. `running` is from before the last claim.
    async fn idle(&self, cursor: u64, running: u16) -> Result<()> {
        use harness_proto::EventKind::{Claimed, Extended, Locked, Noted, Offered};
        if self.settings.drain && running == 0 {
            self.closing.send_replace(true);
        }
        let may_free_work = |event: &Event| !matches!(event.kind, Claimed | Locked | Extended | Offered | Noted);
        let mut closing = self.closing.subscribe();
        let mut now_running = self.running.subscribe();
        tokio::select! {
            _ = now_running.wait_for(|now| *now != running) => Ok(()),
            woken = events::wait_for(&self.session.client, cursor, &may_free_work) => woken,
            _ = closing.wait_for(|closing| *closing) => Ok(()),
            () = self.signals.stop_requested() => Ok(()),
            () = sleep(IDLE_POLL) => Ok(()),
        }
    }
}
