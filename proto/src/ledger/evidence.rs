//! What a run records, and the one rule for when it proves that some files pass a check.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{CommitId, Digest, Error, Finding, Label, Name, RepoId, Result, Ruling, Timestamp, TreeId, canonical};

const MAX_CHECKS: usize = 16;
const MAX_CHECK_BYTES: usize = 16 * 1024;

/// Named checks, each with its command.
pub type Checks = BTreeMap<Name, Vec<String>>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedCheck {
    pub name: Name,
    pub command: Vec<String>,
}

/// Where an item landed, and the checks that the branch's new tip passed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Landed {
    pub branch: Label,
    /// The item's last commit.
    pub commit: CommitId,
    /// The commit that the branch moved to, which also has the rest of the item's batch, and its tree.
    pub tip: CommitId,
    pub tree: TreeId,
    pub checks: Vec<Name>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    /// Tells apart two runs that are otherwise alike.
    #[schemars(with = "String")]
    pub run_id: Uuid,
    /// With secrets masked. The digest is of the real words.
    pub command: Vec<String>,
    pub command_digest: Digest,
    pub profile: Option<Name>,
    /// Where it ran, from the repository's root, which is `.`.
    pub directory: Option<String>,
    /// 128 plus the signal's number for a command that a signal ended.
    pub exit_code: u8,
    /// The command was stopped because its lease was lost.
    pub lease_lost: bool,
    /// It was passed a signal that asks it to stop, or it failed once nobody was reading its output.
    pub interrupted: bool,
    pub started_at: Timestamp,
    pub finished_at: Timestamp,
    /// The working files when the command started and when it ended; null outside a repository.
    pub source: Option<Source>,
    pub source_after: Option<Source>,
    pub output: OutputDigests,
    #[serde(flatten)]
    pub build: Build,
}

/// The state of a repository's working files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub repo: Option<RepoId>,
    pub commit: Option<String>,
    /// What `git add -A && git write-tree` would give.
    pub tree: TreeId,
    pub clean: bool,
    /// The files are not what `tree` shows: changed in a submodule or where git doesn't look, or not checked out.
    pub beyond_tree: bool,
    pub source_state_id: Digest,
    /// The same, less the files that the user's own ignore rules keep out of `tree`.
    pub files_id: Digest,
}

/// Files that are to be judged: a revision's, or the working ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Files {
    pub repo: Option<RepoId>,
    pub tree: TreeId,
    /// Of working files, since git can map other bytes and modes to the same tree.
    pub files_id: Option<Digest>,
}

/// What a run was declared to depend on, besides its source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Build {
    pub inputs: Vec<Input>,
    pub toolchains: Vec<Toolchain>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Input {
    pub path: String,
    #[serde(flatten)]
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Toolchain {
    pub command: Vec<String>,
    /// What the command printed.
    pub version: String,
    /// Of the program's own file.
    pub digest: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Content {
    pub digest: Digest,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutputDigests {
    /// Of every byte, as the command wrote it.
    pub stdout: Content,
    pub stderr: Content,
    /// Of the [`Logs`] that its node keeps.
    pub logs: Digest,
}

/// As much of a run's output as is kept, with secrets masked.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Logs {
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
}

/// What the release gate decided.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub decision: Ruling,
    pub files: Files,
    /// The commit whose files these are; null if they have uncommitted changes.
    pub commit: Option<String>,
    pub checks: Vec<Finding>,
    /// The grant that allowed it.
    pub grant: Option<u64>,
}

/// Why a run proves nothing about a check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortfall {
    OtherCommand,
    OtherFiles,
    Failed(u8),
    Stopped,
    OtherDirectory,
    ChangedFiles,
}

pub fn command_digest(command: &[String]) -> Result<Digest> {
    canonical::to_string(&command).map(Digest::of)
}

/// Refuses checks that break a limit, or that have nothing to run.
pub fn check_checks(checks: &Checks) -> Result<()> {
    Error::at_most(MAX_CHECKS, checks.len(), "required checks")?;
    Error::at_most(MAX_CHECK_BYTES, canonical::to_string(checks)?.len(), "bytes of required checks")?;
    match checks.iter().find(|(_, command)| command.is_empty()) {
        Some((name, _)) => Err(Error::invalid(format!("the check {name} has no command"), "Give it one.")),
        None => Ok(()),
    }
}

impl Run {
    /// Whether this run shows that `files` pass the check with this command.
    pub fn proves(&self, command: Digest, files: &Files) -> Result<(), Shortfall> {
        let is_of = |source: &Option<Source>| source.as_ref().is_some_and(|source| source.is(files));
        let rules = [
            (self.command_digest == command, Shortfall::OtherCommand),
            (is_of(&self.source), Shortfall::OtherFiles),
            (!self.lease_lost && !self.interrupted, Shortfall::Stopped),
            (self.directory.as_deref() == Some("."), Shortfall::OtherDirectory),
            (self.exit_code == 0, Shortfall::Failed(self.exit_code)),
            (is_of(&self.source_after), Shortfall::ChangedFiles),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, shortfall)| Err(shortfall))
    }
}

impl Source {
    pub fn files(&self) -> Files {
        Files { repo: self.repo.clone(), tree: self.tree.clone(), files_id: Some(self.files_id) }
    }

    /// Content alone decides, so a fork's or a shallow clone's run counts too.
    fn is(&self, files: &Files) -> bool {
        self.tree == files.tree && files.files_id.map_or(!self.beyond_tree, |id| id == self.files_id)
    }
}

impl Logs {
    pub fn digest(&self) -> Result<Digest> {
        canonical::to_string(self).map(Digest::of)
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OtherCommand => f.write_str("was of another command"),
            Self::OtherFiles => f.write_str("was on files that differ where git doesn't show it: line endings, modes, submodules or a partial checkout"),
            Self::Failed(code) => write!(f, "exited with {code}"),
            Self::Stopped => f.write_str("was stopped before its end"),
            Self::OtherDirectory => f.write_str("was not started at the repository's root"),
            Self::ChangedFiles => f.write_str("changed the files as it ran; have git ignore what it writes"),
        }
    }
}
