//! One turn at a queue: build a batch on the tip, check it, and find the culprit if it is red.

use crate::ops::landing::trailer::{Trailer, landings, with_trailer};
use std::sync::atomic::Ordering;

use harness_config::Project;
use harness_proto::api::{ListQueue, Queue, QueuedItem};
use harness_proto::board::landing::{
    Candidate, CandidateItem, Land, LandStep, MAX_BATCH_CHECKS, QueueState, Trouble, TroubleKind,
};
use harness_proto::ledger::evidence::NamedCheck;
use harness_proto::{Code, CommitId, Error, Result, Scope};

use crate::ops::landing::change::{self, Applied, Range};
use crate::ops::landing::target::{Target, Tip, work_reference};
use crate::ops::landing::{label, name_files, note, pull_request, review, secrets};
use crate::worker::checks::{Checker, Failure, Proof, checks_for};
use crate::worker::worktree::Worktree;

/// How often an urgent item goes back to mend a red tip, before a person is asked.
const TRIES_TO_MEND: u32 = 2;

pub struct Turn<'a> {
    pub(super) checker: Checker<'a>,
    pub(super) target: &'a Target,
    pub(super) state: QueueState,
    pub(super) outcome: Outcome,
    worktree: Option<Worktree>,
}

#[derive(Default)]
pub struct Outcome {
    /// Another turn at once would get no further.
    pub is_stuck: bool,
    /// `None` unless the tip was judged.
    pub tip_is_red: Option<bool>,
    pub announced: Option<(Option<CommitId>, CommitId)>,
}

/// An item's work, on top of that of the items before it in the batch.
struct Stacked {
    queued: QueuedItem,
    commit: CommitId,
}

/// The tip and the work on it, with the project file that says how to check them.
struct Batch {
    tip: Tip,
    project: Project,
    items: Vec<Stacked>,
}

impl<'a> Turn<'a> {
    pub fn new(checker: Checker<'a>) -> Self {
        let target = checker.target;
        Self {
            checker,
            target,
            state: QueueState::new(target.queue.clone()),
            outcome: Outcome::default(),
            worktree: None,
        }
    }

    pub async fn play(mut self, may_retest: bool) -> Result<Outcome> {
        let mut played = self.land_batch(may_retest).await;
        if let Err(error) = played.as_ref().map_err(Clone::clone)
            && error.code == Code::Unreachable
        {
            played = self.refused(&error.message, &error.hint).await;
        }
        if let Some(worktree) = self.worktree.take() {
            worktree.remove(self.target).await.unwrap_or_else(|error| self.checker.session.warn(error));
        }
        played?;
        self.announce().await?;
        Ok(self.outcome)
    }

    async fn land_batch(&mut self, may_retest: bool) -> Result<()> {
        let ask = ListQueue { queue: self.target.queue.clone(), clone: self.target.clone };
        let Queue { state, items } = self.checker.session.client.read_retrying(&ask).await?;
        self.state = state;
        if let Some(candidate) = self.state.candidate.clone() {
            return self.finish_inherited(candidate).await;
        }
        let tip = self.target.tip().await?;
        self.report_conflict(&tip).await?;
        let (project, fault) = self.target.project_or_own(&tip.start);
        let mut batch = Batch { tip, project, items: Vec::new() };
        let was_red = self.state.is_red();
        let red_at = self.state.troubles.get(&TroubleKind::RedBranch).map(|red| red.commit.as_ref());
        let has_moved = red_at.is_some_and(|commit| commit != Some(&batch.tip.start));
        let is_suspect = self.target.is_suspect.swap(false, Ordering::Relaxed);
        if let Some(fault) = fault {
            self.judge_tip(&batch.tip, Some(Failure { summary: fault.message.clone(), tail: String::new() })).await?;
        } else if has_moved || (was_red && may_retest) || (!was_red && is_suspect) {
            let failure = self.test_tip(&batch, if has_moved { Proof::Earlier } else { Proof::Fresh }).await?;
            self.judge_tip(&batch.tip, failure).await?;
        }
        // The next turn is offered only the urgent items.
        if self.state.is_red() && !was_red {
            return Ok(());
        }
        self.stack(&mut batch, items).await?;
        let is_behind = batch.tip.branch.as_ref().is_some_and(|branch| *branch != batch.tip.start);
        if batch.items.is_empty() && (!is_behind || self.state.is_red()) {
            // With nothing to push, nothing is refused.
            self.report(TroubleKind::PushRefused, None).await?;
            return self.report(TroubleKind::BranchCheckedOut, None).await;
        }
        if self.is_checked_out(self.target.branch()).await? {
            return Ok(());
        }
        let count = batch.items.len();
        match self.test(&batch, count, Proof::Earlier).await? {
            None => self.land(&batch, count).await.map(drop),
            Some(failure) if count == 0 => self.judge_tip(&batch.tip, Some(failure)).await,
            Some(failure) if self.state.is_red() => self.try_to_mend(&batch, failure).await,
            Some(_) => self.split(batch).await,
        }
    }

    /// Puts each item's own commits onto the tip, but for those that must wait for a person or go back.
    async fn stack(&mut self, batch: &mut Batch, items: Vec<QueuedItem>) -> Result<()> {
        if items.is_empty() {
            return Ok(());
        }
        let repo = &self.target.repo;
        let start = batch.tip.start.clone();
        let wanted: Vec<_> = items
            .iter()
            .map(|queued| (work_reference(&queued.item.id, &queued.change.work.commit), &queued.change.work.commit))
            .collect();
        self.target.obtain(&wanted).await?;
        // The board may have forgotten a landing, as after a recovery.
        let landed = landings(repo, &[start.as_str()]).await?;
        for queued in items {
            let QueuedItem { item, change, checks } = &queued;
            let required = batch.items.iter().map(|stacked| &stacked.queued.checks).chain([checks]);
            if checks_for(&batch.project, required)?.len() > MAX_BATCH_CHECKS && !batch.items.is_empty() {
                break;
            }
            let onto = batch.items.last().map_or(&start, |last| &last.commit).clone();
            let trailer = Trailer { item: &item.id, change };
            if trailer.is_in(&landed) {
                batch.items.push(Stacked { queued, commit: onto });
                continue;
            }
            // Work that changes nothing may name a tip that no branch has.
            let is_empty = change.work.base == change.work.commit;
            let range = if is_empty { Range { base: &onto, commit: &onto } } else { Range::from(&change.work) };
            if !repo.contains(range.commit, range.base).await? {
                self.send_back(&queued, "its saved work can't be found, or doesn't descend from its base").await?;
                continue;
            }
            if !review::is_approved(self.target, Range::from(&change.work), Some(change)).await? {
                let mut reasons = review::reasons(repo, range, &batch.project, checks).await?;
                reasons.extend(secrets::find_secret(repo, range, &batch.project).await?);
                if !reasons.is_empty() {
                    self.step(LandStep::Review { item: item.id.clone(), fence: change.fence, reasons }).await?;
                    continue;
                }
            }
            let sets_checks = !repo.files_between(range.base, range.commit, &[Project::PATH.into()]).await?.is_empty();
            if sets_checks && !batch.items.is_empty() {
                break;
            }
            // A person approves the diff, and doesn't see a secret in a message, or one that a later commit took out.
            let applied = if change.work.has_secret {
                change::squash(repo, range, &onto, &with_trailer(item.title.as_str(), Some(trailer)), None).await?
            } else {
                change::apply(repo, range, &onto, item.title.as_str(), Some(trailer)).await?
            };
            let commit = match applied {
                Applied::Clean(commit) => commit,
                // It may fit the tip, if what it conflicts with turns out red.
                Applied::Conflict(_) if !batch.items.is_empty() => continue,
                Applied::Conflict(merged) => {
                    let why = format!(
                        "it conflicts with {} in {}{}",
                        self.target.name(),
                        name_files(&merged.conflicts),
                        self.between(range, &start).await?
                    );
                    self.send_back_conflicting(&queued, &why, &merged.conflicts).await?;
                    continue;
                }
            };
            // A change to the project file lands alone, under its own definitions.
            if sets_checks {
                match self.target.usable_project_at(&commit) {
                    Ok(project) => batch.project = project,
                    Err(error) => {
                        self.send_back(&queued, &error.message).await?;
                        continue;
                    }
                }
            }
            batch.items.push(Stacked { queued, commit });
            if sets_checks {
                break;
            }
        }
        Ok(())
    }

    /// Finds the first item that turns the batch red, and lands those before it. Those after it wait for the next turn.
    async fn split(&mut self, mut batch: Batch) -> Result<()> {
        let mut green = 0;
        let mut red = batch.items.len();
        if red > 1
            && let Some(failure) = self.test_tip(&batch, Proof::Earlier).await?
        {
            return self.judge_tip(&batch.tip, Some(failure)).await;
        }
        while red - green > 1 {
            let middle = green.midpoint(red);
            *if self.test(&batch, middle, Proof::Earlier).await?.is_none() { &mut green } else { &mut red } = middle;
        }
        batch.items.truncate(red);
        if green > 0 {
            if !self.land(&batch, green).await? {
                return Ok(());
            }
            let landed = batch.items[green - 1].commit.clone();
            batch.tip = Tip { branch: Some(landed.clone()), start: landed, ..batch.tip };
            batch.items.drain(..green);
        }
        // Checks flake and machines break, so nothing is blamed on an earlier run.
        if let Some(failure) = self.test_tip(&batch, Proof::Fresh).await? {
            return self.judge_tip(&batch.tip, Some(failure)).await;
        }
        let Some(failure) = self.test(&batch, 1, Proof::Fresh).await? else {
            return self.land(&batch, 1).await.map(drop);
        };
        let culprit = &batch.items[0].queued;
        let between = self.between(Range::from(&culprit.change.work), &batch.tip.start).await?;
        self.send_back(
            culprit,
            &format!("merged onto {}, {}{between}\n{}", self.target.name(), failure.summary, failure.tail),
        )
        .await
    }

    /// On a red tip the batch is of urgent items, which together have not mended it.
    async fn try_to_mend(&mut self, batch: &Batch, mut failure: Failure) -> Result<()> {
        if batch.items.len() > 1 {
            let Some(alone) = self.test(batch, 1, Proof::Earlier).await? else {
                return self.land(batch, 1).await.map(drop);
            };
            failure = alone;
        }
        let first = &batch.items[0].queued;
        if first.change.returns < TRIES_TO_MEND {
            return self
                .send_back(first, &format!("{} is red, and still is with this work: {failure}", self.target.name()))
                .await;
        }
        let reasons = vec![label(&format!("it doesn't mend {}, which is red", self.target.name()))?];
        self.step(LandStep::Review { item: first.item.id.clone(), fence: first.change.fence, reasons }).await
    }

    /// Checks the tip with the first `count` items on it.
    async fn test(&mut self, batch: &Batch, count: usize, proof: Proof) -> Result<Option<Failure>> {
        let (commit, checks) = batch.prefix(count)?;
        self.test_commit(commit, &batch.project, &checks, proof).await
    }

    /// Checks the tip alone, by its own project file.
    async fn test_tip(&mut self, batch: &Batch, proof: Proof) -> Result<Option<Failure>> {
        let project = self.target.project_at(&batch.tip.start)?;
        self.test_commit(&batch.tip.start, &project, &checks_for(&project, [])?, proof).await
    }

    async fn test_commit(
        &mut self,
        commit: &CommitId,
        project: &Project,
        checks: &[NamedCheck],
        proof: Proof,
    ) -> Result<Option<Failure>> {
        let checks = self.checker.unproved(commit, checks, proof).await?;
        if checks.is_empty() {
            return Ok(None);
        }
        let worktree = match self.worktree.take() {
            Some(worktree) => worktree,
            None => Worktree::create(&self.checker.session.client.home, self.target, "landing", commit).await?,
        };
        match self.checker.run_afresh(self.worktree.insert(worktree), project, commit, &checks).await {
            // Such as a submodule's commit that was never pushed.
            Err(error) if matches!(error.code, Code::InvalidRequest | Code::InvalidConfig) => {
                Ok(Some(Failure { summary: format!("it can't be checked out: {error}"), tail: String::new() }))
            }
            tested => tested,
        }
    }

    /// Lands the first `count` items. Returns whether the branch now has them.
    async fn land(&mut self, batch: &Batch, count: usize) -> Result<bool> {
        let (commit, checks) = batch.prefix(count)?;
        let item = |Stacked { queued, commit }: &Stacked| CandidateItem {
            id: queued.item.id.clone(),
            fence: queued.change.fence,
            commit: commit.clone(),
        };
        let candidate = Candidate {
            branch: self.target.branch().parse()?,
            from: batch.tip.branch.clone(),
            commit: commit.clone(),
            tree: self.target.repo.tree(commit).await?,
            items: batch.items[..count].iter().map(item).collect(),
            checks,
            evidence: Vec::new(),
        };
        self.propose_and_push(candidate).await
    }

    /// The commits that came onto the tip while the work was done.
    async fn between(&self, work: Range<'_>, tip: &CommitId) -> Result<String> {
        let commits = self
            .target
            .repo
            .log(&["--max-count=10", "--ignore-missing", tip.as_str(), "--not", work.base.as_str()])
            .await?;
        let lines = commits
            .iter()
            .map(|commit| format!("\n  {:.12} {:.100}", commit.id, commit.message.lines().next().unwrap_or_default()));
        Ok(if commits.is_empty() {
            String::new()
        } else {
            format!("\nThese commits came between:{}", lines.collect::<String>())
        })
    }

    async fn send_back(&self, queued: &QueuedItem, why: &str) -> Result<()> {
        self.send_back_conflicting(queued, why, &[]).await
    }

    async fn send_back_conflicting(&self, queued: &QueuedItem, why: &str, files: &[String]) -> Result<()> {
        let QueuedItem { item, change, .. } = queued;
        let is_named = |scope: &&Scope| files.iter().any(|file| file == scope.path().as_str());
        let conflicts = change.work.files.iter().filter(is_named).cloned().collect();
        self.step(LandStep::SendBack { item: item.id.clone(), fence: change.fence, note: note(why)?, conflicts })
            .await?;
        self.say(format_args!("{} goes back: {}", item.id, why.lines().next().unwrap_or_default()));
        Ok(())
    }

    async fn judge_tip(&mut self, tip: &Tip, failure: Option<Failure>) -> Result<()> {
        self.outcome.tip_is_red = Some(failure.is_some());
        let trouble = failure.map(|failure| {
            let hint = "Push a fix, or run `harnessctl work add 'Mend the branch' --priority 0`. Other work goes on when it is green.";
            (format!("{} is red at {:.12}: {failure}", self.target.name(), tip.start), hint.into(), Some(tip.start.clone()))
        });
        self.report(TroubleKind::RedBranch, trouble).await
    }

    async fn report_conflict(&mut self, tip: &Tip) -> Result<()> {
        let trouble = (!tip.conflicts.is_empty()).then(|| {
            let message =
                format!("the default branch conflicts with {} in {}", self.target.name(), name_files(&tip.conflicts));
            (message, format!("On the default branch, run `git merge {}` and resolve that.", self.target.name()), None)
        });
        self.report(TroubleKind::BranchConflict, trouble).await
    }

    /// Brings the pull request up to date.
    async fn announce(&mut self) -> Result<()> {
        if self.target.land.pull_request.is_none() {
            return self.report(TroubleKind::PullRequest, None).await;
        }
        let updated = async {
            let tip = self.target.tip().await?;
            pull_request::update(self.checker.session, self.target, &tip).await?;
            Ok::<_, Error>((tip.branch, tip.start))
        };
        let updated = updated.await;
        self.outcome.is_stuck |= updated.is_err() && self.outcome.tip_is_red != Some(false);
        self.outcome.announced = updated.clone().ok();
        self.report(
            TroubleKind::PullRequest,
            updated.err().map(|error| (error.message.clone(), error.hint.clone(), None)),
        )
        .await
    }

    /// Tells the board of a trouble, with its message, hint and commit, or with `None` that it has passed.
    pub(super) async fn report(
        &mut self,
        kind: TroubleKind,
        trouble: Option<(String, String, Option<CommitId>)>,
    ) -> Result<()> {
        let trouble = match trouble {
            Some((message, hint, commit)) => Some(Trouble { message: note(&message)?, hint: note(&hint)?, commit }),
            None => None,
        };
        let earlier = self.state.troubles.remove(&kind);
        if let Some(Trouble { message, hint, .. }) = trouble.as_ref().filter(|_| earlier.is_none()) {
            self.checker.session.warn(format_args!("{}. {hint}", message.as_str().lines().next().unwrap_or_default()));
        }
        self.state.troubles.extend(trouble.clone().map(|trouble| (kind, trouble)));
        if earlier == trouble { Ok(()) } else { self.step(LandStep::Report { kind, trouble }).await }
    }

    pub(super) async fn step(&self, step: LandStep) -> Result<()> {
        let land = Land { fence: self.checker.held.lease.fence, queue: self.target.queue.clone(), step };
        self.checker.session.client.write_retrying(&land).await.map(drop)
    }

    pub(super) fn say(&self, message: impl std::fmt::Display) {
        self.checker.session.notify(crate::ops::session::Notice::Progress(&message));
    }
}

impl Batch {
    /// The commit that has the first `count` items, and the checks that it must pass.
    fn prefix(&self, count: usize) -> Result<(&CommitId, Vec<NamedCheck>)> {
        let items = &self.items[..count];
        let checks = checks_for(&self.project, items.iter().map(|stacked| &stacked.queued.checks))?;
        Ok((items.last().map_or(&self.tip.start, |last| &last.commit), checks))
    }
}
