//! Taking evaluations from the board, each under a lease and with a receipt.

use std::path::Path;
use std::time::Duration;

use futures_util::future::select_all;
use harness_evolve::api::{RecordScores, SandboxKind, Scores};
use harness_evolve::{Job, Outcome, Project, Sandbox};
use harness_proto::api::ShowItem;
use harness_proto::board::event::Event;
use harness_proto::board::lease::{Acquire, Acquired, Finish, Hold, Lease, LeaseRef, Target, Verdict};
use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Code, Digest, Error, EventKind, ItemId, Label, RepoId, Result, Span};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::search::{Setup, with_prices};
use crate::client::{Client, is_transient, new_request_id};
use crate::ops::events;
use crate::ops::leases::Granted;
use crate::ops::renewer::LeaseRenewer;
use crate::ops::session::{Notice, Session};
use crate::process::{LeaseState, Signals, Uptime};

const DEFAULT_TTL: Span = Span::seconds(15);
const LEASE_CHECK: Duration = Duration::from_millis(100);
const OUTAGE_PAUSE: Duration = Duration::from_millis(500);
/// The board is read this often, even if no event comes.
const IDLE_POLL: Duration = Duration::from_secs(10);

/// Scores the jobs of runs that have the same inputs as this node.
pub struct Evaluator<'a> {
    pub session: &'a Session,
    pub project: &'a Project,
    sandbox: &'a Sandbox<'a>,
    pub label: Label,
    /// Stands in for the items' repository, so that agents who take the next item of theirs don't get these.
    pub repo: RepoId,
}

#[derive(Serialize)]
pub struct Scored {
    pub item: ItemId,
    pub tasks: usize,
    pub receipt: Digest,
}

/// Scores the evaluations of distributed runs on these files until a signal comes.
pub async fn serve(
    session: &Session,
    root: &Path,
    setup: &Setup,
    kind: SandboxKind,
    slots: usize,
    ttl: Span,
    report: &dyn Fn(&Scored),
) -> Result<()> {
    if kind == SandboxKind::Mock {
        return Err(Error::invalid("a simulation needs no worker", "Use --sandbox real or agent."));
    }
    // Fail now if there is no daemon. Later, the slots wait for it to return.
    events::latest_cursor(&session.client).await?;
    let project = setup.project(root)?;
    if let Some(finding) = project.self_judging().first() {
        return Err(Code::InvalidConfig.error(finding.to_string(), "Take it out of [surfaces]."));
    }
    let grants = with_prices(session, setup.grants(session)?).await;
    let sandbox = Sandbox::open(&project, setup.kind(kind), &grants, slots, &std::env::temp_dir()).await?;
    let evaluator = Evaluator::new(session, &project, &sandbox)?;
    let signals = Signals::catch(false)?;
    session.notify(Notice::Progress(&format_args!("waiting for evaluations posted as {}", evaluator.label)));
    tokio::select! {
        error = evaluator.work(slots, Some(ttl), report) => Err(error),
        () = signals.stop_requested() => Ok(()),
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(session: &'a Session, project: &'a Project, sandbox: &'a Sandbox<'a>) -> Result<Self> {
        let name = format!("evolve:{:.16}", sandbox.inputs().hex());
        Ok(Self { session, project, sandbox, label: name.parse()?, repo: name.parse()? })
    }

    /// Ends only with an error that waiting would not cure.
    pub async fn work(&self, slots: usize, ttl: Option<Span>, report: &dyn Fn(&Scored)) -> Error {
        let slot = async || {
            loop {
                match self.score_next(ttl.unwrap_or(DEFAULT_TTL)).await {
                    Ok(scored) => scored.iter().for_each(report),
                    Err(error)
                        if is_transient(&error)
                            || matches!(error.code, Code::StaleFence | Code::VerificationFailed) =>
                    {
                        self.session.warn(error);
                        sleep(OUTAGE_PAUSE).await;
                    }
                    Err(error) => return error,
                }
            }
        };
        select_all((0..slots).map(|_| Box::pin(slot()))).await.0
    }

    async fn score_next(&self, ttl: Span) -> Result<Option<Scored>> {
        let client = &self.session.client;
        let cursor = events::latest_cursor(client).await?;
        let ask = Acquire {
            target: Some(Target::Next { label: Some(self.label.clone()), any_repo: false, skip: Default::default() }),
            hold: Hold { repo: Some(self.repo.clone()), ..Hold::default() },
            ttl_ms: Some(ttl),
            ..Acquire::default()
        };
        let asked = Uptime::now();
        let granted = match client.write(&ask, &new_request_id()).await {
            Ok(Acquired::Granted(lease)) => Granted { lease, asked },
            Err(error) if error.code != Code::NothingReady => return Err(error),
            _ => {
                use EventKind::{Claimed, Done, Locked};
                return await_event(client, cursor, &|event| !matches!(event.kind, Claimed | Done | Locked))
                    .await
                    .map(|()| None);
            }
        };

        let lease = &granted.lease;
        let renewer = LeaseRenewer::start(client, &granted);
        let item = lease.item.clone().ok_or_else(|| Error::internal("a claim came with no item"))?;
        let scoring = async {
            let body = client.read_retrying(&ShowItem { id: item.clone() }).await?.detail.body;
            self.score(body.as_ref().map_or("", |body| body.as_str()), Some(lease)).await
        };
        let scored = tokio::select! {
            scored = scoring => scored,
            lost = lost(&renewer) => return Err(lost),
        };
        let verdict = |verdict| Finish::new(LeaseRef::Fence(lease.fence), verdict);
        match scored {
            Ok((outcomes, signed)) => {
                let receipt = signed.id();
                client.write_retrying(&Finish { receipt: Some(signed), ..verdict(Verdict::Done) }).await?;
                Ok(Some(Scored { item, tasks: outcomes.len(), receipt }))
            }
            Err(error) => {
                let note = error.clone().masked().message.parse().ok();
                client.write_retrying(&Finish { note, ..verdict(Verdict::Fail) }).await?;
                Err(error.context(item))
            }
        }
    }

    /// Runs the job in `body` with this node's own evaluator, and has the node sign the outcomes.
    pub async fn score(&self, body: &str, lease: Option<&Lease>) -> Result<(Vec<Outcome>, SignedReceipt)> {
        let job = Job::parse(body)?;
        let mut outcomes = Vec::new();
        for trial in job.trials(self.project)? {
            outcomes.push(self.sandbox.evaluate(&trial, job.timeout_ms).await?);
        }
        let item = lease.and_then(|lease| lease.item.clone());
        let fence = lease.map(|lease| lease.fence);
        let scores = Scores { job: Digest::of(body), outcomes: outcomes.clone() };
        Ok((outcomes, self.session.client.write_retrying(&RecordScores { item, fence, scores }).await?))
    }
}

async fn lost(renewer: &LeaseRenewer) -> Error {
    loop {
        match renewer.state().1 {
            LeaseState::Held | LeaseState::Concluded(_) => sleep(LEASE_CHECK).await,
            LeaseState::Lost(error) => return error,
        }
    }
}

/// Waits for a `wanted` event after `cursor`, for no longer than [`IDLE_POLL`].
pub async fn await_event(client: &Client, cursor: u64, wanted: &dyn Fn(&Event) -> bool) -> Result<()> {
    timeout(IDLE_POLL, events::wait_for(client, cursor, wanted)).await.unwrap_or(Ok(()))
}
