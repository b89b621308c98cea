//! How a handler becomes a route: its body is read, policy is asked, and its answer or error is sent.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use harness_proto::api::{Call, Failure};
use harness_proto::policy::{Group, Guarded};
use harness_proto::{Class, Code, Error, Name, Result};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

use super::connections::{InUse, Usage};
use super::openapi::{self, Operation};
use super::{Api, Context, MAX_RUN_BYTES};
use crate::runtime::{SlowLane, block_in_place};

const MAX_BODY_BYTES: usize = 1 << 20;
const LIGHT_BODY_BYTES: usize = 16 << 10;
const USUAL_REPLY_BYTES: usize = 512;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

type Handler = dyn Fn(Context, Bytes) -> BoxFuture<'static, Result<Response>> + Send + Sync;

#[derive(Clone, Default)]
pub struct Routes {
    router: Router<Arc<Api>>,
    operations: Vec<Operation>,
    /// For the reading and checking of large bodies.
    lane: Arc<SlowLane<Name>>,
}

/// An answer that is a file, after some bytes of its own.
pub struct Download {
    pub heading: Vec<u8>,
    pub file: std::fs::File,
}

impl Routes {
    pub fn call<C: Call + Send + 'static, F: Future<Output = Result<C::Reply>> + Send + 'static>(
        self,
        handler: impl Fn(Context, C) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        self.call_up_to(MAX_BODY_BYTES, handler)
    }

    pub fn call_up_to<C: Call + Send + 'static, F: Future<Output = Result<C::Reply>> + Send + 'static>(
        mut self,
        limit_bytes: usize,
        handler: impl Fn(Context, C) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        self.operations.push(Operation::call::<C>());
        self.route(C::PATH, limit_bytes, handler, |reply| json(StatusCode::OK, &reply))
    }

    pub fn download<
        C: Guarded + DeserializeOwned + JsonSchema + Send + 'static,
        F: Future<Output = Result<Download>> + Send + 'static,
    >(
        mut self,
        path: &'static str,
        handler: impl Fn(Context, C) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        self.operations.push(Operation::download::<C>(path));
        self.route(path, MAX_BODY_BYTES, handler, Download::respond)
    }

    /// Answers every call under `/v1/FOLDER/` with an error.
    pub fn refuse(self, folder: &str, error: Error) -> Self {
        Self {
            router: self.router.route(&format!("/v1/{folder}/{{*call}}"), post(async move || failure(error))),
            ..self
        }
    }

    /// Adds the route of the OpenAPI document, which is built at its first request.
    pub(super) fn into_router(self) -> Router<Arc<Api>> {
        let document = Arc::new(LazyLock::new(move || openapi::document(&self.operations).to_string()));
        let serve = async move || ([(header::CONTENT_TYPE, "application/json")], String::clone(&document));
        self.router.route(openapi::PATH, get(serve))
    }

    /// The only way to add a route that does anything, so that none lacks a policy check.
    fn route<
        C: Guarded + DeserializeOwned + Send + 'static,
        R: 'static,
        F: Future<Output = Result<R>> + Send + 'static,
    >(
        self,
        path: &'static str,
        limit_bytes: usize,
        handler: impl Fn(Context, C) -> F + Clone + Send + Sync + 'static,
        respond: fn(R) -> Response,
    ) -> Self {
        let lane = self.lane.clone();
        let handle = move |context: Context, body: Bytes| -> BoxFuture<'static, Result<Response>> {
            let handler = handler.clone();
            let lane = lane.clone();
            Box::pin(async move {
                let call: C = admit(&context, body, &lane).await?;
                let api = context.api.clone();
                let is_read = call.need().action.group() == Group::Read;
                let bearer = context.token.as_ref().filter(|_| is_read).map(|(bearer, _)| bearer.clone());
                let reply = handler(context, call).await;
                // A long wait must not outlast its token.
                bearer.iter().try_for_each(|bearer| api.tokens.recognize(bearer).map(drop))?;
                reply.map(respond)
            })
        };
        self.mount(path, limit_bytes, Arc::new(handle))
    }

    /// Not generic, so that axum's machinery is compiled once and not for each call.
    fn mount(self, path: &'static str, limit_bytes: usize, handle: Arc<Handler>) -> Self {
        let serve = move |State(api): State<Arc<Api>>, request: Request| async move {
            let started = Instant::now();
            let reply = async {
                let context = Context::new(api.clone(), request.headers(), request.extensions().get().copied()).await?;
                let limit_bytes = if context.token.is_some() { limit_bytes.min(MAX_RUN_BYTES) } else { limit_bytes };
                let usage = request.extensions().get::<Arc<Usage>>().cloned();
                let body = read_body(request, limit_bytes).await?;
                let in_use = usage.map(|usage| usage.begin_call(context.caller.agent.clone()));
                Ok(handle(context, body).await?.map(|body| holding(in_use, body)))
            };
            let reply = reply.await;
            api.metrics.count(path, reply.as_ref().err(), started.elapsed());
            reply.unwrap_or_else(failure)
        };
        Self { router: self.router.route(path, post(serve)), ..self }
    }
}

/// Keeps a connection in use until all of a file has been sent.
fn holding(in_use: Option<InUse>, body: Body) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::from_stream(body.into_data_stream().inspect(move |_| {
        let _ = &in_use;
    }))
}

async fn read_body(request: Request, limit_bytes: usize) -> Result<Bytes> {
    let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(request.into_body(), limit_bytes)).await;
    let body = body.map_err(|_| Error::invalid("the request's body did not come in time", "Send it whole."))?;
    body.map_err(|_| Code::TooLarge.error(format!("the request is over {limit_bytes} bytes"), "Send less at once."))
}

/// Parses a call, asks policy about it and looks for secrets in it. A large one must not hold up other callers meanwhile.
async fn admit<C: Guarded + DeserializeOwned>(context: &Context, body: Bytes, lane: &SlowLane<Name>) -> Result<C> {
    let is_light = body.len() <= LIGHT_BODY_BYTES;
    if is_light {
        lane.note_light_work_of(context.caller.agent.clone());
    }
    // An import could keep the lane for seconds, so it only moves to a thread of its own.
    let _turn = if is_light || body.len() > MAX_BODY_BYTES {
        None
    } else {
        Some(lane.enter(context.caller.agent.clone()).await)
    };
    let parse = move || {
        serde_json::from_slice::<C>(if body.is_empty() { b"{}" } else { &body })
            .map_err(|cause| Error::invalid(cause.to_string(), "GET /openapi.json gives each call's fields."))
    };
    let call = if is_light { parse() } else { block_in_place(parse) }?;
    context.authorize_all(call.needs()).await?;
    if is_light { call.check_text() } else { block_in_place(|| call.check_text()) }?;
    Ok(call)
}

impl Download {
    fn respond(Self { heading, file }: Self) -> Response {
        let length = match file.metadata() {
            Ok(found) => (heading.len() as u64 + found.len()).to_string(),
            Err(cause) => return failure(Error::storage(cause)),
        };
        let bytes = std::io::Cursor::new(heading).chain(tokio::fs::File::from_std(file));
        let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_LENGTH, &length)];
        (headers, Body::from_stream(ReaderStream::with_capacity(bytes, 256 << 10))).into_response()
    }
}

pub(super) fn failure(error: Error) -> Response {
    let status = match (error.code, error.code.class()) {
        (Code::NotFound, _) => StatusCode::NOT_FOUND,
        (Code::TooLarge, _) => StatusCode::PAYLOAD_TOO_LARGE,
        (_, Class::CheckFailed) => StatusCode::UNPROCESSABLE_ENTITY,
        (_, Class::BadInput) => StatusCode::BAD_REQUEST,
        (_, Class::Unavailable) => StatusCode::CONFLICT,
        (_, Class::StaleFence) => StatusCode::PRECONDITION_FAILED,
        (_, Class::CannotTell) => StatusCode::SERVICE_UNAVAILABLE,
        (_, Class::NotAllowed) => StatusCode::FORBIDDEN,
    };
    json(status, &Failure { error: error.masked() })
}

fn json(status: StatusCode, value: &impl Serialize) -> Response {
    let mut body = Vec::with_capacity(USUAL_REPLY_BYTES);
    match serde_json::to_writer(&mut body, value) {
        Ok(()) => {
            let kind = [(header::CONTENT_TYPE, HeaderValue::from_static("application/json"))];
            (status, kind, Body::from(body)).into_response()
        }
        Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()).into_response(),
    }
}
