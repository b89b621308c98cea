//! The repository's default branch.

use harness_proto::Result;

use super::{Repo, bytes, text};

/// A branch of this clone or of a remote.
pub struct Branch {
    /// Such as `origin/main`.
    pub name: String,
    pub commit: String,
    /// A remote says that this is its default.
    pub is_remote_head: bool,
}

impl Repo {
    /// A remote's own word comes first, and then its branches come before this clone's, on which anyone can commit.
    pub fn default_branch(&self) -> Result<Option<Branch>> {
        let mut remotes = self.remotes()?;
        remotes.sort_by_key(|remote| remote != "origin");
        let configured = text(self.checkout.git().args(["config", "init.defaultBranch"])).ok();
        let usual: Vec<_> = ["main", "master"].into_iter().chain(configured.as_deref()).collect();
        let of_remote = |remote| ["HEAD"].iter().chain(&usual).map(move |name| format!("refs/remotes/{remote}/{name}"));
        let wanted: Vec<_> =
            remotes.iter().flat_map(of_remote).chain(usual.iter().map(|name| format!("refs/heads/{name}"))).collect();
        let mut found = self.branches(&wanted)?;
        found.retain(|(reference, _)| wanted.contains(reference));
        let first = found.into_iter().min_by_key(|(reference, _)| wanted.iter().position(|name| name == reference));
        Ok(first.map(|(_, branch)| branch))
    }

    pub fn all_branches(&self) -> Result<Vec<Branch>> {
        Ok(self
            .branches(&["refs/heads".into(), "refs/remotes".into()])?
            .into_iter()
            .map(|(_, branch)| branch)
            .collect())
    }

    pub fn remotes(&self) -> Result<Vec<String>> {
        Ok(text(self.checkout.git().arg("remote"))?.lines().map(Into::into).collect())
    }

    pub fn is_ancestor(&self, commit: &str, of: &str) -> bool {
        bytes(self.checkout.git().args(["--no-replace-objects", "merge-base", "--is-ancestor", commit, of])).is_ok()
    }

    /// Each branch under `patterns`, with its reference's full name.
    fn branches(&self, patterns: &[String]) -> Result<Vec<(String, Branch)>> {
        let format =
            "--format=%(refname) %(objectname) %(if)%(symref)%(then)%(symref:lstrip=2)%(else)%(refname:lstrip=2)%(end)";
        let listed = text(self.checkout.git().args(["for-each-ref", format]).args(patterns))?;
        let parse = |line: &str| {
            let [reference, commit, name] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            Some((
                reference.into(),
                Branch { name: name.into(), commit: commit.into(), is_remote_head: reference.ends_with("/HEAD") },
            ))
        };
        Ok(listed.lines().filter_map(parse).collect())
    }
}
