//! One command, held to limits on its time, its output, its memory and its processes.

use std::future::pending;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use harness_proto::{Code, Result, Span};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::limits::{Excess, Watch};

const READER_POLL: Duration = Duration::from_millis(250);
/// On each of its two streams.
pub const MAX_OUTPUT_BYTES: usize = 1 << 20;

pub struct Exit {
    pub ending: Ending,
    pub stdout: String,
    pub stderr: String,
}

pub enum Ending {
    Exited(ExitStatus),
    TimedOut,
    Flooded,
    Exceeded(Excess),
    /// By its reader.
    Stopped,
}

/// Takes a command's standard output as it comes.
pub trait Reader {
    /// Returns what is to be kept. `bytes` is empty at the end.
    fn read(&self, bytes: &[u8]) -> String;
    fn wants_stop(&self) -> bool;
}

/// Kills a process group when it is dropped.
struct Group(Option<u32>);

pub async fn run(
    mut command: Command,
    input: &str,
    limit: Span,
    watch: &Watch,
    reader: Option<&dyn Reader>,
) -> Result<Exit> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(|cause| {
        Code::CommandNotExecutable.error(format!("can't start a process: {cause}"), "Check this machine's limits.")
    })?;
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let stderr = child.stderr.take();
    let leader = child.id();
    let group = Group(leader);
    let mut printed = Vec::new();
    let mut complained = Vec::new();
    let feed = async move {
        // A command need not read its task.
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        Ok(())
    };
    let end = async {
        // What it left running would hold the pipes open.
        let _group = group;
        tokio::select! {
            biased;
            status = child.wait() => Ok(status),
            excess = watch.excess(leader.unwrap_or_default()), if leader.is_some() => Err(Ending::Exceeded(excess)),
            () = stop_wanted(reader) => Err(Ending::Stopped),
        }
    };
    let all = async {
        tokio::try_join!(end, feed, drain(stdout, &mut printed, reader), drain(stderr, &mut complained, None))
    };
    let ending = match tokio::time::timeout(limit.duration(), all).await {
        Ok(Ok((status, ..))) => Ending::Exited(status.map_err(harness_proto::Error::internal)?),
        Ok(Err(ending)) => ending,
        Err(_) => Ending::TimedOut,
    };
    let _ = child.wait().await;
    let [stdout, stderr] = [printed, complained].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Exit { ending, stdout, stderr })
}

async fn drain(
    pipe: Option<impl AsyncRead + Unpin>,
    into: &mut Vec<u8>,
    reader: Option<&dyn Reader>,
) -> Result<(), Ending> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut buffer = vec![0; 16 << 10];
    loop {
        let length = pipe.read(&mut buffer).await.unwrap_or(0);
        match reader {
            Some(reader) => into.extend(reader.read(&buffer[..length]).bytes()),
            None => into.extend(&buffer[..length]),
        }
        if into.len() > MAX_OUTPUT_BYTES {
            return Err(Ending::Flooded);
        } else if length == 0 {
            return Ok(());
        }
    }
}

async fn stop_wanted(reader: Option<&dyn Reader>) {
    let Some(reader) = reader else { return pending().await };
    while !reader.wants_stop() {
        tokio::time::sleep(READER_POLL).await;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| killpg(Pid::from_raw(leader as i32), Signal::SIGKILL));
    }
}
