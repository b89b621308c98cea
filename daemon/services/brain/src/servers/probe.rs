//! Starts a server, asks it for its tools, and stops it. No tool is ever called.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use harness_proto::{Code, Error, Result, Span, Timestamp};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ServiceError, serve_client_with_lifecycle};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout, timeout_at};

use super::launch::Invocation;
use super::secrets::Secrets;
use crate::facts::Fact;
use crate::search::words::clip;
use crate::tool::Tool;

const MAX_OUTPUT_MIB: u64 = 8;
const MAX_PAGES: usize = 100;
const MAX_MESSAGE_BYTES: usize = 200;
/// For a server to end by itself once its input closes, as one in a container must.
const GRACE: Duration = Duration::from_millis(500);

/// Where a server runs, and for how long.
#[derive(Clone, Copy)]
pub struct Confines {
    /// A process group that the caller ends afterwards, and with it whatever the server started.
    pub group: nix::unistd::Pid,
    pub timeout: Span,
}

/// What one probe saw.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Probe {
    pub(super) at: Timestamp,
    /// It completed the protocol's opening. Null if its entry kept us from trying.
    pub(super) answered: Option<bool>,
    pub(super) outcome: Result<Vec<Tool>>,
}

enum Failure {
    /// The server speaks MCP, and refused this kind of handshake.
    Refused(Error),
    Other(Error),
}

impl Probe {
    pub(super) async fn take(invocation: Result<Invocation>, confines: Confines) -> Self {
        let at = SystemTime::now().into();
        let invocation = match invocation {
            Ok(invocation) => invocation,
            Err(error) => return Self { at, answered: None, outcome: Err(error) },
        };
        let deadline = Instant::now() + confines.timeout.duration();
        let mut prober = Prober { secrets: Secrets::of(&invocation), invocation, confines, deadline, answered: false };
        // The older handshake goes first: a newer server refuses it cleanly, while some older ones hang on the newer.
        let mut outcome = prober.attempt(ClientLifecycleMode::Initialize).await;
        if matches!(outcome, Err(Failure::Refused(_))) {
            let preferred_versions = vec![ProtocolVersion::LATEST];
            outcome = prober.attempt(ClientLifecycleMode::Discover { preferred_versions }).await.or(outcome);
        }
        let outcome = outcome.map_err(|(Failure::Refused(error) | Failure::Other(error))| error);
        Self { at, answered: Some(prober.answered), outcome }
    }

    /// Whether the server is reachable and whether it is healthy. An old probe no longer says.
    pub(super) fn reachable_and_healthy(&self, now: Timestamp) -> (Fact, Fact) {
        match self.answered.filter(|_| self.at <= now && now.since(self.at) < Span::days(1)) {
            Some(true) => (Fact::Yes, self.outcome.is_ok().into()),
            Some(false) => (Fact::No, Fact::Unknown),
            None => (Fact::Unknown, Fact::Unknown),
        }
    }
}

struct Prober {
    invocation: Invocation,
    secrets: Secrets,
    confines: Confines,
    deadline: Instant,
    answered: bool,
}

impl Prober {
    async fn attempt(&mut self, opening: ClientLifecycleMode) -> Result<Vec<Tool>, Failure> {
        let mut child = self.start().map_err(Failure::Other)?;
        let listed = timeout_at(self.deadline, self.list(&mut child, opening)).await;
        if timeout(GRACE, child.wait()).await.is_err() {
            let _ = child.kill().await;
        }
        listed.unwrap_or_else(|_| {
            let message = format!("it did not list its tools within {}", self.confines.timeout);
            Err(Failure::Other(Code::Unreachable.error(message, "If it downloads on first use, raise --timeout.")))
        })
    }

    fn start(&self) -> Result<Child> {
        let Invocation { program, args, env, dir } = &self.invocation;
        let mut command = Command::new(program);
        command.args(args).envs(env.iter().cloned()).current_dir(dir);
        // Its log is dropped unread, because servers print their settings there.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        command.process_group(self.confines.group.as_raw()).kill_on_drop(true).spawn().map_err(|cause| {
            Code::CommandNotFound.error(format!("can't start it: {cause}"), "Check its command, its cwd and the PATH.")
        })
    }

    async fn list(&mut self, child: &mut Child, opening: ClientLifecycleMode) -> Result<Vec<Tool>, Failure> {
        let pipes = child.stdout.take().map(|output| output.take(MAX_OUTPUT_MIB << 20)).zip(child.stdin.take());
        let pipes = pipes.ok_or_else(|| Failure::Other(Error::internal("the server has no pipes")))?;
        let us = Implementation::new("harnessctl", env!("CARGO_PKG_VERSION"));
        let client = ClientConfig::new(ClientCapabilities::default(), us)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let session = serve_client_with_lifecycle(client, pipes, opening).await.map_err(|cause| match cause {
            ClientInitializeError::JsonRpcError(error) => Failure::Refused(self.refusal(&error)),
            ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::TransportError { .. } => ended(),
            _ => Failure::Other(fault("its first answer is not MCP")),
        })?;
        self.answered = true;
        if session.peer_info().is_some_and(|server| server.capabilities.tools.is_none()) {
            return Ok(Vec::new());
        }
        let listed = session.list_all_tools_with_max_pages(MAX_PAGES).await.map_err(|cause| match cause {
            ServiceError::McpError(error) => Failure::Other(self.refusal(&error)),
            ServiceError::TransportClosed | ServiceError::TransportSend(_) => ended(),
            _ => Failure::Other(fault(format!("its list of tools is malformed, or over {MAX_PAGES} pages"))),
        })?;
        let entries: Vec<_> = listed.items.iter().map(|tool| serde_json::json!(tool)).collect();
        let tools = Tool::from_entries(&entries).map_err(|error| Failure::Other(fault(error.to_string())))?;
        Ok(tools.into_iter().map(|tool| self.secrets.hide_in(tool)).collect())
    }

    fn refusal(&self, error: &rmcp::ErrorData) -> Error {
        let said = clip(&self.secrets.hide(&error.message), MAX_MESSAGE_BYTES);
        fault(format!("it answered with error {}: {said}", error.code.0))
    }
}

fn ended() -> Failure {
    Failure::Other(fault(format!("it ended, or wrote over {MAX_OUTPUT_MIB} MiB, before it listed its tools")))
}

fn fault(message: impl Into<String>) -> Error {
    Code::Unreachable.error(message, "Run its command yourself to see its log.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_speaks_for_one_day() {
        let at = Timestamp::default() + Span::days(10);
        let probe = Probe { at, answered: Some(true), outcome: Ok(Vec::new()) };
        assert_eq!(probe.reachable_and_healthy(at + Span::seconds(3600)), (Fact::Yes, Fact::Yes));
        for now in [at + Span::days(1), at - Span::days(1)] {
            assert_eq!(probe.reachable_and_healthy(now), (Fact::Unknown, Fact::Unknown));
        }
    }
}
