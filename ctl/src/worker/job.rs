//! What a worker adds to a run: its host, its limits, its cost, and a word on whose fault a failure was.

use std::cell::{Cell, RefCell};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use harness_config::Project;
use harness_config::hosts::transcript::Transcript;
use harness_config::hosts::unattended::{Failure, Launch, Trouble};
use harness_proto::api::PriceList;
use harness_proto::board::lease::{AttemptOutcome, Lease, Supervisor, Verdict};
use harness_proto::board::work::RunSummary;
use harness_proto::{Code, CommitId, Dollars, Error, Fence, ItemId, Label, Result, Timestamp, decode_text};
use tempfile::TempDir;

use super::execute::{Plan, Ran};
use super::monitor::{Monitor, Stop};
use super::settings::{Host, TimeLimits};
use super::silence::SilenceLimit;
use crate::ops::activity::ACTIVITY_VARIABLE;
use crate::ops::input::read_bytes;
use crate::ops::landing::{label, note};
use crate::ops::now;
use crate::ops::session::Session;

/// `EX_TEMPFAIL` of sysexits.h.
const NOT_NOW: u8 = 75;
const COST_FILE: &str = "cost";
const MAX_COST_BYTES: usize = 256;
/// Of each stream.
const TAIL_BYTES: usize = 2000;

pub struct Job {
    pub item: ItemId,
    pub fence: Fence,
    pub started: Timestamp,
    pub host: Option<Host>,
    is_in_place: bool,
    limits: TimeLimits,
    prices: PriceList,
    /// Its share of the worker's budget.
    pub allowance: Option<Dollars>,
    /// The commit that was checked out at its claim.
    base: Option<CommitId>,
    scratch: TempDir,
    monitor: Arc<Monitor>,
    model: RefCell<Option<Label>>,
    /// `None` until its command has ended.
    pub ending: RefCell<Option<Ending>>,
    /// What the board made of it.
    pub outcome: Cell<Option<AttemptOutcome>>,
}

/// How a job's command ended.
#[derive(Clone)]
pub struct Ending {
    pub verdict: Verdict,
    pub note: Option<String>,
    /// What kept it from its work, if that was not the item.
    pub trouble: Option<Trouble>,
    pub has_changed_files: bool,
    /// A limit cut it short, so the next attempt goes on from its work.
    pub was_stopped: bool,
}

impl Job {
    pub fn new(
        lease: &Lease,
        host: Option<Host>,
        limits: TimeLimits,
        prices: PriceList,
        allowance: Option<Dollars>,
    ) -> Result<Self> {
        Ok(Self {
            item: lease.item.clone().ok_or_else(|| Error::internal("a worker's lease has no item"))?,
            fence: lease.fence,
            started: now(),
            host,
            is_in_place: lease.supervisor == Some(Supervisor::Worker),
            limits,
            prices,
            allowance,
            base: lease.base.clone(),
            scratch: tempfile::tempdir().map_err(no_scratch)?,
            monitor: Arc::new(Monitor::new(None)),
            model: RefCell::default(),
            ending: RefCell::default(),
            outcome: Cell::default(),
        })
    }

    /// `plan` with the host's command line, our variables and the limits. `root` is the folder that it works in.
    pub fn complete(&self, mut plan: Plan, project: &Project, root: &Path) -> Result<Plan> {
        let activity = self.scratch.path().join("activity");
        let cost = self.scratch.path().join(COST_FILE);
        [&activity, &cost].iter().try_for_each(|file| std::fs::write(file, "")).map_err(no_scratch)?;
        plan.env.extend([(ACTIVITY_VARIABLE, activity.clone().into()), ("HARNESS_COST_FILE", cost.into())]);
        plan.env.extend(plan.model.iter().map(|model| ("HARNESS_MODEL", model.as_str().into())));
        self.model.replace(plan.model.clone());
        if let Some(host) = &self.host {
            self.launch(host, &mut plan)?;
            // From a subfolder, a host may write only there.
            plan.directory = plan.directory.and(Some(root.into()));
        }
        self.monitor.seen().time_limit = project.work.time_limit(self.limits.time_limit);
        let places = vec![root.canonicalize().unwrap_or_else(|_| root.into()), activity];
        plan.silence =
            project.work.silence_limit(self.limits.silence_limit).map(|limit| SilenceLimit { limit, places });
        Ok(Plan { monitor: Some(self.monitor.clone()), ..plan })
    }

    /// The user's own flags, which are all of the plan's command so far, go last.
    fn launch(&self, host: &Host, plan: &mut Plan) -> Result<()> {
        let model = plan.model.as_ref().map(Label::as_str);
        let launch =
            Launch { harnessctl: Some(&host.harnessctl), model, budget: self.allowance, scratch: self.scratch.path() };
        let invocation = (host.unattended.launch)(&launch).map_err(|cause| {
            Code::InvalidConfig
                .error(format!("can't set {} up: {cause}", host.name), "Correct that, and start the worker again.")
        })?;
        let in_flags =
            plan.command.windows(2).find(|pair| ["-m", "--model"].contains(&&*pair[0])).map(|pair| pair[1].clone());
        let model = model.map(String::from).or(in_flags).or_else(host.unattended.configured_model);
        self.monitor.seen().transcript = Some(Transcript::new(host.unattended, model));
        plan.command.splice(..0, [host.program.clone()].into_iter().chain(invocation.args));
        plan.env.extend(invocation.env);
        Ok(())
    }

    /// A host's exit status is no verdict: some exit 0 when they have failed.
    pub fn end(&self, session: &Session, ran: &Ran) -> Ending {
        let run = &ran.record.run;
        let seen = self.monitor.seen();
        let transcript = seen.transcript.as_ref();
        let failure = transcript.and_then(Transcript::failure);
        let has_failed = run.exit_code != 0 || seen.stop.is_some() || failure.is_some();
        let trouble = match transcript {
            _ if !has_failed => None,
            _ if run.exit_code == NOT_NOW && seen.stop.is_none() => {
                Some((Trouble::Busy(None), format!("exit status {NOT_NOW}")))
            }
            Some(transcript) => transcript.trouble().or_else(|| {
                // A host that can't start says why in plain text. Once it has, those words may be about the task.
                let last = ran.record.logs.stderr.trim().lines().last().filter(|_| !transcript.has_begun)?;
                Some((Failure::saying(last).trouble()?, last.into()))
            }),
            None => None,
        };
        let last_message = transcript.map(|transcript| transcript.last_message.trim()).filter(|text| !text.is_empty());
        let [before, after] =
            [&run.source, &run.source_after].map(|source| source.as_ref().map(|source| source.files_id));
        let has_changed_files = before != after && !self.changed_only_our_log(session);
        let (verdict, note) = match (&trouble, seen.stop, failure) {
            (Some((_, words)), ..) => (Verdict::Release, Some(format!("not now: {words:.500}"))),
            (None, Some(stop @ (Stop::TimeLimit(_) | Stop::Silence(_))), _) => {
                (Verdict::Fail, Some(format!("it {stop}")))
            }
            (None, _, Some(failure)) => (Verdict::Fail, Some(failure.into())),
            _ if has_failed => (Verdict::Fail, Some(format!("exit status {}", run.exit_code))),
            // With nothing to review, this is all that keeps a host that can't write from closing its items.
            _ if self.host.is_some() && self.is_in_place && before.is_some() && !has_changed_files => {
                (Verdict::Fail, Some("it changed nothing".into()))
            }
            _ => (Verdict::Done, last_message.map(String::from)),
        };
        let ending = Ending {
            verdict,
            note,
            trouble: trouble.map(|(trouble, _)| trouble),
            has_changed_files,
            was_stopped: seen.stop.is_some(),
        };
        self.ending.replace(Some(ending.clone()));
        ending
    }

    /// With `worker > log` or `nohup`, the worker's own output may go to a file among those that the job works on.
    fn changed_only_our_log(&self, session: &Session) -> bool {
        let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
        let logs = streams.into_iter().flatten().filter_map(|stream| File::from(stream).metadata().ok());
        let logs: Vec<_> = logs.filter(Metadata::is_file).map(|log| (log.dev(), log.ino())).collect();
        let Some(repo) = session.repo.as_ref().filter(|_| self.is_in_place && !logs.is_empty()) else { return false };
        let Ok(changed) = repo.changed_since(self.base.as_ref()) else { return false };
        let is_log = |file: &Metadata| logs.contains(&(file.dev(), file.ino()));
        let is_older =
            |file: &Metadata| file.ctime() * 1000 + file.ctime_nsec() / 1_000_000 < self.started.millis() as i64;
        let files: io::Result<Vec<_>> =
            changed.iter().map(|path| repo.root().join(path.as_str()).symlink_metadata()).collect();
        files.is_ok_and(|files| files.iter().any(is_log) && files.iter().all(|file| is_log(file) || is_older(file)))
    }

    /// For the board, which keeps the output only of a run that didn't succeed. `None` for a command that was turned away before it cost anything.
    pub fn summary(&self, session: &Session, ran: &Ran) -> Option<RunSummary> {
        if let Err(error) = self.written_cost() {
            session.warn(format_args!("HARNESS_COST_FILE: {error}, so the cost of {} is not known", self.item));
        }
        if self.was_turned_away() {
            return None;
        }
        let cost_usd = self.cost();
        let seen = self.monitor.seen();
        let transcript = seen.transcript.as_ref();
        let named = transcript.and_then(|transcript| label(transcript.model.as_ref()?).ok());
        let output = Some(ran.end_of_output(TAIL_BYTES)).filter(|text| !text.is_empty());
        Some(RunSummary {
            cost_usd,
            tokens: transcript.and_then(Transcript::tokens),
            model: named.or(self.model.borrow().clone()),
            output: output.and_then(|text| note(&text).ok()),
        })
    }

    /// Whether it ended with "not now", having spent nothing.
    pub fn was_turned_away(&self) -> bool {
        let has_begun = self.monitor.seen().transcript.as_ref().is_some_and(|transcript| transcript.has_begun);
        self.ending.borrow().as_ref().is_some_and(|ending| ending.trouble.is_some())
            && !has_begun
            && self.cost().is_none_or(|cost| cost == Dollars::ZERO)
    }

    /// So far. `None` if it is not known.
    pub fn cost(&self) -> Option<Dollars> {
        // What a host says outranks a file that its agent could write.
        match &self.monitor.seen().transcript {
            Some(transcript) => transcript.cost(&self.prices),
            None => self.written_cost().ok().flatten(),
        }
    }

    pub fn last_line(&self) -> String {
        self.monitor.seen().last_line.clone()
    }

    fn written_cost(&self) -> Result<Option<Dollars>> {
        let unreadable = |cause: io::Error| Error::invalid(cause.to_string(), "Write one number of dollars there.");
        // By its path, since the command may have replaced it.
        let path = self.scratch.path().join(COST_FILE);
        let bytes = if path.is_file() { read_bytes(&path, MAX_COST_BYTES).map_err(unreadable)? } else { Vec::new() };
        Some(decode_text(&bytes).map_err(unreadable)?.trim())
            .filter(|text| !text.is_empty())
            .map(str::parse)
            .transpose()
    }
}

fn no_scratch(cause: io::Error) -> Error {
    Error::invalid(format!("can't make a temporary file: {cause}"), "Check TMPDIR.")
}
