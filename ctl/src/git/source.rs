//! The state of the working files, found without changing the user's index or adding to their objects.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;
use std::thread;

use harness_config::Project;
use harness_proto::ledger::evidence::{Files, Source};
use harness_proto::{Error, Result, TreeId};

use super::manifest::unreadable;
use super::{Checkout, Repo, bytes, text};

/// A file that is deleted while git looks at it fails the capture, and other jobs may be at work here.
const TRIES: usize = 5;

/// A commit and its tree.
type Revision = (String, TreeId);

impl Repo {
    pub fn source(&self) -> Result<Source> {
        thread::scope(|threads| {
            let repo = threads.spawn(|| self.known_id());
            let source =
                (1..TRIES).fold(self.checkout.source(), |source, _| source.or_else(|_| self.checkout.source()))?;
            Ok(Source { repo: join(repo)?, ..source })
        })
    }

    /// The files of a revision, or with none the working files, and the commit that they are, if any.
    pub fn files(&self, revision: Option<&str>) -> Result<(Files, Option<String>)> {
        let Some(revision) = revision else {
            let source = self.source()?;
            return Ok((source.files(), source.commit.filter(|_| source.clean)));
        };
        let (commit, tree) = self.checkout.revision(revision)?.ok_or_else(|| {
            harness_proto::Code::NotFound
                .error(format!("this repository has no commit {revision:?}"), "Check its name, or fetch it.")
        })?;
        Ok((Files { repo: self.known_id()?, tree, files_id: None }, Some(commit)))
    }

    /// The project file that a commit has, if any.
    pub fn project_at(&self, commit: &str) -> Result<Option<Project>> {
        let file = text(self.checkout.git().args(["cat-file", "blob", &format!("{commit}:{}", Project::PATH)]));
        file.ok().map(|text| Project::parse(&text)).transpose()
    }

    /// The tree of a revision, if this clone has it.
    pub fn tree_of(&self, revision: &str) -> Option<TreeId> {
        self.checkout.revision(revision).ok()?.map(|(_, tree)| tree)
    }
}

impl Checkout {
    pub(super) fn source(&self) -> Result<Source> {
        thread::scope(|threads| {
            let manifest = threads.spawn(|| self.manifest());
            let head = threads.spawn(|| self.revision("HEAD"));
            let tree = self.working_tree(&[]);
            let manifest = join(manifest)?;
            let head = join(head)?;
            let tree = if manifest.left_out.is_empty() { tree? } else { self.working_tree(&manifest.left_out)? };
            Ok(Source {
                repo: None,
                clean: !manifest.has_hidden_changes && head.as_ref().is_some_and(|(_, committed)| *committed == tree),
                commit: head.map(|(commit, _)| commit),
                tree,
                beyond_tree: manifest.has_hidden_changes || manifest.is_partial,
                files_id: manifest.files_id,
                source_state_id: manifest.digest,
            })
        })
    }

    pub(super) fn revision(&self, name: &str) -> Result<Option<Revision>> {
        let flags =
            ["--no-replace-objects", "rev-list", "-1", "--ignore-missing", "--no-commit-header", "--format=%H %T"];
        let found = text(self.git().args(flags).args(["--end-of-options", &format!("{name}^{{commit}}"), "--"]))?;
        // git reads these as ranges or exclusions, which would give some other commit.
        let found = found.split_once(' ').filter(|_| !name.contains("..") && !name.starts_with('^'));
        found.map(|(commit, tree)| Ok((commit.into(), tree.parse()?))).transpose()
    }

    fn working_tree(&self, left_out: &[Vec<u8>]) -> Result<TreeId> {
        let scratch = tempfile::tempdir()
            .and_then(|scratch| self.prepare(scratch.path()).map(|()| scratch))
            .map_err(|cause| unreadable(&self.git_dir, &cause))?;
        bytes(
            self.git_in(scratch.path())
                .args(["add", "--all", "--sparse", "--"])
                .args(left_out.iter().map(|path| excluding(path))),
        )?;
        text(self.git_in(scratch.path()).arg("write-tree"))?.parse()
    }

    /// Copies the index and its modification time, which git uses to tell which files it must read again.
    fn prepare(&self, scratch: &Path) -> io::Result<()> {
        fs::create_dir_all(scratch.join("objects/info"))?;
        fs::write(scratch.join("objects/info/alternates"), self.common_dir.join("objects").as_os_str().as_bytes())?;
        let mut index = match File::open(self.git_dir.join("index")) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(()),
            index => index?,
        };
        let mut copy = File::create(scratch.join("index"))?;
        io::copy(&mut index, &mut copy)?;
        copy.set_modified(index.metadata()?.modified()?)
    }

    fn git_in(&self, scratch: &Path) -> Command {
        let mut git = self.git();
        git.env("GIT_INDEX_FILE", scratch.join("index")).env("GIT_OBJECT_DIRECTORY", scratch.join("objects"));
        // Git LFS would keep a copy of each file that it reads.
        git.arg("-c").arg(format!("lfs.storage={}", scratch.join("lfs").display()));
        for setting in [
            "core.splitIndex=false",
            "core.fsmonitor=false",
            "core.safecrlf=false",
            "core.fsync=none",
            "core.hooksPath=/dev/null",
            "core.compression=0",
            // Without these, an edit that keeps a file's size and time would go unseen.
            "core.trustctime=true",
            "core.checkStat=default",
        ] {
            git.args(["-c", setting]);
        }
        git
    }
}

/// The pathspec that leaves a path out.
pub fn excluding(path: &[u8]) -> OsString {
    OsString::from_vec([b":(exclude,literal)", path].concat())
}

fn join<T>(thread: thread::ScopedJoinHandle<Result<T>>) -> Result<T> {
    thread.join().map_err(|_| Error::internal("a thread of the source capture failed"))?
}
