//! A node's HTTP API, over whatever stream leads to it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, timeout};

/// Only a trial that is failing waits this long.
pub const PATIENCE: Duration = Duration::from_secs(45);

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

type Connect = dyn Fn() -> BoxFuture<'static, io::Result<Box<dyn Stream>>> + Send + Sync;

/// The way to one node, across its restarts.
#[derive(Clone)]
pub struct Port {
    pub node: String,
    pub connect: Arc<Connect>,
}

/// One agent's connection, which is made again when it has failed.
pub struct Api {
    pub port: Port,
    pub agent: String,
    connection: Option<SendRequest<Full<Bytes>>>,
}

#[derive(Debug)]
pub enum Failure {
    /// The node can't have got the request.
    NotSent,
    Unanswered,
    /// The error that the node answered with.
    Refused(Value),
}

impl Api {
    pub fn new(port: Port, agent: &str) -> Self {
        Self { port, agent: agent.into(), connection: None }
    }

    /// With the node's usual time limit.
    pub async fn call(&mut self, path: &str, body: &Value) -> Result<Value, Failure> {
        self.post(path, body, None, Duration::from_secs(5)).await
    }

    /// Repeats a call until it succeeds, since a change may be refused while the last healing is still under way.
    pub async fn insist(&mut self, path: &str, body: &Value) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.call(path, body).await {
                Ok(reply) => return reply,
                Err(failure) => {
                    assert!(Instant::now() < deadline, "stall: {} can't {path}: {failure:?}", self.port.node)
                }
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// The node is given `limit`, and twice that is waited for.
    pub async fn post(
        &mut self,
        path: &str,
        body: &Value,
        id: Option<&str>,
        limit: Duration,
    ) -> Result<Value, Failure> {
        let mut connection = match self.connection.take().filter(|connection| !connection.is_closed()) {
            Some(connection) => connection,
            None => self.connect().await.ok_or(Failure::NotSent)?,
        };
        let mut request = hyper::Request::post(format!("/v1/{path}"))
            .header("Host", "harnessd")
            .header("Harness-Agent", &self.agent)
            .header("Harness-Timeout-Ms", limit.as_millis() as u64);
        if let Some(id) = id {
            request = request.header("Harness-Request-Id", id);
        }
        let exchange = async {
            connection.ready().await?;
            let response = connection.send_request(request.body(body.to_string().into()).unwrap()).await?;
            Ok::<_, hyper::Error>((response.status(), response.collect().await?.to_bytes()))
        };
        let Ok(Ok((status, bytes))) = timeout(2 * limit, exchange).await else { return Err(Failure::Unanswered) };
        self.connection = Some(connection);
        let mut reply: Value = serde_json::from_slice(&bytes).unwrap();
        if status.is_success() { Ok(reply) } else { Err(Failure::Refused(reply["error"].take())) }
    }

    async fn connect(&self) -> Option<SendRequest<Full<Bytes>>> {
        let stream = (self.port.connect)().await.ok()?;
        let (connection, driver) = http1::handshake(TokioIo::new(stream)).await.ok()?;
        tokio::spawn(driver);
        Some(connection)
    }
}

/// Waits until `probe` has something. Running out of patience is a stall.
pub async fn wait_for<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "stall: gave up waiting until {what}");
        sleep(Duration::from_millis(20)).await;
    }
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}")).to_owned()
}
