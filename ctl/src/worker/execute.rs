//! Runs one command under a lease that is being renewed, and writes down what its receipt needs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use harness_config::ATTEMPT_VARIABLE;
use harness_proto::api::{FindPass, RecordRun};
use harness_proto::board::lease::Lease;
use harness_proto::ledger::evidence::{Build, Run, Source, command_digest};
use harness_proto::ledger::receipt::MAX_RECEIPT_BYTES;
use harness_proto::{Digest, Error, Label, Name, Result, canonical};

use super::monitor::Monitor;
use super::silence::SilenceLimit;
use crate::client::Client;
use crate::ops::build_inputs::Declared;
use crate::ops::guard;
use crate::ops::leases::Granted;
use crate::ops::renewer::LeaseRenewer;
use crate::ops::session::Session;
use crate::process::capture::{Echo, Tap, masker};
use crate::process::{Exit, Job, LeaseState, Signals};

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
    /// The model that a worker's command is to use.
    pub model: Option<Label>,
    pub monitor: Option<Arc<Monitor>>,
    /// It needs a `monitor`.
    pub silence: Option<SilenceLimit>,
}

/// A lease, which is renewed for as long as this lives.
pub struct Held {
    pub lease: Box<Lease>,
    renewer: LeaseRenewer,
}

pub struct Execution<'a> {
    pub plan: &'a Plan,
    pub held: Option<&'a Held>,
    /// This is the process's only command, so it gets the terminal, and standard input unless there is a `brief`.
    pub foreground: bool,
    pub echo: Echo,
    /// The file that tells an agent its work.
    pub brief: Option<&'a Path>,
    /// This is the lease's own command, which must end soon after it has given a verdict.
    pub is_main: bool,
}

/// What a command will start from.
pub struct Prepared {
    pub source: Option<Source>,
    build: Build,
    /// The receipt of an earlier pass that makes the command needless.
    pub pass: Option<Digest>,
}

pub struct Ran {
    pub record: RecordRun,
    /// How the lease was lost, if the command was stopped for that.
    pub lost: Option<Error>,
    /// We passed a signal to stop on to the command.
    pub told_to_stop: bool,
    /// It failed once nobody was reading our output.
    pub lost_its_reader: bool,
}

impl Plan {
    /// With no `command`, that of the profile, which runs at the repository's root.
    pub fn new(session: &Session, command: Vec<String>, profile: Option<Name>) -> Result<Self> {
        let (command, directory) = match &profile {
            Some(name) if command.is_empty() => {
                let repo = session.require_repo("a check")?;
                (repo.project.profile(name)?.command.0.clone(), Some(repo.root().into()))
            }
            _ => (command, None),
        };
        // Refuse a command that its receipt couldn't hold before it runs. Half is left for the other fields.
        Error::at_most(MAX_RECEIPT_BYTES / 2, canonical::to_string(&command)?.len(), "bytes in the command")?;
        Ok(Self {
            command,
            profile,
            directory,
            env: Vec::new(),
            declared: Declared::default(),
            cached: false,
            model: None,
            monitor: None,
            silence: None,
        })
    }
}

impl Ran {
    /// Up to `bytes` of each stream. A failure is usually explained at the end.
    pub fn end_of_output(&self, bytes: usize) -> String {
        let end = |text: &str| text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..].trim().to_owned();
        format!("{}\n{}", end(&self.record.logs.stdout), end(&self.record.logs.stderr)).trim().into()
    }
}

impl Held {
    pub fn keep(client: &Client, granted: Granted) -> Self {
        Self { renewer: LeaseRenewer::start(client, &granted), lease: granted.lease }
    }

    /// Fails unless the lease is certain to be current.
    pub fn check(&self) -> Result<()> {
        match self.renewer.state().1 {
            LeaseState::Lost(error) => Err(error),
            LeaseState::Held | LeaseState::Concluded(_) => Ok(()),
        }
    }
}

impl Execution<'_> {
    pub async fn prepare(&self, session: &Session) -> Result<Prepared> {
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
        Ok(Prepared { source, build, pass })
    }

    /// An error means that the command never started.
    pub async fn run(&self, session: &Session, prepared: Prepared, signals: &Signals) -> Result<Ran> {
        let plan = self.plan;
        let started_at = SystemTime::now().into();
        let state = |held: &Held| match held.renewer.state() {
            (deadline, LeaseState::Concluded(_)) if !self.is_main => (deadline, LeaseState::Held),
            state => state,
        };
        let client = &session.client;
        // `logs` shows the output of an item's own command.
        let shown = self.lease().filter(|lease| self.is_main && lease.item.is_some()).map(|lease| lease.fence);
        let monitor = plan.monitor.clone().or_else(|| shown.map(|_| Arc::new(Monitor::new(None))));
        let watching = async {
            let Some((monitor, fence)) = monitor.as_ref().zip(shown) else { return std::future::pending().await };
            let Some(silence) = &plan.silence else { return monitor.keep_sending(client, fence).await };
            tokio::join!(monitor.keep_sending(client, fence), silence.enforce(monitor, client, fence)).0
        };
        let job = self.job(client, monitor.clone().map(|monitor| monitor as _));
        let (exit, capture) = tokio::select! {
            ended = job.supervise(self.held.map(|held| move || state(held)), signals) => ended?,
            never = watching => match never {},
        };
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

        if let Some((monitor, fence)) = monitor.as_ref().zip(shown).filter(|_| lost.is_none()) {
            monitor.send_rest(client, fence).await;
        }
        let was_stopped = monitor.is_some_and(|monitor| monitor.seen().stop.is_some());
        let (output, logs) = output?;
        let run = Run {
            run_id: uuid::Uuid::now_v7(),
            command: masker().mask_words(&plan.command),
            command_digest: command_digest(&plan.command)?,
            profile: plan.profile.clone(),
            directory: session.repo.as_ref().and_then(|repo| repo.relative(plan.directory.as_deref())),
            exit_code,
            lease_lost: lost.is_some(),
            interrupted: interrupted || lost_its_reader || was_stopped,
            started_at,
            finished_at,
            source: prepared.source,
            source_after,
            output,
            build: prepared.build,
        };
        // A run with no item of its own counts for the item of the `run` that it is under.
        let item = self.lease().and_then(|lease| lease.item.clone()).or_else(guard::inherited_item);
        let record = RecordRun { item, fence: self.lease().map(|lease| lease.fence), run, logs };
        Ok(Ran { record, lost, told_to_stop: interrupted, lost_its_reader })
    }

    fn lease(&self) -> Option<&Lease> {
        self.held.map(|held| &*held.lease)
    }

    /// The command, with the variables that let it act as this agent under this lease.
    fn job<'a>(&'a self, client: &'a Client, tap: Option<Arc<dyn Tap>>) -> Job<'a> {
        let mut env = vec![("HARNESS_AGENT", client.agent.as_str().into())];
        env.extend(client.home.chosen().map(|home| ("HARNESS_HOME", home.into())));
        env.extend(client.remote.iter().map(|address| ("HARNESS_API", address.as_str().into())));
        env.extend(client.space.iter().map(|space| ("HARNESS_SPACE", space.as_str().into())));
        env.extend(self.brief.map(|file| ("HARNESS_PROMPT_FILE", file.into())));
        env.extend(self.plan.env.iter().cloned());
        env.extend(self.lease().map(|lease| ("HARNESS_FENCE", lease.fence.to_string().into())));
        let item = self.lease().and_then(|lease| lease.item.as_ref());
        env.extend(item.map(|item| ("HARNESS_ITEM", item.as_str().into())));
        if item.is_some() || self.plan.profile.is_some() || !self.is_main {
            let mark = format!("{} {}", uuid::Uuid::new_v4().simple(), client.home.real_dir().display());
            env.push((ATTEMPT_VARIABLE, OsString::from(mark)));
        }
        let Plan { command, directory, .. } = self.plan;
        Job {
            command,
            directory: directory.clone(),
            env,
            input: self.brief,
            home: &client.home,
            foreground: self.foreground,
            echo: self.echo,
            tap,
        }
    }
}

/// Runs on another thread, so that renewals go on while git works.
async fn capture_source(session: &Session) -> Result<Option<Source>> {
    let Some(repo) = session.repo.clone() else { return Ok(None) };
    tokio::task::spawn_blocking(move || repo.source()).await.map_err(Error::internal)?.map(Some)
}
