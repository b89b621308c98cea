//! Runs a command in a process group of its own, for no longer than its lease is certain to last.

pub mod capture;
mod clock;
mod signals;
mod terminal;
pub mod watchdog;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

pub use clock::Moment;
use harness_proto::board::lease::Lease;
use harness_proto::{Code, Error, Result};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
pub use signals::Signals;
use tokio::sync::mpsc;

use self::terminal::Terminal;
use self::watchdog::Group;
use crate::ops::renewer::{Standing, Tenure};
use crate::ops::session::Session;
use crate::process::capture::{Capture, Echo};

/// Timers stand still while the machine sleeps, so deadlines are looked at, not waited for.
const LOOK_EVERY: Duration = Duration::from_millis(25);
/// Until SIGKILL, when the lease has ended and another agent may already be at work.
const GRACE: Duration = Duration::from_secs(2);

pub struct Job<'a> {
    pub session: &'a Session,
    pub command: &'a [String],
    pub directory: Option<&'a Path>,
    pub env: &'a [(&'static str, OsString)],
    pub lease: Option<&'a Lease>,
    pub foreground: bool,
    pub echo: Echo,
}

#[derive(Default)]
pub struct Exit {
    /// 128 plus the number of a signal that ended it.
    pub code: u8,
    /// Why we stopped it, if we did.
    pub lost: Option<Error>,
    /// It ran `done` or `fail` itself.
    pub ended_by_holder: bool,
    /// We passed it a request to stop.
    pub interrupted: bool,
}

impl Job<'_> {
    /// An error means that the command never started. Afterwards nothing of its group is left.
    pub async fn supervise(self, mut tenure: Option<&mut Tenure>, signals: &Signals) -> Result<(Exit, Capture)> {
        let mut group = Group::start().await?;
        if let Some(tenure) = &mut tenure {
            let (deadline, standing) = tenure.look();
            if let Standing::Lost(error) | Standing::Ended(error) = standing {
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

        let (mut exit, mut ended_at) = (Exit::default(), None);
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
                () = tokio::time::sleep(LOOK_EVERY), if tenure.is_some() => {}
            }
            // After a signal too, since that may have been the watchdog's while we were frozen.
            if let Some(tenure) = tenure.as_mut().filter(|_| exit.lost.is_none()) {
                let (deadline, standing) = tenure.look();
                match standing {
                    Standing::Held => group.kill_at(deadline.kill).await,
                    // It has a moment to wind up, and no more, since its paths are free for others now.
                    Standing::Ended(_) => {
                        exit.ended_by_holder = true;
                        let since = *ended_at.get_or_insert_with(Moment::now);
                        group.kill_at(deadline.kill.min(since + GRACE)).await;
                    }
                    Standing::Lost(error) => {
                        exit.lost = Some(error);
                        group.kill_at(deadline.kill.min(Moment::now() + GRACE)).await;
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
    fn spawn(&self, group: Pid) -> Result<(mpsc::Receiver<WaitStatus>, Capture)> {
        let (program, args) =
            self.command.split_first().ok_or_else(|| Error::invalid("there is no command", "Give one after --."))?;
        let client = &self.session.client;
        let mut command = Command::new(program);
        command.args(args).process_group(group.as_raw()).env("HARNESS_AGENT", client.agent.as_str());
        command
            .envs(client.home.chosen().map(|home| ("HARNESS_HOME", home)))
            .envs(client.remote.iter().map(|address| ("HARNESS_API", address.as_str())))
            .envs(client.space.iter().map(|space| ("HARNESS_SPACE", space.as_str())))
            .envs(self.env.iter().cloned());
        if let Some(lease) = self.lease {
            command.env("HARNESS_FENCE", lease.fence.to_string()).env_remove("HARNESS_ITEM");
            command.envs(lease.item.iter().map(|item| ("HARNESS_ITEM", item.as_str())));
        }
        if !self.foreground {
            command.stdin(Stdio::null());
        }
        if let Some(directory) = self.directory {
            command.current_dir(directory).env("PWD", directory);
        }
        let capture = Capture::attach(&mut command, self.echo, self.foreground.then_some(group))
            .map_err(|cause| Error::internal(format!("can't capture the command's output: {cause}")))?;
        let child = command.spawn().map_err(|cause| {
            let code =
                if cause.kind() == ErrorKind::NotFound { Code::CommandNotFound } else { Code::CommandNotExecutable };
            code.error(format!("can't run {program}: {cause}"), "Check the command's name, its mode and the PATH.")
        })?;

        let (pid, (sender, changes)) = (Pid::from_raw(child.id() as i32), mpsc::channel(1));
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
