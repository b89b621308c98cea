use std::cell::Cell;

use clap::{Args, value_parser};
use futures_util::future::join_all;
use harness_proto::api::ListEvents;
use harness_proto::board::lease::Acquire;
use harness_proto::{Code, EventKind, Label, Result, Span};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::leases::{Things, claim_request};
use super::route::Aim;
use super::route::cascade::Cascade;
use crate::cli::examples;
use crate::client::is_transient;
use crate::ops::acquire::acquire;
use crate::ops::session::Session;
use crate::process::Signals;
use crate::worker::task::{Plan, Ran, Task};

const RETRY: Span = Span::seconds(1);
/// A waiter that gives up frees work without an event, so look again this often regardless.
const IDLE_LOOK: Span = Span::seconds(30);

/// Run a command for each ready item, as `run --next` would, until stopped
#[derive(Args)]
#[command(after_help = examples!("harnessctl worker --jobs 4 -- ./agent.sh", "harnessctl worker --label docs --drain -- ./write-docs.sh", "harnessctl worker --route --bar 0 -- ./agent.sh"))]
#[command(mut_arg("bar", |bar| bar.requires("route")), mut_arg("cost_weight", |weight| weight.requires("route")))]
pub struct Worker {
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
    /// Give the command the router's model in HARNESS_MODEL, move up after each failure, and record the outcomes
    #[arg(long)]
    route: bool,
    #[command(flatten)]
    aim: Aim,
    /// The program and its arguments, after --
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

struct Crew<'a> {
    session: &'a Session,
    worker: &'a Worker,
    plan: Plan,
    cascade: Option<Cascade>,
    ask: Acquire,
    signals: Signals,
    /// How many slots are claiming or running.
    busy: watch::Sender<u16>,
    /// Take no more work.
    closing: watch::Sender<bool>,
    has_run: Cell<bool>,
    /// The outage that has been reported, so that it is said once.
    outage: Cell<String>,
}

impl Worker {
    pub async fn execute(self, session: &Session) -> Result<()> {
        let plan = Plan::new(session, self.command.clone(), None)?;
        let ask = claim_request(
            session,
            None,
            false,
            self.label.clone(),
            &Things { paths: Vec::new(), resources: Vec::new() },
        )?;
        // With no daemon at the start, say so. Later, wait for it to return.
        session.client.read(&ListEvents { cursor: None }).await?;
        let ask = Acquire { ttl_ms: Some(self.ttl), ..ask };
        let crew = Crew {
            session,
            worker: &self,
            plan,
            cascade: if self.route { Some(Cascade::open(session, self.aim).await?) } else { None },
            ask,
            signals: Signals::catch(false)?,
            busy: watch::Sender::new(self.jobs),
            closing: watch::Sender::new(false),
            has_run: Cell::new(false),
            outage: Cell::default(),
        };
        let slots = (0..self.jobs).map(|_| async {
            let result = crew.work().await;
            crew.closing.send_replace(true);
            result
        });
        join_all(slots).await.into_iter().collect()
    }
}

impl Crew<'_> {
    /// One slot, which runs one command at a time.
    async fn work(&self) -> Result<()> {
        while !*self.closing.borrow() && !self.signals.asked_to_stop() {
            match self.turn().await {
                Ok(()) => self.outage.set(String::new()),
                Err(error) if matches!(error.code, Code::StaleFence | Code::EvidenceMissing | Code::Held) => {
                    self.session.output.warn(error)
                }
                // A job may have left the checkout in a state that git refuses, and somebody may put it right.
                Err(error) if error.code == Code::InvalidRequest && !self.worker.drain && self.has_run.get() => {
                    self.session.output.warn(error);
                    let _ = timeout(IDLE_LOOK.duration(), self.signals.stop_requested()).await;
                }
                Err(error) if is_transient(&error) => {
                    if self.outage.replace(error.to_string()) != error.to_string() {
                        self.session.output.warn(error);
                    }
                    sleep(RETRY.duration()).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn turn(&self) -> Result<()> {
        // Taken first, so that an item which becomes ready just after a refusal still wakes us.
        let cursor = self.session.client.read(&ListEvents { cursor: None }).await?.cursor;
        let granted = match acquire(self.session, self.ask.clone(), None).await {
            Err(error) if matches!(error.code, Code::NothingReady | Code::WorktreeInUse) => {
                return self.rest(cursor).await;
            }
            granted => granted?,
        };
        let task = Task {
            plan: &self.plan,
            granted: Some(granted),
            owns_lease: true,
            foreground: false,
            echo: self.session.echo(),
        };
        let ran = match &self.cascade {
            Some(cascade) => cascade.attempt(task, self.session, &self.signals).await?,
            None => task.perform(self.session, &self.signals).await?,
        };
        self.has_run.set(true);
        self.session.output.show(&ran, Ran::describe)
    }

    async fn rest(&self, cursor: u64) -> Result<()> {
        self.busy.send_modify(|busy| *busy -= 1);
        if self.worker.drain && *self.busy.borrow() == 0 {
            self.closing.send_replace(true);
        }
        let mut closing = self.closing.subscribe();
        let woken = tokio::select! {
            news = self.await_news(cursor) => news,
            _ = closing.wait_for(|closing| *closing) => Ok(()),
            () = self.signals.stop_requested() => Ok(()),
            () = sleep(IDLE_LOOK.duration()) => Ok(()),
        };
        self.busy.send_modify(|busy| *busy += 1);
        woken
    }

    /// Waits for an event that could have made an item ready.
    async fn await_news(&self, mut cursor: u64) -> Result<()> {
        use EventKind::{Claimed, Extended, Locked, Noted, Offered};
        loop {
            match self.session.client.read(&ListEvents { cursor: Some(cursor) }).await {
                Ok(page)
                    if page
                        .events
                        .iter()
                        .all(|event| matches!(event.kind, Claimed | Locked | Extended | Offered | Noted)) =>
                {
                    cursor = page.cursor
                }
                Err(error) if error.code != Code::CursorExpired => return Err(error),
                _ => return Ok(()),
            }
        }
    }
}
