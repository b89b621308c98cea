//! One try at an item in a worktree of its own: set it up, run the command, save the work, check it, and hand it in.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use harness_config::Project;
use harness_proto::api::{Check, Conclusion, HandIn};
use harness_proto::board::landing::{Change, SavedWork};
use harness_proto::board::lease::{AttemptOutcome, Finish, Grounds, Hold, LeaseRef, Verdict};
use harness_proto::board::work::{ItemDetail, Priority};
use harness_proto::{Code, Error, Name, Result, Span};

use super::brief::{Brief, read_item};
use super::checks::{Checker, Failure, Proof, checks_for};
use super::execute::{Execution, Plan};
use super::saving::{self, discard, save};
use super::task::{RunResult, Task};
use super::worktree::Worktree;
use crate::ops::landing::change::{self, Applied};
use crate::ops::landing::record::AttemptRecord;
use crate::ops::landing::target::{Target, slug, work_reference};
use crate::ops::landing::{label, name_files, note, review};
use crate::ops::leases;
use crate::ops::session::Session;

const INTERPRETERS: [&str; 8] = ["sh", "bash", "dash", "zsh", "python", "node", "ruby", "perl"];
/// Our merges label each side with its commit.
const OUR_MARKERS: &str = "^(<{7}|>{7}) [0-9a-f]{40}";

struct Attempt<'a> {
    task: Task<'a>,
    target: &'a Target,
    checker: Checker<'a>,
    detail: ItemDetail,
    /// As the target's tip has it.
    project: Project,
    /// Why the tip's project file can't be used. `project` is then the checkout's.
    fault: Option<Error>,
    record: AttemptRecord,
}

/// A worktree that is ready for its command.
struct Ready {
    brief: PathBuf,
    ignored: BTreeSet<Vec<u8>>,
}

/// A name that no other attempt has. A token is for one agent, so its attempts share that one's name.
pub fn with_own_name(session: &Session) -> Result<Session> {
    let mut own = session.clone();
    if own.client.token.is_none() {
        own.client.agent =
            format!("{:.48}-{:.6}", session.client.agent, uuid::Uuid::new_v4().simple().to_string()).parse::<Name>()?;
    }
    Ok(own)
}

pub async fn run(task: Task<'_>, target: &Target) -> Result<RunResult> {
    let attempt = task.release_on_error(Attempt::new(task, target).await).await?;
    let AttemptRecord { item, fence, start, .. } = &attempt.record;
    let name = format!("{}-{fence}", slug(item));
    let worktree =
        task.release_on_error(Worktree::create(&task.session.client.home, target, &name, start).await).await?;
    let result = attempt.work_in(&worktree).await;
    // One whose work is not saved keeps its record, and a later worker tries again.
    if worktree.open_attempt().is_none_or(|record| record.saved.is_some()) {
        worktree.close_attempt();
        discard(task.session, target, worktree).await;
    }
    result
}

impl<'a> Attempt<'a> {
    async fn new(task: Task<'a>, target: &'a Target) -> Result<Self> {
        let Task { session, signals, .. } = task;
        let claim = task.held.and_then(|held| Some((held, held.lease.item.clone()?)));
        let (held, item) = claim.ok_or_else(|| Error::internal("an attempt's lease has no item"))?;
        // Read after the claim, so that it has the predecessors' work.
        let (tip, detail) = tokio::try_join!(target.tip(), read_item(session, &item))?;
        let client = &session.client;
        let (project, fault) = target.project_or_own(&tip.start);
        Ok(Self {
            checker: Checker { session, target, held, signals },
            project,
            fault,
            record: AttemptRecord {
                agent: client.agent.clone(),
                space: client.space.clone(),
                item,
                fence: held.lease.fence,
                start: tip.start,
                target: target.branch().into(),
                saved: None,
            },
            task,
            target,
            detail,
        })
    }

    async fn work_in(&self, worktree: &Worktree) -> Result<RunResult> {
        let task = self.task;
        let started = async {
            let ready = self.set_up(worktree).await?;
            let mut session = task.session.clone();
            session.repo = Some(worktree.repo(&self.project)?);
            let plan = self.plan_in(worktree)?;
            let plan = task.job.map_or(Ok(plan.clone()), |job| job.complete(plan, &self.project, worktree.root()))?;
            let execution = Execution { plan: &plan, brief: Some(&ready.brief), ..task.execution() };
            let ran = execution.run(&session, execution.prepare(&session).await?, task.signals).await?;
            Ok((ready, ran))
        };
        let (ready, ran) = task.release_on_error(started.await.inspect_err(|_| worktree.close_attempt())).await?;
        let exit_code = ran.record.run.exit_code;
        let by_exit = task.conclusion_of(&ran).ok_or_else(|| Error::internal("an attempt doesn't own its lease"))?;
        let by_exit =
            Conclusion { branch: worktree.repo(&self.project).ok().and_then(|repo| repo.branch()), ..by_exit };
        let verdict =
            if ran.lost.is_some() { Verdict::Release } else { self.own_verdict().await.unwrap_or(by_exit.verdict) };

        let mut failure = None;
        let mut saved = None;
        match save(task.session, self.target, worktree, &self.detail).await {
            Ok(mut work) => {
                // A host exits with 0 even when every edit was denied.
                if work.base == work.commit && work.review.is_empty() && self.has_host() {
                    work.review.push(label("it changes nothing")?);
                }
                let was_stopped =
                    task.job.is_some_and(|job| job.ending.borrow().as_ref().is_some_and(|ending| ending.was_stopped));
                if verdict == Verdict::Done && work.base != work.commit {
                    failure = self.judge(worktree, &ready, &work).await;
                }
                saved = Some(SavedWork { resume: verdict != Verdict::Fail || was_stopped, ..work });
            }
            Err(error) => {
                let summary =
                    format!("the work could not be saved, and is still in {}: {error}", worktree.root().display());
                failure = Some(Failure { summary, tail: String::new() });
            }
        }
        let conclusion = match &failure {
            Some(failure) => Conclusion {
                verdict: Verdict::Fail,
                grounds: Grounds::Checks,
                note: Some(note(&failure.to_string())?),
                work: saved,
                ..by_exit
            },
            None => Conclusion { work: saved, ..by_exit },
        };
        self.release_other_leases().await;
        let call = HandIn { run: Some(ran.record), conclusion: Some(conclusion) };
        if let Some(lost) = ran.lost {
            return Err(task.give_up(call, lost).await);
        }
        let result = task.report(task.hand_in(call).await, exit_code)?;
        match failure {
            None => Ok(result),
            Some(_) if task.job.is_some_and(|job| job.outcome.get() == Some(AttemptOutcome::WantedFile)) => Ok(result),
            Some(Failure { summary, .. }) => {
                let item = &self.record.item;
                let failed = Code::EvidenceMissing.error(
                    format!("the attempt at {item} has failed: {summary}"),
                    format!("`harnessctl work show {item}` has its output."),
                );
                Err(failed.with(|details| (details.item, details.receipt) = (result.item, Some(result.receipt))))
            }
        }
    }

    fn has_host(&self) -> bool {
        self.task.job.is_some_and(|job| job.host.is_some())
    }

    /// Nobody will use the attempt's name again, and a lock of its own would keep its work from landing.
    async fn release_other_leases(&self) {
        let client = self.task.session.client.within(Span::seconds(2));
        let own =
            if client.token.is_none() { leases::own(&client).await.unwrap_or_default().leases } else { Vec::new() };
        for lock in own.iter().filter(|lease| lease.item.is_none()) {
            // If this fails, the lock expires.
            let _ = client.write_retrying(&Finish::new(LeaseRef::Fence(lock.fence), Verdict::Release)).await;
        }
    }

    async fn set_up(&self, worktree: &Worktree) -> Result<Ready> {
        let AttemptRecord { start, .. } = &self.record;
        let mut situation = vec![
            format!("This folder is yours alone. It is a git worktree that began at the tip of {}.", self.target.name()),
            format!(
                "The item is yours already. Make the change, and {}. Whatever you leave is committed, checked and landed for you, so don't push.",
                if self.has_host() { "end with a short account of it" } else { "exit with 0" }
            ),
            match self.has_host() {
                true => "Nobody is watching. If only a person can decide something, call the work_ask tool and stop. If a file is held, wait for it with files_lock.",
                false => "If only a person can decide something, run `harnessctl ask TEXT` and exit. If a file is held, wait for it with `harnessctl extend --wait`.",
            }.into(),
            "Branches and `git stash` are shared with the user and with other agents. Leave theirs alone.".into(),
        ];
        let resumed = self.resume().await?;
        match &resumed {
            Some(Applied::Clean(commit)) => {
                worktree.check_out(self.target, commit, None).await?;
                situation.push("The last attempt's work is here already. Go on from it.".into());
            }
            Some(Applied::Conflict(merged)) => {
                worktree.check_out(self.target, start, Some(&merged.tree)).await?;
                situation
                    .push("The last attempt's work is here already, as uncommitted changes. Go on from it.".into());
            }
            None => {
                worktree.check_out(self.target, start, None).await?;
                let earlier = self.detail.change.iter().filter(|change| change.work.base != change.work.commit);
                for Change { work, .. } in earlier {
                    let reference = work_reference(&self.record.item, &work.commit);
                    if self.target.repo.resolve(&reference).await?.is_some() {
                        situation.push(format!("You start clean. An earlier attempt's work is kept as {reference}."));
                    }
                }
            }
        }
        if let Some(resumed) = &resumed {
            let marked = self.marked_files(resumed).await?;
            if !marked.is_empty() {
                situation
                    .push(format!("Resolve its conflicts with the tip, which are marked in: {}", name_files(&marked)));
            }
        }
        let unprepared = self.checker.prepare(worktree, &self.project).await?;
        let is_from_earlier_work = resumed.is_some() && self.fault.is_none();
        match self.fault.as_ref().map(Error::to_string).or(unprepared.as_ref().map(Failure::to_string)) {
            Some(fault) if is_from_earlier_work || self.detail.item.priority == Priority::URGENT => {
                situation.push(format!("As the files stand, {fault:.600}"));
            }
            // Not this item's fault, so the worker backs off, and its lander finds out whether the tip is red.
            Some(fault) => {
                self.target.is_suspect.store(true, Ordering::Relaxed);
                let hint = format!(
                    "Check {} on {}, and that its [work] prepare works on this machine.",
                    Project::PATH,
                    self.target.name()
                );
                return Err(Code::Unreachable.error(format!("{fault:.600}"), hint));
            }
            None => {}
        }
        let checks = &checks_for(&self.project, [&self.detail.checks])?;
        let brief = Brief { detail: &self.detail, checks, situation: &situation }.write(self.task.session).await;
        let brief = worktree.write("brief.md", &brief)?;
        let ignored = worktree.ignored().await?;
        saving::begin(self.target, worktree, &self.record, &self.detail).await?;
        Ok(Ready { brief, ignored })
    }

    /// The item's saved work on the new tip, if this attempt is to go on from it.
    async fn resume(&self) -> Result<Option<Applied>> {
        let Some(change) = self.detail.change.as_ref().filter(|change| change.work.base != change.work.commit) else {
            return Ok(None);
        };
        let work = &change.work;
        let repo = &self.target.repo;
        self.target.obtain(&[(work_reference(&self.record.item, &work.commit), &work.commit)]).await?;
        // A guest's code runs on another's machine only once a person has approved it.
        let is_approved = change.approved.as_ref().is_some_and(|approval| approval.commit == work.commit);
        let is_ours = work.only_in == Some(self.target.clone) && self.task.session.client.token.is_some();
        let may_run = !change.is_untrusted || is_approved || is_ours;
        if !work.resume || !may_run || repo.resolve(work.commit.as_str()).await?.is_none() {
            return Ok(None);
        }
        // As changes and not commits, so that taking a secret out leaves none in the history.
        if work.has_secret {
            return repo
                .merge(&work.base, &self.record.start, &work.commit)
                .await
                .map(|merged| Some(Applied::Conflict(merged)));
        }
        change::apply(repo, work.into(), &self.record.start, self.detail.item.title.as_str(), None).await.map(Some)
    }

    /// The new conflicts, and those that an attempt which was cut short left in the saved work.
    async fn marked_files(&self, resumed: &Applied) -> Result<Vec<Vec<u8>>> {
        let mut marked = BTreeSet::new();
        if let Some(Change { work, .. }) = &self.detail.change {
            marked.extend(review::with_added_line(&self.target.repo, work.into(), OUR_MARKERS).await?);
        }
        if let Applied::Conflict(merged) = resumed {
            marked.extend(merged.conflicts.iter().map(|file| file.as_bytes().to_vec()));
        }
        Ok(marked.into_iter().collect())
    }

    /// The command, in the worktree's counterpart of the worker's folder.
    fn plan_in(&self, worktree: &Worktree) -> Result<Plan> {
        let mut plan = self.task.plan.clone();
        let here = self.target.repo.relative(plan.directory.as_deref()).unwrap_or_default();
        let folder =
            Some(worktree.root().join(&here)).filter(|folder| folder.is_dir()).unwrap_or(worktree.root().into());
        // The agent's own script is often not committed, or lies outside the repository.
        let program = plan.command.first().and_then(|program| Path::new(program).file_name()).and_then(OsStr::to_str);
        let is_interpreter = program.is_some_and(|name| {
            INTERPRETERS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        });
        for (index, word) in
            plan.command.iter_mut().enumerate().take(usize::from(!self.has_host()) + usize::from(is_interpreter))
        {
            let ours = self.target.repo.root().join(&here).join(&*word);
            if (index > 0 || word.contains('/')) && ours.is_file() && !folder.join(&*word).exists() {
                *word = ours.to_string_lossy().into();
            }
        }
        plan.directory = Some(folder.canonicalize().map_err(Error::internal)?);
        plan.env.extend(worktree.variables());
        Ok(plan)
    }

    /// What the agent said with `done` or `fail`. If the node can't be asked, the board applies that at the hand-in.
    async fn own_verdict(&self) -> Option<Verdict> {
        let ask = Check { fence: self.record.fence, item: None, hold: Hold::default() };
        self.task.session.client.within(Span::seconds(2)).read(&ask).await.ok()?.verdict
    }

    /// Why the work fails, if it is at fault. What can't be judged here is left to the queue, which lands nothing unproved.
    async fn judge(&self, worktree: &Worktree, ready: &Ready, work: &SavedWork) -> Option<Failure> {
        let judged = async {
            let failed = |summary| Ok(Some(Failure { summary, tail: String::new() }));
            if saving::has_unfinished_rebase(worktree) {
                return failed("it left a rebase unfinished, so its work is saved as it was before that".into());
            }
            let marked = review::with_added_line(&self.target.repo, work.into(), OUR_MARKERS).await?;
            if !marked.is_empty() {
                return failed(format!("conflicts are still marked in {}", name_files(&marked)));
            }
            // Work that waits for a person may have changed the checks, and work that was moved is not what the worktree has.
            let head = worktree.repo(&self.project)?.resolve("HEAD").await?;
            if !work.review.is_empty() || head.as_ref() != Some(&work.commit) {
                return Ok(None);
            }
            let checker = &self.checker;
            let checks = checker
                .unproved(&work.commit, &checks_for(&self.project, [&self.detail.checks])?, Proof::Earlier)
                .await?;
            if checks.is_empty() {
                return Ok(None);
            }
            let deleted = worktree.forget_ignored_since(&ready.ignored).await?;
            let Some(mut failure) = checker.run(worktree, &self.project, &work.commit, &checks).await? else {
                return Ok(None);
            };
            if !deleted.is_empty() {
                failure.summary +=
                    &format!(". These were deleted first, as git ignores them: {}", name_files(&deleted));
            }
            // If the tip fails without this work, no item is to blame.
            let start = &self.record.start;
            let of_tip = checks_for(&self.project, [])?;
            let is_tip_red =
                !of_tip.is_empty() && checker.run_afresh(worktree, &self.project, start, &of_tip).await?.is_some();
            Ok::<_, Error>(Some(failure).filter(|_| !is_tip_red))
        };
        judged.await.unwrap_or_else(|error| {
            self.task.session.warn(format_args!("{} is left for the queue to check: {error}", self.record.item));
            None
        })
    }
}
