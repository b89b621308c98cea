//! Runs git without blocking, for attempts and landing, which must go on renewing their leases meanwhile.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::process::{Output, Stdio};
use std::time::Duration;

use harness_proto::{Code, Error, Result};
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};

use super::{Repo, failure};

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);
/// The user's hooks are for the user's own commits, and upkeep of the clone must not start beside other jobs.
const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "log.showSignature=false",
    "submodule.recurse=false",
];

#[must_use]
pub struct Git {
    command: tokio::process::Command,
    input: Option<Vec<u8>>,
}

impl Repo {
    pub fn git(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Git {
        let mut command = tokio::process::Command::from(self.checkout.git());
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).arg("--no-replace-objects").args(args);
        command.env("GIT_TERMINAL_PROMPT", "0").env("LC_ALL", "C").kill_on_drop(true);
        Git { command, input: None }
    }

    /// Keeps other workers from fetching, or adding or removing a worktree, in this clone. Git fails if those overlap.
    pub async fn lock_clone(&self) -> Result<File> {
        let unusable = |cause| {
            Error::invalid(format!("can't lock {}: {cause}", self.common_dir().display()), "Check that it is writable.")
        };
        let file = File::create(self.common_dir().join("harness.lock")).map_err(unusable)?;
        let wait = async {
            loop {
                match file.try_lock() {
                    Err(TryLockError::WouldBlock) => sleep(Duration::from_millis(5)).await,
                    locked => return locked.map_err(|cause| unusable(cause.into())),
                }
            }
        };
        timeout(TIME_LIMIT, wait).await.map_err(|_| too_slow())??;
        Ok(file)
    }
}

impl Git {
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn envs<'a>(mut self, variables: impl IntoIterator<Item = (&'a str, impl AsRef<OsStr>)>) -> Self {
        self.command.envs(variables);
        self
    }

    pub fn input(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { input: Some(bytes.into()), ..self }
    }

    /// Whatever its exit status.
    pub async fn output(mut self) -> Result<Output> {
        let stdin = if self.input.is_some() { Stdio::piped() } else { Stdio::null() };
        let child = self.command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.map_err(super::not_installed)?;
        let pipe = child.stdin.take().zip(self.input);
        let feed = async {
            if let Some((mut stdin, input)) = pipe {
                let _ = stdin.write_all(&input).await;
            }
        };
        let run = timeout(TIME_LIMIT, async { tokio::join!(feed, child.wait_with_output()).1 });
        run.await.map_err(|_| too_slow())?.map_err(Error::internal)
    }

    /// Passes each line of the output to `each` as it comes, in pieces of at most `most` bytes.
    pub async fn each_line(mut self, most: u64, each: &mut dyn FnMut(&[u8])) -> Result<()> {
        use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
        let mut child =
            self.command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().map_err(super::not_installed)?;
        let mut output = BufReader::new(child.stdout.take().ok_or_else(|| Error::internal("git has no output"))?);
        let mut line = Vec::new();
        while (&mut output).take(most).read_until(b'\n', &mut line).await.map_err(Error::internal)? > 0 {
            each(&line);
            line.clear();
            tokio::task::consume_budget().await;
        }
        let output = child.wait_with_output().await.map_err(Error::internal)?;
        if output.status.success() { Ok(()) } else { Err(failure(&output)) }
    }

    pub async fn bytes(self) -> Result<Vec<u8>> {
        let output = self.output().await?;
        if output.status.success() { Ok(output.stdout) } else { Err(failure(&output)) }
    }

    pub async fn run(self) -> Result<()> {
        self.bytes().await.map(drop)
    }

    pub async fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes().await?).trim().to_owned())
    }

    /// The entries of output that `-z` separates.
    pub async fn entries(self) -> Result<Vec<Vec<u8>>> {
        Ok(self.bytes().await?.split(|byte| *byte == 0).filter(|entry| !entry.is_empty()).map(Vec::from).collect())
    }

    pub async fn succeeds(self) -> Result<bool> {
        Ok(self.output().await?.status.success())
    }
}

fn too_slow() -> Error {
    Code::Unreachable
        .error("git did not finish within 30 minutes", "Check the remote, and that git asks for no password.")
}
