//! The HTTP/JSON API on the node's private socket. `harness_proto::api` names its calls.

pub mod monitor;
pub mod receipts;

mod checkout;
mod connections;
mod context;
mod dashboard;
mod evidence;
mod guards;
mod hand_in;
mod landing;
mod leases;
mod lineage;
mod mail;
mod node;
mod openapi;
mod receipt_filter;
mod routes;
mod ruflo;
mod saved_results;
mod socket;
mod spaces;
mod tcp;
mod trust;
mod work;
mod workers;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
pub use connections::Connections;
pub use context::Context;
pub use dashboard::Dashboards;
use harness_config::Home;
use harness_proto::api::{EXPORT_PATH, PriceList};
use harness_proto::board::command::{DirectCommand, Visitor, visit_direct_commands};
use harness_proto::board::lease::{Handoff, Withdraw};
use harness_proto::{Code, Error};
use harness_store::{DataDir, Store};
pub use routes::{Download, Routes};
pub use saved_results::deliver_saved_results;
pub use socket::{Socket, refusing};
pub use tcp::Tcp;
use tokio_util::sync::CancellationToken;

use self::monitor::Metrics;
use self::routes::failure;
use crate::access::{Policy, Tokens};
use crate::bridge::{Actions, Bridge};
use crate::cluster::{LocalNode, Spaces};
use crate::net::Net;

/// A run's output must also fit a frame.
const MAX_RUN_BYTES: usize = 4 << 20;
/// A run, and the name of each file that it changed.
const MAX_RESULT_BYTES: usize = 64 << 20;
const MAX_IMPORT_BYTES: usize = 512 << 20;

#[derive(Clone)]
pub struct Api {
    pub spaces: Arc<Spaces>,
    pub node: Arc<LocalNode>,
    pub net: Arc<Net>,
    pub policy: Arc<Policy>,
    pub tokens: Arc<Tokens>,
    pub store: Store,
    pub home: Home,
    pub prices: Arc<PriceList>,
    pub dir: Arc<DataDir>,
    /// Cancelled to stop the daemon.
    pub stop: CancellationToken,
    pub api_listen: Option<SocketAddr>,
    pub metrics_listen: Option<SocketAddr>,
    /// Set on the copy of the API that is served over TCP.
    pub needs_token: bool,
    pub bridge: Option<Arc<Bridge>>,
    pub actions: Option<Arc<Actions>>,
    /// The routes of the parts above this one: the services, and backup.
    pub more_routes: Arc<Routes>,
    /// Shared by all the TCP ports.
    pub tcp_connections: Arc<Connections>,
    pub dashboards: Arc<Dashboards>,
    pub metrics: Arc<Metrics>,
}

impl Api {
    pub fn router(self) -> Router {
        let watched = if self.needs_token { Router::new() } else { monitor::routes() };
        self.routes()
            .into_router()
            .method_not_allowed_fallback(async || {
                failure(Error::invalid("every call is a POST", "GET /openapi.json lists the calls."))
            })
            .merge(watched)
            .fallback(async || {
                failure(Code::NotFound.error(
                    "the daemon has no such call",
                    "It may be older than this client; restart it after an upgrade.",
                ))
            })
            .with_state(Arc::new(self))
    }

    fn routes(&self) -> Routes {
        visit_direct_commands(Routes::clone(&self.more_routes))
            .call(node::status)
            .call(node::examine)
            .call(node::stop)
            .call(dashboard::open)
            .call(trust::rotate_key)
            .call(trust::govern)
            .call(trust::create_token)
            .call(trust::list_tokens)
            .call(trust::revoke_token)
            .call(trust::reload_policy)
            .call(trust::explain)
            .call(trust::rights)
            .call(trust::use_tool)
            .call(spaces::invite)
            .call(spaces::join)
            .call(spaces::peers)
            .call(spaces::list)
            .call(spaces::overview)
            .call(spaces::create)
            .call(spaces::choose)
            .call(spaces::leave)
            .call(spaces::recover)
            .call(work::add)
            .call(work::cancel)
            .call(work::list)
            .call(work::show)
            .call(work::blocked)
            .call(checkout::diff)
            .call(checkout::branch)
            .call_up_to(MAX_IMPORT_BYTES, work::import)
            .call(work::import_step)
            .call(work::find)
            .call(work::export)
            .call(work::events)
            .call(workers::report)
            .call(workers::await_work)
            .call(workers::prospects)
            .call(workers::prices)
            .call(workers::append_output)
            .call(workers::read_output)
            .call(landing::list)
            .call(landing::step)
            .call(landing::report)
            .call(leases::acquire)
            .call(leases::await_turn)
            .call(leases::as_holder::<Withdraw>)
            .call(leases::renew)
            .call(leases::extend)
            .call(leases::as_holder::<Handoff>)
            .call(evidence::finish)
            .call(leases::keep)
            .call(leases::attend)
            .call(leases::take_over)
            .call(leases::check)
            .call(leases::list)
            .call(leases::find)
            .call(leases::timeline)
            .call(guards::inspect)
            .call(guards::losses)
            .call_up_to(MAX_RUN_BYTES, receipts::record)
            .call_up_to(MAX_RESULT_BYTES, hand_in::hand_in)
            .call(receipts::list)
            .call(receipts::show)
            .call(receipts::logs)
            .call(receipts::verify)
            .call(receipts::retirements)
            .call(evidence::gate)
            .call(evidence::find_pass)
            .call(evidence::add_grant)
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
            .call(mail::dead)
            .call(mail::agents)
            .download(EXPORT_PATH, receipts::export)
    }
}

impl Visitor for Routes {
    fn visit<C: DirectCommand>(self) -> Self {
        self.call(work::change::<C>)
    }
}
