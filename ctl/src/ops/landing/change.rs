//! An attempt's own commits: finding them, saving them, and putting them onto another tip.

use std::collections::BTreeSet;

use harness_config::Project;
use harness_proto::board::landing::{Change, MAX_FILES, MAX_FILES_BYTES, SavedWork};
use harness_proto::ledger::evidence::Checks;
use harness_proto::{CommitId, Error, ItemId, Label, RepoPath, Result, Scope};

use super::target::{OUR_REFS, Push, Target, slug, work_reference};
use super::trailer::{Trailer, with_trailer};
use super::{label, review, secrets};
use crate::git::{Author, Commit, Merged, Repo};
use crate::ops::session::Session;

/// More commits than this land as one.
const MAX_REPLAYED: usize = 50;

/// The difference from `base` to its descendant `commit`.
#[derive(Clone, Copy)]
pub struct Range<'a> {
    pub base: &'a CommitId,
    pub commit: &'a CommitId,
}

pub enum Applied {
    Clean(CommitId),
    Conflict(Merged),
}

/// Work that is about to be saved, and what it is judged by.
pub struct Unsaved<'a> {
    pub item: &'a ItemId,
    pub commit: CommitId,
    /// The target's tip when the work began, if that is known, and its tip now.
    pub start: &'a CommitId,
    pub tip: &'a CommitId,
    /// Commits that were there before the work began, one id a line.
    pub older: &'a str,
    /// The tip's.
    pub project: &'a Project,
    pub required: &'a Checks,
    pub earlier: Option<&'a Change>,
    pub title: &'a str,
    /// Why it must not leave this clone before a person has seen it.
    pub withheld: Option<Label>,
}

impl<'a> From<&'a SavedWork> for Range<'a> {
    fn from(work: &'a SavedWork) -> Self {
        Self { base: &work.base, commit: &work.commit }
    }
}

impl Range<'_> {
    pub fn revisions(self) -> String {
        format!("{}..{}", self.base, self.commit)
    }
}

/// Keeps the work in this clone, and on the remote unless it holds a secret or a person's unpushed work.
/// Work with no change has `base` as its commit.
pub async fn save(session: &Session, target: &Target, work: Unsaved<'_>) -> Result<SavedWork> {
    let repo = &target.repo;
    let reference = work_reference(work.item, &work.commit);
    let (base, has_foreign) = own_base(repo, &work).await?;
    let range = Range { base: &base, commit: &work.commit };
    let files = repo.files_between(&base, &work.commit, &[]).await?;
    let mut saved = SavedWork {
        queue: target.queue.clone(),
        base: base.clone(),
        commit: work.commit.clone(),
        files: summarize(&files)?,
        only_in: Some(target.clone),
        has_secret: false,
        review: Vec::new(),
        resume: false,
    };
    if files.is_empty() {
        // Commits that undo each other may still be worth finding.
        if base != work.commit {
            target.keep_here(&reference, &work.commit).await?;
        }
        let must_change = work.project.land.is_some() || !work.required.is_empty();
        let review = must_change.then(|| label("it changes nothing")).into_iter().collect::<Result<_>>()?;
        return Ok(SavedWork {
            base: work.tip.clone(),
            commit: work.tip.clone(),
            only_in: target.queue.clone,
            review,
            ..saved
        });
    }

    target.keep_here(&reference, &work.commit).await?;
    let secret = secrets::find_secret(repo, range, work.project).await?;
    saved.has_secret = secret.is_some();
    if !review::is_approved(target, range, work.earlier).await? {
        saved.review = review::reasons(repo, range, work.project, work.required).await?;
        saved.review.extend(has_foreign.then(|| label("it merges in commits from before the attempt")).transpose()?);
    }
    saved.review.extend(secret);
    let is_private = saved.has_secret || has_foreign || work.withheld.is_some();
    saved.review.extend(work.withheld);
    if target.remote().is_some() && !is_private {
        // A push takes every ancestor along: a person's local branch, or what a rewrite has dropped.
        if !repo.contains(work.tip, &base).await? {
            let Applied::Clean(moved) = apply(repo, range, work.tip, work.title, None).await? else { return Ok(saved) };
            (saved.base, saved.commit) = (work.tip.clone(), moved);
        }
        match target.save(&work_reference(work.item, &saved.commit), &saved.commit).await? {
            Push::Done => saved.only_in = None,
            Push::Rejected(why) | Push::Failed(why) => {
                session.warn(format_args!(
                    "the work on {} is saved only in this clone, as the push failed: {why}",
                    work.item
                ));
            }
        }
    }
    Ok(saved)
}

/// Where the work's own commits begin, and whether they merge in older ones that the target lacks.
async fn own_base(repo: &Repo, work: &Unsaved<'_>) -> Result<(CommitId, bool)> {
    let known = [work.start.as_str(), work.tip.as_str()].into_iter().chain(work.older.lines());
    let input: String = known.map(|commit| format!("^{commit}\n")).collect();
    let flags = ["rev-list", "--boundary", "--ignore-missing", work.commit.as_str(), "--stdin", "--not"];
    // Another item's work is no part of this one, whatever the agent has merged.
    let others = [
        format!("--exclude={OUR_REFS}work/{}/*", slug(work.item)),
        format!("--glob={OUR_REFS}work/*"),
        format!("--glob={OUR_REFS}landed/*"),
    ];
    let listed = repo.git(flags).args(others).input(input).text().await?;
    let edges =
        listed.lines().filter_map(|line| line.strip_prefix('-')).map(str::parse).collect::<Result<Vec<CommitId>>>()?;
    match &edges[..] {
        [] if listed.is_empty() => return Ok((work.commit.clone(), false)),
        [only] => return Ok((only.clone(), false)),
        _ => {}
    }
    let shared = repo.merge_base(work.tip, &work.commit).await?;
    let is_newer = match &shared {
        Some(shared) => repo.contains(shared, work.start).await? || !repo.contains(&work.commit, work.start).await?,
        None => false,
    };
    let base = if is_newer { shared } else { repo.merge_base(work.start, &work.commit).await? };
    let base = base.ok_or_else(|| {
        Error::invalid("the work shares no history with the target branch", "Start from that branch.")
    })?;
    for edge in &edges {
        if !repo.contains(&base, edge).await? {
            return Ok((base, true));
        }
    }
    Ok((base, false))
}

/// The files, or if they are too many for the board, folders that hold them.
fn summarize(files: &[Vec<u8>]) -> Result<BTreeSet<Scope>> {
    let paths = files.iter().map(|file| RepoPath::of_file(file)).collect::<Result<Vec<_>>>()?;
    let deepest = paths.iter().map(|path| path.as_str().split('/').count()).max().unwrap_or(0);
    for depth in (1..=deepest).rev() {
        let cut = |path: &RepoPath| {
            // A folder's name must not be read as a glob.
            let parts = || path.as_str().split('/');
            if parts().count() <= depth {
                return Ok(Scope::File { file: path.clone() });
            }
            let folder: Vec<_> = parts().take(depth).take_while(|part| !part.contains(['*', '?'])).collect();
            if folder.is_empty() { ".".parse() } else { folder.join("/").parse() }.map(Scope::Pattern)
        };
        let scopes = paths.iter().map(cut).collect::<Result<BTreeSet<_>>>()?;
        if scopes.len() <= MAX_FILES
            && scopes.iter().map(|scope| scope.path().as_str().len()).sum::<usize>() <= MAX_FILES_BYTES
        {
            return Ok(scopes);
        }
    }
    paths.first().map(|_| ".".parse().map(Scope::Pattern)).into_iter().collect()
}

/// Puts the commits of `range` onto `onto`: one by one if they can be, and otherwise as one commit called `title`.
pub async fn apply(
    repo: &Repo,
    range: Range<'_>,
    onto: &CommitId,
    title: &str,
    trailer: Option<Trailer<'_>>,
) -> Result<Applied> {
    let limit = format!("--max-count={}", MAX_REPLAYED + 1);
    let mut commits = repo.log(&["--topo-order", &limit, &range.revisions()]).await?;
    commits.reverse();
    let is_linear = commits.iter().all(|commit| commit.parents.len() == 1);
    if is_linear
        && commits.first().is_some_and(|first| first.parents[0] == *range.base)
        && commits.len() <= MAX_REPLAYED
    {
        match replay(repo, &commits, onto, trailer).await? {
            Applied::Conflict(_) if commits.len() > 1 => {}
            applied => return Ok(applied),
        }
    }
    let own = commits.iter().filter(|commit| commit.parents.len() == 1);
    let message = own.fold(title.to_owned(), |message, commit| format!("{message}\n\n{}", commit.message.trim()));
    squash(repo, range, onto, &with_trailer(&message, trailer), commits.last().map(|commit| &commit.author)).await
}

/// Puts the difference that `range` makes onto `onto` as one commit.
pub async fn squash(
    repo: &Repo,
    range: Range<'_>,
    onto: &CommitId,
    message: &str,
    author: Option<&Author>,
) -> Result<Applied> {
    let merged = repo.merge(range.base, onto, range.commit).await?;
    if !merged.conflicts.is_empty() {
        return Ok(Applied::Conflict(merged));
    }
    repo.commit(&merged.tree, &[onto], message, author).await.map(Applied::Clean)
}

async fn replay(repo: &Repo, commits: &[Commit], onto: &CommitId, trailer: Option<Trailer<'_>>) -> Result<Applied> {
    let mut tip = onto.clone();
    for commit in commits {
        let merged = repo.merge(&commit.parents[0], &tip, &commit.id).await?;
        if !merged.conflicts.is_empty() {
            return Ok(Applied::Conflict(merged));
        }
        tip = repo.commit(&merged.tree, &[&tip], &with_trailer(&commit.message, trailer), Some(&commit.author)).await?;
    }
    Ok(Applied::Clean(tip))
}

/// Saves the branch of a person's own worktree, for `done` to hand in.
pub async fn save_branch(session: &Session, item: &harness_proto::board::work::ItemDetail) -> Result<SavedWork> {
    let target = Target::open(session)?;
    let repo = &target.repo;
    let uncommitted = repo.changed_since(None)?;
    if !uncommitted.is_empty() {
        let files = super::name_files(&uncommitted.iter().map(RepoPath::as_str).collect::<Vec<_>>());
        return Err(Error::invalid(
            format!("`done` hands in this branch, and there are uncommitted changes: {files}"),
            "Commit them, or take them out.",
        ));
    }
    let commit = repo.head().ok_or_else(|| Error::invalid("this branch has no commit", "Commit the work first."))?;
    let tip = target.tip().await?;
    target.check_tip_is_set_up(&tip)?;
    // What the target once had is not this work's, even if a rewrite has dropped it since.
    let tracking = target
        .remote()
        .map_or(format!("refs/heads/{}", target.branch()), |_| format!("refs/remotes/{}", target.name()));
    let older =
        repo.git(["rev-list", "--walk-reflogs", "--max-count=1000", &tracking, "--"]).text().await.unwrap_or_default();
    let project = &target.project_at(&tip.start)?;
    let earlier = item.change.as_ref();
    let work = Unsaved {
        item: &item.item.id,
        commit,
        start: &tip.start,
        tip: &tip.start,
        older: &older,
        project,
        required: &item.checks,
        earlier,
        title: item.item.title.as_str(),
        withheld: None,
    };
    save(session, &target, work).await
}
