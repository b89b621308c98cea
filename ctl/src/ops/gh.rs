//! Calls to GitHub's API, made through the `gh` program so that they have its sign-in.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use harness_proto::{Code, Error, Result, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::process::Command;

use crate::git::complaint;

const TIME_LIMIT: Duration = Duration::from_secs(60);
/// What GitHub asks for after a secondary rate limit that names no time.
const DEFAULT_PAUSE: Duration = Duration::from_secs(60);
/// Its longest limit is for an hour.
const MAX_PAUSE: Duration = Duration::from_secs(3660);

pub struct Gh {
    pub folder: PathBuf,
    /// What `{owner}` and `{repo}` in a path stand for. With none, `gh` goes by `GH_REPO` or the folder's remotes.
    pub repo: Option<String>,
    pub host: Option<String>,
}

/// An answer with any status.
pub struct Answer {
    pub status: u16,
    pub body: Value,
    /// In lower case.
    head: String,
}

impl Gh {
    pub async fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Answer> {
        let mut gh = Command::new("gh");
        gh.args(["api", "--include", "--method", method, path])
            .args(self.host.iter().flat_map(|host| ["--hostname", host]))
            .current_dir(&self.folder)
            .envs(self.repo.iter().map(|repo| ("GH_REPO", repo)))
            .env("GH_PROMPT_DISABLED", "1")
            .env_remove("HARNESS_TOKEN")
            .env_remove("GH_FORCE_TTY")
            .env_remove("CLICOLOR_FORCE")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        if let Some(body) = body {
            let mut file = tempfile::tempfile().map_err(Error::internal)?;
            file.write_all(body.to_string().as_bytes()).and_then(|()| file.rewind()).map_err(Error::internal)?;
            gh.args(["--input", "-"]).stdin(file);
        }
        let output = tokio::time::timeout(TIME_LIMIT, gh.output()).await.map_err(|_| failed("it took too long"))?;
        let output = output.map_err(failed)?;
        Answer::read(&String::from_utf8_lossy(&output.stdout)).ok_or_else(|| failed(complaint(&output)))
    }
}

impl Answer {
    fn read(printed: &str) -> Option<Self> {
        let (head, body) = printed.split_once("\n\r\n")?;
        let status = head.strip_prefix("HTTP/")?.split_whitespace().nth(1)?.parse().ok()?;
        Some(Self { status, body: serde_json::from_str(body).unwrap_or_default(), head: head.to_lowercase() })
    }

    /// The body of an answer that is a success.
    pub fn parse<T: DeserializeOwned>(self) -> Result<T> {
        if self.status >= 300 {
            let message = self.body["message"].as_str().unwrap_or("no reason was given");
            return Err(failed(format_args!("{message:.300} (HTTP {})", self.status)));
        }
        serde_json::from_value(self.body).map_err(|cause| failed(format_args!("its answer can't be read: {cause}")))
    }

    pub fn has_next_page(&self) -> bool {
        self.header("link").is_some_and(|links| links.contains(r#"rel="next""#))
    }

    /// How long to wait, if a rate limit refused the call. GraphQL says that with the status 200.
    pub fn rate_limit(&self) -> Option<Duration> {
        let number = |name| self.header(name)?.parse::<u64>().ok();
        let is_spent = number("x-ratelimit-remaining") == Some(0);
        let says_so = |error: &Value| {
            error["type"] == "RATE_LIMITED" || error["message"].as_str().is_some_and(|text| text.contains("rate limit"))
        };
        let is_limited = match self.status {
            429 => true,
            403 => is_spent || number("retry-after").is_some() || says_so(&self.body),
            _ => self.body["errors"].as_array().is_some_and(|errors| errors.iter().any(says_so)),
        };
        let now = Timestamp::from(SystemTime::now()).millis() / 1000;
        let until_reset = number("x-ratelimit-reset").filter(|_| is_spent).map(|reset| reset.saturating_sub(now));
        let pause = number("retry-after").or(until_reset).map_or(DEFAULT_PAUSE, Duration::from_secs);
        is_limited.then(|| pause.clamp(Duration::from_secs(1), MAX_PAUSE))
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
    }
}

pub fn failed(why: impl std::fmt::Display) -> Error {
    Code::Unreachable
        .error(format!("gh failed: {why}"), "Install GitHub's `gh`, and check `gh auth status` in this clone.")
}
