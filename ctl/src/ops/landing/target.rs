//! The target branch and its remote: reading the tip, keeping commits under `refs/harness/`, and moving the branch.

use std::fs;
use std::process::Output;
use std::sync::atomic::AtomicBool;

use harness_config::files::{Draft, Mode};
use harness_config::{Land, Project};
use harness_proto::board::landing::QueueId;
use harness_proto::{Code, CommitId, Digest, Error, Fence, ItemId, Name, Result};

use super::pull_request::{self, PullRequest};
use crate::git::{Git, Identity, Repo, complaint};
use crate::ops::session::Session;

/// Git starts ssh and credential helpers, which have no need of the caller's token.
const NO_TOKEN: [(&str, &str); 1] = [("HARNESS_TOKEN", "")];
pub const OUR_REFS: &str = "refs/harness/";

pub struct Target {
    pub repo: Repo,
    pub land: Land,
    pub queue: QueueId,
    pub clone: Digest,
    /// An attempt could not start on the tip, so this process's lander is to test it.
    pub is_suspect: AtomicBool,
}

pub struct Tip {
    /// Where the branch is, if it exists.
    pub branch: Option<CommitId>,
    /// What work starts from and lands on: the branch, with the branch that it follows merged in.
    pub start: CommitId,
    /// The branch that it follows, or is to be created from.
    pub upstream: Option<CommitId>,
    /// The files in which that can't be merged.
    pub conflicts: Vec<String>,
}

pub enum Push {
    Done,
    /// The remote said no, so this push can't take effect later.
    Rejected(String),
    /// There was no answer.
    Failed(String),
}

impl Target {
    /// As this checkout's project file has it.
    pub fn open(session: &Session) -> Result<Self> {
        let repo = session.require_repo("landing")?.clone();
        let id = match repo.identity()? {
            Identity::Known(id) => id,
            unknown => return Err(unknown.unknown()),
        };
        let land = repo.project.land.clone().unwrap_or_default();
        let invalid = |fault: String, hint: &str| Code::InvalidConfig.error(fault, hint).context(Project::PATH);
        let remote = land.remote.as_str();
        let is_local = remote == Land::THIS_CLONE;
        if !is_local && !repo.remotes()?.iter().any(|known| known == remote) {
            return Err(invalid(
                format!("this clone has no remote {remote}"),
                "Add it with `git remote add`, or correct [land] remote.",
            ));
        }
        if land.branch.as_str() == Land::THIS_CLONE {
            return Err(invalid("`.` is not a branch".into(), "Correct [land] branch."));
        }
        if land.pull_request.as_ref().is_some_and(|base| is_local || *base == land.branch) {
            return Err(invalid(
                "a pull request needs a remote, and two branches".into(),
                "Set [land] remote, and a branch other than pull_request.",
            ));
        }
        let clone = clone_id(&repo)?;
        Ok(Self {
            queue: QueueId { repo: id, clone: is_local.then_some(clone) },
            repo,
            land,
            clone,
            is_suspect: AtomicBool::new(false),
        })
    }

    pub fn remote(&self) -> Option<&str> {
        Some(self.land.remote.as_str()).filter(|remote| *remote != Land::THIS_CLONE)
    }

    pub fn branch(&self) -> &str {
        self.land.branch.as_str()
    }

    /// As people write it, such as `origin/main`.
    pub fn name(&self) -> String {
        self.remote().into_iter().chain([self.branch()]).collect::<Vec<_>>().join("/")
    }

    /// Whether the default branch is merged into this one as it moves.
    pub fn follows(&self) -> bool {
        self.land.pull_request.is_some() || self.branch() == Land::DEFAULT_BRANCH
    }

    pub async fn tip(&self) -> Result<Tip> {
        let branch = self.read_branch(self.branch()).await?;
        let upstream = if self.follows() || branch.is_none() { self.read_upstream().await? } else { None };
        let mut conflicts = Vec::new();
        let start = match (&branch, &upstream) {
            (Some(branch), Some(upstream)) if !self.repo.contains(branch, upstream).await? => {
                self.follow(branch, upstream).await?.unwrap_or_else(|files| {
                    conflicts = files;
                    branch.clone()
                })
            }
            _ => branch.clone().or(upstream.clone()).ok_or_else(|| {
                Code::NotFound.error(
                    format!("there is no branch {}, and none to start it from", self.name()),
                    "Commit and push first, or give the worker --in-place.",
                )
            })?,
        };
        Ok(Tip { branch, start, upstream, conflicts })
    }

    /// The merge of `upstream` into `branch`, or the files that conflict. Every machine makes the same commit.
    async fn follow(&self, branch: &CommitId, upstream: &CommitId) -> Result<Result<CommitId, Vec<String>>> {
        let repo = &self.repo;
        if repo.contains(upstream, branch).await? {
            return Ok(Ok(upstream.clone()));
        }
        let merged = match self.squashed_head(branch, upstream).await? {
            Some(head) => repo.merge(&head, upstream, branch).await?,
            None => repo.merge_histories(branch, upstream).await?,
        };
        if !merged.conflicts.is_empty() {
            return Ok(Err(merged.conflicts));
        }
        let times = repo.git(["log", "--no-walk", "--format=%ct", branch.as_str(), upstream.as_str()]).text().await?;
        let date = format!("@{} +0000", times.lines().next().unwrap_or("0"));
        let message = format!("Merge the default branch into {}\n", self.branch());
        repo.commit_as_us(merged.tree.as_str(), &[branch, upstream], &message, &date).await.map(Ok)
    }

    /// The last commit of a pull request that `upstream` has taken in since the last merge, under other commit ids.
    async fn squashed_head(&self, branch: &CommitId, upstream: &CommitId) -> Result<Option<CommitId>> {
        let Some(PullRequest { head, merge_commit_sha: Some(result), .. }) = pull_request::last_merged(self).await?
        else {
            return Ok(None);
        };
        let is_new = self.repo.contains(upstream, &result).await? && !self.repo.contains(branch, &result).await?;
        let is_rewritten =
            self.repo.contains(branch, &head.sha).await? && !self.repo.contains(upstream, &head.sha).await?;
        Ok((is_new && is_rewritten).then_some(head.sha))
    }

    pub async fn read_branch(&self, branch: &str) -> Result<Option<CommitId>> {
        self.read_reference(&format!("refs/heads/{branch}")).await
    }

    async fn read_upstream(&self) -> Result<Option<CommitId>> {
        if let Some(base) = &self.land.pull_request {
            return self.read_branch(base.as_str()).await;
        }
        if self.remote().is_some() {
            return self.read_reference("HEAD").await;
        }
        // Work that stays in this clone follows the user's own copy of the default branch, pushed or not.
        let Some(default) = self.repo.default_branch()? else { return self.repo.resolve("HEAD").await };
        let own = self.read_branch(default.name.split_once('/').map_or(&default.name, |(_, name)| name)).await?;
        own.map_or_else(|| default.commit.parse().map(Some), |own| Ok(Some(own)))
    }

    async fn read_reference(&self, reference: &str) -> Result<Option<CommitId>> {
        let Some(remote) = self.remote() else { return self.repo.resolve(reference).await };
        let copy = format!("{OUR_REFS}tips/{:.16}", Digest::of(format!("{remote} {reference}")).hex());
        let _clone = self.repo.lock_clone().await?;
        let fetched = self.fetch(remote).args([format!("+{reference}:{copy}")]).output().await?;
        if fetched.status.success() {
            return self.repo.resolve(&copy).await;
        }
        match self
            .repo
            .git(["ls-remote", "--exit-code", remote, reference])
            .envs(NO_TOKEN)
            .output()
            .await?
            .status
            .code()
        {
            Some(2) => Ok(None),
            _ => Err(unreachable(remote, &fetched)),
        }
    }

    /// Fetches those of `references` whose commits this clone lacks.
    pub async fn obtain(&self, references: &[(String, &CommitId)]) -> Result<()> {
        let Some(remote) = self.remote() else { return Ok(()) };
        let mut refspecs = Vec::new();
        for (reference, commit) in references {
            if self.repo.resolve(commit.as_str()).await?.is_none() {
                // As a pattern, so that one which is missing doesn't fail the rest.
                refspecs.push(format!("+{reference}*:{reference}*"));
            }
        }
        if refspecs.is_empty() {
            return Ok(());
        }
        let _clone = self.repo.lock_clone().await?;
        let fetched = self.fetch(remote).args(refspecs).output().await?;
        if fetched.status.success() { Ok(()) } else { Err(unreachable(remote, &fetched)) }
    }

    fn fetch(&self, remote: &str) -> Git {
        self.repo
            .git([
                "fetch",
                "--quiet",
                "--no-tags",
                "--no-prune",
                "--no-write-fetch-head",
                "--no-recurse-submodules",
                remote,
            ])
            .envs(NO_TOKEN)
    }

    pub async fn keep_here(&self, reference: &str, commit: &CommitId) -> Result<()> {
        self.repo.git(["update-ref", reference, commit.as_str()]).run().await
    }

    /// Keeps a commit under `reference`, here and on the remote.
    pub async fn save(&self, reference: &str, commit: &CommitId) -> Result<Push> {
        self.keep_here(reference, commit).await?;
        let Some(remote) = self.remote() else { return Ok(Push::Done) };
        // Its hook, which would send the content, is switched off with the rest.
        if self.repo.uses_lfs() && which::which("git-lfs").is_ok() {
            let sent = self.repo.git(["lfs", "push", remote, commit.as_str()]).output().await?;
            if !sent.status.success() {
                return Ok(Push::Failed(complaint(&sent)));
            }
        }
        self.push(&[], &[format!("{commit}:{reference}")], None).await
    }

    /// Moves a branch from exactly `from`. The fence lets a server's guard refuse a lander that has lost its turn.
    pub async fn move_branch(
        &self,
        branch: &str,
        from: Option<&CommitId>,
        to: &CommitId,
        fence: Fence,
    ) -> Result<Push> {
        let reference = format!("refs/heads/{branch}");
        let from = from.map_or("", CommitId::as_str);
        if self.remote().is_none() {
            let moved =
                self.repo.git(["update-ref", "-m", "harnessd: land", &reference, to.as_str(), from]).output().await?;
            return Ok(if moved.status.success() { Push::Done } else { Push::Rejected(complaint(&moved)) });
        }
        let expect = format!("--force-with-lease={reference}:{from}");
        let refspecs = [format!("{to}:{reference}")];
        match self.push(&[&expect, &format!("--push-option=harness-fence={fence}")], &refspecs, Some(fence)).await? {
            Push::Failed(why) if why.contains("does not support push options") => {
                self.push(&[&expect], &refspecs, Some(fence)).await
            }
            pushed => Ok(pushed),
        }
    }

    pub async fn push(&self, flags: &[&str], refspecs: &[String], fence: Option<Fence>) -> Result<Push> {
        let push = self.repo.git(["push", "--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no"]);
        let fence = fence.map(|fence| fence.to_string()).unwrap_or_default();
        let output = push
            .args(flags)
            .args([self.land.remote.as_str()])
            .args(refspecs)
            .envs([("HARNESS_FENCE", fence)])
            .output()
            .await?;
        let listed = String::from_utf8_lossy(&output.stdout);
        let rejected = listed.lines().find(|line| line.starts_with('!') && line.contains("rejected]"));
        Ok(match rejected.and_then(|line| line.rsplit('\t').next()) {
            _ if output.status.success() => Push::Done,
            Some(why) => Push::Rejected(format!("{why} {}", complaint(&output))),
            None => Push::Failed(complaint(&output)),
        })
    }

    /// The worktree of this clone that has the target checked out. Moving the branch would leave its files behind.
    pub async fn checked_out_in(&self, branch: &str) -> Result<Option<String>> {
        if self.remote().is_some() {
            return Ok(None);
        }
        let _clone = self.repo.lock_clone().await?;
        let place =
            self.repo.git(["for-each-ref", "--format=%(worktreepath)", &format!("refs/heads/{branch}")]).text().await?;
        Ok(Some(place).filter(|place| !place.is_empty()))
    }

    pub fn project_at(&self, commit: &CommitId) -> Result<Project> {
        Ok(self.repo.project_at(commit.as_str())?.unwrap_or_default())
    }

    /// Fails also if `[land]` names a check that is not defined.
    pub fn usable_project_at(&self, commit: &CommitId) -> Result<Project> {
        let project = self.project_at(commit)?;
        project.checks(&project.landing_checks()).map(|_| project)
    }

    /// The commit's project file, or this checkout's with what is wrong with the other. Work that mends it goes by that.
    pub fn project_or_own(&self, commit: &CommitId) -> (Project, Option<Error>) {
        self.usable_project_at(commit)
            .map_or_else(|fault| (self.repo.project.clone(), Some(fault)), |project| (project, None))
    }

    /// Refuses a tip whose project file lacks what this checkout's has, since the tip's is the one that counts.
    pub fn check_tip_is_set_up(&self, tip: &Tip) -> Result<()> {
        let own = &self.repo.project;
        let theirs = self.project_at(&tip.start)?;
        let place = |project: &Project| project.land.as_ref().map(|land| (land.remote.clone(), land.branch.clone()));
        let check = own
            .profiles
            .keys()
            .find(|name| !theirs.profiles.contains_key(name))
            .map(|name| format!("the check {name}"));
        let Some(lacking) =
            check.or((own.land.is_some() && place(own) != place(&theirs)).then(|| "this [land]".into()))
        else {
            return theirs.checks(&theirs.landing_checks()).map(drop);
        };
        let push = self.remote().map(|remote| {
            let branch = self.land.pull_request.as_ref().map_or(self.branch(), |base| base.as_str());
            format!(" && git push {remote} HEAD:{branch}")
        });
        Err(Code::InvalidConfig.error(
            format!("{} lacks {lacking}, which this checkout's {} has", self.name(), Project::PATH),
            format!(
                "On the default branch, run `git add {0} && git commit -m 'Set up landing' {0}{1}`. If this checkout is the older, pull.",
                Project::PATH,
                push.unwrap_or_default()
            ),
        ))
    }
}

/// Where an attempt's commit is kept. The commit's id makes the name unique, so no save replaces another.
pub fn work_reference(item: &ItemId, commit: &CommitId) -> String {
    format!("{OUR_REFS}work/{}/{commit}", slug(item))
}

pub fn candidate_reference(commit: &CommitId) -> String {
    format!("{OUR_REFS}candidates/{commit}")
}

/// An item's id as a part of a reference or a file name.
pub fn slug(item: &ItemId) -> String {
    Name::approximate(&item.as_str().replace('.', "-")).map_or("item".into(), |name| name.as_str().to_ascii_lowercase())
}

/// Random, and mixed with the path so that a copy of the folder is another clone.
fn clone_id(repo: &Repo) -> Result<Digest> {
    let path = repo.common_dir().join("harness-clone-id");
    let read = || {
        if !path.exists() {
            let mut draft = Draft::new(&path, Mode::KeepOr(0o644))?;
            std::io::Write::write_all(draft.file(), uuid::Uuid::new_v4().to_string().as_bytes())?;
            // Another worker may have been first.
            let _ = draft.commit_new();
        }
        fs::read_to_string(&path)
    };
    let id = read().map_err(|cause| {
        Error::invalid(format!("can't use {}: {cause}", path.display()), "Check that the clone is writable.")
    })?;
    Ok(Digest::of(format!("{id} {}", path.display())))
}

fn unreachable(remote: &str, output: &Output) -> Error {
    Code::Unreachable.error(
        format!("can't fetch from {remote}: {}", complaint(output)),
        format!("Make `git fetch {remote}` work here with no prompt."),
    )
}
