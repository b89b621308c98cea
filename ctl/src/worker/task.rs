//! Runs one command under its lease, records its receipt, and ends the lease with the verdict.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;

use harness_proto::api::{Changes, Conclusion, FindPass, HandIn, HandedIn, RecordRun};
use harness_proto::board::lease::{Lease, Verdict};
use harness_proto::board::work::ItemState;
use harness_proto::ledger::evidence::{Build, Run, Source, command_digest};
use harness_proto::ledger::receipt::MAX_RECEIPT_BYTES;
use harness_proto::{Digest, Error, EventKind, Fence, ItemId, Label, Name, Result, Span, canonical};
use serde::Serialize;

use crate::client::Client;
use crate::git::Repo;
use crate::ops::build_inputs::Declared;
use crate::ops::guard;
use crate::ops::hand_in::hand_in;
use crate::ops::leases::Granted;
use crate::ops::renewer::LeaseRenewer;
use crate::ops::session::Session;
use crate::process::capture::{Echo, masker};
use crate::process::{Exit, Job, Signals};

/// How long `run` stays for a node that is away, when it has no finished work to hand in.
const BRIEF_WAIT: Span = Span::seconds(2);

/// What to run, and what its receipt is to declare.
#[derive(Clone)]
pub struct Plan {
    pub command: Vec<String>,
    pub profile: Option<Name>,
    /// Where to run it, if not here.
    pub directory: Option<PathBuf>,
    /// Variables to set, beside those of its lease.
    pub env: Vec<(&'static str, OsString)>,
    pub declared: Declared,
    /// Skip the command if these files have passed it on a trusted node.
    pub cached: bool,
}

pub struct Task<'a> {
    pub plan: &'a Plan,
    pub granted: Option<Granted>,
    /// The lease was taken for this run, and ends with it.
    pub owns_lease: bool,
    /// This is the process's only command, so it gets standard input and the terminal.
    pub foreground: bool,
    pub echo: Echo,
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
    #[serde(flatten)]
    pub routed: Option<Routed>,
}

/// The model that the router chose for a run.
#[derive(Serialize)]
pub struct Routed {
    pub model: Label,
    pub decision: String,
}

impl Plan {
    /// With no `command`, that of the profile, which runs at the repository's root.
    pub fn new(session: &Session, command: Vec<String>, profile: Option<Name>) -> Result<Self> {
        let (command, directory) = match &profile {
            Some(name) if command.is_empty() => {
                let repo = session.require_repo("a profile")?;
                (repo.project.profile(name)?.command.0.clone(), Some(repo.root().into()))
            }
            _ => (command, None),
        };
        // Refuse a command that its receipt couldn't hold before it runs. Half is left for the other fields.
        Error::at_most(MAX_RECEIPT_BYTES / 2, canonical::to_string(&command)?.len(), "bytes in the command")?;
        Ok(Self { command, profile, directory, env: Vec::new(), declared: Declared::default(), cached: false })
    }
}

impl Task<'_> {
    pub async fn run(self, session: &Session, signals: &Signals) -> Result<RunResult> {
        let renewer = self.granted.as_ref().map(|granted| LeaseRenewer::start(&session.client, granted));
        let plan = self.plan;
        let lease = self.lease();
        let item = lease.and_then(|lease| lease.item.clone());
        let fence = lease.map(|lease| lease.fence);
        let (source, build, pass) = self.release_on_error(session, self.prepare(session).await).await?;
        if let Some(receipt) = pass {
            let state = self.complete(session, None, source, signals).await?.state;
            return Ok(RunResult { receipt, exit_code: 0, fence, item, state, cached: true, routed: None });
        }

        let started_at = SystemTime::now().into();
        let supervised =
            self.job(&session.client).supervise(renewer.as_ref().map(|renewer| || renewer.state()), signals);
        let (exit, capture) = self.release_on_error(session, supervised.await).await?;
        let finished_at = SystemTime::now().into();
        let Exit { code: exit_code, lost, interrupted, has_survivors } = exit;
        let lost_its_reader = exit_code != 0 && capture.was_cut_off();
        if has_survivors {
            session.warn("a process that the command started could not be killed; it may be another user's");
        }
        let (output, source_after) = tokio::join!(capture.finish(), capture_source(session));
        let source_after = source_after.unwrap_or_else(|error| {
            session.warn(format_args!("the receipt has no source state from after the run: {error}"));
            None
        });

        let (output, logs) = output?;
        let run = Run {
            run_id: uuid::Uuid::now_v7(),
            command: masker().mask_words(&plan.command),
            command_digest: command_digest(&plan.command)?,
            profile: plan.profile.clone(),
            directory: session.repo.as_ref().and_then(|repo| repo.relative(plan.directory.as_deref())),
            exit_code,
            lease_lost: lost.is_some(),
            interrupted: interrupted || lost_its_reader,
            started_at,
            finished_at,
            source,
            source_after: source_after.clone(),
            output,
            build,
        };
        // A check with no lease of its own counts for the item of the `run` that it is under.
        let receipt_item = if lease.is_some() { item.clone() } else { guard::inherited_item() };
        let run = Some(RecordRun { item: receipt_item, fence, run, logs });
        if let Some(lost) = lost {
            return Err(self.give_up(session, run, lost).await);
        }

        let end = |verdict, note: &str| self.conclusion(session, verdict, Some(note));
        let handed_in = match exit_code {
            // A command that exits 0 when it is told to stop has not finished, and a stopped worker fails nothing.
            code if interrupted && (code == 0 || !self.foreground) => {
                self.hand_in(session, run, end(Verdict::Release, "the command was told to stop"), signals).await
            }
            _ if lost_its_reader => {
                self.hand_in(session, run, end(Verdict::Release, "nobody was reading the output"), signals).await
            }
            0 => self.complete(session, run, source_after, signals).await,
            _ => self.hand_in(session, run, end(Verdict::Fail, &format!("exit status {exit_code}")), signals).await,
        };
        let HandedIn { receipt, state } = handed_in.map_err(|error| match error.details.receipt {
            Some(_) => error,
            None => error.context(format_args!("the command exited with {exit_code}, and has no receipt yet")),
        })?;
        let receipt = receipt.ok_or_else(|| Error::internal("the node made no receipt of the run"))?;
        Ok(RunResult { receipt, exit_code, fence, item, state, cached: false, routed: None })
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.granted.as_ref().map(|granted| &*granted.lease)
    }

    /// The command, with the variables that let it act as this agent under this lease.
    fn job<'a>(&'a self, client: &'a Client) -> Job<'a> {
        let mut env = vec![("HARNESS_AGENT", Some(client.agent.as_str().into()))];
        env.extend(client.home.chosen().map(|home| ("HARNESS_HOME", Some(home.into()))));
        env.extend(client.remote.iter().map(|address| ("HARNESS_API", Some(address.as_str().into()))));
        env.extend(client.space.iter().map(|space| ("HARNESS_SPACE", Some(space.as_str().into()))));
        env.extend(self.plan.env.iter().map(|(name, value)| (*name, Some(value.clone()))));
        if let Some(lease) = self.lease() {
            env.push(("HARNESS_FENCE", Some(lease.fence.to_string().into())));
            env.push(("HARNESS_ITEM", lease.item.as_ref().map(|item| item.as_str().into())));
        }
        let Plan { command, directory, .. } = self.plan;
        Job {
            command,
            directory: directory.clone(),
            env,
            home: &client.home,
            foreground: self.foreground,
            echo: self.echo,
        }
    }

    /// The state that the run starts from, and the receipt of an earlier pass that makes it needless, if there is one.
    async fn prepare(&self, session: &Session) -> Result<(Option<Source>, Build, Option<Digest>)> {
        let plan = self.plan;
        let repo = session.repo.as_ref();
        let profile = repo.zip(plan.profile.as_ref()).and_then(|(repo, name)| repo.project.profiles.get(name));
        let build = plan.declared.measure(session, profile).await?;
        let needs_source = plan.profile.is_some() || self.lease().is_some_and(|lease| !lease.requires.is_empty());
        let source = match capture_source(session).await {
            Err(error) if !needs_source => {
                session.warn(format_args!("the receipt will have no source state, and prove nothing: {error}"));
                None
            }
            source => source?,
        };
        let at_root = repo.and_then(|repo| repo.relative(plan.directory.as_deref())).is_some_and(|path| path == ".");
        let mut pass = None;
        if let Some(source) = source.as_ref().filter(|_| plan.cached && at_root) {
            let ask = FindPass { files: source.files(), command: plan.command.clone(), build: build.clone() };
            pass = session.client.read(&ask).await?.receipt;
        }
        Ok((source, build, pass))
    }

    /// For a step before the command starts. If it failed, releases the lease, so that the item loses no attempt.
    pub async fn release_on_error<T>(&self, session: &Session, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            let conclusion = self.conclusion(session, Verdict::Release, Some(&format!("could not start: {error}")));
            if conclusion.is_some() {
                let _ = hand_in_briefly(session, HandIn { run: None, conclusion }).await;
            }
        }
        result
    }

    /// Files the receipt of a command that was stopped for want of its lease, and returns the error to report.
    async fn give_up(&self, session: &Session, run: Option<RecordRun>, lost: Error) -> Error {
        // Unless somebody took the lease, its renewals did not get through, which is no fault of the item's.
        let is_outage = matches!(lost.details.ended, None | Some(EventKind::Expired));
        let conclusion = self.conclusion(session, Verdict::Release, Some("stopped in an outage")).filter(|_| is_outage);
        let handed_in = hand_in_briefly(session, HandIn { run, conclusion }).await;
        let receipt = handed_in.map_or_else(|error| error.details.receipt, |handed_in| handed_in.receipt);
        let what =
            if receipt.is_some() { "stopped the command" } else { "stopped the command, which has no receipt yet" };
        lost.context(what).with(|details| details.receipt = receipt)
    }

    /// Hands the work in as done. The node fails the attempt if a check is missing or another agent holds a changed file.
    async fn complete(
        &self,
        session: &Session,
        run: Option<RecordRun>,
        source: Option<Source>,
        signals: &Signals,
    ) -> Result<HandedIn> {
        let Some(done) = self.conclusion(session, Verdict::Done, None) else {
            return self.hand_in(session, run, None, signals).await;
        };
        match self.changes(session).await {
            Ok(changes) => {
                let done = Conclusion { files: source.map(|source| source.files()), changes, ..done };
                self.hand_in(session, run, Some(done), signals).await
            }
            Err(error) => {
                let failed = self.conclusion(session, Verdict::Fail, Some(&error.message));
                let receipt = self.hand_in(session, run, failed, signals).await?.receipt;
                Err(error.with(|details| details.receipt = receipt))
            }
        }
    }

    async fn changes(&self, session: &Session) -> Result<Option<Changes>> {
        // A lock has no work to check.
        let Some((repo, lease)) = session.repo.as_ref().zip(self.lease().filter(|lease| lease.item.is_some())) else {
            return Ok(None);
        };
        guard::changes(repo, lease.base.clone()).await
    }

    /// Stays for a node that is away for as long as the lease lasts with no renewal.
    async fn hand_in(
        &self,
        session: &Session,
        run: Option<RecordRun>,
        conclusion: Option<Conclusion>,
        signals: &Signals,
    ) -> Result<HandedIn> {
        if run.is_none() && conclusion.is_none() {
            return Ok(HandedIn { receipt: None, state: None });
        }
        let ttl = self.lease().filter(|_| self.owns_lease).map(|lease| lease.ttl_ms);
        let patience = session.client.timeout.max(ttl.unwrap_or_default());
        hand_in(&session.client, HandIn { run, conclusion }, patience, signals).await
    }

    /// `None` unless the lease ends with this run.
    fn conclusion(&self, session: &Session, verdict: Verdict, note: Option<&str>) -> Option<Conclusion> {
        let lease = self.lease().filter(|_| self.owns_lease)?;
        Some(Conclusion {
            fence: lease.fence,
            item: lease.item.clone(),
            verdict,
            note: note.and_then(|note| masker().mask(note).parse().ok()),
            branch: session.repo.as_ref().and_then(Repo::branch),
            files: None,
            changes: None,
        })
    }
}

async fn hand_in_briefly(session: &Session, call: HandIn) -> Result<HandedIn> {
    let wait = session.client.timeout.min(BRIEF_WAIT);
    hand_in(&session.client.within(wait), call, wait, &Signals::none()).await
}

/// Runs on another thread, so that renewals go on while git works.
async fn capture_source(session: &Session) -> Result<Option<Source>> {
    let Some(repo) = session.repo.clone() else { return Ok(None) };
    tokio::task::spawn_blocking(move || repo.source()).await.map_err(Error::internal)?.map(Some)
}
