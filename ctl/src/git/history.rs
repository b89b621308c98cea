//! Reading, merging and writing commits, with no worktree and no index.

use harness_proto::{CommitId, Error, Result, TreeId};

use super::{Repo, complaint};

/// For a commit that must come out the same on every machine, and for a user who has given git no name.
const OUR_NAME: &str = "harnessd";
const OUR_EMAIL: &str = "harnessd@localhost";

pub struct Commit {
    pub id: CommitId,
    pub parents: Vec<CommitId>,
    pub author: Author,
    pub message: String,
}

#[derive(Clone)]
pub struct Author {
    name: String,
    email: String,
    date: String,
}

pub struct Merged {
    /// It has markers in the files that conflict.
    pub tree: TreeId,
    pub conflicts: Vec<String>,
}

impl Repo {
    pub async fn resolve(&self, revision: &str) -> Result<Option<CommitId>> {
        let name = format!("{revision}^{{commit}}");
        let found = self.git(["rev-parse", "--verify", "--quiet", "--end-of-options", &name]).text().await;
        found.ok().map(|id| id.parse()).transpose()
    }

    pub async fn tree(&self, commit: &CommitId) -> Result<TreeId> {
        self.git(["rev-parse", "--verify", &format!("{commit}^{{tree}}")]).text().await?.parse()
    }

    /// Whether `commit` is `tip` or an ancestor of it. One that this clone lacks is not.
    pub async fn contains(&self, tip: &CommitId, commit: &CommitId) -> Result<bool> {
        Ok(tip == commit || self.git(["merge-base", "--is-ancestor", commit.as_str(), tip.as_str()]).succeeds().await?)
    }

    pub async fn merge_base(&self, one: &CommitId, other: &CommitId) -> Result<Option<CommitId>> {
        let found = self.git(["merge-base", one.as_str(), other.as_str()]).text().await;
        found.ok().map(|id| id.parse()).transpose()
    }

    /// The commits that `git log` selects with these arguments.
    pub async fn log(&self, selection: &[&str]) -> Result<Vec<Commit>> {
        let format = "--format=%H%n%P%n%an%n%ae%n%ad%n%B";
        let log = self
            .git(["log", "-z", "--date=raw", "--no-notes", "--encoding=UTF-8", format])
            .args(selection)
            .args(["--"]);
        let parse = |entry: &Vec<u8>| {
            let entry = String::from_utf8_lossy(entry);
            let mut lines = entry.splitn(6, '\n');
            let mut next = || lines.next().unwrap_or_default().to_owned();
            Ok(Commit {
                id: next().parse()?,
                parents: next().split_whitespace().map(str::parse).collect::<Result<_>>()?,
                author: Author { name: next(), email: next(), date: next() },
                message: next(),
            })
        };
        log.entries().await?.iter().map(parse).collect()
    }

    /// The files that differ, of those that git's `pathspecs` match, or with none of all.
    pub async fn files_between(
        &self,
        base: &CommitId,
        commit: &CommitId,
        pathspecs: &[String],
    ) -> Result<Vec<Vec<u8>>> {
        let diff = self.git(["diff-tree", "-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none"]);
        diff.args([base.as_str(), commit.as_str(), "--"]).args(pathspecs).entries().await
    }

    /// Puts the difference from `base` to its descendant `theirs` onto `ours`, whatever history `ours` has.
    pub async fn merge(&self, base: &CommitId, ours: &CommitId, theirs: &CommitId) -> Result<Merged> {
        if base == ours {
            return Ok(Merged { tree: self.tree(theirs).await?, conflicts: Vec::new() });
        }
        // Before git 2.40 the base can't be named, so it is made the only ancestor that the two share.
        let ours = self.commit_as_us(&format!("{ours}^{{tree}}"), &[base], "The target branch", "@0 +0000").await?;
        self.merge_histories(&ours, theirs).await
    }

    pub async fn merge_histories(&self, ours: &CommitId, theirs: &CommitId) -> Result<Merged> {
        let flags = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "--allow-unrelated-histories", "-z"];
        let output = self.git(flags).args([ours.as_str(), theirs.as_str()]).output().await?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut entries = text.split('\0').filter(|entry| !entry.is_empty());
        let Some(tree) = entries.next().and_then(|tree| tree.parse().ok()) else {
            return Err(Error::invalid(
                format!("git can't merge: {}", complaint(&output)),
                "Landing needs git 2.38 or later.",
            ));
        };
        let mut conflicts: Vec<_> = entries.map(String::from).collect();
        // Some conflicts, such as a folder that was renamed two ways, belong to no file.
        if conflicts.is_empty() && !output.status.success() {
            conflicts.push(".".into());
        }
        Ok(Merged { tree, conflicts })
    }

    /// Makes a commit as the user, and moves no branch.
    pub async fn commit(
        &self,
        tree: &TreeId,
        parents: &[&CommitId],
        message: &str,
        author: Option<&Author>,
    ) -> Result<CommitId> {
        let commit = |variables: Vec<(&'static str, &str)>| {
            let author =
                author.filter(|author| !author.name.is_empty()).into_iter().flat_map(|Author { name, email, date }| {
                    [
                        ("GIT_AUTHOR_NAME", name.clone()),
                        ("GIT_AUTHOR_EMAIL", email.clone()),
                        ("GIT_AUTHOR_DATE", format!("@{date}")),
                    ]
                });
            self.git(["commit-tree", tree.as_str()])
                .args(parents.iter().flat_map(|parent| ["-p", parent.as_str()]))
                .envs(variables)
                .envs(author)
                .input(message)
                .text()
        };
        match commit(Vec::new()).await {
            Err(_) if !self.git(["var", "GIT_COMMITTER_IDENT"]).succeeds().await? => {
                commit(our_identity().into()).await
            }
            made => made,
        }?
        .parse()
    }

    /// Makes a commit that has the same id wherever it is made.
    pub async fn commit_as_us(&self, tree: &str, parents: &[&CommitId], message: &str, date: &str) -> Result<CommitId> {
        let commit = self.git(["commit-tree", tree]).args(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
        let dates = [("GIT_AUTHOR_DATE", date), ("GIT_COMMITTER_DATE", date)];
        commit.envs(our_identity()).envs(dates).input(message).text().await?.parse()
    }
}

fn our_identity() -> [(&'static str, &'static str); 4] {
    [
        ("GIT_AUTHOR_NAME", OUR_NAME),
        ("GIT_AUTHOR_EMAIL", OUR_EMAIL),
        ("GIT_COMMITTER_NAME", OUR_NAME),
        ("GIT_COMMITTER_EMAIL", OUR_EMAIL),
    ]
}
