//! A worker's part in landing: it takes the queue's turn whenever there is something to do.

mod push;
mod turn;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::time::Duration;

use harness_proto::api::{ListQueue, ListRights, Queue};
use harness_proto::board::landing::TroubleKind;
use harness_proto::board::lease::{Acquire, Finish, Hold, LeaseRef, Verdict};
use harness_proto::policy::Action;
use harness_proto::{Code, CommitId, ItemId, Result, Span};
use tokio::time::Instant;

use self::turn::{Outcome, Turn};
use super::checks::Checker;
use super::execute::Held;
use crate::ops::landing::target::Target;
use crate::ops::leases::{self, Lifetime};
use crate::ops::session::Session;
use crate::process::Signals;

const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);

pub struct Lander<'a> {
    session: Session,
    target: &'a Target,
    ttl: Span,
    /// After a turn that something stopped, when to take another.
    retry: Backoff,
    /// When to run a red tip's checks again.
    retest: Backoff,
    /// The branch and its start when the pull request was last brought up to date.
    announced: Cell<Option<(Option<CommitId>, CommitId)>>,
}

#[derive(Default)]
struct Backoff {
    until: Cell<Option<Instant>>,
    pause: Cell<Duration>,
}

impl<'a> Lander<'a> {
    /// `None` for a guest or a token, whose runs prove nothing.
    pub async fn open(session: &Session, target: &'a Target, ttl: Span) -> Result<Option<Self>> {
        if session.client.token.is_some() || !session.client.read(&ListRights {}).await?.actions.contains(&Action::Land)
        {
            return Ok(None);
        }
        let session = super::attempt::with_own_name(session)?;
        let (retry, retest, announced) = Default::default();
        Ok(Some(Self { session, target, ttl, retry, retest, announced }))
    }

    /// Whether a turn would get something done. Without `ask_git` it goes by the board alone.
    pub async fn has_work(&self, ask_git: bool) -> Result<bool> {
        if !self.retry.is_due() {
            return Ok(false);
        }
        let Queue { state, items } = self.queue().await?;
        let must_test =
            if state.is_red() { self.retest.is_due() } else { self.target.is_suspect.load(Ordering::Relaxed) };
        if state.candidate.is_some() || !items.is_empty() || must_test {
            return Ok(true);
        }
        if !ask_git || (state.troubles.is_empty() && !self.target.follows()) {
            return Ok(false);
        }
        // The turn finds the same fault, and reports it.
        let Ok(tip) = self.target.tip().await else { return Ok(true) };
        if let Some(red) = state.troubles.get(&TroubleKind::RedBranch) {
            return Ok(red.commit.as_ref() != Some(&tip.start));
        }
        let announced = self.announced.take();
        self.announced.set(announced.clone());
        let is_unannounced =
            self.target.land.pull_request.is_some() && announced != Some((tip.branch.clone(), tip.start.clone()));
        let has_new_trouble = state.troubles.contains_key(&TroubleKind::BranchConflict) == tip.conflicts.is_empty();
        let has_old_trouble = state.troubles.keys().any(|kind| *kind != TroubleKind::BranchConflict);
        Ok(tip.branch.is_some_and(|branch| branch != tip.start) || is_unannounced || has_new_trouble || has_old_trouble)
    }

    /// Whether an attempt has found the tip unusable.
    pub fn must_test(&self) -> bool {
        self.target.is_suspect.load(Ordering::Relaxed) || self.retest.until.get().is_some()
    }

    /// Whether its last turn got nowhere.
    pub fn is_stuck(&self) -> bool {
        self.retry.until.get().is_some()
    }

    pub async fn items_it_can_land(&self) -> Result<BTreeSet<ItemId>> {
        if self.is_stuck() {
            return Ok(BTreeSet::new());
        }
        Ok(self.queue().await?.items.into_iter().map(|queued| queued.item.id).collect())
    }

    async fn queue(&self) -> Result<Queue> {
        self.session.client.read(&ListQueue { queue: self.target.queue.clone(), clone: self.target.clone }).await
    }

    /// Lands one batch. Returns false if another worker has the turn.
    pub async fn take_turn(&self, signals: &Signals) -> Result<bool> {
        let session = &self.session;
        let hold = Hold { resources: [self.target.queue.turn()?].into(), ..Hold::default() };
        let lifetime = Lifetime { ttl: Some(self.ttl), ..Lifetime::default() };
        let held = match leases::acquire(session, Acquire { hold, ..Acquire::default() }, lifetime, None).await {
            Err(error) if error.code == Code::Held => return Ok(false),
            granted => Held::keep(&session.client, granted?),
        };
        let checker = Checker { session, target: self.target, held: &held, signals };
        let outcome = Turn::new(checker).play(self.retest.is_due()).await;
        // If this fails, the turn expires.
        let release = Finish::new(LeaseRef::Fence(held.lease.fence), Verdict::Release);
        let _ = session.client.within(Span::seconds(2)).write_retrying(&release).await;
        match outcome {
            Ok(Outcome { is_stuck, tip_is_red, announced }) => {
                self.retry.record(is_stuck);
                tip_is_red.into_iter().for_each(|is_red| self.retest.record(is_red));
                announced.into_iter().for_each(|announced| self.announced.set(Some(announced)));
            }
            // Somebody changed an item under us, or took the turn. The next one starts from what is true then.
            Err(error) if matches!(error.code, Code::Closed | Code::Blocked | Code::Interrupted) => {}
            Err(error) if error.code == Code::StaleFence => session.warn(error.context("lost the turn to land")),
            Err(error) if crate::ops::hand_in::is_outage(&error) && error.code != Code::Unreachable => {
                return Err(error);
            }
            Err(error) => {
                self.retry.record(true);
                session.warn(error.context("can't land"));
            }
        }
        Ok(true)
    }
}

impl Backoff {
    fn is_due(&self) -> bool {
        self.until.get().is_none_or(|until| until <= Instant::now())
    }

    fn record(&self, has_failed: bool) {
        let pause = if has_failed { (2 * self.pause.get()).clamp(FIRST_PAUSE, LONGEST_PAUSE) } else { Duration::ZERO };
        self.pause.set(pause);
        self.until.set(has_failed.then(|| Instant::now() + pause));
    }
}
