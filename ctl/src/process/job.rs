//! Runs a command, and all that descends from it, for no longer than its lease is certain to last.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use harness_config::Home;
use harness_proto::{Code, Error, Result};
use nix::sys::signal::Signal;

use super::capture::{Capture, Echo, Tap};
use super::group::{self, Change, Group};
use super::terminal::Terminal;
use super::{POLL_INTERVAL, Signals, Uptime};

/// How long a command may go on after its lease has ended, when another agent may already be at work.
const GRACE: Duration = Duration::from_secs(2);
/// How long it may go on after its verdict, which is time for a host to finish its last reply.
const WIND_UP: Duration = Duration::from_secs(30);

/// How long an unattended command may go on after it was told to stop.
const STOP_GRACE: Duration = Duration::from_secs(5);

pub struct Job<'a> {
    pub command: &'a [String],
    /// Where to run it, if not here.
    pub directory: Option<PathBuf>,
    pub env: Vec<(&'static str, OsString)>,
    /// The file to give it as standard input.
    pub input: Option<&'a Path>,
    pub home: &'a Home,
    /// The command gets standard input and the terminal.
    pub foreground: bool,
    pub echo: Echo,
    pub tap: Option<Arc<dyn Tap>>,
}

/// When to stop a command whose lease is not renewed. Both times come before the lease can expire.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub stop: Uptime,
    pub kill: Uptime,
}

pub enum LeaseState {
    Held,
    /// It is held, and the holder ran `done` or `fail` at about this time.
    Concluded(Uptime),
    Lost(Error),
}

#[derive(Default)]
pub struct Exit {
    /// The exit status, or 128 plus the number of the signal that ended the command.
    pub code: u8,
    /// How the lease was lost, if the command was stopped for that.
    pub lost: Option<Error>,
    /// We passed a signal to stop on to the command.
    pub interrupted: bool,
    /// Some process that it started could not be killed.
    pub has_survivors: bool,
}

impl Job<'_> {
    /// Runs the command to its end and kills what it left behind. An error means that it never started.
    pub async fn supervise(
        self,
        lease: Option<impl Fn() -> (Deadline, LeaseState)>,
        signals: &Signals,
    ) -> Result<(Exit, Capture)> {
        let first_deadline = match lease.as_ref().map(|lease| lease()) {
            Some((_, LeaseState::Lost(error))) => return Err(error),
            held => held.map(|(deadline, _)| deadline.kill),
        };
        let mut incoming = signals.subscribe();
        if signals.asked_to_stop() {
            return Err(Code::Interrupted.error("interrupted before the command started", "Run it again."));
        }
        let group = Group::new()?;
        let mut terminal = Terminal::lend(group.id(), self.foreground);
        let mut launcher = self.launcher()?;
        let capture =
            Capture::attach(&mut launcher, self.echo, self.tap.clone(), self.foreground.then_some(group.id()))
                .map_err(|cause| Error::internal(format!("can't capture the command's output: {cause}")))?;
        let mut running = group.start(launcher, self.command, self.home, first_deadline).await?;

        let mut exit = Exit::default();
        let mut kill_by = None;
        exit.code = loop {
            let mut ended = None;
            tokio::select! {
                change = running.next_change() => match change {
                    // A command that ended by itself has done its work, whatever has become of its lease since.
                    Change::Ended(code @ ..128) => break code,
                    Change::Ended(code) => ended = Some(code),
                    Change::Stopped(signal) => terminal.follow_stop(signal, &running),
                },
                Ok(signal) = incoming.recv() => {
                    exit.interrupted |= Signals::asks_to_stop(signal);
                    running.signal(signal);
                    if exit.interrupted && !self.foreground {
                        kill_by.get_or_insert(Uptime::now() + STOP_GRACE);
                    }
                }
                () = tokio::time::sleep(POLL_INTERVAL), if lease.is_some() => {}
            }
            if let Some(signal) =
                self.tap.as_ref().filter(|_| kill_by.is_none() && ended.is_none()).and_then(|tap| tap.stop_signal())
            {
                kill_by = Some(Uptime::now() + STOP_GRACE);
                if signal == Signal::SIGTERM { running.terminate() } else { running.signal(signal) }
            }
            // Check the lease after a signal too: the watchdog may have sent it while we were frozen.
            if let Some(lease) = lease.as_ref().filter(|_| exit.lost.is_none()) {
                let (deadline, state) = lease();
                let latest = kill_by.map_or(deadline.kill, |time| deadline.kill.min(time));
                match state {
                    LeaseState::Held => running.kill_at(latest).await,
                    LeaseState::Concluded(at) => running.kill_at(latest.min(at + WIND_UP)).await,
                    LeaseState::Lost(error) => {
                        exit.lost = Some(error);
                        running.kill_at(latest.min(Uptime::now() + GRACE)).await;
                        running.terminate();
                    }
                }
            }
            if let Some(code) = ended {
                break code;
            }
        };
        drop(terminal);
        exit.has_survivors = !running.end().await;
        Ok((exit, capture))
    }

    fn launcher(&self) -> Result<std::process::Command> {
        let mut launcher = group::launcher()?;
        launcher.envs(self.env.iter().cloned());
        if let Some(directory) = &self.directory {
            launcher.current_dir(directory).env("PWD", directory);
        }
        if let Some(input) = self.input {
            launcher.stdin(std::fs::File::open(input).map_err(Error::internal)?);
        } else if !self.foreground {
            launcher.stdin(Stdio::null());
        }
        Ok(launcher)
    }
}
