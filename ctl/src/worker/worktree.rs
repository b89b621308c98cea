//! A worktree that a worker makes outside the user's checkout, fills, and removes once its work is saved.
//!
//! Each has a folder of its own, with the worktree, a lock, and for an attempt its record and its brief.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use harness_config::files::{Mode, write_atomic};
use harness_config::{Home, Project};
use harness_proto::{Code, CommitId, Error, Result, TreeId};

use crate::git::Repo;
use crate::ops::landing::record::{self, AttemptRecord, WORKTREE_VARIABLE};
use crate::ops::landing::target::Target;

const LOCK_FILE: &str = "lock";
const PYTHON_FILES: [&str; 3] = ["pyproject.toml", "setup.py", "setup.cfg"];

pub struct Worktree {
    folder: PathBuf,
    root: PathBuf,
    _lock: File,
}

impl Worktree {
    /// Nothing is checked out in it yet.
    pub async fn create(home: &Home, target: &Target, name: &str, at: &CommitId) -> Result<Self> {
        let parent = folder_of(home, target);
        // Under the clone's lock, so that nobody takes the folder for an abandoned one before it has its own.
        let _clone = target.repo.lock_clone().await?;
        let made = fs::create_dir_all(&parent)
            .and_then(|()| tempfile::Builder::new().prefix(&format!("{name}-")).tempdir_in(&parent));
        let folder = made.map_err(|cause| unusable(&parent, cause))?.keep();
        let worktree = Self::lock(&folder, target).map_err(|cause| unusable(&folder, cause))?;
        let add = target.repo.git(["worktree", "add", "--quiet", "--no-checkout", "--detach"]);
        add.args([worktree.root.as_os_str(), at.as_str().as_ref()]).run().await?;
        Ok(worktree)
    }

    /// The worktrees of this clone whose workers have died.
    pub async fn abandoned(home: &Home, target: &Target) -> Result<Vec<Self>> {
        let Ok(entries) = fs::read_dir(folder_of(home, target)) else { return Ok(Vec::new()) };
        let _clone = target.repo.lock_clone().await?;
        Ok(entries.flatten().filter_map(|entry| Self::lock(&entry.path(), target).ok()).collect())
    }

    fn lock(folder: &Path, target: &Target) -> io::Result<Self> {
        let lock = File::create(folder.join(LOCK_FILE))?;
        lock.try_lock()?;
        let folder = folder.canonicalize()?;
        // It has the checkout's name, which some tools take for the project's.
        let name = target.repo.root().file_name().unwrap_or("work".as_ref());
        Ok(Self { root: folder.join("tree").join(name), folder, _lock: lock })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn repo(&self, project: &Project) -> Result<Repo> {
        Repo::worktree_at(&self.root, project.clone())
    }

    /// For the commands that run in it.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let mut variables = vec![(WORKTREE_VARIABLE, self.root.clone().into())];
        // An editable install points at the user's checkout, whose code the checks would test in place of this.
        if PYTHON_FILES.iter().any(|name| self.root.join(name).is_file()) {
            let inherited = std::env::var_os("PYTHONPATH");
            let folders = [self.root.join("src"), self.root.clone()]
                .into_iter()
                .chain(inherited.iter().flat_map(std::env::split_paths));
            variables.extend(std::env::join_paths(folders).map(|joined| ("PYTHONPATH", joined)));
            variables.push(("PYTHONDONTWRITEBYTECODE", "1".into()));
        }
        variables
    }

    /// A file beside the worktree.
    pub fn write(&self, name: &str, content: &str) -> Result<PathBuf> {
        let path = self.folder.join(name);
        fs::write(&path, content).map_err(|cause| unusable(&path, cause))?;
        Ok(path)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap_or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        self.folder.join(name).exists()
    }

    /// From the first record on, the worktree is not removed until its work is saved.
    pub fn write_record(&self, record: &AttemptRecord) -> Result<()> {
        let path = self.record_file();
        write_atomic(&path, serde_json::to_vec(record).map_err(Error::internal)?, Mode::Private)
            .map_err(|cause| unusable(&path, cause))
    }

    /// The attempt that the board has not heard the end of.
    pub fn open_attempt(&self) -> Option<AttemptRecord> {
        AttemptRecord::beside(&self.root)
    }

    pub fn close_attempt(&self) {
        let _ = fs::remove_file(self.record_file());
    }

    fn record_file(&self) -> PathBuf {
        self.root.with_file_name(record::FILE_NAME)
    }

    /// Makes the files exactly `commit`'s, or with `files` that tree's as changes on top of it.
    pub async fn check_out(&self, target: &Target, commit: &CommitId, files: Option<&TreeId>) -> Result<()> {
        let repo = self.repo(&Project::default())?;
        // A new worktree inherits the checkout's sparse patterns, and a check must see every file.
        if repo.git_dir().join("info/sparse-checkout").exists() {
            repo.git(["sparse-checkout", "disable"]).run().await?;
        }
        let lfs_remote = format!("remote.lfsdefault={}", target.remote().unwrap_or("origin"));
        let settings = ["-c", "core.sparseCheckout=false", "-c", "checkout.workers=0", "-c", &lfs_remote];
        repo.git(settings)
            .args(["read-tree", "--reset", "-u", files.map_or(commit.as_str(), TreeId::as_str)])
            .run()
            .await?;
        repo.git(["update-ref", "--no-deref", "HEAD", commit.as_str()]).run().await?;
        repo.fill_submodules().await
    }

    /// Takes away every file that git doesn't track.
    pub async fn clean(&self) -> Result<()> {
        self.repo(&Project::default())?.git(["clean", "--quiet", "-ffdx"]).run().await
    }

    /// Brings in the ignored files that the project lists, from the worker's own checkout.
    pub async fn copy_in(&self, target: &Target, project: &Project) -> Result<()> {
        let repo = self.repo(project)?;
        for path in &project.work.copy {
            let from = target.repo.root().join(path.as_str());
            let to = self.root.join(path.as_str());
            if !from.exists() {
                continue;
            }
            let name = format!("./{path}{}", if from.is_dir() { "/" } else { "" });
            if !repo.git(["check-ignore", "--quiet", "--", &name]).succeeds().await? {
                let hint = format!("Add it to .gitignore on {}, or take it out of [work] copy.", target.name());
                return Err(
                    Code::InvalidConfig.error(format!("[work] copy names {path}, which git doesn't ignore"), hint)
                );
            }
            let copying = tokio::task::spawn_blocking(move || copy(&from, &to).map_err(|cause| unusable(&from, cause)));
            copying.await.map_err(Error::internal)??;
        }
        Ok(())
    }

    /// The files that differ from what was checked out, and that git doesn't ignore.
    pub async fn touched(&self) -> Result<Vec<Vec<u8>>> {
        let flags =
            ["ls-files", "-z", "--modified", "--others", "--exclude-standard", "--directory", "--no-empty-directory"];
        self.repo(&Project::default())?.git(flags).entries().await
    }

    /// The ignored files, with a folder standing for all that is in it.
    pub async fn ignored(&self) -> Result<BTreeSet<Vec<u8>>> {
        let flags = ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        Ok(self.repo(&Project::default())?.git(flags).entries().await?.into_iter().collect())
    }

    /// Deletes the ignored files that have come since `before`, so that no check can pass by a file that won't land.
    /// Returns their names.
    pub async fn forget_ignored_since(&self, before: &BTreeSet<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let is_new = |name: &&Vec<u8>| {
            !before.iter().any(|old| old.starts_with(name) || (old.ends_with(b"/") && name.starts_with(old)))
        };
        let names: Vec<_> = self.ignored().await?.iter().filter(is_new).cloned().collect();
        let added: Vec<_> = names.iter().map(|name| self.root.join(OsStr::from_bytes(name))).collect();
        let removing = tokio::task::spawn_blocking(move || {
            added.iter().try_for_each(|path| remove(path).map_err(|cause| unusable(path, cause)))
        });
        removing.await.map_err(Error::internal)?.map(|()| names)
    }

    /// Fails, and leaves it for a later worker, if something in it can't be deleted.
    pub async fn remove(self, target: &Target) -> Result<()> {
        let root = self.root.clone();
        let removing = tokio::task::spawn_blocking(move || remove(&root).map_err(|cause| unusable(&root, cause)));
        removing.await.map_err(Error::internal)??;
        let _clone = target.repo.lock_clone().await?;
        // Git may never have heard of it. `prune` would also take the user's worktrees on a disk that is unplugged.
        target.repo.git(["worktree", "remove", "--force", "--force"]).args([&self.root]).output().await?;
        remove(&self.folder).map_err(|cause| unusable(&self.folder, cause))
    }

    /// Moves it out of the workers' sight, for a person to look into.
    pub async fn set_aside(self, target: &Target) -> Result<PathBuf> {
        let name = self.folder.file_name().unwrap_or_default();
        let kept = self.folder.parent().unwrap_or(&self.folder).with_file_name("kept").join(name);
        let _clone = target.repo.lock_clone().await?;
        fs::create_dir_all(&kept)
            .and_then(|()| fs::rename(&self.folder, &kept))
            .map_err(|cause| unusable(&kept, cause))?;
        let root = kept.join(self.root.strip_prefix(&self.folder).map_err(Error::internal)?);
        target.repo.git(["worktree", "repair"]).args([&root]).output().await?;
        Ok(root)
    }
}

fn folder_of(home: &Home, target: &Target) -> PathBuf {
    home.worktrees_dir().join(&target.clone.hex()[..12])
}

/// Follows a link at the top, as a shared `.env` often is, and keeps those below it.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.parent().unwrap_or(to))?;
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let to = to.join(entry.file_name());
        match entry.file_type()? {
            kind if kind.is_symlink() => std::os::unix::fs::symlink(entry.path().read_link()?, to)?,
            kind if kind.is_dir() || kind.is_file() => copy(&entry.path(), &to)?,
            _ => {}
        }
    }
    Ok(())
}

pub fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            // Some tools, such as Go's, make their folders read-only.
            std::process::Command::new("chmod").args(["-R", "u+rwX"]).arg(path).output()?;
            fs::remove_dir_all(path)
        }),
        _ => fs::remove_file(path),
    }
}

pub fn unusable(path: &Path, cause: io::Error) -> Error {
    Error::invalid(
        format!("can't use {}: {cause}", path.display()),
        "Check the disk's room, and that folder's permissions.",
    )
}
