use std::collections::BTreeMap;
use std::path::Path;

use harness_proto::ledger::evidence::Checks;
use harness_proto::{Code, Name, RepoId, Result};
use schemars::{JsonSchema, Schema};
use serde::Deserialize;

/// A repository's `.harness/project.toml`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Project {
    /// The repository's id. Default: its root commit.
    pub repo: Option<RepoId>,
    /// The space for commands run in the repository. Default: the node's current space.
    pub space: Option<Name>,
    /// An edit needs a lease, and a guard that gets no answer denies. Default: `false`.
    pub strict: bool,
    /// Refuse a second writing agent in one worktree, rather than warn. Default: `false`.
    pub worktree_per_writer: bool,
    pub profiles: BTreeMap<Name, Profile>,
}

/// A named check.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// A check: a program and its arguments, which no shell reads.
    pub command: Argv,
    /// Files, from the repository's root, whose digests its receipts record.
    #[serde(default)]
    pub inputs: Vec<String>,
    /// Commands that print the versions of the tools that it uses, such as `[["rustc", "--version"]]`.
    #[serde(default)]
    pub toolchains: Vec<Argv>,
}

/// A program and its arguments. No shell reads them.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>")]
pub struct Argv(pub Vec<String>);

impl TryFrom<Vec<String>> for Argv {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        if words.is_empty() { Err("a command needs at least a program") } else { Ok(Self(words)) }
    }
}

impl Project {
    pub const PATH: &str = ".harness/project.toml";

    pub fn schema() -> Schema {
        crate::file::schema::<Self>()
    }

    /// The settings of the worktree at `root`, if it is enrolled.
    pub fn load(root: &Path) -> Result<Option<Self>> {
        crate::file::read(&root.join(Self::PATH))
    }

    pub fn parse(text: &str) -> Result<Self> {
        crate::file::parse(text, Self::PATH.as_ref())
    }

    /// Arguments for git. With no `repo`, the id is the last line of the first of these that prints any.
    pub fn root_commit_queries() -> impl Iterator<Item = Vec<&'static str>> {
        // The default branch first, so that a worktree on an orphan branch gets the same answer.
        // First parents only, so that merging in another history doesn't change it.
        let flags = ["--no-replace-objects", "rev-list", "--max-parents=0", "--first-parent", "--ignore-missing"];
        let tips: [&[&str]; 4] = [
            &["refs/remotes/origin/HEAD"],
            &["refs/heads/main", "refs/heads/master"],
            &["main-worktree/HEAD"],
            &["HEAD"],
        ];
        tips.into_iter().map(move |tip| [&flags, tip, &["--"]].concat())
    }

    pub fn profile(&self, name: &Name) -> Result<&Profile> {
        self.profiles.get(name).ok_or_else(|| {
            let hint = match self.profiles.keys().map(Name::as_str).collect::<Vec<_>>().join(", ") {
                known if known.is_empty() => format!("Add [profiles.{name}] with its `command` there."),
                known => format!("It has {known}."),
            };
            Code::NotFound.error(format!("{} has no profile {name}", Self::PATH), hint)
        })
    }

    /// These profiles' commands, as the project defines them now.
    pub fn checks(&self, names: &[Name]) -> Result<Checks> {
        names.iter().map(|name| Ok((name.clone(), self.profile(name)?.command.0.clone()))).collect()
    }
}
