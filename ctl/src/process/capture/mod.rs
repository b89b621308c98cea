//! Passes a command's output through to ours, and keeps what its receipt needs of it.

mod pty;
mod recording;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use harness_proto::ledger::evidence::{Logs, OutputDigests};
use harness_proto::secrets::Masker;
use harness_proto::{Error, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::pty::PtyMirror;
use self::recording::Recording;
use super::outlet::{Outlet, Stream, write_blocking};

const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 25_000_000 };
/// More than a pipe holds. It bounds the reading after the end, when a process that can't be killed goes on writing.
const MAX_DRAIN_BYTES: usize = 2 << 20;

/// Where a command's output goes, besides its receipt.
#[derive(Clone, Copy, PartialEq)]
pub enum Echo {
    Through,
    /// Our own standard output is for JSON.
    ToStderr,
    Nowhere,
}

/// Sees a command's output as it comes, and can have the command stopped.
pub trait Tap: Send + Sync {
    /// Returns what to show and keep in place of `bytes`, which are empty at the end of the stream.
    fn pass<'a>(&self, stream: Stream, bytes: &'a [u8]) -> Cow<'a, [u8]>;

    /// It is asked many times a second, until it gives the signal to stop the command with.
    fn stop_signal(&self) -> Option<Signal>;
}

pub struct Capture {
    ended: Arc<AtomicBool>,
    cut_off: Arc<AtomicBool>,
    /// Standard output, then standard error.
    pumps: Vec<JoinHandle<Recording>>,
}

enum Target {
    Direct(File),
    Outlet(&'static Outlet),
    Nowhere,
}

/// A masker for the secrets in this process's environment, which its commands inherit.
pub fn masker() -> Masker {
    Masker::knowing(
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())),
    )
}

impl Capture {
    /// `group` is the command's process group if it may use the terminal, in which case it still sees one.
    pub fn attach(
        command: &mut Command,
        echo: Echo,
        tap: Option<Arc<dyn Tap>>,
        group: Option<Pid>,
    ) -> io::Result<Self> {
        let streams = [if echo == Echo::Through { Stream::Stdout } else { Stream::Stderr }, Stream::Stderr];
        let targets = [Target::new(streams[0], echo)?, Target::new(streams[1], echo)?];
        let group = |target: &Target| group.filter(|_| target.terminal().is_some());
        // When both go to a terminal they share one stream, which keeps them in order.
        let merged = targets.iter().all(|target| group(target).is_some());

        let mut capture = Self { ended: Arc::default(), cut_off: Arc::default(), pumps: Vec::new() };
        let mut ends = Vec::<OwnedFd>::new();
        for (target, stream) in
            targets.into_iter().zip([Stream::Stdout, Stream::Stderr]).take(if merged { 1 } else { 2 })
        {
            let (source, end, mirror) = match target.terminal().zip(group(&target)) {
                Some((terminal, group)) => {
                    PtyMirror::open(terminal, group).map(|(ours, theirs, mirror)| (ours, theirs, Some(mirror)))?
                }
                None => io::pipe().map(|(ours, theirs)| (ours.into(), theirs.into(), None))?,
            };
            let ended = capture.ended.clone();
            let cut_off = capture.cut_off.clone();
            let tap = tap.clone().map(|tap| (tap, stream));
            capture.pumps.push(std::thread::spawn(move || pump(source.into(), target, mirror, tap, &ended, &cut_off)));
            ends.push(end);
        }
        command.stdout(ends[0].try_clone()?).stderr(ends.swap_remove(ends.len() - 1));
        Ok(capture)
    }

    /// Whether our own output was closed, so that the command got a broken pipe.
    pub fn was_cut_off(&self) -> bool {
        self.cut_off.load(Ordering::SeqCst)
    }

    /// Call this once the command's processes have ended.
    pub async fn finish(self) -> Result<(OutputDigests, Logs)> {
        self.ended.store(true, Ordering::Relaxed);
        let finished = tokio::task::spawn_blocking(move || {
            let mut recordings = self.pumps.into_iter().map(JoinHandle::join);
            let mut next = || recordings.next().unwrap_or(Ok(Recording::default()));
            let masker = masker();
            let failed = |_| Error::internal("the command's output was not recorded");
            let stdout = next().map_err(failed)?.finish(&masker);
            let stderr = next().map_err(failed)?.finish(&masker);
            let logs =
                Logs { truncated: stdout.truncated || stderr.truncated, stdout: stdout.text, stderr: stderr.text };
            Ok((OutputDigests { stdout: stdout.content, stderr: stderr.content, logs: logs.digest()? }, logs))
        });
        finished.await.map_err(Error::internal)?
    }
}

impl Target {
    fn new(stream: Stream, echo: Echo) -> io::Result<Self> {
        match stream.outlet() {
            _ if echo == Echo::Nowhere => Ok(Self::Nowhere),
            Some(outlet) => Ok(Self::Outlet(outlet)),
            None => stream.duplicate().map(Self::Direct),
        }
    }

    fn terminal(&self) -> Option<&File> {
        if let Self::Direct(file) = self { Some(file).filter(|file| file.is_terminal()) } else { None }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Direct(file) => return write_blocking(file, bytes),
            Self::Outlet(outlet) => outlet.pass_on(bytes),
            Self::Nowhere => {}
        }
        Ok(())
    }
}

fn pump(
    mut source: File,
    mut target: Target,
    mut mirror: Option<PtyMirror>,
    tap: Option<(Arc<dyn Tap>, Stream)>,
    ended: &AtomicBool,
    cut_off: &AtomicBool,
) -> Recording {
    // While the command has the terminal we are in the background, and could be stopped for using it.
    let _ = SigSet::from(Signal::SIGTTOU).thread_block();
    let mut recording = Recording::default();
    let mut pass_on = |bytes: &[u8]| {
        let shown = tap.as_ref().map_or(bytes.into(), |(tap, stream)| tap.pass(*stream, bytes));
        recording.add(bytes, &shown);
        if shown.is_empty() { Ok(()) } else { target.write(&shown) }
    };
    let mut buffer = vec![0; 64 << 10];
    let mut drained = 0;
    while drained < MAX_DRAIN_BYTES {
        let has_ended = ended.load(Ordering::Relaxed);
        let ready = poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&POLL_INTERVAL));
        mirror.iter_mut().for_each(|mirror| mirror.sync(&source));
        let count = match ready {
            Ok(0) if has_ended => break,
            Ok(0) | Err(_) => continue,
            Ok(_) => match source.read(&mut buffer) {
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                // A pseudo-terminal ends with an error.
                Ok(0) | Err(_) => break,
                Ok(count) => count,
            },
        };
        drained += if has_ended { count } else { 0 };
        // Closing our end gives the command the broken pipe that it would have had.
        if pass_on(&buffer[..count]).is_err() {
            cut_off.store(true, Ordering::SeqCst);
            break;
        }
    }
    let _ = pass_on(&[]);
    recording
}
