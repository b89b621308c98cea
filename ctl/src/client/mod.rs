//! The node's API: HTTP over its Unix socket, or over TLS with a token.

mod crypto;
pub mod launch;
mod retry;
mod tcp;

use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::future::BoxFuture;
use harness_config::Home;
use harness_proto::api::{Call, Failure, MAX_TIMEOUT, header};
use harness_proto::policy::token::Bearer;
use harness_proto::{Address, Code, Error, Name, RequestId, Result, Span};
use http_body_util::{BodyExt, Full};
use hyper::Response;
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::handshake;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::net::UnixStream;
use tokio::time::{Instant, timeout};
use tokio_util::either::Either;

pub use self::retry::{is_transient, retry_until};

/// The daemon answers by the timeout itself, so after this much longer it has hung.
const GRACE: Duration = Duration::from_millis(500);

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

impl Client {
    pub fn within(&self, timeout: Span) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// When the timeout ends, counted from now.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.timeout.duration()
    }

    pub fn read<C: Call>(&self, call: &C) -> impl Future<Output = Result<C::Reply>> {
        decode(self.send(C::PATH, encode(call), None, self.time_limit()))
    }

    pub fn write<C: Call>(&self, call: &C, id: &RequestId) -> impl Future<Output = Result<C::Reply>> {
        decode(self.send(C::PATH, encode(call), Some(id), self.time_limit()))
    }

    /// For a job whose length the timeout doesn't bound. It ends at the latest when the daemon does.
    pub fn call_without_timeout<C: Call>(&self, call: &C) -> impl Future<Output = Result<C::Reply>> {
        decode(self.send(C::PATH, encode(call), None, Duration::MAX))
    }

    /// Retries until the timeout, for a read that must outlast a restart of the daemon.
    pub async fn read_retrying<C: Call>(&self, call: &C) -> Result<C::Reply> {
        retry_until(Some(self.deadline()), is_transient, || self.read(call)).await
    }

    /// Retries until the timeout under one request id, so that the write takes effect once.
    pub fn write_retrying<C: Call>(&self, call: &C) -> impl Future<Output = Result<C::Reply>> {
        decode(self.send_retrying(C::PATH, encode(call)))
    }

    /// Passes an answer that is a file to `sink` as it arrives, and returns its length.
    pub async fn download(
        &self,
        path: &str,
        call: &impl Serialize,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<u64> {
        let mut body = self.post(path, encode(call)?, None).await?.into_body();
        let mut bytes = 0;
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|_| self.no_answer(None))?.into_data().unwrap_or_default();
            sink(&data)?;
            bytes += data.len() as u64;
        }
        Ok(bytes)
    }

    fn time_limit(&self) -> Duration {
        self.timeout.min(MAX_TIMEOUT).duration() + GRACE
    }

    /// Not generic, and boxed, so that all calls share this code and their callers' futures stay small.
    fn send<'a>(
        &'a self,
        path: &'a str,
        body: Result<Bytes>,
        id: Option<&RequestId>,
        limit: Duration,
    ) -> BoxFuture<'a, Result<Bytes>> {
        let id = id.cloned();
        Box::pin(async move {
            let id = id.as_ref();
            let exchange = async { self.read_body(self.post(path, body?, id).await?, id).await };
            timeout(limit, exchange).await.unwrap_or_else(|_| Err(self.no_answer(id)))
        })
    }

    fn send_retrying<'a>(&'a self, path: &'a str, body: Result<Bytes>) -> BoxFuture<'a, Result<Bytes>> {
        Box::pin(async move {
            let id = new_request_id();
            let deadline = self.deadline();
            let attempt = || async {
                let client = self.within(deadline.saturating_duration_since(Instant::now()).into());
                client.send(path, body.clone(), Some(&id), client.time_limit()).await
            };
            retry_until(Some(deadline), is_transient, attempt).await
        })
    }

    /// The answer to a successful request, with its body still to be read.
    async fn post(&self, path: &str, body: Bytes, id: Option<&RequestId>) -> Result<Response<Incoming>> {
        // One stream type, so that hyper's client is compiled once.
        let stream = match &self.remote {
            Some(address) => Either::Left(tcp::connect(address, self.token.as_ref()).await?),
            None => Either::Right(
                UnixStream::connect(self.home.socket()?).await.map_err(|cause| self.not_connected(&cause))?,
            ),
        };
        let stream = TokioIo::new(stream);
        let (mut sender, connection) = handshake(stream).await.map_err(|_| self.no_answer(None))?;
        tokio::spawn(connection);
        // The daemon gets a little less than the timeout, so that its answer is back in time.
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
        let request = request.body(Full::new(body)).map_err(Error::internal)?;
        let response = sender.send_request(request).await.map_err(|_| self.no_answer(id))?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(parse::<Failure>(&self.read_body(response, id).await?)?.error)
        }
    }

    async fn read_body(&self, response: Response<Incoming>, id: Option<&RequestId>) -> Result<Bytes> {
        Ok(response.into_body().collect().await.map_err(|_| self.no_answer(id))?.to_bytes())
    }

    fn not_connected(&self, cause: &io::Error) -> Error {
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

    /// The error for a request that went out and got no answer. A write may still have taken effect.
    pub fn no_answer(&self, write: Option<&RequestId>) -> Error {
        let no_answer =
            || Code::NoDaemon.error("harnessd did not answer", format!("See {}.", self.home.log_file().display()));
        write.map_or_else(no_answer, Error::outcome_unknown)
    }
}

fn encode(call: &impl Serialize) -> Result<Bytes> {
    serde_json::to_vec(call).map(Bytes::from).map_err(Error::internal)
}

async fn decode<T: DeserializeOwned>(answer: BoxFuture<'_, Result<Bytes>>) -> Result<T> {
    parse(&answer.await?)
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(unreadable_answer)
}

fn unreadable_answer(cause: serde_json::Error) -> Error {
    let hint = "harnessd and harnessctl may be of different releases.";
    Code::Internal.error(format!("can't read the daemon's answer: {cause}"), hint)
}
