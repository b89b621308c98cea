//! Runs one command under its lease, records its receipt, and ends the lease with the verdict.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use harness_proto::api::{FindPass, RecordRun};
use harness_proto::board::lease::{Finish, Lease, LeaseRef, Verdict};
use harness_proto::board::work::ItemState;
use harness_proto::ledger::evidence::{Build, Run, Source, command_digest};
use harness_proto::ledger::receipt::{MAX_RECEIPT_BYTES, SignedReceipt};
use harness_proto::{Code, Digest, Error, Fence, ItemId, Label, Name, Result, canonical};
use serde::Serialize;

use crate::client::{Client, is_transient, retry_until};
use crate::ops::build_inputs::Declared;
use crate::ops::leases::Granted;
use crate::ops::renewer::LeaseRenewer;
use crate::ops::session::Session;
use crate::ops::{guard, leases};
use crate::process::capture::{Echo, masker};
use crate::process::{Exit, Job, Signals};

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
            let state = self.complete(session, None, source).await?;
            return Ok(RunResult { receipt, exit_code: 0, fence, item, state, cached: true, routed: None });
        }

        let started_at = SystemTime::now().into();
        let supervised = async {
            let job = Job { command: self.command(&session.client)?, foreground: self.foreground, echo: self.echo };
            job.supervise(renewer.as_ref().map(|renewer| || renewer.state()), signals).await
        };
        let (exit, capture) = self.release_on_error(session, supervised.await).await?;
        let finished_at = SystemTime::now().into();
        let (output, source_after) = tokio::join!(capture.finish(), capture_source(session));
        let source_after = source_after.unwrap_or_else(|error| {
            session.warn(format_args!("the receipt has no source state from after the run: {error}"));
            None
        });

        let Exit { code: exit_code, lost, ended_by_holder, interrupted } = exit;
        let (output, logs) = output?;
        let run = Run {
            run_id: uuid::Uuid::now_v7(),
            command: masker().mask_words(&plan.command),
            command_digest: command_digest(&plan.command)?,
            profile: plan.profile.clone(),
            directory: session.repo.as_ref().and_then(|repo| repo.relative(plan.directory.as_deref())),
            exit_code,
            lease_lost: lost.is_some(),
            interrupted,
            started_at,
            finished_at,
            source,
            source_after: source_after.clone(),
            output,
            build,
        };
        // A check with no lease of its own counts for the item of the `run` that it is under.
        let receipt_item = if lease.is_some() { item.clone() } else { guard::inherited_item() };
        let signed = session.client.write_retrying(&RecordRun { item: receipt_item, fence, run, logs }).await;
        if let Some(lost) = lost {
            let receipt = signed.as_ref().ok().map(SignedReceipt::id);
            let what =
                if receipt.is_some() { "stopped the command" } else { "stopped the command, which left no receipt" };
            return Err(lost.context(what).with(|details| details.receipt = receipt));
        }

        let signed = signed
            .map_err(|error| error.context(format_args!("the command exited with {exit_code}, but left no receipt")))?;
        let receipt = signed.id();
        let finished = match exit_code {
            // A command that exits 0 when it is told to stop has not finished, and a stopped worker fails nothing.
            code if interrupted && (code == 0 || !self.foreground) => {
                self.finish(session, Verdict::Release, "the command was told to stop", Some(signed)).await
            }
            0 => self.complete(session, Some(signed), source_after).await,
            _ => self.finish(session, Verdict::Fail, &format!("exit status {exit_code}"), Some(signed)).await,
        };
        let state = match finished {
            Err(error) if ended_by_holder || LeaseRenewer::ended_by_holder(&error) => None,
            finished => finished.map_err(|error| error.with(|details| details.receipt = Some(receipt)))?,
        };
        Ok(RunResult { receipt, exit_code, fence, item, state, cached: false, routed: None })
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.granted.as_ref().map(|granted| &*granted.lease)
    }

    /// The command, with the variables that let it act as this agent under this lease.
    fn command(&self, client: &Client) -> Result<Command> {
        let (program, args) = self
            .plan
            .command
            .split_first()
            .ok_or_else(|| Error::invalid("there is no command", "Give one after --."))?;
        let mut command = Command::new(program);
        command
            .args(args)
            .env("HARNESS_AGENT", client.agent.as_str())
            .envs(client.home.chosen().map(|home| ("HARNESS_HOME", home)))
            .envs(client.remote.iter().map(|address| ("HARNESS_API", address.as_str())))
            .envs(client.space.iter().map(|space| ("HARNESS_SPACE", space.as_str())))
            .envs(self.plan.env.iter().cloned());
        if let Some(lease) = self.lease() {
            command.env("HARNESS_FENCE", lease.fence.to_string()).env_remove("HARNESS_ITEM");
            command.envs(lease.item.iter().map(|item| ("HARNESS_ITEM", item.as_str())));
        }
        if let Some(directory) = &self.plan.directory {
            command.current_dir(directory).env("PWD", directory);
        }
        Ok(command)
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
            let _ = self.finish(session, Verdict::Release, &format!("could not start: {error}"), None).await;
        }
        result
    }

    /// Completes the item. If a check is missing or another agent holds a changed file, fails the attempt.
    async fn complete(
        &self,
        session: &Session,
        receipt: Option<SignedReceipt>,
        source: Option<Source>,
    ) -> Result<Option<ItemState>> {
        let Some(fence) = self.owned_fence() else { return Ok(None) };
        let finished = async {
            let request = || leases::finish_request(session, LeaseRef::Fence(fence), Verdict::Done);
            let call = retry_until(Some(session.client.deadline()), is_transient, request).await?;
            let files = source.map(|source| source.files());
            session.client.write_retrying(&Finish { files, receipt: receipt.clone(), ..call }).await
        };
        match finished.await {
            Err(refusal) if matches!(refusal.code, Code::EvidenceMissing | Code::Held) => {
                self.finish(session, Verdict::Fail, &refusal.message, receipt).await?;
                Err(refusal.context("the command exited with 0, but the attempt has failed"))
            }
            finished => Ok(finished?.state),
        }
    }

    async fn finish(
        &self,
        session: &Session,
        verdict: Verdict,
        note: &str,
        receipt: Option<SignedReceipt>,
    ) -> Result<Option<ItemState>> {
        let Some(fence) = self.owned_fence() else { return Ok(None) };
        let call = leases::finish_request(session, LeaseRef::Fence(fence), verdict).await?;
        Ok(session.client.write_retrying(&Finish { note: note.parse().ok(), receipt, ..call }).await?.state)
    }

    fn owned_fence(&self) -> Option<Fence> {
        self.lease().filter(|_| self.owns_lease).map(|lease| lease.fence)
    }
}

/// Runs on another thread, so that renewals go on while git works.
async fn capture_source(session: &Session) -> Result<Option<Source>> {
    let Some(repo) = session.repo.clone() else { return Ok(None) };
    tokio::task::spawn_blocking(move || repo.source()).await.map_err(Error::internal)?.map(Some)
}
