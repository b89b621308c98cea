//! `--distribute`: trials go on the board as work items, and their outcomes come back in receipts.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::num::NonZeroU32;

use futures_util::{StreamExt, TryStreamExt, stream};
use harness_evolve::api::Scores;
use harness_evolve::{Job, Outcome, Project, Runner, Sandbox, Trial};
use harness_proto::api::{ListEvents, ShowItem, ShowReceipt};
use harness_proto::board::work::{AddItem, CancelItem, ItemState};
use harness_proto::ledger::ReceiptKind;
use harness_proto::ledger::receipt::Receipt;
use harness_proto::{Code, Digest, Error, EventKind, ItemId, Result, Span};
use tokio::time::{Instant, timeout};

use super::worker::{Crew, await_event};
use crate::client::new_request_id;
use crate::ops::session::Session;

/// How many items a run has open at once.
const WINDOW: usize = 64;
const POSTS_AT_ONCE: usize = 8;
const MAX_ATTEMPTS: u32 = 3;
const LEAST_URGENT: i64 = 4;
/// On top of the time that an item's commands may take.
const SLACK: Span = Span::seconds(60);
const WITHDRAWAL: Span = Span::seconds(3);

pub struct Board<'a> {
    /// The run's own node works too, so that it ends even if no other does.
    pub crew: Crew<'a>,
    run: u32,
    open: RefCell<BTreeSet<ItemId>>,
}

impl<'a> Board<'a> {
    pub fn new(session: &'a Session, project: &'a Project, sandbox: &'a Sandbox<'a>, run: u32) -> Result<Self> {
        Ok(Self { crew: Crew::new(session, project, sandbox)?, run, open: RefCell::default() })
    }

    /// Takes back what a run that ends early has left on the board, as far as it can.
    pub async fn withdraw(&self) {
        let all = stream::iter(self.open.take()).for_each_concurrent(POSTS_AT_ONCE, async |id| self.cancel(id).await);
        let _ = timeout(WITHDRAWAL.duration(), all).await;
    }

    async fn cancel(&self, id: ItemId) {
        let cancel = CancelItem { id, reason: "the run no longer needs it".parse().ok() };
        let _ = self.crew.session.client.write(&cancel, &new_request_id()).await;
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
            labels: [self.crew.label.clone()].into(),
            repo: Some(self.crew.repo.clone()),
            max_attempts: NonZeroU32::new(MAX_ATTEMPTS),
            after: Default::default(),
            paths: Default::default(),
            needs: Default::default(),
            checks: Default::default(),
        };
        self.open.borrow_mut().insert(id.clone());
        match self.crew.session.client.insist(&add).await {
            Err(error) if matches!(error.code, Code::SecretFound | Code::TooLarge) => Ok(None),
            Err(error) if error.code != Code::AlreadyExists => Err(error),
            _ => Ok(Some(id)),
        }
    }

    /// `None` if the item ended with no receipt that answers its job, or its holder sat on it.
    async fn collect(&self, id: &ItemId, job: &Job) -> Result<Option<Vec<Outcome>>> {
        let client = &self.crew.session.client;
        let patience = (job.timeout_ms.duration() * 2 * job.tasks.len() as u32) + SLACK.duration();
        let mut held = None;
        loop {
            let cursor = client.persist(async || client.read(&ListEvents { cursor: None }).await).await?.cursor;
            let detail = client.persist(async || client.read(&ShowItem { id: id.clone() }).await).await?.detail;
            held = detail
                .item
                .fence
                .map(|fence| held.filter(|(seen, _)| *seen == fence).unwrap_or((fence, Instant::now())));
            match (detail.item.state, detail.history.last().and_then(|attempt| attempt.receipt)) {
                (ItemState::Done, Some(receipt)) => return self.read(receipt, job).await,
                (ItemState::Ready | ItemState::Claimed, _)
                    if held.is_none_or(|(_, since)| since.elapsed() < patience) => {}
                _ => return Ok(None),
            }
            let ends = |event: &harness_proto::board::event::Event| {
                event.subject.item.as_ref() == Some(id) && event.kind != EventKind::Claimed
            };
            client.persist(async || await_event(client, cursor, ends).await).await?;
        }
    }

    async fn read(&self, id: Digest, job: &Job) -> Result<Option<Vec<Outcome>>> {
        let client = &self.crew.session.client;
        let shown = client.persist(async || client.read(&ShowReceipt { id: id.hex() }).await).await?;
        let receipt: Receipt = serde_json::from_str(shown.receipt.get()).map_err(Error::internal)?;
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
    async fn settle(&self, item: Option<ItemId>, job: &Job) -> Result<Vec<Outcome>> {
        let mut found = None;
        if let Some(id) = item {
            found = self.collect(&id, job).await?;
            if found.is_none() {
                self.crew.session.output.warn(format_args!("{id} came back with no scores, so it runs here"));
                self.cancel(id.clone()).await;
            }
            self.open.borrow_mut().remove(&id);
        }
        match found {
            Some(outcomes) => Ok(outcomes),
            None => Ok(self.crew.score(&job.body()?, None).await?.0),
        }
    }
}

impl Runner for Board<'_> {
    async fn run(
        &self,
        trials: &[Trial],
        limit: Span,
        mut done: impl FnMut(Digest, Outcome) -> Result<()>,
    ) -> Result<()> {
        for jobs in Job::split(self.crew.project, trials, limit).chunks(WINDOW) {
            let posting = stream::iter(jobs).map(|(_, job)| self.post(job)).buffered(POSTS_AT_ONCE);
            for ((variant, job), item) in jobs.iter().zip(posting.try_collect::<Vec<_>>().await?) {
                self.settle(item, job).await?.into_iter().try_for_each(|outcome| done(*variant, outcome))?;
            }
        }
        Ok(())
    }
}
