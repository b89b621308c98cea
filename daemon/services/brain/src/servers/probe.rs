//! Asks a server for its tools, after starting it if it is a command. No tool is ever called.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use harness_proto::{Code, Error, Result, Span, Timestamp};
use hyper::header::{AUTHORIZATION, HeaderValue};
use oauth2::AccessToken;
use rmcp::RoleClient;
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, ServiceError, serve_client_with_lifecycle};
use rmcp::transport::{DynamicTransportError, IntoTransport};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout, timeout_at};

use super::launch::Invocation;
use super::remote::{Endpoint, Transport};
use super::secrets::Secrets;
use crate::facts::Fact;
use crate::login::{Account, Logins};
use crate::search::words::clip;
use crate::tool::Tool;

const MAX_OUTPUT_MIB: usize = 8;
const MAX_PAGES: usize = 100;
const MAX_MESSAGE_BYTES: usize = 200;
/// For a session to close, and a server to end by itself once its input closes, as one in a container must.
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
    /// It completed the protocol's opening, or asked for a sign-in. Null if its entry kept us from trying.
    pub(super) answered: Option<bool>,
    /// It was sent the token of a sign-in.
    #[serde(default)]
    signed_in: bool,
    pub(super) outcome: Result<Vec<Tool>>,
}

enum Failure {
    /// The server speaks MCP, and refused this kind of handshake.
    Refused(Error),
    Other(Error),
}

enum Target {
    Command(Invocation),
    Remote(Endpoint),
}

impl Probe {
    pub(super) fn not_tried(error: Error) -> Self {
        Self { at: SystemTime::now().into(), answered: None, signed_in: false, outcome: Err(error) }
    }

    pub(super) async fn of_command(invocation: Invocation, confines: Confines) -> Self {
        Self::take(Secrets::of_command(&invocation), Target::Command(invocation), confines).await
    }

    /// A token that the server refuses is renewed, and tried once more.
    pub(super) async fn of_remote(
        endpoint: &Endpoint,
        account: &Account,
        logins: &Logins,
        confines: Confines,
    ) -> Result<Self> {
        let token = logins.token(account, None, confines.timeout).await?;
        let probe = Self::with_token(endpoint.clone(), token.as_ref(), confines).await?;
        if !probe.signed_in || !probe.was_denied() {
            return Ok(probe);
        }
        let renewed = logins.token(account, token.as_ref(), confines.timeout).await?;
        Self::with_token(endpoint.clone(), renewed.as_ref(), confines).await
    }

    async fn with_token(mut endpoint: Endpoint, token: Option<&AccessToken>, confines: Confines) -> Result<Self> {
        if let Some(token) = token {
            let value = HeaderValue::try_from(format!("Bearer {}", token.secret()));
            let unusable = |_| Code::UnsupportedFormat.error("its token can't be sent", "Sign in again.");
            endpoint.headers.insert(AUTHORIZATION, value.map_err(unusable)?);
        }
        let probe = Self::take(Secrets::of_endpoint(&endpoint), Target::Remote(endpoint), confines).await;
        Ok(Self { signed_in: token.is_some(), ..probe })
    }

    async fn take(secrets: Secrets, target: Target, confines: Confines) -> Self {
        let at = SystemTime::now().into();
        let deadline = Instant::now() + confines.timeout.duration();
        let mut prober = Prober { secrets, target, confines, deadline, answered: false };
        // The older handshake goes first: a newer server refuses it cleanly, while some older ones hang on the newer.
        let mut outcome = prober.attempt(ClientLifecycleMode::Initialize).await;
        if matches!(outcome, Err(Failure::Refused(_))) {
            let preferred_versions = vec![ProtocolVersion::LATEST];
            outcome = prober.attempt(ClientLifecycleMode::Discover { preferred_versions }).await.or(outcome);
        }
        let outcome = outcome.map_err(|(Failure::Refused(error) | Failure::Other(error))| error);
        let probe = Self { at, answered: None, signed_in: false, outcome };
        Self { answered: Some(prober.answered || probe.was_denied()), ..probe }
    }

    /// Whether the server is reachable and whether it is healthy.
    pub(super) fn reachable_and_healthy(&self, now: Timestamp) -> (Fact, Fact) {
        match self.answered.filter(|_| self.is_recent(now)) {
            Some(true) if self.was_denied() => (Fact::Yes, Fact::Unknown),
            Some(true) => (Fact::Yes, self.outcome.is_ok().into()),
            Some(false) => (Fact::No, Fact::Unknown),
            None => (Fact::Unknown, Fact::Unknown),
        }
    }

    /// Whether the server took the token of a sign-in.
    pub(super) fn admitted(&self, now: Timestamp) -> Fact {
        match () {
            () if self.is_recent(now) && self.was_denied() => Fact::No,
            () if self.is_recent(now) && self.signed_in && self.outcome.is_ok() => Fact::Yes,
            () => Fact::Unknown,
        }
    }

    fn was_denied(&self) -> bool {
        self.outcome.as_ref().is_err_and(|error| error.code == Code::Denied)
    }

    fn is_recent(&self, now: Timestamp) -> bool {
        self.at <= now && now.since(self.at) < Span::days(1)
    }
}

struct Prober {
    target: Target,
    secrets: Secrets,
    confines: Confines,
    deadline: Instant,
    answered: bool,
}

impl Prober {
    async fn attempt(&mut self, opening: ClientLifecycleMode) -> Result<Vec<Tool>, Failure> {
        let listed = match &self.target {
            Target::Remote(endpoint) => {
                let transport = Transport::new(endpoint.clone(), MAX_OUTPUT_MIB << 20);
                timeout_at(self.deadline, self.list(transport, opening)).await
            }
            Target::Command(invocation) => {
                let mut child = start(invocation, self.confines).map_err(Failure::Other)?;
                let output = child.stdout.take().map(|output| output.take((MAX_OUTPUT_MIB << 20) as u64));
                let pipes = output.zip(child.stdin.take());
                let pipes = pipes.ok_or_else(|| Failure::Other(Error::internal("the server has no pipes")))?;
                let listed = timeout_at(self.deadline, self.list(pipes, opening)).await;
                if timeout(GRACE, child.wait()).await.is_err() {
                    let _ = child.kill().await;
                }
                listed
            }
        };
        listed.unwrap_or_else(|_| {
            let message = format!("it did not list its tools within {}", self.confines.timeout);
            Err(Failure::Other(Code::Unreachable.error(message, "If it downloads on first use, raise --timeout.")))
        })
    }

    async fn list<E: std::error::Error + Send + Sync + 'static, A>(
        &mut self,
        transport: impl IntoTransport<RoleClient, E, A>,
        opening: ClientLifecycleMode,
    ) -> Result<Vec<Tool>, Failure> {
        let us = Implementation::new("harnessctl", env!("CARGO_PKG_VERSION"));
        let client = ClientConfig::new(ClientCapabilities::default(), us)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let session = serve_client_with_lifecycle(client, transport, opening).await.map_err(|cause| match cause {
            ClientInitializeError::JsonRpcError(error) => Failure::Refused(self.refusal(&error)),
            ClientInitializeError::TransportError { error, .. } => self.broken(Some(error)),
            ClientInitializeError::ConnectionClosed(_) => self.broken(None),
            _ => Failure::Other(self.fault("its first answer is not MCP")),
        })?;
        self.answered = true;
        let listed = match session.peer_info().is_some_and(|server| server.capabilities.tools.is_none()) {
            true => Ok(Vec::new()),
            false => session.list_all_tools_with_max_pages(MAX_PAGES).await.map(|listed| listed.items),
        };
        let _ = timeout(GRACE, session.cancel()).await;
        let listed = listed.map_err(|cause| match cause {
            ServiceError::McpError(error) => Failure::Other(self.refusal(&error)),
            ServiceError::TransportSend(error) => self.broken(Some(error)),
            ServiceError::TransportClosed => self.broken(None),
            _ => Failure::Other(self.fault(format!("its list of tools is malformed, or over {MAX_PAGES} pages"))),
        })?;
        let entries: Vec<_> = listed.iter().map(|tool| serde_json::json!(tool)).collect();
        let tools = Tool::from_entries(&entries).map_err(|error| Failure::Other(self.fault(error.to_string())))?;
        Ok(tools.into_iter().map(|tool| self.secrets.hide_in(tool)).collect())
    }

    fn refusal(&self, error: &rmcp::ErrorData) -> Error {
        let said = clip(&self.secrets.hide(&error.message), MAX_MESSAGE_BYTES);
        self.fault(format!("it answered with error {}: {said}", error.code.0))
    }

    /// The HTTP transport says what went wrong. A pipe only ends.
    fn broken(&self, cause: Option<DynamicTransportError>) -> Failure {
        Failure::Other(match cause.and_then(|cause| cause.error.downcast::<Error>().ok()) {
            Some(error) => *error,
            None => self.fault(format!("it ended, or wrote over {MAX_OUTPUT_MIB} MiB, before it listed its tools")),
        })
    }

    fn fault(&self, message: impl Into<String>) -> Error {
        let hint = match self.target {
            Target::Command(_) => "Run its command yourself to see its log.",
            Target::Remote(_) => "Check the url and headers in its entry.",
        };
        Code::Unreachable.error(message, hint)
    }
}

fn start(Invocation { program, args, env, dir }: &Invocation, confines: Confines) -> Result<Child> {
    let mut command = Command::new(program);
    command.args(args).envs(env.iter().cloned()).current_dir(dir);
    // Its log is dropped unread, because servers print their settings there.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    command.process_group(confines.group.as_raw()).kill_on_drop(true).spawn().map_err(|cause| {
        Code::CommandNotFound.error(format!("can't start it: {cause}"), "Check its command, its cwd and the PATH.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_speaks_for_one_day() {
        let at = Timestamp::default() + Span::days(10);
        let probe = Probe { at, answered: Some(true), signed_in: false, outcome: Ok(Vec::new()) };
        assert_eq!(probe.reachable_and_healthy(at + Span::seconds(3600)), (Fact::Yes, Fact::Yes));
        for now in [at + Span::days(1), at - Span::days(1)] {
            assert_eq!(probe.reachable_and_healthy(now), (Fact::Unknown, Fact::Unknown));
        }
    }
}
