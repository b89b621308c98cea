//! `--distribute`: trials go on the board as work items, and their outcomes come back in receipts.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::num::NonZeroU32;

use futures_util::{StreamExt, TryStreamExt, stream};
use harness_evolve::api::Scores;
use harness_evolve::{Job, Outcome, Project, Runner, Sandbox, Trial};
use harness_proto::api::{ListEvents, ShowItem, ShowReceipt};
use harness_proto::board::event::Event;
use harness_proto::board::work::{AddItem, CancelItem, ItemState};
use harness_proto::ledger::ReceiptKind;
use harness_proto::{Code, Digest, EventKind, ItemId, Result, Span};
use tokio::time::{Instant, timeout};

use super::worker::{Evaluator, await_event};
use crate::client::{is_transient, new_request_id, retry_until};
use crate::ops::receipts;
use crate::ops::session::Session;

/// How many items a run has open at once.
const WINDOW: usize = 64;
const POSTS_AT_ONCE: usize = 8;
const MAX_ATTEMPTS: u32 = 3;
const LEAST_URGENT: i64 = 4;
/// How long a holder may keep an item beyond the time that its commands may take.
const SLACK: Span = Span::seconds(60);
const WITHDRAW_TIMEOUT: Span = Span::seconds(3);

pub struct BoardRunner<'a> {
    /// The run's own node works too, so that it ends even if no other does.
    pub evaluator: Evaluator<'a>,
    run: u32,
    open: RefCell<BTreeSet<ItemId>>,
}

impl<'a> BoardRunner<'a> {
    pub fn new(session: &'a Session, project: &'a Project, sandbox: &'a Sandbox<'a>, run: u32) -> Result<Self> {
        Ok(Self { evaluator: Evaluator::new(session, project, sandbox)?, run, open: RefCell::default() })
    }

    /// Takes back what a run that ends early has left on the board, as far as it can.
    pub async fn withdraw(&self) {
        let all = stream::iter(self.open.take()).for_each_concurrent(POSTS_AT_ONCE, async |id| self.cancel(id).await);
        let _ = timeout(WITHDRAW_TIMEOUT.duration(), all).await;
    }

    async fn cancel(&self, id: ItemId) {
        let cancel = CancelItem { id, reason: "the run no longer needs it".parse().ok(), steal: None };
        let _ = self.evaluator.session.client.write(&cancel, &new_request_id()).await;
    }

    /// `None` for a job that the board won't carry, as it is too long or looks like a secret.
    async fn post(&self, job: &Job) -> Result<Option<ItemId>> {
        let text = job.body()?;
        // A resumed run arrives at the same id, and so finds what was done while it was away.
        let id: ItemId = format!("evolve-{:08x}-{:.12}", self.run, Digest::of(&text).hex()).parse()?;
        let Ok(body) = text.parse() else { return Ok(None) };
        let add = AddItem {
            id: Some(id.clone()),
            title: "Score a variant (for `harnessctl evolve worker`)".parse()?,
            body: Some(body),
            priority: LEAST_URGENT.try_into()?,
            labels: [self.evaluator.label.clone()].into(),
            repo: Some(self.evaluator.repo.clone()),
            max_attempts: NonZeroU32::new(MAX_ATTEMPTS),
            after: Default::default(),
            paths: Default::default(),
            needs: Default::default(),
            checks: Default::default(),
            parent: None,
            not_before: None,
        };
        self.open.borrow_mut().insert(id.clone());
        match self.evaluator.session.client.write_retrying(&add).await {
            Err(error) if matches!(error.code, Code::SecretFound | Code::TooLarge) => Ok(None),
            Err(error) if error.code != Code::AlreadyExists => Err(error),
            _ => Ok(Some(id)),
        }
    }

    /// `None` if the item ended with no receipt that answers its job, or its holder kept it too long.
    async fn collect(&self, id: &ItemId, job: &Job) -> Result<Option<Vec<Outcome>>> {
        let client = &self.evaluator.session.client;
        let time_limit = (job.timeout_ms.duration() * 2 * job.tasks.len() as u32) + SLACK.duration();
        let mut held = None;
        loop {
            let cursor = client.read_retrying(&ListEvents { cursor: None }).await?.cursor;
            let detail = client.read_retrying(&ShowItem { id: id.clone() }).await?.detail;
            held = detail
                .item
                .fence
                .map(|fence| held.filter(|(seen, _)| *seen == fence).unwrap_or((fence, Instant::now())));
            match (detail.item.state, detail.history.last().and_then(|attempt| attempt.receipt)) {
                (ItemState::Done, Some(receipt)) => return self.read(receipt, job).await,
                (ItemState::Ready | ItemState::Claimed, _)
                    if held.is_none_or(|(_, since)| since.elapsed() < time_limit) => {}
                _ => return Ok(None),
            }
            let ends = |event: &Event| event.subject.item.as_ref() == Some(id) && event.kind != EventKind::Claimed;
            retry_until(Some(client.deadline()), is_transient, || await_event(client, cursor, &ends)).await?;
        }
    }

    async fn read(&self, id: Digest, job: &Job) -> Result<Option<Vec<Outcome>>> {
        let client = &self.evaluator.session.client;
        let shown = client.read_retrying(&ShowReceipt { id: id.hex() }).await?;
        let receipt = receipts::parse(&shown)?;
        match receipt
            .report
            .filter(|_| receipt.kind == ReceiptKind::EvolveScore)
            .and_then(|report| report.read::<Scores>())
        {
            Some(scores) if job.is_answered_by(&scores)? => Ok(Some(scores.outcomes)),
            _ => Ok(None),
        }
    }

    /// The job's outcomes from the board, or else from this node, where they get a receipt all the same.
    async fn outcomes(&self, item: Option<ItemId>, job: &Job) -> Result<Vec<Outcome>> {
        let mut found = None;
        if let Some(id) = item {
            found = self.collect(&id, job).await?;
            if found.is_none() {
                self.evaluator.session.warn(format_args!("{id} came back with no scores, so it runs here"));
                self.cancel(id.clone()).await;
            }
            self.open.borrow_mut().remove(&id);
        }
        match found {
            Some(outcomes) => Ok(outcomes),
            None => Ok(self.evaluator.score(&job.body()?, None).await?.0),
        }
    }
}

impl Runner for BoardRunner<'_> {
    async fn run(
        &self,
        trials: &[Trial],
        limit: Span,
        mut done: impl FnMut(Digest, Outcome) -> Result<()>,
    ) -> Result<()> {
        for jobs in Job::split(self.evaluator.project, trials, limit).chunks(WINDOW) {
            let posting = stream::iter(jobs).map(|(_, job)| self.post(job)).buffered(POSTS_AT_ONCE);
            for ((variant, job), item) in jobs.iter().zip(posting.try_collect::<Vec<_>>().await?) {
                self.outcomes(item, job).await?.into_iter().try_for_each(|outcome| done(*variant, outcome))?;
            }
        }
        Ok(())
    }
}
