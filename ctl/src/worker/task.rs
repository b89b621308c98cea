//! One command, run under its lease and given a receipt. `run` and `worker` both come here.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::SystemTime;

use harness_proto::api::{FindPass, RecordRun};
use harness_proto::board::lease::{Finish, Lease, LeaseRef, Verdict};
use harness_proto::board::work::ItemState;
use harness_proto::ledger::evidence::{Build, Run, Source, command_digest};
use harness_proto::ledger::receipt::{MAX_RECEIPT_BYTES, SignedReceipt};
use harness_proto::{Code, Digest, Error, Fence, ItemId, Label, Name, Result, canonical};
use serde::Serialize;

use crate::cli::{receipts, work};
use crate::ops::acquire::Granted;
use crate::ops::build::Declared;
use crate::ops::guard;
use crate::ops::renewer::Tenure;
use crate::ops::session::Session;
use crate::output::{Report, bad, dim, good, list, plain, strong};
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
    /// Skip it if these files have passed it on a trusted node.
    pub cached: bool,
}

pub struct Task<'a> {
    pub plan: &'a Plan,
    pub granted: Option<Granted>,
    /// The lease was taken for this run, and ends with it.
    pub owns_lease: bool,
    /// It is the only command, so it may have standard input and the terminal.
    pub foreground: bool,
    pub echo: Echo,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Ran {
    pub receipt: Digest,
    pub exit_code: u8,
    fence: Option<Fence>,
    item: Option<ItemId>,
    state: Option<ItemState>,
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
        // Refused now, and not once it has run. The rest of a receipt needs room too.
        Error::at_most(MAX_RECEIPT_BYTES / 2, canonical::to_string(&command)?.len(), "bytes in the command")?;
        Ok(Self { command, profile, directory, env: Vec::new(), declared: Declared::default(), cached: false })
    }
}

impl Task<'_> {
    pub async fn perform(self, session: &Session, signals: &Signals) -> Result<Ran> {
        let mut tenure = self.granted.as_ref().map(|granted| Tenure::keep(session.client.clone(), granted));
        let (plan, lease) = (self.plan, self.lease());
        let (item, fence) = (lease.and_then(|lease| lease.item.clone()), lease.map(|lease| lease.fence));
        let (source, build, pass) = self.unless_unstarted(session, self.prepare(session).await).await?;
        if let Some(receipt) = pass {
            let state = self.complete(session, None, source).await?;
            return Ok(Ran { receipt, exit_code: 0, fence, item, state, cached: true, routed: None });
        }

        let (started_at, directory) = (SystemTime::now().into(), plan.directory.as_deref());
        let job = Job {
            session,
            command: &plan.command,
            directory,
            env: &plan.env,
            lease,
            foreground: self.foreground,
            echo: self.echo,
        };
        let (exit, capture) = self.unless_unstarted(session, job.supervise(tenure.as_mut(), signals).await).await?;
        let finished_at = SystemTime::now().into();
        let (output, source_after) = tokio::join!(capture.finish(), capture_source(session));
        let source_after = source_after.unwrap_or_else(|error| {
            session.output.warn(format_args!("the receipt has no source state from after the run: {error}"));
            None
        });

        let (Exit { code: exit_code, lost, ended_by_holder, interrupted }, (output, logs), masker) =
            (exit, output?, masker());
        let run = Run {
            run_id: uuid::Uuid::now_v7(),
            command: masker.mask_words(&plan.command),
            command_digest: command_digest(&plan.command)?,
            profile: plan.profile.clone(),
            directory: session.repo.as_ref().and_then(|repo| repo.relative(directory)),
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
        // A check that a command runs is for that command's item.
        let is_for = if lease.is_some() { item.clone() } else { guard::inherited_item() };
        let signed = session.client.insist(&RecordRun { item: is_for, fence, run, logs }).await;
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
            Err(error) if ended_by_holder || Tenure::ended_by_holder(&error) => None,
            finished => finished.map_err(|error| error.with(|details| details.receipt = Some(receipt)))?,
        };
        Ok(Ran { receipt, exit_code, fence, item, state, cached: false, routed: None })
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.granted.as_ref().map(|granted| &*granted.lease)
    }

    /// What the run starts from, and the earlier pass that spares it, if there is one.
    async fn prepare(&self, session: &Session) -> Result<(Option<Source>, Build, Option<Digest>)> {
        let (plan, repo) = (self.plan, session.repo.as_ref());
        let profile = repo.zip(plan.profile.as_ref()).and_then(|(repo, name)| repo.project.profiles.get(name));
        let build = plan.declared.measure(session, profile).await?;
        let is_for_proof = plan.profile.is_some() || self.lease().is_some_and(|lease| !lease.requires.is_empty());
        let source = match capture_source(session).await {
            Err(error) if !is_for_proof => {
                session.output.warn(format_args!("the receipt will have no source state, and prove nothing: {error}"));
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

    /// When nothing ran, the lease is given back and its item loses no attempt.
    pub async fn unless_unstarted<T>(&self, session: &Session, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            let _ = self.finish(session, Verdict::Release, &format!("could not start: {error}"), None).await;
        }
        result
    }

    /// Completes the item, or if the board refuses that for what was handed in, fails the attempt.
    async fn complete(
        &self,
        session: &Session,
        receipt: Option<SignedReceipt>,
        source: Option<Source>,
    ) -> Result<Option<ItemState>> {
        let Some(finish) = self.verdict(session, Verdict::Done, receipt.clone()) else { return Ok(None) };
        let finished = async {
            session.client.persist(async || guard::hand_in(session, &finish.lease).await).await?;
            session.client.insist(&Finish { files: source.map(|source| source.files()), ..finish }).await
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
        let Some(finish) = self.verdict(session, verdict, receipt) else { return Ok(None) };
        Ok(session.client.insist(&Finish { note: note.parse().ok(), ..finish }).await?.state)
    }

    fn verdict(&self, session: &Session, verdict: Verdict, receipt: Option<SignedReceipt>) -> Option<Finish> {
        let (lease, branch) =
            (self.lease().filter(|_| self.owns_lease)?, session.repo.as_ref().and_then(|repo| repo.branch()));
        Some(Finish { branch, receipt, ..Finish::new(LeaseRef::Fence(lease.fence), verdict) })
    }
}

/// On another thread, so that renewals go on while git works.
async fn capture_source(session: &Session) -> Result<Option<Source>> {
    let Some(repo) = session.repo.clone() else { return Ok(None) };
    tokio::task::spawn_blocking(move || repo.source()).await.map_err(Error::internal)?.map(Some)
}

impl Ran {
    pub fn describe(&self) -> Report {
        let exit = match self.exit_code {
            0 if self.cached => good("skipped, as these files have passed"),
            0 => good("exit 0"),
            code => bad(format_args!("exit {code}")),
        };
        let item = self.item.as_ref().zip(self.state).into_iter();
        let item = item.flat_map(|(item, state)| [strong(item), plain("is"), work::state(state)]);
        let receipt = dim(format_args!("receipt {}", receipts::short(self.receipt)));
        let model = list(self.routed.iter().map(|routed| format!("on {}", routed.model)));
        Report::line([exit, model, list(self.state.map(|_| "-"))].into_iter().chain(item).chain([plain("-"), receipt]))
    }
}
