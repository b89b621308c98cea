//! Runs a command in a process group of its own, for no longer than its lease is certain to last.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use harness_proto::{Code, Error, Result};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::sync::mpsc;

use super::capture::{Capture, Echo};
use super::terminal::Terminal;
use super::watchdog::Group;
use super::{POLL_INTERVAL, Signals, Uptime};

/// How long a command may go on after its lease has ended, when another agent may already be at work.
const GRACE: Duration = Duration::from_secs(2);

pub struct Job {
    pub command: Command,
    /// The command gets standard input and the terminal.
    pub foreground: bool,
    pub echo: Echo,
}

/// When to stop a command whose lease is not renewed. Both times come before the lease can expire.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub stop: Uptime,
    pub kill: Uptime,
}

pub enum LeaseState {
    Held,
    /// The holder ended the lease with `done` or `fail`.
    Ended(Error),
    Lost(Error),
}

#[derive(Default)]
pub struct Exit {
    /// The exit status, or 128 plus the number of the signal that ended the command.
    pub code: u8,
    /// How the lease was lost, if the command was stopped for that.
    pub lost: Option<Error>,
    /// The command ran `done` or `fail` itself.
    pub ended_by_holder: bool,
    /// We passed a signal to stop on to the command.
    pub interrupted: bool,
}

impl Job {
    /// Runs the command to its end and kills what is left of its group. An error means that it never started.
    pub async fn supervise(
        self,
        lease: Option<impl Fn() -> (Deadline, LeaseState)>,
        signals: &Signals,
    ) -> Result<(Exit, Capture)> {
        let mut group = Group::start().await?;
        if let Some(lease) = &lease {
            let (deadline, state) = lease();
            if let LeaseState::Lost(error) | LeaseState::Ended(error) = state {
                return Err(error);
            }
            group.kill_at(deadline.kill).await;
        }
        let mut incoming = signals.subscribe();
        if signals.asked_to_stop() {
            return Err(Code::Interrupted.error("interrupted before the command started", "Run it again."));
        }
        let mut terminal = Terminal::lend(group.id(), self.foreground);
        let (mut changes, capture) = self.spawn(group.id())?;

        let mut exit = Exit::default();
        let mut ended_at = None;
        exit.code = loop {
            let mut ended = None;
            tokio::select! {
                change = changes.recv() => match change {
                    Some(WaitStatus::Exited(_, code)) => break code as u8,
                    Some(WaitStatus::Signaled(_, signal, _)) => ended = Some(128 + signal as u8),
                    Some(WaitStatus::Stopped(_, signal)) => terminal.follow_stop(signal, &group),
                    // A real-time signal, which has no name here.
                    _ => ended = Some(u8::MAX),
                },
                Ok(signal) = incoming.recv() => {
                    exit.interrupted |= Signals::asks_to_stop(signal);
                    group.signal(signal);
                }
                () = tokio::time::sleep(POLL_INTERVAL), if lease.is_some() => {}
            }
            // Check the lease after a signal too: the watchdog may have sent it while we were frozen.
            if let Some(lease) = lease.as_ref().filter(|_| exit.lost.is_none()) {
                let (deadline, state) = lease();
                match state {
                    LeaseState::Held => group.kill_at(deadline.kill).await,
                    // The command gets only a moment to wind up, since its paths are free for others now.
                    LeaseState::Ended(_) => {
                        exit.ended_by_holder = true;
                        let since = *ended_at.get_or_insert_with(Uptime::now);
                        group.kill_at(deadline.kill.min(since + GRACE)).await;
                    }
                    LeaseState::Lost(error) => {
                        exit.lost = Some(error);
                        group.kill_at(deadline.kill.min(Uptime::now() + GRACE)).await;
                        group.signal(Signal::SIGTERM);
                        group.signal(Signal::SIGCONT);
                    }
                }
            }
            if let Some(code) = ended {
                break code;
            }
        };
        drop(terminal);
        group.end().await;
        Ok((exit, capture))
    }

    /// Starts the command, and returns its stops and its end as they happen.
    fn spawn(self, group: Pid) -> Result<(mpsc::Receiver<WaitStatus>, Capture)> {
        let mut command = self.command;
        command.process_group(group.as_raw());
        if !self.foreground {
            command.stdin(Stdio::null());
        }
        let capture = Capture::attach(&mut command, self.echo, self.foreground.then_some(group))
            .map_err(|cause| Error::internal(format!("can't capture the command's output: {cause}")))?;
        let child = command.spawn().map_err(|cause| {
            let code =
                if cause.kind() == ErrorKind::NotFound { Code::CommandNotFound } else { Code::CommandNotExecutable };
            let program = command.get_program().display();
            code.error(format!("can't run {program}: {cause}"), "Check the command's name, its mode and the PATH.")
        })?;

        let pid = Pid::from_raw(child.id() as i32);
        let (sender, changes) = mpsc::channel(1);
        std::thread::spawn(move || {
            loop {
                match waitpid(pid, Some(WaitPidFlag::WUNTRACED)) {
                    Err(Errno::EINTR) => {}
                    Ok(change) if sender.blocking_send(change).is_ok() && matches!(change, WaitStatus::Stopped(..)) => {
                    }
                    _ => return,
                }
            }
        });
        Ok((changes, capture))
    }
}
