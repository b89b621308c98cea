//! Starting each part with what it uses, and stopping them in order.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use harness_config::{Home, Settings};
use harness_proto::api::BACKUP_PATH;
use harness_proto::{Error, Result};
use harness_store::{DataDir, Store, migration};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{backup, identity};
use crate::access::{Policy, Tokens};
use crate::api::monitor::{self, Metrics};
use crate::api::{Api, Dashboards, Socket, Tcp, deliver_saved_results};
use crate::bridge::{Actions, Bridge};
use crate::cluster::{self, SpaceConfig, Spaces};
use crate::runtime::Tasks;
use crate::{consensus, services};

/// How long open API calls get to finish at a stop.
const DRAIN: Duration = Duration::from_millis(250);

/// Runs the node until a signal or `harnessctl down`. `on_ready` is called once the API takes calls.
pub async fn until_stopped(home: &Home, settings: &Settings, on_ready: impl FnOnce()) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::internal)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::internal)?;
    let tasks = Tasks::default();
    let api = start(home, settings, &tasks).await?;

    let socket = home.socket()?;
    let drain = CancellationToken::new();
    let serving = axum::serve(Socket::bind(&socket)?, api.clone().router());
    let serving = tokio::spawn(serving.with_graceful_shutdown(drain.clone().cancelled_owned()).into_future());
    info!(name = %api.node.name, id = %api.net.id().short(), listen = %api.net.address(), home = %home.dir().display(), "ready");
    on_ready();

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = api.stop.cancelled() => {}
    }
    info!("stopping");
    let _ = std::fs::remove_file(&socket);
    drain.cancel();
    let spaces = api.spaces.all();
    let _ = tokio::join!(tokio::time::timeout(DRAIN, serving), join_all(spaces.iter().map(|space| space.hand_over())));
    join_all(spaces.iter().map(|space| space.stop())).await;
    tasks.stop().await;
    api.net.close().await;
    info!("stopped");
    // The directory's lock must outlast the store's own, so the end of the process releases it.
    std::mem::forget(api);
    Ok(())
}

/// Starts everything but the private socket.
async fn start(home: &Home, settings: &Settings, tasks: &Tasks) -> Result<Api> {
    let dir = Arc::new(DataDir::open(home)?);
    let policy = Arc::new(Policy::open(&settings.policy_file)?);
    let store = Store::open(&dir.store())?;
    migration::migrate(&dir, &store).await?;
    let (node, arrivals) = identity::load(&dir, &store, settings).await?;
    let node = Arc::new(node);
    let tokens = Arc::new(Tokens::open(store.clone())?);

    let raft = Arc::new(consensus::config(settings.heartbeat, settings.log_entries.get().into())?);
    let config = SpaceConfig { raft, peer_ledger_bytes: settings.peer_ledger_bytes };
    let spaces = Spaces::open(node.clone(), store.clone(), dir.clone(), config).await?;
    tasks.spawn(cluster::serve(spaces.clone(), policy.clone(), arrivals, tasks.clone()));
    tasks.spawn(spaces.clone().await_approval());
    tasks.spawn(cluster::stay_connected(spaces.clone()));

    let bridge = Bridge::open(&settings.ruflo, &node.name, &spaces, &policy, &store, tasks).await?;
    let actions = settings.ruflo.product.clone().map(|product| Actions::open(product, policy.clone(), &store, tasks));
    let service_routes = services::start(settings, &spaces, &policy, &store, tasks).await?;

    let api_port = settings.api_listen.map(|address| Tcp::bind(address, "--api-listen")).transpose()?;
    let metrics_port = settings.metrics_listen.map(|address| Tcp::bind(address, "--metrics-listen")).transpose()?;
    let api = Api {
        net: node.net.clone(),
        stop: CancellationToken::new(),
        api_listen: api_port.as_ref().map(Tcp::address),
        metrics_listen: metrics_port.as_ref().map(Tcp::address),
        needs_token: false,
        more_routes: Arc::new(service_routes.download(BACKUP_PATH, backup::take)),
        dashboards: Arc::new(Dashboards::new(tasks.clone())),
        metrics: Arc::new(Metrics::new()?),
        spaces,
        node,
        policy,
        tokens,
        store,
        dir,
        bridge,
        actions,
    };
    if let Some(port) = api_port {
        tasks.spawn(port.serve(Api { needs_token: true, ..api.clone() }.router()));
    }
    if let Some(port) = metrics_port {
        tasks.spawn(port.serve(monitor::routes().with_state(Arc::new(api.clone()))));
    }
    tasks.spawn(deliver_saved_results(Arc::new(api.clone()), home.results_dir()));
    Ok(api)
}
