use std::collections::BTreeMap;
use std::path::Path;

use harness_proto::ledger::evidence::Checks;
use harness_proto::{Code, Error, Name, RepoId, RepoPath, Result, Span};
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
    pub land: Option<Land>,
    pub work: Work,
}

/// Where finished work goes.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Land {
    /// The git remote to push to. Default: `.`, this clone, so nothing is pushed.
    pub remote: GitName,
    /// The branch that work lands on. Default: `harness/landed`.
    pub branch: GitName,
    /// Keep one pull request open from `branch` to this branch. Default: none.
    pub pull_request: Option<GitName>,
    /// The checks that each new tip must pass. Default: all of them.
    pub checks: Option<Vec<Name>>,
    /// Paths and globs in which a change waits for a person.
    pub review: Vec<RepoPath>,
}

/// What makes a new worktree usable, and the limits on an attempt.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Work {
    /// A command that runs in each new worktree, such as `["npm", "ci"]`.
    pub prepare: Option<Argv>,
    /// Ignored files or folders of the worker's checkout that each worktree gets. They are never committed.
    pub copy: Vec<RepoPath>,
    /// How long a worker's command, a check or `prepare` may run. `"0"` for no limit. Default: `2h`.
    pub time_limit: Option<Limit>,
    /// How long a worker's command may go with no output, no changed file and no call. `"0"` for no limit. Default: `30m`.
    pub silence_limit: Option<Limit>,
}

/// A duration, such as `90m`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Limit(pub Span);

impl TryFrom<String> for Limit {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse().map(Self)
    }
}

impl Work {
    /// `given` is the worker's flag, which outranks the file. `None` for no limit.
    pub fn time_limit(&self, given: Option<Span>) -> Option<Span> {
        choose_limit(given, self.time_limit, Span::seconds(2 * 60 * 60))
    }

    pub fn silence_limit(&self, given: Option<Span>) -> Option<Span> {
        choose_limit(given, self.silence_limit, Span::seconds(30 * 60))
    }
}

fn choose_limit(given: Option<Span>, written: Option<Limit>, default: Span) -> Option<Span> {
    Some(given.or(written.map(|Limit(span)| span)).unwrap_or(default)).filter(|limit| *limit > Span(0))
}

/// The name of a branch or a remote, which git can't mistake for an option or a pattern.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct GitName(String);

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

impl TryFrom<String> for GitName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let is_part = |part: &str| {
            !part.is_empty() && !part.starts_with(['.', '-']) && !part.ends_with('.') && !part.ends_with(".lock")
        };
        let is_plain = !name.contains(|c: char| c.is_control() || c.is_whitespace() || "~^:?*[\\".contains(c));
        let is_valid = is_plain
            && name.len() <= 200
            && !name.contains("..")
            && !name.contains("@{")
            && name.split('/').all(is_part);
        if is_valid || name == Land::THIS_CLONE {
            Ok(Self(name))
        } else {
            Err(format!("{name:?} is not the name of a branch or a remote"))
        }
    }
}

impl GitName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Land {
    pub const THIS_CLONE: &str = ".";
    pub const DEFAULT_BRANCH: &str = "harness/landed";
}

impl Default for Land {
    fn default() -> Self {
        let remote = GitName(Self::THIS_CLONE.into());
        Self {
            remote,
            branch: GitName(Self::DEFAULT_BRANCH.into()),
            pull_request: None,
            checks: None,
            review: Vec::new(),
        }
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
            Code::NotFound.error(format!("{} has no check named {name}", Self::PATH), hint)
        })
    }

    /// The names of the checks that each new tip must pass.
    pub fn landing_checks(&self) -> Vec<Name> {
        let named = self.land.as_ref().and_then(|land| land.checks.clone());
        named.unwrap_or_else(|| self.profiles.keys().cloned().collect())
    }

    /// These profiles' commands, as the project defines them now.
    pub fn checks(&self, names: &[Name]) -> Result<Checks> {
        names.iter().map(|name| Ok((name.clone(), self.profile(name)?.command.0.clone()))).collect()
    }
}
