//! The repository as it was when a run started, and a fresh copy of it for each trial.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use harness_proto::{Digest, Error, Result};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::config::STORE_FOLDER;
use crate::harness::digest_of;
use crate::{Harness, Project, Surface, files};

/// The folder of a snapshot or a copy that holds the files.
pub const REPO: &str = "repo";
const MAX_ENTRIES: usize = 100_000;
const MAX_BYTES: u64 = 1 << 30;

pub struct Snapshot {
    folder: TempDir,
    /// Paths relative to the root, with each folder before its contents.
    entries: Vec<(PathBuf, Entry)>,
    surfaces: Vec<(Surface, PathBuf, Permissions)>,
    protected: Vec<(String, u64, Digest)>,
    /// Where the tasks would be, if they were copied.
    tasks: Vec<PathBuf>,
    pub digest: Digest,
}

enum Entry {
    Folder,
    File,
    Link(PathBuf),
}

impl Snapshot {
    /// Leaves out what git ignores, which is where secrets are kept, and the tasks, which hold the holdout.
    pub fn take(project: &Project, folder: TempDir, mut left_out: BTreeSet<PathBuf>) -> Result<Self> {
        let root = &project.root;
        let frozen = folder.path().join(REPO);
        let mut ignored = ignored(root)?;
        let surface_files = project.surfaces().map(|(_, path)| project.file(path));
        let needed: Vec<_> = project.protected.iter().map(|path| project.file(path)).collect();
        // With no confinement there are no mounts, so what `read` names is copied.
        ignored.retain(|path| project.config.sandbox.read.iter().all(|mounted| root.join(mounted) != *path));
        left_out.extend(surface_files.chain(project.task_files.clone()).chain([folder.path().into()]));
        let is_wanted = |path: &Path| {
            let is_ours = path.file_name().is_some_and(|name| name == ".git" || name == STORE_FOLDER);
            let is_ignored = path.ancestors().any(|step| step != root && ignored.contains(step));
            let is_needed = || needed.iter().any(|file| file.starts_with(path));
            !is_ours && !left_out.contains(path) && (!is_ignored || is_needed())
        };

        let unreadable = |cause: io::Error| {
            Error::invalid(format!("can't copy {}: {cause}", root.display()), "Have git ignore what is not needed.")
        };
        let mut entries = Vec::new();
        let mut parts = Vec::new();
        let mut bytes = 0;
        fs::create_dir(&frozen).map_err(files::unwritable(&frozen))?;
        let walk = WalkDir::new(root).min_depth(1).sort_by(|a, b| a.file_name().cmp(b.file_name()));
        for found in walk.into_iter().filter_entry(|found| is_wanted(found.path())) {
            let mut add = |found: walkdir::DirEntry| {
                let source = found.path();
                let facts = found.path().symlink_metadata()?;
                let path = source.strip_prefix(root).map_err(io::Error::other)?;
                bytes += facts.len();
                if bytes > MAX_BYTES || entries.len() == MAX_ENTRIES {
                    return Err(io::Error::other(format!("it has over {MAX_BYTES} bytes or {MAX_ENTRIES} files")));
                }
                let entry = match facts.file_type() {
                    kind if kind.is_dir() => Entry::Folder,
                    kind if kind.is_file() => Entry::File,
                    kind if kind.is_symlink() => Entry::Link(source.read_link()?),
                    _ => return Ok(()),
                };
                entry.put(source, &frozen.join(path))?;
                let content = match &entry {
                    Entry::Folder => None,
                    Entry::File => {
                        Some(format!("{} {}", facts.permissions().mode() & 0o100, hash(&frozen.join(path))?))
                    }
                    Entry::Link(target) => Some(format!("-> {}", target.display())),
                };
                parts.extend(content.map(|content| digest_of([path.as_os_str().as_bytes(), content.as_bytes()]).0));
                entries.push((path.to_owned(), entry));
                Ok(())
            };
            found.map_err(io::Error::other).and_then(&mut add).map_err(unreadable)?;
        }

        let surfaces = project
            .surfaces()
            .map(|(surface, path)| Ok((surface, path.as_str().into(), project.file(path).metadata()?.permissions())));
        let protected = project.protected.iter().map(|path| {
            let file = frozen.join(path.as_str());
            Ok((path.to_string(), file.metadata()?.len(), hash(&file)?))
        });
        let is_copied =
            |path: &io::Result<_>| !path.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::NotFound);
        Ok(Self {
            surfaces: surfaces.collect::<io::Result<_>>().map_err(unreadable)?,
            protected: protected.filter(is_copied).collect::<io::Result<_>>().map_err(unreadable)?,
            tasks: project.task_files.iter().filter_map(|file| Some(file.strip_prefix(root).ok()?.into())).collect(),
            digest: digest_of(parts),
            entries,
            folder,
        })
    }

    /// Like a copy, with no files.
    pub fn empty(&self) -> Result<TempDir> {
        let folder = tempfile::tempdir_in(self.folder.path());
        let made = folder.and_then(|folder| fs::create_dir(folder.path().join(REPO)).map(|()| folder));
        made.map_err(files::unwritable(self.folder.path()))
    }

    pub fn copy(&self, harness: &Harness) -> Result<TempDir> {
        let folder = self.empty()?;
        let copy = || {
            let frozen = self.folder.path().join(REPO);
            let repo = folder.path().join(REPO);
            self.entries.iter().try_for_each(|(path, entry)| entry.put(&frozen.join(path), &repo.join(path)))?;
            for (surface, path, permissions) in &self.surfaces {
                let file = repo.join(path);
                file.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::write(&file, &*harness.text(*surface))?;
                fs::set_permissions(&file, permissions.clone())?;
            }
            Ok(folder)
        };
        copy().map_err(files::unwritable(self.folder.path()))
    }

    /// The evaluator's files that are no longer what they were in this copy, and any tasks that were planted there.
    pub fn tampered(&self, repo: &Path) -> Vec<String> {
        let is_intact = |(path, bytes, digest): &&(String, u64, Digest)| {
            let Ok(file) = path.parse().and_then(|path| files::inside(repo, &path)) else { return false };
            file.metadata().is_ok_and(|now| now.is_file() && now.len() == *bytes) && hash(&file).ok() == Some(*digest)
        };
        let planted = self.tasks.iter().filter(|path| repo.join(path).symlink_metadata().is_ok());
        let changed = self.protected.iter().filter(|file| !is_intact(file)).map(|(path, ..)| path.clone());
        Vec::from_iter(changed.chain(planted.map(|path| path.display().to_string())).collect::<BTreeSet<_>>())
    }
}

impl Entry {
    fn put(&self, source: &Path, target: &Path) -> io::Result<()> {
        match self {
            Self::Folder => fs::create_dir(target),
            Self::File => fs::copy(source, target).map(drop),
            Self::Link(to) => symlink(to, target),
        }
    }
}

fn hash(file: &Path) -> io::Result<Digest> {
    Digest::of_reader(BufReader::new(File::open(file)?))
}

/// Nothing, where git finds no repository.
fn ignored(root: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut git = Command::new("git");
    git.args("-c core.fsmonitor=false ls-files -z --others --ignored --exclude-standard --directory".split(' '));
    for variable in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        git.env_remove(variable);
    }
    let cause = match git.env("LC_ALL", "C").current_dir(root).stdin(Stdio::null()).output() {
        Ok(listed) if listed.status.success() => {
            return Ok(listed.stdout.split(|byte| *byte == 0).map(|path| root.join(OsStr::from_bytes(path))).collect());
        }
        Ok(refused) => String::from_utf8_lossy(&refused.stderr).trim().to_owned(),
        // With no git to ask, only what looks like a repository is refused.
        Err(_) if !root.ancestors().any(|dir| dir.join(".git").is_file() || dir.join(".git/HEAD").exists()) => {
            return Ok(BTreeSet::new());
        }
        Err(cause) => cause.to_string(),
    };
    // A worktree whose repository has gone is "not a git repository: PATH", and may hold ignored secrets.
    if cause.contains("not a git repository (or any") {
        return Ok(BTreeSet::new());
    }
    Err(Error::invalid(
        format!("git can't list the ignored files: {cause}"),
        "Make `git status` work in the repository.",
    ))
}
