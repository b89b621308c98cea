//! The HTTP/JSON API on the node's private socket. `harness_proto::api` names its calls.

pub mod receipts;

mod context;
mod evidence;
mod guards;
mod leases;
mod mail;
mod node;
mod ruflo;
mod socket;
mod spaces;
mod tcp;
mod trust;
mod work;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use harness_proto::api::{BACKUP_PATH, Call, EXPORT_PATH, Failure};
use harness_proto::grant::RevokeGrant;
use harness_proto::guard::Heed;
use harness_proto::lease::{Extend, Handoff, Withdraw};
use harness_proto::policy::{Group, Guarded};
use harness_proto::work::{AddNote, EditItem, ReopenItem};
use harness_proto::{Class, Code, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;
use tokio_util::sync::CancellationToken;

pub use context::Context;
pub use socket::Socket;
pub use tcp::Tcp;

use crate::bridge::{Actions, Bridge};
use crate::spaces::Spaces;

const MAX_BODY_BYTES: usize = 1 << 20;
/// A run's output must also fit a frame.
const MAX_RUN_BYTES: usize = 4 << 20;
const MAX_IMPORT_BYTES: usize = 512 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Api {
    pub spaces: Arc<Spaces>,
    /// Cancelled to stop the daemon.
    pub stop: CancellationToken,
    pub tcp: Option<SocketAddr>,
    /// This copy serves that address.
    pub needs_token: bool,
    pub bridge: Option<Arc<Bridge>>,
    pub actions: Option<Arc<Actions>>,
}

/// An answer that is a file, after some bytes of its own.
struct Download {
    heading: Vec<u8>,
    file: std::fs::File,
}

impl Api {
    /// Its own calls, beside those of the services.
    pub fn router(self, services: Routes) -> Router {
        services
            .call(node::status)
            .call(node::examine)
            .call(node::stop)
            .call(trust::rotate_key)
            .call(trust::govern)
            .call(trust::create_token)
            .call(trust::list_tokens)
            .call(trust::revoke_token)
            .call(trust::reload_policy)
            .call(trust::explain)
            .call(trust::use_tool)
            .call(spaces::invite)
            .call(spaces::join)
            .call(spaces::peers)
            .call(spaces::list)
            .call(spaces::create)
            .call(spaces::choose)
            .call(spaces::leave)
            .call(spaces::recover)
            .call(work::add)
            .call(work::change::<EditItem>)
            .call(work::change::<AddNote>)
            .call(work::cancel)
            .call(work::change::<ReopenItem>)
            .call(work::list)
            .call(work::show)
            .call_up_to(MAX_IMPORT_BYTES, work::import)
            .call(work::export)
            .call(work::events)
            .call(leases::acquire)
            .call(leases::await_turn)
            .call(leases::as_holder::<Withdraw>)
            .call(leases::renew)
            .call(leases::as_holder::<Extend>)
            .call(leases::as_holder::<Handoff>)
            .call(evidence::finish)
            .call(leases::keep)
            .call(leases::attend)
            .call(leases::take_over)
            .call(leases::check)
            .call(leases::list)
            .call(guards::inspect)
            .call(guards::losses)
            .call(work::change::<Heed>)
            .call_up_to(MAX_RUN_BYTES, receipts::record)
            .call(receipts::list)
            .call(receipts::show)
            .call(receipts::logs)
            .call(receipts::verify)
            .call(evidence::gate)
            .call(evidence::find_pass)
            .call(evidence::add_grant)
            .call(work::change::<RevokeGrant>)
            .call(evidence::grants)
            .call(ruflo::manifest)
            .call(ruflo::join)
            .call(ruflo::list)
            .call(ruflo::set_state)
            .call(ruflo::remove)
            .call(ruflo::send)
            .call(ruflo::submit)
            .call(mail::send)
            .call(mail::inbox)
            .call(mail::acknowledge)
            .call(mail::outbox)
            .call(mail::agents)
            .route(BACKUP_PATH, MAX_BODY_BYTES, node::backup, Download::respond)
            .route(EXPORT_PATH, MAX_BODY_BYTES, receipts::export, Download::respond)
            .0
            .method_not_allowed_fallback(async || {
                failure(Error::invalid("every call is a POST", "docs/api.md lists the calls."))
            })
            .fallback(async || {
                failure(Code::NotFound.error(
                    "the daemon has no such call",
                    "It may be older than this client; restart it after an upgrade.",
                ))
            })
            .with_state(self)
    }
}

#[derive(Clone, Default)]
pub struct Routes(Router<Api>);

impl Routes {
    pub fn call<C: Call + Send + 'static, F: Future<Output = Result<C::Reply>> + Send + 'static>(
        self,
        handler: impl Fn(Context, C) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        self.call_up_to(MAX_BODY_BYTES, handler)
    }

    pub fn call_up_to<C: Call + Send + 'static, F: Future<Output = Result<C::Reply>> + Send + 'static>(
        self,
        limit_bytes: usize,
        handler: impl Fn(Context, C) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        self.route(C::PATH, limit_bytes, handler, |reply| json(StatusCode::OK, &reply))
    }

    /// Answers every call under `/v1/FOLDER/` with an error.
    pub fn refuse(self, folder: &str, error: Error) -> Self {
        Self(self.0.route(&format!("/v1/{folder}/{{*call}}"), post(async move || failure(error))))
    }

    /// The only way to add a route that does anything, so that none lacks a policy check.
    fn route<
        C: Guarded + DeserializeOwned + Send + 'static,
        R: 'static,
        F: Future<Output = Result<R>> + Send + 'static,
    >(
        self,
        path: &str,
        limit_bytes: usize,
        handler: impl Fn(Context, C) -> F + Clone + Send + Sync + 'static,
        respond: fn(R) -> Response,
    ) -> Self {
        let serve = move |State(api): State<Api>, request: Request| async move {
            let reply = async {
                let context = Context::new(api.clone(), request.headers()).await?;
                let bearer = context.token.as_ref().map(|(bearer, _)| bearer.clone());
                let call: C =
                    read(request, if bearer.is_some() { limit_bytes.min(MAX_RUN_BYTES) } else { limit_bytes }).await?;
                for need in call.needs() {
                    context.authorize(need).await?;
                }
                call.check_text()?;
                let is_read = call.need().action.group() == Group::Read;
                let reply = handler(context, call).await;
                // A long wait must not outlast its token.
                bearer
                    .iter()
                    .filter(|_| is_read)
                    .try_for_each(|bearer| api.spaces.host.tokens.recognize(bearer).map(drop))?;
                reply
            };
            reply.await.map_or_else(failure, respond)
        };
        Self(self.0.route(path, post(serve)))
    }
}

async fn read<C: DeserializeOwned>(request: Request, limit_bytes: usize) -> Result<C> {
    let body = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(request.into_body(), limit_bytes)).await;
    let body = body.map_err(|_| Error::invalid("the request's body did not come in time", "Send it whole."))?;
    let body = body
        .map_err(|_| Code::TooLarge.error(format!("the request is over {limit_bytes} bytes"), "Send less at once."))?;
    serde_json::from_slice(if body.is_empty() { b"{}" } else { &body })
        .map_err(|cause| Error::invalid(cause.to_string(), "docs/api.md gives each call's fields."))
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

fn failure(error: Error) -> Response {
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
    match serde_json::to_vec(value) {
        Ok(body) => (status, [(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()).into_response(),
    }
}
