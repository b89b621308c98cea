//! The router's calls, under `/v1/route/`. A node has one router for all its spaces, kept in its store.

mod artifacts;
mod journal;
mod lineup;
mod picks;
mod sharing;
mod training;
mod trial;

use std::sync::Arc;

use harness_proto::api::Call;
use harness_proto::{Error, Result};
use harness_router::api::MAX_FILE_BYTES;
use harness_router::{Catalog, Goal, MAX_MODELS, Progress, ShadowQueue};
use harness_store::{Store, View};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::artifacts::Artifacts;
use self::journal::Journal;
use self::lineup::Lineup;
use self::picks::ShadowJob;
use crate::api::{Context, Routes};
use crate::runtime::{Tasks, blocking, uncancellable};

const MAX_CALL_BYTES: usize = 1 << 20;
/// A file's quotes and newlines are escaped once more in the call that carries it.
const MAX_UPLOAD_BYTES: usize = 2 * MAX_FILE_BYTES + MAX_CALL_BYTES;

struct Service {
    catalog: Catalog,
    /// The node's own, for picks that name none.
    goal: Option<Goal>,
    explore: f64,
    shares_outcomes: bool,
    tables: View,
    artifacts: Artifacts,
    journal: Journal,
    lineup: watch::Sender<Arc<Lineup>>,
    /// Locked from reading the lineup until its replacement is durable.
    changing: tokio::sync::Mutex<()>,
    training: Mutex<Option<Progress>>,
    shadows: ShadowQueue<ShadowJob>,
    /// Locked from emptying the queue of shadows until they are stored.
    shadowing: tokio::sync::Mutex<()>,
}

/// If its tables can't be read, the router refuses its own calls, and leaves the rest of the node working.
pub async fn start(
    routes: Routes,
    settings: harness_config::router::Router,
    store: &Store,
    tasks: &Tasks,
) -> Result<Routes> {
    Error::at_most(MAX_MODELS, settings.models.len(), "models in [router.models]")?;
    let tables = store.view(harness_board::table::Key::<()>::table("router").into_bytes());
    let service = match blocking(move || Service::open(settings, tables)).await {
        Ok(service) => Arc::new(service),
        Err(error) => {
            tracing::error!(%error, "the router can't start");
            return Ok(routes.refuse("route", error));
        }
    };
    tasks.supervise("the router's shadow decisions", &service, |service| service.run_shadows());
    let host = Hosting { routes, service }
        .call(MAX_CALL_BYTES, Service::status)
        .call(MAX_UPLOAD_BYTES, Service::train)
        .call(MAX_UPLOAD_BYTES, Service::predict)
        .call(MAX_UPLOAD_BYTES, Service::evaluate)
        .call(MAX_CALL_BYTES, Service::pick)
        .call(MAX_CALL_BYTES, Service::record_outcome)
        .call(MAX_CALL_BYTES, Service::decisions)
        .call(MAX_CALL_BYTES, Service::spending)
        .call(MAX_CALL_BYTES, Service::set_trial)
        .call(MAX_CALL_BYTES, Service::gate)
        .call(MAX_CALL_BYTES, Service::promote)
        .call(MAX_CALL_BYTES, Service::rollback);
    Ok(host.routes)
}

struct Hosting {
    routes: Routes,
    service: Arc<Service>,
}

impl Hosting {
    /// A handler runs to its end even if its caller leaves, so that memory never falls behind the store.
    fn call<C: Call<Reply: Send> + Send + 'static, F: Future<Output = Result<C::Reply>> + Send + 'static>(
        self,
        limit_bytes: usize,
        handler: fn(Arc<Service>, Context, C) -> F,
    ) -> Self {
        let service = self.service.clone();
        let serve = move |context, call| uncancellable(handler(service.clone(), context, call));
        Self { routes: self.routes.call_up_to(limit_bytes, serve), ..self }
    }
}

impl Service {
    fn open(settings: harness_config::router::Router, tables: View) -> Result<Self> {
        let (artifacts, journal) = (Artifacts(tables.clone()), Journal::open(tables.clone())?);
        let service = Self {
            catalog: settings.prices().collect(),
            goal: Goal::of(settings.bar.map(|bar| bar.0), settings.cost_weight.map(|weight| weight.0))?,
            explore: settings.explore.0,
            shares_outcomes: settings.share_outcomes,
            lineup: watch::Sender::default(),
            tables,
            artifacts,
            journal,
            changing: Default::default(),
            training: Mutex::default(),
            shadows: ShadowQueue::default(),
            shadowing: Default::default(),
        };
        service.lineup.send_replace(Arc::new(service.open_lineup()?));
        Ok(service)
    }

    fn lineup(&self) -> Arc<Lineup> {
        self.lineup.borrow().clone()
    }
}
