//! Taking evaluations from the board, each under a lease and with a receipt.

use std::path::Path;
use std::time::Duration;

use futures_util::future::select_all;
use harness_evolve::api::{RecordScores, SandboxKind, Scores};
use harness_evolve::{Job, Outcome, Project, Sandbox, TaskSource};
use harness_proto::api::{ListEvents, ShowItem};
use harness_proto::board::event::Event;
use harness_proto::board::lease::{Acquire, Acquired, Finish, Hold, Lease, LeaseRef, Target, Verdict};
use harness_proto::ledger::receipt::SignedReceipt;
use harness_proto::{Code, Digest, Error, EventKind, ItemId, Label, RepoId, Result, Span};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use super::flags::Worker;
use crate::cli::receipts::short;
use crate::client::{Client, is_transient, new_request_id};
use crate::ops::acquire::Granted;
use crate::ops::renewer::{Standing, Tenure};
use crate::ops::session::Session;
use crate::output::{Report, dim, good, strong};
use crate::process::{Moment, Signals};

const DEFAULT_TTL: Span = Span::seconds(15);
const LEASE_CHECK: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_millis(500);
/// The board is looked at this often, even if no event says to.
const IDLE_LOOK: Duration = Duration::from_secs(10);

/// Whoever evaluates for runs with one set of inputs.
pub struct Crew<'a> {
    pub session: &'a Session,
    pub project: &'a Project,
    sandbox: &'a Sandbox<'a>,
    pub label: Label,
    /// Stands in for the items' repository, so that agents who take the next item of theirs don't get these.
    pub repo: RepoId,
}

#[derive(Serialize)]
pub struct Scored {
    item: ItemId,
    tasks: usize,
    receipt: Digest,
}

pub async fn serve(session: &Session, root: &Path, Worker { terms, ttl }: &Worker) -> Result<()> {
    let (kind, slots) = (terms.kind()?, terms.concurrency.into());
    if kind == SandboxKind::Mock {
        return Err(Error::invalid("a simulation needs no worker", "Use --sandbox real or agent."));
    }
    // With no daemon at the start, say so. Later, wait for it to return.
    session.client.read(&ListEvents { cursor: None }).await?;
    let project = Project::load(root, &TaskSource { file: terms.tasks.clone(), train_first: None })?;
    if let Some(finding) = project.self_judging().first() {
        return Err(Code::InvalidConfig.error(finding.to_string(), "Take it out of [surfaces]."));
    }
    let sandbox = Sandbox::open(&project, kind, &terms.grants(session)?, slots, &std::env::temp_dir()).await?;
    let (crew, signals) = (Crew::new(session, &project, &sandbox)?, Signals::catch(false)?);
    session.output.aside(&Report::line([dim(format_args!("waiting for evaluations posted as {}", crew.label))]));
    let report = |scored: &Scored| {
        let _ = session.output.show(scored, |Scored { item, tasks, receipt }| {
            Report::line([
                good("scored"),
                strong(item),
                dim(format_args!("on {tasks} tasks - receipt {}", short(*receipt))),
            ])
        });
    };
    tokio::select! {
        error = crew.work(slots, Some(*ttl), &report) => Err(error),
        () = signals.stop_requested() => Ok(()),
    }
}

impl<'a> Crew<'a> {
    pub fn new(session: &'a Session, project: &'a Project, sandbox: &'a Sandbox<'a>) -> Result<Self> {
        let name = format!("evolve:{:.16}", sandbox.inputs().hex());
        Ok(Self { session, project, sandbox, label: name.parse()?, repo: name.parse()? })
    }

    /// Ends only with an error that waiting would not cure.
    pub async fn work(&self, slots: usize, ttl: Option<Span>, report: &dyn Fn(&Scored)) -> Error {
        let slot = async || {
            loop {
                match self.turn(ttl.unwrap_or(DEFAULT_TTL)).await {
                    Ok(scored) => scored.iter().for_each(report),
                    Err(error)
                        if is_transient(&error)
                            || matches!(error.code, Code::StaleFence | Code::VerificationFailed) =>
                    {
                        self.session.output.warn(error);
                        sleep(RETRY).await;
                    }
                    Err(error) => return error,
                }
            }
        };
        select_all((0..slots).map(|_| Box::pin(slot()))).await.0
    }

    async fn turn(&self, ttl: Span) -> Result<Option<Scored>> {
        let client = &self.session.client;
        // Taken first, so that an item which is posted just after a refusal still wakes us.
        let cursor = client.read(&ListEvents { cursor: None }).await?.cursor;
        let ask = Acquire {
            target: Some(Target::Next { label: Some(self.label.clone()), any_repo: false }),
            hold: Hold { repo: Some(self.repo.clone()), ..Hold::default() },
            ttl_ms: Some(ttl),
            ..Acquire::default()
        };
        let asked = Moment::now();
        let granted = match client.write(&ask, &new_request_id()).await {
            Ok(Acquired::Granted(lease)) => Granted { lease, asked },
            Err(error) if error.code != Code::NothingReady => return Err(error),
            _ => {
                use EventKind::{Claimed, Done, Locked};
                return await_event(client, cursor, |event| !matches!(event.kind, Claimed | Done | Locked))
                    .await
                    .map(|()| None);
            }
        };

        let (lease, mut tenure) = (&granted.lease, Tenure::keep(client.clone(), &granted));
        let item = lease.item.clone().ok_or_else(|| Error::internal("a claim came with no item"))?;
        let scoring = async {
            let body = client.persist(async || client.read(&ShowItem { id: item.clone() }).await).await?.detail.body;
            self.score(body.as_ref().map_or("", |body| body.as_str()), Some(lease)).await
        };
        let scored = tokio::select! {
            scored = scoring => scored,
            lost = lost(&mut tenure) => return Err(lost),
        };
        let verdict = |verdict| Finish::new(LeaseRef::Fence(lease.fence), verdict);
        match scored {
            Ok((outcomes, signed)) => {
                let receipt = signed.id();
                client.insist(&Finish { receipt: Some(signed), ..verdict(Verdict::Done) }).await?;
                Ok(Some(Scored { item, tasks: outcomes.len(), receipt }))
            }
            Err(error) => {
                let note = error.clone().masked().message.parse().ok();
                client.insist(&Finish { note, ..verdict(Verdict::Fail) }).await?;
                Err(error.context(item))
            }
        }
    }

    /// Runs the job in `body` with this node's own evaluator, and has the node sign the outcomes.
    pub async fn score(&self, body: &str, lease: Option<&Lease>) -> Result<(Vec<Outcome>, SignedReceipt)> {
        let (job, mut outcomes) = (Job::parse(body)?, Vec::new());
        for trial in job.trials(self.project)? {
            outcomes.push(self.sandbox.evaluate(&trial, job.timeout_ms).await?);
        }
        let (item, fence) = (lease.and_then(|lease| lease.item.clone()), lease.map(|lease| lease.fence));
        let scores = Scores { job: Digest::of(body), outcomes: outcomes.clone() };
        Ok((outcomes, self.session.client.insist(&RecordScores { item, fence, scores }).await?))
    }
}

async fn lost(tenure: &mut Tenure) -> Error {
    loop {
        match tenure.look().1 {
            Standing::Held => sleep(LEASE_CHECK).await,
            Standing::Ended(error) | Standing::Lost(error) => return error,
        }
    }
}

/// Returns once an event after `cursor` is `wanted`, or it is time to look regardless.
pub async fn await_event(client: &Client, mut cursor: u64, wanted: impl Fn(&Event) -> bool) -> Result<()> {
    let watching = async {
        loop {
            match client.read(&ListEvents { cursor: Some(cursor) }).await {
                Ok(page) if !page.events.iter().any(&wanted) => cursor = page.cursor,
                Err(error) if error.code != Code::CursorExpired => return Err(error),
                _ => return Ok(()),
            }
        }
    };
    timeout(IDLE_LOOK, watching).await.unwrap_or(Ok(()))
}
