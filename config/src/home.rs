use std::fs::{DirBuilder, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use directories::ProjectDirs;
use harness_proto::{Code, Digest, Error, Result};
use nix::unistd::geteuid;

use crate::LeaseFiles;

/// `sun_path` holds 104 bytes on macOS and 108 on Linux.
const MAX_SOCKET_PATH_BYTES: usize = 100;

/// What holds keys, tokens or a space's data. The rest of a home, such as its settings, may be under version control.
const PRIVATE: &[&str] = &[
    "/node.key",
    "/witness.key",
    "/dashboard.html",
    "/harnessd.*",
    "/store/",
    "/raft/",
    "/scratch/",
    "/brain/",
    "/logins/",
    "/results/",
    "/leases/",
    "/notified/",
    "/spending.jsonl",
    "/replaced-*/",
    "/.tmp??????",
];

/// Where one node keeps its files.
#[derive(Clone, Debug)]
pub struct Home {
    state: PathBuf,
    config: PathBuf,
    chosen: bool,
}

impl Home {
    /// Puts all files in the folder that `--home` names, or with none in the platform's directories.
    pub fn locate(chosen: Option<&Path>) -> Result<Self> {
        if let Some(dir) = chosen {
            let dir = std::path::absolute(dir).map_err(|cause| unusable(dir, cause))?;
            return Ok(Self { state: dir.clone(), config: dir, chosen: true });
        }
        let dirs = ProjectDirs::from("", "", "harnessd").ok_or_else(|| {
            Code::InvalidConfig.error("this user has no home directory", "Give --home DIR, or set HARNESS_HOME.")
        })?;
        Ok(Self {
            state: dirs.state_dir().unwrap_or(dirs.data_local_dir()).into(),
            config: dirs.config_dir().into(),
            chosen: false,
        })
    }

    pub fn create(&self) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.state).map_err(|cause| unusable(&self.state, cause))
    }

    /// Has git ignore the home's secrets, since `--home` may name a folder in a repository. Call it before writing one.
    pub fn hide_from_git(&self) -> Result<()> {
        let add_rules = || {
            let mut file = File::options().create(true).read(true).append(true).open(self.state.join(".gitignore"))?;
            let mut old = Vec::new();
            file.read_to_end(&mut old)?;
            let old = String::from_utf8_lossy(&old);
            let missing = PRIVATE.iter().filter(|rule| !old.lines().any(|line| line == **rule));
            let rules: String = missing.map(|rule| format!("{rule}\n")).collect();
            let gap = if rules.is_empty() || old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
            write!(file, "{gap}{rules}")
        };
        add_rules().map_err(|cause| unusable(&self.state, cause))
    }

    pub fn dir(&self) -> &Path {
        &self.state
    }

    /// The same for every path to this home.
    pub fn real_dir(&self) -> PathBuf {
        self.state.canonicalize().unwrap_or_else(|_| self.state.clone())
    }

    /// The folder that `--home` named, which a child process needs in order to find the same node.
    pub fn chosen(&self) -> Option<&Path> {
        self.chosen.then_some(&self.state)
    }

    pub fn config_file(&self) -> PathBuf {
        self.config.join("config.toml")
    }

    pub fn policy_file(&self) -> PathBuf {
        self.config.join("policy.cedar")
    }

    /// Locked for as long as the daemon runs. The pid in it is for people, and is never trusted.
    pub fn pid_file(&self) -> PathBuf {
        self.state.join("harnessd.pid")
    }

    /// Where commands' results wait until the node has taken them.
    pub fn results_dir(&self) -> PathBuf {
        self.state.join("results")
    }

    pub fn lease_files(&self) -> LeaseFiles {
        LeaseFiles(self.state.join("leases"))
    }

    /// Where workers make their worktrees.
    pub fn worktrees_dir(&self) -> PathBuf {
        self.state.join("worktrees")
    }

    /// Where each `[[notify]]` notes the last event that it has sent.
    pub fn notified_dir(&self) -> PathBuf {
        self.state.join("notified")
    }

    /// Where workers note the runs that count towards the daily limits.
    pub fn spending_file(&self) -> PathBuf {
        self.state.join("spending.jsonl")
    }

    pub fn log_file(&self) -> PathBuf {
        self.state.join("harnessd.log")
    }

    /// The API's socket: in the home if that path fits a socket address, and otherwise in a private folder of `/tmp`.
    pub fn socket(&self) -> Result<PathBuf> {
        let home = self.real_dir();
        let inside = home.join("harnessd.sock");
        if inside.as_os_str().len() <= MAX_SOCKET_PATH_BYTES {
            return Ok(inside);
        }
        let dir = PathBuf::from(format!("/tmp/harnessd-{}", geteuid()));
        match DirBuilder::new().mode(0o700).create(&dir) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => return Err(unusable(&dir, cause)),
            _ => {}
        }
        let found = dir.symlink_metadata().map_err(|cause| unusable(&dir, cause))?;
        if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o077 != 0 {
            return Err(Code::Denied.error(
                format!("{} is not private to this user", dir.display()),
                "Remove it, or use a shorter --home.",
            ));
        }
        Ok(dir.join(&Digest::of(home.as_os_str().as_bytes()).hex()[..32]).with_extension("sock"))
    }
}

fn unusable(dir: &Path, cause: std::io::Error) -> Error {
    Code::InvalidConfig.error(
        format!("can't use the directory {}: {cause}", dir.display()),
        "Give a --home that this user can write to.",
    )
}
