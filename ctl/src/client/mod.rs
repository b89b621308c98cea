//! HTTP to the node, over its Unix socket.

pub mod download;
pub mod launch;

use std::io::{self, ErrorKind};
use std::time::Duration;

use harness_config::Home;
use harness_proto::api::{Call, Failure, MAX_TIMEOUT, header};
use harness_proto::policy::token::Bearer;
use harness_proto::{Address, Code, Error, Name, RequestId, Result, Span};
use http_body_util::{BodyExt, Full};
use hyper::Response;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::{Instant, sleep, timeout};

/// The daemon answers by the timeout itself. This is for one that has hung.
const GRACE: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Client {
    pub home: Home,
    pub agent: Name,
    pub space: Option<Name>,
    pub timeout: Span,
    /// The node's TCP address, in place of the home's socket.
    pub remote: Option<Address>,
    pub token: Option<Bearer>,
    pub is_mcp: bool,
}

pub fn new_request_id() -> RequestId {
    uuid::Uuid::now_v7().into()
}

/// Whether the same call may do better in a moment.
pub fn is_transient(error: &Error) -> bool {
    matches!(error.code, Code::NoDaemon | Code::NoQuorum | Code::OutcomeUnknown | Code::Overloaded)
}

impl Client {
    pub fn within(&self, timeout: Span) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub async fn read<C: Call>(&self, call: &C) -> Result<C::Reply> {
        self.bounded(call, None).await
    }

    pub async fn write<C: Call>(&self, call: &C, id: &RequestId) -> Result<C::Reply> {
        self.bounded(call, Some(id)).await
    }

    /// Repeats a write until the timeout, for one that must outlast a restart of the daemon.
    pub async fn insist<C: Call>(&self, call: &C) -> Result<C::Reply> {
        let (id, deadline) = (new_request_id(), Instant::now() + self.timeout.duration());
        let mut doubt = None;
        loop {
            match self.within(deadline.saturating_duration_since(Instant::now()).into()).write(call, &id).await {
                Err(error) if is_transient(&error) => {
                    doubt = doubt.or_else(|| Some(error.clone()).filter(|error| error.code == Code::OutcomeUnknown));
                    if Instant::now() + RETRY >= deadline {
                        return Err(doubt.unwrap_or(error));
                    }
                    sleep(RETRY).await;
                }
                answer => return answer,
            }
        }
    }

    /// The same for reads.
    pub async fn persist<R>(&self, reads: impl AsyncFn() -> Result<R>) -> Result<R> {
        let deadline = Instant::now() + self.timeout.duration();
        loop {
            match reads().await {
                Err(error) if is_transient(&error) && Instant::now() + RETRY < deadline => sleep(RETRY).await,
                answer => return answer,
            }
        }
    }

    /// For a job whose length the timeout doesn't bound. It ends at the latest when the daemon does.
    pub async fn long<C: Call>(&self, call: &C) -> Result<C::Reply> {
        self.exchange(call, None).await
    }

    /// The answer to a successful request, with its body still to be read.
    pub async fn post(&self, path: &str, body: Vec<u8>, id: Option<&RequestId>) -> Result<Response<Incoming>> {
        let mut sender = match &self.remote {
            Some(address) => self.handshake(TcpStream::connect(address.as_str()).await).await?,
            None => self.handshake(UnixStream::connect(self.home.socket()?).await).await?,
        };
        // A little less, so that the answer is back within the timeout.
        let timeout_ms = self.timeout.0 - (self.timeout.0 / 20).min(100);
        let mut request = hyper::Request::post(path)
            .header("host", "harnessd")
            .header(header::AGENT, self.agent.as_str())
            .header(header::TIMEOUT_MS, timeout_ms);
        let bearer = self.token.as_ref().map(|token| format!("Bearer {}", token.reveal()));
        for (name, value) in [
            (header::SPACE, self.space.as_ref().map(Name::as_str)),
            (header::REQUEST_ID, id.map(RequestId::as_str)),
            (header::VIA, self.is_mcp.then_some("mcp")),
            ("authorization", bearer.as_deref()),
        ] {
            request = value.into_iter().fold(request, |request, value| request.header(name, value));
        }
        let request = request.body(Full::<Bytes>::from(body)).map_err(Error::internal)?;
        let response = sender.send_request(request).await.map_err(|_| self.silent(id))?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.decode::<Failure>(response, id).await?.error)
        }
    }

    async fn handshake(
        &self,
        stream: io::Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static>,
    ) -> Result<SendRequest<Full<Bytes>>> {
        let stream = TokioIo::new(stream.map_err(|cause| self.not_connected(&cause))?);
        let (sender, connection) = handshake(stream).await.map_err(|_| self.silent(None))?;
        tokio::spawn(connection);
        Ok(sender)
    }

    async fn bounded<C: Call>(&self, call: &C, id: Option<&RequestId>) -> Result<C::Reply> {
        timeout(self.timeout.min(MAX_TIMEOUT).duration() + GRACE, self.exchange(call, id))
            .await
            .unwrap_or_else(|_| Err(self.silent(id)))
    }

    async fn exchange<C: Call>(&self, call: &C, id: Option<&RequestId>) -> Result<C::Reply> {
        let body = serde_json::to_vec(call).map_err(Error::internal)?;
        self.decode(self.post(C::PATH, body, id).await?, id).await
    }

    async fn decode<T: serde::de::DeserializeOwned>(
        &self,
        response: Response<Incoming>,
        id: Option<&RequestId>,
    ) -> Result<T> {
        let body = response.into_body().collect().await.map_err(|_| self.silent(id))?.to_bytes();
        serde_json::from_slice(&body).map_err(|cause| {
            Code::Internal.error(
                format!("can't read the daemon's answer: {cause}"),
                "harnessd and harnessctl may be of different releases.",
            )
        })
    }

    fn not_connected(&self, cause: &io::Error) -> Error {
        if let Some(address) = &self.remote {
            return Code::NoDaemon
                .error(format!("can't connect to {address}: {cause}"), "Start harnessd there with --api-listen.");
        }
        let home = self.home.dir().display();
        match cause.kind() {
            ErrorKind::PermissionDenied => Code::Denied.error(
                format!("not allowed to connect to the daemon of {home}: {cause}"),
                "If a sandbox blocks Unix sockets, use the harness MCP tools, which run outside it. Otherwise run as harnessd's user.",
            ),
            ErrorKind::WouldBlock => {
                Code::Overloaded.error(format!("the daemon of {home} is not taking connections"), "Try again shortly.")
            }
            _ => Code::NoDaemon.error(format!("harnessd is not running in {home}"), "Start it with `harnessctl up`."),
        }
    }

    /// The request went out and nothing came back.
    pub fn silent(&self, write: Option<&RequestId>) -> Error {
        let no_answer =
            || Code::NoDaemon.error("harnessd did not answer", format!("See {}.", self.home.log_file().display()));
        write.map_or_else(no_answer, Error::outcome_unknown)
    }
}
