//! One command and its verdict: in place, or as an attempt with a worktree of its own.

use harness_proto::api::{Conclusion, HandIn, HandedIn, RecordRun};
use harness_proto::board::lease::{Grounds, Lease, Verdict};
use harness_proto::board::work::ItemState;
use harness_proto::ledger::evidence::Source;
use harness_proto::{Digest, Dollars, Error, EventKind, Fence, ItemId, Label, Result, Span};
use serde::Serialize;

use super::execute::{Execution, Held, Plan, Ran};
use super::job::Job;
use super::{attempt, brief};
use crate::git::Repo;
use crate::ops::hand_in::hand_in;
use crate::ops::landing::target::Target;
use crate::ops::session::Session;
use crate::ops::{guard, landing};
use crate::process::Signals;
use crate::process::capture::Echo;

/// How long `run` stays for a node that is away, when it has no finished work to hand in.
const BRIEF_WAIT: Span = Span::seconds(2);

#[derive(Clone, Copy)]
pub struct Task<'a> {
    /// It has the agent that holds the lease.
    pub session: &'a Session,
    pub plan: &'a Plan,
    pub held: Option<&'a Held>,
    /// The lease was taken for this run, and ends with it.
    pub owns_lease: bool,
    /// This is the process's only command, so it gets the terminal.
    pub foreground: bool,
    pub echo: Echo,
    pub place: Place<'a>,
    pub signals: &'a Signals,
    /// Set under a worker.
    pub job: Option<&'a Job>,
}

#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In the current folder, with our own standard input.
    Here,
    /// In the current folder, with the item's brief.
    HereBriefed,
    Worktree(&'a Target),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunResult {
    pub receipt: Digest,
    pub exit_code: u8,
    pub fence: Option<Fence>,
    pub item: Option<ItemId>,
    pub state: Option<ItemState>,
    /// Nothing ran, and `receipt` is of an earlier pass.
    pub cached: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost_usd: Option<Dollars>,
    #[serde(flatten)]
    pub routed: Option<Routed>,
}

/// The model that the router chose for a run.
#[derive(Serialize)]
pub struct Routed {
    pub model: Label,
    pub decision: String,
}

impl Task<'_> {
    pub async fn run(self) -> Result<RunResult> {
        let session = self.session;
        let brief = match (self.place, self.lease()) {
            (Place::Worktree(target), _) => return attempt::run(self, target).await,
            (Place::HereBriefed, Some(lease)) => {
                Some(self.release_on_error(brief::in_place(session, lease).await).await?)
            }
            _ => None,
        };
        let project = session.repo.as_ref().map(|repo| repo.project.clone()).unwrap_or_default();
        let root = session.repo.as_ref().map_or(".".as_ref(), Repo::root);
        let plan = self.job.map_or(Ok(self.plan.clone()), |job| job.complete(self.plan.clone(), &project, root));
        let plan = &self.release_on_error(plan).await?;
        let execution = Execution { plan, brief: brief.as_deref(), ..self.execution() };
        let prepared = self.release_on_error(execution.prepare(session).await).await?;
        if let Some(receipt) = prepared.pass {
            let handed_in = self.complete(None, self.conclusion(Verdict::Done, None), prepared.source).await?;
            return Ok(RunResult { cached: true, ..self.result(receipt, 0, handed_in.state) });
        }
        let ran = self.release_on_error(execution.run(session, prepared, self.signals).await).await?;
        let exit_code = ran.record.run.exit_code;
        let conclusion = self.conclusion_of(&ran);
        if let Some(lost) = ran.lost {
            // A lease that somebody took needs no word from us, but for its cost.
            let has_news = |conclusion: &Conclusion| conclusion.summary.is_some();
            let conclusion =
                conclusion.filter(|end| has_news(end) || matches!(lost.details.ended, None | Some(EventKind::Expired)));
            return Err(self.give_up(HandIn { run: Some(ran.record), conclusion }, lost).await);
        }
        let handed_in = match conclusion {
            done @ Some(Conclusion { verdict: Verdict::Done, .. }) => {
                let source = ran.record.run.source_after.clone();
                self.complete(Some(ran.record), done, source).await
            }
            conclusion => self.hand_in(HandIn { run: Some(ran.record), conclusion }).await,
        };
        self.report(handed_in, exit_code)
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.held.map(|held| &*held.lease)
    }

    pub(super) fn execution(&self) -> Execution<'_> {
        Execution {
            plan: self.plan,
            held: self.held,
            foreground: self.foreground,
            echo: self.echo,
            brief: None,
            is_main: true,
        }
    }

    /// For a step before the command starts. If it failed, releases the lease, so that the item loses no attempt.
    pub async fn release_on_error<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result
            && let Some(conclusion) = self.conclusion(Verdict::Release, Some(&format!("could not start: {error}")))
        {
            let _ = self.hand_in_briefly(HandIn { run: None, conclusion: Some(conclusion) }).await;
        }
        result
    }

    /// The verdict that goes by how the command ended. `None` unless the lease ends with this run.
    pub(super) fn conclusion_of(&self, ran: &Ran) -> Option<Conclusion> {
        let ending = self.job.map(|job| job.end(self.session, ran));
        let summary = self.job.and_then(|job| job.summary(self.session, ran));
        let conclusion = match ran.record.run.exit_code {
            // Unless somebody took the lease, its renewals did not get through, which is no fault of the item's.
            _ if ran.lost.is_some() => self.conclusion(Verdict::Release, Some("stopped in an outage")),
            // A command that exits 0 when it is told to stop has not finished, and a stopped worker fails nothing.
            code if ran.told_to_stop && (code == 0 || !self.foreground) => {
                self.conclusion(Verdict::Release, Some("the command was told to stop"))
            }
            _ if ran.lost_its_reader => self.conclusion(Verdict::Release, Some("nobody was reading the output")),
            _ if let Some(ending) = &ending => self.conclusion(ending.verdict, ending.note.as_deref()),
            0 => self.conclusion(Verdict::Done, None),
            code => self.conclusion(Verdict::Fail, Some(&format!("exit status {code}"))),
        };
        conclusion.map(|conclusion| Conclusion { summary, ..conclusion })
    }

    pub(super) fn conclusion(&self, verdict: Verdict, note: Option<&str>) -> Option<Conclusion> {
        let lease = self.lease().filter(|_| self.owns_lease)?;
        Some(Conclusion {
            fence: lease.fence,
            item: lease.item.clone(),
            verdict,
            grounds: Grounds::Exit,
            note: note.and_then(|note| landing::note(note).ok()),
            branch: self.session.repo.as_ref().and_then(Repo::branch),
            files: None,
            changes: None,
            commit: None,
            work: None,
            summary: None,
        })
    }

    /// Files what there is of a command that was stopped for want of its lease, and returns the error to report.
    pub(super) async fn give_up(&self, call: HandIn, lost: Error) -> Error {
        let handed_in = self.hand_in_briefly(call).await;
        let receipt = handed_in.map_or_else(|error| error.details.receipt, |handed_in| handed_in.receipt);
        let what =
            if receipt.is_some() { "stopped the command" } else { "stopped the command, which has no receipt yet" };
        lost.context(what).with(|details| details.receipt = receipt)
    }

    /// Stays for a node that is away for as long as the lease lasts with no renewal.
    pub(super) async fn hand_in(&self, call: HandIn) -> Result<HandedIn> {
        if call.run.is_none() && call.conclusion.is_none() {
            return Ok(HandedIn::default());
        }
        let client = &self.session.client;
        let ttl = self.lease().filter(|_| self.owns_lease).map(|lease| lease.ttl_ms);
        let handed_in = hand_in(client, call, client.timeout.max(ttl.unwrap_or_default()), self.signals).await?;
        self.job.iter().for_each(|job| job.outcome.set(handed_in.outcome));
        Ok(handed_in)
    }

    pub(super) fn report(&self, handed_in: Result<HandedIn>, exit_code: u8) -> Result<RunResult> {
        let HandedIn { receipt, state, .. } = handed_in.map_err(|error| match error.details.receipt {
            Some(_) => error,
            None => error.context(format_args!("the command exited with {exit_code}, and has no receipt yet")),
        })?;
        let receipt = receipt.ok_or_else(|| Error::internal("the node made no receipt of the run"))?;
        Ok(self.result(receipt, exit_code, state))
    }

    fn result(&self, receipt: Digest, exit_code: u8, state: Option<ItemState>) -> RunResult {
        let fence = self.lease().map(|lease| lease.fence);
        let item = self.lease().and_then(|lease| lease.item.clone());
        RunResult {
            receipt,
            exit_code,
            fence,
            item,
            state,
            cached: false,
            cost_usd: self.job.and_then(Job::cost),
            routed: None,
        }
    }

    /// Hands the work in as done. The node fails the attempt if a check is missing or another agent holds a changed file.
    async fn complete(
        &self,
        run: Option<RecordRun>,
        done: Option<Conclusion>,
        source: Option<Source>,
    ) -> Result<HandedIn> {
        // A lock has no work to check.
        let claim = self.lease().filter(|lease| lease.item.is_some());
        let Some(((done, repo), lease)) = done.clone().zip(self.session.repo.as_ref()).zip(claim) else {
            return self.hand_in(HandIn { run, conclusion: done }).await;
        };
        match guard::changes(repo, lease.base.clone()).await {
            Ok(changes) => {
                let commit = repo.head().filter(|head| Some(head) != lease.base.as_ref());
                let done = Conclusion { files: source.map(|source| source.files()), changes, commit, ..done };
                self.hand_in(HandIn { run, conclusion: Some(done) }).await
            }
            Err(error) => {
                let failed = self.conclusion(Verdict::Fail, Some(&error.message));
                let conclusion = failed.map(|failed| Conclusion { summary: done.summary, ..failed });
                let receipt = self.hand_in(HandIn { run, conclusion }).await?.receipt;
                Err(error.with(|details| details.receipt = receipt))
            }
        }
    }

    async fn hand_in_briefly(&self, call: HandIn) -> Result<HandedIn> {
        let wait = self.session.client.timeout.min(BRIEF_WAIT);
        hand_in(&self.session.client.within(wait), call, wait, &Signals::none()).await
    }
}
