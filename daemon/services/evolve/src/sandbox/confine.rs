//! What a command can see and reach, enforced by bubblewrap's namespaces.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use harness_proto::{Code, Error, Result, Span};
use tokio::process::Command;

use super::Grants;
use super::limits::{Limits, Watch};
use super::process::{self, Ending};
use crate::config::{Inside, wrong};
use crate::{Project, files};

/// Read-only, where they exist.
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /etc/alternatives /etc/ld.so.cache /etc/localtime \
    /etc/passwd /etc/group /etc/nsswitch.conf /etc/hosts /etc/resolv.conf /etc/ssl/certs /etc/ssl/cert.pem \
    /etc/ssl/openssl.cnf /etc/ca-certificates /etc/pki/ca-trust /etc/pki/tls/certs";
const USUAL_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];
const REPO: &str = "/repo";
const TEMP: &str = "/tmp";
/// Apart from `/tmp`, where Codex refuses to keep its helpers.
const HOST_HOME: &str = "/home/agent";
const NOBODY: &str = "65534";
const PROBE_LIMIT: Span = Span::seconds(30);

/// Safe Rust can't hand a child a descriptor or a limit, and a shell can. `$0` is the filter, `$1` the file for
/// bubblewrap's report, and `$2` any limit on threads, which dash calls `-p`. No file may pass 2^21 blocks of 512 bytes,
/// which is 1 GiB. If the machine runs out of memory all the same, the kernel is to end this command first.
const LAUNCH: &str = r#"ulimit -c 0
{ ulimit -f 2097152; [ -z "$2" ] || ulimit -u "$2" || ulimit -p "$2"; echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null
exec 4>"$1"; shift 2; exec "$@" 3<"$0" 5<&- 6<&- 7<&- 8<&- 9<&-"#;

pub struct Jail {
    /// `None` if the operator waived confinement.
    bubblewrap: Option<Bubblewrap>,
    mounts: Vec<Mount>,
    path: OsString,
    passed: Vec<(String, String)>,
    limits: Limits,
}

/// What an agent host gets, and no other command.
#[derive(Default)]
pub struct Loan {
    /// Read-only, at their own paths.
    pub read: Vec<PathBuf>,
    /// Folders for the start of its `PATH`.
    pub path: Vec<PathBuf>,
    pub env: Vec<(OsString, OsString)>,
}

struct Bubblewrap {
    bwrap: PathBuf,
    filter: PathBuf,
    /// The arguments that all commands share. Each adds its own folders after them.
    arguments: Vec<OsString>,
}

/// One command's two writable folders.
pub struct TrialFolders {
    pub repo: PathBuf,
    pub temp: PathBuf,
}

/// Something that `[sandbox] read` lets in.
struct Mount {
    source: PathBuf,
    /// Where it is mounted: relative to the copy's root, or absolute.
    target: PathBuf,
}

impl Jail {
    /// Keeps its own files in `folder`.
    pub async fn new(project: &Project, grants: &Grants, folder: &Path) -> Result<Self> {
        let real = |dirs: Vec<PathBuf>| dirs.into_iter().filter_map(|dir| dir.canonicalize().ok()).collect::<Vec<_>>();
        let daemon = real(grants.private.clone());
        let own = std::env::home_dir().into_iter().chain([project.root.clone(), folder.into()]);
        let private = [daemon.clone(), real(own.chain(project.task_files.clone()).collect())].concat();
        let extras = &project.config.sandbox;
        let mounts = extras.read.iter().map(|typed| Mount::new(project, typed, &private, &daemon));
        let mounts: Vec<_> = mounts.collect::<Result<_>>()?;

        let is_seen = |dir: &PathBuf| grants.unconfined || (dir.is_absolute() && is_visible(dir, &mounts));
        let host_path = std::env::var_os("PATH").unwrap_or_default();
        let dirs = std::env::split_paths(&host_path).filter(is_seen).chain(USUAL_PATH.map(PathBuf::from));
        let path = std::env::join_paths(dirs).map_err(Error::internal)?;
        let pass = |name: &String| match std::env::var(name) {
            // These would act on the launcher, outside the sandbox.
            _ if ["HARNESS_", "LD_", "BASH"].iter().any(|start| name.starts_with(start)) => {
                Err(wrong(format!("[sandbox] env can't pass {name}")))
            }
            Ok(value) => Ok((name.clone(), value)),
            Err(_) => {
                Err(Code::InvalidConfig.error(format!("[sandbox] env names {name}, which is not set"), "Set it."))
            }
        };
        let passed = extras.env.iter().map(pass).collect::<Result<_>>()?;
        let bubblewrap = (!grants.unconfined).then(|| Bubblewrap::new(grants.network, &private, folder)).transpose()?;
        let jail = Self { bubblewrap, mounts, path, passed, limits: grants.limits };
        jail.probe(folder).await?;
        Ok(jail)
    }

    /// The parts of the repository that are mounted, and so need no copy.
    pub fn mounted(&self) -> Vec<PathBuf> {
        let inside = self.mounts.iter().filter(|mount| self.bubblewrap.is_some() && mount.target.is_relative());
        inside.map(|mount| mount.source.clone()).collect()
    }

    pub fn passed(&self) -> Vec<(String, String)> {
        // Whatever its name, a value that had to be let in is treated as a secret.
        self.passed.iter().map(|(_, value)| ("SECRET".into(), value.clone())).collect()
    }

    pub fn temp_as_seen<'a>(&self, cell: &'a TrialFolders) -> &'a Path {
        if self.bubblewrap.is_some() { Path::new(TEMP) } else { &cell.temp }
    }

    /// Says now that a program is missing, and not once for each task.
    pub fn find(&self, program: &str, root: &Path) -> Result<()> {
        let is_hidden =
            self.bubblewrap.is_some() && program.starts_with('/') && !is_visible(program.as_ref(), &self.mounts);
        if is_hidden || which::which_in(program, Some(&self.path), root).is_err() {
            let hint =
                "Check its name and that it is executable. If it is outside /usr, add its folder to [sandbox] read.";
            return Err(Code::CommandNotFound.error(format!("the sandbox has no program {program}"), hint));
        }
        Ok(())
    }

    pub fn watch(&self, cell: &TrialFolders) -> Watch {
        Watch { limits: self.limits, info: self.bubblewrap.as_ref().map(|_| cell.info()) }
    }

    pub fn command(&self, cell: &TrialFolders, words: &[String]) -> Command {
        self.command_with(cell, &[], words)
    }

    /// A host also gets the network, its own files and a home. Its driver names `home` by its path outside.
    pub fn host_command(&self, cell: &TrialFolders, words: &[String], loan: &Loan, home: &Path) -> Command {
        let flag = OsStr::new;
        let mut more = vec![flag("--share-net")];
        // Root, with no capabilities, can't make the namespaces of a host's own sandbox.
        if nix::unistd::geteuid().is_root() {
            more.extend(["--unshare-user", "--uid", NOBODY, "--gid", NOBODY].map(flag));
        }
        more.extend(loan.read.iter().flat_map(|path| [flag("--ro-bind"), path.as_os_str(), path.as_os_str()]));
        more.extend(
            [home.as_os_str(), flag(HOST_HOME)].into_iter().flat_map(|to| [flag("--bind"), home.as_os_str(), to]),
        );
        let mut command = self.command_with(cell, &more, words);
        let dirs = loan.path.iter().cloned().chain(std::env::split_paths(&self.path));
        command.envs(loan.env.clone()).env("PATH", std::env::join_paths(dirs).unwrap_or_else(|_| self.path.clone()));
        command.env("HOME", if self.bubblewrap.is_some() { Path::new(HOST_HOME) } else { home });
        command
    }

    /// `more` is for bubblewrap.
    fn command_with(&self, cell: &TrialFolders, more: &[&OsStr], words: &[String]) -> Command {
        let mut command = Command::new("/bin/sh");
        let temp = self.temp_as_seen(cell);
        command.env_clear().env("PATH", &self.path).env("LANG", "C.UTF-8").env("HOME", temp).env("TMPDIR", temp);
        command.envs(self.passed.clone()).args(["-c", LAUNCH]);
        let threads = self.limits.kernel_threads().map(|most| most.to_string()).unwrap_or_default();
        match &self.bubblewrap {
            None => command.current_dir(&cell.repo).args(["/dev/null", "/dev/null", &threads]),
            Some(Bubblewrap { bwrap, filter, arguments }) => {
                command.current_dir("/").arg(filter).arg(cell.info()).arg(threads).arg(bwrap).args(arguments);
                command.arg("--bind").arg(&cell.repo).arg(REPO).arg("--bind").arg(&cell.temp).arg(TEMP);
                // Files under /dev would be kept in memory that no process answers for.
                command.arg("--bind").arg(&cell.temp).args(["/dev/shm", "--remount-ro", "/dev"]);
                for Mount { source, target } in &self.mounts {
                    command.arg("--ro-bind").arg(source).arg(Path::new(REPO).join(target));
                }
                command.args(more).args(["--remount-ro", "/", "--chdir", REPO, "--"])
            }
        };
        command.args(words);
        command
    }

    async fn probe(&self, folder: &Path) -> Result<()> {
        let empty = tempfile::tempdir_in(folder).map_err(files::unwritable(folder))?;
        let cell = TrialFolders { repo: empty.path().into(), temp: empty.path().into() };
        let command = self.command(&cell, &["/bin/sh", "-c", ":"].map(String::from));
        let exit = process::run(command, "", PROBE_LIMIT, &self.watch(&cell), None).await?;
        match exit.ending {
            Ending::Exited(status) if status.success() => Ok(()),
            _ => Err(unconfined(&format!("a trial of the sandbox failed: {:.300}", exit.stderr.trim()))),
        }
    }
}

impl TrialFolders {
    /// Beside the folders, where the command can't reach it.
    fn info(&self) -> PathBuf {
        self.temp.with_extension("info")
    }
}

impl Bubblewrap {
    fn new(network: bool, private: &[PathBuf], folder: &Path) -> Result<Self> {
        let filter = folder.join("seccomp");
        fs::write(&filter, socket_filter()?).map_err(files::unwritable(&filter))?;
        let bwrap = which::which_global("bwrap").map_err(|_| unconfined("bubblewrap (bwrap) is not installed"))?;
        let fixed = "--unshare-all --die-with-parent --new-session --cap-drop ALL --seccomp 3 --info-fd 4 \
            --proc /proc --dev /dev";
        let mut arguments: Vec<&OsStr> =
            fixed.split(' ').chain(network.then_some("--share-net")).map(OsStr::new).collect();
        arguments.extend(SYSTEM.split(' ').flat_map(|dir| ["--ro-bind-try", dir, dir]).map(OsStr::new));
        // A home or a repository may itself be under /usr. `/bin` is some accounts' home, and has to stay.
        let is_within =
            |dir: &&PathBuf| is_visible(dir, &[]) && dir.is_dir() && !dir.ends_with("bin") && *dir != "/usr";
        arguments.extend(private.iter().filter(is_within).flat_map(|dir| [OsStr::new("--tmpfs"), dir.as_os_str()]));
        Ok(Self { bwrap, filter, arguments: arguments.into_iter().map(Into::into).collect() })
    }
}

impl Mount {
    fn new(project: &Project, typed: &str, private: &[PathBuf], daemon: &[PathBuf]) -> Result<Self> {
        let at_home = typed.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        let (named, target) = match at_home.or_else(|| typed.starts_with('/').then(|| typed.into())) {
            Some(absolute) => (absolute.clone(), absolute),
            None => {
                let Inside(path) = typed.to_owned().try_into()?;
                (files::inside(&project.root, &path)?, path.as_str().into())
            }
        };
        let source = named.canonicalize().map_err(|cause| wrong(format!("[sandbox] read names {typed}: {cause}")))?;
        let surfaces: Vec<_> = project.surfaces().map(|(_, path)| project.file(path)).collect();
        let covered = private.iter().chain(&surfaces).find(|kept| kept.starts_with(&source));
        match covered.or(daemon.iter().find(|dir| source.starts_with(dir) && !project.root.starts_with(dir))) {
            Some(kept) => Err(Code::InvalidConfig.error(
                format!("[sandbox] read names {typed}, which would show {}", kept.display()),
                "Name only the folders that the evaluator needs.",
            )),
            None => Ok(Self { source, target }),
        }
    }
}

fn is_visible(path: &Path, mounts: &[Mount]) -> bool {
    SYSTEM.split(' ').any(|dir| path.starts_with(dir)) || mounts.iter().any(|mount| path.starts_with(&mount.target))
}

#[cfg(target_os = "linux")]
fn socket_filter() -> Result<Vec<u8>> {
    super::sockets::filter().map_err(|cause| unconfined(&cause.to_string()))
}

#[cfg(not(target_os = "linux"))]
fn socket_filter() -> Result<Vec<u8>> {
    Err(unconfined("that needs Linux"))
}

fn unconfined(reason: &str) -> Error {
    let hint =
        "Install bubblewrap, and let it make user namespaces. Or, if you trust every variant, give --unconfined.";
    Code::Unconfined.error(format!("the evaluator can't be confined: {reason}"), hint)
}
