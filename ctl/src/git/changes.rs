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
    /// Reads a git hook's input. In each line the reference is the third field, and the ids are fields `old` and `new`.
    pub fn parse(input: &str, old: usize, new: usize) -> Result<Vec<Self>> {
        let update = |line: &str| {
            let id = |field| {
                let word = line.split_whitespace().nth(field).ok_or_else(|| {
                    Error::invalid(format!("{line:?} is not what git gives this hook"), "Let git call this command.")
                })?;
                word.contains(|digit| digit != '0').then(|| word.parse()).transpose()
            };
            Ok(Self { name: line.split_whitespace().nth(2).unwrap_or_default().into(), old: id(old)?, new: id(new)? })
        };
        input.lines().filter(|line| !line.trim().is_empty()).map(update).collect()
    }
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

/// The files that the next commit changes. In a merge, only those that differ from both sides.
pub fn staged() -> Result<BTreeSet<RepoPath>> {
    let against = |base: Option<&str>| paths(git().args(["diff", "--cached"]).args(NAMES).args(base).arg("--"));
    match text(git().args(["rev-parse", "--verify", "--quiet", "MERGE_HEAD"])) {
        Ok(other) => Ok(&against(None)? & &against(Some(&other))?),
        Err(_) => against(None),
    }
}

/// What the commits of a push change, leaving out those that `known`, an option of `git log`, reaches.
///
/// On the default branch, to which the symbolic reference `head` points, every difference counts: work lands there.
pub fn changed_by(updates: &[Update], known: &str, head: &str) -> Result<BTreeSet<RepoPath>> {
    let ids = |side: fn(&Update) -> &Option<CommitId>| updates.iter().flat_map(side).map(CommitId::as_str);
    if ids(|update| &update.new).next().is_none() {
        return Ok(BTreeSet::new());
    }
    // A sender may not have what it is about to overwrite.
    let is_here = |id: &&str| bytes(git().args(["cat-file", "-e", id])).is_ok();
    let old = ids(|update| &update.old).filter(is_here);
    let mut changed =
        paths(git().args(LOG).args(NAMES).args(ids(|update| &update.new)).args(["--not", known]).args(old).arg("--"))?;
    let default = text(git().args(["symbolic-ref", "--quiet", head])).unwrap_or_default();
    let default = ["refs/heads/", "refs/remotes/origin/"].iter().find_map(|start| default.strip_prefix(start));
    for Update { name, old, new } in updates {
        let branch = name.strip_prefix("refs/heads/").unwrap_or_default();
        let is_default = default.map_or(USUAL_DEFAULTS.contains(&branch), |default| default == branch);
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

/// Where the hooks of the repository around `folder` are, bare or not.
pub fn hooks_dir(folder: &Path) -> Result<PathBuf> {
    text(git().current_dir(folder).args(["rev-parse", "--path-format=absolute", "--git-path", "hooks"])).map(Into::into)
}

impl Repo {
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
        let mut range = self.checkout.git();
        range.args(["rev-list", "--ignore-missing", "HEAD", "--not", base.as_str(), "refs/remotes/origin/HEAD"]);
        for default in USUAL_DEFAULTS {
            range
                .arg(format!("refs/remotes/origin/{default}"))
                .args((default != branch).then(|| format!("refs/heads/{default}")));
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
