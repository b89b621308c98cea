//! Edits that have been worked out and not yet made.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use harness_config::files::{Mode, write_atomic};
use harness_proto::{Error, Result, bom_of, without_bom};
use serde::Serialize;
use similar::Algorithm;
use similar::udiff::unified_diff;

use super::Action;
use crate::git::Repo;
use crate::process::capture::masker;

pub struct Plan {
    root: PathBuf,
    /// `None` for a bare repository.
    repo: Option<Repo>,
    action: Action,
    steps: Vec<Step>,
}

enum Step {
    Write {
        path: PathBuf,
        before: Option<String>,
        after: String,
        new_mode: u32,
    },
    Delete {
        path: PathBuf,
        before: String,
    },
    Move {
        from: PathBuf,
        to: PathBuf,
    },
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    /// Brings a file into a sparse checkout, since hosts and git read only the worktree.
    CheckOut {
        path: PathBuf,
    },
}

#[derive(Serialize)]
pub struct Change {
    pub file: String,
    pub action: &'static str,
    pub diff: String,
}

impl Plan {
    pub fn new(repo: &Repo, action: Action) -> Self {
        Self { repo: Some(repo.clone()), ..Self::for_bare(repo.root(), action) }
    }

    pub fn for_bare(git_dir: &Path, action: Action) -> Self {
        Self { root: git_dir.into(), repo: None, action, steps: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// `change` gets the file's text, if it has any, with no BOM and with LF line endings. It returns `None` for no file.
    pub fn rewrite(&mut self, path: &Path, change: impl FnOnce(Option<&str>) -> Result<Option<String>>) -> Result<()> {
        // AGENTS.md is often a link to CLAUDE.md, and must stay one.
        let is_link = path.is_symlink();
        let name = self.name(path);
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let left_out = self.left_out(&path)?;
        // A file may have several of our entries, and each edit goes on from the one before.
        let is_same_file =
            |step: &Step| matches!(step, Step::Write { .. } | Step::Delete { .. }) && step.path() == path;
        let (before, current) = match self.steps.iter().position(is_same_file).map(|at| self.steps.remove(at)) {
            Some(Step::Write { before, after, .. }) => (before, Some(after)),
            Some(Step::Delete { before, .. }) => (Some(before), None),
            _ => match fs::read_to_string(&path) {
                Err(cause) if cause.kind() == ErrorKind::NotFound => (left_out.clone(), left_out.clone()),
                Err(cause) => return Err(invalid_file(format!("can't read {name}: {cause}"))),
                Ok(text) => (Some(text.clone()), Some(text)),
            },
        };
        let saved = current.as_deref().unwrap_or_default();
        let is_crlf = saved.contains('\n') && saved.matches("\r\n").count() == saved.matches('\n').count();
        let convert = |text: &str, from, to| if is_crlf { text.replace(from, to) } else { text.into() };
        let plain = current.as_deref().map(|text| convert(without_bom(text), "\r\n", "\n"));
        let after = change(plain.as_deref()).map_err(|error| error.context(name))?.or(is_link.then(String::new));
        let as_saved = |text: String| bom_of(saved).to_owned() + &convert(&text, "\n", "\r\n");
        let after = after.map(as_saved);
        if after != before || self.action == Action::Install {
            self.check_out(&path)?;
        }
        match (after, before) {
            (after, before) if after == before => {}
            (Some(after), before) => self.steps.push(Step::Write { path, before, after, new_mode: 0o644 }),
            (None, before) => self.steps.push(Step::Delete { path, before: before.unwrap_or_default() }),
        }
        Ok(())
    }

    /// The text of a file, whether or not a sparse checkout leaves it out.
    pub fn read(&self, path: &Path) -> Result<Option<String>> {
        fs::read_to_string(path).map_or_else(|_| self.left_out(path), |text| Ok(Some(text)))
    }

    pub fn check_out(&mut self, path: &Path) -> Result<()> {
        if self.left_out(path)?.is_some() && self.steps.iter().all(|step| step.path() != path) {
            self.steps.insert(0, Step::CheckOut { path: path.into() });
        }
        Ok(())
    }

    pub fn link(&mut self, path: &Path, target: &Path) {
        if self.steps.iter().all(|step| step.path() != path) {
            self.steps.push(Step::Link { path: path.into(), target: target.into() });
        }
    }

    pub fn unlink(&mut self, path: &Path) {
        if self.steps.iter().all(|step| step.path() != path) {
            self.steps.push(Step::Delete { path: path.into(), before: String::new() });
        }
    }

    pub fn create_program(&mut self, path: &Path, text: String) {
        self.steps.push(Step::Write { path: path.into(), before: None, after: text, new_mode: 0o755 });
    }

    pub fn rename(&mut self, from: &Path, to: &Path) {
        self.steps.push(Step::Move { from: from.into(), to: to.into() });
    }

    pub fn moves(&self, path: &Path) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Move { from, .. } if from == path))
    }

    pub fn apply(&self) -> Result<()> {
        self.steps.iter().try_for_each(|step| {
            step.apply(self.repo.as_ref()).map_err(|cause| {
                let message = format!("can't change {}: {cause}", self.name(step.path()));
                Error::invalid(message, "Put that right and run this again; it does only what is left.")
            })
        })
    }

    pub fn changes(&self) -> Vec<Change> {
        // No lines of context are shown, since a host's file may hold secrets.
        let diff = |before: &str, after: &str| masker().mask(&unified_diff(Algorithm::Myers, before, after, 0, None));
        let show = |step: &Step| {
            let (action, diff) = match step {
                Step::Write { before: Some(before), after, .. } => ("edit", diff(before, after)),
                Step::Write { after, .. } => ("create", diff("", after)),
                Step::Delete { before, .. } => ("delete", diff(before, "")),
                Step::Move { to, .. } => ("move", format!("to {}", self.name(to))),
                Step::Link { target, .. } => ("link", format!("to {}", target.display())),
                Step::CheckOut { .. } => ("check-out", "The sparse checkout leaves it out.".into()),
            };
            Change { file: self.name(step.path()), action, diff }
        };
        self.steps.iter().map(show).collect()
    }

    fn left_out(&self, path: &Path) -> Result<Option<String>> {
        self.repo.as_ref().map_or(Ok(None), |repo| repo.left_out(path))
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).display().to_string()
    }
}

impl Step {
    fn path(&self) -> &Path {
        let (Self::Write { path, .. }
        | Self::Delete { path, .. }
        | Self::Move { from: path, .. }
        | Self::Link { path, .. }
        | Self::CheckOut { path }) = self;
        path
    }

    fn apply(&self, repo: Option<&Repo>) -> io::Result<()> {
        let folder = self.path().parent().unwrap_or("/".as_ref());
        let remove_empty_folders = |()| drop(folder.ancestors().take(2).try_for_each(fs::remove_dir));
        match self {
            Self::Write { path, after, new_mode, .. } => {
                fs::create_dir_all(folder)?;
                write_atomic(path, after, Mode::KeepOr(*new_mode))
            }
            Self::Delete { path, .. } => fs::remove_file(path).map(remove_empty_folders),
            Self::Move { from, to } => {
                to.parent().into_iter().try_for_each(fs::create_dir_all)?;
                fs::rename(from, to).map(remove_empty_folders)
            }
            Self::Link { path, target } => fs::create_dir_all(folder).and_then(|()| symlink(target, path)),
            Self::CheckOut { path } => repo.map_or(Ok(()), |repo| repo.check_out(path)).map_err(io::Error::other),
        }
    }
}

pub fn invalid_file(fault: impl Into<String>) -> Error {
    harness_proto::Code::InvalidConfig.error(fault, "Nothing was changed. Correct that file, and run this again.")
}
