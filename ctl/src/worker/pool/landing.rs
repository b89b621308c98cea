//! When the worker takes its turn at landing.

use std::cell::Cell;
use std::time::Duration;

use harness_proto::board::worker::StopReason;
use harness_proto::{Result, Span};
use tokio::time::Instant;

use super::Pool;
use crate::ops::hand_in::is_outage;
use crate::ops::landing::target::Target;
use crate::ops::now;
use crate::worker::lander::Lander;
use crate::worker::saving;

/// How often the lander looks for pushes by people, in this clone and on a remote.
const LOCAL_POLL: Duration = Duration::from_secs(4);
const REMOTE_POLL: Duration = Duration::from_secs(10);

impl Pool<'_> {
    /// A worker that has reached a limit still lands its own work.
    pub(super) async fn land_until_stopped(&self) -> Result<()> {
        let Some((lander, target)) = self.lander.as_ref().zip(self.target) else { return Ok(()) };
        let is_over = || {
            let stop = self.stop.borrow();
            let Some(stop) = stop.as_ref() else { return false };
            let has_finished =
                self.claiming.try_lock().is_ok() && self.running().is_empty() && self.handed_in.borrow().is_empty();
            has_finished || self.signals.asked_to_stop() || stop.reason == StopReason::Error
        };
        let looked_at_git = Cell::new(None);
        let step = async || {
            let landed = self.land_next(lander, target, &looked_at_git).await;
            // With the node away, the work is safe in the queue for the next worker.
            if self.is_stopping() && landed.as_ref().is_err_and(is_outage) {
                self.handed_in.take();
            }
            landed
        };
        self.repeat(is_over, step).await
    }

    async fn land_next(
        &self,
        lander: &Lander<'_>,
        target: &Target,
        looked_at_git: &Cell<Option<Instant>>,
    ) -> Result<()> {
        let mut changes = self.changed.subscribe();
        let was_stopping = self.is_stopping();
        let poll = if target.remote().is_some() { REMOTE_POLL } else { LOCAL_POLL };
        let is_time = looked_at_git.get().is_none_or(|looked| looked.elapsed() >= poll);
        let is_draining = self.settings.drain && self.running().is_empty();
        let has_own_work = !self.handed_in.borrow().is_empty();
        if is_time {
            looked_at_git.set(Some(Instant::now()));
            self.while_landing(saving::recover(self.session, target)).await?;
        }
        let may_have_work =
            is_time || is_draining || has_own_work || self.outlook.borrow().has_landing || lander.must_test();
        if may_have_work && lander.has_work(is_time || is_draining).await? {
            let had_turn = self.while_landing(lander.take_turn(&self.signals)).await;
            if !matches!(had_turn, Ok(false)) {
                self.changed.send_replace(());
                return had_turn.map(drop);
            }
        }
        if has_own_work {
            let before = self.handed_in.borrow().clone();
            let queued = lander.items_it_can_land().await?;
            self.handed_in.borrow_mut().retain(|item| queued.contains(item) || !before.contains(item));
        }
        if self.settings.land_only && self.settings.drain {
            self.end_if_drained().await?;
        }
        let has_finished = was_stopping && self.running().is_empty() && self.handed_in.borrow().is_empty();
        let pause = if has_finished { Span(10) } else { LOCAL_POLL.into() };
        self.wait(&mut changes, Some(now() + pause)).await;
        Ok(())
    }

    async fn while_landing<T>(&self, work: impl Future<Output = T>) -> T {
        self.is_landing.set(true);
        let result = work.await;
        self.is_landing.set(false);
        result
    }
}
