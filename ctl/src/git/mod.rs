//! The repository that a command is run in.

mod branches;
mod changes;
mod command;
mod history;
mod lfs;
mod manifest;
mod scope;
mod secret;
mod source;
mod sparse;
mod submodules;

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

pub use changes::{Side, Update, bare_repository, changed_by, hooks_dir, picked, rebased, receiving_project, staged};
pub use command::Git;
use harness_config::Project;
use harness_proto::board::lease::Worktree;
use harness_proto::{CommitId, Digest, Error, Label, Name, RepoId, RepoPath, Result};
pub use history::{Author, Commit, Merged};
pub use secret::refuse_addable;
pub use source::excluding;

static IS_SHIELDED: AtomicBool = AtomicBool::new(false);

#[derive(Clone)]
pub struct Repo {
    checkout: Checkout,
    /// The folder that typed paths start from.
    here: PathBuf,
    pub project: Project,
    /// The repository has a project file, so the guards apply to it.
    pub enrolled: bool,
}

/// One worktree's directories, with no symlink in their paths.
#[derive(Clone)]
struct Checkout {
    root: PathBuf,
    git_dir: PathBuf,
    /// The git directory that all the worktrees of a clone share.
    common_dir: PathBuf,
}

#[derive(Clone)]
pub enum Identity {
    Known(RepoId),
    /// A shallow clone, which lacks the root commit that the id comes from.
    Shallow,
    /// There is no commit yet.
    Unborn,
}

impl Identity {
    pub fn of(project: &Project, common_dir: &Path, git: impl Fn() -> Command) -> Result<Self> {
        if let Some(id) = &project.repo {
            return Ok(Self::Known(id.clone()));
        }
        if common_dir.join("shallow").exists() {
            return Ok(Self::Shallow);
        }
        for query in Project::root_commit_queries() {
            if let Some(root) = text(git().args(query))?.lines().last() {
                return root.parse().map(Self::Known);
            }
        }
        Ok(Self::Unborn)
    }

    /// The error for a command that needs the id of a repository that has none.
    pub fn unknown(&self) -> Error {
        let (state, fix) = match self {
            Self::Shallow => ("is a shallow clone", "Run `git fetch --unshallow`"),
            _ => ("has no commit yet", "Make a commit"),
        };
        Error::invalid(
            format!("this repository {state} and has no id"),
            format!("{fix}, or set `repo` in {}.", Project::PATH),
        )
    }
}

impl Checkout {
    /// Reads git's files directly, since every command and hook does this and starting git is slow.
    fn containing(path: &Path) -> Option<Self> {
        path.ancestors().find_map(|root| {
            let dot_git = root.join(".git");
            let git_dir = match fs::read_to_string(&dot_git) {
                Ok(link) => root.join(link.strip_prefix("gitdir:")?.trim()),
                Err(_) => dot_git,
            };
            let git_dir = git_dir.canonicalize().ok().filter(|dir| dir.join("HEAD").is_file())?;
            let common_dir = fs::read_to_string(git_dir.join("commondir"))
                .map_or_else(|_| git_dir.clone(), |common| git_dir.join(common.trim()));
            Some(Self { root: root.canonicalize().ok()?, common_dir: common_dir.canonicalize().ok()?, git_dir })
        })
    }

    fn project(&self) -> Result<Option<Project>> {
        match Project::load(&self.root)? {
            None => self.project_left_out()?.as_deref().map(Project::parse).transpose(),
            project => Ok(project),
        }
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        git.current_dir(&self.root).stdin(Stdio::null());
        if IS_SHIELDED.load(Ordering::Relaxed) {
            git.process_group(0);
        }
        // A git hook that calls us has these set for its own purposes.
        for variable in
            ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX"]
        {
            git.env_remove(variable);
        }
        git
    }
}

impl Repo {
    pub fn containing(path: &Path) -> Result<Option<Self>> {
        let Some(checkout) = Checkout::containing(path) else { return Ok(None) };
        let project = match (checkout.project()?, checkout.common_dir.parent()) {
            // A linked worktree may be on a branch from before the file was added.
            (None, Some(root)) if checkout.common_dir != checkout.git_dir => {
                Checkout { root: root.into(), git_dir: checkout.common_dir.clone(), ..checkout.clone() }.project()?
            }
            (project, _) => project,
        };
        Ok(Some(Self {
            enrolled: project.is_some(),
            project: project.unwrap_or_default(),
            here: path.into(),
            checkout,
        }))
    }

    /// The worktree of this clone at `root`, with these settings whatever its own project file says.
    pub fn worktree_at(root: &Path, project: Project) -> Result<Self> {
        let checkout =
            Checkout::containing(root).filter(|found| root.canonicalize().is_ok_and(|root| root == found.root));
        let checkout = checkout.ok_or_else(|| {
            Error::invalid(
                format!("{} is no longer a git worktree", root.display()),
                "Look there for any work, and remove it.",
            )
        })?;
        Ok(Self { here: checkout.root.clone(), checkout, project, enrolled: true })
    }

    /// The root of the worktree of this clone that `file` is in, if any. The file need not exist.
    pub fn worktree_around(&self, here: &Path, file: &Path) -> Option<PathBuf> {
        let real = scope::resolve(PathBuf::from("/"), &here.join(file), &mut 0)?;
        let around = |checkout: &Checkout| Checkout::containing(checkout.root.parent()?);
        let mut checkouts = std::iter::successors(Checkout::containing(&real), around);
        checkouts.find(|checkout| checkout.common_dir == self.checkout.common_dir).map(|checkout| checkout.root)
    }

    /// The nearest enrolled repository around a file that need not exist, and the file's path in it.
    pub fn enrolled_around(here: &Path, file: &Path) -> Result<Option<(Self, RepoPath)>> {
        // A loop of symlinks leads to no file, so nothing can be written there.
        let Some(real) = scope::resolve(PathBuf::from("/"), &here.join(file), &mut 0) else { return Ok(None) };
        let mut around = real.parent().map(Path::to_owned);
        while let Some(folder) = around {
            let repo = match Self::containing(&folder) {
                // A broken project file must not stand in the way of its own repair.
                Err(_) if real.ends_with(Project::PATH) => None,
                repo => repo?,
            };
            let Some(repo) = repo else { break };
            if let Some(inside) = real.strip_prefix(repo.root()).ok().filter(|_| repo.enrolled) {
                return Ok(Some((repo, RepoPath::of_file(inside.as_os_str().as_bytes())?)));
            }
            around = repo.root().parent().map(Path::to_owned);
        }
        Ok(None)
    }

    pub fn common_dir(&self) -> &Path {
        &self.checkout.common_dir
    }

    pub fn git_dir(&self) -> &Path {
        &self.checkout.git_dir
    }

    pub fn root(&self) -> &Path {
        &self.checkout.root
    }

    /// The path from the root to `folder`, or to the current folder. The root itself is `.`.
    pub fn relative(&self, folder: Option<&Path>) -> Option<String> {
        let folder = folder.unwrap_or(&self.here).canonicalize().ok()?;
        let inside = folder.strip_prefix(self.root()).ok()?;
        Some(if inside == "" { ".".into() } else { inside.display().to_string() })
    }

    pub fn identity(&self) -> Result<Identity> {
        Identity::of(&self.project, &self.checkout.common_dir, || self.checkout.git())
    }

    pub fn known_id(&self) -> Result<Option<RepoId>> {
        Ok(if let Identity::Known(id) = self.identity()? { Some(id) } else { None })
    }

    /// The folder's name, and enough of a hash of its path to tell two such folders apart.
    pub fn agent_name(&self) -> Result<Name> {
        let folder = self.checkout.root.file_name().and_then(|name| Name::approximate(&name.to_string_lossy()));
        format!("{}-{}", folder.as_ref().map_or("agent", Name::as_str), &self.worktree_id().hex()[..4]).parse()
    }

    pub fn worktree(&self) -> Worktree {
        Worktree {
            id: self.worktree_id(),
            branch: self.branch(),
            commit: self.head(),
            sole: self.project.worktree_per_writer,
        }
    }

    pub fn head(&self) -> Option<CommitId> {
        text(self.checkout.git().args(["rev-parse", "--verify", "--quiet", "HEAD"])).and_then(|id| id.parse()).ok()
    }

    pub fn branch(&self) -> Option<Label> {
        let head = fs::read_to_string(self.checkout.git_dir.join("HEAD")).ok()?;
        match head.trim().strip_prefix("ref: refs/heads/")? {
            // HEAD holds this placeholder when the references are kept in a reftable.
            ".invalid" => text(self.checkout.git().args(["branch", "--show-current"])).ok()?.parse().ok(),
            branch => branch.parse().ok(),
        }
    }

    pub fn worktree_id(&self) -> Digest {
        Digest::of(self.checkout.root.as_os_str().as_bytes())
    }
}

/// From here on a Ctrl-C at the terminal doesn't reach the git that we start, which can then ask for no passphrase either.
pub fn shield_from_terminal() {
    IS_SHIELDED.store(true, Ordering::Relaxed);
}

/// Runs git for its standard output.
pub fn bytes(git: &mut Command) -> Result<Vec<u8>> {
    let output = git.output().map_err(not_installed)?;
    if output.status.success() { Ok(output.stdout) } else { Err(failure(&output)) }
}

fn not_installed(cause: std::io::Error) -> Error {
    Error::invalid(format!("can't run git: {cause}"), "Install git, and put it on the PATH.")
}

fn failure(output: &Output) -> Error {
    Error::invalid(
        format!("git failed: {}", complaint(output)),
        "Fix the repository so that `git status` and `git add` work.",
    )
}

/// What git printed on standard error, in one line.
pub fn complaint(output: &Output) -> String {
    format!("{:.2000}", String::from_utf8_lossy(&output.stderr).split_whitespace().collect::<Vec<_>>().join(" "))
}

pub fn text(git: &mut Command) -> Result<String> {
    Ok(String::from_utf8_lossy(&bytes(git)?).trim().to_owned())
}
