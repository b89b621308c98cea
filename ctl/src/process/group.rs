//! A command's processes as `run` sees them: the group that it starts in, and the watchdog that is its parent.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;

use command_fds::CommandFdExt;
use harness_config::Home;
use harness_proto::{Error, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpgid};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::Uptime;
use super::tree::ProcessTree;
use super::watchdog::{self, Report};

/// Waits for its input to close, which it does however this process ends, and then kills the group.
const LEADER: &str = "trap '' HUP INT QUIT TERM USR1 USR2; read end; kill -KILL 0";

/// A process group that lasts no longer than this value.
///
/// A shell leads it. If the command did, `setsid` would fork and seem to have finished at once.
pub struct Group {
    leader: Child,
    id: Pid,
}

/// A command that has started. Dropping this makes the watchdog kill all of it.
pub struct Running {
    group: Group,
    tree: ProcessTree,
    command: Pid,
    watchdog: Child,
    reports: Lines<BufReader<pipe::Receiver>>,
    deadlines: pipe::Sender,
    deadline: Option<Uptime>,
}

pub enum Change {
    Stopped(Signal),
    Ended(u8),
}

impl Group {
    pub fn new() -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", LEADER]).env_clear().process_group(0);
        let leader = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map_err(failed)?;
        Ok(Self { id: pid_of(&leader)?, leader })
    }

    pub fn id(&self) -> Pid {
        self.id
    }

    /// The leader is collected only now, so that the group's id has gone to nobody else.
    pub async fn end(mut self) {
        let _ = killpg(self.id, Signal::SIGKILL);
        let _ = self.leader.wait().await;
    }

    /// Starts `words` under a watchdog. `launcher` is from [`launcher`], and has the folder, variables and streams for it.
    pub async fn start(
        self,
        mut launcher: std::process::Command,
        words: &[String],
        home: &Home,
        deadline: Option<Uptime>,
    ) -> Result<Running> {
        let job = uuid::Uuid::new_v4().simple().to_string();
        let mut tree = ProcessTree { job, group: self.id, watchdog: None, home: home.clone() };
        let (their_deadlines, deadlines) = io::pipe().map_err(failed)?;
        let (reports, their_reports) = io::pipe().map_err(failed)?;
        launcher
            .envs([tree.marker()])
            .arg(&tree.job)
            .args([self.id.as_raw(), their_deadlines.as_raw_fd(), their_reports.as_raw_fd()].map(|id| id.to_string()))
            .arg(deadline.map_or(0, |deadline| deadline.millis).to_string())
            .arg("--")
            .args(words)
            .preserved_fds(vec![their_deadlines.into(), their_reports.into()]);
        // The launcher is dropped here, and with it our copies of the command's pipes.
        let watchdog = Command::from(launcher).spawn().map_err(failed)?;
        let deadlines = pipe::Sender::from_owned_fd(OwnedFd::from(deadlines)).map_err(failed)?;
        let mut reports = BufReader::new(pipe::Receiver::from_owned_fd(reports.into()).map_err(failed)?).lines();
        let command = match next_report(&mut reports).await {
            Some(Report::Started { pid }) => Pid::from_raw(pid),
            Some(Report::NotStarted(error)) => return Err(error),
            _ => {
                tree.kill();
                return Err(failed(io::ErrorKind::UnexpectedEof.into()));
            }
        };
        tree.watchdog = Some(pid_of(&watchdog)?);
        Ok(Running { group: self, tree, command, watchdog, reports, deadlines, deadline })
    }
}

impl Running {
    /// Once the command has ended, so have all its descendants.
    pub async fn next_change(&mut self) -> Change {
        match next_report(&mut self.reports).await {
            Some(Report::Stopped { signal }) => Change::Stopped(signal.try_into().unwrap_or(Signal::SIGSTOP)),
            Some(Report::Ended { code }) => Change::Ended(code),
            // A command must not go on without its watchdog.
            _ => {
                self.tree.watchdog = None;
                self.tree.kill();
                Change::Ended(128 + Signal::SIGKILL as u8)
            }
        }
    }

    /// Signals the command's group, which is another than it started in if it is one like `timeout`.
    pub fn signal(&self, signal: Signal) {
        let moved_to = getpgid(Some(self.command)).ok().filter(|group| *group == self.command);
        moved_to.into_iter().chain([self.tree.group]).for_each(|group| _ = killpg(group, signal));
    }

    /// Asks every process to stop, suspended ones too.
    pub fn terminate(&self) {
        self.tree.signal(Signal::SIGTERM);
        self.tree.signal(Signal::SIGCONT);
    }

    pub async fn kill_at(&mut self, deadline: Uptime) {
        if self.deadline.replace(deadline) != Some(deadline) {
            // If the watchdog has gone, `next_change` finds that out.
            let _ = self.deadlines.write_all(format!("{}\n", deadline.millis).as_bytes()).await;
        }
    }

    /// Returns false if some process could not be killed.
    pub async fn end(mut self) -> bool {
        let status = self.watchdog.wait().await;
        self.group.end().await;
        status.is_ok_and(|status| status.code() != Some(1))
    }
}

/// The start of the watchdog's command line.
pub fn launcher() -> Result<std::process::Command> {
    // A long-lived worker's own file may have been replaced by an upgrade.
    let own = if cfg!(target_os = "linux") {
        PathBuf::from("/proc/self/exe")
    } else {
        std::env::current_exe().map_err(failed)?
    };
    let mut launcher = std::process::Command::new(own);
    launcher.arg0("harnessctl").arg(watchdog::COMMAND).process_group(0);
    Ok(launcher)
}

async fn next_report(reports: &mut Lines<BufReader<pipe::Receiver>>) -> Option<Report> {
    serde_json::from_str(&reports.next_line().await.ok()??).ok()
}

fn pid_of(child: &Child) -> Result<Pid> {
    child.id().map(|id| Pid::from_raw(id as i32)).ok_or_else(|| Error::internal("a new process has no id"))
}

fn failed(cause: io::Error) -> Error {
    Error::internal(format!("can't start the command's watchdog: {cause}"))
}
