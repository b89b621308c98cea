//! Makes one commit of a worktree, in whatever state the agent left git.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use harness_config::Project;
use harness_proto::{CommitId, Result};

use super::worktree::{remove, unusable};
use crate::git::{Repo, excluding};

/// What was in a worktree when its command ended.
pub struct Committed {
    pub commit: CommitId,
    /// Where a rebase that is unfinished began. `commit` then lacks the commits that it had yet to move.
    pub before_rebase: Option<CommitId>,
    /// The agent reset to a commit before the one it began at, which may have been meant to undo that.
    pub has_gone_back: bool,
    /// The submodules whose commits are on no remote.
    pub submodules: Vec<(String, CommitId)>,
    /// It holds other worktrees, whose work no commit of ours has.
    pub must_keep: bool,
}

/// Commits what is left on top of whatever is checked out, and moves no branch: the agent may have ended on the user's.
pub async fn commit_rest(repo: &Repo, project: &Project, start: &CommitId, message: &str) -> Result<Committed> {
    // Every process of the attempt has ended, so these are left over from one that was killed.
    for lock in ["index.lock", "HEAD.lock"] {
        let _ = fs::remove_file(repo.git_dir().join(lock));
    }
    let read = |name: &str| fs::read_to_string(repo.git_dir().join(name)).unwrap_or_default();
    let submodules = repo.save_submodules(message).await?;
    let worktrees = dissolve_nested_repositories(repo).await?;
    let add = repo.git(["add", "--all", "--sparse", "--"]);
    add.args(worktrees.iter().map(|folder| excluding(folder))).run().await?;
    if !project.work.copy.is_empty() {
        let copied = project.work.copy.iter().map(|path| format!(":(literal){path}"));
        repo.git(["rm", "-r", "--cached", "--force", "--quiet", "--ignore-unmatch", "--"]).args(copied).run().await?;
    }
    let tree = repo.git(["write-tree"]).text().await?.parse()?;
    let mut commit = repo.resolve("HEAD").await?.unwrap_or(start.clone());
    let merging = read("MERGE_HEAD").lines().map(str::parse).collect::<Result<Vec<CommitId>>>()?;
    if !merging.is_empty() || tree != repo.tree(&commit).await? {
        commit = repo.commit(&tree, &[&commit].into_iter().chain(&merging).collect::<Vec<_>>(), message, None).await?;
    }
    let mut has_gone_back = false;
    if !repo.contains(&commit, start).await? {
        let moves = read("logs/HEAD");
        // The commit that it began at is somebody else's, and has landed.
        let amended = moves.lines().find(|line| line.starts_with(start.as_str()) && line.contains("\tcommit (amend)"));
        if amended.is_some() && !moves.contains("\tcheckout: ") {
            commit = repo.commit(&tree, &[start], message, None).await?;
        } else {
            // A reset to a branch only picks another start.
            let mut targets = moves.lines().filter_map(|line| Some(line.split_once("\treset: moving to ")?.1));
            has_gone_back = targets.any(|to| to.contains(['~', '^']) || to.chars().all(|c| c.is_ascii_hexdigit()));
        }
    }
    repo.git(["update-ref", "--no-deref", "HEAD", commit.as_str()]).run().await?;
    let before_rebase =
        ["rebase-merge/orig-head", "rebase-apply/orig-head"].iter().find_map(|name| read(name).trim().parse().ok());
    Ok(Committed { commit, before_rebase, has_gone_back, submodules, must_keep: !worktrees.is_empty() })
}

/// Makes plain folders of the repositories that the agent created, as `cargo new` does, since git would commit none of
/// their files. Returns the folders that are worktrees instead.
async fn dissolve_nested_repositories(repo: &Repo) -> Result<Vec<Vec<u8>>> {
    let git_dir = |folder: &[u8]| repo.root().join(OsStr::from_bytes(folder)).join(".git");
    // `git add` takes one that has a commit for a submodule, though no other clone could get it.
    let declared = repo.submodules().await;
    for entry in repo.git(["ls-files", "-z", "--stage"]).entries().await? {
        let folder = entry.splitn(2, |byte| *byte == b'\t').nth(1).unwrap_or_default();
        if entry.starts_with(b"160000 ")
            && git_dir(folder).is_dir()
            && declared.iter().all(|(_, known)| known.as_bytes() != folder)
        {
            repo.git(["update-index", "--force-remove", "--"]).args([OsStr::from_bytes(folder)]).run().await?;
        }
    }
    loop {
        let mut folders = repo.git(["ls-files", "-z", "--others", "--exclude-standard"]).entries().await?;
        folders.retain(|name| name.ends_with(b"/"));
        let git_dirs: Vec<_> = folders.iter().map(|name| git_dir(name)).filter(|git_dir| git_dir.is_dir()).collect();
        if git_dirs.is_empty() {
            return Ok(folders);
        }
        git_dirs.iter().try_for_each(|git_dir| remove(git_dir).map_err(|cause| unusable(git_dir, cause)))?;
    }
}
