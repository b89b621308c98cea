//! Which files a commit, a push or a lease's work has changed.
//!
//! The functions for hooks leave git's environment alone, since it names the index and the objects to check.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use harness_config::Project;
use harness_proto::{CommitId, Error, RepoPath, Result};

use super::{Repo, bytes, text};

/// Lists a moved file under both its names, whatever the user's git settings are.
const NAMES: [&str; 5] = ["--name-only", "-z", "--no-renames", "--no-relative", "--ignore-submodules=dirty"];
/// For a merge, lists only the files that differ from all its parents.
const LOG: [&str; 6] = ["log", "--format=", "--cc", "--root", "--no-show-signature", "--no-notes"];

const USUAL_DEFAULTS: [&str; 2] = ["main", "master"];
const MAX_REFLOG: &str = "-1000";

/// One reference that a push moves. `None` is for one that doesn't exist.
pub struct Update {
    pub name: String,
    pub old: Option<CommitId>,
    pub new: Option<CommitId>,
}

impl Update {
    /// Reads the input of `pre-push`. Each line starts with what the user typed, which may have spaces.
    pub fn parse_push(input: &str) -> Result<Vec<Self>> {
        Self::parse(input, |[new, name, old]| [name, old, new])
    }

    pub fn parse_receive(input: &str) -> Result<Vec<Self>> {
        Self::parse(input, |[old, new, name]| [name, old, new])
    }

    /// `order` puts a line's last three words in the order of this type's fields.
    fn parse(input: &str, order: fn([&str; 3]) -> [&str; 3]) -> Result<Vec<Self>> {
        let id = |word: &str| word.contains(|digit| digit != '0').then(|| word.parse()).transpose();
        let update = |line: &str| {
            // A reference's name may have any other kind of space.
            let words: Vec<_> = line.split(' ').collect();
            let [name, old, new] = order(*words.last_chunk().ok_or_else(|| {
                Error::invalid(format!("{line:?} is not what git gives this hook"), "Let git call this command.")
            })?);
            Ok(Self { name: name.into(), old: id(old)?, new: id(new)? })
        };
        input.lines().filter(|line| !line.trim().is_empty()).map(update).collect()
    }
}

/// Which end of a push is asking.
#[derive(Clone, Copy)]
pub enum Side<'a> {
    /// With the remote's name, if the hook passed it on.
    Sender(Option<&'a str>),
    Receiver,
}

fn git() -> Command {
    let mut git = Command::new("git");
    git.stdin(Stdio::null()).arg("--no-replace-objects");
    git
}

fn paths(git: &mut Command) -> Result<BTreeSet<RepoPath>> {
    let listing = bytes(git)?;
    let names = listing.split(|byte| *byte == 0).map(|name| name.strip_prefix(b"\n").unwrap_or(name));
    names.filter(|name| !name.is_empty()).map(RepoPath::of_file).collect()
}

/// The files that the next commit changes. `landed` is the branch that finished work goes to.
///
/// A merge doesn't change what it brings in as it is from a remote or a default branch: that was guarded on its way there.
pub fn staged(landed: &str) -> Result<BTreeSet<RepoPath>> {
    let mut changed = staged_against(None)?;
    let merged = merge_heads()?;
    if merged.is_empty() {
        return Ok(changed);
    }
    let mut combined = changed.clone();
    for other in &merged {
        combined = &combined & &staged_against(Some(other))?;
    }
    let shared = default_branches(Side::Sender(None))?
        .into_iter()
        .chain([landed.into()])
        .map(|name| format!("refs/heads/{name}"));
    let mut log = git();
    log.args(LOG).args(NAMES).arg("--ignore-missing").args(&merged).args(["--not", "HEAD", "--remotes"]).args(shared);
    let unpublished = paths(log.arg("--"))?;
    changed.retain(|path| combined.contains(path) || unpublished.contains(path));
    Ok(changed)
}

/// The files that the commit of a cherry-pick, a revert or a step of a rebase changes. `None` in a merge.
///
/// For one of a rebase's own commits, only those that the original doesn't change: `pre-rebase` was asked about the rest.
pub fn picked() -> Result<Option<BTreeSet<RepoPath>>> {
    if !merge_heads()?.is_empty() {
        return Ok(None);
    }
    let changed = staged_against(None)?;
    let Ok(rebased) = std::fs::read_to_string(git_path("rebase-merge/orig-head")?) else { return Ok(Some(changed)) };
    // An edited list of steps, or a cherry-pick during a stop, can bring in a commit from anywhere.
    let is_rebased = |name: &&str| bytes(git().args(["merge-base", "--is-ancestor", name, rebased.trim()])).is_ok();
    let exists = |name: &&str| bytes(git().args(["rev-parse", "--verify", "--quiet", name])).is_ok();
    let Some(original) = ["CHERRY_PICK_HEAD", "REBASE_HEAD"].into_iter().find(exists).filter(is_rebased) else {
        return Ok(Some(changed));
    };
    let asked = paths(git().args(LOG).args(NAMES).args(["--no-walk", original, "--"]))?;
    Ok(Some(&changed - &asked).filter(|added| !added.is_empty()))
}

/// What the commits change that a rebase of `branch` would make again. `upstream` is a revision, or `--root`.
pub fn rebased(upstream: &str, branch: &str) -> Result<BTreeSet<RepoPath>> {
    let commit = |name| text(git().args(["rev-parse", "--verify", "--end-of-options", name]));
    let range =
        if upstream == "--root" { commit(branch)? } else { format!("{}...{}", commit(upstream)?, commit(branch)?) };
    paths(git().args(LOG).args(NAMES).args(["--no-merges", "--right-only", "--cherry-pick", &range, "--"]))
}

fn staged_against(base: Option<&str>) -> Result<BTreeSet<RepoPath>> {
    paths(git().args(["diff", "--cached"]).args(NAMES).args(base).arg("--"))
}

/// The commits that are being merged in. During `pre-merge-commit`, only the environment names them.
fn merge_heads() -> Result<Vec<String>> {
    Ok(match std::fs::read_to_string(git_path("MERGE_HEAD")?) {
        Ok(listed) => listed.lines().map(Into::into).collect(),
        Err(_) => {
            std::env::vars_os().filter_map(|(name, _)| Some(name.to_str()?.strip_prefix("GITHEAD_")?.into())).collect()
        }
    })
}

fn git_path(name: &str) -> Result<PathBuf> {
    text(git().args(["rev-parse", "--git-path", name])).map(Into::into)
}

/// The names that the default branch may have: the one that the remote gives it, or else any remote's and the usual ones.
fn default_branches(side: Side) -> Result<Vec<String>> {
    let head_in = |folder: &str, head: &str| {
        Some(text(git().args(["symbolic-ref", "--quiet", head])).ok()?.strip_prefix(folder)?.to_owned())
    };
    let head_of = |remote: &str| head_in(&format!("refs/remotes/{remote}/"), &format!("refs/remotes/{remote}/HEAD"));
    let declared = match side {
        Side::Sender(remote) => remote.and_then(head_of),
        Side::Receiver => head_in("refs/heads/", "HEAD"),
    };
    if let Some(name) = declared {
        return Ok(vec![name]);
    }
    let mut names: Vec<_> = text(git().arg("remote"))?.lines().filter_map(head_of).collect();
    names.extend(USUAL_DEFAULTS.map(Into::into));
    names.extend(text(git().args(["config", "init.defaultBranch"])));
    Ok(names)
}

/// What the commits of a push change, leaving out those that the receiving end is known to have.
///
/// On the default branch every difference counts: work lands there.
pub fn changed_by(updates: &[Update], side: Side) -> Result<BTreeSet<RepoPath>> {
    let known = if matches!(side, Side::Receiver) { "--all" } else { "--remotes" };
    let ids = |side: fn(&Update) -> &Option<CommitId>| updates.iter().flat_map(side).map(CommitId::as_str);
    if ids(|update| &update.new).next().is_none() {
        return Ok(BTreeSet::new());
    }
    // A sender may not have what it is about to overwrite.
    let is_here = |id: &&str| bytes(git().args(["cat-file", "-e", id])).is_ok();
    let old = ids(|update| &update.old).filter(is_here);
    let mut changed =
        paths(git().args(LOG).args(NAMES).args(ids(|update| &update.new)).args(["--not", known]).args(old).arg("--"))?;
    let defaults = default_branches(side)?;
    for Update { name, old, new } in updates {
        let is_default = defaults.iter().any(|default| name.strip_prefix("refs/heads/") == Some(default));
        if let Some((old, new)) = old.as_ref().zip(new.as_ref()).filter(|(old, _)| is_default && is_here(&old.as_str()))
        {
            changed.extend(paths(git().arg("diff").args(NAMES).args([old.as_str(), new.as_str(), "--"]))?);
        }
    }
    Ok(changed)
}

/// A server's settings are those on its default branch before the push, so that a push can't rename the repository.
pub fn receiving_project(updates: &[Update]) -> Result<Project> {
    let has_head = bytes(git().args(["rev-parse", "--verify", "--quiet", "HEAD"])).is_ok();
    let pushed = updates.iter().flat_map(|update| &update.new).map(CommitId::as_str).filter(|_| !has_head);
    let file = |commit| text(git().args(["cat-file", "blob", &format!("{commit}:{}", Project::PATH)])).ok();
    ["HEAD"].into_iter().chain(pushed).find_map(file).map_or(Ok(Project::default()), |text| Project::parse(&text))
}

/// The bare repository that `folder` is in. Git is told where it is, since `safe.bareRepository` may forbid it to look.
pub fn bare_repository(folder: &Path) -> Option<PathBuf> {
    let is_git_dir =
        |dir: &Path| dir.join("HEAD").is_file() && dir.join("objects").is_dir() && dir.join("refs").is_dir();
    let nearest = |dir: &Path| {
        if is_git_dir(dir) { Some(dir.to_owned()) } else { Some(dir.join(".git")).filter(|dir| dir.exists()) }
    };
    let git_dir =
        std::env::var_os("GIT_DIR").map(|dir| folder.join(dir)).or_else(|| folder.ancestors().find_map(nearest))?;
    let is_bare =
        text(git().arg("--git-dir").arg(&git_dir).args(["rev-parse", "--is-bare-repository"])).ok()? == "true";
    git_dir.canonicalize().ok().filter(|_| is_bare)
}

/// Where the hooks are of the repository with this git directory. A relative `core.hooksPath` starts from `folder`.
pub fn hooks_dir(git_dir: &Path, folder: &Path) -> Result<PathBuf> {
    let question = ["rev-parse", "--path-format=absolute", "--git-path", "hooks"];
    text(git().current_dir(folder).arg("--git-dir").arg(git_dir).args(question)).map(Into::into)
}

impl Repo {
    pub fn hooks_dir(&self) -> Result<PathBuf> {
        hooks_dir(self.git_dir(), self.root())
    }

    /// The files that are not as committed, and those of this branch's own commits since `base`.
    pub fn changed_since(&self, base: Option<&CommitId>) -> Result<BTreeSet<RepoPath>> {
        let flags = ["--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all"];
        let status = bytes(self.checkout.git().args(flags))?;
        let entries = status.split(|byte| *byte == 0).filter_map(|entry| entry.get(3..));
        // A folder is listed only if it is a repository, and another worktree's changes are its own.
        let is_worktree = |folder: &[u8]| {
            let folder = self.root().join(std::ffi::OsStr::from_bytes(folder));
            self.worktree_around(self.root(), &folder).is_some_and(|root| root != self.root())
        };
        let entries = entries.filter(|entry| !(entry.ends_with(b"/") && is_worktree(entry)));
        let mut changed = entries.map(RepoPath::of_file).collect::<Result<BTreeSet<_>>>()?;
        let Some(base) = base.filter(|base| self.tree_of(base.as_str()).is_some()) else { return Ok(changed) };
        let log = |more: &[&str]| {
            let mut log = self.checkout.git();
            paths(log.args(LOG).args(NAMES).arg("--ignore-missing").args(more).arg("--"))
        };
        // A commit that another branch or a remote also has came from there by a merge, a rebase or a pull, so skip it.
        let branch = self.branch().map(|branch| branch.to_string()).unwrap_or_default();
        changed.extend(log(&[
            "HEAD",
            "--not",
            base.as_str(),
            &format!("--exclude={branch}"),
            "--branches",
            "--remotes",
        ])?);
        // The exception is a commit that was made in this worktree and has not reached a default branch.
        let made = self.unlanded(base, &branch)?;
        if !made.is_empty() {
            changed.extend(log(&["--no-walk"].into_iter().chain(made.iter().map(String::as_str)).collect::<Vec<_>>())?);
        }
        Ok(changed)
    }

    /// The commits since `base` that this worktree's reflog says were made in it, and that no default branch has.
    fn unlanded(&self, base: &CommitId, branch: &str) -> Result<Vec<String>> {
        let of_any_remote = |name| format!("--glob=refs/remotes/*/{name}");
        let mut range = self.checkout.git();
        range.args(["rev-list", "--ignore-missing", "HEAD", "--not", base.as_str(), &of_any_remote("HEAD")]);
        for default in USUAL_DEFAULTS {
            range.arg(of_any_remote(default)).args((default != branch).then(|| format!("refs/heads/{default}")));
        }
        let range = text(range.arg("--"))?;
        let range: BTreeSet<_> = range.lines().collect();
        let flags = ["log", "--walk-reflogs", MAX_REFLOG, "--no-show-signature", "--format=%H %gs", "HEAD", "--"];
        let reflog = text(self.checkout.git().args(flags))?;
        let creates_commit = |entry: &str| {
            let step = entry.split(':').next().unwrap_or_default();
            ["commit", "cherry-pick", "revert", "am"].iter().any(|verb| step.starts_with(verb))
                || step.ends_with("(pick)")
        };
        let entries = reflog.lines().filter_map(|line| line.split_once(' '));
        Ok(entries.filter(|(id, entry)| range.contains(id) && creates_commit(entry)).map(|(id, _)| id.into()).collect())
    }
}
