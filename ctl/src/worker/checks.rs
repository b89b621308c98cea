//! Runs `prepare` and the checks in a worker's worktree.

use std::sync::Arc;

use harness_config::Project;
use harness_proto::api::{Gate, HandIn};
use harness_proto::ledger::evidence::{Checks, Files, NamedCheck, Shortfall};
use harness_proto::{Code, CommitId, Error, Name, Result};

use super::execute::{Execution, Held, Plan, Ran};
use super::monitor::Monitor;
use super::worktree::Worktree;
use crate::ops::hand_in::hand_in;
use crate::ops::landing::name_files;
use crate::ops::landing::target::Target;
use crate::ops::session::Session;
use crate::process::Signals;
use crate::process::capture::Echo;

const TAIL_BYTES: usize = 2500;

pub struct Checker<'a> {
    pub session: &'a Session,
    pub target: &'a Target,
    pub held: &'a Held,
    pub signals: &'a Signals,
}

/// A command that did not pass.
pub struct Failure {
    /// What happened, in one line.
    pub summary: String,
    pub tail: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Proof {
    /// A peer's earlier pass on the same tree will do.
    Earlier,
    Fresh,
}

/// The checks that each new tip must pass, and those that items require, with each command once.
pub fn checks_for<'a>(project: &Project, required: impl IntoIterator<Item = &'a Checks>) -> Result<Vec<NamedCheck>> {
    let mut all = Vec::<NamedCheck>::new();
    let required = required.into_iter().flat_map(Clone::clone);
    for (name, command) in project.checks(&project.landing_checks())?.into_iter().chain(required) {
        if all.iter().all(|check| check.command != command) {
            all.push(NamedCheck { name, command });
        }
    }
    Ok(all)
}

impl Checker<'_> {
    /// Those of `checks` that are still to be run on the tree of `commit`.
    pub async fn unproved(&self, commit: &CommitId, checks: &[NamedCheck], proof: Proof) -> Result<Vec<NamedCheck>> {
        if proof == Proof::Fresh || checks.is_empty() {
            return Ok(checks.into());
        }
        let files = self.files_of(commit).await?;
        let mut unproved = Vec::new();
        for check in checks {
            let checks = [(check.name.clone(), check.command.clone())].into();
            match self
                .session
                .client
                .read_retrying(&Gate { files: files.clone(), commit: None, checks, publish: false })
                .await
            {
                Err(error) if error.code == Code::GateFailed => unproved.push(check.clone()),
                passed => drop(passed?),
            }
        }
        Ok(unproved)
    }

    /// Gives a worktree that has just been checked out its copies, and runs `prepare` in it.
    pub async fn prepare(&self, worktree: &Worktree, project: &Project) -> Result<Option<Failure>> {
        worktree.copy_in(self.target, project).await?;
        let Some(command) = &project.work.prepare else { return Ok(None) };
        Ok(match self.execute(worktree, project, None, &command.0).await? {
            // They would land as every item's work.
            Ok(ran) if ran.record.run.exit_code == 0 => {
                Some(worktree.touched().await?).filter(|files| !files.is_empty()).map(|files| Failure {
                    summary: format!("`prepare` changes files that git doesn't ignore: {}", name_files(&files)),
                    tail: String::new(),
                })
            }
            Ok(ran) => Some(Failure::of("`prepare`", Shortfall::Failed(ran.record.run.exit_code), &ran)),
            Err(failure) => Some(failure),
        })
    }

    /// Runs `checks` on a worktree that has the files of `commit`, as far as the first that fails.
    pub async fn run(
        &self,
        worktree: &Worktree,
        project: &Project,
        commit: &CommitId,
        checks: &[NamedCheck],
    ) -> Result<Option<Failure>> {
        let files = self.files_of(commit).await?;
        for NamedCheck { name, command } in checks {
            let ran = match self.execute(worktree, project, Some(name.clone()), command).await? {
                Ok(ran) => ran,
                Err(failure) => return Ok(Some(failure)),
            };
            let shortfall = ran.record.run.proves(ran.record.run.command_digest, &files).err();
            let failure = shortfall.map(|shortfall| Failure::of(&format!("the check {name}"), shortfall, &ran));
            let client = &self.session.client;
            let receipt = hand_in(
                client,
                HandIn { run: Some(ran.record), conclusion: None },
                client.timeout.max(self.held.lease.ttl_ms),
                self.signals,
            );
            let receipt: String = receipt
                .await?
                .receipt
                .iter()
                .map(|id| format!(" (`harnessctl receipts logs {:.12}`)", id.hex()))
                .collect();
            if let Some(failure) = failure {
                return Ok(Some(Failure { summary: failure.summary + &receipt, ..failure }));
            }
        }
        Ok(None)
    }

    /// Checks out `commit` afresh, prepares it, and runs `checks`.
    pub async fn run_afresh(
        &self,
        worktree: &Worktree,
        project: &Project,
        commit: &CommitId,
        checks: &[NamedCheck],
    ) -> Result<Option<Failure>> {
        worktree.check_out(self.target, commit, None).await?;
        worktree.clean().await?;
        match self.prepare(worktree, project).await? {
            None => self.run(worktree, project, commit, checks).await,
            failure => Ok(failure),
        }
    }

    /// The outer error is ours, such as a lost lease or a signal, and says nothing of the files.
    async fn execute(
        &self,
        worktree: &Worktree,
        project: &Project,
        profile: Option<Name>,
        command: &[String],
    ) -> Result<Result<Ran, Failure>> {
        let mut session = self.session.clone();
        session.repo = Some(worktree.repo(project)?);
        let what = profile.as_ref().map_or("`prepare`".into(), |name| format!("the check {name}"));
        let monitor = Arc::new(Monitor::new(project.work.time_limit(None)));
        let plan = Plan {
            monitor: Some(monitor.clone()),
            directory: Some(worktree.root().into()),
            env: worktree.variables(),
            ..Plan::new(&session, command.into(), profile)?
        };
        let execution = Execution {
            plan: &plan,
            held: Some(self.held),
            foreground: false,
            echo: Echo::Nowhere,
            brief: None,
            is_main: false,
        };
        let ran = async { execution.run(&session, execution.prepare(&session).await?, self.signals).await };
        match ran.await {
            Ok(Ran { lost: Some(lost), .. }) => Err(lost),
            Ok(Ran { told_to_stop: true, .. }) => {
                Err(Code::Interrupted.error("a check was interrupted", "Start the worker again."))
            }
            Ok(ran) if let Some(stop) = monitor.seen().stop => Ok(Err(Failure::of(&what, stop, &ran))),
            Ok(ran) => Ok(Ok(ran)),
            Err(error) if is_about_the_files(&error) => {
                Ok(Err(Failure { summary: error.message.clone(), tail: String::new() }))
            }
            Err(error) => Err(error),
        }
    }

    async fn files_of(&self, commit: &CommitId) -> Result<Files> {
        Ok(Files { repo: None, tree: self.target.repo.tree(commit).await?, files_id: None })
    }
}

/// Such as a script that is gone, an input that is missing, or two names that differ only by case.
fn is_about_the_files(error: &Error) -> bool {
    matches!(error.code, Code::CommandNotFound | Code::CommandNotExecutable | Code::InvalidRequest | Code::NotFound)
}

impl Failure {
    fn of(what: &str, fault: impl std::fmt::Display, ran: &Ran) -> Self {
        Self { summary: format!("{what} {fault}"), tail: ran.end_of_output(TAIL_BYTES) }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(format!("{}\n{}", self.summary, self.tail).trim_end())
    }
}
