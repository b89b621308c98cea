//! A small process that leads the command's group, and kills all of it when `run` can't.
//!
//! It reads deadlines from a pipe. The pipe closes if `run` is killed, and the deadline passes if
//! `run` is frozen. As the leader it also keeps the group's id from going to anyone else.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::mpsc::{RecvTimeoutError, sync_channel};

use harness_proto::{Error, Result};
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{Pid, getpgrp, getpid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};

use super::{POLL_INTERVAL, Uptime};

pub const COMMAND: &str = "supervise-group";

/// A process group that a watchdog leads. Dropping this kills the whole group.
pub struct Group {
    watchdog: Child,
    id: Pid,
    deadlines: ChildStdin,
    deadline: Option<Uptime>,
}

impl Group {
    pub async fn start() -> Result<Self> {
        let failed = |cause| Error::internal(format!("can't start the watchdog: {cause}"));
        // A long-lived worker's own file may have been replaced by an upgrade.
        let own = if cfg!(target_os = "linux") {
            PathBuf::from("/proc/self/exe")
        } else {
            std::env::current_exe().map_err(failed)?
        };
        let mut command = Command::new(own);
        command
            .arg0("harnessctl")
            .arg(COMMAND)
            .env_clear()
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut watchdog = command.spawn().map_err(failed)?;
        let (Some(id), Some(deadlines), Some(mut ready)) =
            (watchdog.id(), watchdog.stdin.take(), watchdog.stdout.take())
        else {
            return Err(Error::internal("the watchdog has no pipes"));
        };
        ready.read_u8().await.map_err(failed)?;
        Ok(Self { watchdog, id: Pid::from_raw(id as i32), deadlines, deadline: None })
    }

    pub fn id(&self) -> Pid {
        self.id
    }

    pub fn signal(&self, signal: Signal) {
        let _ = killpg(self.id, signal);
    }

    pub async fn kill_at(&mut self, deadline: Uptime) {
        // A command must not go on without its watchdog.
        if self.deadline.replace(deadline) != Some(deadline)
            && self.deadlines.write_all(format!("{}\n", deadline.millis).as_bytes()).await.is_err()
        {
            self.signal(Signal::SIGKILL);
        }
    }

    /// Kills the group, since a process that the command left behind would go on writing with no lease.
    pub async fn end(mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.watchdog.wait().await;
    }
}

/// The watchdog process's `main`.
pub fn run() -> Result<u8> {
    if getpgrp() != getpid() || std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        return Err(Error::invalid("this command is only for `run` to start", "Use `harnessctl run`."));
    }
    // Signals for the command go to its whole group, and must not end the watchdog.
    SigSet::all().thread_block().map_err(Error::internal)?;
    std::io::stdout().write_all(b"\n").map_err(Error::internal)?;

    let (sender, deadlines) = sync_channel(16);
    std::thread::spawn(move || {
        std::io::stdin()
            .lines()
            .map_while(|line| line.ok()?.parse().ok())
            .try_for_each(|millis| sender.send(Uptime { millis }))
    });
    let mut deadline = None;
    loop {
        match deadlines.recv_timeout(POLL_INTERVAL) {
            Ok(next) => deadline = Some(next),
            Err(RecvTimeoutError::Timeout) if deadline.is_none_or(|deadline| Uptime::now() < deadline) => {}
            Err(_) => return killpg(getpgrp(), Signal::SIGKILL).map(|()| 0).map_err(Error::internal),
        }
    }
}
