//! The HTTP/JSON API on the node's private socket. `harness_proto::api` names its calls.

mod context;
mod leases;
mod node;
mod receipts;
mod socket;
mod spaces;
mod work;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use harness_proto::api::{BACKUP_PATH, Call, Failure};
use harness_proto::lease::{Extend, Finish, Handoff, Renew, Withdraw};
use harness_proto::work::{AddNote, CancelItem, EditItem, ReopenItem};
use harness_proto::{Class, Code, Error, Result};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

pub use socket::Socket;

use self::context::Context;
use crate::spaces::Spaces;

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_IMPORT_BYTES: usize = 512 << 20;

#[derive(Clone)]
pub struct Api {
    pub spaces: Arc<Spaces>,
    /// Cancelled to stop the daemon.
    pub stop: CancellationToken,
}

impl Api {
    pub fn router(self) -> Router {
        Routes(Router::new())
            .call(node::status)
            .call(node::stop)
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
            .call(work::change::<CancelItem>)
            .call(work::change::<ReopenItem>)
            .call(work::list)
            .call(work::show)
            .call_up_to(MAX_IMPORT_BYTES, work::import)
            .call(work::export)
            .call(work::events)
            .call(leases::acquire)
            .call(leases::await_turn)
            .call(leases::as_holder::<Withdraw>)
            .call(leases::as_holder::<Renew>)
            .call(leases::as_holder::<Extend>)
            .call(leases::as_holder::<Handoff>)
            .call(leases::as_holder::<Finish>)
            .call(leases::keep)
            .call(leases::take_over)
            .call(leases::check)
            .call(leases::list)
            .call(receipts::record)
            .call(receipts::list)
            .call(receipts::show)
            .call(receipts::verify)
            .0
            .route(BACKUP_PATH, post(async |State(api): State<Api>| node::backup(api).await.unwrap_or_else(failure)))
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

struct Routes(Router<Api>);

impl Routes {
    fn call<C: Call + Send + 'static, F: Future<Output = Result<C::Reply>> + Send + 'static>(
        self,
        handler: fn(Context, C) -> F,
    ) -> Self {
        self.call_up_to(MAX_BODY_BYTES, handler)
    }

    fn call_up_to<C: Call + Send + 'static, F: Future<Output = Result<C::Reply>> + Send + 'static>(
        self,
        limit_bytes: usize,
        handler: fn(Context, C) -> F,
    ) -> Self {
        let serve = move |State(api): State<Api>, request: Request| async move {
            let reply = async {
                let context = Context::new(api, request.headers())?;
                let too_large =
                    |_| Code::TooLarge.error(format!("the request is over {limit_bytes} bytes"), "Send less at once.");
                let body = axum::body::to_bytes(request.into_body(), limit_bytes).await.map_err(too_large)?;
                let call = serde_json::from_slice(if body.is_empty() { b"{}" } else { &body });
                handler(
                    context,
                    call.map_err(|cause| Error::invalid(cause.to_string(), "docs/api.md gives each call's fields."))?,
                )
                .await
            };
            reply.await.map_or_else(failure, |reply| json(StatusCode::OK, &reply))
        };
        Self(self.0.route(C::PATH, post(serve)))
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
    json(status, &Failure { error })
}

fn json(status: StatusCode, value: &impl Serialize) -> Response {
    match serde_json::to_vec(value) {
        Ok(body) => (status, [(header::CONTENT_TYPE, "application/json")], body).into_response(),
        Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()).into_response(),
    }
}
