//! MCP over HTTP, as far as a probe needs it: one request at a time, by streamable HTTP or the older HTTP with SSE.

use std::sync::Arc;

use futures_util::StreamExt;
use harness_proto::{Code, Error, Result};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Response, StatusCode};
use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::sync::{Mutex, mpsc};

use crate::http::{self, JSON, Url};

const EVENT_STREAM: &str = "text/event-stream";
const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const METHOD: HeaderName = HeaderName::from_static("mcp-method");

type Events = SseStream<UnsyncBoxBody<Bytes, std::io::Error>>;

/// Where a remote server is, and what it is sent with each request. Either may hold a secret.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub url: Url,
    pub headers: HeaderMap,
}

pub(super) struct Transport {
    connection: Arc<Mutex<Connection>>,
    sender: mpsc::Sender<ServerJsonRpcMessage>,
    answers: mpsc::Receiver<ServerJsonRpcMessage>,
}

struct Connection {
    endpoint: Endpoint,
    /// The stream on which an older server gives all its answers.
    shared_stream: Option<Events>,
    bytes_left: usize,
}

impl Transport {
    pub fn new(endpoint: Endpoint, max_bytes: usize) -> Self {
        let (sender, answers) = mpsc::channel(1);
        let connection = Connection { endpoint, shared_stream: None, bytes_left: max_bytes };
        Self { connection: Arc::new(Mutex::new(connection)), sender, answers }
    }
}

impl rmcp::transport::Transport<RoleClient> for Transport {
    type Error = Error;

    fn send(&mut self, message: ClientJsonRpcMessage) -> impl Future<Output = Result<()>> + Send + 'static {
        let (connection, sender) = (self.connection.clone(), self.sender.clone());
        async move {
            let Some(answer) = connection.lock().await.exchange(&json!(message)).await? else { return Ok(()) };
            sender.send(serde_json::from_value(answer).map_err(|_| not_mcp())?).await.map_err(Error::internal)
        }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.answers.recv().await
    }

    async fn close(&mut self) -> Result<()> {
        let Endpoint { url, headers } = &self.connection.lock().await.endpoint;
        if headers.contains_key(SESSION) {
            http::send(Method::DELETE, url, headers, Bytes::new()).await?;
        }
        Ok(())
    }
}

impl Connection {
    /// Returns the answer, or nothing for a notification.
    async fn exchange(&mut self, message: &Value) -> Result<Option<Value>> {
        let is_opening = message["method"] == "initialize";
        let mut response = self.post(message).await?;
        if is_opening && matches!(response.status().as_u16(), 400 | 404 | 405) && self.open_shared_stream().await? {
            response = self.post(message).await?;
        }
        let Some(id) = message.get("id") else { return Ok(None) };
        let status = response.status();
        let session = response.headers().get(SESSION).cloned();
        let answer = match &mut self.shared_stream {
            Some(events) if status.is_success() => next_answer(events, id).await?,
            _ if status.is_success() && is_event_stream(&response) => {
                next_answer(&mut events_of(response, self.bytes_left), id).await?
            }
            _ => whole_answer(status, &http::read(response.into_body(), self.bytes_left).await?, id)?,
        };
        self.bytes_left = self.bytes_left.saturating_sub(answer.to_string().len());
        if is_opening {
            self.endpoint.headers.extend(session.map(|session| (SESSION, session)));
            self.endpoint.headers.extend(header(VERSION, &answer["result"]["protocolVersion"]));
        }
        Ok(Some(answer))
    }

    async fn post(&mut self, message: &Value) -> Result<Response<Incoming>> {
        let mut headers = self.endpoint.headers.clone();
        headers.insert(CONTENT_TYPE, JSON);
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        // The versions that have no handshake name themselves in each request.
        if let Some(version) = header(VERSION, &message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"]) {
            headers.extend([version].into_iter().chain(header(METHOD, &message["method"])));
        }
        admitted(http::send(Method::POST, &self.endpoint.url, &headers, message.to_string().into()).await?)
    }

    /// Says whether this is an older server, whose stream starts with the address to post to.
    async fn open_shared_stream(&mut self) -> Result<bool> {
        let Endpoint { url, headers } = &self.endpoint;
        let mut headers = headers.clone();
        headers.insert(ACCEPT, HeaderValue::from_static(EVENT_STREAM));
        let response = admitted(http::send(Method::GET, url, &headers, Bytes::new()).await?)?;
        if !response.status().is_success() || !is_event_stream(&response) {
            return Ok(false);
        }
        let mut events = events_of(response, self.bytes_left);
        let address = loop {
            match events.next().await {
                Some(Ok(event)) if event.event.as_deref() == Some("endpoint") => break event.data.unwrap_or_default(),
                Some(Ok(_)) => {}
                _ => return Ok(false),
            }
        };
        let same_origin = url.join(address.trim()).ok().filter(|next| next.origin() == url.origin());
        self.endpoint.url = same_origin.ok_or_else(|| fault("it asks for its messages at another origin".into()))?;
        self.shared_stream = Some(events);
        Ok(true)
    }
}

fn events_of(response: Response<Incoming>, max_bytes: usize) -> Events {
    SseStream::new(Limited::new(response.into_body(), max_bytes).map_err(std::io::Error::other).boxed_unsync())
}

/// Passes over the server's own notifications and requests.
async fn next_answer(events: &mut Events, id: &Value) -> Result<Value> {
    while let Some(Ok(event)) = events.next().await {
        let message: Value = serde_json::from_str(&event.data.unwrap_or_default()).unwrap_or_default();
        if message["id"] == *id && message.get("method").is_none() {
            return Ok(message);
        }
    }
    Err(fault("its stream ended, or grew too long, before it answered".into()))
}

fn whole_answer(status: StatusCode, body: &[u8], id: &Value) -> Result<Value> {
    let mut message: Value = serde_json::from_slice(body).unwrap_or_default();
    if message["error"]["code"].is_i64() && message["jsonrpc"].is_string() {
        // A server that refuses a request unread doesn't know its id.
        message["id"] = id.clone();
    } else if !status.is_success() {
        return Err(fault(format!("it answered HTTP {status}")));
    }
    if message["id"] == *id { Ok(message) } else { Err(not_mcp()) }
}

/// The only source of `denied` here, by which a probe knows that the server wants a sign-in.
fn admitted(response: Response<Incoming>) -> Result<Response<Incoming>> {
    match response.status() {
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(Code::Denied.error(
            format!("it answered HTTP {status}"),
            "Sign in with `harnessctl brain login NAME`, or check the key in its entry's headers.",
        )),
        _ => Ok(response),
    }
}

fn is_event_stream(response: &Response<Incoming>) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM))
}

fn header(name: HeaderName, value: &Value) -> Option<(HeaderName, HeaderValue)> {
    Some((name, value.as_str()?.parse().ok()?))
}

fn not_mcp() -> Error {
    fault("its answer is not MCP".into())
}

fn fault(message: String) -> Error {
    Code::Unreachable.error(message, "Check the url in its entry.")
}
