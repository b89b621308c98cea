//! One command, held to limits on its time and its output.

use std::process::{ExitStatus, Stdio};

use harness_proto::{Code, Result, Span};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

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
}

/// Kills a process group when it is dropped.
struct Group(Option<u32>);

pub async fn run(mut command: Command, input: &str, limit: Span) -> Result<Exit> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn().map_err(|cause| {
        Code::CommandNotExecutable.error(format!("can't start a process: {cause}"), "Check this machine's limits.")
    })?;
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    let stderr = child.stderr.take();
    let group = Group(child.id());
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
        Ok(child.wait().await)
    };
    let all = async { tokio::try_join!(end, feed, drain(stdout, &mut printed), drain(stderr, &mut complained)) };
    let ending = match tokio::time::timeout(limit.duration(), all).await {
        Ok(Ok((status, ..))) => Ending::Exited(status.map_err(harness_proto::Error::internal)?),
        Ok(Err(ending)) => ending,
        Err(_) => Ending::TimedOut,
    };
    let _ = child.wait().await;
    let [stdout, stderr] = [printed, complained].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Exit { ending, stdout, stderr })
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) -> Result<(), Ending> {
    if let Some(pipe) = pipe {
        let _ = pipe.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(into).await;
    }
    if into.len() > MAX_OUTPUT_BYTES { Err(Ending::Flooded) } else { Ok(()) }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|leader| killpg(Pid::from_raw(leader as i32), Signal::SIGKILL));
    }
}
