//! A worker's standard output and error, which must never hold up its renewals or fail its jobs.
//!
//! A thread writes each stream. What a reader doesn't take is dropped; the receipts have the jobs' output all the same.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

/// A reader that takes nothing for this long is no longer waited for.
const STALLED_AFTER: Duration = Duration::from_secs(2);
const FLUSH_PATIENCE: Duration = Duration::from_secs(10);
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// Small, so that a slow reader is seen to make progress.
const WRITE_BYTES: usize = 4096;

static OUTLETS: OnceLock<[Outlet; 2]> = OnceLock::new();

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Default)]
pub struct Outlet {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Default)]
struct Queue {
    bytes: VecDeque<u8>,
    /// When the write that is under way began.
    writing_since: Option<Instant>,
    dropped_bytes: usize,
}

/// From here on, all that this process prints goes through the outlets.
pub fn open() -> io::Result<()> {
    let outlets = OUTLETS.get_or_init(Default::default);
    for (outlet, stream) in outlets.iter().zip([Stream::Stdout, Stream::Stderr]) {
        let target = stream.duplicate()?;
        std::thread::spawn(move || outlet.write_out(target));
    }
    Ok(())
}

/// Waits for what is queued to be written, for as long as the readers go on taking it.
pub fn flush() {
    let Some([stdout, stderr]) = OUTLETS.get() else { return };
    let started = Instant::now();
    let drain = |outlet: &Outlet| outlet.wait_until_empty(|since| since.max(started) + FLUSH_PATIENCE).dropped_bytes;
    let dropped = drain(stdout) + stdout.lock().bytes.len() + stderr.lock().dropped_bytes;
    if dropped > 0 {
        stderr.print(format!("warning: {dropped} bytes of output were not read, and were dropped\n").as_bytes());
    }
    drain(stderr);
}

impl Stream {
    /// `None` unless the outlets are open.
    pub fn outlet(self) -> Option<&'static Outlet> {
        OUTLETS.get().map(|outlets| &outlets[self as usize])
    }

    pub fn duplicate(self) -> io::Result<File> {
        match self {
            Self::Stdout => io::stdout().as_fd().try_clone_to_owned(),
            Self::Stderr => io::stderr().as_fd().try_clone_to_owned(),
        }
        .map(File::from)
    }
}

impl Outlet {
    /// Queues one of our own messages, and never waits.
    pub fn print(&self, bytes: &[u8]) {
        let mut queue = self.lock();
        if queue.bytes.len() > MAX_QUEUED_BYTES {
            queue.dropped_bytes += bytes.len();
        } else {
            queue.bytes.extend(bytes);
            self.changed.notify_all();
        }
    }

    /// Passes on a job's output at the reader's pace, or drops it while the reader has stalled.
    pub fn pass_on(&self, bytes: &[u8]) {
        let mut queue = self.wait_until_empty(|since| since + STALLED_AFTER);
        if queue.bytes.is_empty() {
            queue.bytes.extend(bytes);
            self.changed.notify_all();
            drop(queue);
            // The job's result may be printed next, on the other stream.
            drop(self.wait_until_empty(|since| since + STALLED_AFTER));
        } else {
            queue.dropped_bytes += bytes.len();
        }
    }

    /// `give_up_at` gets the time at which the present write began.
    fn wait_until_empty(&self, give_up_at: impl Fn(Instant) -> Instant) -> MutexGuard<'_, Queue> {
        let mut queue = self.lock();
        while !queue.bytes.is_empty() {
            let now = Instant::now();
            let Some(left) = give_up_at(queue.writing_since.unwrap_or(now)).checked_duration_since(now) else { break };
            queue = self.changed.wait_timeout(queue, left).unwrap_or_else(PoisonError::into_inner).0;
        }
        queue
    }

    fn write_out(&self, mut target: File) {
        loop {
            let waited = self.changed.wait_while(self.lock(), |queue| queue.bytes.is_empty());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            let piece: Vec<_> = queue.bytes.iter().take(WRITE_BYTES).copied().collect();
            queue.writing_since = Some(Instant::now());
            drop(queue);
            let failed = write_blocking(&mut target, &piece).is_err();
            let mut queue = self.lock();
            queue.bytes.drain(..piece.len());
            queue.writing_since = None;
            queue.dropped_bytes += if failed { piece.len() } else { 0 };
            self.changed.notify_all();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waits when `target` is full, since another process that shares our output may have made it non-blocking.
pub(super) fn write_blocking(target: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match target.write(bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(cause) if matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                let _ = poll(&mut [PollFd::new(&*target, PollFlags::OUT)], None);
            }
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}
