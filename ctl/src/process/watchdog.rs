//! A small process that starts the command, adopts its orphans, and kills them all, even when `run` can't.
//!
//! It reads deadlines from a pipe. The pipe closes if `run` is killed, and the deadline passes if
//! `run` is frozen. It has a process group of its own, so that no signal for the command or for `run` reaches it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::RawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};

use clap::Args;
use harness_config::Home;
use harness_proto::{Code, Error, Result};
use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, getpid};
use serde::{Deserialize, Serialize};

use super::tree::{ADOPTS_ORPHANS, ProcessTree};
use super::{POLL_INTERVAL, Uptime};

pub const COMMAND: &str = "supervise-group";

// The command inherits the watchdog's folder, environment and standard streams.
#[derive(Args)]
pub struct Arguments {
    job: String,
    group: i32,
    deadlines: RawFd,
    reports: RawFd,
    /// The first deadline, or 0 for none.
    deadline_ms: u64,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// What the watchdog tells `run`, as lines of JSON.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: i32,
    },
    NotStarted(Error),
    Stopped {
        signal: i32,
    },
    /// The exit status, or 128 plus the number of the signal that ended the command.
    Ended {
        code: u8,
    },
}

enum Event {
    Deadline(Uptime),
    Stopped(Signal),
    Ended { code: u8, left_children: bool },
    SupervisorGone,
}

/// The watchdog process's `main`. It exits with 1 if some process could not be killed.
pub fn run(arguments: Arguments, home: Home) -> Result<u8> {
    let misused = || Error::invalid("this command is only for `run` to start", "Use `harnessctl run`.");
    if getpgrp() != getpid() {
        return Err(misused());
    }
    let deadlines = take_pipe(arguments.deadlines, File::options().read(true)).map_err(|_| misused())?;
    let mut reports = take_pipe(arguments.reports, File::options().write(true)).map_err(|_| misused())?;
    let mut report = |report: Report| {
        let line = serde_json::to_string(&report).unwrap_or_default() + "\n";
        let _ = reports.write_all(line.as_bytes());
    };
    let tree =
        ProcessTree { job: arguments.job, group: Pid::from_raw(arguments.group), watchdog: Some(getpid()), home };
    let command = match start(&arguments.command, &tree) {
        Ok(pid) => pid,
        Err(error) => {
            report(Report::NotStarted(error));
            return Ok(0);
        }
    };
    // Only now, since the command would inherit the mask.
    let _ = SigSet::all().thread_block();
    report(Report::Started { pid: command.as_raw() });

    let (sender, events) = sync_channel(16);
    std::thread::spawn({
        let sender = sender.clone();
        move || read_deadlines(deadlines, &sender)
    });
    std::thread::spawn(move || reap(command, &sender));
    let mut deadline = (arguments.deadline_ms > 0).then_some(Uptime { millis: arguments.deadline_ms });
    let mut all_killed = true;
    loop {
        match events.recv_timeout(POLL_INTERVAL) {
            Ok(Event::Deadline(next)) => deadline = Some(next),
            Ok(Event::Stopped(signal)) => report(Report::Stopped { signal: signal as i32 }),
            Ok(Event::Ended { code, left_children }) => {
                // What the command left behind would go on writing with no lease.
                if all_killed && (left_children || !ADOPTS_ORPHANS) {
                    all_killed = tree.kill();
                }
                report(Report::Ended { code });
                return Ok((!all_killed).into());
            }
            Err(RecvTimeoutError::Timeout) if deadline.is_none_or(|deadline| Uptime::now() < deadline) => {}
            Err(RecvTimeoutError::Timeout) if all_killed => all_killed = tree.kill(),
            Ok(Event::SupervisorGone) | Err(_) => {
                let _ = killpg(tree.group, Signal::SIGKILL);
                return Ok((!(all_killed && tree.kill())).into());
            }
        }
    }
}

/// Reopens an inherited pipe, so that the command doesn't inherit it in turn.
fn take_pipe(fd: RawFd, options: &std::fs::OpenOptions) -> io::Result<File> {
    let pipe = options.open(format!("/dev/fd/{fd}"))?;
    nix::unistd::close(fd)?;
    Ok(pipe)
}

fn start(command: &[OsString], tree: &ProcessTree) -> Result<Pid> {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_child_subreaper(true).map_err(Error::internal)?;
    let child = Command::new(&command[0]).args(&command[1..]).process_group(tree.group.as_raw()).spawn();
    child.map(|child| Pid::from_raw(child.id() as i32)).map_err(|cause| {
        let is_missing = cause.kind() == io::ErrorKind::NotFound;
        let code = if is_missing { Code::CommandNotFound } else { Code::CommandNotExecutable };
        code.error(
            format!("can't run {}: {cause}", command[0].display()),
            "Check the command's name, its mode and the PATH.",
        )
    })
}

fn read_deadlines(pipe: File, events: &SyncSender<Event>) {
    let deadlines = BufReader::new(pipe).lines().map_while(|line| line.ok()?.parse().ok());
    deadlines.for_each(|millis| drop(events.send(Event::Deadline(Uptime { millis }))));
    let _ = events.send(Event::SupervisorGone);
}

/// Collects each child that ends, and tells of the command's own stops and end.
fn reap(command: Pid, events: &SyncSender<Event>) {
    let code = loop {
        match waitpid(None, Some(WaitPidFlag::WUNTRACED)) {
            Ok(WaitStatus::Stopped(pid, signal)) if pid == command => drop(events.send(Event::Stopped(signal))),
            Ok(WaitStatus::Exited(pid, code)) if pid == command => break code as u8,
            Ok(WaitStatus::Signaled(pid, signal, _)) if pid == command => break 128 + signal as u8,
            // A real-time signal, which has no name here.
            Err(_) if kill(command, None) == Err(Errno::ESRCH) => break u8::MAX,
            _ => {}
        }
    };
    let left_children = waitpid(None, Some(WaitPidFlag::WNOHANG)) != Err(Errno::ECHILD);
    let _ = events.send(Event::Ended { code, left_children });
    while waitpid(None, None) != Err(Errno::ECHILD) {}
}
